//! Lets a test see whether its servers still have work to do.
//!
//! A test that asserts that something does not happen must first know that it would have happened
//! by now, and on a busy machine no length of sleep shows that. So the test calls [`watch`], and
//! every thread that it then starts through the runtime, directly or not, reports to the same
//! [`Activity`]. Outside tests nothing is watched, and the functions here only run their work.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::actor_system::ActorThread;

/// The event loops and the blocking jobs of one test's servers.
#[derive(Default)]
pub struct Activity {
    /// Every event loop that was started, including those that have ended.
    event_loops: Mutex<Vec<(ThreadId, ActorThread)>>,
    /// Blocking jobs that are queued or running.
    jobs: AtomicUsize,
    /// The threads that are inside [`while_blocked`].
    blocked: Mutex<Vec<ThreadId>>,
}

impl Activity {
    pub fn event_loops(&self) -> Vec<(ThreadId, ActorThread)> {
        self.event_loops.lock().clone()
    }

    pub fn is_blocked(&self, thread: ThreadId) -> bool {
        self.blocked.lock().contains(&thread)
    }

    /// Whether some blocking job is queued or running, besides those that are blocked.
    pub fn has_runnable_jobs(&self) -> bool {
        let (event_loops, blocked) = (self.event_loops.lock(), self.blocked.lock());
        let is_job = |thread: &&ThreadId| event_loops.iter().all(|(id, _)| id != *thread);
        self.jobs.load(SeqCst) > blocked.iter().filter(is_job).count()
    }
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Activity>>> = const { RefCell::new(None) };
}

fn current() -> Option<Arc<Activity>> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// Gives this thread's activity, which covers the servers that it starts after the first call.
pub fn watch() -> Arc<Activity> {
    CURRENT.with_borrow_mut(|current| current.get_or_insert_default().clone())
}

/// Runs a wait that may last until the test acts, so that the test does not wait for it in turn.
pub fn while_blocked(wait: impl FnOnce()) {
    let Some(activity) = current() else { return wait() };
    let thread = thread::current().id();
    activity.blocked.lock().push(thread);
    wait();
    activity.blocked.lock().retain(|blocked| *blocked != thread);
}

/// Makes the thread that will run `work` report to the calling thread's activity.
pub(super) fn inherit<T, W: FnOnce() -> T>(work: W) -> impl FnOnce() -> T + use<T, W> {
    let activity = current();
    move || {
        CURRENT.set(activity);
        work()
    }
}

/// As [`inherit`], and counts `work` as a job until it has run or is dropped.
pub(super) fn job<T, W: FnOnce() -> T>(work: W) -> impl FnOnce() -> T + use<T, W> {
    let counted = current().map(CountedJob::new);
    inherit(move || {
        let _counted = counted;
        work()
    })
}

/// Records the event loop that calls this.
pub(super) fn note_event_loop() {
    if let Some(activity) = current() {
        activity.event_loops.lock().push((thread::current().id(), ActorThread::current()));
    }
}

struct CountedJob(Arc<Activity>);

impl CountedJob {
    fn new(activity: Arc<Activity>) -> Self {
        activity.jobs.fetch_add(1, SeqCst);
        Self(activity)
    }
}

impl Drop for CountedJob {
    fn drop(&mut self) {
        self.0.jobs.fetch_sub(1, SeqCst);
    }
}
