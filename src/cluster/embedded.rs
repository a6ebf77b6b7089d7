//! A coordinator in memory, for a standalone server and for clusters that run within one process.

use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Coordinator, Member, Session};
use crate::model::ids::ServerId;
use crate::model::{Error, Result};
use crate::runtime::lease::LeaseTerms;
use crate::runtime::time::sleep;

/// Clones coordinate the same cluster. No session ends by itself.
#[derive(Clone)]
pub struct Embedded {
    terms: LeaseTerms,
    cluster_id: Arc<Mutex<Option<String>>>,
    members: watch::Sender<Vec<Member>>,
    challenged: watch::Sender<HashSet<ServerId>>,
    challenge_count: Arc<AtomicU64>,
    /// Whether calls through this handle and its clones get through.
    is_reachable: Arc<AtomicBool>,
}

impl Embedded {
    /// A membership ends only when its member leaves or [`Self::expire`] is called, and nobody then
    /// waits for its lease.
    pub fn new(lease: Duration) -> Self {
        let (terms, is_reachable) =
            (LeaseTerms { length: lease, wait: Duration::ZERO }, Arc::new(true.into()));
        let (cluster_id, members, challenged, challenge_count) = Default::default();
        Self { terms, cluster_id, members, challenged, challenge_count, is_reachable }
    }

    /// As with ZooKeeper, members expel each other, and successors wait for leases.
    pub fn with_expulsions(lease: Duration) -> Self {
        Self { terms: LeaseTerms::of(lease), ..Self::new(lease) }
    }

    /// Another handle on the same cluster, which can be made unreachable without affecting this
    /// one.
    pub fn branch(&self) -> Self {
        Self { is_reachable: Arc::new(true.into()), ..self.clone() }
    }

    pub fn set_reachable(&self, is_reachable: bool) {
        self.is_reachable.store(is_reachable, Ordering::SeqCst);
    }

    /// The live members, oldest first.
    pub fn members(&self) -> Vec<Member> {
        self.members.borrow().clone()
    }

    /// How often any member has been challenged.
    pub fn challenge_count(&self) -> u64 {
        self.challenge_count.load(Ordering::SeqCst)
    }

    /// Ends a membership, as a timeout would.
    pub fn expire(&self, member: ServerId) {
        self.members.send_modify(|members| members.retain(|it| it.id != member));
    }

    fn check_reachable(&self) -> Result<()> {
        let cut_off = || Error::Unavailable("the coordinator cannot be reached".into());
        self.is_reachable.load(Ordering::SeqCst).then_some(()).ok_or_else(cut_off)
    }
}

#[async_trait::async_trait(?Send)]
impl Coordinator for Embedded {
    async fn connect(&self) -> Result<Rc<dyn Session>> {
        self.check_reachable()?;
        Ok(Rc::new(EmbeddedSession { shared: self.clone(), member: Cell::new(None) }))
    }
}

struct EmbeddedSession {
    shared: Embedded,
    member: Cell<Option<ServerId>>,
}

#[async_trait::async_trait(?Send)]
impl Session for EmbeddedSession {
    fn lease_terms(&self) -> LeaseTerms {
        self.shared.terms
    }

    async fn cluster_id(&self, proposal: Option<&str>) -> Result<Option<String>> {
        self.shared.check_reachable()?;
        let mut id = self.shared.cluster_id.lock();
        *id = id.take().or(proposal.map(Into::into));
        Ok(id.clone())
    }

    async fn join(&self, member: &Member) -> Result<()> {
        self.shared.check_reachable()?;
        self.member.set(Some(member.id));
        self.shared.members.send_modify(|members| members.push(member.clone()));
        Ok(())
    }

    async fn renew(&self) -> Result<()> {
        self.shared.check_reachable()?;
        let is_alive = |id| self.shared.members.borrow().iter().any(|it| it.id == id);
        let ended = || Error::Superseded("its session has ended".into());
        self.member.get().is_none_or(is_alive).then_some(()).ok_or_else(ended)
    }

    async fn members(&self) -> Result<(Vec<Member>, LocalBoxFuture<'static, ()>)> {
        let mut watched = self.shared.members.subscribe();
        let members = watched.borrow_and_update().clone();
        self.renew().await?;
        Ok((members, async move { drop(watched.changed().await) }.boxed_local()))
    }

    async fn expel(&self, member: ServerId, grace: Duration) -> Result<bool> {
        let shared = &self.shared;
        shared.check_reachable()?;
        shared.challenge_count.fetch_add(1, Ordering::SeqCst);
        shared.challenged.send_modify(|challenged| _ = challenged.insert(member));
        sleep(grace).await;
        shared.check_reachable()?;
        let is_unanswered = shared.challenged.send_if_modified(|it| it.remove(&member));
        let remove =
            |members: &mut Vec<Member>| members.extract_if(.., |it| it.id == member).count() > 0;
        Ok(is_unanswered && shared.members.send_if_modified(remove))
    }

    async fn answer_challenges(&self, member: ServerId) -> Result<LocalBoxFuture<'static, ()>> {
        self.shared.check_reachable()?;
        let mut watched = self.shared.challenged.subscribe();
        self.shared.challenged.send_if_modified(|it| it.remove(&member));
        Ok(async move { drop(watched.changed().await) }.boxed_local())
    }

    async fn leave(&self) {
        if let Some(member) = self.member.get().filter(|_| self.shared.check_reachable().is_ok()) {
            self.shared.expire(member);
        }
    }
}
