//! Runs a [`Filter`](crate::model::Filter) over rows.
//!
//! HBase's filters are not pure predicates. They count, remember, and tell the reader what to skip,
//! and what one sees depends on its neighbours in a list. To give the same answers, a row goes
//! through the same three stages here: its key, each of its cells, and the row as a whole.

mod bounds;
mod cells;
mod comparison;
mod program;
mod rows;

pub use cells::{Place, Then};
pub use program::Program;
pub use rows::Run;
