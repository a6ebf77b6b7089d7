//! Cells, schemas, mutations, queries and errors: plain data shared by client and server.

#[doc(hidden)]
pub mod access;
mod action;
mod aggregate;
mod bounded;
pub(crate) mod buffer;
#[doc(hidden)]
pub mod bulk;
#[doc(hidden)]
pub mod codec;
mod condition;
mod coprocessor;
mod error;
mod escape;
mod filter;
#[doc(hidden)]
pub mod heat;
#[doc(hidden)]
pub mod ids;
#[doc(hidden)]
pub mod index;
#[doc(hidden)]
pub mod key_sample;
pub mod limits;
#[doc(hidden)]
pub mod lock;
mod mutation;
pub(crate) mod namespace;
pub(crate) mod packed;
mod query;
mod quota;
mod row;
mod schema;
#[doc(hidden)]
pub mod server_group;
#[doc(hidden)]
pub mod spec;
mod splits;
pub(crate) mod suggest;
mod value;
pub(crate) mod varint;
#[doc(hidden)]
pub mod verification;
#[doc(hidden)]
pub mod version;

pub use access::{Grant, ROOT_USER, Rights, Scope, Secret, TokenInfo};
pub use action::{Action, ActionResult, Outcome};
pub use aggregate::{Aggregate, Number, NumberFormat};
pub(crate) use bounded::at_most;
pub use condition::{CompareOp, Condition};
pub use coprocessor::{CoprocessorSpec, Module, SchemaChange};
pub use error::{Error, Result};
pub use escape::Escaped;
#[cfg(feature = "server")]
pub(crate) use escape::hex;
pub(crate) use filter::EncodedFilter;
pub use filter::{BitOp, ColumnTest, Comparator, Comparison, Filter, FuzzyKey};
pub use index::IndexInfo;
pub use mutation::{Append, Delete, Edit, EditKind, Increment, Mutation, Put};
pub use namespace::Namespace;
pub use query::{Get, KeyRange, Query, Scan, TimeRange};
pub use quota::{Quota, QuotaUse};
pub use row::{Cell, Row};
pub use schema::{BloomFilter, Compression, Durability, FamilySchema, TableChange, TableSchema};
pub use splits::SplitAlgorithm;
pub use value::{FromBytes, ToBytes};

/// Milliseconds since 1970, unless the writer of a cell chose a meaning of its own.
pub type Timestamp = u64;
