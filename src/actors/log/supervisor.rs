//! Starts the log writer with the back end that its root calls for, and again after a panic.

use super::backend::LogBackend;
use super::files::FileBackend;
use super::inbox::Inbox;
use super::objects::ObjectBackend;
use super::segments::SegmentBackend;
use super::writer::{LogWriter, WriterServices};
use super::{LogAddress, ToLog};
use crate::actors::life::Child;
use crate::actors::{ask, interrupted};
use crate::meters::actors::ActorKind;
use crate::model::Result;
use crate::model::ids::RegionId;
use crate::runtime::actor_system::ActorThread;
use crate::storage::Engine;
use crate::storage::disk::LogKind;

pub struct LogSupervisor {
    services: WriterServices,
    engine: Engine,
    thread: ActorThread,
    /// The latest writer, which may have ended.
    writer: Option<StartedWriter>,
}

struct StartedWriter {
    child: Child<LogAddress>,
    is_restartable: bool,
}

impl LogSupervisor {
    /// A back end may block `thread`, so nothing else should run on it.
    pub fn new(services: WriterServices, engine: Engine, thread: ActorThread) -> Self {
        Self { services, engine, thread, writer: None }
    }

    /// The address of the running writer, or `None` if the caller must [start](Self::start) one.
    /// Fails if the writer has ended and cannot be replaced.
    pub fn running(&mut self) -> Result<Option<LogAddress>> {
        let Some(StartedWriter { child, is_restartable }) = &mut self.writer else {
            return Ok(None);
        };
        if !child.has_ended() {
            return Ok(Some(child.address.clone()));
        } else if !*is_restartable {
            return Err(interrupted());
        }
        ActorKind::LogWriter.restarts().increment(1);
        Ok(None)
    }

    /// Opens the log and starts a writer, whose end calls `on_end`. `regions` are all that can have
    /// records in the log.
    pub async fn start(
        &mut self,
        regions: Vec<RegionId>,
        on_end: impl FnOnce() + Send + Sync + 'static,
    ) -> Result<LogAddress> {
        let (config, engine) = (&self.services.config, &self.engine);
        let writer = match (engine.log_disk.appendable(), engine.log_disk.settings().log) {
            (Some(root), _) => self.spawn(SegmentBackend::new(config, engine, root), on_end),
            (None, LogKind::Objects) => self.spawn(ObjectBackend::new(config, engine), on_end),
            (None, LogKind::Files) => {
                self.spawn(FileBackend::open(config, engine, regions).await?, on_end)
            }
        };
        Ok(self.writer.insert(writer).child.address.clone())
    }

    fn spawn<B: LogBackend>(
        &self,
        backend: B,
        on_end: impl FnOnce() + Send + Sync + 'static,
    ) -> StartedWriter {
        let child = Child::start(on_end, |life| {
            let (inbox, services) = (Inbox::default(), self.services.clone());
            let writers_inbox = inbox.clone();
            let writer =
                self.thread.start(move |_| LogWriter::new(backend, writers_inbox, services, life));
            LogAddress { writer: writer.recipient(), inbox }
        });
        StartedWriter { child, is_restartable: B::IS_RESTARTABLE }
    }

    pub async fn close(&self) -> Result<()> {
        match &self.writer {
            Some(writer) => ask(&writer.child.address, ToLog::Close).await,
            None => Ok(()),
        }
    }
}
