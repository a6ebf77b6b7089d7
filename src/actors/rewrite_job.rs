//! What the flusher and the compactor have in common: running one rewrite on a thread of theirs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use actix::Message;

use super::compactor::switched_off;
use super::life::Life;
use super::node::RunningTasks;
use super::{Reply, answer, interrupted};
use crate::meters::Histogram;
use crate::meters::actors::ActorKind;
use crate::model::Result;
use crate::runtime::time::Instant;
use crate::storage::Engine;
use crate::storage::compaction::rewrite::{Rewrite, RewriteOutput, closing};
use crate::storage::memory::workspace::Workspace;

/// Roughly the memory of a job that waits. Every store may have one.
pub const JOB_OVERHEAD: usize = 2 << 10;

pub struct RewriteJob {
    pub rewrite: Rewrite,
    /// The life of the region whose files these are.
    pub life: Arc<Life>,
    pub reply: Reply<RewriteOutput>,
}

impl Message for RewriteJob {
    type Result = ();
}

/// Where one kind of job is counted.
pub struct JobMetrics {
    pub actor: ActorKind,
    pub done: &'static str,
    pub failed: &'static str,
    pub time: &'static Histogram,
}

/// Runs jobs of one kind, and accounts for their memory, time and failures.
pub struct JobRunner {
    engine: Engine,
    pub tasks: Arc<RunningTasks>,
    metrics: &'static JobMetrics,
}

impl JobRunner {
    pub fn new(
        engine: Engine,
        tasks: Arc<RunningTasks>,
        metrics: &'static JobMetrics,
    ) -> Arc<Self> {
        Arc::new(Self { engine, tasks, metrics })
    }

    /// Blocks until the job has been answered. `pace` is as in [`Rewrite::run_paced`].
    pub fn run(&self, job: RewriteJob, pace: &dyn Fn(u64) -> Result<()>) {
        let (engine, task, started) = (&self.engine, job.rewrite.describe(), Instant::now());
        let running = self.tasks.begin(task.clone());
        // A panic would take the thread with it, and nothing would start another.
        let run = AssertUnwindSafe(|| job.rewrite.run_paced(engine, &job.life.cancelled, pace));
        // A job never waits for memory, since writes wait for the job. The cache makes room instead.
        let (result, _) = Workspace::new(engine.overhead.clone(), None).run(|| {
            let _upload = engine.overhead.charge(self.upload_bytes(&job.rewrite));
            catch_unwind(run)
        });
        let result = result.unwrap_or_else(|_| {
            self.metrics.actor.restarts().increment(1);
            Err(interrupted())
        });
        drop(running);
        match &result {
            Ok(output) => {
                metrics::counter!(self.metrics.done).increment(1);
                self.metrics.time.record_time(started.elapsed());
                let bytes = output.as_ref().map_or(0, |file| file.info.bytes);
                tracing::debug!(task, bytes, seconds = started.elapsed().as_secs_f64(), "done");
            }
            Err(error) if [closing(), switched_off()].contains(error) => {}
            Err(_) => metrics::counter!(self.metrics.failed).increment(1),
        }
        drop(job.rewrite);
        answer(job.reply, result);
    }

    /// How much of its output a rewrite holds until storage has taken it.
    fn upload_bytes(&self, rewrite: &Rewrite) -> usize {
        rewrite.bytes().min(self.engine.disk.settings().upload_bytes as u64) as usize
    }
}
