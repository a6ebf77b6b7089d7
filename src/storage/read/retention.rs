//! Keeps hidden what a family's former settings had evicted or let expire.
//!
//! A store file can hold versions that no read shows. If `VERSIONS` or `TTL` were simply raised,
//! those would come back, or not, depending on whether a compaction had run. So an alteration of
//! those settings first flushes the family, and leaves the old settings on each of its files. A
//! read merges the files from before the alteration under those settings, and only then merges the
//! result with newer sources. The next compaction takes all such files together, and its output
//! needs none.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::model::spec::Family;
use crate::model::{FamilySchema, Timestamp};

/// Which versions of a column a family kept at one moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Retention {
    versions: u32,
    min_versions: u32,
    /// Versions older than this were past their TTL.
    pub expiry: Timestamp,
}

impl Retention {
    pub fn of(family: &Family, now: Timestamp) -> Self {
        let (versions, min_versions) = (family.schema.max_versions(), family.schema.min_versions);
        Self { versions, min_versions, expiry: family.expiry(now) }
    }

    /// Whether the files written under the `old` settings must remember them. A lower `VERSIONS` or
    /// `MIN_VERSIONS` counts too: compacting some of the files under it would miss the deletes in
    /// the others.
    pub fn is_changed(old: &FamilySchema, new: &FamilySchema) -> bool {
        (old.max_versions(), old.min_versions) != (new.max_versions(), new.min_versions)
            || new.ttl_seconds.unwrap_or(u32::MAX) > old.ttl_seconds.unwrap_or(u32::MAX)
    }
}

/// For each alteration, the latest first, how many versions of the current column it has counted so
/// far.
#[derive(Default)]
pub struct Ranks(SmallVec<[u32; 2]>);

impl Ranks {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Counts a put under each of its file's `former` settings, which are oldest first, and says
    /// whether all of them kept it. The latest `skipped` alterations do not count it, since a newer
    /// entry had replaced it by then.
    pub fn count(&mut self, former: &[Retention], skipped: usize, timestamp: Timestamp) -> bool {
        self.0.resize(self.0.len().max(former.len()), 0);
        former.iter().zip((skipped..former.len()).rev()).all(|(retention, alteration)| {
            let rank = &mut self.0[alteration];
            *rank = rank.saturating_add(1);
            *rank <= retention.versions
                && (timestamp >= retention.expiry || *rank <= retention.min_versions)
        })
    }
}
