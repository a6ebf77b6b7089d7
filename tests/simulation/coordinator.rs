//! A coordinator that behaves as ZooKeeper does: it ends a session that it has not heard from for
//! the timeout, and ends none while it is down itself.

use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use minke::cluster::{Coordinator, Member, Session};
use minke::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::link::{Condition, Link, Route};
use crate::trace;

#[derive(Default)]
pub struct Ensemble {
    pub session_timeout: Duration,
    /// Every node's route passes this link.
    pub link: Link,
    cluster_id: Mutex<Option<String>>,
    /// Oldest first, each with its session.
    members: watch::Sender<Vec<(u64, Member)>>,
    /// When each live session was last heard from.
    sessions: Mutex<BTreeMap<u64, Duration>>,
}

impl Ensemble {
    pub fn new(session_timeout: Duration) -> Arc<Self> {
        Arc::new(Self { session_timeout, ..Self::default() })
    }

    pub fn master(&self) -> Option<String> {
        self.members.borrow().first().map(|(_, member)| member.address.clone())
    }

    /// Ends the sessions of the members at this address, although their leases still run.
    pub fn expire_early(&self, address: &str) {
        let members = self.members.borrow().clone();
        members.iter().filter(|it| it.1.address == address).for_each(|it| self.end(it.0));
    }

    pub async fn expire_silent_sessions(self: Arc<Self>) {
        loop {
            sleep(self.session_timeout / 8).await;
            let is_down = !matches!(
                self.link.condition(),
                Condition::Sound | Condition::Slow(_) | Condition::Flaky
            );
            let sessions = self.sessions.lock().clone();
            for (session, heard_at) in sessions {
                if is_down {
                    self.sessions.lock().insert(session, trace::now());
                } else if trace::now() > heard_at + self.session_timeout {
                    self.end(session);
                }
            }
        }
    }

    fn end(&self, session: u64) {
        self.sessions.lock().remove(&session);
        self.members.send_if_modified(|members| {
            let ended = members.extract_if(.., |it| it.0 == session).next();
            ended
                .inspect(|it| trace::note(format_args!("{} is no member", it.1.address), &[]))
                .is_some()
        });
    }
}

/// The ensemble as one node reaches it.
#[derive(Clone)]
pub struct Client {
    pub ensemble: Arc<Ensemble>,
    pub route: Route,
}

impl Client {
    async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(&Ensemble) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ensemble = self.ensemble.clone();
        let failure = |error: io::Error| Error::Unavailable(format!("the coordinator: {error}"));
        self.route.call(move || Ok(request(&ensemble))).await.map_err(failure)?
    }
}

#[async_trait::async_trait(?Send)]
impl Coordinator for Client {
    async fn connect(&self) -> Result<Rc<dyn Session>> {
        let id = fastrand::u64(..);
        self.call(move |ensemble| Ok(ensemble.sessions.lock().insert(id, trace::now()))).await?;
        let (session, pinger) = (Rc::new(OpenSession { client: self.clone(), id }), self.clone());
        let alive = Rc::downgrade(&session);
        // ZooKeeper's client pings by itself, for as long as its process runs.
        tokio::task::spawn_local(async move {
            let pinging = OpenSession { client: pinger, id };
            while alive.strong_count() > 0 {
                sleep(pinging.timeout() / 3).await;
                let _ = pinging.renew().await;
            }
        });
        Ok(session)
    }
}

struct OpenSession {
    client: Client,
    id: u64,
}

impl OpenSession {
    async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(&Ensemble) -> T + Send + 'static,
    ) -> Result<T> {
        let id = self.id;
        self.client
            .call(move |ensemble| {
                let ended = || Error::Superseded("its session has ended".into());
                *ensemble.sessions.lock().get_mut(&id).ok_or_else(ended)? = trace::now();
                Ok(request(ensemble))
            })
            .await
    }
}

#[async_trait::async_trait(?Send)]
impl Session for OpenSession {
    fn timeout(&self) -> Duration {
        self.client.ensemble.session_timeout
    }

    async fn cluster_id(&self, proposal: Option<&str>) -> Result<Option<String>> {
        let proposal = proposal.map(String::from);
        self.call(|ensemble| {
            let id = &mut *ensemble.cluster_id.lock();
            *id = id.take().or(proposal);
            id.clone()
        })
        .await
    }

    async fn join(&self, member: &Member) -> Result<()> {
        let entry = (self.id, member.clone());
        self.call(|ensemble| ensemble.members.send_modify(|members| members.push(entry))).await
    }

    async fn renew(&self) -> Result<()> {
        self.call(|_| {}).await
    }

    async fn members(&self) -> Result<(Vec<Member>, LocalBoxFuture<'static, ()>)> {
        let (members, mut watched) = self
            .call(|ensemble| {
                let members = ensemble.members.borrow().iter().map(|it| it.1.clone()).collect();
                (members, ensemble.members.subscribe())
            })
            .await?;
        let route = self.client.route.clone();
        let notice = async move {
            let _ = watched.changed().await;
            // A client that has lost its connection tells its watchers so.
            let _ = tokio::time::timeout(route.timeout, route.carry()).await;
        };
        Ok((members, notice.boxed_local()))
    }

    async fn leave(&self) {
        let id = self.id;
        let _ = self.call(move |ensemble| ensemble.end(id)).await;
    }
}
