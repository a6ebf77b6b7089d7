//! Flushes and compactions: [`policy`] chooses the files, and [`rewrite`] writes the new one.

pub mod policy;
pub mod rewrite;
