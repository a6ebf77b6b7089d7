//! How a node joins its cluster, and keeps its lease and its list of members current.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::node::Membership;
use super::peers::call_at;
use super::{Node, Security, off_thread};
use crate::catalog::Catalog;
use crate::cluster::{Coordinator, Session, upgrade};
use crate::config::Config;
use crate::model::{Error, Result};
use crate::rpc::links::Links;
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::runtime;
use crate::runtime::time::sleep;
use crate::storage::Engine;
use crate::storage::disk::{Disk, identity};
use crate::storage::log::ObjectLog;

/// Renewals in the length of a lease, so that several can fail before it ends.
const RENEWALS: u32 = 5;
/// The fewest renewals in `session_timeout`, since an old lease makes its node a suspect.
const RENEWALS_IN_TIMEOUT: u32 = 8;

/// Gives the id of the cluster, after checking that the roots and the coordinator agree on it. The
/// first node of a cluster makes the id.
pub async fn identify(session: &dyn Session, disks: [Arc<dyn Disk>; 2]) -> Result<String> {
    // The coordinator is read first, since the first node marks the root before the coordinator.
    let (coordinated, root) = (session.cluster_id(None).await?, disks[0].clone());
    let id = off_thread(move || match (identity::read(&*disks[0])?, coordinated) {
        (found, Some(id)) if found.as_ref() != Some(&id) => {
            Err(identity::wrong_root(&*disks[0], found.as_deref(), &id))
        }
        _ => identity::adopt(&*disks[0], &*disks[1]),
    });
    let id = id.await?;
    match session.cluster_id(Some(&id)).await? {
        Some(other) if other != id => Err(identity::wrong_root(&*root, Some(&id), &other)),
        _ => Ok(id),
    }
}

#[derive(Clone)]
pub struct Joiner {
    config: Arc<Config>,
    security: Arc<Security>,
    engine: Engine,
    membership: Arc<Membership>,
}

impl Joiner {
    pub fn new(node: &Node) -> Self {
        Self {
            config: node.config.clone(),
            security: node.security.clone(),
            engine: node.engine.clone(),
            membership: node.membership.clone(),
        }
    }

    /// Opens a session, and checks that the node may join. It can be repeated.
    pub async fn open_session(&self, coordinator: &dyn Coordinator) -> Result<Rc<dyn Session>> {
        let (session, engine) = (coordinator.connect().await?, self.engine.clone());
        if self.config.cluster.is_none() {
            return off_thread(move || identity::check_standalone(&*engine.disk))
                .await
                .map(|()| session);
        }
        identify(&*session, [engine.disk.clone(), engine.log_disk.clone()]).await?;
        let (members, _) = session.members().await?;
        let own = &self.membership.member;
        if let Some(other) = members.iter().find(|member| member.roots != own.roots) {
            let describe = |[root, log]: &[String; 2]| format!("{root} with its log in {log}");
            let (own, theirs) = (describe(&own.roots), describe(&other.roots));
            let cause = format!("this node would use {own}, but {} uses {theirs}", other.address);
            return Err(Error::Invalid(cause));
        }
        upgrade::check_neighbours(own, &members)?;
        let disk = engine.disk.clone();
        match off_thread(move || Catalog::read(&*disk)).await {
            Ok(catalog) => {
                own.versions.check_cluster(catalog.servers.version)?;
                if members.is_empty() {
                    self.check_root_is_unused(&*session, &catalog).await?;
                }
            }
            Err(newer @ Error::Incompatible(_)) => return Err(newer),
            // The catalog that the master's orders name is checked too.
            Err(error) if matches!(error, Error::Superseded(_)) || !members.is_empty() => {}
            Err(error) => return Err(error),
        }
        off_thread(move || ObjectLog::begin(&*engine.log_disk, engine.server)).await?;
        Ok(session)
    }

    /// A coordinator that knows no members may be new, or may be the wrong one. It is the wrong one
    /// if a server in the catalog still runs on this root without being a member.
    ///
    /// That server may also have lost its session a moment ago. So the refusal is one that can pass:
    /// it ends a first start, but a node that is joining again waits.
    async fn check_root_is_unused(&self, session: &dyn Session, catalog: &Catalog) -> Result<()> {
        let links = Links::new(self.security.dialer(None));
        let others =
            catalog.servers.enrolled.iter().filter(|it| **it.1 != self.membership.member.address);
        let own_root = &self.membership.member.roots[0];
        let asked = others.map(async |(&id, address)| {
            let response = call_at(&links, (id, address), PeerRequest::Roots).await;
            let is_here = matches!(response, Ok(PeerResponse::Roots([it, _])) if it == *own_root);
            is_here.then_some((id, address))
        });
        let users = join_all(asked).await;
        let (members, _) = session.members().await?;
        match users.into_iter().flatten().find(|(id, _)| members.iter().all(|it| it.id != *id)) {
            Some((_, address)) => Err(Error::Unavailable(format!(
                "{own_root} is in use by {address}, which has another ZooKeeper or another path in it"
            ))),
            None => Ok(()),
        }
    }

    /// Becomes a member. A task then keeps the lease and the list of members current, answers
    /// challenges, and gives up the membership when the session ends.
    pub async fn join(&self, session: Rc<dyn Session>) -> Result<()> {
        let sent_at = self.engine.clock.uptime();
        session.join(&self.membership.member).await?;
        self.engine.lease.extend(sent_at, session.lease_terms());
        let this = self.clone();
        runtime::spawn_local(async move {
            let error = tokio::select! {
                error = this.renew_lease(&*session) => error,
                error = this.watch_members(&*session) => error,
                error = this.answer_challenges(&*session) => error,
            };
            this.membership.give_up(error);
        });
        Ok(())
    }

    /// The lease runs from when a renewal was sent, since the coordinator cannot have heard of it
    /// sooner. Returns only when the session has ended.
    async fn renew_lease(&self, session: &dyn Session) -> Error {
        let (terms, mut is_failing) = (session.lease_terms(), false);
        let timeout = self.config.cluster.as_ref().map_or(Duration::MAX, |it| it.session_timeout);
        let period =
            (terms.length / RENEWALS).min(timeout / RENEWALS_IN_TIMEOUT).min(self.config.tick);
        loop {
            sleep(if is_failing { period / 4 } else { period }).await;
            let sent_at = self.engine.clock.uptime();
            let renewed = session.renew().await;
            match (&renewed, std::mem::replace(&mut is_failing, renewed.is_err())) {
                (Ok(()), _) => self.engine.lease.extend(sent_at, terms),
                (Err(ended @ Error::Superseded(_)), _) => return ended.clone(),
                (Err(error), false) => tracing::warn!("cannot renew the lease: {error}"),
                (Err(_), true) => {}
            }
        }
    }

    /// Keeps other members from expelling this one. Returns only when the session has ended.
    async fn answer_challenges(&self, session: &dyn Session) -> Error {
        loop {
            match session.answer_challenges(self.membership.member.id).await {
                Ok(challenged) => challenged.await,
                Err(ended @ Error::Superseded(_)) => return ended,
                Err(_) => sleep(self.config.tick / 10).await,
            }
        }
    }

    /// Returns only when this node is no longer a member.
    async fn watch_members(&self, session: &dyn Session) -> Error {
        loop {
            match session.members().await {
                Ok((members, _)) if !members.contains(&self.membership.member) => {
                    return Error::Superseded("it is no longer a member".into());
                }
                Ok((members, changed)) => {
                    // A distant release may have joined between this node's check and its joining.
                    if let Err(error) = upgrade::check_neighbours(&self.membership.member, &members)
                    {
                        return error;
                    }
                    self.membership.members.send_replace(members.into());
                    changed.await;
                }
                Err(ended @ Error::Superseded(_)) => return ended,
                Err(_) => sleep(self.config.tick / 10).await,
            }
        }
    }
}
