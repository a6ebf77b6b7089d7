//! Starts serving each protocol on its socket, within the limits on connections.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use super::accept::{ConnectionLimit, OldestFirst, accept};
use super::sockets::Sockets;
use crate::actors::Node;
use crate::hbase::Gateway;
use crate::model::Result;
use crate::monitor::Monitor;
use crate::rpc::Service;
use crate::rpc::drain::Drain;
use crate::rpc::native::{self, Endpoint};
use crate::rpc::request_memory::RequestMemory;
use crate::runtime::actor_system::ActorThread;
use crate::runtime::{self, descriptors};

/// One connection is allowed for each this many bytes of the memory budget.
const BUDGET_PER_CONNECTION: usize = 64 << 10;
const HTTP_CONNECTIONS: usize = 64;
/// How long each step of a shutdown waits for calls to end and for their replies to be read.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// The listeners of one node. Their tasks end with its actor system.
pub struct Listeners<'a> {
    sockets: &'a Sockets,
    node: &'a Arc<Node>,
    service: Arc<dyn Service>,
    request_threads: Vec<ActorThread>,
    client_drain: Drain,
    http_drain: Drain,
}

impl<'a> Listeners<'a> {
    /// Also starts to watch the files of the certificates.
    pub fn new(
        sockets: &'a Sockets,
        node: &'a Arc<Node>,
        service: Arc<dyn Service>,
        request_threads: Vec<ActorThread>,
    ) -> Self {
        if let Some(certificates) = node.security.certificates.clone() {
            runtime::spawn_local(certificates.keep_current(node.config.tick));
        }
        let (client_drain, http_drain) = Default::default();
        Self { sockets, node, service, request_threads, client_drain, http_drain }
    }

    /// Serves metrics, health checks and the status page, on the calling thread.
    pub fn serve_http(&self) -> Result<()> {
        let Some(socket) = &self.sockets.http else { return Ok(()) };
        let (service, drain) = (self.service.clone(), self.http_drain.clone());
        let is_loopback = socket.address.ip().is_loopback();
        let monitor = Arc::new(Monitor::new(self.node, service, drain, is_loopback));
        let most = descriptors::Shares::of_process().http_connections.min(HTTP_CONNECTIONS);
        // The hard limit is higher, because evicted connections take a moment to close.
        let limit = ConnectionLimit::new(3 * most, &self.node.engine.overhead);
        let open = OldestFirst::default();
        let serve = move |stream| open.run_until_evicted(most, monitor.clone().serve(stream));
        accept(&*socket.listener, limit, vec![ActorThread::current()], serve)
    }

    /// Serves Minke's protocol and HBase's. Returns the gateway of the latter, if they are served.
    pub fn serve_clients(&self) -> Result<Option<Arc<Gateway>>> {
        let Node { config, engine, memory, .. } = &**self.node;
        let request_memory =
            RequestMemory::new(memory.sessions.clone(), |bytes| engine.budget.pool(bytes));
        let most = descriptors::Shares::of_process().connections;
        let most = most.min(config.memory / BUDGET_PER_CONNECTION);
        let limit = ConnectionLimit::new(most, &engine.overhead);
        // Other nodes and administrators can connect however many of HBase's clients there are.
        let gateway = self.serve_hbase(&request_memory, limit.clone().at_most(most - most / 8))?;
        self.serve_native(request_memory, limit)?;
        Ok(gateway)
    }

    fn serve_hbase(
        &self,
        request_memory: &RequestMemory,
        limit: ConnectionLimit,
    ) -> Result<Option<Arc<Gateway>>> {
        if self.sockets.hbase.is_empty() {
            return Ok(None);
        }
        let (service, drain) = (self.service.clone(), self.client_drain.clone());
        let gateway = Gateway::start(self.node.clone(), service, request_memory.clone(), drain);
        for (protocol, socket) in &self.sockets.hbase {
            let (gateway, protocol) = (gateway.clone(), *protocol);
            let serve = move |stream| gateway.clone().serve(protocol, stream).map(log_failure);
            accept(&*socket.listener, limit.clone(), self.request_threads.clone(), serve)?;
        }
        Ok(Some(gateway))
    }

    fn serve_native(&self, request_memory: RequestMemory, limit: ConnectionLimit) -> Result<()> {
        let endpoint = Endpoint {
            service: self.service.clone(),
            request_memory,
            drain: self.client_drain.clone(),
            requires_login: self.node.config.access.is_some(),
            versions: self.node.config.versions,
        };
        let security = self.node.security.clone();
        let serve = move |stream| {
            let (endpoint, security) = (endpoint.clone(), security.clone());
            let serving = async move {
                let (socket, caller) = security.accept(stream).await?;
                native::serve(socket, caller, endpoint).await
            };
            serving.map(log_failure)
        };
        accept(&*self.sockets.native.listener, limit, self.request_threads.clone(), serve)
    }

    /// Takes no more calls from clients, and waits for those under way. HTTP is still served.
    pub async fn stop_taking_calls(&self) {
        self.client_drain.start(DRAIN_TIMEOUT).await;
    }

    /// Waits for the last replies to be read, and for every connection to close.
    pub async fn close(&self) {
        tokio::join!(
            self.client_drain.finish(DRAIN_TIMEOUT),
            self.http_drain.finish(DRAIN_TIMEOUT)
        );
    }
}

fn log_failure(served: std::io::Result<()>) {
    if let Err(error) = served {
        tracing::debug!("a connection ended: {error}");
    }
}
