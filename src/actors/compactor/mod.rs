//! Merges store files, on threads of low priority. If requests leave those threads too little
//! processor time, files pile up and writes stall until it is enough.

mod rate_limiter;

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler};
use rate_limiter::RateLimiter;
use tokio::sync::Semaphore;

use super::ask;
use super::life::Life;
use super::mailbox::counted;
use super::node::{CatalogCache, RunningTasks};
use super::rewrite_job::{JOB_OVERHEAD, JobMetrics, JobRunner, RewriteJob};
use crate::config::Config;
use crate::meters::actors::ActorKind;
use crate::meters::work::COMPACTION_TIME;
use crate::model::{Error, Result};
use crate::runtime::memory::Pool;
use crate::runtime::threads::{Priority, ThreadPool};
use crate::storage::Engine;
use crate::storage::compaction::rewrite::{Rewrite, RewriteOutput};

static METRICS: JobMetrics = JobMetrics {
    actor: ActorKind::Compactor,
    done: "minke_compactions_total",
    failed: "minke_compaction_failures_total",
    time: &COMPACTION_TIME,
};

pub fn switched_off() -> Error {
    Error::Invalid("compactions are switched off; compaction_switch true turns them on".into())
}

/// The handle through which stores use a server's compactor.
///
/// Jobs wait for their turn in their stores and not in the compactor's mailbox, so that a region
/// that closes need not wait behind the compactions of others.
pub struct CompactionQueue {
    compactor: Addr<Compactor>,
    /// One turn for small compactions and one for large, so that the small keep up meanwhile.
    turns: [Semaphore; 2],
    large_compaction: u64,
    /// Counts the memory of the jobs that wait or run.
    memory: Arc<Pool>,
    catalog: Arc<CatalogCache>,
}

impl CompactionQueue {
    /// Starts the compactor.
    pub fn start(
        config: &Config,
        engine: &Engine,
        tasks: Arc<RunningTasks>,
        catalog: Arc<CatalogCache>,
        memory: Arc<Pool>,
    ) -> Arc<Self> {
        let turns = [Semaphore::new(1), Semaphore::new(1)];
        let compactor = Compactor {
            runner: JobRunner::new(engine.clone(), tasks, &METRICS),
            limiter: RateLimiter::new(catalog.clone(), engine.clock.clone()).into(),
            threads: ThreadPool::new("minke-compact-", turns.len(), Priority::Low),
        };
        let large_compaction = 8 * config.flush_size as u64;
        Arc::new(Self { compactor: compactor.start(), turns, large_compaction, memory, catalog })
    }

    pub fn is_full(&self) -> bool {
        self.memory.is_full()
    }

    pub fn is_switched_off(&self) -> bool {
        self.catalog.load().servers.compaction.is_off
    }

    pub async fn compact(&self, rewrite: Rewrite, life: Arc<Life>) -> Result<RewriteOutput> {
        let _charge = self.memory.charge(JOB_OVERHEAD);
        let waiting = ActorKind::Compactor.wait();
        let is_large = rewrite.bytes() > self.large_compaction;
        let _turn = self.turns[usize::from(is_large)].acquire().await;
        drop(waiting);
        ask(&self.compactor, |reply| RewriteJob { rewrite, life, reply }).await
    }
}

struct Compactor {
    runner: Arc<JobRunner>,
    limiter: Arc<RateLimiter>,
    threads: ThreadPool,
}

impl Actor for Compactor {
    type Context = Context<Self>;
}

counted!(Compactor, RewriteJob, Compactor);

impl Handler<RewriteJob> for Compactor {
    type Result = ();

    fn handle(&mut self, job: RewriteJob, _: &mut Self::Context) {
        let (runner, limiter, life) = (self.runner.clone(), self.limiter.clone(), job.life.clone());
        let run = move || runner.run(job, &|bytes| limiter.wait(&life, bytes));
        self.threads.run(self.runner.tasks.track(run));
    }
}
