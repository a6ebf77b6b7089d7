//! Puts a server together: its threads, actors and listeners.

mod hbase;
mod lifecycle;
mod listen;
mod services;

use std::net::SocketAddr;
use std::sync::Arc;

use lifecycle::{Lifecycle, Stop};
use listen::listen;
pub use services::Services;
use tokio::sync::{oneshot, watch};

use crate::actors::{Security, internal_failure};
use crate::client::Connection;
use crate::config::Config;
use crate::hbase::Protocol;
use crate::meters;
use crate::model::{Error, Result};
use crate::runtime::clock::Clock;
use crate::runtime::threads::{Thread, block_on};
use crate::storage::disk::Disk;

/// A running server, on threads of its own. Dropping it shuts it down cleanly.
///
/// Its methods block, but do not need or mind a Tokio runtime.
pub struct Server {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    hbase_addresses: Vec<(Protocol, SocketAddr)>,
    stop: watch::Sender<Option<Stop>>,
    running: watch::Receiver<()>,
    thread: Option<Thread<Result<()>>>,
    _temporary: Option<tempfile::TempDir>,
}

impl Server {
    /// Opens the data directory and recovers it, or joins the cluster, and starts listening.
    pub fn start(config: Config) -> Result<Self> {
        config.validate()?;
        config.validate_budget()?;
        let services = Services::open(&config)?;
        Self::start_with(config, services)
    }

    /// Starts an empty server for a test, on a free port. Its data is deleted when it is dropped.
    pub fn temporary() -> Result<Self> {
        let directory = tempfile::tempdir().map_err(|error| Error::Storage(error.to_string()))?;
        let mut server = Self::start(Config::embedded(directory.path()))?;
        server._temporary = Some(directory);
        Ok(server)
    }

    #[doc(hidden)]
    pub fn start_on(config: Config, disk: Arc<dyn Disk>, clock: Arc<dyn Clock>) -> Result<Self> {
        Self::start_with(config, Services::standalone(disk, clock))
    }

    #[doc(hidden)]
    pub fn start_with(config: Config, services: Services) -> Result<Self> {
        config.validate()?;
        let listen = |address| listen(address, config.may_be_exposed());
        let (clients, address) = listen(&config.listen)?;
        let (http, http_address) = config.http.as_deref().map(listen).transpose()?.unzip();
        if http.is_some() && config.metrics {
            meters::start();
        }
        let hbase = hbase::bind(&config)?;
        let hbase_addresses = hbase.iter().map(|it| (it.protocol, it.address)).collect();
        let hbase_address = hbase::advertised(&config, &hbase)?;
        let advertised = advertised(&config, address)?;
        let security = Security::load(&config, &advertised)?;
        let (stop, stopped) = watch::channel(None);
        let (started, has_started) = oneshot::channel();
        let (alive, running) = watch::channel(());
        let lifecycle = Lifecycle {
            config: config.into(),
            services,
            security: security.into(),
            former_access: Arc::default(),
            address: advertised,
            clients,
            http,
            hbase,
            hbase_address,
            started: Some(started),
            stop: stopped,
        };
        let thread = Thread::spawn("minke", move || {
            let _alive = alive;
            lifecycle.run()
        });
        let thread = Some(thread.map_err(|error| Error::Unavailable(error.to_string()))?);
        let mut server = Self {
            address,
            http_address,
            hbase_addresses,
            stop,
            running,
            thread,
            _temporary: None,
        };
        match block_on(has_started) {
            Ok(()) => Ok(server),
            Err(_) => server.join().and(Err(internal_failure())),
        }
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where HTTP is served.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http_address
    }

    /// Where HBase's RPC is served.
    pub fn hbase_address(&self) -> Option<SocketAddr> {
        self.address_of(Protocol::Rpc)
    }

    /// Where it answers HBase's clients as their ZooKeeper.
    pub fn zookeeper_address(&self) -> Option<SocketAddr> {
        self.address_of(Protocol::ZooKeeper)
    }

    /// Where HBase's Thrift interface is served.
    pub fn thrift_address(&self) -> Option<SocketAddr> {
        self.address_of(Protocol::Thrift)
    }

    fn address_of(&self, protocol: Protocol) -> Option<SocketAddr> {
        self.hbase_addresses.iter().find(|it| it.0 == protocol).map(|it| it.1)
    }

    /// Opens a connection to this server, with no TLS and no credentials.
    pub async fn connect(&self) -> Result<Connection> {
        Connection::connect(self.address).await
    }

    /// Waits until the server has stopped by itself, which only a failure that cannot pass makes it do.
    /// [`Server::shutdown`] then gives the error.
    pub async fn failure(&self) {
        let _ = self.running.clone().changed().await;
    }

    /// Finishes the writes under way, flushes every region and releases the directory. After an
    /// error, the next start recovers from the log. A node of a cluster first hands its regions to
    /// the others.
    pub fn shutdown(mut self) -> Result<()> {
        self.join()
    }

    /// Stops at once, as if its process had been killed.
    #[doc(hidden)]
    pub fn abort(mut self) {
        self.stop.send_replace(Some(Stop::Abrupt));
        let _ = self.join();
    }

    fn join(&mut self) -> Result<()> {
        self.stop.send_modify(|stop| *stop = stop.or(Some(Stop::Clean)));
        self.thread
            .take()
            .map_or(Ok(()), |thread| thread.join().unwrap_or_else(|| Err(internal_failure())))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.join() {
            tracing::error!("the server did not shut down cleanly: {error}");
        }
    }
}

fn advertised(config: &Config, bound: SocketAddr) -> Result<String> {
    match config.cluster.as_ref().map(|cluster| cluster.advertise.clone()) {
        Some(Some(address)) => Ok(address),
        Some(None) if bound.ip().is_unspecified() => Err(Error::Invalid(format!(
            "nobody can connect to {bound}; set advertise in [cluster] to this node's address"
        ))),
        _ => Ok(bound.to_string()),
    }
}
