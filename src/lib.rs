//! Minke is a wide-column database with HBase's data model. This crate is its client and, with
//! the default features, its server.

pub mod client;
pub mod model;
pub mod rpc;

pub use client::{Admin, ClientOptions, Connection, Table};
pub use model::*;

#[cfg(feature = "server")]
mod actors;
#[cfg(feature = "server")]
mod config;
#[cfg(feature = "server")]
mod memory;
#[cfg(feature = "server")]
mod monitor;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
pub use {config::Config, server::Server};
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod storage;
