//! The conditions of check-and-mutate writes.

use std::cmp::Ordering;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::value::owned;
use super::{Filter, Get, Query, ToBytes};

/// How stored bytes must compare with those of a [`Condition`] or a filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CompareOp {
    Less,
    LessOrEqual,
    Equal,
    NotEqual,
    GreaterOrEqual,
    Greater,
    /// Never holds.
    NoOp,
}

impl CompareOp {
    pub(crate) fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Less => ordering.is_lt(),
            Self::LessOrEqual => ordering.is_le(),
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::GreaterOrEqual => ordering.is_ge(),
            Self::Greater => ordering.is_gt(),
            Self::NoOp => false,
        }
    }
}

/// A test of a row, which a mutation can depend on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    /// The condition tests the first cell that this query finds.
    pub(crate) query: Query,
    expected: Expected,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Expected {
    Absent,
    Present,
    Value(CompareOp, Bytes),
    AbsentOrEmpty,
}

impl Condition {
    /// Holds if the column has no cell.
    pub fn absent(family: &str, qualifier: impl ToBytes) -> Self {
        Self { query: Get::new("").column(family, qualifier).query, expected: Expected::Absent }
    }

    /// Holds if the column has no cell, or its newest version is empty.
    pub fn absent_or_empty(family: &str, qualifier: impl ToBytes) -> Self {
        Self { expected: Expected::AbsentOrEmpty, ..Self::absent(family, qualifier) }
    }

    /// Holds if the newest version of the column has exactly this value.
    pub fn equals(family: &str, qualifier: impl ToBytes, value: impl ToBytes) -> Self {
        Self::compare(family, qualifier, CompareOp::Equal, value)
    }

    /// Holds if the column has a cell, and `newest op value` is true.
    pub fn compare(
        family: &str,
        qualifier: impl ToBytes,
        op: CompareOp,
        value: impl ToBytes,
    ) -> Self {
        Self { expected: Expected::Value(op, owned(value)), ..Self::absent(family, qualifier) }
    }

    /// Holds if a get of the row with this filter finds anything.
    pub fn passes(filter: &Filter) -> Self {
        Self { query: Get::new("").filter(filter).query, expected: Expected::Present }
    }

    /// Whether the condition holds, given the value of the cell that it tests.
    pub fn holds(&self, stored: Option<&[u8]>) -> bool {
        match &self.expected {
            Expected::Absent => stored.is_none(),
            Expected::AbsentOrEmpty => stored.is_none_or(<[u8]>::is_empty),
            Expected::Present => stored.is_some(),
            Expected::Value(op, value) => {
                stored.is_some_and(|stored| op.accepts(stored.cmp(value)))
            }
        }
    }

    pub(super) fn size(&self) -> usize {
        self.query.size()
            + if let Expected::Value(_, value) = &self.expected { value.len() } else { 0 }
    }
}
