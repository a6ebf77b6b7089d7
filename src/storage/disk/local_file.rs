//! Reads an open file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::ReadAt;

pub struct LocalFile {
    file: File,
    size: u64,
}

impl LocalFile {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { size: file.metadata()?.len(), file })
    }
}

impl ReadAt for LocalFile {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        // A bad sector, or a file that was cut short while open, is damage like any other.
        self.file.read_exact_at(buffer, offset).map_err(|error| {
            let is_damage = error.kind() == io::ErrorKind::UnexpectedEof
                || rustix::io::Errno::from_io_error(&error) == Some(rustix::io::Errno::IO);
            if is_damage { io::Error::new(io::ErrorKind::InvalidData, error) } else { error }
        })
    }

    #[cfg(target_os = "linux")]
    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        use rustix::io::{ReadWriteFlags, preadv2};
        let wanted = buffer.len();
        let buffers = &mut [io::IoSliceMut::new(buffer)];
        preadv2(&self.file, buffers, offset, ReadWriteFlags::NOWAIT) == Ok(wanted)
    }

    #[cfg(not(target_os = "linux"))]
    fn try_read_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }
}
