//! Reads a whole store file past every cache, to check it or to save what is sound in it.

use std::io;

use super::block_writer::Extent;
use super::stored_block::Verified;
use super::{Block, Digest, FOOTER_LEN, FileInfo, FileWriter};
use crate::model::limits::FILE_PART;
use crate::model::{FamilySchema, KeyRange, Result};
use crate::storage::disk::format::{self, STAMP_LEN};
use crate::storage::disk::{Disk, DiskExt, ReadAt, Upload};
use crate::storage::entry;

const SECTOR: u64 = 4096;

/// What is wrong with a store file.
#[derive(Clone)]
pub struct Flaw {
    pub detail: String,
    /// The rows of which the file may have lost something.
    pub lost: Vec<KeyRange>,
}

impl Flaw {
    pub fn total(detail: impl Into<String>) -> Self {
        Self { detail: detail.into(), lost: vec![KeyRange::default()] }
    }
}

/// The digest of a sound file, or the flaw of a damaged one.
pub type Checked = Result<String, Flaw>;

/// Gives zeros for the sectors that cannot be read, so that only their blocks are lost.
pub struct ZeroFilling<'a>(pub &'a dyn ReadAt);

impl ReadAt for ZeroFilling<'_> {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self.0.read_at(buffer, offset) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {}
            read => return read,
        }
        let middle = (offset + 1).max(offset + buffer.len() as u64 / 2).next_multiple_of(SECTOR);
        let middle = if middle - offset < buffer.len() as u64 { middle } else { middle - SECTOR };
        if middle <= offset {
            buffer.fill(0);
            return Ok(());
        }
        let (first, second) = buffer.split_at_mut((middle - offset) as usize);
        self.read_at(first, offset).and_then(|()| self.read_at(second, middle))
    }

    fn try_read_at(&self, _: &mut [u8], _: u64) -> bool {
        false
    }
}

/// A whole file, with zeros for the sectors of a local disk that cannot be read, so that checksums
/// tell what is lost. `None` if it is missing.
pub fn read_zero_filled(disk: &dyn Disk, name: &str) -> Result<Option<Vec<u8>>> {
    let read = match disk.get(name) {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            disk.open(name).and_then(|file| {
                let mut bytes = vec![0; file.size() as usize];
                ZeroFilling(&*file).read_at(&mut bytes, 0).map(|()| bytes)
            })
        }
        read => read,
    };
    match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| disk.failure(name, &error)),
    }
}

/// Whether the object `name` has the content that `info` describes.
pub fn check(disk: &dyn Disk, name: &str, info: &FileInfo) -> Result<Checked> {
    match disk.open(name).and_then(|file| check_content(&ZeroFilling(&*file), info)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Ok(Err(Flaw::total("it is missing")))
        }
        checked => checked.map_err(|error| disk.failure(name, &error)),
    }
}

pub fn check_content(file: &dyn ReadAt, info: &FileInfo) -> io::Result<Checked> {
    if file.size() != info.bytes {
        let sizes = format!("it has {} bytes, and should have {}", file.size(), info.bytes);
        return Ok(Err(Flaw::total(sizes)));
    }
    let mut digest = Digest::default();
    parts(file).try_for_each(|part| part.map(|part| digest.add(&part)))?;
    let digest = digest.finish();
    if info.digest.as_ref() == Some(&digest) {
        return Ok(Ok(digest));
    }
    let lost = walk(file, |_| Ok(()))?;
    if !lost.is_empty() {
        let detail = format!("{} block(s) fail their checksum", lost.len());
        return Ok(Err(Flaw { detail, lost: KeyRange::union(lost) }));
    }
    let stamp = Extent { offset: file.size() - STAMP_LEN as u64, len: STAMP_LEN as u64 };
    Ok(if read(file, &stamp)? != format::STORE_FILE.stamp() {
        Err(Flaw { detail: "its format stamp is unreadable".into(), lost })
    } else if info.digest.is_some() {
        Err(Flaw::total("it is another file than the one that was written"))
    } else {
        Ok(digest)
    })
}

pub fn parts(file: &dyn ReadAt) -> impl Iterator<Item = io::Result<Vec<u8>>> {
    (0..file.size().div_ceil(FILE_PART as u64)).map(|number| part(file, number))
}

/// Reads one part of `FILE_PART` bytes. It is empty past the end of the file.
pub fn part(file: &dyn ReadAt, number: u64) -> io::Result<Vec<u8>> {
    let offset = number.saturating_mul(FILE_PART as u64).min(file.size());
    read(file, &Extent { offset, len: (file.size() - offset).min(FILE_PART as u64) })
}

/// Copies the rows outside the `lost` ranges to a new file. `None` if no row is left.
pub fn salvage(
    file: &dyn ReadAt,
    lost: &[KeyRange],
    upload: Box<dyn Upload>,
    schema: &FamilySchema,
) -> io::Result<Option<FileInfo>> {
    let mut writer = FileWriter::new(upload, schema);
    let is_lost = |row: &[u8]| {
        let after = lost.partition_point(|range| range.start <= *row);
        after > 0 && lost[after - 1].contains(row)
    };
    let lost_now = walk(file, |block| {
        for run in (0..block.count()).filter(|run| !is_lost(block.key(*run))) {
            let (bytes, range) = block.payload_in_place(run);
            entry::entries(&bytes[range]).try_for_each(|it| writer.push(block.key(run), &it))?;
        }
        Ok(())
    })?;
    if KeyRange::union(lost_now) != lost {
        return Err(io::Error::other("it does not read the same twice"));
    }
    writer.finish()
}

fn read(file: &dyn ReadAt, extent: &Extent) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; extent.len as usize];
    file.read_at(&mut bytes, extent.offset).map(|()| bytes)
}

fn block(file: &dyn ReadAt, extent: Option<Extent>, is_index: bool) -> io::Result<Option<Block>> {
    let Some(extent) = extent.filter(|it| it.offset.saturating_add(it.len) <= file.size()) else {
        return Ok(None);
    };
    let verified = Verified::new(read(file, &extent)?.into(), extent.offset);
    Ok(verified.and_then(|verified| {
        verified.decode(|plain| match is_index {
            true => Block::of_index(&plain),
            false => Block::of_data(&plain, usize::MAX),
        })
    }))
}

/// Visits the sound blocks of data, and gives the rows of each block that is not sound.
fn walk(
    file: &dyn ReadAt,
    mut visit: impl FnMut(&Block) -> io::Result<()>,
) -> io::Result<Vec<KeyRange>> {
    let Some(footer) = file.size().checked_sub(FOOTER_LEN as u64) else {
        return Ok(vec![KeyRange::default()]);
    };
    let mut offset = [0; 8];
    file.read_at(&mut offset, footer)?;
    let offset = u64::from_le_bytes(offset);
    let Some(top) = block(file, Some(Extent { offset, len: footer.saturating_sub(offset) }), true)?
    else {
        return Ok(vec![KeyRange::default()]);
    };
    // The rows that can be in the next block.
    let (mut lost, mut rest) = (Vec::new(), KeyRange::default());
    let mut pass = |last_row: &[u8], block: Option<Block>| {
        if block.is_none() {
            lost.push(rest.intersect(&KeyRange::between((b"", true), (last_row, true))));
        }
        let continues = block.as_ref().is_none_or(|it| it.continues(it.count() - 1));
        rest = KeyRange::between((last_row, continues), (b"", true));
        block.as_ref().map_or(Ok(()), &mut visit)
    };
    for number in 0..top.count() {
        let Some(partition) = block(file, top.pointer(number), true)? else {
            pass(&top.whole_key(number), None)?;
            continue;
        };
        for item in 0..partition.count() {
            pass(&partition.whole_key(item), block(file, partition.pointer(item), false)?)?;
        }
    }
    Ok(lost)
}
