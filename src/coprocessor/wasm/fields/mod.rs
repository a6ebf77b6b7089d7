//! The model as a module sees it: numbers in LEB128, bytes after their length, and packed cells.

mod read;
mod write;

pub use read::Reader;
pub use write::Writer;

use crate::model::{CompareOp, Durability};

/// Each durability is at the index that is its number in the ABI.
const DURABILITIES: [Option<Durability>; 5] = [
    None,
    Some(Durability::SkipWal),
    Some(Durability::AsyncWal),
    Some(Durability::SyncWal),
    Some(Durability::FsyncWal),
];

/// The conditions of a mutation. The numbers of [`COMPARISONS`] follow these.
const NO_CONDITION: u64 = 0;
const SAME_CONDITION: u64 = 1;
const IF_ABSENT: u64 = 2;

const COMPARISONS: [CompareOp; 6] = [
    CompareOp::Equal,
    CompareOp::NotEqual,
    CompareOp::Less,
    CompareOp::LessOrEqual,
    CompareOp::Greater,
    CompareOp::GreaterOrEqual,
];
