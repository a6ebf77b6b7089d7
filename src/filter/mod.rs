//! Filters: what they do to rows and cells, and how they are written as text.

mod custom;
#[cfg(feature = "server")]
pub(crate) mod eval;
pub mod language;

#[cfg(feature = "server")]
pub(crate) use custom::no_such;
pub use custom::{CustomFilter, CustomFilters, Judge};
