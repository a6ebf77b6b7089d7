//! The flusher and the compactor: file work on threads of their own, so that neither holds up a
//! request and a compaction never delays a flush.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message};
use tokio::sync::Semaphore;

use super::life::Life;
use super::mailbox::counted;
use super::off_thread;
use super::pace::{Pace, switched_off};
use super::{Node, Reply, answer, ask, interrupted};
use crate::meters::Histogram;
use crate::meters::actors::ActorKind;
use crate::meters::work::{COMPACTION_TIME, FLUSH_TIME};
use crate::model::Result;
use crate::runtime::memory::Pool;
use crate::runtime::threads::{Priority, ThreadPool};
use crate::runtime::time::Instant;
use crate::storage::compaction::rewrite::{Rewrite, closing};
use crate::storage::file::StoreFile;
use crate::storage::memory::workspace::Workspace;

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
        let most = node.engine.disk.settings().upload_bytes as u64;
        self.rewrite.bytes().min(most) as usize
    }

    fn run(self, node: &Node, books: &Books, pace: &dyn Fn(u64) -> Result<()>) {
        let (engine, task, started) = (&node.engine, self.rewrite.describe(), Instant::now());
        let running = node.tasks.begin(task.clone());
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
        drop(running);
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

/// Writes frozen memstores to files, on a pool of threads.
pub struct Flusher {
    node: Arc<Node>,
    threads: ThreadPool,
}

impl Actor for Flusher {
    type Context = Context<Self>;
}

counted!(Flusher, Job, Flusher);

impl Handler<Job> for Flusher {
    type Result = ();

    fn handle(&mut self, job: Job, _: &mut Self::Context) {
        let (node, waiting) = (self.node.clone(), ActorKind::Flusher.wait());
        self.threads.run(move || {
            drop(waiting);
            job.run(&node, &FLUSHES, &|_| Ok(()));
        });
    }
}

/// Merges files, on threads of low priority. If requests leave them too little processor time,
/// files pile up and writes stall until it is enough.
pub struct Compactor {
    node: Arc<Node>,
    pace: Arc<Pace>,
    threads: ThreadPool,
}

impl Actor for Compactor {
    type Context = Context<Self>;
}

counted!(Compactor, Job, Compactor);

impl Handler<Job> for Compactor {
    type Result = ();

    fn handle(&mut self, job: Job, _: &mut Self::Context) {
        let (node, pace, life) = (self.node.clone(), self.pace.clone(), job.life.clone());
        self.threads
            .run(move || job.run(&node, &COMPACTIONS, &|bytes| pace.wait(&node, &life, bytes)));
    }
}

/// Roughly the memory of a job that waits. Every store may have one.
const JOB_OVERHEAD: usize = 2 << 10;
const FLUSHERS: usize = 2;
/// Flushes up to this size have threads of their own: the last flush of a region that is paused
/// must not wait behind a large one, and on shared storage they mostly wait.
const SMALL_FLUSH: u64 = 8 << 20;

/// Jobs wait for their turn in their stores, not in a mailbox, so that a region that closes
/// need not wait behind the compactions of others.
pub struct Workers {
    flushers: Addr<Flusher>,
    small_flushers: Addr<Flusher>,
    compactors: Addr<Compactor>,
    /// One turn for small compactions and one for large, so that the small keep up meanwhile.
    turns: [Semaphore; 2],
    large_compaction: u64,
    commits: Semaphore,
    overhead: Arc<Pool>,
    compaction_queue: Arc<Pool>,
}

impl Workers {
    pub fn start(node: &Arc<Node>) -> Arc<Self> {
        let flushers = |threads| {
            let threads = ThreadPool::new("minke-flush-", threads, Priority::Normal);
            Flusher { node: node.clone(), threads }.start()
        };
        let turns = [Semaphore::new(1), Semaphore::new(1)];
        let threads = ThreadPool::new("minke-compact-", turns.len(), Priority::Low);
        Arc::new(Self {
            flushers: flushers(FLUSHERS),
            small_flushers: flushers(node.engine.disk.settings().small_flushers),
            compactors: Compactor { node: node.clone(), pace: Arc::default(), threads }.start(),
            turns,
            commits: Semaphore::new(node.engine.disk.settings().commits_at_once),
            large_compaction: 8 * node.config.flush_size as u64,
            overhead: node.engine.overhead.clone(),
            compaction_queue: node.memory.compaction_queue.clone(),
        })
    }

    /// Commits a manifest. Thousands of regions may flush at once, and each commit takes a thread
    /// and descriptors.
    pub async fn commit_manifest<T: Send + 'static>(
        self: Arc<Self>,
        commit: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.commits.acquire().await;
        off_thread(commit).await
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
