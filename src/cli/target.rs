//! The database that a client command works on.

use std::path::PathBuf;

use anyhow::Result;
use tokio::runtime::Runtime;

use super::credentials::Credentials;
use crate::config::DEFAULT_ADDRESS;
use crate::storage::disk::layout::CATALOG_FOLDER;
use crate::{ClientOptions, Config, Connection, Server};

#[derive(clap::Args)]
pub struct Target {
    /// The server to connect to, or several nodes of a cluster with commas between them
    #[arg(long, value_name = "ADDR[,ADDR...]", conflicts_with = "data", default_value = DEFAULT_ADDRESS)]
    connect: String,
    /// Host a server on this directory, for as long as the command runs
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    credentials: Credentials,
}

/// A connection, and the runtime that drives it in the background.
pub struct Database {
    pub connection: Connection,
    pub runtime: Runtime,
    /// The database's address or directory, for messages.
    pub description: String,
}

impl Target {
    /// For a command that declares these arguments itself, to give them other help.
    pub fn new(connect: Option<String>, data: Option<PathBuf>, credentials: Credentials) -> Self {
        Self { connect: connect.unwrap_or(DEFAULT_ADDRESS.into()), data, credentials }
    }

    /// Fails if `--data` names a directory that holds no database. A mistyped directory would
    /// otherwise become a new, empty one.
    pub fn check_exists(&self) -> Result<()> {
        match self.data.as_ref().filter(|it| !it.join(CATALOG_FOLDER).is_dir()) {
            Some(data) => anyhow::bail!("{} holds no database", data.display()),
            None => Ok(()),
        }
    }

    pub fn directory(&self) -> Option<&PathBuf> {
        self.data.as_ref()
    }

    /// Runs `work` on the server's address, then shuts down a hosted server cleanly.
    pub fn with_address<T>(&self, work: impl FnOnce(&str) -> Result<T>) -> Result<T> {
        let Some(data) = &self.data else { return work(&self.connect) };
        super::serve::prepare_process(crate::LogLevel::Warn, crate::LogFormat::Text);
        let server = Server::start(super::with_registry(Config::embedded(data)))?;
        let result = work(&server.address().to_string());
        let stopped = server.shutdown();
        let value = result?;
        stopped?;
        Ok(value)
    }

    /// The options with which to connect. A hosted server needs no login, since whoever can open
    /// its directory has its data anyway.
    pub fn options(&self) -> Result<ClientOptions> {
        if self.data.is_some() { Ok(ClientOptions::default()) } else { self.credentials.options() }
    }

    /// Runs `work` on a connection to the server.
    pub fn with_database<T>(&self, work: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        self.with_address(|address| {
            let connection =
                runtime.block_on(Connection::connect_with(address, self.options()?))?;
            let description =
                self.data.as_ref().map_or(address.into(), |it| it.display().to_string());
            work(&Database { connection, runtime, description })
        })
    }
}
