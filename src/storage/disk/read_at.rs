//! Reading ranges of an open file.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;

use crate::runtime::threads;

/// What a reader will want after the bytes that it asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadPattern {
    /// Nothing near them.
    Point,
    /// Probably the bytes after them, or those before them.
    Scan,
}

pub trait ReadAt: Send + Sync {
    fn size(&self) -> u64;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Reads only if that takes no waiting for a disk or a network, and says whether it filled the
    /// buffer.
    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool;
    /// Reads exactly this range without blocking the caller. By default another thread blocks
    /// instead, which a file on a network should avoid.
    fn fetch(
        self: Arc<Self>,
        range: Range<u64>,
        _: ReadPattern,
    ) -> BoxFuture<'static, io::Result<Bytes>>
    where
        Self: 'static,
    {
        Box::pin(on_other_thread(move || {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            self.read_at(&mut bytes, range.start).map(|()| bytes.into())
        }))
    }
    /// Drops any cached copy of bytes that failed their checksum, and says whether there was one.
    fn distrust(&self, _offset: u64, _len: u64) -> bool {
        false
    }
}

pub(super) async fn on_other_thread<T: Send + 'static>(
    read: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    threads::spawn_blocking(read).await.unwrap_or_else(|| Err(given_up()))
}

/// The error of a read whose thread or task has ended early.
pub(super) fn given_up() -> io::Error {
    io::Error::other("the read was given up")
}
