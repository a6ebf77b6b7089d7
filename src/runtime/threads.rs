//! Threads for work that blocks, such as calls to storage.
//!
//! In a simulation they are coroutines, which switch only in [`block_on`] and [`sleep`], and so in
//! any call to storage. Hold no lock and borrow no thread-local across such a call if another
//! thread may want it.

use std::io;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::{Condvar, MutexGuard};

use super::activity;
use super::simulator::{self, Simulator};

/// A simulated machine has this many cores, whatever the real one has.
const SIMULATED_CORES: usize = 3;

pub fn cores() -> usize {
    match simulator::is_installed() {
        true => SIMULATED_CORES,
        false => std::thread::available_parallelism().map_or(1, usize::from),
    }
}

/// Blocks this thread until the future is done. The future must need no runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    // Tokio would otherwise make the future yield to a runtime that this thread is blocking.
    let future = tokio::task::unconstrained(future);
    let Some(simulator) = simulator::installed() else { return pollster::block_on(future) };
    block_on_simulated(&*simulator, future)
}

pub(super) fn block_on_simulated<T>(
    simulator: &dyn Simulator,
    future: impl Future<Output = T>,
) -> T {
    let mut output = None;
    simulator.block_on(pin!(async { output = Some(future.await) }));
    output.expect("the future has finished")
}

pub fn sleep(duration: Duration) {
    match simulator::is_installed() {
        true => block_on(super::time::sleep(duration)),
        false => activity::while_blocked(|| std::thread::sleep(duration)),
    }
}

/// Releases the lock until `signal` is notified, or for `duration` at most.
pub fn wait_for<T>(signal: &Condvar, guard: &mut MutexGuard<'_, T>, duration: Duration) {
    match simulator::is_installed() {
        true => MutexGuard::unlocked(guard, || sleep(duration)),
        false => activity::while_blocked(|| _ = signal.wait_for(guard, duration)),
    }
}

/// Starts short blocking work on a shared pool. It runs whether or not the future is awaited.
/// The result is `None` if the work panics.
pub fn spawn_blocking<T: Send + 'static, W: FnOnce() -> T + Send + 'static>(
    work: W,
) -> impl Future<Output = Option<T>> + use<T, W> {
    match simulator::installed() {
        Some(simulator) => spawn_simulated(&*simulator, work).map(Result::ok).left_future(),
        None => tokio::task::spawn_blocking(activity::job(work)).map(Result::ok).right_future(),
    }
}

fn spawn_simulated<T: Send + 'static>(
    simulator: &dyn Simulator,
    work: impl FnOnce() -> T + Send + 'static,
) -> oneshot::Receiver<T> {
    let (done, result) = oneshot::channel();
    simulator.spawn_thread(Box::new(move || drop(done.send(work()))));
    result
}

/// Runs `work` on this many threads at once, of which this is one, and waits for all of them.
pub fn run_on_threads(threads: usize, work: &(dyn Fn() + Sync)) {
    if let Some(simulator) = simulator::installed() {
        return simulator.run_on_threads(threads, work);
    }
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| drop(scope.spawn(activity::inherit(work))));
        work();
    });
}

/// A thread for one long job. It runs on if this is dropped.
pub struct Thread<T>(Joinable<T>);

enum Joinable<T> {
    Real(std::thread::JoinHandle<T>),
    Simulated(oneshot::Receiver<T>),
}

impl<T: Send + 'static> Thread<T> {
    pub fn spawn(name: &str, work: impl FnOnce() -> T + Send + 'static) -> io::Result<Self> {
        let work = activity::inherit(work);
        Ok(Self(match simulator::installed() {
            Some(simulator) => Joinable::Simulated(spawn_simulated(&*simulator, work)),
            None => Joinable::Real(std::thread::Builder::new().name(name.into()).spawn(work)?),
        }))
    }

    /// Waits for the job's result, which is `None` if it has panicked.
    pub fn join(self) -> Option<T> {
        match self.0 {
            Joinable::Real(thread) => thread.join().ok(),
            Joinable::Simulated(result) => block_on(result).ok(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    Normal,
    /// For work that should take only the processor time that requests leave.
    Low,
}

/// Gives this thread [`Priority::Low`] for good, where the system allows that for one thread.
pub fn lower_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 10);
}

/// A fixed number of threads, which take jobs in order and end when this is dropped.
pub struct ThreadPool(Pool);

enum Pool {
    Real(futures::executor::ThreadPool),
    /// A permit for each thread.
    Simulated(std::sync::Arc<tokio::sync::Semaphore>),
}

impl ThreadPool {
    pub fn new(name: &str, threads: usize, priority: Priority) -> Self {
        if simulator::is_installed() {
            return Self(Pool::Simulated(tokio::sync::Semaphore::new(threads).into()));
        }
        let mut builder = futures::executor::ThreadPool::builder();
        if priority == Priority::Low {
            builder.after_start(|_| lower_priority());
        }
        let pool = builder.name_prefix(name).pool_size(threads).create();
        Self(Pool::Real(pool.expect("the operating system starts a server's threads")))
    }

    /// The job must not panic, since that would end its thread.
    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let job = activity::job(job);
        match &self.0 {
            Pool::Real(pool) => pool.spawn_ok(async move { job() }),
            Pool::Simulated(threads) => {
                let turn = threads.clone().acquire_owned();
                drop(spawn_blocking(move || block_on(turn).map(|_turn| job())));
            }
        }
    }
}
