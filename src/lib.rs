//! Minke is a wide-column database with HBase's data model. This crate is its client and, with
//! the default features, its server. With `default-features = false` it is the client alone,
//! to which the feature `tls` adds encryption.
//!
//! A [`Connection`] gives an [`Admin`] for managing tables and a [`Table`] for reading and writing
//! one. All three are cheap to clone and need only a Tokio runtime.
//!
//! ```
//! # #[cfg(feature = "server")]
//! # #[tokio::main]
//! # async fn main() -> minke::Result<()> {
//! use minke::{Get, Put, Scan, Server, TableSchema};
//!
//! // For a test. A program calls `Connection::connect("127.0.0.1:7440")`.
//! let server = Server::temporary()?;
//! let connection = server.connect().await?;
//! connection.admin().create_table(TableSchema::new("users").family("info")).await?;
//!
//! let users = connection.table("users");
//! users.put(Put::new("ada").cell("info", "name", "Ada").cell("info", "born", 1815i32)).await?;
//! assert_eq!(users.increment_column("ada", "info", "visits", 1).await?, 1);
//!
//! let row = users.get(Get::new("ada")).await?.expect("it was just written");
//! assert_eq!(row.get::<i32>("info", "born")?, Some(1815));
//!
//! let mut rows = users.scan(Scan::new().prefix("a"));
//! while let Some(row) = rows.next_row().await? {
//!     println!("{row:?}");
//! }
//! # Ok(())
//! # }
//! # #[cfg(not(feature = "server"))]
//! # fn main() {}
//! ```

// Unit tests use real threads and clocks.
#![cfg_attr(test, allow(clippy::disallowed_methods, clippy::disallowed_types))]

pub mod client;
#[cfg(feature = "server")]
pub mod coprocessor;
pub mod filter;
pub mod model;

// These are public only for the project's own tests and benchmarks.
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod backup;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod catalog;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cluster;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod meters;
#[doc(hidden)]
pub mod rpc;
#[doc(hidden)]
pub mod runtime;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod shell;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod storage;

#[cfg(feature = "server")]
mod actors;
#[cfg(feature = "cli")]
mod bench;
#[cfg(feature = "server")]
mod config;
#[cfg(feature = "server")]
mod hbase;
#[cfg(feature = "server")]
mod monitor;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod service;
#[cfg(feature = "cli")]
mod transfer;

pub use client::{Admin, ClientOptions, Connection, Lookup, RowLock, Table, keys};
pub use model::*;
#[cfg(feature = "tls")]
pub use rpc::Tls;
#[cfg(feature = "server")]
pub use {
    config::AccessConfig, config::ClusterConfig, config::Config, config::ConfiguredCoprocessor,
    config::CoprocessorConfig, config::HBaseConfig, config::LogFormat, config::LogLevel,
    config::LoggingConfig, config::TlsConfig, meters::log_limit::LogLimit, server::Server,
};

#[cfg(feature = "server")]
#[doc(hidden)]
pub use {hbase::fuzz as fuzz_hbase, server::Services};

#[cfg(feature = "cli")]
pub use cli::run_with;

#[cfg(all(doctest, feature = "server"))]
#[doc = include_str!("../docs/schema-design.md")]
struct SchemaDesign;
