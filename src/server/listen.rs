//! A server's sockets.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use actix::ArbiterHandle;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::memory::{Charge, Pool};
use crate::model::{Error, Result};

pub fn listen(address: &str, may_be_exposed: bool) -> Result<(TcpListener, SocketAddr)> {
    let failure = |error| Error::Invalid(format!("cannot listen on {address}: {error}"));
    let resolved: Vec<_> = address.to_socket_addrs().map_err(failure)?.collect();
    if !may_be_exposed && resolved.iter().any(|it| !it.ip().is_loopback()) {
        return Err(Error::Invalid(format!(
            "{address} is not a loopback address, and anyone who reached it could read and change \
             everything; give the config file [tls] and [access], or else insecure = true"
        )));
    }
    let listener = TcpListener::bind(&resolved[..]).map_err(failure)?;
    listener.set_nonblocking(true).map_err(failure)?;
    let bound = listener.local_addr().map_err(failure)?;
    Ok((listener, bound))
}

/// Roughly the memory of an idle connection: its task and its two buffers.
const CONNECTION_BYTES: usize = 40 << 10;

/// The connections that may be open. Clones share them.
#[derive(Clone)]
pub struct Places {
    /// A connection needs a permit of each.
    limits: Vec<(Arc<Semaphore>, usize)>,
    memory: Arc<Pool>,
}

impl Places {
    pub fn new(most: usize, memory: &Arc<Pool>) -> Self {
        Self { limits: Vec::new(), memory: memory.clone() }.at_most(most)
    }

    /// A part of these.
    pub fn at_most(mut self, most: usize) -> Self {
        self.limits.push((Arc::new(Semaphore::new(most)), most));
        self
    }

    /// The error is the limit that has been reached.
    fn take(&self) -> Result<(Vec<OwnedSemaphorePermit>, Charge), usize> {
        let permits = self.limits.iter();
        let permits = permits.map(|(free, most)| free.clone().try_acquire_owned().or(Err(*most)));
        Ok((permits.collect::<Result<_, _>>()?, self.memory.charge(CONNECTION_BYTES)))
    }
}

/// Deals connections out to the threads in turn. One that finds no place is closed at once.
pub async fn accept<F: Future<Output = ()> + 'static>(
    listener: TcpListener,
    places: Places,
    threads: Vec<ArbiterHandle>,
    serve: impl Fn(TcpStream) -> F + Clone + Send + 'static,
) -> std::io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    for thread in threads.iter().cycle() {
        let socket = match listener.accept().await.and_then(|(socket, _)| socket.into_std()) {
            Ok(socket) => socket,
            Err(error) => {
                // Such as a lack of file descriptors, which may pass.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let place = match places.take() {
            Ok(place) => place,
            Err(most) => {
                tracing::warn!(
                    "refusing connections, since {most} are open; raise memory or the limit on \
                     open files"
                );
                continue;
            }
        };
        let serve = serve.clone();
        thread.spawn_fn(move || {
            actix::spawn(async move {
                if let Ok(socket) = TcpStream::from_std(socket) {
                    serve(socket).await;
                }
                drop(place);
            });
        });
    }
    Ok(())
}

/// Short connections, oldest first. Those that linger must not keep a health check out.
#[derive(Clone, Default)]
pub struct Queue(Arc<Mutex<VecDeque<oneshot::Sender<()>>>>);

impl Queue {
    /// Ends `serving` once it is the oldest of more than `most`.
    pub fn unless_crowded_out<F: Future<Output = ()>>(
        &self,
        most: usize,
        serving: F,
    ) -> impl Future<Output = ()> + use<F> {
        let ((place, lost), mut places) = (oneshot::channel(), self.0.lock());
        places.retain(|place| !place.is_closed());
        places.push_back(place);
        if places.len() > most {
            places.pop_front();
        }
        async move {
            tokio::select! {
                () = serving => {}
                _ = lost => {}
            }
        }
    }
}
