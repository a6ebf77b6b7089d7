//! Reads the blocks of a store file from storage, and names what is wrong with one.

use std::borrow::Cow;
use std::cell::Cell;
use std::io;
use std::sync::Arc;

use super::block_writer::Extent;
use super::fetch::{Fetches, Missing};
use super::open_files::Hold;
use super::stored_block::{REUSED_BUFFER, Verified};
use crate::model::Error;
use crate::runtime::lease::Lease;
use crate::storage::Engine;
use crate::storage::disk::RootSettings;
use crate::storage::disk::{self, ReadAt, format};
use crate::storage::read::{Access, Halt, Step};

/// A larger block is always read by a thread that may block, which can reserve memory for it.
const LARGEST_FETCH: usize = 512 << 10;

pub struct BlockReader {
    pub path: String,
    pub reader: Arc<dyn ReadAt>,
    pub(super) fetches: Fetches,
    root: &'static RootSettings,
    lease: Arc<Lease>,
    /// It is here because a fetch may outlive the view that its read began with.
    _hold: Hold,
}

impl BlockReader {
    pub fn new(engine: &Engine, path: String, reader: Arc<dyn ReadAt>, hold: Hold) -> Arc<Self> {
        let (root, lease) = (engine.disk.settings(), engine.lease.clone());
        Arc::new(Self { path, reader, fetches: Fetches::default(), root, lease, _hold: hold })
    }

    /// A missing file is not always damage, since a region's next owner may delete it while an old
    /// view still reads it. But nobody may delete the input of a compaction, which reads past the
    /// cache, while its server holds the lease.
    pub fn failure(&self, error: &io::Error, access: &Access) -> Error {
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
        self: &Arc<Self>,
        extent: Extent,
        access: &Access,
        parse: impl Fn(Cow<'_, [u8]>) -> Option<T>,
    ) -> Step<T> {
        let (Self { path, reader, root, .. }, Extent { offset, len }) = (&**self, extent);
        let damaged =
            || format::damaged(path, format!("the block at byte {offset} fails its checksum"));
        if offset.saturating_add(len) > reader.size() {
            return Err(damaged().into());
        }
        let attempt = || self.attempt(extent, access, &parse);
        match attempt()? {
            Some(parsed) => Ok(parsed),
            // The damage may be only in a local copy.
            None if root.may_be_cached && !access.may_wait_for_root() => Err(Halt::WouldBlock),
            None if reader.distrust(offset, len) => Ok(attempt()?.ok_or_else(damaged)?),
            None => Err(damaged().into()),
        }
    }

    /// Fills the buffer with a block as it is stored, in the way that the access allows.
    fn fill(self: &Arc<Self>, buffer: &mut [u8], extent: Extent, access: &Access) -> Step<()> {
        let (Self { reader, fetches, root, .. }, offset) = (&**self, extent.offset);
        if root.fetches_at_once > 0 && !access.may_wait_for_root() && buffer.len() <= LARGEST_FETCH
        {
            let is_here = fetches.read(buffer, offset) || reader.try_read_at(buffer, offset);
            is_here.then_some(()).ok_or_else(|| Missing::block(self, extent))
        } else if access.may_block() {
            Ok(reader.read_at(buffer, offset).map_err(|error| self.failure(&error, access))?)
        } else {
            reader.try_read_at(buffer, offset).then_some(()).ok_or(Halt::WouldBlock)
        }
    }

    /// Reads and decodes the block once. `None` if its bytes are damaged.
    fn attempt<T>(
        self: &Arc<Self>,
        extent @ Extent { offset, len }: Extent,
        access: &Access,
        parse: impl Fn(Cow<'_, [u8]>) -> Option<T>,
    ) -> Step<Option<T>> {
        thread_local! {
            static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
        }
        let fill = |buffer: &mut [u8]| self.fill(buffer, extent, access);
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
