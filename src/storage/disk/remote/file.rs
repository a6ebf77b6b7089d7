//! Reading the objects of a shared root, whole or in ranges.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use object_store::GetOptions;
use tokio::task::JoinSet;

use super::calls::{self, retry, within};
use super::{Backend, Remote};
use crate::storage::disk::read_at::given_up;
use crate::storage::disk::{ReadAt, ReadPattern};

/// Reads an object or a range of it. Gives the bytes, and the size of the whole object.
pub async fn read(
    backend: &dyn Backend,
    name: &str,
    range: Option<Range<u64>>,
) -> io::Result<(Vec<u8>, u64)> {
    retry(0, || async {
        let options = GetOptions::new().with_range(range.clone());
        let found = within(0, backend.get(name, options)).await?;
        let (len, size) = (found.range.end.saturating_sub(found.range.start), found.meta.size);
        // The server may claim any length, so only so much is allocated in advance.
        let mut bytes = Vec::with_capacity(len.min(64 << 20) as usize);
        let mut chunks = found.into_stream().map_err(|error| calls::root_cause(&error));
        within(len, async {
            while let Some(chunk) = within(0, chunks.try_next()).await? {
                bytes.extend_from_slice(&chunk);
            }
            Ok(())
        })
        .await?;
        match bytes.len() as u64 == len {
            true => Ok((bytes, size)),
            false => Err(io::Error::other("the answer was cut short")),
        }
    })
    .await
}

pub async fn object_size(backend: &dyn Backend, name: &str) -> io::Result<u64> {
    Ok(within(0, backend.get(name, GetOptions::new().with_head(true))).await?.meta.size)
}

pub struct RemoteFile {
    pub remote: Remote,
    pub name: String,
    pub size: u64,
}

/// Reads a range of an object that should have this size.
async fn read_range(
    backend: Arc<dyn Backend>,
    name: String,
    range: Range<u64>,
    expected: u64,
) -> io::Result<Vec<u8>> {
    if range.end > expected {
        return Err(ErrorKind::UnexpectedEof.into());
    } else if range.is_empty() {
        return Ok(Vec::new());
    }
    let (bytes, size) = match read(&*backend, &name, Some(range.clone())).await {
        // Each kind of storage has its own way to say that a range starts past the end.
        Err(error) if error.kind() == ErrorKind::Other => match object_size(&*backend, &name).await
        {
            Ok(size) if size != expected => (Vec::new(), size),
            _ => return Err(error),
        },
        found => found?,
    };
    if size != expected {
        let sizes = format!("it has {size} bytes, and should have {expected}");
        return Err(io::Error::new(ErrorKind::InvalidData, sizes));
    }
    match bytes.len() as u64 == range.end - range.start {
        true => Ok(bytes),
        false => Err(io::Error::other("another range was sent than was asked for")),
    }
}

impl ReadAt for RemoteFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let end = offset.checked_add(buffer.len() as u64).ok_or(ErrorKind::UnexpectedEof)?;
        let read = |backend, name| read_range(backend, name, offset..end, self.size);
        self.remote.call(&self.name, read).map(|bytes| buffer.copy_from_slice(&bytes))
    }

    fn try_read_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }

    /// The call runs on the storage client's threads, and ends if this future is dropped.
    fn fetch(
        self: Arc<Self>,
        range: Range<u64>,
        _: ReadPattern,
    ) -> BoxFuture<'static, io::Result<Bytes>> {
        Box::pin(async move {
            let Self { remote, name, size } = &*self;
            let mut call = JoinSet::new();
            let read = read_range(remote.backend.clone(), name.clone(), range, *size);
            call.spawn_on(read, &remote.runner.handle());
            let read = call.join_next().await.and_then(Result::ok).ok_or_else(given_up)?;
            if read.as_ref().is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
                remote.backend.reconnect();
            }
            read.map(Bytes::from)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::disk::Disk;

    #[tokio::test]
    async fn a_fetch_gives_its_range_or_says_what_is_wrong_with_the_object() {
        let root = tempfile::tempdir().unwrap();
        let remote = Remote::open(root.path().to_str().unwrap(), &Default::default()).unwrap();
        remote.create("a", b"whale".into()).unwrap();
        let fetch = async |name, size, range| {
            let fetched = remote.open_sized(name, size).unwrap().fetch(range, ReadPattern::Point);
            fetched.await.map_err(|error| error.kind())
        };
        assert_eq!(fetch("a", 5, 1..4).await, Ok("hal".into()));
        assert_eq!(fetch("a", 5, 1..6).await, Err(ErrorKind::UnexpectedEof));
        assert_eq!(fetch("a", 9, 1..4).await, Err(ErrorKind::InvalidData));
        assert_eq!(fetch("a", 9, 7..9).await, Err(ErrorKind::InvalidData));
        assert_eq!(fetch("b", 5, 1..4).await, Err(ErrorKind::NotFound));
    }
}
