//! A connection, encrypted or not.

#[cfg(feature = "tls")]
use tokio::io::{AsyncRead, AsyncWrite};

use crate::runtime::net::{Reader, Stream, Writer};

/// Bytes that only the two ends of one TLS connection know.
pub type Binding = [u8; 32];

pub struct Socket {
    pub reader: Reader,
    /// It may hold bytes back until it is flushed.
    pub writer: Writer,
    pub binding: Option<Binding>,
}

impl Socket {
    pub fn plain(Stream { reader, writer, .. }: Stream) -> Self {
        Self { reader, writer, binding: None }
    }

    #[cfg(feature = "tls")]
    pub fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self { reader: Box::new(reader), writer: Box::new(writer), binding: None }
    }
}
