//! The server to measure. Other commands need a connection to it; this one needs its address, to
//! open many.

use std::path::PathBuf;

use anyhow::Result;

use crate::cli::serve::prepare_process;
use crate::config::DEFAULT_ADDRESS;
use crate::{Config, Server};

#[derive(clap::Args)]
pub struct Endpoint {
    /// The server to connect to
    #[arg(long, value_name = "ADDR", conflicts_with = "data", default_value = DEFAULT_ADDRESS)]
    connect: String,
    /// Host a server on this directory, for as long as the command runs
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

impl Endpoint {
    /// Runs `work`, then shuts down a hosted server cleanly.
    pub fn with_address(&self, work: impl FnOnce(&str) -> Result<()>) -> Result<()> {
        let Some(data) = &self.data else { return work(&self.connect) };
        prepare_process(tracing::Level::WARN);
        let server = Server::start(Config::embedded(data))?;
        let result = work(&server.address().to_string());
        result.and(server.shutdown().map_err(Into::into))
    }
}
