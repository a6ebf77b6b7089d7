//! Puts a server together: its threads, actors and listeners.
//!
//! [`Server`] binds the [`sockets`] and starts the [`main_thread`]. That runs the [`lifecycle`] of
//! one node, and of a new one whenever the last has lost its membership.

mod accept;
mod lifecycle;
mod listeners;
mod main_thread;
mod services;
mod sockets;

use std::net::SocketAddr;
use std::sync::Arc;

use main_thread::{MainThread, Stop};
pub use services::Services;
use sockets::Sockets;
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
    /// Its sender is dropped when the main thread ends.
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
        let sockets = Sockets::bind(&config)?;
        if sockets.http.is_some() && config.metrics {
            meters::start();
        }
        let address = sockets.native.address;
        let http_address = sockets.http.as_ref().map(|it| it.address);
        let hbase_addresses =
            sockets.hbase.iter().map(|(protocol, it)| (*protocol, it.address)).collect();
        let advertised = sockets.advertised(&config)?;
        let security = Security::load(&config, &advertised.native)?;
        let (stop, stopped) = watch::channel(None);
        let (started, has_started) = oneshot::channel();
        let (alive, running) = watch::channel(());
        let main_thread = MainThread {
            config: config.into(),
            services,
            security: security.into(),
            sockets,
            advertised,
            started: Some(started),
            stop: stopped,
        };
        let thread = Thread::spawn("minke", move || {
            let _alive = alive;
            main_thread.run()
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

    /// Where a standalone server stands in for the ZooKeeper of HBase's clients.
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

    /// Waits until the server has stopped by itself, which it does only after a permanent failure.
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
