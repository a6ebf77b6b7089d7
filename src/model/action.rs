//! The gets and writes that make up a batch, and their results.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Get, Mutation, Result, Row};

/// One part of a batch. Gets and every kind of write convert into it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// A read of one row.
    Get(Get),
    /// A write to one row.
    Mutate(Mutation),
}

impl Action {
    pub(crate) fn row(&self) -> &Bytes {
        match self {
            Self::Get(get) => &get.row,
            Self::Mutate(mutation) => &mutation.row,
        }
    }

    pub(crate) fn is_write(&self) -> bool {
        matches!(self, Self::Mutate(_))
    }

    /// Whether the result can be far larger than the action.
    #[cfg(feature = "server")]
    pub(crate) fn returns_values(&self) -> bool {
        match self {
            Self::Get(_) => true,
            Self::Mutate(mutation) => mutation.edits().any(|it| it.kind == super::EditKind::Append),
        }
    }

    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Get(get) => get.row.len() + get.query.size(),
            Self::Mutate(mutation) => mutation.size(),
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        match self {
            Self::Get(get) => get.validate(),
            Self::Mutate(mutation) => mutation.validate(),
        }
    }
}

impl From<Get> for Action {
    fn from(get: Get) -> Self {
        Self::Get(get)
    }
}

impl From<Mutation> for Action {
    fn from(mutation: Mutation) -> Self {
        Self::Mutate(mutation)
    }
}

/// What became of a [`Mutation`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// False if the mutation's condition did not hold.
    pub applied: bool,
    /// The new values of the columns that it incremented or appended to.
    pub row: Option<Row>,
}

/// The result of one [`Action`] that succeeded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ActionResult {
    /// The row of a get, if any cell matched.
    Read(Option<Row>),
    /// The outcome of a write.
    Written(Outcome),
}

impl ActionResult {
    /// The cells that were read, or the new values of an increment or append.
    pub fn into_row(self) -> Option<Row> {
        match self {
            Self::Read(row) | Self::Written(Outcome { row, .. }) => row,
        }
    }
}
