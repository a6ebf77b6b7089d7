//! `minke serve`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{LogFormat, LogLevel, Server};

#[derive(clap::Args)]
pub struct Serve {
    /// Settings in TOML, as in config/standalone.toml or config/cluster.toml. Variables such as
    /// MINKE_MEMORY and MINKE_CLUSTER__ROOT override them
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The directory that holds everything, or in a cluster the cache of files [default: minke-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where clients connect [default: 127.0.0.1:7440]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Where the status page, /metrics and /healthz are served [default: 127.0.0.1:7441]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Also serve HBase's own clients: RPC on port 16020, ZooKeeper's on 2181 and Thrift on 9090
    #[arg(long)]
    hbase: bool,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let mut config = super::load_config(self.config.as_deref())?;
        config.data = self.data.unwrap_or(config.data);
        config.listen = self.listen.unwrap_or(config.listen);
        config.http = self.http.or(config.http);
        config.hbase = config.hbase.or(self.hbase.then(Default::default));
        prepare_process(config.logging.level, config.logging.format);

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let mut terminate = signal(SignalKind::terminate())?;
            let mut interrupt = signal(SignalKind::interrupt())?;
            let root = config
                .cluster
                .as_ref()
                .map_or(config.data.display().to_string(), |it| it.root.clone());
            let server = Server::start(super::with_registry(config))?;
            let others = [
                ("http", server.http_address()),
                ("hbase", server.hbase_address()),
                ("zookeeper", server.zookeeper_address()),
                ("thrift", server.thrift_address()),
            ];
            let others =
                others.map(|(name, address)| address.map(|it| format!("{name} on {it}\n")));
            let others: String = others.into_iter().flatten().collect();
            // This is logged first, since a program that waits for the address may then read the
            // log.
            tracing::info!(address = %server.address(), root, "serving");
            // The server keeps running if its standard output is closed.
            let _ = write!(std::io::stdout(), "listening on {}\n{others}", server.address());
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                () = server.failure() => {}
            }
            tracing::info!("shutting down");
            Ok(server.shutdown()?)
        })
    }
}

/// Prepares a process that hosts a server: starts its log, and raises its limit on open files.
pub fn prepare_process(level: LogLevel, format: LogFormat) {
    super::logging::start(level, format);
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}
