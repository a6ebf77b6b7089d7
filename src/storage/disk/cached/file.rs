//! Reads a store file through the cache, and downloads what is missing.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::downloads::{Download, Downloader, Downloads, Source};
use super::read_ahead::ReadAhead;
use super::slots::Slots;
use super::table::Key;
use super::{Disk, PART, ReadAt};
use crate::runtime::{self, threads};
use crate::storage::disk::ReadPattern;
use crate::storage::disk::read_at::on_other_thread;

pub struct CachedFile {
    disk: Arc<dyn Disk>,
    name: String,
    /// The file itself, kept open if the root lets an open file be read after it is deleted.
    pinned: Option<Arc<dyn ReadAt>>,
    first: Key,
    slots: Arc<Slots>,
    downloads: Arc<Downloads>,
    read_ahead: Mutex<ReadAhead>,
}

impl CachedFile {
    pub fn open(
        disk: Arc<dyn Disk>,
        name: &str,
        first: Key,
        slots: Arc<Slots>,
        downloads: Arc<Downloads>,
    ) -> io::Result<Self> {
        let pinned = disk
            .settings()
            .reads_deleted_files
            .then(|| disk.open_sized(name, first.size))
            .transpose()?;
        let first = Key { size: pinned.as_ref().map_or(first.size, |it| it.size()), ..first };
        Ok(Self {
            disk,
            name: name.into(),
            pinned,
            first,
            slots,
            downloads,
            read_ahead: Mutex::default(),
        })
    }

    /// The file on the root.
    fn original(&self) -> io::Result<Arc<dyn ReadAt>> {
        self.pinned.clone().map_or_else(|| self.disk.open_sized(&self.name, self.first.size), Ok)
    }

    fn end_of(&self, buffer: &[u8], offset: u64) -> Option<u64> {
        offset.checked_add(buffer.len() as u64).filter(|&end| end <= self.first.size)
    }

    /// The part that holds this byte, where in it, and how much of a read of `len` it covers.
    fn locate(&self, offset: u64, len: usize) -> (Key, usize, usize) {
        let at = (offset % PART as u64) as usize;
        (self.first.with_part(offset / PART as u64), at, len.min(PART - at))
    }

    /// The source of the part with the first of these bytes.
    fn source(&self, bytes: Range<u64>, pattern: ReadPattern) -> Source {
        let wanted = bytes.start / PART as u64..bytes.end.div_ceil(PART as u64);
        let key = self.first.with_part(wanted.start);
        self.downloads.source((&self.slots, key), pattern, |most| match pattern {
            ReadPattern::Point => wanted,
            // What is read ahead must not push itself out of the cache.
            ReadPattern::Scan => {
                self.read_ahead.lock().plan(wanted, most.min(self.slots.room() as u64 / 8))
            }
        })
    }

    fn download_here(&self, downloader: Downloader) -> Arc<Download> {
        let (download, range) = (downloader.download.clone(), downloader.download.range());
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let read = self.original().and_then(|file| file.read_at(&mut bytes, range.start));
        downloader.finish(read.map(|()| bytes.into()));
        download
    }

    /// The download has a task of its own, since others may wait for it after its first reader has
    /// gone.
    fn download_in_task(self: Arc<Self>, downloader: Downloader) -> Arc<Download> {
        let download = downloader.download.clone();
        runtime::spawn(async move {
            let outcome = self.fetch_original(downloader.download.range()).await;
            threads::spawn_blocking(move || downloader.finish(outcome)).await
        });
        download
    }

    async fn fetch_original(&self, range: Range<u64>) -> io::Result<Bytes> {
        self.original()?.fetch(range, ReadPattern::Point).await
    }

    /// Reads the start of this range from its part in the cache. `None` if that has just gone, or
    /// is unsound.
    async fn fetch_cached(&self, range: Range<u64>) -> io::Result<Option<Vec<u8>>> {
        let (key, at, len) = self.locate(range.start, (range.end - range.start) as usize);
        let (slots, mut bytes) = (self.slots.clone(), vec![0; len]);
        if slots.try_read(key, at, &mut bytes) {
            return Ok(Some(bytes));
        }
        let _turn = self.slots.readers.acquire().await;
        on_other_thread(move || Ok(slots.read(key, at, &mut bytes).then_some(bytes))).await
    }

    async fn fetch_parts(
        self: Arc<Self>,
        range: Range<u64>,
        pattern: ReadPattern,
    ) -> io::Result<Bytes> {
        if range.end > self.first.size {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let len = (range.end - range.start) as usize;
        let mut bytes = Vec::with_capacity(len);
        while bytes.len() < len {
            let rest = range.start + bytes.len() as u64..range.end;
            let download = match self.source(rest.clone(), pattern) {
                Source::Joined(download) => download,
                Source::Started(downloader) => self.clone().download_in_task(downloader),
                Source::Cache if let Some(piece) = self.fetch_cached(rest.clone()).await? => {
                    bytes.extend_from_slice(&piece);
                    continue;
                }
                Source::Cache | Source::Root => {
                    bytes.extend_from_slice(&self.fetch_original(rest).await?);
                    break;
                }
            };
            let downloaded = download.bytes_from(rest.start).await?;
            bytes.extend_from_slice(&downloaded[..downloaded.len().min(len - bytes.len())]);
        }
        Ok(bytes.into())
    }
}

impl ReadAt for CachedFile {
    fn size(&self) -> u64 {
        self.first.size
    }

    fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        let end = self.end_of(buffer, offset).ok_or(ErrorKind::UnexpectedEof)?;
        while !buffer.is_empty() {
            let (key, at, mut len) = self.locate(offset, buffer.len());
            let mut read_cached = || self.slots.read(key, at, &mut buffer[..len]);
            let download =
                match (!read_cached()).then(|| self.source(offset..end, ReadPattern::Scan)) {
                    None => None,
                    Some(Source::Joined(download)) => Some(download),
                    Some(Source::Started(downloader)) => Some(self.download_here(downloader)),
                    Some(Source::Cache) if read_cached() => None,
                    Some(Source::Cache | Source::Root) => {
                        return self.original()?.read_at(buffer, offset);
                    }
                };
            // The bytes come from the download itself, since the cache may have had no room.
            if let Some(download) = download {
                let bytes = threads::block_on(download.bytes_from(offset))?;
                len = buffer.len().min(bytes.len());
                buffer[..len].copy_from_slice(&bytes[..len]);
            }
            buffer = &mut buffer[len..];
            offset += len as u64;
        }
        Ok(())
    }

    fn try_read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> bool {
        if self.end_of(buffer, offset).is_none() {
            return false;
        }
        while !buffer.is_empty() {
            let (key, at, len) = self.locate(offset, buffer.len());
            if !self.slots.try_read(key, at, &mut buffer[..len]) {
                return false;
            }
            buffer = &mut buffer[len..];
            offset += len as u64;
        }
        true
    }

    fn fetch(
        self: Arc<Self>,
        range: Range<u64>,
        pattern: ReadPattern,
    ) -> BoxFuture<'static, io::Result<Bytes>> {
        Box::pin(self.fetch_parts(range, pattern))
    }

    fn distrust(&self, offset: u64, len: u64) -> bool {
        let last = offset.saturating_add(len.saturating_sub(1));
        self.slots.forget(self.locate(offset, 0).0..=self.locate(last, 0).0)
    }
}
