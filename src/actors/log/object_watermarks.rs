//! Keeps track of the watermarks of a cluster's node. Each is an object, and replaces the earlier
//! ones. Only one is stored at a time.

use crate::model::Result;
use crate::storage::log::watermark::{Watermark, is_signpost};

#[derive(Default)]
pub struct ObjectWatermarks {
    /// The newest watermark that is known to be stored.
    stored: Watermark,
    /// The serial numbers of the watermarks that may be in storage, oldest first.
    serials: Vec<u64>,
    is_storing: bool,
    /// Whether the newest serial number is that of a signpost that could not be stored. It is used
    /// again, since a search stops at a missing signpost.
    is_repeating: bool,
    /// How many watermarks in a row a busy log may skip, and how many it has.
    most_skips: u32,
    skips: u32,
    /// Whether the log has been written to since the last watermark was offered.
    is_busy: bool,
}

impl ObjectWatermarks {
    pub fn new(most_skips: u32) -> Self {
        Self { most_skips, ..Self::default() }
    }

    pub fn stored(&self) -> &Watermark {
        &self.stored
    }

    pub fn note_write(&mut self) {
        self.is_busy = true;
    }

    /// Numbers a watermark that the caller must then store, and gives the serial numbers that it
    /// replaces. `None` if it says nothing new, is skipped, or if another is being stored. One with
    /// a new version of the catalog is never skipped.
    pub fn start_storing(&mut self, mut watermark: Watermark) -> Option<(Watermark, Vec<u64>)> {
        let may_skip =
            std::mem::take(&mut self.is_busy) && watermark.catalog == self.stored.catalog;
        if may_skip && self.skips < self.most_skips {
            self.skips += 1;
            return None;
        }
        watermark.serial = self.stored.serial;
        if watermark == self.stored || std::mem::replace(&mut self.is_storing, true) {
            return None;
        }
        self.skips = 0;
        let serial = self.newest() + u64::from(!self.is_repeating);
        if !self.is_repeating {
            self.serials.push(serial);
        }
        watermark.serial = serial;
        let replaced = self.serials.iter().copied().filter(|it| !is_kept(*it, serial));
        Some((watermark, replaced.collect()))
    }

    pub fn finish_storing(&mut self, result: Result<Watermark>) {
        let newest = self.newest();
        let was_repeating = self.is_repeating;
        (self.is_storing, self.is_repeating) =
            (false, result.is_err() && is_signpost(newest, newest));
        match result {
            Ok(stored) => {
                self.serials.retain(|it| is_kept(*it, newest));
                // The attempt that reported failure may be the one whose contents are stored.
                if !was_repeating {
                    self.stored = stored;
                }
            }
            Err(error) => tracing::warn!(%error, "the log's watermark cannot be written"),
        }
    }

    fn newest(&self) -> u64 {
        self.serials.last().copied().unwrap_or(0)
    }
}

fn is_kept(serial: u64, newest: u64) -> bool {
    serial == newest || is_signpost(serial, newest)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::Error;
    use crate::storage::log::SegmentLog;

    #[test]
    fn a_busy_log_skips_some_watermarks_but_not_its_last_or_one_with_a_new_catalog() {
        let (mut watermarks, mut log) = (ObjectWatermarks::new(2), SegmentLog::new(1, 1 << 20));
        log.roll_to(1);
        let mut is_stored = |is_busy, catalog| {
            if is_busy {
                log.append(None, true);
                let append = log.next_append().unwrap();
                log.appended(append.id);
                watermarks.note_write();
            }
            let mut watermark = log.watermark();
            watermark.catalog = catalog;
            let started = watermarks.start_storing(watermark);
            started.map(|(watermark, _)| watermarks.finish_storing(Ok(watermark))).is_some()
        };
        assert_eq!([1; 5].map(|it| is_stored(true, it)), [true, false, false, true, false]);
        assert_eq!([1; 2].map(|it| is_stored(false, it)), [true, false]);
        assert_eq!([1, 2, 2].map(|it| is_stored(true, it)), [false, true, false]);
    }

    #[test]
    fn only_the_newest_watermark_and_its_signposts_stay_however_many_attempts_fail() {
        let (mut watermarks, mut present) = (ObjectWatermarks::default(), BTreeSet::new());
        let mut attempts = 0;
        while present.last() != Some(&7200) {
            attempts += 1;
            let mut watermark = Watermark::default();
            watermark.catalog = attempts;
            let (watermark, replaced) = watermarks.start_storing(watermark).unwrap();
            if attempts % 2 == 0 && watermark.serial < 7200 {
                watermarks.finish_storing(Err(Error::Unavailable("away".into())));
                continue;
            }
            present.insert(watermark.serial);
            present.retain(|it| !replaced.contains(it));
            watermarks.finish_storing(Ok(watermark));
        }
        assert_eq!(Vec::from_iter(present), [1024, 2048, 4096, 6144, 7168, 7200]);
    }
}
