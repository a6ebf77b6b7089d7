//! Ways to hold up the disk and to lose replies.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use minke::Connection;
use minke::rpc::frame::GREETING_LEN;
use minke::runtime::activity;
use minke::storage::disk::{Operation, SimulatedDisk};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::{Rig, eventually};

/// Holds up disk operations until it is dropped.
pub struct Gate(Arc<GateState>);

#[derive(Default)]
pub struct GateState {
    is_open: AtomicBool,
    arrivals: AtomicUsize,
}

impl GateState {
    pub fn pass(&self) {
        self.arrivals.fetch_add(1, SeqCst);
        activity::while_blocked(|| {
            while !self.is_open.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(1));
            }
        });
    }
}

impl Gate {
    pub fn new() -> (Self, Arc<GateState>) {
        let state = Arc::new(GateState::default());
        (Self(state.clone()), state)
    }

    /// On one operation on the files with this extension. Nothing is in the page cache meanwhile.
    pub fn on(rig: &Rig, operation: Operation, extension: &'static str) -> Self {
        Self::on_disk(&rig.disk, operation, extension)
    }

    pub fn on_disk(disk: &SimulatedDisk, operation: Operation, extension: &'static str) -> Self {
        let (gate, state) = Self::new();
        disk.intercept(move |attempted, name| {
            if attempted == operation && name.ends_with(extension) {
                state.pass();
            }
            match attempted {
                Operation::TryRead => Err(std::io::ErrorKind::WouldBlock.into()),
                _ => Ok(()),
            }
        });
        gate
    }

    pub fn on_log_sync(rig: &Rig) -> Self {
        Self::on(rig, Operation::Sync, "")
    }

    pub async fn reached(&self) {
        eventually("the disk was asked", async || self.0.arrivals.load(SeqCst) > 0).await;
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.is_open.store(true, SeqCst);
    }
}

/// Makes one operation fail, on the files with this extension.
pub fn fail(rig: &Rig, operation: Operation, extension: &'static str) {
    fail_on(&rig.disk, operation, extension);
}

pub fn fail_on(disk: &SimulatedDisk, operation: Operation, extension: &'static str) {
    disk.intercept(move |attempted, name| match attempted == operation {
        true if name.ends_with(extension) => Err(std::io::Error::other("injected fault")),
        _ => Ok(()),
    });
}

/// A fixed address in front of a server, where replies can get lost.
pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<ProxyState>,
}

#[derive(Default)]
struct ProxyState {
    /// `None` refuses connections.
    server: Mutex<Option<SocketAddr>>,
    /// Bytes of replies to let through before the loss.
    lose_after: Mutex<Option<usize>>,
    cut: tokio::sync::Notify,
    silenced: tokio::sync::Notify,
    connections: AtomicUsize,
    reply_bytes: AtomicUsize,
}

impl ProxyState {
    fn is_lost(&self, bytes: usize) -> bool {
        let mut allowance = self.lose_after.lock().unwrap();
        let Some(left) = *allowance else { return false };
        *allowance = left.checked_sub(bytes);
        allowance.is_none()
    }
}

impl Proxy {
    pub async fn to(rig: &Rig) -> Self {
        let proxy = Self::unpointed().await;
        proxy.point_at(rig);
        proxy
    }

    pub async fn unpointed() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = proxy.state.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, state.clone()));
            }
        });
        proxy
    }

    pub async fn connect(&self) -> Connection {
        Connection::connect(self.address).await.unwrap()
    }

    pub fn point_at(&self, rig: &Rig) {
        self.point_to(rig.server().address());
    }

    pub fn point_to(&self, server: SocketAddr) {
        *self.state.server.lock().unwrap() = Some(server);
    }

    /// How many connections have been relayed so far.
    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    /// How many bytes the server has sent through so far.
    pub fn reply_bytes(&self) -> usize {
        self.state.reply_bytes.load(SeqCst)
    }

    /// Ends every connection, and refuses new ones.
    pub fn cut(&self) {
        *self.state.server.lock().unwrap() = None;
        self.state.cut.notify_waiters();
    }

    /// Makes the present connections carry nothing more, without ending them, as happens when a
    /// server loses its power.
    pub fn silence(&self) {
        self.state.silenced.notify_waiters();
    }

    /// Starts a call, loses its reply, and refuses connections until `point_at`.
    pub async fn lose_reply<T: Send + 'static>(
        &self,
        call: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        self.lose_reply_after(0, call).await
    }

    pub async fn lose_reply_after<T: Send + 'static>(
        &self,
        bytes: usize,
        call: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<T> {
        *self.state.lose_after.lock().unwrap() = Some(bytes);
        let task = tokio::spawn(call);
        eventually("a reply came", async || self.state.server.lock().unwrap().is_none()).await;
        task
    }
}

async fn relay(mut client: TcpStream, state: Arc<ProxyState>) -> Option<()> {
    let address = (*state.server.lock().unwrap())?;
    let mut server = TcpStream::connect(address).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    state.connections.fetch_add(1, SeqCst);
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let replies = async {
        let (mut buffer, mut relayed) = (vec![0; 64 << 10], 0);
        loop {
            let count = from_server.read(&mut buffer).await.ok().filter(|count| *count > 0)?;
            if relayed >= GREETING_LEN && state.is_lost(count) {
                *state.server.lock().unwrap() = None;
                return None;
            }
            to_client.write_all(&buffer[..count]).await.ok()?;
            relayed += count;
            state.reply_bytes.fetch_add(count, SeqCst);
        }
    };
    tokio::select! {
        _ = tokio::io::copy(&mut from_client, &mut to_server) => None,
        ended = replies => ended,
        () = state.cut.notified() => None,
        () = state.silenced.notified() => std::future::pending().await,
    }
}
