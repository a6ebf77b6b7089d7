//! Takes the place of a file that is too damaged to open, so that its region can serve its other
//! rows. The stand-in's index claims every key, so each read fails unless the file's bounds rule it
//! out.

use std::io;
use std::sync::Arc;

use super::block_writer::{BlockWriter, Extent};
use super::{Block, BlockReader, FileInfo, StoreFile};
use crate::meters::damage;
use crate::model::limits::MAX_ROW_KEY;
use crate::model::spec::Family;
use crate::model::{Error, Result};
use crate::storage::Engine;
use crate::storage::disk::ReadAt;

struct Unreadable {
    detail: String,
    /// Keeps the alert raised.
    _alarm: Option<Arc<()>>,
}

impl ReadAt for Unreadable {
    fn size(&self) -> u64 {
        u64::MAX
    }

    fn read_at(&self, _: &mut [u8], _: u64) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::InvalidData, self.detail.clone()))
    }

    fn try_read_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }
}

/// Opens a file, or makes a stand-in for it if it is damaged. If the damage may be only in a cached
/// copy, it first tries again without that.
pub fn open_or_stand_in(
    engine: &Engine,
    info: FileInfo,
    family: &Family,
) -> Result<Arc<StoreFile>> {
    let disk = &engine.disk;
    let was_cached =
        || disk.open_sized(&info.name, info.bytes).is_ok_and(|it| it.distrust(0, info.bytes));
    let opened = match StoreFile::open(engine, info.clone(), family) {
        Err(Error::Damaged { file, .. }) if was_cached() => {
            StoreFile::open(engine, info.clone(), family).inspect(|_| {
                damage::withdraw(&file, "only the cached copy was, and it is replaced")
            })
        }
        opened => opened,
    };
    let Err(Error::Damaged { file: path, detail }) = opened else { return opened };

    let (mut index, mut plain) = (BlockWriter::default(), Vec::new());
    index.push_pointer(&vec![u8::MAX; MAX_ROW_KEY + 1], &[], Extent { offset: 0, len: 1 });
    index.finish(&[], &mut plain);
    let top = Block::of_index(&plain).expect("it has just been written");
    let reader = Arc::new(Unreadable { detail, _alarm: damage::hold(&path) });
    let blocks = BlockReader::new(engine, path, reader, engine.open_files.hold(&info.name));
    StoreFile::with_top(engine, info, family, (blocks, top))
}
