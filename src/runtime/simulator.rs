//! What a simulation supplies in place of the operating system. `tests/simulation` has one.

use std::cell::{Cell, OnceCell};
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::BoxFuture;

use super::net::{Listener, Stream};

/// Simulated threads and sockets. Time needs no methods here, since Tokio's clock can be paused.
pub trait Simulator {
    /// Starts blocking work that takes turns with everything else on the one real thread.
    fn spawn_thread(&self, work: Box<dyn FnOnce() + Send>);
    /// Runs `work` on this many simulated threads at once, and returns when all have finished.
    fn run_on_threads(&self, threads: usize, work: &(dyn Fn() + Sync));
    /// Suspends the simulated thread until the future is done.
    fn block_on(&self, future: Pin<&mut dyn Future<Output = ()>>);
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Stream>>;
    fn listen(&self, address: SocketAddr) -> io::Result<Arc<dyn Listener>>;
}

thread_local! {
    static INSTALLED: OnceCell<Rc<dyn Simulator>> = const { OnceCell::new() };
    /// Whether the task that is running belongs to a simulated server, and not to a client.
    pub(super) static IS_IN_SERVER: Cell<bool> = const { Cell::new(false) };
}

/// Makes this thread a simulation for good, and seeds its [random numbers](super::random).
pub fn install(simulator: Rc<dyn Simulator>, seed: u64) {
    assert!(INSTALLED.with(|it| it.set(simulator)).is_ok(), "a thread runs only one simulation");
    fastrand::seed(seed);
}

pub(super) fn installed() -> Option<Rc<dyn Simulator>> {
    INSTALLED.try_with(|it| it.get().cloned()).ok().flatten()
}

pub(super) fn is_installed() -> bool {
    installed().is_some()
}
