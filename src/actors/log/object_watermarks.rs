//! Keeps track of the watermarks of a log of objects. Each is an object too, and replaces the
//! earlier ones. Only one is stored at a time.

use crate::model::Result;
use crate::storage::log::watermark::Watermark;

#[derive(Default)]
pub struct ObjectWatermarks {
    /// The newest watermark that is known to be stored.
    stored: Watermark,
    /// The serial numbers of the watermarks that may be in storage, oldest first.
    serials: Vec<u64>,
    is_storing: bool,
}

impl ObjectWatermarks {
    /// Numbers a watermark that the caller must then store, and gives the serial numbers that it
    /// replaces. `None` if it says nothing new, or if another is being stored.
    pub fn start_storing(&mut self, mut watermark: Watermark) -> Option<(Watermark, Vec<u64>)> {
        watermark.serial = self.stored.serial;
        if watermark == self.stored || std::mem::replace(&mut self.is_storing, true) {
            return None;
        }
        let earlier = self.serials.clone();
        watermark.serial = earlier.last().map_or(1, |last| last + 1);
        self.serials.push(watermark.serial);
        Some((watermark, earlier))
    }

    pub fn finish_storing(&mut self, result: Result<Watermark>) {
        self.is_storing = false;
        match result {
            Ok(stored) => (self.serials, self.stored) = (vec![stored.serial], stored),
            Err(error) => tracing::warn!(%error, "the log's watermark cannot be written"),
        }
    }
}
