//! Estimates how the rows of a store file are spread over its keys, for heat maps.

use super::{Block, StoreFile};
use crate::model::KeyRange;
use crate::storage::read::Access;

pub fn rows_per_byte(file: &StoreFile) -> f64 {
    file.info.rows as f64 / file.info.bytes as f64
}

/// Calls `show` with one key for about every `step` rows that the file has for its region, and with
/// the number of rows that the key stands for. It reads only the blocks that hold over two steps.
pub fn spread(file: &StoreFile, step: f64, show: &mut dyn FnMut(&[u8], f64)) {
    let range = file.info.range.clone().unwrap_or_default();
    let mut walk = Walk { file, range, step, unshown: 0.0, last: Vec::new(), show };
    walk.through(&file.top, 2, file.info.rows as f64);
    if walk.unshown > 0.0 {
        (walk.show)(&walk.last, walk.unshown);
    }
}

struct Walk<'a> {
    file: &'a StoreFile,
    range: KeyRange,
    step: f64,
    /// The rows up to `last` that no key stands for yet.
    unshown: f64,
    last: Vec<u8>,
    show: &'a mut dyn FnMut(&[u8], f64),
}

impl Walk<'_> {
    /// Walks a block that has about `rows` rows, and `levels` levels of blocks below it. The key of
    /// an index's item is the last key under that item.
    fn through(&mut self, block: &Block, levels: u8, rows: f64) {
        let pointer = |item| (levels > 0).then(|| block.pointer(item)).flatten();
        let bytes: f64 = (0..block.count()).filter_map(pointer).map(|it| it.len as f64).sum();
        let mut offset = 0;
        for item in 0..block.count() {
            let key = &*block.whole_key(item);
            let rows = match pointer(item) {
                // A partition follows its blocks.
                Some(extent) if levels == 2 => {
                    let start = std::mem::replace(&mut offset, extent.offset);
                    extent.offset.saturating_sub(start) as f64 * rows_per_byte(self.file)
                }
                Some(extent) => rows * extent.len as f64 / bytes,
                None => rows / block.count() as f64,
            };
            if *key < self.range.start {
                continue;
            }
            let is_past = !self.range.contains(key);
            let access = &mut Access::BLOCKING.sweeping();
            let read = || self.file.block(block, item, levels == 2, access).ok();
            // A block that cannot be read only makes the answer coarser.
            match (levels > 0 && rows > 2.0 * self.step).then(read).flatten() {
                Some(below) => self.through(&below, levels - 1, rows),
                None if !is_past => self.count(key, rows),
                None if self.last.is_empty() => {
                    let share = self.file.info.share() as f64 * rows_per_byte(self.file);
                    self.count(&self.range.start.clone(), share.min(rows));
                }
                None => {}
            }
            if is_past {
                return;
            }
        }
    }

    fn count(&mut self, key: &[u8], rows: f64) {
        key.clone_into(&mut self.last);
        self.unshown += rows;
        if self.unshown >= self.step {
            (self.show)(key, std::mem::take(&mut self.unshown));
        }
    }
}
