//! What a check of stored files reports.

use serde::{Deserialize, Serialize};

use super::KeyRange;

/// What a check has gone through, and what it has found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verification {
    pub files: u64,
    pub bytes: u64,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// As an operator would look for it.
    pub file: String,
    pub detail: String,
    /// Of a store file, what its content should have.
    pub digest: Option<String>,
    pub holders: Vec<Holder>,
}

/// Something that needs a damaged file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub table: String,
    /// The snapshot or backup that has the table, in words. `None` is the table itself.
    pub within: Option<String>,
    /// `None` is all of them.
    pub family: Option<String>,
    /// The rows that cannot be read.
    pub keys: Vec<KeyRange>,
}
