//! The host's actor. It keeps each table's coprocessors running while the table has regions here.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

use super::chains::{ChainBuilder, TableChain};
use crate::actors::mailbox::{Post, counted};
use crate::actors::{Reply, answer, interrupted};
use crate::coprocessor::chain::Chain;
use crate::model::Result;
use crate::model::ids::TableId;
use crate::model::spec::TableSpec;
use crate::runtime;

/// A table's coprocessors keep running for this many ticks after its last region here has closed,
/// so that a split does not restart them.
const IDLE_TICKS: u32 = 3;

/// Altering a table raises its revision, and its coprocessors are then loaded anew.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TableRevision(TableId, u64);

impl TableRevision {
    pub fn of(table: &TableSpec) -> Self {
        Self(table.id, table.revision)
    }
}

pub enum ToHost {
    /// Counts one more region of a table.
    Attach(TableRevision),
    /// Counts one region fewer.
    Detach(TableRevision),
    /// Replies with the table's chain, which the first such message loads.
    Chain(Arc<TableSpec>, Reply<Arc<Chain>>),
    Run(Box<dyn FnOnce() -> LocalBoxFuture<'static, ()> + Send>),
    Stop(Reply<()>),
}

impl Message for ToHost {
    type Result = ();
}

#[derive(Default)]
struct HostedTable {
    regions: usize,
    idle_ticks: u32,
    /// Empty until loading succeeds, so the next region to open tries again after a failure.
    chain: Rc<OnceCell<TableChain>>,
}

pub struct CoprocessorHost {
    chains: Rc<ChainBuilder>,
    tick: Duration,
    tables: HashMap<TableRevision, HostedTable>,
    /// The tasks that are stopping coprocessors. A shutdown waits for them.
    stopping: Vec<JoinHandle<()>>,
}

impl CoprocessorHost {
    pub fn new(chains: ChainBuilder, tick: Duration) -> Self {
        Self { chains: chains.into(), tick, tables: HashMap::new(), stopping: Vec::new() }
    }

    fn load_chain(&mut self, table: Arc<TableSpec>, reply: Reply<Arc<Chain>>) {
        let cell = self.tables.entry(TableRevision::of(&table)).or_default().chain.clone();
        let chains = self.chains.clone();
        runtime::spawn_local(async move {
            let loaded = cell.get_or_try_init(|| chains.start_table(&table)).await;
            answer(reply, loaded.map(|it| it.chain.clone()));
        });
    }

    fn stop_idle_tables(&mut self) {
        for table in self.tables.values_mut() {
            table.idle_ticks = if table.regions == 0 { table.idle_ticks + 1 } else { 0 };
        }
        self.stop_tables(|table| table.idle_ticks >= IDLE_TICKS);
    }

    fn stop_tables(&mut self, is_due: impl Fn(&HostedTable) -> bool) {
        self.stopping.retain(|stopping| !stopping.is_finished());
        for (_, table) in self.tables.extract_if(|_, table| is_due(table)) {
            self.stopping.push(runtime::spawn_local(async move {
                // This waits for a chain that is still starting, and starts none itself.
                if let Ok(chain) = table.chain.get_or_try_init(async || Err(())).await {
                    chain.stop().await;
                }
            }));
        }
    }

    fn stop_everything(&mut self, reply: Reply<()>) {
        self.stop_tables(|_| true);
        let (stopping, chains) = (std::mem::take(&mut self.stopping), self.chains.clone());
        runtime::spawn_local(async move {
            join_all(stopping).await;
            chains.stop_system().await;
            answer(reply, Ok(()));
        });
    }
}

impl Actor for CoprocessorHost {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.tick, |host, _| host.stop_idle_tables());
    }
}

counted!(CoprocessorHost, ToHost, CoprocessorHost);

impl Handler<ToHost> for CoprocessorHost {
    type Result = ();

    fn handle(&mut self, message: ToHost, _: &mut Context<Self>) {
        match message {
            ToHost::Attach(table) => self.tables.entry(table).or_default().regions += 1,
            ToHost::Detach(table) => {
                self.tables.entry(table).and_modify(|table| table.regions -= 1);
            }
            ToHost::Chain(table, reply) => self.load_chain(table, reply),
            ToHost::Run(work) => drop(runtime::spawn_local(work())),
            ToHost::Stop(reply) => self.stop_everything(reply),
        }
    }
}

/// Runs work on the host's thread. Dropping the future cancels the work.
pub fn run<
    T: Send + 'static,
    F: Future<Output = Result<T>> + 'static,
    W: FnOnce() -> F + Send + 'static,
>(
    host: &Addr<CoprocessorHost>,
    work: W,
) -> impl Future<Output = Result<T>> + use<T, F, W> {
    let (mut reply, result) = tokio::sync::oneshot::channel();
    let run = async move || {
        tokio::select! {
            result = work() => answer(reply, result),
            () = reply.closed() => {}
        }
    };
    host.post(ToHost::Run(Box::new(move || run().boxed_local())));
    result.map(|result| result.unwrap_or_else(|_| Err(interrupted())))
}
