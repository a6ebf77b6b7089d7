//! Minke is a wide-column database with HBase's data model. This crate is its client and, with
//! the default features, its server.

pub mod client;
pub mod model;
pub mod rpc;

pub use client::{Admin, ClientOptions, Connection, Table};
pub use model::*;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
