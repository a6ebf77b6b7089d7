//! Waits until what was going to happen has happened, for tests that assert that nothing has.
//!
//! A sleep would not do: on a busy machine the servers may not run at all meanwhile, and the test
//! would pass whatever they do. Instead the test waits in *rounds*. In a round, every event loop of
//! the test and of its servers runs a short timer, and so also its earlier timers, its ready sockets
//! and its waiting messages. Then the blocking jobs begun so far end. So each round takes whatever
//! is under way at least one step further, however slow the machine is.
//!
//! Threads that wait at a [`Gate`](crate::faults::Gate) or for a throttle are left out. Only the
//! servers of a `Rig` or a `Cluster` that was started on the test's own thread are covered.

use std::thread::ThreadId;
use std::time::Duration;

use futures::future::join_all;
use minke::runtime::activity::{self, Activity};
use minke::runtime::actor_system::ActorThread;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::rig::{TICK, eventually};

const ROUNDS_PER_TICK: u32 = 2;
/// These make 20 rounds, which is more steps than a request takes.
const SETTLING_TICKS: u32 = 10;
/// How often to look whether an event loop that has not run its timer has become blocked.
const BLOCKED_RECHECK: Duration = Duration::from_millis(50);

/// Waits until every server has run this many more ticks, and the blocking jobs that they started.
pub async fn ticks(count: u32) {
    let activity = activity::watch();
    for _ in 0..count * ROUNDS_PER_TICK {
        round(&activity).await;
    }
}

/// Waits until the servers have answered all that they can, and done the upkeep that is due.
pub async fn settle() {
    ticks(SETTLING_TICKS).await;
}

/// Whether a task is still unfinished once the servers have settled.
pub async fn stays_pending<T>(task: &JoinHandle<T>) -> bool {
    settle().await;
    !task.is_finished()
}

/// As [`stays_pending`], for a future that is not a task. It is polled meanwhile.
pub async fn future_stays_pending(future: &mut (impl Future + Unpin)) -> bool {
    tokio::select! {
        biased;
        _ = future => false,
        () = settle() => true,
    }
}

async fn round(activity: &Activity) {
    let event_loops = activity.event_loops().into_iter();
    let timers = event_loops.map(|(thread, event_loop)| run_timer(activity, thread, event_loop));
    assert!(join_all(timers).await.contains(&true), "no server of this test is running");
    // Later jobs are left to the next round, since a slow cluster is never without one.
    let jobs = activity.runnable_jobs();
    eventually("the blocking jobs ended", async || activity.runnable_jobs().is_disjoint(&jobs))
        .await;
}

/// False if the event loop has ended or is blocked.
async fn run_timer(activity: &Activity, thread: ThreadId, event_loop: ActorThread) -> bool {
    let (fired, mut has_fired) = oneshot::channel();
    event_loop.spawn(async move || {
        sleep(TICK / ROUNDS_PER_TICK).await;
        let _ = fired.send(());
    });
    while !activity.is_blocked(thread) {
        if let Ok(outcome) = timeout(BLOCKED_RECHECK, &mut has_fired).await {
            return outcome.is_ok();
        }
    }
    false
}
