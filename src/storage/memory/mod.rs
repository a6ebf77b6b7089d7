//! How storage keeps within the memory budget.

pub mod budget;
pub mod cache;
pub mod workspace;
