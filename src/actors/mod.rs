//! The actors of a server. They hold state, ordering and supervision, and leave the algorithms to
//! [`storage`](crate::storage).
//!
//! Messages are posted without waiting and carry their own reply channel, because actix skips a
//! message whose `send` future was dropped, and a client that hangs up must not cancel half of a
//! change. Work under way is bounded where requests are admitted, not by mailboxes.

mod certificates;
mod compactor;
pub mod coprocessor_host;
pub mod failure_detector;
mod flusher;
pub mod joining;
mod life;
mod log;
pub mod mailbox;
pub mod master;
pub mod node;
pub mod peers;
pub mod region;
pub mod region_server;
mod rewrite_job;
mod security;
mod store;
mod tick;
pub mod watchdog;

use mailbox::Post;
pub use node::Node;
pub use peers::Peers;
pub use security::Security;
use tokio::sync::oneshot;

use crate::model::{Error, Result};
use crate::runtime::threads;

pub type Reply<T> = oneshot::Sender<Result<T>>;

/// Sends a message at once, and gives a future of its reply.
pub fn ask<A: Post<M>, M, T: 'static>(
    actor: &A,
    message: impl FnOnce(Reply<T>) -> M,
) -> impl Future<Output = Result<T>> + 'static {
    awaiting(|reply| actor.post(message(reply)))
}

fn awaiting<T: 'static>(send: impl FnOnce(Reply<T>)) -> impl Future<Output = Result<T>> + 'static {
    let (reply, answer) = oneshot::channel();
    send(reply);
    futures::FutureExt::map(answer, |answer| answer.unwrap_or_else(|_| Err(interrupted())))
}

/// Whoever asked may have stopped waiting.
fn answer<T>(reply: Reply<T>, result: Result<T>) {
    let _ = reply.send(result);
}

fn answer_all(replies: impl IntoIterator<Item = Reply<()>>, result: &Result<()>) {
    replies.into_iter().for_each(|reply| answer(reply, result.clone()));
}

/// Runs work that may block or take long on a thread of its own.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    threads::spawn_blocking(work).await.unwrap_or_else(|| Err(interrupted()))
}

pub fn internal_failure() -> Error {
    Error::Unavailable("the server stopped after an internal failure".into())
}

pub fn interrupted() -> Error {
    Error::Interrupted("the part of the server that had it stopped".into())
}
