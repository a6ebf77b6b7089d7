//! A connection, encrypted or not.

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

/// Bytes that only the two ends of one TLS connection know.
pub type Binding = [u8; 32];

pub struct Socket {
    pub reader: Reader,
    /// It may hold bytes back until it is flushed.
    pub writer: Writer,
    pub binding: Option<Binding>,
}

impl Socket {
    pub fn plain(tcp: TcpStream) -> Self {
        let (reader, writer) = tcp.into_split();
        Self { reader: Box::new(reader), writer: Box::new(writer), binding: None }
    }

    #[cfg(feature = "tls")]
    pub fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self { reader: Box::new(reader), writer: Box::new(writer), binding: None }
    }
}
