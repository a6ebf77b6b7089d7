//! A coordinator in memory, for a standalone server and for clusters that run within one process.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Coordinator, Member, Session};
use crate::model::ids::ServerId;
use crate::model::{Error, Result};

/// Clones coordinate the same cluster. No session ends by itself.
#[derive(Clone)]
pub struct Embedded {
    timeout: Duration,
    cluster_id: Arc<Mutex<Option<String>>>,
    members: watch::Sender<Vec<Member>>,
    /// Whether calls through this handle and its clones get through.
    is_reachable: Arc<AtomicBool>,
}

impl Embedded {
    pub fn new(timeout: Duration) -> Self {
        let (cluster_id, members) = Default::default();
        Self { timeout, cluster_id, members, is_reachable: Arc::new(true.into()) }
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
    fn timeout(&self) -> Duration {
        self.shared.timeout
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

    async fn leave(&self) {
        if let Some(member) = self.member.get().filter(|_| self.shared.check_reachable().is_ok()) {
            self.shared.expire(member);
        }
    }
}
