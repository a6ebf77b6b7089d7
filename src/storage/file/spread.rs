//! How the rows of a store file are spread over its keys, to a given fineness.

use super::{Block, StoreFile};
use crate::model::KeyRange;
use crate::storage::read::Access;

impl StoreFile {
    pub fn rows_per_byte(&self) -> f64 {
        self.info.rows as f64 / self.info.bytes as f64
    }

    /// Shows one key for about every `step` of its region's rows, with the number that it stands
    /// for. It reads only the blocks that hold over two steps.
    pub fn spread(&self, step: f64, show: &mut dyn FnMut(&[u8], f64)) {
        let range = self.info.range.clone().unwrap_or_default();
        let mut walk = Walk { file: self, range, step, unshown: 0.0, last: Vec::new(), show };
        walk.through(&self.top, 2, self.info.rows as f64);
        if walk.unshown > 0.0 {
            (walk.show)(&walk.last, walk.unshown);
        }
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
    /// `levels` of blocks are below this one. The key of an index's item is the last under it.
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
                    extent.offset.saturating_sub(start) as f64 * self.file.rows_per_byte()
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
                    let share = self.file.info.share() as f64 * self.file.rows_per_byte();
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
