//! The two writes that must read a column's versions, so that no compaction can change an answer.
//!
//! A compaction sees only some of a column's sources. It drops the versions that those sources
//! alone show to be evicted or expired. A write that would make such a version matter again has to
//! prevent that: it hides the version with a tombstone, or copies it to the newest source.
//!
//! A put whose own TTL has passed keeps its place among the column's `VERSIONS` for as long as a
//! live version lies beneath it. With none beneath it, it is gone.

use super::{Evaluation, Version};
use crate::filter::eval::SeekHint;
use crate::model::{Timestamp, limits};
use crate::storage::entry::{Entry, Kind, has_expired};
use crate::storage::read::{Reader, Selection, Step};

/// Deleting a version from a whole family leaves tombstones in each column that had it.
const MOST_CHANGES: usize = 256 << 20;
/// A delete reads this many versions of a column before it looks for a way to spare the rest.
const SHALLOW_COLUMN: u32 = 64;

/// Prepares for a put, and says whether it is to be stored.
#[inline]
pub(super) fn prepare_put(
    evaluation: &mut Evaluation<'_>,
    family: usize,
    put: &Entry<'_>,
) -> Step<bool> {
    let is_beneath = Some(put.timestamp) < evaluation.moment.newest_with_ttl;
    if put.ttl.is_some() && !is_beneath {
        evaluation.moment.newest_with_ttl = Some(put.timestamp);
    }
    if is_beneath { prepare_put_beneath_ttl(evaluation, family, put) } else { Ok(true) }
}

/// The put may lie beneath versions with a TTL of their own, which a compaction that does not see
/// the put would drop once they expire. Those that are gone already get a tombstone, and the
/// others are copied to the put's source.
fn prepare_put_beneath_ttl(
    evaluation: &mut Evaluation<'_>,
    family: usize,
    put: &Entry<'_>,
) -> Step<bool> {
    let selection = Selection::of_family(family, Some(put.qualifier), u32::MAX);
    let mut reader = evaluation.read(selection.with_expired())?;
    // `expired` counts the last of those above, which have no live version beneath them so far.
    let (mut above, mut with_ttl, mut expired) = (0, Vec::new(), 0);
    while reader.advance()? {
        let (timestamp, ttl) = (reader.cell().timestamp, reader.rank_and_ttl().1);
        let is_live = !has_expired(timestamp, ttl, evaluation.moment.now);
        if timestamp > put.timestamp {
            above += 1;
            with_ttl.extend(ttl.map(|_| copy_version(evaluation, &reader)));
            expired += 1;
        }
        if is_live {
            expired = 0;
        }
        if timestamp <= put.timestamp && expired == 0 {
            break;
        }
    }
    *evaluation.access = *reader.access();
    let gone = with_ttl.drain(with_ttl.len() - expired..).next().map(|it| it.timestamp);
    if above - expired
        >= evaluation.view.region.table.families[family].schema.max_versions() as usize
    {
        return Ok(false);
    }
    let tombstone = gone.map(|at| Entry::tombstone(Kind::ColumnTombstone, put.qualifier, at));
    let copies = with_ttl.iter().map(|version| version.entry(put.qualifier));
    evaluation.add(family, &tombstone.into_iter().chain(copies).collect::<Vec<_>>());
    check_changes(evaluation).map(|()| true)
}

/// The version that a reader is on, without its value if that has expired.
fn copy_version(evaluation: &Evaluation<'_>, reader: &Reader) -> Version {
    let (timestamp, ttl) = (reader.cell().timestamp, reader.rank_and_ttl().1);
    match has_expired(timestamp, ttl, evaluation.moment.now) {
        true => Version { timestamp, value: Vec::new(), ttl: Some(0) },
        false => Version::at(reader),
    }
}

fn check_changes(evaluation: &Evaluation<'_>) -> Step<()> {
    let what = "the record of the versions that the mutation affects";
    Ok(limits::check_size(what, evaluation.changes.memory(), MOST_CHANGES)?)
}

/// Deletes the version at `timestamp`, or the newest, from one column or from each.
///
/// This frees a place among the column's `VERSIONS` and `MIN_VERSIONS`. What a compaction may
/// already have dropped must not take it, so everything below the oldest visible version gets a
/// tombstone. Finding that version means reading the whole column, which is spared if the column
/// has too few puts for any to have been evicted. A version that moves up into `MIN_VERSIONS` is
/// copied, since a compaction of older sources would not know that it is now protected.
pub(super) fn delete_version(
    evaluation: &mut Evaluation<'_>,
    family: usize,
    column: Option<&[u8]>,
    timestamp: Option<Timestamp>,
) -> Step<()> {
    let schema = &evaluation.view.region.table.families[family].schema;
    let (kept, protected) = (schema.max_versions(), schema.min_versions);
    let mut reader =
        evaluation.read(Selection::of_family(family, column, u32::MAX).with_expired())?;
    let mut survey = ColumnSurvey::default();
    loop {
        let cell = reader.advance()?.then(|| reader.cell());
        if cell.is_none_or(|cell| cell.qualifier != survey.qualifier) {
            evaluation.add(family, &std::mem::take(&mut survey).entries());
            check_changes(evaluation)?;
            survey.qualifier = cell.map_or(Vec::new(), |cell| cell.qualifier.to_vec());
        }
        let Some(at) = cell.map(|cell| cell.timestamp) else { break };
        let (rank, ttl) = reader.rank_and_ttl();
        let is_live = !has_expired(at, ttl, evaluation.moment.now);
        if timestamp.map_or(is_live && survey.oldest_live.is_none(), |it| it == at) {
            survey.deleted = Some(at);
        } else if survey.deleted.is_some() && rank == protected {
            survey.promoted = Some(copy_version(evaluation, &reader));
        } else if rank < protected && ttl.is_some() {
            survey.with_ttl.push(copy_version(evaluation, &reader));
        }
        if is_live {
            survey.oldest_live = Some(at);
        }

        if survey.deleted.is_none() && timestamp > Some(at) {
            reader.skip(SeekHint::NextColumn);
        } else if rank > protected.max(SHALLOW_COLUMN) && survey.deleted.or(timestamp).is_some() {
            let may_have_evicted = || reader.most_stored_versions() > kept.into();
            if *survey.may_have_evicted.get_or_insert_with(may_have_evicted) {
                // A compaction would spare the next delete this work.
                reader.access().count_tombstone();
            } else {
                survey.deleted = survey.deleted.or(timestamp);
                reader.skip(SeekHint::NextColumn);
            }
        }
    }
    *evaluation.access = *reader.access();
    Ok(())
}

/// What the deletion of a version needs to know of a column.
#[derive(Default)]
struct ColumnSurvey {
    qualifier: Vec<u8>,
    oldest_live: Option<Timestamp>,
    /// Whether versions may have been evicted, which is asked only of a deep column. If none can have
    /// been, the column has not been read to its end.
    may_have_evicted: Option<bool>,
    deleted: Option<Timestamp>,
    /// The version that the deletion moves up into `MIN_VERSIONS`.
    promoted: Option<Version>,
    /// The versions above the promoted one that have a TTL of their own, and must stay with it.
    with_ttl: Vec<Version>,
}

impl ColumnSurvey {
    fn entries(&self) -> Vec<Entry<'_>> {
        let qualifier = &self.qualifier[..];
        let Some(deleted) = self.deleted else { return Vec::new() };
        let gone = match self.oldest_live {
            _ if self.may_have_evicted == Some(false) => None,
            Some(oldest) if deleted > oldest => oldest.checked_sub(1),
            Some(oldest) if deleted == oldest => Some(deleted),
            // The deleted version has expired, and is gone already.
            _ => return Vec::new(),
        };
        let below = gone.map(|up_to| Entry::tombstone(Kind::ColumnTombstone, qualifier, up_to));
        let exact = Entry::tombstone(Kind::VersionTombstone, qualifier, deleted);
        let promoted = self.promoted.iter().filter(|version| Some(version.timestamp) > gone);
        let copies = promoted.flat_map(|version| self.with_ttl.iter().chain([version]));
        let mut entries: Vec<_> = copies.map(|version| version.entry(qualifier)).collect();
        entries.extend(below.into_iter().chain((gone != Some(deleted)).then_some(exact)));
        entries.sort_by_key(Entry::position);
        entries
    }
}
