//! TCP connections and listeners.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

use super::simulator;

/// After this long without traffic, the system probes a connection. A peer that has lost its power
/// closes nothing, so its connections would otherwise stay open for ever.
const KEEPALIVE_TIME: Duration = Duration::from_secs(60);

pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// An open connection, which sends what is written without delay.
pub struct Stream {
    pub reader: Reader,
    pub writer: Writer,
    pub peer: SocketAddr,
}

impl Stream {
    pub async fn connect(address: &str) -> io::Result<Self> {
        match simulator::installed().map(|simulator| simulator.connect(address)) {
            Some(connecting) => connecting.await,
            None => Self::of(TcpStream::connect(address).await?),
        }
    }

    fn of(tcp: TcpStream) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        SockRef::from(&tcp).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_TIME))?;
        let (peer, (reader, writer)) = (tcp.peer_addr()?, tcp.into_split());
        Ok(Self { reader: Box::new(reader), writer: Box::new(writer), peer })
    }

    /// Both directions as one value, as TLS wants them.
    pub fn joined(self) -> impl AsyncRead + AsyncWrite + Send + Unpin {
        tokio::io::join(self.reader, self.writer)
    }
}

/// A connection that has been accepted. The thread that is to serve it calls this to open it.
pub type Accepted = Box<dyn FnOnce() -> io::Result<Stream> + Send>;

/// A bound port. It outlives the runtimes that accept from it, so a node keeps it when it rejoins.
pub trait Listener: Send + Sync {
    fn address(&self) -> io::Result<SocketAddr>;
    /// Accepts connections on the current runtime.
    fn incoming(&self) -> io::Result<BoxStream<'static, io::Result<Accepted>>>;
}

/// Binds the first of these addresses that can be bound.
pub fn listen(addresses: &[SocketAddr]) -> io::Result<Arc<dyn Listener>> {
    if let Some((simulator, address)) = simulator::installed().zip(addresses.first()) {
        return simulator.listen(*address);
    }
    let listener = std::net::TcpListener::bind(addresses)?;
    listener.set_nonblocking(true)?;
    Ok(Arc::new(listener))
}

impl Listener for std::net::TcpListener {
    fn address(&self) -> io::Result<SocketAddr> {
        self.local_addr()
    }

    fn incoming(&self) -> io::Result<BoxStream<'static, io::Result<Accepted>>> {
        let listener = TcpListener::from_std(self.try_clone()?)?;
        let accepted = stream::poll_fn(move |context| listener.poll_accept(context).map(Some));
        let detach = |accepted: io::Result<(TcpStream, _)>| {
            let socket = accepted?.0.into_std()?;
            Ok(Box::new(move || Stream::of(TcpStream::from_std(socket)?)) as Accepted)
        };
        Ok(accepted.map(detach).boxed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_idle_connection_is_probed() -> io::Result<()> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        let socket = std::net::TcpStream::connect(listener.local_addr()?)?;
        socket.set_nonblocking(true)?;
        let _stream = Stream::of(TcpStream::from_std(socket.try_clone()?)?)?;
        assert!(SockRef::from(&socket).keepalive()?);
        Ok(())
    }
}
