//! Turning mutations into log records and memstore rows.

pub mod bulk;
pub mod evaluate;
pub mod ledger;
pub mod timestamps;
