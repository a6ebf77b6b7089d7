//! The flushes, compactions and bulk loads that are running, for `status` and the status page.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::rpc::message::Task;
use crate::runtime::clock::Clock;

pub struct RunningTasks {
    clock: Arc<dyn Clock>,
    /// The uptime at which each task began, by its description.
    started: Mutex<BTreeMap<String, Duration>>,
}

/// Keeps a task in the list until this is dropped.
pub struct RunningTask<'a> {
    tasks: &'a RunningTasks,
    description: String,
}

impl RunningTasks {
    pub(super) fn new(clock: Arc<dyn Clock>) -> Self {
        Self { clock, started: Mutex::default() }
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
