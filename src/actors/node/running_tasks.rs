//! The flushes, compactions and bulk loads that are running. `status` and the status page list
//! them, and a node that ends waits for them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::rpc::message::Task;
use crate::runtime::clock::Clock;
use crate::runtime::threads;

pub struct RunningTasks {
    clock: Arc<dyn Clock>,
    /// The uptime at which each task began, by its description.
    started: Mutex<BTreeMap<String, Duration>>,
    /// Has one receiver for each piece of work that is queued or running.
    unfinished: watch::Sender<()>,
}

/// Keeps a task in the list until this is dropped.
pub struct RunningTask<'a> {
    tasks: &'a RunningTasks,
    description: String,
}

impl RunningTasks {
    pub(super) fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, started: Mutex::default(), unfinished: watch::Sender::new(()) }
    }

    /// Wraps work for another thread, so that [`Self::wait_for_all`] waits until it has run and
    /// has dropped all that it holds.
    pub fn track<W: FnOnce()>(&self, work: W) -> impl FnOnce() + use<W> {
        let unfinished = self.unfinished.subscribe();
        move || {
            work();
            drop(unfinished);
        }
    }

    /// Blocks until all tracked work has ended. Work that outlived its node could replace or
    /// delete a file to which the next server on the directory has given the same name.
    pub fn wait_for_all(&self) {
        threads::block_on(self.unfinished.closed());
    }

    pub fn begin(&self, description: String) -> RunningTask<'_> {
        self.started.lock().insert(description.clone(), self.clock.uptime());
        RunningTask { tasks: self, description }
    }

    pub fn list(&self) -> Vec<Task> {
        let (started, uptime) = (self.started.lock(), self.clock.uptime());
        let task = |(description, started): (&String, &Duration)| Task {
            description: description.clone(),
            running_ms: uptime.saturating_sub(*started).as_millis() as u64,
        };
        started.iter().map(task).collect()
    }
}

impl Drop for RunningTask<'_> {
    fn drop(&mut self) {
        self.tasks.started.lock().remove(&self.description);
    }
}
