//! The database that a client command works on.

use std::path::PathBuf;

use anyhow::Result;
use tokio::runtime::Runtime;

use crate::config::DEFAULT_ADDRESS;
use crate::{Config, Connection, Server};

#[derive(clap::Args)]
pub struct Target {
    /// The server to connect to [default: 127.0.0.1:7440]
    #[arg(long, value_name = "ADDR", conflicts_with = "data")]
    connect: Option<String>,
    /// Host a server on this directory, for as long as the command runs
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

/// A connection, and the runtime that drives it in the background.
pub struct Database {
    pub connection: Connection,
    pub runtime: Runtime,
    /// Where it is, in words for the user.
    pub description: String,
}

impl Target {
    /// Runs `work` on the database, then shuts down a hosted server cleanly.
    pub fn with_database(&self, work: impl FnOnce(&Database) -> Result<()>) -> Result<()> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let Some(data) = &self.data else {
            let address = self.connect.as_deref().unwrap_or(DEFAULT_ADDRESS);
            let connection = runtime.block_on(Connection::connect(address))?;
            return work(&Database { connection, runtime, description: address.into() });
        };
        super::serve::prepare_process(tracing::Level::WARN);
        let server = Server::start(Config::embedded(data))?;
        let connection = runtime.block_on(server.connect())?;
        let description = data.display().to_string();
        let result = work(&Database { connection, runtime, description });
        let stopped = server.shutdown();
        result.and(stopped.map_err(Into::into))
    }
}
