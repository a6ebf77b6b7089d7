//! Lets a test see whether its servers still have work to do.
//!
//! A test that asserts that something does not happen must first know that it would have happened
//! by now, and on a busy machine no length of sleep shows that. So the test calls [`watch`], and
//! every thread that it then starts through the runtime, directly or not, reports to the same
//! [`Activity`]. Outside tests nothing is watched, and the functions here only run their work.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::actor_system::ActorThread;

pub type JobId = u64;

/// The event loops and the blocking jobs of one test's servers.
#[derive(Default)]
pub struct Activity {
    /// Every event loop that was started, including those that have ended.
    event_loops: Mutex<Vec<(ThreadId, ActorThread)>>,
    /// The blocking jobs that are queued or running.
    jobs: Mutex<BTreeSet<JobId>>,
    next_job: AtomicU64,
    /// The threads that are inside [`while_blocked`], and the job that each works for.
    blocked: Mutex<Vec<(ThreadId, Option<JobId>)>>,
}

impl Activity {
    pub fn event_loops(&self) -> Vec<(ThreadId, ActorThread)> {
        self.event_loops.lock().clone()
    }

    pub fn is_blocked(&self, thread: ThreadId) -> bool {
        self.blocked.lock().iter().any(|(blocked, _)| *blocked == thread)
    }

    /// The blocking jobs that are queued or running, besides those that are blocked.
    pub fn runnable_jobs(&self) -> BTreeSet<JobId> {
        let blocked = self.blocked.lock().iter().filter_map(|(_, job)| *job).collect();
        &*self.jobs.lock() - &blocked
    }
}

/// The activity that a thread reports to, and the job that it works for.
#[derive(Clone, Default)]
struct Context {
    activity: Arc<Activity>,
    job: Option<JobId>,
}

thread_local! {
    static CURRENT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

fn current() -> Option<Context> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// Gives this thread's activity, which covers the servers that it starts after the first call.
pub fn watch() -> Arc<Activity> {
    CURRENT.with_borrow_mut(|current| current.get_or_insert_default().activity.clone())
}

/// Runs a wait that may last until the test acts, so that the test does not wait for it in turn.
pub fn while_blocked(wait: impl FnOnce()) {
    let Some(Context { activity, job }) = current() else { return wait() };
    let thread = thread::current().id();
    activity.blocked.lock().push((thread, job));
    wait();
    activity.blocked.lock().retain(|(blocked, _)| *blocked != thread);
}

/// Makes the thread that will run `work` report to the calling thread's activity.
pub(super) fn inherit<T, W: FnOnce() -> T>(work: W) -> impl FnOnce() -> T + use<T, W> {
    let context = current();
    move || {
        CURRENT.set(context);
        work()
    }
}

/// As [`inherit`], and lists `work` as a job until it has run or is dropped.
pub(super) fn job<T, W: FnOnce() -> T>(work: W) -> impl FnOnce() -> T + use<T, W> {
    let listed = current().map(|context| ListedJob::new(context.activity));
    move || {
        CURRENT.set(listed.as_ref().map(ListedJob::context));
        work()
    }
}

/// Records the event loop that calls this.
pub(super) fn note_event_loop() {
    if let Some(Context { activity, .. }) = current() {
        activity.event_loops.lock().push((thread::current().id(), ActorThread::current()));
    }
}

struct ListedJob {
    activity: Arc<Activity>,
    id: JobId,
}

impl ListedJob {
    fn new(activity: Arc<Activity>) -> Self {
        let id = activity.next_job.fetch_add(1, Ordering::Relaxed);
        activity.jobs.lock().insert(id);
        Self { activity, id }
    }

    fn context(&self) -> Context {
        Context { activity: self.activity.clone(), job: Some(self.id) }
    }
}

impl Drop for ListedJob {
    fn drop(&mut self) {
        self.activity.jobs.lock().remove(&self.id);
    }
}
