//! Sockets on turmoil's network. As with a real kernel, a paused process still has its connections
//! accepted, and a killed one has them closed.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use minke::runtime::net::{Accepted, Listener, Stream};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::AbortHandle;
use turmoil::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use turmoil::net::{TcpListener, TcpStream};

use crate::process::Process;
use crate::trace;

/// What a process has open.
#[derive(Default)]
pub struct Sockets {
    readers: Mutex<Vec<Weak<Mutex<Option<OwnedReadHalf>>>>>,
    writers: Mutex<Vec<Weak<Mutex<Option<OwnedWriteHalf>>>>>,
    listeners: Mutex<Vec<AbortHandle>>,
}

impl Sockets {
    /// It must be called on the process's own machine.
    pub fn close_all(&self) {
        fn close<T>(halves: &Mutex<Vec<Weak<Mutex<Option<T>>>>>) {
            halves.lock().drain(..).filter_map(|it| it.upgrade()).for_each(|it| *it.lock() = None);
        }
        self.listeners.lock().drain(..).for_each(|accepting| accepting.abort());
        close(&self.readers);
        close(&self.writers);
    }
}

/// One direction of a connection, which can be closed from outside its process.
struct Half<T> {
    socket: Arc<Mutex<Option<T>>>,
    owner: Option<Arc<Process>>,
    peer: SocketAddr,
}

impl<T: Unpin> Half<T> {
    /// A process can die in the middle of a step, and nothing may leave it afterwards.
    fn poll<R>(&self, poll: impl FnOnce(Pin<&mut T>) -> Poll<R>) -> Poll<R> {
        match &mut *self.socket.lock() {
            Some(socket) if !self.owner.as_ref().is_some_and(|it| it.is_dead()) => {
                poll(Pin::new(socket))
            }
            _ => Poll::Pending,
        }
    }
}

impl AsyncRead for Half<OwnedReadHalf> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll(|socket| socket.poll_read(context, buffer))
    }
}

impl AsyncWrite for Half<OwnedWriteHalf> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        trace::note(format_args!("send to {}", self.peer), bytes);
        self.poll(|socket| socket.poll_write(context, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|socket| socket.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll(|socket| socket.poll_shutdown(context))
    }
}

fn open(owner: Option<Arc<Process>>, tcp: TcpStream) -> io::Result<Stream> {
    let (peer, (reader, writer)) = (tcp.peer_addr()?, tcp.into_split());
    let (reader, writer) = (Arc::new(Mutex::new(Some(reader))), Arc::new(Mutex::new(Some(writer))));
    if let Some(owner) = &owner {
        owner.sockets.readers.lock().push(Arc::downgrade(&reader));
        owner.sockets.writers.lock().push(Arc::downgrade(&writer));
    }
    let reader = Box::new(Half { socket: reader, owner: owner.clone(), peer });
    Ok(Stream { reader, writer: Box::new(Half { socket: writer, owner, peer }), peer })
}

pub async fn connect(owner: Option<Arc<Process>>, address: String) -> io::Result<Stream> {
    open(owner, TcpStream::connect(address).await?)
}

struct Backlog {
    address: SocketAddr,
    accepted: Arc<Mutex<UnboundedReceiver<io::Result<Stream>>>>,
}

pub fn listen(owner: Arc<Process>, address: SocketAddr) -> io::Result<Arc<dyn Listener>> {
    let listener = TcpListener::bind(address).now_or_never().expect("binding does not wait")?;
    let ((backlog, accepted), process) = (unbounded_channel(), owner.clone());
    let accepting = tokio::spawn(async move {
        loop {
            let stream =
                listener.accept().await.and_then(|(tcp, _)| open(Some(process.clone()), tcp));
            let _ = backlog.send(stream);
        }
    });
    owner.sockets.listeners.lock().push(accepting.abort_handle());
    Ok(Arc::new(Backlog { address, accepted: Arc::new(accepted.into()) }))
}

impl Listener for Backlog {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }

    fn incoming(&self) -> io::Result<BoxStream<'static, io::Result<Accepted>>> {
        let accepted = self.accepted.clone();
        let streams = stream::poll_fn(move |context| accepted.lock().poll_recv(context));
        Ok(streams.map(|stream| Ok(Box::new(|| stream) as Accepted)).boxed())
    }
}
