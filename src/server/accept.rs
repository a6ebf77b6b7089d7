//! Accepts connections, limits how many are open, and deals them out to threads.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::model::{Error, Result};
use crate::runtime::actor_system::ActorThread;
use crate::runtime::memory::{Charge, Pool};
use crate::runtime::net::{Accepted, Listener, Stream};
use crate::runtime::{self, time};

/// Roughly the memory of an idle connection: its task and its two buffers.
const CONNECTION_BYTES: usize = 40 << 10;

/// Limits how many connections are open. Clones share one count.
#[derive(Clone)]
pub struct ConnectionLimit {
    /// Each limit's free permits and its size. A connection needs a permit from every one.
    limits: Vec<(Arc<Semaphore>, usize)>,
    memory: Arc<Pool>,
}

impl ConnectionLimit {
    pub fn new(most: usize, memory: &Arc<Pool>) -> Self {
        Self { limits: Vec::new(), memory: memory.clone() }.at_most(most)
    }

    /// Adds a stricter limit, which applies only to connections that the returned value admits.
    pub fn at_most(mut self, most: usize) -> Self {
        self.limits.push((Arc::new(Semaphore::new(most)), most));
        self
    }

    /// The error is the limit that has been reached.
    fn try_acquire(&self) -> Result<(Vec<OwnedSemaphorePermit>, Charge), usize> {
        let permits = self.limits.iter();
        let permits = permits.map(|(free, most)| free.clone().try_acquire_owned().or(Err(*most)));
        Ok((permits.collect::<Result<_, _>>()?, self.memory.charge(CONNECTION_BYTES)))
    }
}

/// Starts accepting connections, and deals them out to the threads in turn. A connection that is
/// over the limit is closed at once.
pub fn accept<F: Future<Output = ()> + 'static>(
    listener: &dyn Listener,
    limit: ConnectionLimit,
    threads: Vec<ActorThread>,
    serve: impl Fn(Stream) -> F + Clone + Send + 'static,
) -> Result<()> {
    let incoming = listener.incoming().map_err(|error| Error::Unavailable(error.to_string()))?;
    runtime::spawn_local(deal_out(incoming, limit, threads, serve));
    Ok(())
}

async fn deal_out<F: Future<Output = ()> + 'static>(
    mut incoming: BoxStream<'static, std::io::Result<Accepted>>,
    limit: ConnectionLimit,
    threads: Vec<ActorThread>,
    serve: impl Fn(Stream) -> F + Clone + Send + 'static,
) {
    for thread in threads.iter().cycle() {
        let open = match incoming.next().await {
            Some(Ok(open)) => open,
            Some(Err(error)) => {
                // The cause, such as a lack of file descriptors, may pass.
                tracing::warn!("cannot accept a connection: {error}");
                time::sleep(Duration::from_millis(100)).await;
                continue;
            }
            None => return,
        };
        let permit = match limit.try_acquire() {
            Ok(permit) => permit,
            Err(most) => {
                tracing::warn!(
                    "refusing connections, since {most} are open; raise memory or the limit on \
                     open files"
                );
                continue;
            }
        };
        let serve = serve.clone();
        thread.spawn(async move || {
            if let Ok(stream) = open() {
                serve(stream).await;
            }
            drop(permit);
        });
    }
}

/// The open HTTP connections, oldest first. The oldest is evicted to make room for a new one, so
/// that idle clients cannot keep a health check out.
#[derive(Clone, Default)]
pub struct OldestFirst(Arc<Mutex<VecDeque<oneshot::Sender<()>>>>);

impl OldestFirst {
    /// Ends `serving` once it is the oldest of more than `most`.
    pub fn run_until_evicted<F: Future<Output = ()>>(
        &self,
        most: usize,
        serving: F,
    ) -> impl Future<Output = ()> + use<F> {
        let ((entry, evicted), mut entries) = (oneshot::channel(), self.0.lock());
        entries.retain(|entry| !entry.is_closed());
        entries.push_back(entry);
        if entries.len() > most {
            entries.pop_front();
        }
        async move {
            tokio::select! {
                () = serving => {}
                _ = evicted => {}
            }
        }
    }
}
