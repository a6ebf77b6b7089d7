//! Reading the objects of a shared root, whole or in ranges.

use std::io::{self, ErrorKind};
use std::ops::Range;

use futures::TryStreamExt;
use object_store::GetOptions;

use super::calls::{self, retry, within};
use super::{Backend, Remote};
use crate::storage::disk::ReadAt;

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

impl ReadAt for RemoteFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let end = offset.checked_add(buffer.len() as u64).filter(|&end| end <= self.size);
        let range = offset..end.ok_or(ErrorKind::UnexpectedEof)?;
        if range.is_empty() {
            return Ok(());
        }
        let expected = self.size;
        let (bytes, size) = self.remote.call(&self.name, |backend, name| async move {
            let found = read(&*backend, &name, Some(range)).await;
            // Each kind of storage has its own way to say that a range starts past the end.
            if found.as_ref().is_err_and(|error| error.kind() == ErrorKind::Other)
                && let Ok(size) = object_size(&*backend, &name).await
                && size != expected
            {
                return Ok((Vec::new(), size));
            }
            found
        })?;
        if size != self.size {
            let sizes = format!("it has {size} bytes, and should have {}", self.size);
            return Err(io::Error::new(ErrorKind::InvalidData, sizes));
        }
        if bytes.len() != buffer.len() {
            return Err(io::Error::other("another range was sent than was asked for"));
        }
        buffer.copy_from_slice(&bytes);
        Ok(())
    }

    fn try_read_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }
}
