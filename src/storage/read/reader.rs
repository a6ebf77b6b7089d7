//! The cells that a query asks for, among those that `VERSIONS`, `TTL` and `MIN_VERSIONS` keep.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use super::fast_path::{Visibility, newest_puts};
use super::source_cursor::RUN_COST;
use super::{Access, RowMerge, Step, View};
use crate::filter::eval::{CellPosition, SeekHint};
use crate::model::spec::TableSpec;
use crate::model::{Cell, KeyRange, Query, Result, TimeRange, Timestamp};
use crate::storage::entry::{self, Kind, precedes};
use crate::storage::file::Missing;
use crate::storage::memstore::{RowKey, RowState};

/// A [`Query`] resolved against a table.
pub struct Selection {
    /// Each family's index in the table and its sorted columns, where none means all.
    families: SmallVec<[(usize, Vec<RowKey>); 1]>,
    time: TimeRange,
    versions: u32,
    /// Whether versions past their own TTL are given too.
    with_expired: bool,
}

impl Selection {
    pub fn new(query: &Query, table: &TableSpec) -> Result<Self> {
        query.validate()?;
        let mut named = Vec::new();
        for (family, qualifier) in query.columns() {
            named.push((table.family_index(family)?, qualifier));
        }
        // A whole family sorts before its columns, and makes them redundant.
        named.sort_unstable();
        named.dedup();
        let columns_of = |family: &[(usize, Option<&[u8]>)]| {
            let columns = family.iter().map_while(|(_, column)| column.map(RowKey::from_slice));
            (family[0].0, columns.collect())
        };
        let families = if named.is_empty() {
            (0..table.families.len()).map(|index| (index, Vec::new())).collect()
        } else {
            named.chunk_by(|one, other| one.0 == other.0).map(columns_of).collect()
        };
        Ok(Self { families, time: query.time, versions: query.versions, with_expired: false })
    }

    pub fn of_all_versions(self) -> Self {
        Self { versions: u32::MAX, ..self }
    }

    /// Up to `versions` versions of one column, or of each column of the family.
    pub fn of_family(family: usize, column: Option<&[u8]>, versions: u32) -> Self {
        let columns = column.map(RowKey::from_slice).into_iter().collect();
        let time = TimeRange { start: 0, end: Timestamp::MAX };
        Self {
            families: SmallVec::from_buf([(family, columns)]),
            time,
            versions,
            with_expired: false,
        }
    }

    pub fn with_expired(self) -> Self {
        Self { with_expired: true, ..self }
    }
}

pub struct Reader {
    rows: RowMerge,
    table: Arc<TableSpec>,
    selection: Selection,
    now: Timestamp,
    at: RowPosition,
}

/// How far the current row has been read.
#[derive(Default)]
struct RowPosition {
    family: usize,
    family_started: bool,
    family_skipped: bool,
    /// The number of the current column within the row, from 1.
    column: u64,
    /// Columns before this are skipped.
    from: Option<Bytes>,
    timestamp: Timestamp,
    /// Versions older than this are past the family's TTL.
    expiry: Timestamp,
    /// The first of the family's selected columns that is still to come.
    wanted: usize,
    in_column: bool,
    versions_seen: u32,
    versions_given: u32,
}

impl Reader {
    /// Reads one row. `unpublished` are its states that are newer than the view, newest first.
    pub fn row(
        view: &View,
        key: &[u8],
        unpublished: &[RowState],
        selection: Selection,
        now: Timestamp,
        access: Access,
    ) -> Step<Self> {
        let published = view.memstores.iter().filter_map(|memstore| memstore.row(key));
        let in_memory = unpublished.iter().cloned().chain(published).collect();
        Self::new(view, RowMerge::at_row(key, in_memory, access), selection, now)
    }

    /// Reads a range, a row after each call of [`Self::next_row`].
    pub fn scan(
        view: &View,
        range: &KeyRange,
        reverse: bool,
        selection: Selection,
        now: Timestamp,
        access: Access,
    ) -> Step<Self> {
        let range = range.intersect(&view.region.range);
        Self::new(view, RowMerge::scan(&view.memstores, range, reverse, access), selection, now)
    }

    fn new(view: &View, mut rows: RowMerge, selection: Selection, now: Timestamp) -> Step<Self> {
        let table = view.region.table.clone();
        Missing::gather(&selection.families, |(index, columns)| {
            rows.add_family(table.families[*index].id, &view.files[*index], columns)
        })?;
        Ok(Self { rows, table, selection, now, at: RowPosition::default() })
    }

    /// Moves to the next row, which may turn out to have no cells.
    pub fn next_row(&mut self) -> Step<bool> {
        self.at = RowPosition::default();
        self.rows.next_row()
    }

    /// Offers the first cell of each of the next rows that need no merging, until one is not taken.
    /// Within one source, no tombstone hides anything. [`Self::next_row`] goes on from there.
    #[inline]
    pub fn skim(&mut self, mut take: impl FnMut(Cell<'_>) -> bool) -> Step<()> {
        let [(index, columns)] = &self.selection.families[..] else { return Ok(()) };
        let (family, wanted) = (&self.table.families[*index], columns.first());
        let visibility = Visibility::of(
            family,
            self.rows.families[0].1.former_expiry(),
            self.selection.time,
            self.now,
        );
        self.rows.skim(|run| {
            let mut entries = entry::entries(run);
            let first =
                entries.find(|it| wanted.is_none_or(|wanted| !precedes(it.qualifier, wanted)));
            match first.filter(|it| wanted.is_none_or(|wanted| !precedes(wanted, it.qualifier))) {
                None => columns.len() == 1,
                Some(entry) => visibility.cell(entry).is_some_and(&mut take),
            }
        })
    }

    /// Appends the whole of the current row in one go, if it takes at most `most_bytes` and all
    /// that shows is the newest put of each column. Otherwise it changes nothing, and says so.
    #[inline]
    pub fn copy_row(&mut self, out: &mut Vec<u8>, most_bytes: usize) -> Step<bool> {
        let start = out.len();
        let is_unread = self.at.family == 0 && !self.at.family_started;
        let work = is_unread.then(|| self.copy_runs(out, most_bytes)).flatten();
        let Some(work) = work.filter(|_| out.len() - start <= most_bytes) else {
            out.truncate(start);
            return Ok(false);
        };
        self.at.family = self.selection.families.len();
        self.rows.access.spend(work).map(|()| true)
    }

    /// Copies the row by the fast path, and gives the bytes of work. `None` if the row needs the
    /// general merge.
    #[inline]
    fn copy_runs(&mut self, out: &mut Vec<u8>, most_bytes: usize) -> Option<usize> {
        let (time, mut work) = (self.selection.time, 0);
        for (selected, (index, columns)) in self.selection.families.iter().enumerate() {
            if !columns.is_empty() {
                return None;
            }
            let former_expiry = self.rows.families[selected].1.former_expiry();
            let (family, runs) = (&self.table.families[*index], self.rows.only_runs(selected)?);
            let bytes = runs.iter().map(|run| run.len()).sum::<usize>();
            work += bytes + runs.len() * RUN_COST;
            if work > most_bytes {
                return None;
            }
            // A cell is larger than its entry by its family and timestamp.
            out.reserve(bytes + bytes / 2);
            let visibility = Visibility::of(family, former_expiry, time, self.now);
            let copy = |entry| visibility.cell(entry).map(|cell| cell.write(out)).is_some();
            let wants_older = self.selection.versions.min(family.schema.max_versions()) > 1;
            if !newest_puts(&runs, wants_older, copy) {
                return None;
            }
        }
        Some(work)
    }

    /// Makes the scan go on within this range, which must lie past the current row.
    pub fn seek(&mut self, range: &KeyRange) {
        self.rows.seek(range);
    }

    /// Goes back to before the first cell of the row. Writes made since the row was found stay
    /// unseen.
    pub fn restart_row(&mut self) -> Step<()> {
        self.at = RowPosition::default();
        self.rows.rewind_row()
    }

    /// The newest selected value of one column. The row must be restarted after this.
    pub fn look_up(&mut self, family: &[u8], qualifier: &Bytes) -> Step<Option<&[u8]>> {
        let is_named =
            |(index, _): &(usize, _)| self.table.families[*index].schema.name.as_bytes() == family;
        let Some(family) = self.selection.families.iter().position(is_named) else {
            return Ok(None);
        };
        if self.at.family_started || self.at.family > 0 {
            self.restart_row()?;
        }
        self.at = RowPosition { family, from: Some(qualifier.clone()), ..RowPosition::default() };
        let is_found =
            self.advance()? && self.at.family == family && self.cell().qualifier == qualifier;
        Ok(is_found.then(|| self.cell().value))
    }

    pub fn key(&self) -> &[u8] {
        &self.rows.key
    }

    /// The indexes in the table of the families that it reads.
    pub fn families(&self) -> impl Iterator<Item = usize> {
        self.selection.families.iter().map(|(index, _)| *index)
    }

    pub fn access(&mut self) -> &mut Access {
        &mut self.rows.access
    }

    /// Lets go of all but the current row, and gives the memory that it still holds in blocks and
    /// in memstores.
    pub fn keep_only_this_row(&mut self) -> (usize, usize) {
        (self.rows.keep_only_this_row(), self.rows.unflushed_memory())
    }

    #[inline]
    pub fn next_cell(&mut self) -> Step<Option<Cell<'_>>> {
        Ok(self.advance()?.then(|| self.cell()))
    }

    /// The cell that [`Self::advance`] last found.
    #[inline]
    pub fn cell(&self) -> Cell<'_> {
        let family = &self.table.families[self.selection.families[self.at.family].0].schema.name;
        let (merge, timestamp) = (&self.rows.families[self.at.family].1, self.at.timestamp);
        Cell { family, qualifier: merge.column(), timestamp, value: merge.value() }
    }

    #[inline]
    pub fn place(&self) -> CellPosition {
        CellPosition { family: self.at.family, column: self.at.column }
    }

    /// How many versions of its column are newer than the current cell, and that cell's own TTL.
    pub fn rank_and_ttl(&self) -> (u32, Option<u64>) {
        (self.at.versions_seen - 1, self.rows.families[self.at.family].1.ttl())
    }

    /// An upper bound on the number of puts that all sources have in the current cell's column,
    /// hidden ones too.
    pub fn most_stored_versions(&self) -> u64 {
        self.rows.most_stored_versions(self.at.family)
    }

    /// Makes the next [`Self::advance`] skip ahead as a filter has asked.
    #[inline]
    pub fn skip(&mut self, to: SeekHint) {
        match to {
            SeekHint::NextCell => return,
            SeekHint::NextColumn => {}
            SeekHint::Qualifier(qualifier) => self.at.from = Some(qualifier),
            SeekHint::NextFamily => self.at.family_skipped = true,
        }
        self.at.in_column = false;
    }

    /// Moves to the next cell of the row, if there is one.
    #[inline]
    pub fn advance(&mut self) -> Step<bool> {
        let (at, time) = (&mut self.at, self.selection.time);
        while let Some((index, columns)) = self.selection.families.get(at.family) {
            let family = &self.table.families[*index];
            if !std::mem::replace(&mut at.family_started, true) {
                at.expiry = family.expiry(self.now);
                self.rows.start_family(at.family)?;
            }
            let RowMerge { key, families, access, .. } = &mut self.rows;
            let (key, merge) = (&key[..], &mut families[at.family].1);

            while !at.family_skipped {
                while at.in_column {
                    let timestamp = match merge.next_version(key, access)? {
                        Some((Kind::Put, timestamp)) => timestamp,
                        Some(_) => {
                            access.count_tombstone();
                            continue;
                        }
                        None => break,
                    };
                    // Versions are counted before the time range, or an evicted one would show.
                    at.versions_seen += 1;
                    let protected = at.versions_seen <= family.schema.min_versions;
                    if timestamp < at.expiry && !protected {
                        access.count_tombstone();
                        break;
                    } else if timestamp < time.start {
                        break;
                    }
                    at.in_column = at.versions_seen < family.schema.max_versions();
                    let is_hidden = !self.selection.with_expired
                        && entry::has_expired(timestamp, merge.ttl(), self.now);
                    if is_hidden {
                        access.count_tombstone();
                    } else if timestamp < time.end {
                        at.versions_given += 1;
                        at.in_column &= at.versions_given < self.selection.versions;
                        at.timestamp = timestamp;
                        return Ok(true);
                    }
                }

                let least = at.from.take();
                let least = least.as_deref().unwrap_or_default();
                if !least.is_empty() {
                    at.wanted += columns[at.wanted..].partition_point(|column| column[..] < *least);
                }
                let from = match columns.get(at.wanted) {
                    Some(column) => &column[..],
                    None if columns.is_empty() => least,
                    None => break,
                };
                if !merge.next_column(key, from, access)? {
                    break;
                }
                (at.in_column, at.versions_seen, at.versions_given) = (true, 0, 0);
                at.column += 1;
                if !columns.is_empty() {
                    let found =
                        columns[at.wanted..].binary_search_by(|it| it[..].cmp(merge.column()));
                    at.in_column = found.is_ok();
                    at.wanted += found.map_or_else(|next| next, |this| this + 1);
                }
            }
            *at =
                RowPosition { family: at.family + 1, column: at.column, ..RowPosition::default() };
        }
        Ok(false)
    }
}
