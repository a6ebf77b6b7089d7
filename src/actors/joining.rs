//! How a node joins its cluster, and keeps its lease and its list of members current.

use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;

use super::peers::call_at;
use super::{Node, off_thread};
use crate::catalog::Catalog;
use crate::cluster::{Coordinator, Session};
use crate::model::{Error, Result};
use crate::rpc::links::Links;
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::runtime;
use crate::runtime::time::sleep;
use crate::storage::disk::{Disk, identity};
use crate::storage::log::ObjectLog;

/// Renewals in each timeout of the session, so that several can fail before the lease ends.
const RENEWALS: u32 = 8;

/// The id of the cluster, once the roots and the coordinator are known to agree on it.
pub async fn identify(session: &dyn Session, disks: [Arc<dyn Disk>; 2]) -> Result<String> {
    // In this order, since the first node of a cluster marks the root before the coordinator.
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

/// Opens a session, and checks that the node may join. It can be repeated.
pub async fn approach(node: &Arc<Node>, coordinator: &dyn Coordinator) -> Result<Rc<dyn Session>> {
    let (session, engine) = (coordinator.connect().await?, node.engine.clone());
    if node.config.cluster.is_none() {
        return off_thread(move || identity::check_standalone(&*engine.disk))
            .await
            .map(|()| session);
    }
    identify(&*session, [engine.disk.clone(), engine.log_disk.clone()]).await?;
    let (members, _) = session.members().await?;
    let own = &node.membership.member;
    if let Some(other) = members.iter().find(|member| member.roots != own.roots) {
        let describe = |[root, log]: &[String; 2]| format!("{root} with its log in {log}");
        let (own, theirs) = (describe(&own.roots), describe(&other.roots));
        let cause = format!("this node would use {own}, but {} uses {theirs}", other.address);
        return Err(Error::Invalid(cause));
    } else if members.is_empty() {
        check_root_is_unused(node, &*session).await?;
    }
    off_thread(move || ObjectLog::begin(&*engine.log_disk, engine.server)).await?;
    Ok(session)
}

/// A coordinator that knows no members may be new, or may be the wrong one.
async fn check_root_is_unused(node: &Node, session: &dyn Session) -> Result<()> {
    let (disk, links) = (node.engine.disk.clone(), Links::new(node.security.dialer(None)));
    let catalog = match off_thread(move || Catalog::read(&*disk)).await {
        Err(Error::Superseded(_)) => return Ok(()),
        catalog => catalog?,
    };
    let others =
        catalog.servers.enrolled.iter().filter(|it| **it.1 != node.membership.member.address);
    let asked = others.map(async |(&id, address)| {
        let response = call_at(&links, (id, address), PeerRequest::Roots).await;
        let is_here =
            matches!(response, Ok(PeerResponse::Roots([it, _])) if it == node.membership.member.roots[0]);
        is_here.then_some((id, address))
    });
    let users = join_all(asked).await;
    let (members, _) = session.members().await?;
    match users.into_iter().flatten().find(|(id, _)| members.iter().all(|it| it.id != *id)) {
        Some((_, address)) => Err(Error::Invalid(format!(
            "{} is in use by {address}, which has another ZooKeeper or another path in it",
            node.membership.member.roots[0]
        ))),
        None => Ok(()),
    }
}

/// Becomes a member, and stays one until the session ends.
pub async fn join(node: &Arc<Node>, session: Rc<dyn Session>) -> Result<()> {
    let sent_at = node.engine.clock.uptime();
    session.join(&node.membership.member).await?;
    node.engine.lease.extend(sent_at, session.timeout());
    let node = node.clone();
    runtime::spawn_local(async move {
        let error = tokio::select! {
            error = keep_lease(&node, &*session) => error,
            error = watch_members(&node, &*session) => error,
        };
        node.membership.give_up(error);
    });
    Ok(())
}

async fn keep_lease(node: &Node, session: &dyn Session) -> Error {
    let mut is_failing = false;
    loop {
        let period = (session.timeout() / RENEWALS).min(node.config.tick);
        sleep(if is_failing { period / 4 } else { period }).await;
        let sent_at = node.engine.clock.uptime();
        let renewed = session.renew().await;
        match (&renewed, std::mem::replace(&mut is_failing, renewed.is_err())) {
            (Ok(()), _) => node.engine.lease.extend(sent_at, session.timeout()),
            (Err(ended @ Error::Superseded(_)), _) => return ended.clone(),
            (Err(error), false) => tracing::warn!("cannot renew the lease: {error}"),
            (Err(_), true) => {}
        }
    }
}

async fn watch_members(node: &Node, session: &dyn Session) -> Error {
    loop {
        match session.members().await {
            Ok((members, _)) if !members.contains(&node.membership.member) => {
                return Error::Superseded("it is no longer a member".into());
            }
            Ok((members, changed)) => {
                node.membership.members.send_replace(members.into());
                changed.await;
            }
            Err(ended @ Error::Superseded(_)) => return ended,
            Err(_) => sleep(node.config.tick / 10).await,
        }
    }
}
