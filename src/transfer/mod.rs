//! Import and export: tools on the client that move rows between a table and files.

pub mod export;
pub mod import;
pub mod json;
