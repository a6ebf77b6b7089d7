use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::retry::Retry;
use super::sequence::Sequences;
use super::{Admin, Table};
use crate::model::namespace::canonical;
use crate::model::{Error, Result};
use crate::rpc::link::Link;
use crate::rpc::message::{Locations, Request, Response};

/// How long a [`Connection`] waits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientOptions {
    /// For one attempt, after which the call is retried. 20 s by default.
    pub request_timeout: Duration,
    /// For a call with all its retries, or for each fetch of a scan or part of a large batch.
    /// 60 s by default.
    pub operation_timeout: Duration,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            request_timeout: Duration::from_secs(20),
            operation_timeout: Duration::from_secs(60),
        }
    }
}

impl ClientOptions {
    /// Sets the time allowed for one attempt.
    pub fn request_timeout(self, request_timeout: Duration) -> Self {
        Self { request_timeout, ..self }
    }

    /// Sets the time allowed for a call with all its retries.
    pub fn operation_timeout(self, operation_timeout: Duration) -> Self {
        Self { operation_timeout, ..self }
    }
}

/// A connection to a database. Clones are cheap and share sockets and cached region locations,
/// so one serves a whole program. It reconnects by itself.
#[derive(Clone)]
pub struct Connection(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub options: ClientOptions,
    pub sequences: Sequences,
    seed: String,
    servers: Mutex<HashMap<String, Arc<Server>>>,
    locations: Mutex<HashMap<String, Arc<Locations>>>,
}

/// The lock is held while connecting, so that a crowd of calls opens one socket.
type Server = tokio::sync::Mutex<Option<Arc<Link>>>;

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

pub(super) fn unexpected_response() -> Error {
    Error::Incompatible("the server's response does not fit the request".into())
}

/// From the operating system, since a seeded generator could give two processes one id.
pub(super) fn random_id() -> u128 {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    u128::from_le_bytes(bytes)
}

impl Connection {
    /// Connects to the server at `host:port`, and fails at once if there is none.
    pub async fn connect(address: impl ToString) -> Result<Self> {
        Self::connect_with(address.to_string(), ClientOptions::default()).await
    }

    /// Connects with other timeouts than the default.
    pub async fn connect_with(address: impl ToString, options: ClientOptions) -> Result<Self> {
        let inner = Inner {
            options,
            sequences: Sequences::new(random_id()),
            seed: address.to_string(),
            servers: Mutex::default(),
            locations: Mutex::default(),
        };
        inner.link(&inner.seed, Retry::new(&inner.options).attempt_deadline()).await?;
        Ok(Self(Arc::new(inner)))
    }

    /// A handle on a table. This asks the server nothing, so the table need not exist yet.
    pub fn table(&self, name: &str) -> Table {
        Table { connection: self.clone(), name: canonical(name).into(), locks: None }
    }

    /// A handle for creating and managing tables.
    pub fn admin(&self) -> Admin {
        Admin { connection: self.clone() }
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Connection").field(&self.0.seed).finish()
    }
}

impl Inner {
    async fn link(&self, address: &str, deadline: Instant) -> Result<Arc<Link>> {
        let server = {
            let mut servers = lock(&self.servers);
            match servers.get(address) {
                Some(server) => server.clone(),
                None => servers.entry(address.into()).or_default().clone(),
            }
        };
        let connected = async {
            let mut link = server.lock().await;
            match link.as_ref().filter(|link| link.is_open()) {
                Some(open) => Ok(open.clone()),
                None => Ok(link.insert(Arc::new(Link::connect(address).await?)).clone()),
            }
        };
        timeout_at(deadline, connected).await.unwrap_or_else(|_| {
            Err(Error::Unavailable(format!("cannot connect to {address}: no answer in time")))
        })
    }

    /// One attempt. `None` is the server that the connection was opened to.
    pub async fn send(
        &self,
        server: Option<&str>,
        request: &Request,
        size_hint: usize,
        retry: &Retry,
    ) -> Result<Response> {
        let address = server.unwrap_or(&self.seed);
        let deadline = retry.attempt_deadline();
        let link = self.link(address, deadline).await?;
        let responses = link.responses();
        timeout_at(deadline, link.call(request, size_hint)).await.unwrap_or_else(|_| {
            // Silence to every call suggests a dead socket that nothing has reset.
            if link.responses() == responses {
                link.close();
            }
            Err(Error::Timeout(format!("{address} did not answer")))
        })
    }

    /// The regions of a table, from the cache or else by one attempt.
    pub async fn locate(&self, table: &str, retry: &Retry) -> Result<Arc<Locations>> {
        if let Some(cached) = lock(&self.locations).get(table) {
            return Ok(cached.clone());
        }
        let request = Request::Locate { table: table.into(), range: Default::default() };
        match self.send(None, &request, 0, retry).await? {
            Response::Locate(locations) if !locations.regions.is_empty() => {
                let locations = Arc::new(locations);
                lock(&self.locations).insert(table.into(), locations.clone());
                Ok(locations)
            }
            _ => Err(unexpected_response()),
        }
    }

    pub fn forget_locations(&self, table: &str) {
        lock(&self.locations).remove(table);
    }
}
