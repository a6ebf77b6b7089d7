//! A client's connection to one server, which any number of calls share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use super::dial::Dialer;
use super::frame::{self, HEADER_LEN, Header};
use super::message::{Origin, Request, Response};
use super::socket::Socket;
use crate::model::{Error, Result, codec};
use crate::runtime;
use crate::runtime::net::{Reader, Writer};

/// Frames that wait for the socket before callers do.
const QUEUED_FRAMES: usize = 256;
const READ_BUFFER: usize = 64 << 10;

/// The calls that await a response, or `None` once the connection is gone.
type Waiting = Option<HashMap<u64, oneshot::Sender<Result<Response>>>>;

pub struct Link {
    address: String,
    /// The protocol version that both ends have.
    version: u32,
    frames: mpsc::Sender<Vec<u8>>,
    shared: Arc<Shared>,
    next_call: AtomicU64,
    task: AbortHandle,
}

struct Shared {
    waiting: Mutex<Waiting>,
    responses: AtomicU64,
}

impl Shared {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

/// Fails the waiting calls however the connection's task ends, its runtime's shutdown included.
struct CloseOnDrop(Arc<Shared>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.waiting().take();
    }
}

/// Forgets a call whose future is dropped.
struct ForgetOnDrop<'a>(&'a Shared, u64);

impl Drop for ForgetOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(waiting) = self.0.waiting().as_mut() {
            waiting.remove(&self.1);
        }
    }
}

impl Link {
    pub async fn connect(dialer: &Dialer, address: &str) -> Result<Self> {
        let (Socket { reader, writer, .. }, version) = dialer.dial(address).await?;
        let shared = Arc::new(Shared {
            waiting: Mutex::new(Some(HashMap::new())),
            responses: AtomicU64::new(0),
        });
        let (frames, queued) = mpsc::channel(QUEUED_FRAMES);
        let closer = CloseOnDrop(shared.clone());
        let task = runtime::spawn(async move {
            tokio::select! {
                biased;
                _ = send_frames(writer, queued) => {}
                _ = receive_frames(reader, &closer.0) => {}
            }
            drop(closer);
        });
        let task = task.abort_handle();
        Ok(Self {
            address: address.into(),
            version,
            frames,
            shared,
            next_call: AtomicU64::new(1),
            task,
        })
    }

    pub fn is_open(&self) -> bool {
        self.shared.waiting().is_some()
    }

    /// The number of responses so far, to any call.
    pub fn responses(&self) -> u64 {
        self.shared.responses.load(Ordering::Relaxed)
    }

    pub fn close(&self) {
        self.task.abort();
        self.shared.waiting().take();
    }

    /// Fails with `Unavailable` if the request was not sent, and `Interrupted` if it may have been.
    pub async fn call(&self, request: &Request, size_hint: usize) -> Result<Response> {
        let (address, version, needed) = (&self.address, self.version, request.needed_version());
        if needed > version {
            return Err(Error::Incompatible(format!(
                "the request needs protocol version {needed}, and {address} has version {version}: \
                 upgrade that one"
            )));
        }
        let lost = || format!("lost the connection to {address}");
        let slot = self.frames.reserve().await.map_err(|_| Error::Unavailable(lost()))?;
        let mark = if request.origin() == Origin::Client { 0 } else { frame::NESTED };
        let call = mark | self.next_call.fetch_add(1, Ordering::Relaxed);
        let mut bytes = Vec::with_capacity(size_hint + 128);
        frame::write(call, request, &mut bytes)?;

        let (reply, response) = oneshot::channel();
        self.shared
            .waiting()
            .as_mut()
            .ok_or_else(|| Error::Unavailable(lost()))?
            .insert(call, reply);
        let _forget = ForgetOnDrop(&self.shared, call);
        slot.send(bytes);
        response.await.map_err(|_| Error::Interrupted(lost()))?
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn send_frames(mut socket: Writer, mut queued: mpsc::Receiver<Vec<u8>>) -> Option<()> {
    loop {
        let mut bytes = queued.recv().await?;
        while bytes.len() < READ_BUFFER
            && let Ok(more) = queued.try_recv()
        {
            bytes.extend_from_slice(&more);
        }
        socket.write_all(&bytes).await.ok()?;
        socket.flush().await.ok()?;
    }
}

/// Ends when the connection closes or the server breaks the protocol.
async fn receive_frames(mut socket: Reader, shared: &Shared) -> Option<()> {
    let mut buffer = BytesMut::with_capacity(READ_BUFFER);
    loop {
        let mut wanted = HEADER_LEN;
        if let Some(header) = Header::peek(&buffer) {
            header.check().ok()?;
            wanted += header.len;
            if let Some(body) = buffer.get(HEADER_LEN..wanted) {
                let response = codec::decode(body).ok()?;
                buffer.advance(wanted);
                shared.responses.fetch_add(1, Ordering::Relaxed);
                let reply = shared.waiting().as_mut()?.remove(&header.call);
                if let Some(reply) = reply {
                    // The caller may have stopped waiting.
                    let _ = reply.send(response);
                }
                continue;
            }
        }
        buffer.reserve((wanted - buffer.len()).max(READ_BUFFER / 4));
        if socket.read_buf(&mut buffer).await.ok()? == 0 {
            return None;
        }
    }
}
