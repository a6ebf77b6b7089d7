//! Reads the blocks of a store file from storage, and names what is wrong with one.

use std::borrow::Cow;
use std::cell::Cell;
use std::io;
use std::sync::Arc;

use super::block_writer::Extent;
use super::stored_block::{REUSED_BUFFER, Verified};
use crate::model::Error;
use crate::runtime::lease::Lease;
use crate::storage::disk::RootSettings;
use crate::storage::disk::{self, ReadAt, format};
use crate::storage::read::{Access, Halt, Step};

pub struct BlockReader {
    pub path: String,
    pub reader: Arc<dyn ReadAt>,
    pub root: &'static RootSettings,
    pub lease: Arc<Lease>,
}

impl BlockReader {
    /// A missing file is not always damage, since a region's next owner may delete it while an old
    /// view still reads it. But nobody may delete the input of a compaction, which reads past the
    /// cache, while its server holds the lease.
    fn failure(&self, error: &io::Error, access: &Access) -> Error {
        match error.kind() {
            io::ErrorKind::InvalidData => format::damaged(&self.path, error.to_string()),
            io::ErrorKind::NotFound if !access.uses_cache() && self.lease.check().is_ok() => {
                format::damaged(&self.path, "it is missing")
            }
            _ => disk::failure(&self.path, error, self.root),
        }
    }

    /// Gives what `parse` makes of the content of a block.
    pub fn read<T>(
        &self,
        extent: Extent,
        access: &Access,
        parse: impl Fn(Cow<'_, [u8]>) -> Option<T>,
    ) -> Step<T> {
        let (Self { path, reader, root, .. }, Extent { offset, len }) = (self, extent);
        let damaged =
            || format::damaged(path, format!("the block at byte {offset} fails its checksum"));
        if offset.saturating_add(len) > reader.size() {
            return Err(damaged().into());
        }
        let attempt = || self.attempt(extent, access, &parse);
        match attempt()? {
            Some(parsed) => Ok(parsed),
            // The damage may be only in a local copy.
            None if root.may_be_cached && !access.may_block() => Err(Halt::WouldBlock),
            None if reader.distrust(offset, len) => Ok(attempt()?.ok_or_else(damaged)?),
            None => Err(damaged().into()),
        }
    }

    /// Reads and decodes the block once. `None` if its bytes are damaged.
    fn attempt<T>(
        &self,
        Extent { offset, len }: Extent,
        access: &Access,
        parse: impl Fn(Cow<'_, [u8]>) -> Option<T>,
    ) -> Step<Option<T>> {
        thread_local! {
            static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
        }
        let fill = |buffer: &mut [u8]| match access.may_block() {
            true => {
                Ok(self.reader.read_at(buffer, offset).map_err(|e| self.failure(&e, access))?)
            }
            false => self.reader.try_read_at(buffer, offset).then_some(()).ok_or(Halt::WouldBlock),
        };
        // Each reservation is for the content, and for the copy that its reader makes.
        let decode = |stored: Cow<'_, [u8]>| {
            let Some(verified) = Verified::new(stored, offset) else { return Ok(None) };
            if let Some(len) = verified.decompressed_len.filter(|len| *len > REUSED_BUFFER) {
                access.reserve(2 * len)?;
            }
            Ok(verified.decode(parse))
        };
        match len as usize {
            len @ ..=REUSED_BUFFER => {
                let mut buffer = BUFFER.take();
                buffer.resize(buffer.len().max(len), 0);
                let content = fill(&mut buffer[..len]).and_then(|()| decode(buffer[..len].into()));
                BUFFER.set(buffer);
                content
            }
            len => {
                access.reserve(2 * len)?;
                let mut stored = vec![0; len];
                fill(&mut stored).and_then(|()| decode(stored.into()))
            }
        }
    }
}
