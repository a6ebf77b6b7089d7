//! Turns neighbouring sources of a family into one file: a flush or a compaction.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::model::spec::Family;
use crate::model::{Error, KeyRange, Result};
use crate::storage::Engine;
use crate::storage::disk::DiskExt;
use crate::storage::entry::{Entry, Kind, has_expired};
use crate::storage::file::{FileInfo, FileWriter, Lifetimes, StoreFile};
use crate::storage::memstore::Memstore;
use crate::storage::read::{Access, RowMerge};

/// The error of a rewrite that was cancelled.
pub fn closing() -> Error {
    Error::Unavailable("the region is closing".into())
}

/// The file that a rewrite has made, unless nothing was left to put in it.
pub type RewriteOutput = Option<Arc<StoreFile>>;

pub struct Rewrite {
    family: Family,
    /// The sources are these memstores and then the files, each newest first.
    memstores: Vec<Arc<Memstore>>,
    pub files: Vec<Arc<StoreFile>>,
    /// Whether no source is older than these, so that their tombstones have nothing left to hide.
    is_bottom: bool,
    output_name: String,
}

impl Rewrite {
    /// The flush of a memstore that lies directly on `below`.
    pub fn flush(
        family: Family,
        memstore: Arc<Memstore>,
        below: &[Arc<StoreFile>],
        output_name: String,
    ) -> Self {
        let (memstores, files) = (vec![memstore], Vec::new());
        Self { family, memstores, files, is_bottom: below.is_empty(), output_name }
    }

    /// The compaction of some neighbours among a store's files. They must include all the files that
    /// [`policy::tied`](super::policy::tied) gives, or none of them.
    pub fn compaction(
        family: Family,
        files: &[Arc<StoreFile>],
        inputs: Range<usize>,
        output_name: String,
    ) -> Self {
        let (is_bottom, files) = (inputs.end == files.len(), files[inputs].to_vec());
        Self { family, memstores: Vec::new(), files, is_bottom, output_name }
    }

    /// About how many bytes its sources hold.
    pub fn bytes(&self) -> u64 {
        let in_memory: usize = self.memstores.iter().map(|memstore| memstore.memory()).sum();
        in_memory as u64 + self.files.iter().map(|file| file.info.share()).sum::<u64>()
    }

    pub fn describe(&self) -> String {
        let (family, output) = (&self.family.schema.name, &self.output_name);
        match self.files.len() {
            0 => format!("Flushing family '{family}' to {output}"),
            files => format!("Compacting {files} file(s) of family '{family}' into {output}"),
        }
    }

    /// Writes the new file, and gives it durable and open.
    pub fn run(&self, engine: &Engine, cancelled: &AtomicBool) -> Result<RewriteOutput> {
        self.run_paced(engine, cancelled, &|_| Ok(()))
    }

    /// As [`run`](Self::run). `pace` is told the bytes read from files, and may delay or end it.
    pub fn run_paced(
        &self,
        engine: &Engine,
        cancelled: &AtomicBool,
        pace: &dyn Fn(u64) -> Result<()>,
    ) -> Result<RewriteOutput> {
        let written = self.write(engine, cancelled, pace).and_then(|info| {
            let opened = info.map(|info| StoreFile::open(engine, info, &self.family)).transpose();
            // A new owner of the region deletes what its predecessors upload.
            opened.map_err(|e| {
                if engine.disk.settings().has_other_writers {
                    Error::Unavailable(e.to_string())
                } else {
                    e
                }
            })
        });
        written.inspect_err(|_| engine.disk.discard(&self.output_name))
    }

    fn write(
        &self,
        engine: &Engine,
        cancelled: &AtomicBool,
        pace: &dyn Fn(u64) -> Result<()>,
    ) -> Result<Option<FileInfo>> {
        let failure = |error| engine.disk.failure(&self.output_name, &error);
        let (schema, now) = (&self.family.schema, engine.clock.now());
        let expiry = self.family.expiry(now);
        let mut rows =
            RowMerge::scan(&self.memstores, KeyRange::default(), false, Access::UNCACHED);
        rows.add_family(self.family.id, &self.files, &[])?;
        let upload = engine.disk.upload(&self.output_name).map_err(failure)?;
        let mut writer = FileWriter::new(upload, schema);
        let (mut lifetimes, mut expired, mut placeholders) = (Lifetimes::default(), Vec::new(), 0);

        let usage = engine.usage.of_family(self.family.id);
        let keep_pace = |access: &mut Access| match access.take_fetched() {
            0 => Ok(()),
            bytes => {
                usage.compacted_bytes.add(bytes);
                pace(bytes)
            }
        };

        while rows.next_row()? {
            if cancelled.load(Ordering::Relaxed) {
                return Err(closing());
            }
            keep_pace(&mut rows.access)?;
            rows.start_family(0)?;
            let (key, merge, access) = (&rows.key[..], &mut rows.families[0].1, &mut rows.access);
            let mut keep = |entry: Entry<'_>| {
                let is_needed = entry.kind == Kind::Put || !self.is_bottom;
                if is_needed { writer.push(key, &entry).map_err(failure) } else { Ok(()) }
            };
            if let Some(up_to) = merge.family_tombstone() {
                keep(Entry::tombstone(Kind::FamilyTombstone, &[], up_to))?;
            }
            while merge.next_column(key, &[], access)? {
                if let Some(up_to) = merge.column_tombstone() {
                    keep(Entry::tombstone(Kind::ColumnTombstone, merge.column(), up_to))?;
                }
                let mut kept = 0;
                expired.clear();
                while kept < schema.max_versions()
                    && let Some((kind, timestamp)) = merge.next_version(key, access)?
                {
                    keep_pace(access)?;
                    let (qualifier, ttl) = (merge.column(), merge.ttl());
                    let is_protected = kept < schema.min_versions;
                    if kind != Kind::Put {
                        keep(Entry::tombstone(kind, qualifier, timestamp))?;
                        continue;
                    } else if timestamp < expiry && !is_protected {
                        break;
                    }
                    kept += 1;
                    if !has_expired(timestamp, ttl, now) {
                        // Expired puts hold their places only while a version is beneath them.
                        for at in expired.drain(..) {
                            keep(Entry::put(qualifier, at, &[], Some(0)))?;
                            lifetimes.note_own_ttl(at);
                        }
                        keep(Entry::put(qualifier, timestamp, merge.value(), ttl))?;
                        lifetimes.note(timestamp, is_protected, ttl);
                    } else if self.is_bottom {
                        expired.push(timestamp);
                    } else {
                        keep(Entry::put(qualifier, timestamp, &[], Some(0)))?;
                        lifetimes.note_own_ttl(timestamp);
                        placeholders += 1;
                    }
                }
            }
        }

        let inherited = self.files.iter().map(|file| file.info.dirty_since).min();
        let dirty_since = inherited.filter(|_| !self.is_bottom).unwrap_or(now);
        let name = self.output_name.clone();
        let info = writer.finish().map_err(failure)?;
        Ok(info.map(|info| {
            usage.flushed_bytes.add(if self.files.is_empty() { info.bytes } else { 0 });
            // Like a tombstone, an expired put is garbage that only a major compaction removes.
            let column_tombstones = info.column_tombstones + placeholders;
            FileInfo { name, dirty_since, lifetimes, column_tombstones, ..info }
        }))
    }
}
