//! How records reach the log writer. Waking its thread costs more than a write does, so the regions
//! of a thread leave their records here, and wake it once when each has had its turn.

use std::sync::Arc;

use actix::{Addr, Recipient};
use parking_lot::Mutex;

use super::ToLog;
use crate::actors::mailbox::{Post, Posted};
use crate::actors::region::Region;
use crate::meters::actors::ActorKind;
use crate::model::Durability;
use crate::model::ids::RegionId;
use crate::runtime;

/// One record of a region, on its way to the log.
pub struct Append {
    pub region: RegionId,
    pub sequence: u64,
    pub payload: Vec<u8>,
    pub durability: Durability,
    /// The region, which gets `Logged(sequence)` once the record is as durable as it asked.
    pub sender: Addr<Region>,
}

/// The records that the writer has yet to take. It takes them before it handles any message, so
/// that no message overtakes a record.
#[derive(Clone, Default)]
pub struct Inbox(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    appends: Vec<Append>,
    is_writer_woken: bool,
}

impl Inbox {
    pub fn take(&self) -> Vec<Append> {
        std::mem::take(&mut *self.0.lock()).appends
    }

    /// Whether there are records that the writer has not been woken for. If so, the caller must
    /// wake it.
    fn needs_wake_up(&self) -> bool {
        let Contents { appends, is_writer_woken } = &mut *self.0.lock();
        !appends.is_empty() && !std::mem::replace(is_writer_woken, true)
    }
}

/// The address of the log writer, whichever back end it uses.
#[derive(Clone)]
pub struct LogAddress {
    pub writer: Recipient<Posted<ToLog>>,
    pub inbox: Inbox,
}

impl LogAddress {
    pub fn append(&self, append: Append) {
        self.inbox.0.lock().appends.push(append);
        let log = self.clone();
        // This runs after the tasks that are ready now, so their records share the wake-up.
        runtime::spawn_local(async move {
            if log.inbox.needs_wake_up() {
                log.post(ToLog::Appended);
            }
        });
    }
}

impl Post<ToLog> for LogAddress {
    fn post(&self, message: ToLog) {
        self.writer.do_send(Posted { message, waiting: ActorKind::LogWriter.wait() });
    }
}

#[cfg(test)]
mod tests {
    use actix::{Actor, AsyncContext, Context, Handler, System};
    use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

    use super::*;

    /// Tells which regions' records it finds with each message.
    struct Writer(Inbox, UnboundedSender<Vec<RegionId>>);

    impl Actor for Writer {
        type Context = Context<Self>;
    }

    impl Handler<Posted<ToLog>> for Writer {
        type Result = ();

        fn handle(&mut self, _: Posted<ToLog>, _: &mut Context<Self>) {
            self.1.send(self.0.take().iter().map(|it| it.region).collect()).unwrap();
        }
    }

    #[test]
    fn the_records_of_one_turn_wake_the_writer_once() {
        System::new().block_on(async {
            let (inbox, (tell, mut found)) = (Inbox::default(), unbounded_channel());
            let log = LogAddress { writer: Writer(inbox.clone(), tell).start().recipient(), inbox };
            let (sender, durability) = (Context::new().address(), Durability::FsyncWal);
            for regions in [vec![1, 2, 3], vec![4]] {
                for &region in &regions {
                    let (payload, sender) = (Vec::new(), sender.clone());
                    log.append(Append { region, sequence: 1, payload, durability, sender });
                }
                assert_eq!(found.recv().await, Some(regions));
                assert!(found.is_empty());
            }
        });
    }
}
