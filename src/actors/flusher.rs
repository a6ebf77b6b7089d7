//! Writes frozen memstores to files. It has threads of its own, so that a flush holds up no request
//! and never waits for a compaction.

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler};

use super::ask;
use super::life::Life;
use super::mailbox::counted;
use super::node::RunningTasks;
use super::rewrite_job::{JOB_OVERHEAD, JobMetrics, JobRunner, RewriteJob};
use crate::meters::actors::ActorKind;
use crate::meters::work::FLUSH_TIME;
use crate::model::Result;
use crate::runtime::memory::Pool;
use crate::runtime::threads::{Priority, ThreadPool};
use crate::storage::Engine;
use crate::storage::compaction::rewrite::{Rewrite, RewriteOutput};

const LARGE_FLUSH_THREADS: usize = 2;
/// Flushes up to this size have threads of their own: the last flush of a region that is paused
/// must not wait behind a large one, and on shared storage they mostly wait.
const SMALL_FLUSH: u64 = 8 << 20;

static METRICS: JobMetrics = JobMetrics {
    actor: ActorKind::Flusher,
    done: "minke_flushes_total",
    failed: "minke_flush_failures_total",
    time: &FLUSH_TIME,
};

/// The handle through which regions use a server's flushers.
pub struct Flushers {
    large: Addr<Flusher>,
    small: Addr<Flusher>,
    overhead: Arc<Pool>,
}

impl Flushers {
    pub fn start(engine: &Engine, tasks: Arc<RunningTasks>) -> Arc<Self> {
        let runner = JobRunner::new(engine.clone(), tasks, &METRICS);
        let start = |threads| {
            let threads = ThreadPool::new("minke-flush-", threads, Priority::Normal);
            Flusher { runner: runner.clone(), threads }.start()
        };
        Arc::new(Self {
            large: start(LARGE_FLUSH_THREADS),
            small: start(engine.disk.settings().small_flushers),
            overhead: engine.overhead.clone(),
        })
    }

    pub async fn flush(
        self: Arc<Self>,
        rewrite: Rewrite,
        life: Arc<Life>,
    ) -> Result<RewriteOutput> {
        let _charge = self.overhead.charge(JOB_OVERHEAD);
        let flusher = if rewrite.bytes() > SMALL_FLUSH { &self.large } else { &self.small };
        ask(flusher, |reply| RewriteJob { rewrite, life, reply }).await
    }
}

struct Flusher {
    runner: Arc<JobRunner>,
    threads: ThreadPool,
}

impl Actor for Flusher {
    type Context = Context<Self>;
}

counted!(Flusher, RewriteJob, Flusher);

impl Handler<RewriteJob> for Flusher {
    type Result = ();

    fn handle(&mut self, job: RewriteJob, _: &mut Self::Context) {
        let (runner, waiting) = (self.runner.clone(), ActorKind::Flusher.wait());
        self.threads.run(self.runner.tasks.track(move || {
            drop(waiting);
            runner.run(job, &|_| Ok(()));
        }));
    }
}
