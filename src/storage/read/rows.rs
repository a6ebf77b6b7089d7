//! Finds the next row among the sources of several families.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Access, Merge, Step};
use crate::model::KeyRange;
use crate::model::ids::FamilyId;
use crate::storage::file::{FileCursor, Missing, StoreFile};
use crate::storage::memstore::{Memstore, MemstoreCursor, RowKey, RowState};

/// Finding a row counts as this many bytes of work, even if none of the row is read.
const ROW_COST: usize = 64;

pub struct RowMerge {
    /// The current row. Empty before the first.
    pub key: RowKey,
    pub families: SmallVec<[(FamilyId, Merge); 1]>,
    pub access: Access,
    /// The current row in each source that is in memory, taken once for all families.
    in_memory: SmallVec<[RowState; 2]>,
    /// `None` if there is no further row to look for.
    scan: Option<Box<ScanState>>,
}

struct ScanState {
    memstores: Vec<MemstoreCursor>,
    range: KeyRange,
    reverse: bool,
    /// Whether the range has been narrowed since the last row.
    must_seek: bool,
}

impl RowMerge {
    /// Starts at one row, for a get. `in_memory` has the row's states in memory, newest first.
    pub fn at_row(key: &[u8], in_memory: SmallVec<[RowState; 2]>, access: Access) -> Self {
        let key = RowKey::from_slice(key);
        Self { key, families: SmallVec::new(), access, in_memory, scan: None }
    }

    /// Starts before the first row of a range.
    pub fn scan(
        memstores: &[Arc<Memstore>],
        range: KeyRange,
        reverse: bool,
        access: Access,
    ) -> Self {
        let cursor = |it: &Arc<Memstore>| MemstoreCursor::new(it.clone(), range.clone(), reverse);
        let in_memory = memstores.iter().map(|_| RowState::default()).collect();
        let scan = ScanState {
            memstores: memstores.iter().map(cursor).collect(),
            range,
            reverse,
            must_seek: false,
        };
        Self { scan: Some(Box::new(scan)), ..Self::at_row(&[], in_memory, access) }
    }

    /// Reads this family too. For a single row, `columns` lets Bloom filters rule files out.
    pub fn add_family(
        &mut self,
        id: FamilyId,
        files: &[Arc<StoreFile>],
        columns: &[RowKey],
    ) -> Step<()> {
        let access = &mut self.access;
        let mut merge = Merge::new(self.in_memory.len());
        // A file that is left out cannot fail the read if it is damaged.
        let is_needed = |file: &&Arc<StoreFile>| match &self.scan {
            Some(scan) => !scan.range.is_empty() && file.info.may_overlap(&scan.range),
            None => file.info.keys.contains(&self.key),
        };
        Missing::gather(files.iter().filter(is_needed), |file| {
            let Some(ScanState { range, reverse, .. }) = self.scan.as_deref() else {
                if let Some(cursor) = file.find(&self.key, columns, access)? {
                    merge.add_file(cursor);
                }
                return Ok(());
            };
            let mut cursor = FileCursor::new(file.clone());
            match reverse {
                false => cursor.seek(&range.start, &[], access)?,
                true => cursor.seek_row_before(range.end.as_deref(), access)?,
            }
            merge.add_file(cursor);
            Ok(())
        })?;
        self.families.push((id, merge));
        Ok(())
    }

    /// Moves to the next row that any source has in these families, whether or not anything in it
    /// shows. A row of only other families must not be counted, named or filtered: its reader may
    /// have no right to know of it.
    pub fn next_row(&mut self) -> Step<bool> {
        while self.next_key()? {
            let (key, in_memory) = (&self.key[..], &self.in_memory);
            let has_row = |(id, merge): &mut (FamilyId, Merge)| {
                in_memory.iter().any(|state| state.family(*id).is_some())
                    || merge.files().any(|cursor| cursor.row() == Some(key))
            };
            if in_memory.iter().all(RowState::is_empty) || self.families.iter_mut().any(has_row) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn next_key(&mut self) -> Step<bool> {
        let Some(scan) = self.scan.as_deref_mut() else { return Ok(false) };
        let (must_seek, end) = (std::mem::take(&mut scan.must_seek), scan.range.end.as_deref());
        let mut next: Option<&[u8]> = None;
        let mut consider = |key| {
            if let Some(key) = key
                && next.is_none_or(|next| if scan.reverse { key > next } else { key < next })
            {
                next = Some(key);
            }
        };
        for cursor in self.families.iter_mut().flat_map(|(_, merge)| merge.files()) {
            match cursor.row() {
                _ if self.key.is_empty() => {}
                Some(row) if must_seek && !scan.reverse && *row < scan.range.start => {
                    cursor.seek(&scan.range.start, &[], &mut self.access)?;
                }
                Some(row) if must_seek && scan.reverse && end.is_some_and(|end| row >= end) => {
                    cursor.seek_row_before(end, &mut self.access)?;
                }
                Some(row) if scan.reverse && *row >= *self.key => {
                    cursor.seek_row_before(Some(&self.key), &mut self.access)?;
                }
                _ if scan.reverse => {}
                _ => cursor.next_row(&self.key, &mut self.access)?,
            }
            consider(FileCursor::row(cursor));
        }
        scan.memstores.iter_mut().for_each(|cursor| consider(cursor.peek()));

        let Some(next) = next.filter(|key| scan.range.contains(key)) else {
            self.scan = None;
            return Ok(false);
        };
        self.access.spend(ROW_COST)?;
        self.key.clear();
        self.key.extend_from_slice(next);
        for (state, cursor) in self.in_memory.iter_mut().zip(&mut scan.memstores) {
            *state = cursor.take(&self.key).unwrap_or_default();
        }
        Ok(true)
    }

    /// Passes over the next rows that only the current row's file has, as [`FileCursor::skim`]
    /// does. The last one becomes the current row, and cannot be read again.
    #[inline]
    pub fn skim(&mut self, take: impl FnMut(&[u8]) -> bool) -> Step<()> {
        let scan = self.scan.as_deref_mut().filter(|scan| !scan.reverse && !scan.must_seek);
        let (Some(scan), [(_, merge)]) = (scan, &mut self.families[..]) else { return Ok(()) };
        let mut cursors: SmallVec<[_; 8]> = merge.files().collect();
        let Some(at) = cursors.iter().position(|it| it.row() == Some(&self.key)) else {
            return Ok(());
        };
        let cursor = cursors.swap_remove(at);
        let others =
            cursors.iter().map(|it| it.row()).chain(scan.memstores.iter_mut().map(|it| it.peek()));
        let bytes = cursor.skim(others.chain([scan.range.end.as_deref()]).flatten().min(), take);
        if let Some(key) = cursor.row().filter(|_| bytes > 0) {
            self.key.clear();
            self.key.extend_from_slice(key);
        }
        self.access.spend(bytes)
    }

    /// Makes the scan go on within this range, which must lie past the current row.
    pub fn seek(&mut self, range: &KeyRange) {
        if let Some(scan) = &mut self.scan {
            (scan.range, scan.must_seek) = (scan.range.intersect(range), true);
            scan.memstores.iter_mut().for_each(|cursor| cursor.narrow(&scan.range));
        }
        self.scan.take_if(|scan| scan.range.is_empty());
    }

    /// Moves the files back to the start of the current row, so that its families can be started
    /// again.
    pub fn rewind_row(&mut self) -> Step<()> {
        let mut cursors = self.families.iter_mut().flat_map(|(_, merge)| merge.files());
        cursors.try_for_each(|cursor| cursor.rewind(&self.key, &mut self.access))
    }

    /// The run that each source has for one family of the current row, newest first, unless any has
    /// several. The family must not have been started.
    #[inline]
    pub fn only_runs(&mut self, index: usize) -> Option<SmallVec<[&[u8]; 4]>> {
        let ((id, merge), mut runs) = (&mut self.families[index], SmallVec::new());
        for tree in self.in_memory.iter().filter_map(|state| state.family(*id)) {
            runs.push(tree.only_run()?);
        }
        for cursor in merge.files().filter(|cursor| cursor.row() == Some(&self.key)) {
            runs.push(cursor.last_run()?);
        }
        Some(runs)
    }

    /// An upper bound on the number of puts that all sources have in the current column of one
    /// family.
    pub fn most_stored_versions(&self, index: usize) -> u64 {
        let (id, merge) = &self.families[index];
        let trees = self.in_memory.iter().filter_map(|state| state.family(*id));
        trees.map(|tree| tree.puts_in(merge.column())).sum::<u64>() + merge.most_stored_versions()
    }

    /// Starts on one family of the current row.
    pub fn start_family(&mut self, index: usize) -> Step<()> {
        let (id, merge) = &mut self.families[index];
        let trees = self.in_memory.iter().map(|state| state.family(*id));
        merge.start_row(&self.key, trees, &mut self.access)
    }

    /// Lets go of all but the current row, and gives the memory of the blocks that it still holds.
    pub fn keep_only_this_row(&mut self) -> usize {
        self.scan = None;
        let files = self.families.iter_mut().flat_map(|(_, merge)| merge.files());
        files.map(|cursor| cursor.memory()).sum()
    }

    /// The memory of the current row in memstores.
    pub fn unflushed_memory(&self) -> usize {
        self.in_memory.iter().map(RowState::memory).sum()
    }
}
