//! Filters: what they do to rows and cells, and how they are written as text.

#[cfg(feature = "server")]
pub(crate) mod eval;
pub mod language;
