//! How far a log has got, stored outside the log so that the loss of its end can be detected.
//!
//! A watermark is written only after what it describes is durable. So one that is out of date, or
//! gone, hides damage at worst, and never reports damage that is not there.
//!
//! It also holds the newest version of the catalog that its server has acted on. The catalog is a
//! numbered series too, and the loss of its newest objects would otherwise go unnoticed.
//!
//! # Signposts
//!
//! A cluster's node stores each watermark as an object with the next serial number, and deletes the
//! one before. A versioned bucket keeps a marker for each deletion, which a listing must pass. So a
//! few old watermarks stay as *signposts*. They lead a binary search to within `SIGNPOST_STEP` of
//! the newest, and the listing starts there. A missing signpost only makes that listing slower.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::LastRecords;
use crate::model::ids::{STANDALONE, ServerId};
use crate::model::{Error, Result, varint};
use crate::storage::disk::format::{self, STAMP_LEN};
use crate::storage::disk::{Disk, DiskExt, LogFile, layout};
use crate::storage::file::read_zero_filled;

/// Where the summary starts in a standalone server's file. The position has the first sector to
/// itself, so a power cut cannot tear it.
const SUMMARY_AT: usize = 512;
const POSITION_LEN: usize = 3 * 8 + 4;
/// The size of a new file, so that it seldom has to grow on a full disk.
const INITIAL_LEN: usize = 16 << 10;
/// The serial number of a signpost is a multiple of this power of two.
const SIGNPOST_STEP: u64 = 1024;
/// Names sort by number only up to ten digits.
const LAST_SIGNPOST: u64 = 1 << 32;

/// What a log held at one moment.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watermark {
    /// Grows with each watermark of a log.
    pub serial: u64,
    pub catalog: u64,
    /// The watermark accounts for every part below this number.
    pub(super) next_part: u64,
    /// No object below this one was needed.
    pub(super) floor: u64,
    /// The files that were needed, and where their synced records ended.
    pub(super) files: BTreeMap<u64, u64>,
    /// The last durable record of each region that had not discarded it.
    pub(super) last_records: LastRecords,
}

impl Watermark {
    fn encode(&self, out: &mut Vec<u8>) {
        let start = out.len();
        varint::put_bytes(out, &serde_json::to_vec(self).expect("plain data is JSON"));
        format::append_checksum(out, start, 0);
    }

    /// Reads a watermark from the start of `bytes`, and ignores the rest.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut rest = bytes;
        let json = varint::take_bytes(&mut rest)?;
        format::verified(bytes.get(..bytes.len() - rest.len() + 4)?, 0)?;
        serde_json::from_slice(json).ok()
    }

    /// Stores a cluster node's watermark as a new object, and deletes the earlier ones.
    pub fn store(&self, disk: &dyn Disk, log: ServerId, earlier: &[u64]) -> Result<()> {
        let mut bytes = format::WATERMARK.stamp();
        self.encode(&mut bytes);
        disk.create_if_absent(&name(log, self.serial), bytes)?;
        let earlier: Vec<_> = earlier.iter().map(|serial| name(log, *serial)).collect();
        disk.delete_all(&earlier).map_err(|error| disk.failure(&folder(log), &error))
    }

    /// Loads the newest watermark of a cluster node's log. If there is none, or it is damaged, the
    /// result is an empty watermark, which claims nothing.
    pub(super) fn load(disk: &dyn Disk, log: ServerId) -> Result<Self> {
        let (folder, start) = (folder(log), name(log, last_signpost(disk, log)?.saturating_sub(1)));
        // A running node replaces it about once a second.
        for _ in 0..3 {
            let names = disk.list_after(&folder, &start).map_err(|e| disk.failure(&folder, &e))?;
            let Some(name) = names.into_iter().max() else { break };
            let Some(bytes) = read_zero_filled(disk, &name)? else { continue };
            let watermark = content(&bytes, &disk.describe(&name))?.and_then(Self::decode);
            return Ok(watermark.unwrap_or_else(|| unreadable(&disk.describe(&name))));
        }
        Ok(Self::default())
    }
}

/// Whether the watermark `serial` stays as a signpost while `newest` is the newest. Those are the
/// powers of two, and the numbers that `newest` becomes when its lowest bits are cleared.
pub fn is_signpost(serial: u64, newest: u64) -> bool {
    let lowest_bit = serial & serial.wrapping_neg();
    lowest_bit >= SIGNPOST_STEP && (serial == lowest_bit || newest - serial < lowest_bit)
}

/// The serial number of the newest signpost of a log, or 0 if it has none.
fn last_signpost(disk: &dyn Disk, log: ServerId) -> Result<u64> {
    let exists = |serial| Ok::<_, Error>(disk.read_if_present(&name(log, serial))?.is_some());
    let (mut found, mut next) = (0, SIGNPOST_STEP);
    while next <= LAST_SIGNPOST && exists(next)? {
        (found, next) = (next, next * 2);
    }
    let mut step = found / 2;
    while step >= SIGNPOST_STEP {
        if exists(found + step)? {
            found += step;
        }
        step /= 2;
    }
    Ok(found)
}

fn unreadable(path: &str) -> Watermark {
    drop(format::damaged(path, "it is unreadable, so a loss at the end of its log would not show"));
    Watermark::default()
}

/// The bytes after the format stamp. `None` if the stamp is damaged.
fn content<'a>(bytes: &'a [u8], path: &str) -> Result<Option<&'a [u8]>> {
    let (stamp, rest) = bytes.split_at(STAMP_LEN.min(bytes.len()));
    match format::WATERMARK.check(stamp, path) {
        Err(Error::Damaged { .. }) => Ok(None),
        checked => checked.map(|_| Some(rest)),
    }
}

fn folder(log: ServerId) -> String {
    format!("{}/{log:016x}", layout::WATERMARKS_FOLDER)
}

fn name(log: ServerId, number: u64) -> String {
    layout::numbered(&folder(log), number, layout::WATERMARK)
}

/// The logs of a cluster that have a watermark.
pub(super) fn logs(disk: &dyn Disk) -> Result<Vec<ServerId>> {
    let log_of = |name: &String| ServerId::from_str_radix(name.split('/').nth(1)?, 16).ok();
    let names = disk.names(layout::WATERMARKS_FOLDER)?;
    let mut logs: Vec<_> = names.iter().filter_map(log_of).filter(|it| *it != STANDALONE).collect();
    logs.sort_unstable();
    logs.dedup();
    Ok(logs)
}

pub(super) fn delete(disk: &dyn Disk, log: ServerId) -> Result<()> {
    disk.delete_all(&disk.names(&folder(log))?).map_err(|error| disk.failure(&folder(log), &error))
}

/// The newest version of the catalog that any server of this root is known to have acted on.
pub fn newest_catalog(disk: &dyn Disk) -> Result<u64> {
    let standalone = LocalWatermark::load(disk)?.position.catalog;
    let of_node = |newest: u64, log| Ok(newest.max(Watermark::load(disk, log)?.catalog));
    logs(disk)?.into_iter().try_fold(standalone, of_node)
}

/// Whether a standalone server has left records that are in no store file.
pub fn has_unflushed(disk: &dyn Disk) -> Result<bool> {
    let LocalWatermark { summary, position } = LocalWatermark::load(disk)?;
    Ok(!summary.last_records.is_empty() || position.file >= summary.next_part.max(1))
}

/// Where the synced records of a standalone server's log end.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct SyncedPosition {
    pub file: u64,
    pub end: u64,
    pub catalog: u64,
}

impl SyncedPosition {
    fn encode(self) -> Vec<u8> {
        let mut bytes = [self.file, self.end, self.catalog].map(u64::to_le_bytes).concat();
        format::append_checksum(&mut bytes, 0, 0);
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (numbers, _) = format::verified(bytes.get(..POSITION_LEN)?, 0)?.as_chunks();
        let [file, end, catalog] = [0, 1, 2].map(|at| u64::from_le_bytes(numbers[at]));
        Some(Self { file, end, catalog })
    }
}

/// A standalone server's watermark. The summary is rewritten about once a second. The position
/// follows every sync of the log, and is not synced itself: the system keeps it when the process
/// is killed, and only a power cut can set it back to the last summary.
#[derive(Default)]
pub(super) struct LocalWatermark {
    pub summary: Watermark,
    pub position: SyncedPosition,
}

impl LocalWatermark {
    pub fn load(disk: &dyn Disk) -> Result<Self> {
        let (mut newest, mut files) = (Self::default(), 0);
        for name in [1, 2].map(|number| name(STANDALONE, number)) {
            let Some(bytes) = read_zero_filled(disk, &name)? else { continue };
            files += 1;
            let Some(content) = content(&bytes, &disk.describe(&name))? else { continue };
            if let Some(position) = SyncedPosition::decode(content) {
                let (file, end) =
                    (position.file, position.end).max((newest.position.file, newest.position.end));
                let catalog = position.catalog.max(newest.position.catalog);
                newest.position = SyncedPosition { file, end, catalog };
            }
            let summary = bytes.get(SUMMARY_AT..).and_then(Watermark::decode);
            if let Some(summary) = summary.filter(|it| it.serial > newest.summary.serial) {
                newest.summary = summary;
            }
        }
        if newest.summary.serial == 0 {
            // Without a summary, the files that were trimmed would seem to be lost.
            newest.position =
                SyncedPosition { catalog: newest.position.catalog, ..SyncedPosition::default() };
            if files > 0 {
                newest.summary = unreadable(&disk.describe(&folder(STANDALONE)));
            }
        }
        Ok(newest)
    }
}

/// Writes a [`LocalWatermark`] to two files in turn, so that a power cut leaves one summary whole.
pub(super) struct WatermarkWriter {
    disk: Arc<dyn Disk>,
    pub position: SyncedPosition,
    /// The last summary that is durable.
    summary: Watermark,
    /// The file that has that summary, once this process has written one.
    file: Option<Box<dyn LogFile>>,
}

impl WatermarkWriter {
    pub fn new(disk: Arc<dyn Disk>, LocalWatermark { summary, position }: LocalWatermark) -> Self {
        Self { disk, position, summary, file: None }
    }

    /// Writes the position without syncing it. A failure is only logged, since the next summary
    /// writes the position too.
    pub fn advance(&mut self, position: SyncedPosition) {
        if std::mem::replace(&mut self.position, position) != position
            && let Some(file) = &mut self.file
            && let Err(error) = file.write_at(&position.encode(), STAMP_LEN as u64)
        {
            tracing::warn!(%error, "the log's watermark cannot be written");
        }
    }

    /// Makes this summary durable, unless it is already.
    pub fn summarize(&mut self, summary: &Watermark) -> Result<()> {
        let (serial, catalog) = (self.summary.serial, self.position.catalog);
        let summary = Watermark { serial, catalog, ..summary.clone() };
        if summary == self.summary && self.file.is_some() { Ok(()) } else { self.store(summary) }
    }

    /// Makes this summary durable in both files. Whichever survives a crash then lists none of the
    /// log files that the caller is about to delete.
    pub fn summarize_twice(&mut self, summary: &Watermark) -> Result<()> {
        self.summarize(summary)?;
        self.store(self.summary.clone())
    }

    fn store(&mut self, mut summary: Watermark) -> Result<()> {
        summary.serial += 1;
        let mut bytes = [format::WATERMARK.stamp(), self.position.encode()].concat();
        bytes.resize(SUMMARY_AT, 0);
        summary.encode(&mut bytes);
        let name = name(STANDALONE, 1 + summary.serial % 2);
        let file = self.write(&name, bytes).map_err(|error| self.disk.failure(&name, &error))?;
        (self.summary, self.file) = (summary, Some(file));
        Ok(())
    }

    fn write(&self, name: &str, mut bytes: Vec<u8>) -> io::Result<Box<dyn LogFile>> {
        if self.disk.open(name).is_err() {
            bytes.resize(bytes.len().max(INITIAL_LEN), 0);
            self.disk.create(name, bytes)?;
            return self.disk.open_log(name);
        }
        let mut file = self.disk.open_log(name)?;
        file.write_at(&bytes, 0)?;
        file.sync().map(|()| file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::disk::SimulatedDisk;

    #[test]
    fn a_few_signposts_lead_close_to_the_newest_watermark() {
        for newest in [1, 1023, 1024, 1025, 3072, 7000, 1 << 20, (1 << 20) - 1, 1_234_567] {
            let disk = SimulatedDisk::default().share();
            let kept: Vec<_> = (1..newest).filter(|it| is_signpost(*it, newest)).collect();
            assert!(kept.len() < 20, "{kept:?}");
            for serial in kept.into_iter().chain([newest]) {
                Watermark { serial, ..Watermark::default() }.store(&disk, 7, &[]).unwrap();
            }
            assert_eq!(last_signpost(&disk, 7), Ok(newest - newest % SIGNPOST_STEP));
            assert_eq!(Watermark::load(&disk, 7).unwrap().serial, newest);
        }
    }
}
