//! A coordinator that behaves as ZooKeeper does: members expel each other through it, and it ends a
//! session that it has not heard from for a longer time, though none while it is down itself. Renewing
//! a lease does not count as being heard from.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use minke::cluster::{Coordinator, Member, Session};
use minke::model::ids::ServerId;
use minke::runtime::lease::LeaseTerms;
use minke::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::link::{Condition, Link, Route};
use crate::trace;

/// How many of the nodes' session timeouts the coordinator itself waits. It is fewer than ZooKeeper is
/// asked for, so that the longest faults outlast it.
const EXPIRY: u32 = 2;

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
    challenged: watch::Sender<BTreeSet<ServerId>>,
    /// The sessions that have lost their membership, and are told that they have not.
    deceived: Mutex<BTreeSet<u64>>,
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

    /// Ends the memberships at this address, but renews their leases until `duration` has passed.
    pub async fn deceive(&self, address: &str, duration: Duration) {
        let members = self.members.borrow().clone();
        let sessions: Vec<_> =
            members.iter().filter(|it| it.1.address == address).map(|it| it.0).collect();
        self.deceived.lock().extend(&sessions);
        self.remove(|it| sessions.contains(&it.0));
        sleep(duration).await;
        self.deceived.lock().retain(|it| !sessions.contains(it));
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
                } else if trace::now() > heard_at + EXPIRY * self.session_timeout {
                    self.end(session);
                }
            }
        }
    }

    fn end(&self, session: u64) {
        self.sessions.lock().remove(&session);
        self.remove(|it| it.0 == session);
    }

    /// Says whether there was such a member.
    fn remove(&self, is_meant: impl Fn(&(u64, Member)) -> bool) -> bool {
        self.members.send_if_modified(|members| {
            let ended = members.extract_if(.., |it| is_meant(it)).last();
            ended
                .inspect(|it| trace::note(format_args!("{} is no member", it.1.address), &[]))
                .is_some()
        })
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
                sleep(pinging.client.ensemble.session_timeout / 3).await;
                let _ = pinging.call(|_| {}).await;
            }
        });
        Ok(session)
    }
}

fn ended() -> Error {
    Error::Superseded("its session has ended".into())
}

struct OpenSession {
    client: Client,
    id: u64,
}

impl OpenSession {
    /// Ends when the news of a change has reached the node.
    fn notice_of<T: 'static>(
        &self,
        mut watched: watch::Receiver<T>,
    ) -> LocalBoxFuture<'static, ()> {
        let route = self.client.route.clone();
        let notice = async move {
            let _ = watched.changed().await;
            // A client that has lost its connection tells its watchers so.
            let _ = tokio::time::timeout(route.timeout, route.carry()).await;
        };
        notice.boxed_local()
    }

    async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(&Ensemble) -> T + Send + 'static,
    ) -> Result<T> {
        let id = self.id;
        self.client
            .call(move |ensemble| {
                *ensemble.sessions.lock().get_mut(&id).ok_or_else(ended)? = trace::now();
                Ok(request(ensemble))
            })
            .await
    }
}

#[async_trait::async_trait(?Send)]
impl Session for OpenSession {
    fn lease_terms(&self) -> LeaseTerms {
        LeaseTerms::of(self.client.ensemble.session_timeout / 2)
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
        let id = self.id;
        let renew = move |ensemble: &Ensemble| {
            let is_member = ensemble.members.borrow().iter().any(|it| it.0 == id);
            (is_member || ensemble.deceived.lock().contains(&id)).then_some(()).ok_or_else(ended)
        };
        self.client.call(renew).await
    }

    async fn members(&self) -> Result<(Vec<Member>, LocalBoxFuture<'static, ()>)> {
        let id = self.id;
        let list = move |ensemble: &Ensemble| {
            let members = ensemble.members.borrow().iter().map(|it| it.1.clone()).collect();
            (!ensemble.deceived.lock().contains(&id))
                .then(|| (members, ensemble.members.subscribe()))
        };
        let withheld = || Error::Unavailable("the coordinator keeps its members to itself".into());
        let (members, watched) = self.call(list).await?.ok_or_else(withheld)?;
        Ok((members, self.notice_of(watched)))
    }

    async fn expel(&self, member: ServerId, grace: Duration) -> Result<bool> {
        self.call(move |ensemble| ensemble.challenged.send_modify(|it| _ = it.insert(member)))
            .await?;
        sleep(grace).await;
        let remove = move |ensemble: &Ensemble| {
            ensemble.challenged.send_if_modified(|it| it.remove(&member))
                && ensemble.remove(|it| it.1.id == member)
        };
        self.call(remove).await
    }

    async fn answer_challenges(&self, member: ServerId) -> Result<LocalBoxFuture<'static, ()>> {
        let answer = move |ensemble: &Ensemble| {
            ensemble.challenged.send_if_modified(|it| it.remove(&member));
            ensemble.challenged.subscribe()
        };
        Ok(self.notice_of(self.call(answer).await?))
    }

    async fn leave(&self) {
        let id = self.id;
        let _ = self.call(move |ensemble| ensemble.end(id)).await;
    }
}
