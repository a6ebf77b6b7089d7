//! Merges the sources of one family within one row, and applies their tombstones.

use bytes::Bytes;
use smallvec::SmallVec;

use super::lane::{Lane, Source};
use super::retention::Ranks;
use super::{Access, Step};
use crate::model::Timestamp;
use crate::storage::entry::Kind;
use crate::storage::file::FileCursor;
use crate::storage::memstore::{RowKey, Tree, TreeCursor};

type LaneSet = SmallVec<[u32; 8]>;

#[derive(Default)]
pub struct Merge {
    /// Newest first, so those in memory come before those of files.
    lanes: Vec<Lane>,
    in_row: LaneSet,
    /// The lanes whose head is in the current column.
    in_column: LaneSet,
    column: RowKey,
    /// The timestamp last given out, and the lane that it came from.
    version: Option<(Timestamp, usize)>,
    /// The value of that version, if its lane does not hold it. Only one is in memory at a time.
    large_value: Option<Bytes>,
    family_tombstone: Option<Timestamp>,
    column_tombstone: Option<Timestamp>,
    /// The latest expiry that any file remembers from a former TTL. `None` if none was altered.
    former_expiry: Option<Timestamp>,
    ranks: Ranks,
}

impl Merge {
    pub fn new(memory_sources: usize) -> Self {
        let lane = |_| Lane::new(Source::Memory(TreeCursor::default()));
        Self { lanes: (0..memory_sources).map(lane).collect(), ..Self::default() }
    }

    /// Adds a file that is older than every source so far.
    pub fn add_file(&mut self, cursor: FileCursor) {
        let expiries = cursor.info().former_retention.iter().map(|former| former.expiry);
        self.former_expiry = self.former_expiry.max(expiries.max());
        self.lanes.push(Lane::new(Source::File(cursor)));
    }

    /// Versions older than this may have expired under a former TTL.
    #[inline]
    pub fn former_expiry(&self) -> Timestamp {
        self.former_expiry.unwrap_or(0)
    }

    /// At least as many as the files have puts in the current column.
    pub fn most_stored_versions(&self) -> u64 {
        let lanes = self.in_row.iter().map(|index| &self.lanes[*index as usize]);
        let versions = lanes.map(|lane| match &lane.source {
            Source::File(cursor) => cursor.info().deepest_column.unwrap_or(cursor.info().puts),
            Source::Memory(_) => 0,
        });
        versions.sum()
    }

    pub fn files(&mut self) -> impl Iterator<Item = &mut FileCursor> {
        self.lanes.iter_mut().filter_map(|lane| match &mut lane.source {
            Source::File(cursor) => Some(cursor),
            Source::Memory(_) => None,
        })
    }

    /// `trees` has an item for each source in memory. Files take part if they are at the row.
    pub fn start_row<'a>(
        &mut self,
        row: &[u8],
        mut trees: impl Iterator<Item = Option<&'a Tree>>,
        access: &mut Access,
    ) -> Step<()> {
        self.in_row.clear();
        self.in_column.clear();
        self.family_tombstone = None;
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            match trees.next() {
                Some(Some(tree)) => lane.start_tree(tree, access)?,
                Some(None) => continue,
                None => lane.start_file(row, access)?,
            }
            let Some(head) = &lane.head else { continue };
            self.in_row.push(index as u32);
            lane.family_tombstone = (head.kind == Kind::FamilyTombstone).then_some(head.timestamp);
            if lane.family_tombstone.is_some() {
                self.family_tombstone = self.family_tombstone.max(lane.family_tombstone);
                access.count_tombstone();
                lane.step(row, access)?;
            }
        }
        Ok(())
    }

    /// Moves to the next column that any source has, skipping those before `from`.
    #[inline]
    pub fn next_column(&mut self, row: &[u8], from: &[u8], access: &mut Access) -> Step<bool> {
        self.large_value = None;
        for &index in &self.in_column {
            let lane = &mut self.lanes[index as usize];
            lane.step(row, access)?;
            if lane.qualifier() == Some(&self.column) {
                self.column.push(0);
                lane.seek(row, &self.column, access)?;
                self.column.pop();
            }
        }
        self.in_column.clear();
        (self.version, self.column_tombstone) = (None, None);
        self.ranks.clear();

        if !from.is_empty() {
            for &index in &self.in_row {
                self.lanes[index as usize].seek(row, from, access)?;
            }
        }
        let qualifiers = self.in_row.iter().filter_map(|&at| self.lanes[at as usize].qualifier());
        let Some(least) = qualifiers.min() else { return Ok(false) };
        self.column.clear();
        self.column.extend_from_slice(least);

        let alone = self.in_row.len() == 1;
        let mut hidden_up_to = None;
        for &index in &self.in_row {
            let lane = &mut self.lanes[index as usize];
            lane.hidden_up_to = hidden_up_to;
            hidden_up_to = hidden_up_to.max(lane.family_tombstone);
            if !alone && lane.qualifier() != Some(&self.column) {
                continue;
            }
            if let Some(head) = lane.head.as_ref().filter(|it| it.kind == Kind::ColumnTombstone) {
                hidden_up_to = hidden_up_to.max(Some(head.timestamp));
                self.column_tombstone = self.column_tombstone.max(Some(head.timestamp));
                access.count_tombstone();
                lane.step(row, access)?;
                if lane.qualifier() != Some(&self.column) {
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
            && found.is_some_and(|(_, at)| !self.outlived_alterations(at))
        {
            found = self.next_stored_version(row, access)?;
        }
        if let Some((_, lane)) = self.version
            && let Source::File(cursor) = &self.lanes[lane].source
        {
            self.large_value = cursor.large_value(access)?;
        }
        Ok(found)
    }

    /// Whether the newest entry at this timestamp was kept by every alteration that it has seen. An
    /// older put at the same timestamp counts for the alterations before it was replaced.
    #[cold]
    fn outlived_alterations(&mut self, timestamp: Timestamp) -> bool {
        let (mut replaced_after, mut newest_outlived) = (0, None);
        for &index in &self.in_column {
            let lane = &mut self.lanes[index as usize];
            let head = lane.head.as_ref().filter(|it| it.timestamp == timestamp);
            let Some(head) = head.filter(|_| Some(timestamp) > lane.hidden_up_to) else { continue };
            let former = lane.former_retention();
            let outlived =
                head.kind != Kind::Put || self.ranks.count(former, replaced_after, timestamp);
            replaced_after = former.len();
            newest_outlived.get_or_insert(outlived);
            if !outlived {
                // Its older versions went with it.
                lane.hidden_up_to = Some(timestamp);
            }
        }
        newest_outlived.unwrap_or(true)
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
                let lane = &mut self.lanes[index as usize];
                if lane.head.as_ref().is_some_and(|head| head.timestamp == given) {
                    lane.step(row, access)?;
                    if lane.qualifier() != Some(&self.column) {
                        self.in_column.remove(at);
                        continue;
                    }
                }
                at += 1;
            }
        }
        let mut found = None;
        for &index in &self.in_column {
            let lane = &self.lanes[index as usize];
            // At a tie the newer source, which came first, wins.
            let to_beat = lane.hidden_up_to.max(found.map(|(_, timestamp)| timestamp));
            if let Some(head) = lane.head.as_ref().filter(|head| Some(head.timestamp) > to_beat) {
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
        let in_lane = || self.version.map_or(&[][..], |(_, lane)| self.lanes[lane].value());
        self.large_value.as_deref().unwrap_or_else(in_lane)
    }

    /// The TTL of the current version, if it has one of its own.
    #[inline]
    pub fn ttl(&self) -> Option<u64> {
        self.lanes[self.version?.1].head.as_ref()?.ttl
    }

    /// How far the row's family tombstones reach into sources older than these.
    pub fn family_tombstone(&self) -> Option<Timestamp> {
        self.family_tombstone
    }

    /// How far the column's tombstones reach into sources older than these.
    pub fn column_tombstone(&self) -> Option<Timestamp> {
        self.column_tombstone
    }
}
