//! A standalone server's log: numbered local files.
//!
//! Every file but the last ends with a close mark. A file goes once each region that has records
//! in it has flushed them, whether or not older files remain.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use super::appender::{Appender, MOST_UNSYNCED};
use super::frame::{self, Tag};
use super::{LogExtent, Record};
use crate::model::Result;
use crate::storage::catalog::RegionId;
use crate::storage::disk::{Disk, DiskExt};
use crate::storage::{format, layout, reserve};

const MOST_SPARES: usize = 8;

#[derive(Default)]
struct FileUse {
    end: u64,
    size: u64,
    /// The last record of each region here that has not flushed it.
    needed: HashMap<RegionId, u64>,
}

pub struct Log {
    disk: Arc<dyn Disk>,
    file_size: u64,
    files: BTreeMap<u64, FileUse>,
    /// Writes the last of the files. A new one is started only when there is a record for it.
    appender: Option<Appender>,
    last_number: u64,
    /// Files to use again, and their sizes.
    spares: Vec<(String, u64)>,
    /// That of the last appender, since fresh memory costs a fault for each page.
    spare_buffer: Vec<u8>,
    queued: VecDeque<(RegionId, u64, Vec<u8>)>,
}

fn file_name(number: u64) -> String {
    layout::numbered(layout::LOG_FOLDER, number, layout::LOG_FILE)
}

/// Visits the records of a file up to `end`, with its path.
pub fn read(
    disk: &dyn Disk,
    number: u64,
    end: u64,
    mut visit: impl FnMut(Record<'_>, &str),
) -> Result<()> {
    let name = file_name(number);
    let (mut bytes, path) = (disk.read_all(&name)?, disk.describe(&name));
    bytes.truncate(end as usize);
    match frame::parse(&bytes, number, &path, |record| visit(record, &path))?.offset {
        good if good < end => Err(frame::damaged_at(&path, good)),
        _ => Ok(()),
    }
}

impl Log {
    /// Checks every file, and closes the last where its good records end.
    pub fn open(disk: Arc<dyn Disk>, file_size: u64) -> Result<Self> {
        let mut numbers = BTreeSet::new();
        for name in disk.names(layout::LOG_FOLDER)? {
            numbers.extend(layout::number_of(&name, layout::LOG_FILE));
            // Numbering may start again, and a spare could hold frames with those numbers.
            if layout::number_of(&name, layout::SPARE_FILE).is_some() {
                disk.delete(&name).map_err(|error| disk.failure(&name, &error))?;
            }
        }
        let last_number = numbers.last().copied().unwrap_or(0);
        let mut files = BTreeMap::new();
        for number in numbers {
            files.extend(
                recover_file(&*disk, number, number == last_number)?.map(|it| (number, it)),
            );
        }
        let (spares, spare_buffer, queued) = Default::default();
        Ok(Self {
            disk,
            file_size,
            files,
            appender: None,
            last_number,
            spares,
            spare_buffer,
            queued,
        })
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
        }
        if sync || appender.unsynced() > MOST_UNSYNCED { appender.sync() } else { appender.write() }
    }

    /// Makes everything durable and marks it so. With nothing left to flush, no file remains.
    pub fn settle(&mut self) -> Result<()> {
        self.commit(true)?;
        if self.files.values().all(|file| file.needed.is_empty()) {
            self.close_file().map_err(|error| self.failure(&error))?;
        }
        let vouched = self.appender.as_mut().map_or(Ok(()), |it| it.vouch(Tag::Synced));
        vouched.map_err(|error| self.failure(&error))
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
        self.drop_spares();
        Ok(())
    }

    /// Takes note that a region no longer needs its records up to `sequence`.
    pub fn release(&mut self, region: RegionId, sequence: u64) {
        self.queued.retain(|(owner, number, _)| *owner != region || *number > sequence);
        for file in self.files.values_mut() {
            if file.needed.get(&region).is_some_and(|last| *last <= sequence) {
                file.needed.remove(&region);
            }
        }
        self.trim();
    }

    /// The regions that have records here which they have not released.
    pub fn regions(&self) -> BTreeSet<RegionId> {
        let written = self.files.values().flat_map(|file| file.needed.keys().copied());
        written.chain(self.queued.iter().map(|(region, ..)| *region)).collect()
    }

    /// Where those records of these regions are, in order.
    pub fn extents(&self, regions: &BTreeSet<RegionId>) -> Vec<LogExtent> {
        let needed = |file: &FileUse| file.needed.keys().any(|it| regions.contains(it));
        let files = self.files.iter().filter(|(_, file)| needed(file));
        files.map(|(&number, file)| LogExtent::File { number, end: file.end }).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().map(|file| file.end).sum()
    }

    /// The regions that must flush for the log to shrink to this size, oldest files first.
    pub fn holders_beyond(&self, bytes: u64) -> BTreeSet<RegionId> {
        let mut newer = 0;
        let beyond = self.files.values().rev().skip_while(|file| {
            newer += file.end;
            newer <= bytes
        });
        beyond.flat_map(|file| file.needed.keys().copied()).collect()
    }

    fn failure(&self, error: &io::Error) -> crate::model::Error {
        self.disk.failure(&file_name(self.last_number), error)
    }

    fn close_file(&mut self) -> io::Result<()> {
        if let Some(appender) = &mut self.appender {
            appender.vouch(Tag::Closed)?;
            self.files.entry(appender.number).or_default().size = appender.allocated();
            self.spare_buffer = self.appender.take().map_or(Vec::new(), Appender::into_buffer);
            self.trim();
        }
        Ok(())
    }

    /// A file gets its name only once its stamp is durable. A failed attempt is repeated under the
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

    fn trim(&mut self) {
        let current = self.appender.as_ref().map(|appender| appender.number);
        self.files.retain(|&number, file| {
            if !file.needed.is_empty() || Some(number) == current {
                return true;
            }
            let name = file_name(number);
            let spare = layout::numbered(layout::LOG_FOLDER, number, layout::SPARE_FILE);
            let is_worth_keeping = file.size >= self.file_size && self.spares.len() < MOST_SPARES;
            if is_worth_keeping && self.disk.rename(&name, &spare).is_ok() {
                self.spares.push((spare, file.size));
            } else {
                self.disk.discard(&name);
            }
            false
        });
    }
}

/// `None` for a last file that was cut too short to hold anything.
fn recover_file(disk: &dyn Disk, number: u64, is_last: bool) -> Result<Option<FileUse>> {
    let name = file_name(number);
    let (mut bytes, path) = (disk.read_all(&name)?, disk.describe(&name));
    let size = bytes.len() as u64;
    if is_last && size < frame::START {
        return disk.delete(&name).map(|()| None).map_err(|error| disk.failure(&name, &error));
    }
    let mut needed = HashMap::new();
    let end = frame::parse(&bytes, number, &path, |record| {
        needed.insert(record.region, record.sequence);
    })?;
    if !is_last && !end.is_closed {
        return Err(frame::damaged_at(&path, end.offset));
    }
    if is_last {
        // What was just read may be only in the page cache, and is about to be relied on.
        bytes.resize(end.offset as usize, 0);
        let tail = bytes.split_off(end.synced as usize);
        reserve::spending(disk, || {
            let appender = |file| Appender::new(number, file, end.synced, tail.clone());
            let closed = disk.open_log(&name).and_then(|file| appender(file).vouch(Tag::Closed));
            closed.map_err(|error| disk.failure(&name, &error))
        })?;
    }
    Ok(Some(FileUse { end: end.offset, size, needed }))
}
