//! The connections of a client, or of a node, to any number of servers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use super::dial::Dialer;
use super::link::Link;
use super::message::{Request, Response};
use super::{Caller, Service};
use crate::model::{Error, Result};
use crate::runtime::time;
use crate::runtime::time::{Instant, timeout, timeout_at};

/// For how long a server that could not be reached is passed over where another will do.
const AVOIDANCE_TIME: Duration = Duration::from_secs(5);

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub deadline: Instant,
    /// In a cluster, how long a server may take to greet a new connection. A frozen server resets
    /// nothing, so this is also tried whenever one has been silent that long.
    pub greeting: Option<Duration>,
    /// For a call with a distant deadline, how long a connection may be silent before it is pinged.
    /// This is also the timeout of the ping and, without `greeting`, of opening a connection.
    pub ping_after: Option<Duration>,
}

pub struct Links {
    dialer: Dialer,
    servers: Mutex<HashMap<String, Arc<Server>>>,
    /// The server that this is part of, by its address. Calls to it take no network.
    own: Option<(String, Weak<dyn Service>, Caller)>,
}

/// Its locks are held while connecting, so that a crowd of calls opens one socket.
#[derive(Default)]
struct Server {
    link: tokio::sync::Mutex<Option<Arc<Link>>>,
    greeted_at: tokio::sync::Mutex<Option<Instant>>,
    failed_at: Mutex<Option<Instant>>,
}

impl Links {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer, servers: Mutex::default(), own: None }
    }

    #[cfg(feature = "server")]
    pub fn within(self, address: String, service: Weak<dyn Service>, caller: Caller) -> Self {
        Self { own: Some((address, service, caller)), ..self }
    }

    fn server(&self, address: &str) -> Arc<Server> {
        let mut servers = lock(&self.servers);
        match servers.get(address) {
            Some(server) => server.clone(),
            None => servers.entry(address.into()).or_default().clone(),
        }
    }

    pub fn has_failed_lately(&self, address: &str) -> bool {
        lock(&self.server(address).failed_at).is_some_and(|at| at.elapsed() < AVOIDANCE_TIME)
    }

    pub async fn connect(&self, address: &str, limits: Limits) -> Result<()> {
        self.server(address).link(&self.dialer, address, limits).await.map(drop)
    }

    /// Makes one attempt at a request.
    pub async fn call(
        &self,
        address: &str,
        request: &Request,
        size_hint: usize,
        limits: Limits,
    ) -> Result<Response> {
        if let Some((_, service, caller)) = self.own.as_ref().filter(|(own, ..)| own == address) {
            let service = service
                .upgrade()
                .ok_or_else(|| Error::Unavailable("the server is stopping".into()))?;
            let response = timeout_at(limits.deadline, service.call(caller, request.clone())).await;
            return response
                .unwrap_or_else(|_| Err(Error::Timeout(format!("{address} did not answer"))));
        }
        let server = self.server(address);
        let link = server.link(&self.dialer, address, limits).await?;
        let responses = link.responses();
        let watched = async {
            tokio::select! {
                biased;
                response = link.call(request, size_hint) => Some(response),
                () = server.until_frozen(&self.dialer, address, &link, limits.greeting) => None,
                () = until_dead(&link, limits.ping_after) => None,
            }
        };
        let is_given_up = match timeout_at(limits.deadline, watched).await {
            Ok(Some(response)) => return response,
            ended => ended.is_ok(),
        };
        // Silence to every call suggests a dead socket that nothing has reset.
        if is_given_up || link.responses() == responses {
            link.close();
            *lock(&server.failed_at) = Some(Instant::now());
        }
        Err(Error::Timeout(format!("{address} did not answer")))
    }
}

/// Ends when the connection does not answer a ping. A greeting cannot tell that: a server that has
/// lost its power and restarted greets new connections, and has never reset the old ones.
async fn until_dead(link: &Link, ping_after: Option<Duration>) {
    let Some(wait) = ping_after else { return std::future::pending().await };
    loop {
        let responses = link.responses();
        time::sleep(wait).await;
        if link.responses() == responses {
            let is_late = timeout(wait, Box::pin(link.call(&Request::Ping, 0))).await.is_err();
            if is_late && link.responses() == responses {
                return;
            }
        }
    }
}

impl Server {
    async fn link(&self, dialer: &Dialer, address: &str, limits: Limits) -> Result<Arc<Link>> {
        let connected = async {
            let mut link = self.link.lock().await;
            match link.as_ref().filter(|link| link.is_open()) {
                Some(open) => Ok(open.clone()),
                None => Ok(link
                    .insert(Arc::new(Box::pin(Link::connect(dialer, address)).await?))
                    .clone()),
            }
        };
        let soon = limits.greeting.or(limits.ping_after).map(|time| Instant::now() + time);
        let deadline = soon.map_or(limits.deadline, |soon| soon.min(limits.deadline));
        let link = timeout_at(deadline, connected).await.unwrap_or_else(|_| {
            Err(Error::Unavailable(format!("cannot connect to {address}: no answer in time")))
        });
        link.inspect_err(|_| *lock(&self.failed_at) = Some(Instant::now()))
    }

    /// Ends when the server neither answers nor greets a new connection. A busy server still
    /// greets.
    async fn until_frozen(
        &self,
        dialer: &Dialer,
        address: &str,
        link: &Link,
        greeting: Option<Duration>,
    ) {
        let Some(greeting) = greeting else { return std::future::pending().await };
        loop {
            let (responses, since) = (link.responses(), Instant::now());
            time::sleep(greeting).await;
            let mut greeted_at = self.greeted_at.lock().await;
            if link.responses() == responses && *greeted_at < Some(since) {
                match timeout(greeting, Box::pin(Link::connect(dialer, address))).await {
                    Ok(Ok(_)) => *greeted_at = Some(Instant::now()),
                    _ if link.responses() == responses => return,
                    _ => {}
                }
            }
        }
    }
}
