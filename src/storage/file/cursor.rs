//! Movement through the runs of a store file.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::{Block, FileInfo, StoreFile};
use crate::storage::entry;
use crate::storage::read::{Access, Step};

pub struct FileCursor {
    file: Arc<StoreFile>,
    /// `None` when the cursor is off either end of the file.
    position: Option<CursorPosition>,
}

struct CursorPosition {
    partition_number: usize,
    partition: Block,
    block_number: usize,
    block: Block,
    run: usize,
}

impl FileCursor {
    pub fn new(file: Arc<StoreFile>) -> Self {
        Self { file, position: None }
    }

    pub fn info(&self) -> &FileInfo {
        &self.file.info
    }

    /// The row of the current run.
    #[inline]
    pub fn row(&self) -> Option<&[u8]> {
        self.position.as_ref().map(|position| position.block.key(position.run))
    }

    /// The bytes that hold the current run, and where it lies in them.
    #[inline]
    pub fn run(&self) -> Option<(&Arc<[u8]>, Range<usize>)> {
        self.position.as_ref().map(|position| position.block.payload_in_place(position.run))
    }

    /// The value of the current run's one entry, if it is so large that it was left out of the
    /// cached block.
    #[inline]
    pub fn large_value(&self, access: &mut Access) -> Step<Option<Bytes>> {
        let Some(position) = self.position.as_ref().filter(|it| it.block.lacks_value(it.run))
        else {
            return Ok(None);
        };
        self.file.large_value(&position.partition, position.block_number, access).map(Some)
    }

    /// The current run, if its row ends with it and it lacks no value.
    #[inline]
    pub fn last_run(&self) -> Option<&[u8]> {
        let CursorPosition { block, run, .. } = self.position.as_ref()?;
        (!block.continues(*run) && !block.lacks_value(*run)).then(|| block.payload(*run))
    }

    /// Whether the next run is of the same row.
    #[inline]
    pub fn row_continues(&self) -> bool {
        self.position.as_ref().is_some_and(|position| position.block.continues(position.run))
    }

    /// Whether the row has a next run in this block that starts before `qualifier`.
    #[inline]
    pub fn run_ends_before(&self, qualifier: &[u8]) -> bool {
        self.position.as_ref().is_some_and(|CursorPosition { block, run, .. }| {
            block.continues(*run)
                && run + 1 < block.count()
                && entry::first_qualifier(block.payload(run + 1)) < qualifier
        })
    }

    pub fn memory(&self) -> usize {
        self.position.as_ref().map_or(0, |it| it.block.memory() + it.partition.memory())
    }

    /// Goes to the run in which the row's entries from `qualifier` on may begin, or else to the
    /// first run of a later row.
    pub fn seek(&mut self, row: &[u8], qualifier: &[u8], access: &mut Access) -> Step<()> {
        let start =
            self.file.info.range.as_ref().filter(|it| *row < it.start).map(|it| it.start.clone());
        match start {
            Some(start) => self.seek_unclipped(&start, &[], access)?,
            None => self.seek_unclipped(row, qualifier, access)?,
        }
        self.clip();
        Ok(())
    }

    /// Goes off the end if the current row belongs to another region that shares the file.
    #[inline]
    fn clip(&mut self) {
        if let Some(range) = &self.file.info.range
            && self.row().is_some_and(|row| !range.contains(row))
        {
            self.position = None;
        }
    }

    fn seek_unclipped(&mut self, row: &[u8], qualifier: &[u8], access: &mut Access) -> Step<()> {
        let Some(partition) = self.file.top.find_pointer(row, qualifier) else {
            self.position = None;
            return Ok(());
        };
        let choose = |partition: &Block| partition.find_pointer(row, qualifier).unwrap_or(0);
        let position = self.enter(partition, choose, access)?;
        let before = position.block.count_before(row, qualifier, entry::first_qualifier);
        let within_row =
            !qualifier.is_empty() && before > 0 && position.block.key(before - 1) == row;
        position.run = (before - usize::from(within_row)).min(position.block.count() - 1);
        // A shortened key in the index lies between its block and the next.
        if before == position.block.count() && !within_row {
            self.next_run_unclipped(access)?;
        }
        Ok(())
    }

    /// Seeks forward within the current row, and stays on its last run if all of it is before
    /// `qualifier`. A cursor that ran off the end could not be told from one that is done.
    pub fn seek_within_row(
        &mut self,
        row: &[u8],
        qualifier: &[u8],
        access: &mut Access,
    ) -> Step<()> {
        self.seek_unclipped(row, qualifier, access)?;
        if self.row() != Some(row) {
            self.previous_run(access)?;
        }
        Ok(())
    }

    /// Goes back one run. From off the end, that is the last run of the file.
    fn previous_run(&mut self, access: &mut Access) -> Step<()> {
        let last = |block: &Block| block.count() - 1;
        let position = match &mut self.position {
            Some(position) if position.run > 0 => {
                position.run -= 1;
                return Ok(());
            }
            Some(CursorPosition { partition_number: 0, block_number: 0, .. }) => {
                self.position = None;
                return Ok(());
            }
            &mut Some(CursorPosition { partition_number, block_number: 0, .. }) => {
                self.enter(partition_number - 1, last, access)?
            }
            &mut Some(CursorPosition { partition_number, block_number, .. }) => {
                self.enter(partition_number, |_| block_number - 1, access)?
            }
            None => self.enter(last(&self.file.top), last, access)?,
        };
        position.run = last(&position.block);
        Ok(())
    }

    pub fn next_run(&mut self, access: &mut Access) -> Step<()> {
        self.next_run_unclipped(access).map(|()| self.clip())
    }

    #[inline]
    fn next_run_unclipped(&mut self, access: &mut Access) -> Step<()> {
        let Some(position) = &mut self.position else { return Ok(()) };
        let (partition, block) = (position.partition_number, position.block_number);
        if position.run + 1 < position.block.count() {
            position.run += 1;
        } else if block + 1 < position.partition.count() {
            self.enter(partition, |_| block + 1, access)?;
        } else if partition + 1 < self.file.top.count() {
            self.enter(partition + 1, |_| 0, access)?;
        } else {
            self.position = None;
        }
        Ok(())
    }

    /// Goes to the first run of the next row, if the cursor is on any run of `row`.
    pub fn next_row(&mut self, row: &[u8], access: &mut Access) -> Step<()> {
        if self.row() != Some(row) {
            Ok(())
        } else if self.row_continues() {
            self.seek(&[row, &[0]].concat(), &[], access)
        } else {
            self.next_run(access)
        }
    }

    /// From the last run of a row, moves on to each whole row of this block that is before `end`,
    /// for as long as `take` takes them. Gives their bytes.
    #[inline]
    pub fn skim(&mut self, end: Option<&[u8]>, mut take: impl FnMut(&[u8]) -> bool) -> usize {
        let Some(CursorPosition { block, run, .. }) = &mut self.position else { return 0 };
        let clip = self.file.info.range.as_ref().and_then(|range| range.end.as_deref());
        let end = [end, clip].into_iter().flatten().min();
        let (count, mut bytes) =
            (end.map_or(block.count(), |end| block.count_before(end, &[], |_| &[])), 0);
        while *run + 1 < count && !block.continues(*run) && !block.continues(*run + 1) {
            let (held, payload) = block.payload_in_place(*run + 1);
            if block.lacks_value(*run + 1) || !take(&held[payload.clone()]) {
                break;
            }
            (*run, bytes) = (*run + 1, bytes + payload.len());
        }
        bytes
    }

    /// Goes to the first run of the last row before `end`.
    pub fn seek_row_before(&mut self, end: Option<&[u8]>, access: &mut Access) -> Step<()> {
        let last = self.file.info.range.as_ref().and_then(|range| range.end.clone());
        match [end, last.as_deref()].into_iter().flatten().min() {
            Some(end) if !self.is_at_start_of(end) => self.seek_unclipped(end, &[], access)?,
            Some(_) => {}
            None => self.position = None,
        }
        self.previous_run(access)?;
        self.clip();
        if let Some(position) = &self.position
            && (position.run == 0 || position.block.continues(position.run - 1))
        {
            let row = position.block.key(position.run).to_vec();
            self.seek(&row, &[], access)?;
        }
        Ok(())
    }

    /// Goes back to the first run of `row`, if the cursor is on any.
    pub fn rewind(&mut self, row: &[u8], access: &mut Access) -> Step<()> {
        if self.row() != Some(row) || self.is_at_start_of(row) {
            return Ok(());
        }
        self.seek(row, &[], access)
    }

    fn is_at_start_of(&self, row: &[u8]) -> bool {
        self.row() == Some(row)
            && self
                .position
                .as_ref()
                .is_some_and(|it| it.run > 0 && !it.block.continues(it.run - 1))
    }

    /// Goes to the first run of a block, loading only what differs from the current position.
    fn enter(
        &mut self,
        partition_number: usize,
        choose_block: impl FnOnce(&Block) -> usize,
        access: &mut Access,
    ) -> Step<&mut CursorPosition> {
        let (partition, loaded) = match self.position.take() {
            Some(position) if position.partition_number == partition_number => {
                (position.partition, Some((position.block_number, position.block)))
            }
            _ => (self.file.partition(partition_number, access)?, None),
        };
        let block_number = choose_block(&partition);
        let block = match loaded {
            Some((number, block)) if number == block_number => block,
            _ => {
                access.count_block();
                self.file.block(&partition, block_number, false, access)?
            }
        };
        Ok(self.position.insert(CursorPosition {
            partition_number,
            partition,
            block_number,
            block,
            run: 0,
        }))
    }
}
