//! Puts a server together: its threads, actors and listeners.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use actix::{Arbiter, ArbiterHandle, System};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc, watch};

use crate::actors::master::Master;
use crate::actors::region_server::{RegionServer, Threads, ToServer};
use crate::actors::service::Router;
use crate::actors::{Node, ask};
use crate::client::Connection;
use crate::config::Config;
use crate::memory::Pool;
use crate::model::{Error, Result};
use crate::monitor;
use crate::rpc::session::{self, Endpoint};
use crate::storage::clock::{Clock, SystemClock};
use crate::storage::disk::{Directory, Disk};

/// The share of the memory budget that each allowed connection stands for.
const BUDGET_PER_CONNECTION: usize = 64 << 10;
const HTTP_CONNECTIONS: usize = 64;

/// A running server, on threads of its own. Dropping it shuts it down cleanly.
///
/// Its methods block, but do not need or mind a Tokio runtime.
pub struct Server {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    stop: mpsc::UnboundedSender<Stop>,
    running: watch::Receiver<()>,
    thread: Option<JoinHandle<Result<()>>>,
    _temporary: Option<tempfile::TempDir>,
}

enum Stop {
    Requested,
    /// The actor that restarts all others is itself gone.
    Failed,
}

impl Server {
    /// Opens the data directory, recovers it and starts listening.
    pub fn start(config: Config) -> Result<Self> {
        config.validate()?;
        let disk = Arc::new(Directory::open(&config.data)?);
        Self::start_on(config, disk, Arc::new(SystemClock::default()))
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
        config.validate()?;
        let listen = |address| listen(address, config.insecure);
        let (clients, address) = listen(&config.listen)?;
        let (http, http_address) = config.http.as_deref().map(listen).transpose()?.unzip();
        if http.is_some() {
            monitor::recorder();
        }
        let node = Node::new(config, disk, clock);
        let (stop, stopped) = mpsc::unbounded_channel();
        let (started, has_started) = std::sync::mpsc::channel();
        let (alive, running) = watch::channel(());
        let host = Host { node, clients, http, started, stop: stop.clone(), stopped };
        let thread = std::thread::Builder::new().name("minke".into()).spawn(move || {
            let _alive = alive;
            host.run()
        });
        let thread = Some(thread.map_err(|error| Error::Unavailable(error.to_string()))?);
        let mut server = Self { address, http_address, stop, running, thread, _temporary: None };
        match has_started.recv() {
            Ok(()) => Ok(server),
            Err(_) => server.join().and(Err(failed())),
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

    /// Opens a connection to this server.
    pub async fn connect(&self) -> Result<Connection> {
        Connection::connect(self.address).await
    }

    /// Waits until the server has stopped by itself, which only an internal failure makes it do.
    /// [`Server::shutdown`] then gives the error.
    pub async fn failure(&self) {
        let _ = self.running.clone().changed().await;
    }

    /// Finishes the writes under way, flushes every region and releases the directory. After an
    /// error, the next start recovers from the log.
    pub fn shutdown(mut self) -> Result<()> {
        self.join()
    }

    fn join(&mut self) -> Result<()> {
        let _ = self.stop.send(Stop::Requested);
        self.thread.take().map_or(Ok(()), |thread| thread.join().unwrap_or_else(|_| Err(failed())))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.join() {
            tracing::error!("the server did not shut down cleanly: {error}");
        }
    }
}

fn failed() -> Error {
    Error::Unavailable("the server stopped after an internal failure".into())
}

fn listen(address: &str, insecure: bool) -> Result<(TcpListener, SocketAddr)> {
    let failure = |error| Error::Invalid(format!("cannot listen on {address}: {error}"));
    let resolved: Vec<_> = address.to_socket_addrs().map_err(failure)?.collect();
    if !insecure && resolved.iter().any(|it| !it.ip().is_loopback()) {
        return Err(Error::Invalid(format!(
            "{address} is not a loopback address, and anyone who reached it could read and change \
             everything; to allow that, set insecure = true in the config file"
        )));
    }
    let listener = TcpListener::bind(&resolved[..]).map_err(failure)?;
    listener.set_nonblocking(true).map_err(failure)?;
    let bound = listener.local_addr().map_err(failure)?;
    Ok((listener, bound))
}

/// The server's first thread, which runs the master, the region server and the listeners.
struct Host {
    node: Arc<Node>,
    clients: TcpListener,
    http: Option<TcpListener>,
    started: std::sync::mpsc::Sender<()>,
    stop: mpsc::UnboundedSender<Stop>,
    stopped: mpsc::UnboundedReceiver<Stop>,
}

impl Host {
    fn run(self) -> Result<()> {
        let disk = self.node.engine.disk.clone();
        let system = System::new();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        // The log writer has a core's worth to itself, and requests share the rest.
        let arbiters: Vec<_> = (0..cores.max(2)).map(|_| Arbiter::new()).collect();
        let regions = arbiters[1..].iter().map(Arbiter::handle).collect();
        let result = system.block_on(self.serve(Threads { log: arbiters[0].handle(), regions }));
        for arbiter in arbiters {
            arbiter.stop();
            let _ = arbiter.join();
        }
        drop(system);
        disk.release();
        result
    }

    async fn serve(mut self, threads: Threads) -> Result<()> {
        let on_end = move || drop(self.stop.send(Stop::Failed));
        let server = RegionServer::launch(self.node.clone(), threads.clone(), on_end);
        let master = Master::launch(self.node.clone(), server.clone()).await?;
        let shares = self.node.config.shares();
        let endpoint = Endpoint {
            service: Router::start(self.node.clone(), master, server.clone()),
            requests: Pool::new(shares.requests),
            responses: Pool::new(shares.responses),
        };
        let most_clients = self.node.config.memory / BUDGET_PER_CONNECTION;
        let clients = accept(self.clients, most_clients, threads.regions, move |socket| {
            let endpoint = endpoint.clone();
            async move {
                if let Err(error) = session::serve(socket, endpoint).await {
                    tracing::debug!("a connection ended: {error}");
                }
            }
        });
        let clients = actix::spawn(clients);
        if let Some(listener) = self.http {
            let serve = move |socket| monitor::serve(socket, self.node.clone());
            actix::spawn(accept(listener, HTTP_CONNECTIONS, vec![Arbiter::current()], serve));
        }
        let _ = self.started.send(());

        let stop = self.stopped.recv().await;
        clients.abort();
        match stop {
            Some(Stop::Requested) => ask(&server, ToServer::Shutdown).await,
            Some(Stop::Failed) | None => Err(failed()),
        }
    }
}

/// Deals connections out to the threads in turn. Those beyond `most` are closed at once.
async fn accept<F: Future<Output = ()> + 'static>(
    listener: TcpListener,
    most: usize,
    threads: Vec<ArbiterHandle>,
    serve: impl Fn(TcpStream) -> F + Clone + Send + 'static,
) -> std::io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let places = Arc::new(Semaphore::new(most));
    for thread in threads.iter().cycle() {
        let socket = match listener.accept().await.and_then(|(socket, _)| socket.into_std()) {
            Ok(socket) => socket,
            Err(error) => {
                // Such as a lack of file descriptors, which may pass.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            tracing::warn!("refusing a connection, since {most} are open");
            continue;
        };
        let serve = serve.clone();
        thread.spawn_fn(move || {
            actix::spawn(async move {
                if let Ok(socket) = TcpStream::from_std(socket) {
                    serve(socket).await;
                }
                drop(place);
            });
        });
    }
    Ok(())
}
