//! The flusher and the compactor: file work on threads of their own, so that neither holds up a
//! request and a compaction never delays a flush.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, Addr, Handler, Message, SyncArbiter, SyncContext};
use tokio::sync::Semaphore;

use super::life::Life;
use super::mailbox::counted;
use super::pace::{Pace, switched_off};
use super::{Node, Reply, answer, ask, interrupted};
use crate::memory::Pool;
use crate::meters::Histogram;
use crate::meters::actors::ActorKind;
use crate::meters::work::{COMPACTION_TIME, FLUSH_TIME};
use crate::model::Result;
use crate::storage::file::StoreFile;
use crate::storage::rewrite::{Rewrite, closing};
use crate::storage::workspace::Workspace;

pub type Output = Option<Arc<StoreFile>>;

pub struct Job {
    rewrite: Rewrite,
    life: Arc<Life>,
    reply: Reply<Output>,
}

impl Message for Job {
    type Result = ();
}

/// Where one kind of job is counted.
struct Books {
    actor: ActorKind,
    done: &'static str,
    failed: &'static str,
    time: &'static Histogram,
}

static FLUSHES: Books = Books {
    actor: ActorKind::Flusher,
    done: "minke_flushes_total",
    failed: "minke_flush_failures_total",
    time: &FLUSH_TIME,
};
static COMPACTIONS: Books = Books {
    actor: ActorKind::Compactor,
    done: "minke_compactions_total",
    failed: "minke_compaction_failures_total",
    time: &COMPACTION_TIME,
};

impl Job {
    /// What it holds of its output until storage has taken it.
    fn upload_bytes(&self, node: &Node) -> usize {
        let most = if node.engine.disk.is_shared() { 32 << 20 } else { 1 << 20 };
        self.rewrite.bytes().min(most) as usize
    }

    fn run(self, node: &Node, books: &Books, pace: &dyn Fn(u64) -> Result<()>) {
        let (engine, task, started) = (&node.engine, self.rewrite.describe(), Instant::now());
        node.tasks.insert(task.clone(), engine.clock.uptime());
        // A panic would take the thread with it, and nothing would start another.
        let run = AssertUnwindSafe(|| self.rewrite.run_paced(engine, &self.life.cancelled, pace));
        // It never waits for memory, since writes wait for it. The cache makes room instead.
        let (result, _) = Workspace::new(engine.overhead.clone(), None).run(|| {
            let _upload = engine.overhead.charge(self.upload_bytes(node));
            catch_unwind(run)
        });
        let result = result.unwrap_or_else(|_| {
            books.actor.restarts().increment(1);
            Err(interrupted())
        });
        node.tasks.remove(&task);
        match &result {
            Ok(output) => {
                metrics::counter!(books.done).increment(1);
                books.time.record_time(started.elapsed());
                let bytes = output.as_ref().map_or(0, |file| file.info.bytes);
                tracing::debug!(task, bytes, seconds = started.elapsed().as_secs_f64(), "done");
            }
            Err(error) if [closing(), switched_off()].contains(error) => {}
            Err(_) => metrics::counter!(books.failed).increment(1),
        }
        drop(self.rewrite);
        answer(self.reply, result);
    }
}

pub struct Flusher(Arc<Node>);

impl Actor for Flusher {
    type Context = SyncContext<Self>;
}

counted!(Flusher, Job, Flusher);

impl Handler<Job> for Flusher {
    type Result = ();

    fn handle(&mut self, job: Job, _: &mut Self::Context) {
        job.run(&self.0, &FLUSHES, &|_| Ok(()));
    }
}

pub struct Compactor(Arc<Node>, Arc<Pace>);

impl Actor for Compactor {
    type Context = SyncContext<Self>;

    /// A compaction takes the processor time that requests leave. If that is too little, files
    /// pile up and writes stall until it is enough.
    #[cfg(target_os = "linux")]
    fn started(&mut self, _: &mut Self::Context) {
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10);
    }
}

counted!(Compactor, Job, Compactor);

impl Handler<Job> for Compactor {
    type Result = ();

    fn handle(&mut self, job: Job, _: &mut Self::Context) {
        let (Self(node, pace), life) = (&*self, job.life.clone());
        job.run(node, &COMPACTIONS, &|bytes| pace.wait(node, &life, bytes));
    }
}

/// Roughly the memory of a job that waits. Every store may have one.
const JOB_OVERHEAD: usize = 2 << 10;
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
    overhead: Arc<Pool>,
    compaction_queue: Arc<Pool>,
}

impl Workers {
    pub fn start(node: &Arc<Node>) -> Arc<Self> {
        let flushers = |threads| {
            let node = node.clone();
            SyncArbiter::start(threads, move || Flusher(node.clone()))
        };
        let (for_compactors, pace) = (node.clone(), Arc::<Pace>::default());
        let compactor = move || Compactor(for_compactors.clone(), pace.clone());
        let turns = [Semaphore::new(1), Semaphore::new(1)];
        Arc::new(Self {
            flushers: flushers(FLUSHERS),
            small_flushers: flushers(SMALL_FLUSHERS[usize::from(node.engine.disk.is_shared())]),
            compactors: SyncArbiter::start(turns.len(), compactor),
            turns,
            large_compaction: 8 * node.config.flush_size as u64,
            overhead: node.engine.overhead.clone(),
            compaction_queue: node.compaction_queue.clone(),
        })
    }

    pub async fn flush(self: Arc<Self>, rewrite: Rewrite, life: Arc<Life>) -> Result<Output> {
        let _charge = self.overhead.charge(JOB_OVERHEAD);
        let flushers =
            if rewrite.bytes() > SMALL_FLUSH { &self.flushers } else { &self.small_flushers };
        ask(flushers, |reply| Job { rewrite, life, reply }).await
    }

    pub async fn compact(self: Arc<Self>, rewrite: Rewrite, life: Arc<Life>) -> Result<Output> {
        let _charge = self.compaction_queue.charge(JOB_OVERHEAD);
        let waiting = ActorKind::Compactor.wait();
        let _turn =
            self.turns[usize::from(rewrite.bytes() > self.large_compaction)].acquire().await;
        drop(waiting);
        ask(&self.compactors, |reply| Job { rewrite, life, reply }).await
    }
}
