//! How the bytes of a store file are spread over its keys, going by its index.

use bytes::Bytes;

use super::StoreFile;
use crate::model::KeyRange;
use crate::storage::read::{Access, Step};

/// A file with more partitions than this is sampled by its top index alone.
const MANY_PARTITIONS: usize = 32;
/// A long key is sampled only if it stands for this many times its own length, which bounds the
/// memory of a sample.
const BYTES_PER_KEY_BYTE: u64 = 256;
const LONG_KEY: usize = 256;

/// About how many bytes of the file are in this range. It is 0 only if the file has no row there.
pub fn bytes_in(file: &StoreFile, range: &KeyRange) -> Step<u64> {
    let access = &mut Access::BLOCKING.sweeping();
    let Some(partition) = file.top.find_pointer(&range.start, &[]) else { return Ok(0) };
    let partition = file.partition(partition, access)?;
    let item = partition.find_pointer(&range.start, &[]).unwrap_or(0);
    if !range.contains(&partition.whole_key(item)) {
        let block = file.block(&partition, item, false, access)?;
        if !(0..block.count()).any(|run| range.contains(block.key(run))) {
            return Ok(0);
        }
    }
    let start = partition.pointer(item).map_or(0, |extent| extent.offset);
    let mut end = file.info.bytes;
    if let Some(key) = &range.end
        && let Some(partition) = file.top.find_pointer(key, &[])
    {
        let partition = file.partition(partition, access)?;
        let extent = partition.find_pointer(key, &[]).and_then(|item| partition.pointer(item));
        end = extent.map_or(end, |extent| extent.offset);
    }
    Ok(end.saturating_sub(start).max(1))
}

/// Adds some of the keys that the file has for its region, each with the bytes since the one
/// before.
pub fn sample(file: &StoreFile, samples: &mut Vec<(Bytes, u64)>, access: &mut Access) -> Step<()> {
    let range = file.info.range.clone().unwrap_or_default();
    let first = file.top.find_pointer(&range.start, &[]).unwrap_or(file.top.count());
    let last = range.end.as_ref().and_then(|end| file.top.find_pointer(end, &[]));
    let partitions = first..last.map_or(file.top.count(), |last| last + 1);
    let mut unsampled = 0;
    let mut add = |key: &[u8], bytes| {
        unsampled += if range.contains(key) { bytes } else { return };
        if key.len() <= LONG_KEY || unsampled >= key.len() as u64 * BYTES_PER_KEY_BYTE {
            samples.push((Bytes::copy_from_slice(key), std::mem::take(&mut unsampled)));
        }
    };
    if partitions.len() > MANY_PARTITIONS {
        let bytes = file.info.share() / partitions.len() as u64;
        partitions.for_each(|number| add(&file.top.whole_key(number), bytes));
        return Ok(());
    }
    let partitions = partitions.map(|number| file.partition(number, access));
    for partition in &partitions.collect::<Step<Vec<_>>>()? {
        for item in 0..partition.count() {
            let bytes = partition.pointer(item).map_or(0, |extent| extent.len);
            add(&partition.whole_key(item), bytes);
        }
    }
    Ok(())
}
