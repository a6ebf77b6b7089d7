//! What a region and an importer agree on for one part of a bulk load.

use serde::{Deserialize, Serialize};

use super::ids::PartId;
use super::{KeyRange, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartTerms {
    pub part: PartId,
    /// The row keys that the part may have.
    pub keys: KeyRange,
    /// The timestamp for cells that have none of their own.
    pub timestamp: Timestamp,
    /// The part takes no further row once its chunks have this many bytes.
    pub most_bytes: u64,
}
