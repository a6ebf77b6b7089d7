//! Turning mutations into log records and memstore rows, and memstores into files.
//!
//! Start with [`pipeline`], which orders the writes of a region and uses most of the rest.

pub mod bulk;
pub mod evaluate;
pub mod flush;
pub mod ledger;
pub mod locks;
pub mod pipeline;
pub mod timestamps;
