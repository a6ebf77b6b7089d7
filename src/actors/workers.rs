//! The flusher and the compactor: file work on threads of their own, so that neither holds up a
//! request and a compaction never delays a flush.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use actix::{Actor, Addr, Handler, Message, SyncArbiter, SyncContext};
use tokio::sync::Semaphore;

use super::life::Life;
use super::{Node, Reply, answer, ask, interrupted};
use crate::model::Result;
use crate::storage::file::StoreFile;
use crate::storage::rewrite::Rewrite;

pub type Output = Option<Arc<StoreFile>>;

pub struct Job {
    rewrite: Rewrite,
    life: Arc<Life>,
    reply: Reply<Output>,
}

impl Message for Job {
    type Result = ();
}

impl Job {
    fn run(self, node: &Node, counter: &'static str) {
        let (engine, task) = (&node.engine, self.rewrite.describe());
        node.tasks.insert(task.clone(), engine.clock.uptime());
        // A panic would take the thread with it, and nothing would start another.
        let run = AssertUnwindSafe(|| self.rewrite.run(engine, &self.life.cancelled));
        let result = catch_unwind(run).unwrap_or_else(|_| Err(interrupted()));
        node.tasks.remove(&task);
        metrics::counter!(counter).increment(result.is_ok().into());
        drop(self.rewrite);
        answer(self.reply, result);
    }
}

pub struct Flusher(Arc<Node>);

impl Actor for Flusher {
    type Context = SyncContext<Self>;
}

impl Handler<Job> for Flusher {
    type Result = ();

    fn handle(&mut self, job: Job, _: &mut Self::Context) {
        job.run(&self.0, "minke_flushes_total");
    }
}

pub struct Compactor(Arc<Node>);

impl Actor for Compactor {
    type Context = SyncContext<Self>;

    /// A compaction takes the processor time that requests leave. If that is too little, files
    /// pile up and writes stall until it is enough.
    #[cfg(target_os = "linux")]
    fn started(&mut self, _: &mut Self::Context) {
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10);
    }
}

impl Handler<Job> for Compactor {
    type Result = ();

    fn handle(&mut self, job: Job, _: &mut Self::Context) {
        job.run(&self.0, "minke_compactions_total");
    }
}

const FLUSHERS: usize = 2;
/// Flushes up to this size have threads of their own: the last flush of a region that is paused
/// must not wait behind a large one, and on shared storage they mostly wait.
const SMALL_FLUSH: u64 = 8 << 20;
const SMALL_FLUSHERS: [usize; 2] = [1, 8];

/// Jobs wait for their turn in their stores, not in a mailbox, so that a region that closes
/// need not wait behind the compactions of others.
pub struct Workers {
    flushers: Addr<Flusher>,
    small_flushers: Addr<Flusher>,
    compactors: Addr<Compactor>,
    /// One turn for small compactions and one for large, so that the small keep up meanwhile.
    turns: [Semaphore; 2],
    large_compaction: u64,
}

impl Workers {
    pub fn start(node: &Arc<Node>) -> Arc<Self> {
        let flushers = |threads| {
            let node = node.clone();
            SyncArbiter::start(threads, move || Flusher(node.clone()))
        };
        let for_compactors = node.clone();
        let turns = [Semaphore::new(1), Semaphore::new(1)];
        Arc::new(Self {
            flushers: flushers(FLUSHERS),
            small_flushers: flushers(SMALL_FLUSHERS[usize::from(node.engine.disk.is_shared())]),
            compactors: SyncArbiter::start(turns.len(), move || Compactor(for_compactors.clone())),
            turns,
            large_compaction: 8 * node.config.flush_size as u64,
        })
    }

    pub async fn flush(self: Arc<Self>, rewrite: Rewrite, life: Arc<Life>) -> Result<Output> {
        let flushers =
            if rewrite.bytes() > SMALL_FLUSH { &self.flushers } else { &self.small_flushers };
        ask(flushers, |reply| Job { rewrite, life, reply }).await
    }

    pub async fn compact(self: Arc<Self>, rewrite: Rewrite, life: Arc<Life>) -> Result<Output> {
        let _turn =
            self.turns[usize::from(rewrite.bytes() > self.large_compaction)].acquire().await;
        ask(&self.compactors, |reply| Job { rewrite, life, reply }).await
    }
}
