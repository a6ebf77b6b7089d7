use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[cfg(feature = "server")]
use super::joined_rows::JoinedRows;
use super::retry::Retry;
use super::seeds::Seeds;
use super::write_numbers::WriteNumbers;
use super::{Admin, Table};
use crate::model::namespace::canonical;
use crate::model::version::Versions;
use crate::model::{Error, Result, Secret};
use crate::rpc::dial::{Dialer, Login};
pub(super) use crate::rpc::links::lock;
use crate::rpc::links::{Limits, Links};
use crate::rpc::message::{Locations, Origin, Request, Response};
use crate::runtime::random::unique_id;

const LEAST_GREETING: Duration = Duration::from_secs(1);
const MOST_GREETING: Duration = Duration::from_secs(60);

/// How a [`Connection`] logs in, and how long it waits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClientOptions {
    /// For one attempt, after which the call is retried. 20 s by default. A node of a cluster
    /// counts as frozen once it takes a sixteenth of this, and at least a second, to greet.
    pub request_timeout: Duration,
    /// For a call with all its retries, for each fetch of a scan, or for a batch to get any
    /// further. 60 s by default.
    pub operation_timeout: Duration,
    /// To log in with. Without TLS it is sent only to a loopback address.
    pub token: Option<Secret>,
    /// Encrypts the connection, and may log in with a certificate.
    #[cfg(feature = "tls")]
    pub tls: Option<crate::Tls>,
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            request_timeout: Duration::from_secs(20),
            operation_timeout: Duration::from_secs(60),
            token: None,
            #[cfg(feature = "tls")]
            tls: None,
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

    /// Logs in with a token.
    pub fn token(self, token: Secret) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Connects over TLS.
    #[cfg(feature = "tls")]
    pub fn tls(self, tls: crate::Tls) -> Self {
        Self { tls: Some(tls), ..self }
    }
}

/// A connection to a database. Clones are cheap and share sockets and cached region locations,
/// so one serves a whole program. It reconnects by itself.
#[derive(Clone)]
pub struct Connection(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub options: ClientOptions,
    pub write_numbers: WriteNumbers,
    pub seeds: Mutex<Seeds>,
    links: Links,
    /// Bounds the rows that it joins from pieces, if that takes a server's memory.
    #[cfg(feature = "server")]
    pub joined_rows: Option<Arc<JoinedRows>>,
    pub locations: Mutex<HashMap<String, Arc<Locations>>>,
}

impl Connection {
    /// Connects to the server at `host:port`, or to the first that answers of several nodes of a
    /// cluster, separated by commas. Fails at once if there is none.
    pub async fn connect(address: impl ToString) -> Result<Self> {
        Self::connect_with(address.to_string(), ClientOptions::default()).await
    }

    /// Connects with credentials, or with other timeouts than the default.
    pub async fn connect_with(address: impl ToString, options: ClientOptions) -> Result<Self> {
        let dialer = Dialer {
            #[cfg(feature = "tls")]
            tls: options.tls.clone().map(|tls| tokio::sync::watch::channel(tls).1),
            login: options.token.clone().map_or(Login::None, Login::Token),
            versions: Versions::CURRENT,
        };
        let inner = Inner {
            options,
            write_numbers: WriteNumbers::new(unique_id()),
            seeds: Mutex::new(Seeds::parse(&address.to_string())?),
            links: Links::new(dialer),
            #[cfg(feature = "server")]
            joined_rows: None,
            locations: Mutex::default(),
        };
        let (seeds, mut failures) = (lock(&inner.seeds).given().to_vec(), Vec::new());
        for seed in seeds {
            match inner.links.connect(&seed, inner.limits(&Retry::new(&inner.options))).await {
                Ok(()) => return Ok(Self(Arc::new(inner))),
                Err(Error::Unavailable(cause) | Error::Superseded(cause)) => failures.push(cause),
                Err(error) => return Err(error),
            }
        }
        Err(Error::Unavailable(failures.join("; ")))
    }

    /// Makes a connection for use within the server that has this address.
    #[cfg(feature = "server")]
    pub(crate) fn within(
        address: &str,
        links: Links,
        joined_rows: Option<Arc<JoinedRows>>,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Inner {
            options: ClientOptions::default(),
            write_numbers: WriteNumbers::new(unique_id()),
            seeds: Mutex::new(Seeds::parse(address)?),
            links,
            joined_rows,
            locations: Mutex::default(),
        })))
    }

    /// A handle on a table. This asks the server nothing, so the table need not exist yet.
    pub fn table(&self, name: &str) -> Table {
        Table {
            connection: self.clone(),
            name: canonical(name).into(),
            locks: None,
            origin: Origin::Client,
            id: None,
        }
    }

    /// A handle for creating and managing tables.
    pub fn admin(&self) -> Admin {
        Admin { connection: self.clone() }
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Connection").field(&lock(&self.0.seeds).given().join(",")).finish()
    }
}

impl Inner {
    fn limits(&self, retry: &Retry) -> Limits {
        let greeting = (self.options.request_timeout / 16).clamp(LEAST_GREETING, MOST_GREETING);
        let greeting = lock(&self.seeds).is_cluster().then_some(greeting);
        let ping_after = retry.is_unhurried().then(|| self.longest_silence() / 2);
        Limits { deadline: retry.attempt_deadline(), greeting, ping_after }
    }

    /// How long a call without a timeout waits on a connection that answers nothing, not even a
    /// ping. Opening a connection gets half of this at most.
    pub fn longest_silence(&self) -> Duration {
        self.options.request_timeout.clamp(2 * LEAST_GREETING, 2 * MOST_GREETING)
    }

    /// Makes one attempt at a request. With no `server`, it goes to any.
    pub async fn send(
        &self,
        server: Option<&str>,
        request: &Request,
        size_hint: usize,
        retry: &Retry,
    ) -> Result<Response> {
        let limits = self.limits(retry);
        if let Some(address) = server {
            return self.links.call(address, request, size_hint, limits).await;
        }
        let seed = lock(&self.seeds).choose(&self.links);
        let response = self.links.call(&seed, request, size_hint, limits).await;
        if response.as_ref().is_err_and(Error::is_transient) {
            lock(&self.seeds).rotate();
        }
        response
    }
}
