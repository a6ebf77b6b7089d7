//! Reading ranges of an open file.

use std::io;

pub trait ReadAt: Send + Sync {
    fn size(&self) -> u64;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    /// Reads only if that takes no waiting for a disk or a network, and says whether it filled the
    /// buffer.
    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool;
    /// Drops any cached copy of bytes that failed their checksum, and says whether there was one.
    fn distrust(&self, _offset: u64, _len: u64) -> bool {
        false
    }
}
