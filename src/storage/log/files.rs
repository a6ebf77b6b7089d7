//! A standalone server's log, in numbered local files.
//!
//! A commit appends the queued records of all regions to the newest file, and syncs them together.
//! Syncing an overwrite is about twice as fast as syncing an append, so a file that is no longer
//! needed becomes a *spare*, which is renamed and overwritten later. `frame.rs` has the format.
//!
//! # Invariants
//!
//! - Every file but the newest ends with a close mark, so only the newest can have a torn end.
//! - A file gets its name only once its format stamp is durable.
//! - A file goes once each region that has records in it has discarded them, whether or not older
//!   files remain.
//! - The watermark stops listing a file before it goes, so a listed file that is absent has been
//!   lost.
//! - Records stay in memory until a sync of them succeeds. After a failure they are written again,
//!   since the system may have dropped them, and a second sync would not say so.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;

use super::appender::{Appender, MOST_UNSYNCED};
use super::frame::{self, Tag};
use super::scan::{FileScan, FileState, Tail, file_name};
use super::watermark::{LocalWatermark, SyncedPosition, Watermark, WatermarkWriter};
use super::{LastRecords, LogContents, LogExtent, Parts, Record, regions_beyond};
use crate::model::Result;
use crate::model::ids::RegionId;
use crate::storage::disk::{Disk, DiskExt, format, layout, reserve};

const MOST_SPARES: usize = 8;

pub struct FileLog {
    disk: Arc<dyn Disk>,
    file_size: u64,
    files: BTreeMap<u64, FileState>,
    /// Writes the newest file, unless that is closed. A file is started only when there is a record
    /// for it.
    appender: Option<Appender>,
    last_number: u64,
    /// The names and sizes of the files that wait to be used again.
    spares: Vec<(String, u64)>,
    /// The last appender's buffer, kept for the next because fresh memory costs a fault for each
    /// page.
    spare_buffer: Vec<u8>,
    /// The region, sequence number and payload of each record that waits for a commit.
    queued: VecDeque<(RegionId, u64, Vec<u8>)>,
    /// The region and sequence number of each record that the appender has yet to sync.
    unsynced: Vec<(RegionId, u64)>,
    /// Each region's last synced record, until the region discards it.
    last_records: LastRecords,
    watermark: WatermarkWriter,
}

impl FileLog {
    /// Checks every file, and closes the newest where its good records end. Damage is left as it
    /// is, so that a region that needs the damaged records finds it during replay. `regions` are
    /// all that can have records.
    pub fn open(disk: Arc<dyn Disk>, file_size: u64, regions: &[RegionId]) -> Result<Self> {
        // Spares are not kept across starts. If the watermark is gone, file numbers start again,
        // and a spare's old frames could pass their checksums under a number that they once had.
        for name in disk.names(layout::LOG_FOLDER)? {
            if layout::number_of(&name, layout::SPARE_FILE).is_some() {
                disk.delete(&name).map_err(|error| disk.failure(&name, &error))?;
            }
        }
        let watermark = LocalWatermark::load(&*disk)?;
        let FileScan { files, last_records, tail, last_number } =
            FileScan::run(&*disk, &watermark, regions.iter().copied())?;
        let (spares, spare_buffer, queued, unsynced) = Default::default();
        let mut log = Self {
            watermark: WatermarkWriter::new(disk.clone(), watermark),
            disk,
            file_size,
            files,
            appender: None,
            last_number,
            spares,
            spare_buffer,
            queued,
            unsynced,
            last_records,
        };
        if let Some(tail) = tail {
            log.close_tail(tail)?;
        }
        log.update_watermark();
        Ok(log)
    }

    /// Writes the unsynced end of the newest file again, syncs it and closes the file. What was
    /// just read from there may be only in the page cache, and is about to be relied on.
    fn close_tail(&mut self, Tail { number, synced, unsynced }: Tail) -> Result<()> {
        let (disk, name) = (self.disk.clone(), file_name(number));
        let failure = |error| disk.failure(&name, &error);
        let mut appender =
            Appender::new(number, disk.open_log(&name).map_err(failure)?, synced, unsynced);
        reserve::spending(&*disk, || appender.sync().map_err(failure))?;
        self.watermark.advance(SyncedPosition {
            file: number,
            end: appender.end(),
            ..self.watermark.position
        });
        // With no room for the close mark, reads go on, and the next commit tries again.
        let close = || appender.sync_and_mark(Tag::Closed).map_err(failure);
        if reserve::spending(&*disk, close).is_err() {
            self.appender = Some(appender);
        }
        Ok(())
    }

    /// Queues a record for the next commit.
    pub fn append(&mut self, region: RegionId, sequence: u64, payload: Vec<u8>) {
        self.queued.push_back((region, sequence, payload));
    }

    /// Hands the queued records to the operating system and, if asked, syncs them.
    ///
    /// After an error, nothing since the last sync can be relied on until a commit succeeds,
    /// which writes all of that again.
    pub fn commit(&mut self, sync: bool) -> Result<()> {
        self.try_commit(sync).map_err(|error| self.failure(&error))
    }

    fn try_commit(&mut self, sync: bool) -> io::Result<()> {
        if self.appender.as_ref().is_some_and(|it| it.is_closing() || it.end() >= self.file_size) {
            self.close_file()?;
        }
        if self.appender.is_none() && !self.queued.is_empty() {
            self.start_file()?;
        }
        let Some(appender) = &mut self.appender else { return Ok(()) };
        let file = self.files.entry(appender.number).or_default();
        for (region, sequence, payload) in self.queued.drain(..) {
            appender.push(Tag::Record, Record { region, sequence, payload: &payload });
            file.needed.insert(region, sequence);
            file.end = appender.end();
            self.unsynced.push((region, sequence));
        }
        if !sync && appender.unsynced() <= MOST_UNSYNCED {
            return appender.write();
        }
        appender.sync().map(|()| self.note_synced())
    }

    /// Takes note that the current file is synced up to its last record.
    fn note_synced(&mut self) {
        self.last_records.extend(self.unsynced.drain(..));
        if let Some((&file, &FileState { end, .. })) = self.files.last_key_value() {
            self.watermark.advance(SyncedPosition { file, end, ..self.watermark.position });
        }
    }

    /// Takes note that the server goes by this version of the catalog.
    pub fn note_catalog(&mut self, version: u64) {
        let position = self.watermark.position;
        self.watermark
            .advance(SyncedPosition { catalog: version.max(position.catalog), ..position });
    }

    /// Brings the watermark's summary up to date, if there is room for it.
    pub fn update_watermark(&mut self) {
        if let Err(error) = self.watermark.summarize(&self.summary(|_| true)) {
            tracing::warn!(%error, "the log's watermark cannot be written");
        }
    }

    /// A watermark of what is synced now, which lists only the files that `is_listed` accepts.
    fn summary(&self, is_listed: impl Fn(u64) -> bool) -> Watermark {
        let (current, position) = (self.current(), self.watermark.position);
        let synced_end = |(&number, file): (&u64, &FileState)| match Some(number) == current {
            false => (number, file.end),
            true if number == position.file => (number, position.end),
            true => (number, frame::START),
        };
        Watermark {
            next_part: current.unwrap_or(self.last_number + 1),
            files: self.files.iter().filter(|it| is_listed(*it.0)).map(synced_end).collect(),
            last_records: self.last_records.clone(),
            ..Watermark::default()
        }
    }

    /// The number of the file that is being written.
    fn current(&self) -> Option<u64> {
        self.appender.as_ref().map(|appender| appender.number)
    }

    /// Makes everything durable, and writes a sync mark to say so. If no region needs any record,
    /// it closes the current file instead, so that no file remains.
    pub fn sync_and_mark(&mut self) -> Result<()> {
        self.commit(true)?;
        if self.files.values().all(|file| file.needed.is_empty()) {
            self.close_file().map_err(|error| self.failure(&error))?;
        }
        self.update_watermark();
        let marked = self.appender.as_mut().map_or(Ok(()), |it| it.sync_and_mark(Tag::Synced));
        marked.map_err(|error| self.failure(&error))
    }

    /// Deletes the files kept for reuse, in which deleted data would linger.
    pub fn drop_spares(&mut self) {
        self.spares.drain(..).for_each(|(name, _)| self.disk.discard(&name));
        self.spare_buffer = Vec::new();
    }

    /// Ends the current file, so that it can go once it is flushed. A later record starts another.
    pub fn close(&mut self) -> Result<()> {
        self.commit(true)?;
        self.close_file().map_err(|error| self.failure(&error))?;
        self.update_watermark();
        self.drop_spares();
        Ok(())
    }

    /// Takes note that a region no longer needs its records up to `sequence`.
    pub fn discard_up_to(&mut self, region: RegionId, sequence: u64) {
        let stays = |owner: &RegionId, number: &u64| *owner != region || *number > sequence;
        self.queued.retain(|(owner, number, _)| stays(owner, number));
        self.unsynced.retain(|(owner, number)| stays(owner, number));
        let needs = self.files.values_mut().map(|file| &mut file.needed);
        for needed in needs.chain([&mut self.last_records]) {
            if needed.get(&region).is_some_and(|last| *last <= sequence) {
                needed.remove(&region);
            }
        }
        self.trim();
    }

    /// The regions that have records which are not yet durable.
    pub fn unsynced_regions(&self) -> impl Iterator<Item = RegionId> {
        self.unsynced.iter().map(|it| it.0).chain(self.queued.iter().map(|it| it.0))
    }

    fn failure(&self, error: &io::Error) -> crate::model::Error {
        self.disk.failure(&file_name(self.last_number), error)
    }

    fn close_file(&mut self) -> io::Result<()> {
        if let Some(appender) = &mut self.appender {
            appender.sync_and_mark(Tag::Closed)?;
            self.files.entry(appender.number).or_default().size = appender.allocated();
            self.spare_buffer = self.appender.take().map_or(Vec::new(), Appender::into_buffer);
            self.note_synced();
            self.trim();
        }
        Ok(())
    }

    /// Starts the next file, from a spare if there is one. A failed attempt is repeated under the
    /// same number, so that it leaves no unclosed file behind a later one.
    fn start_file(&mut self) -> io::Result<()> {
        let number = self.last_number + 1;
        let fresh = || (layout::numbered(layout::LOG_FOLDER, number, layout::SPARE_FILE), 0);
        let (spare, size) = self.spares.pop().unwrap_or_else(fresh);
        let started = self.disk.open_log(&spare).and_then(|mut file| {
            file.write_at(&format::LOG.stamp(), 0)?;
            file.sync()?;
            self.disk.rename(&spare, &file_name(number))?;
            Ok(file)
        });
        let file = started.inspect_err(|_| self.disk.discard(&spare))?;
        let buffer = std::mem::take(&mut self.spare_buffer);
        let appender = Appender::new(number, file, frame::START, buffer);
        self.appender = Some(appender.preallocating(size, self.file_size));
        self.last_number = number;
        Ok(())
    }

    /// Deletes the files that no region needs, or keeps them as spares.
    fn trim(&mut self) {
        let stays =
            |number| !self.files[&number].needed.is_empty() || Some(number) == self.current();
        if self.files.keys().copied().all(stays) {
            return;
        }
        // Deleting files is the way out of a full disk, so the summary may draw on the reserve.
        let summary = self.summary(stays);
        if let Err(error) =
            reserve::spending(&*self.disk, || self.watermark.summarize_twice(&summary))
        {
            return tracing::warn!(%error, "log files are kept until the watermark can be written");
        }
        for (number, file) in self.files.extract_if(.., |it, _| !summary.files.contains_key(it)) {
            let name = file_name(number);
            let spare = layout::numbered(layout::LOG_FOLDER, number, layout::SPARE_FILE);
            let is_worth_keeping = file.size >= self.file_size && self.spares.len() < MOST_SPARES;
            if is_worth_keeping && self.disk.rename(&name, &spare).is_ok() {
                self.spares.push((spare, file.size));
            } else {
                self.disk.discard(&name);
            }
        }
    }
}

impl LogContents for FileLog {
    fn regions(&self) -> BTreeSet<RegionId> {
        self.last_records.keys().copied().chain(self.unsynced_regions()).collect()
    }

    fn extent(&self, regions: &BTreeSet<RegionId>) -> LogExtent {
        let is_needed = |number| self.files[&number].needed.keys().any(|it| regions.contains(it));
        let Watermark { files, mut last_records, .. } = self.summary(is_needed);
        last_records.retain(|region, _| regions.contains(region));
        LogExtent { parts: Parts::Files(files), last_records }
    }

    fn bytes(&self) -> u64 {
        self.files.values().map(|file| file.end).sum()
    }

    fn regions_to_flush(&self, bytes: u64) -> BTreeSet<RegionId> {
        regions_beyond(bytes, self.files.values().rev().map(|file| (file.end, &file.needed)))
    }
}
