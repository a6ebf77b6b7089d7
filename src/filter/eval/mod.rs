//! Runs a [`Filter`](crate::model::Filter) over rows.
//!
//! HBase's filters are not pure predicates. They count, remember, and tell the reader what to skip,
//! and what one sees depends on its neighbours in a list. To give the same answers, a row goes
//! through the same three stages here: its key (HBase's `filterRowKey`), each of its cells
//! (`filterCell`), and the row as a whole (`filterRow`).
//!
//! A [`Program`] is a compiled filter, with one node for each *part* of the filter's tree. A
//! [`Run`] holds the state of those nodes during one read. If the last stage can reject a row, the
//! row's cells are read in two passes: the first decides, and the second returns them. So no row is
//! ever held in memory.

mod bounds;
mod cells;
mod comparison;
mod program;
mod rows;

pub use cells::{CellPosition, SeekHint, ShownValue};
pub use program::Program;
pub use rows::Run;
