//! A flush: the steps that turn a frozen memstore into store files in a region's manifest.
//!
//! All families are flushed at one log record and enter the manifest together, so replay starts
//! from one place for the whole region. A running region gives the rewrites to the flusher threads,
//! and recovery runs them on its own thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::model::Result;
use crate::model::ids::ServerId;
use crate::model::spec::TableSpec;
use crate::storage::Engine;
use crate::storage::compaction::rewrite::{Rewrite, RewriteOutput};
use crate::storage::disk::DiskExt;
use crate::storage::file::StoreFile;
use crate::storage::manifest::{FileNames, FlushPoint, Manifest};
use crate::storage::memstore::Memstore;

pub struct Flush {
    memstore: Arc<Memstore>,
    flush_point: FlushPoint,
    /// The families that have been written, by their index in the table.
    written: BTreeMap<usize, RewriteOutput>,
}

impl Flush {
    /// The memstore must take no more writes, and hold all that is unflushed up to the flush point.
    pub fn new(memstore: Arc<Memstore>, flush_point: FlushPoint) -> Self {
        Self { memstore, flush_point, written: BTreeMap::new() }
    }

    /// Changes which logs the manifest will name.
    pub fn set_logs(&mut self, logs: Vec<ServerId>) {
        self.flush_point.logs = logs;
    }

    /// The rewrite of each family that has yet to be written, with that family's index. `files` are
    /// the files of each family, which lie beneath the memstore.
    pub fn remaining_rewrites(
        &self,
        table: &TableSpec,
        files: &[Vec<Arc<StoreFile>>],
        names: &FileNames,
    ) -> Vec<(usize, Rewrite)> {
        let families = table.families.iter().zip(files).enumerate();
        let remaining = families.filter(|(index, _)| !self.written.contains_key(index));
        let rewrites = remaining.map(|(index, (family, below))| {
            (index, Rewrite::flush(family.clone(), self.memstore.clone(), below, names.fresh()))
        });
        rewrites.collect()
    }

    pub fn note_written(&mut self, family: usize, output: RewriteOutput) {
        self.written.insert(family, output);
    }

    /// Puts the files and the flush point in the manifest, once every family has been written.
    pub fn add_to(&self, manifest: &mut Manifest) {
        assert_eq!(self.written.len(), manifest.files.len(), "a flush is of all families");
        manifest.add_flush(self.flush_point.clone(), self.written.values().cloned().collect());
    }

    /// Takes all the steps on this thread. If a file cannot be written, it deletes the others and
    /// leaves the manifest as it was.
    pub fn run(
        mut self,
        engine: &Engine,
        table: &TableSpec,
        manifest: &mut Manifest,
    ) -> Result<()> {
        for (family, rewrite) in self.remaining_rewrites(table, &manifest.files, &manifest.names) {
            let written = rewrite.run(engine, &AtomicBool::new(false));
            let output = written.inspect_err(|_| self.discard_files(engine))?;
            self.note_written(family, output);
        }
        self.add_to(manifest);
        Ok(())
    }

    fn discard_files(&self, engine: &Engine) {
        let files = self.written.values().flatten();
        let names: Vec<_> = files.map(|file| file.info.name.clone()).collect();
        engine.disk.discard_all(&names);
    }
}
