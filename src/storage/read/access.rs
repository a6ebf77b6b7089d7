//! What a read may do to the thread and the cache that it uses.

use crate::model::Error;
use crate::storage::file::Missing;
use crate::storage::memory::workspace::{self, UNRESERVED};

/// Bytes that a read may go through on a thread that serves requests: well under a millisecond.
const INLINE_BYTES: u32 = 1 << 20;
/// A read that goes through more is a big scan, whose blocks displace no others.
const EVICTING_BYTES: usize = 1 << 20;

/// Why a read stopped. In every case its cursors are no longer usable.
#[derive(Debug)]
pub enum Halt {
    /// It must start again on a thread where it may wait for the disk and run long.
    WouldBlock,
    /// It must start again once these blocks have been fetched from shared storage.
    Missing(Box<Missing>),
    Failed(Box<Error>),
}

pub type Step<T> = Result<T, Halt>;

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

impl From<Halt> for Error {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::WouldBlock | Halt::Missing(_) => Self::Busy("the read would block".into()),
            Halt::Failed(error) => *error,
        }
    }
}

/// The limits of one read, and the work that it has done so far.
#[derive(Clone, Copy)]
pub struct Access {
    may_block: bool,
    may_wait_for_root: bool,
    is_repeat: bool,
    uses_cache: bool,
    may_evict: bool,
    /// Bytes that it may go through without a thread of its own.
    inline_bytes: u32,
    spent: usize,
    blocks: u64,
    fetched: u64,
    tombstones: u64,
}

impl Access {
    /// For a read on a thread that serves requests, which must not block or run long.
    pub const INLINE: Self = Self {
        may_block: false,
        may_wait_for_root: false,
        is_repeat: false,
        uses_cache: true,
        may_evict: true,
        inline_bytes: INLINE_BYTES,
        spent: 0,
        blocks: 0,
        fetched: 0,
        tombstones: 0,
    };
    /// As `INLINE`, but for when memory is short, so that all but small reads must go and wait for
    /// it.
    pub const BRIEF: Self = Self { inline_bytes: UNRESERVED as u32 / 2, ..Self::INLINE };
    /// For a read on a thread of its own.
    pub const BLOCKING: Self = Self { may_block: true, may_wait_for_root: true, ..Self::INLINE };
    /// As `BLOCKING`, but it halts at a block that must come from shared storage, so that its
    /// caller can fetch many of those at once.
    pub const BLOCKING_LOCALLY: Self = Self { may_wait_for_root: false, ..Self::BLOCKING };
    /// For a flush or compaction, whose inputs are about to be deleted and are not worth caching.
    pub const UNCACHED: Self = Self { uses_cache: false, ..Self::BLOCKING };

    /// For a scan that is known to be big, whose blocks must not evict others from the cache.
    pub fn sweeping(self) -> Self {
        Self { may_evict: false, ..self }
    }

    pub fn may_block(&self) -> bool {
        self.may_block
    }

    pub fn may_wait_for_root(&self) -> bool {
        self.may_wait_for_root
    }

    /// For a read that starts again after a fetch. Its hits in the cache are not counted twice.
    pub fn repeating(self) -> Self {
        Self { is_repeat: true, ..self }
    }

    pub fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    pub fn uses_cache(&self) -> bool {
        self.uses_cache
    }

    pub fn may_evict(&self) -> bool {
        self.may_evict && self.spent <= EVICTING_BYTES
    }

    pub fn count_block(&mut self) {
        self.blocks += 1;
    }

    /// Blocks of data gone through since this was last called.
    pub fn take_blocks(&mut self) -> u64 {
        std::mem::take(&mut self.blocks)
    }

    pub fn count_tombstone(&mut self) {
        self.tombstones += 1;
    }

    /// Tombstones and expired cells passed since this was last called.
    pub fn take_tombstones(&mut self) -> u64 {
        std::mem::take(&mut self.tombstones)
    }

    /// As [`Self::spend`], for bytes that are read from a file.
    pub fn fetch(&mut self, bytes: u64) -> Step<()> {
        self.fetched += bytes;
        self.spend(bytes as usize)
    }

    /// Bytes read from files since this was last called.
    pub fn take_fetched(&mut self) -> u64 {
        std::mem::take(&mut self.fetched)
    }

    /// Waits until the read may hold this many bytes in all.
    #[inline]
    pub fn reserve(&self, bytes: usize) -> Step<()> {
        match self.may_block {
            true => Ok(workspace::reserve(bytes)?),
            false if bytes > 2 * self.inline_bytes as usize => Err(Halt::WouldBlock),
            false => Ok(()),
        }
    }

    /// Bytes gone through so far.
    pub fn spent(&self) -> usize {
        self.spent
    }

    /// Counts bytes of work. Fails with `WouldBlock` once an inline read has done too much.
    #[inline]
    pub fn spend(&mut self, bytes: usize) -> Step<()> {
        self.spent += bytes;
        if bytes > UNRESERVED {
            // This is a large value, which is about to be copied twice.
            self.reserve(2 * bytes)?;
        }
        if !self.may_block && self.spent > self.inline_bytes as usize {
            return Err(Halt::WouldBlock);
        }
        Ok(())
    }
}
