//! What a check of stored files reports.

use serde::{Deserialize, Serialize};

use super::KeyRange;

/// How many files and bytes a check has read, and the damage that it has found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verification {
    pub files: u64,
    pub bytes: u64,
    pub faults: Vec<Fault>,
}

/// A file that is damaged or missing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// The file's location, as an operator would look for it.
    pub file: String,
    pub detail: String,
    /// For a store file, the digest that its content should have.
    pub digest: Option<String>,
    pub holders: Vec<Holder>,
}

/// A table that needs a damaged file, and the part of it that is affected.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub table: String,
    /// The snapshot or backup that has the table, in words. `None` means the live table.
    pub within: Option<String>,
    /// The family that is affected. `None` means all families.
    pub family: Option<String>,
    /// The rows that cannot be read.
    pub keys: Vec<KeyRange>,
}
