//! An external merge sort: sorts records by key in bounded memory. Records with equal keys keep
//! their order.
//!
//! Records are sorted a batch at a time, into *runs* of level 0, which are in memory. When those
//! outgrow the memory they are merged into a temporary file, a run of level 1. When a level has
//! many files, they are merged into one of the next level. Reading merges all the runs.
//!
//! The files have no names, so the system frees them however the process ends.

mod batch;
mod merge;
mod run;

use std::io::{self, BufWriter};

use bytes::Bytes;

pub use self::batch::{Batch, FixedBatch};
pub use self::merge::Merge;
use self::run::{Run, RunWriter};
use crate::KeyRange;

/// This many files of one level are merged into one, which bounds how many are read at once.
const FAN_IN: usize = 64;

pub struct Sorter {
    /// The runs, oldest first. No run has a higher level than the one before it.
    runs: Vec<Run>,
    memory: usize,
}

impl Sorter {
    /// The runs in memory will take about `memory` bytes.
    pub fn new(memory: usize) -> Self {
        Self { runs: Vec::new(), memory }
    }

    /// The size that a [`Batch`] should have.
    pub fn batch_bytes(&self) -> usize {
        (self.memory / 16).min(8 << 20)
    }

    fn buffer_bytes(&self) -> usize {
        (self.memory / 2048).clamp(4 << 10, 256 << 10)
    }

    pub fn bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.bytes).sum()
    }

    pub fn add(&mut self, batch: Batch) -> io::Result<()> {
        let in_memory: u64 = self.runs[self.first_of_level(0)..].iter().map(|run| run.bytes).sum();
        if in_memory > 0 && in_memory as usize + batch.bytes() > self.memory {
            self.merge_level(0)?;
        }
        self.add_run(batch.to_run()?)
    }

    /// Adds records that are sorted already. A run in a file must not follow one in memory.
    pub fn add_run(&mut self, run: Run) -> io::Result<()> {
        let level = run.level;
        debug_assert!(self.runs.last().is_none_or(|last| last.level >= level));
        self.runs.push(run);
        if level > 0 && self.runs.len() - self.first_of_level(level) >= FAN_IN {
            self.merge_level(level)?;
        }
        Ok(())
    }

    fn first_of_level(&self, level: u32) -> usize {
        self.runs.partition_point(|run| run.level > level)
    }

    /// Replaces the runs of the lowest level with one file of the next.
    fn merge_level(&mut self, level: u32) -> io::Result<()> {
        let inputs = self.runs.split_off(self.first_of_level(level));
        let merged = self.merge_to_file(&inputs, level + 1)?;
        // Their memory or disk space is freed before the next level may be merged too.
        drop(inputs);
        self.add_run(merged)
    }

    fn merge_to_file(&self, inputs: &[Run], level: u32) -> io::Result<Run> {
        let file = BufWriter::with_capacity(4 * self.buffer_bytes(), tempfile::tempfile()?);
        let mut run = RunWriter::new(file, inputs.iter().map(|run| run.bytes).sum());
        let mut records = Merge::new(inputs, KeyRange::default(), self.buffer_bytes())?;
        let (mut key, mut payload) = (Vec::new(), Vec::new());
        while let Some(next) = records.key() {
            next.clone_into(&mut key);
            payload.clear();
            records.take(&mut payload)?;
            run.push(&key, &payload)?;
        }
        run.finish(level)
    }

    /// Reads the records in a range of keys. Any number of threads can read at once.
    pub fn read(&self, keys: KeyRange) -> io::Result<Merge<'_>> {
        Merge::new(&self.runs, keys, self.buffer_bytes())
    }

    /// Cuts the keys into at most `count` ranges, which hold about equal numbers of bytes.
    pub fn slices(&self, count: u64) -> Vec<KeyRange> {
        let mut samples = Vec::new();
        for run in &self.runs {
            let ends = run.samples.iter().skip(1).map(|(_, at)| *at).chain([run.bytes]);
            samples.extend(run.samples.iter().zip(ends).map(|((key, at), end)| (key, end - at)));
        }
        samples.sort_unstable();
        let (share, mut before, mut starts) = (self.bytes() / count + 1, 0, vec![Bytes::new()]);
        for (key, bytes) in samples {
            if before / share >= starts.len() as u64 && starts.last() != Some(key) {
                starts.push(key.clone());
            }
            before += bytes;
        }
        let ends = starts.iter().skip(1).cloned().map(Some).chain([None]);
        starts.iter().zip(ends).map(|(start, end)| KeyRange { start: start.clone(), end }).collect()
    }
}
