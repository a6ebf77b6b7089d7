//! Merges the sources of one family within one row, and applies their tombstones.

use bytes::Bytes;
use smallvec::SmallVec;

use super::retention::Ranks;
use super::source_cursor::{RunCursor, SourceCursor};
use super::{Access, Step};
use crate::model::Timestamp;
use crate::storage::entry::Kind;
use crate::storage::file::FileCursor;
use crate::storage::memstore::{RowKey, Tree, TreeCursor};

/// Indexes into [`Merge::sources`], in order.
type SourceSet = SmallVec<[u32; 8]>;

/// Goes through a row by [`Self::start_row`], then [`Self::next_column`] for each column, and
/// [`Self::next_version`] for each version of that.
#[derive(Default)]
pub struct Merge {
    /// Newest first, so the sources in memory come before the files.
    sources: Vec<SourceCursor>,
    /// The sources that have the current row.
    in_row: SourceSet,
    /// The sources whose head is in the current column.
    in_column: SourceSet,
    column: RowKey,
    /// The timestamp last given out, and the index of the source that it came from.
    version: Option<(Timestamp, usize)>,
    /// The value of that version, if it is too large to be kept in its block. Only one is in memory
    /// at a time.
    large_value: Option<Bytes>,
    family_tombstone: Option<Timestamp>,
    column_tombstone: Option<Timestamp>,
    /// The latest expiry that any file remembers from a former TTL. `None` if none was altered.
    former_expiry: Option<Timestamp>,
    ranks: Ranks,
}

impl Merge {
    pub fn new(memory_sources: usize) -> Self {
        let source = |_| SourceCursor::new(RunCursor::Memory(TreeCursor::default()));
        Self { sources: (0..memory_sources).map(source).collect(), ..Self::default() }
    }

    /// Adds a file that is older than every source so far.
    pub fn add_file(&mut self, cursor: FileCursor) {
        let expiries = cursor.info().former_retention.iter().map(|former| former.expiry);
        self.former_expiry = self.former_expiry.max(expiries.max());
        self.sources.push(SourceCursor::new(RunCursor::File(cursor)));
    }

    /// Versions older than this may have expired under a former TTL.
    #[inline]
    pub fn former_expiry(&self) -> Timestamp {
        self.former_expiry.unwrap_or(0)
    }

    /// An upper bound on the number of puts that the files have in the current column.
    pub fn most_stored_versions(&self) -> u64 {
        let sources = self.in_row.iter().map(|index| &self.sources[*index as usize]);
        let versions = sources.map(|source| match &source.runs {
            RunCursor::File(cursor) => cursor.info().deepest_column.unwrap_or(cursor.info().puts),
            RunCursor::Memory(_) => 0,
        });
        versions.sum()
    }

    pub fn files(&mut self) -> impl Iterator<Item = &mut FileCursor> {
        self.sources.iter_mut().filter_map(|source| match &mut source.runs {
            RunCursor::File(cursor) => Some(cursor),
            RunCursor::Memory(_) => None,
        })
    }

    /// Starts on a row. `trees` has an item for each source in memory. A file takes part if its
    /// cursor is at the row.
    pub fn start_row<'a>(
        &mut self,
        row: &[u8],
        mut trees: impl Iterator<Item = Option<&'a Tree>>,
        access: &mut Access,
    ) -> Step<()> {
        self.in_row.clear();
        self.in_column.clear();
        self.family_tombstone = None;
        for (index, source) in self.sources.iter_mut().enumerate() {
            match trees.next() {
                Some(Some(tree)) => source.start_tree(tree, access)?,
                Some(None) => continue,
                None => source.start_file(row, access)?,
            }
            let Some(head) = &source.head else { continue };
            self.in_row.push(index as u32);
            source.family_tombstone =
                (head.kind == Kind::FamilyTombstone).then_some(head.timestamp);
            if source.family_tombstone.is_some() {
                self.family_tombstone = self.family_tombstone.max(source.family_tombstone);
                access.count_tombstone();
                source.step(row, access)?;
            }
        }
        Ok(())
    }

    /// Moves to the next column that any source has, skipping those before `from`.
    #[inline]
    pub fn next_column(&mut self, row: &[u8], from: &[u8], access: &mut Access) -> Step<bool> {
        self.large_value = None;
        for &index in &self.in_column {
            let source = &mut self.sources[index as usize];
            source.step(row, access)?;
            if source.qualifier() == Some(&self.column) {
                self.column.push(0);
                source.seek(row, &self.column, access)?;
                self.column.pop();
            }
        }
        self.in_column.clear();
        (self.version, self.column_tombstone) = (None, None);
        self.ranks.clear();

        if !from.is_empty() {
            for &index in &self.in_row {
                self.sources[index as usize].seek(row, from, access)?;
            }
        }
        let qualifiers = self.in_row.iter().filter_map(|&at| self.sources[at as usize].qualifier());
        let Some(least) = qualifiers.min() else { return Ok(false) };
        self.column.clear();
        self.column.extend_from_slice(least);

        let alone = self.in_row.len() == 1;
        let mut hidden_up_to = None;
        for &index in &self.in_row {
            let source = &mut self.sources[index as usize];
            source.hidden_up_to = hidden_up_to;
            hidden_up_to = hidden_up_to.max(source.family_tombstone);
            if !alone && source.qualifier() != Some(&self.column) {
                continue;
            }
            if let Some(head) = source.head.as_ref().filter(|it| it.kind == Kind::ColumnTombstone) {
                hidden_up_to = hidden_up_to.max(Some(head.timestamp));
                self.column_tombstone = self.column_tombstone.max(Some(head.timestamp));
                access.count_tombstone();
                source.step(row, access)?;
                if source.qualifier() != Some(&self.column) {
                    continue;
                }
            }
            self.in_column.push(index);
        }
        Ok(true)
    }

    /// Moves to the next older put or version tombstone of the column that nothing hides.
    #[inline]
    pub fn next_version(
        &mut self,
        row: &[u8],
        access: &mut Access,
    ) -> Step<Option<(Kind, Timestamp)>> {
        self.large_value = None;
        let mut found = self.next_stored_version(row, access)?;
        while self.former_expiry.is_some()
            && found.is_some_and(|(_, at)| !self.survived_alterations(at))
        {
            found = self.next_stored_version(row, access)?;
        }
        if let Some((_, source)) = self.version
            && let RunCursor::File(cursor) = &self.sources[source].runs
        {
            self.large_value = cursor.large_value(access)?;
        }
        Ok(found)
    }

    /// Whether the newest entry at this timestamp was kept by every alteration that it has seen. An
    /// older put at the same timestamp counts for the alterations before it was replaced.
    #[cold]
    fn survived_alterations(&mut self, timestamp: Timestamp) -> bool {
        let (mut replaced_after, mut newest_survived) = (0, None);
        for &index in &self.in_column {
            let source = &mut self.sources[index as usize];
            let head = source.head.as_ref().filter(|it| it.timestamp == timestamp);
            let Some(head) = head.filter(|_| Some(timestamp) > source.hidden_up_to) else {
                continue;
            };
            let former = source.former_retention();
            let survived =
                head.kind != Kind::Put || self.ranks.count(former, replaced_after, timestamp);
            replaced_after = former.len();
            newest_survived.get_or_insert(survived);
            if !survived {
                // The older versions in this source were dropped with it.
                source.hidden_up_to = Some(timestamp);
            }
        }
        newest_survived.unwrap_or(true)
    }

    #[inline]
    fn next_stored_version(
        &mut self,
        row: &[u8],
        access: &mut Access,
    ) -> Step<Option<(Kind, Timestamp)>> {
        if let Some((given, _)) = self.version.take() {
            let mut at = 0;
            while let Some(&index) = self.in_column.get(at) {
                let source = &mut self.sources[index as usize];
                if source.head.as_ref().is_some_and(|head| head.timestamp == given) {
                    source.step(row, access)?;
                    if source.qualifier() != Some(&self.column) {
                        self.in_column.remove(at);
                        continue;
                    }
                }
                at += 1;
            }
        }
        let mut found = None;
        for &index in &self.in_column {
            let source = &self.sources[index as usize];
            // At a tie the newer source, which came first, wins.
            let to_beat = source.hidden_up_to.max(found.map(|(_, timestamp)| timestamp));
            if let Some(head) = source.head.as_ref().filter(|head| Some(head.timestamp) > to_beat) {
                found = Some((head.kind, head.timestamp));
                self.version = Some((head.timestamp, index as usize));
            }
        }
        Ok(found)
    }

    #[inline]
    pub fn column(&self) -> &[u8] {
        &self.column
    }

    /// The value of the current version.
    #[inline]
    pub fn value(&self) -> &[u8] {
        let in_source = || self.version.map_or(&[][..], |(_, source)| self.sources[source].value());
        self.large_value.as_deref().unwrap_or_else(in_source)
    }

    /// The TTL of the current version, if it has one of its own.
    #[inline]
    pub fn ttl(&self) -> Option<u64> {
        self.sources[self.version?.1].head.as_ref()?.ttl
    }

    /// The timestamp up to which the row's family tombstones hide sources older than these.
    pub fn family_tombstone(&self) -> Option<Timestamp> {
        self.family_tombstone
    }

    /// The timestamp up to which the column's tombstones hide sources older than these.
    pub fn column_tombstone(&self) -> Option<Timestamp> {
        self.column_tombstone
    }
}
