//! The only way to time, tasks, threads, sockets and randomness.
//!
//! Everything here normally calls Tokio or the operating system. On a thread that has a
//! [`Simulator`](simulator::Simulator) it calls that instead, so a whole cluster can run on one
//! thread and repeat exactly from a seed. `clippy.toml` forbids the direct calls elsewhere.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[cfg(feature = "server")]
pub mod activity;
#[cfg(feature = "server")]
pub mod actor_system;
#[cfg(feature = "server")]
pub mod clock;
#[cfg(feature = "server")]
pub mod descriptors;
#[cfg(feature = "server")]
pub mod lease;
#[cfg(feature = "server")]
pub mod memory;
pub mod net;
pub mod random;
pub mod simulator;
#[cfg(feature = "server")]
pub mod threads;
pub mod time;

use tokio::task::JoinHandle;

/// Starts a task on the current runtime.
pub fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    // A simulated server pauses and ends together with its local tasks.
    if simulator::IS_IN_SERVER.get() { spawn_local(task) } else { tokio::spawn(task) }
}

/// Starts a task that stays on this thread, which must be one that runs actors.
pub fn spawn_local<T: 'static>(task: impl Future<Output = T> + 'static) -> JoinHandle<T> {
    tokio::task::spawn_local(task)
}

/// Whether [`spawn`] can be called. A destructor may run outside any runtime.
pub fn can_spawn() -> bool {
    tokio::runtime::Handle::try_current().is_ok()
}
