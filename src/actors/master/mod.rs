//! Owns the catalog, on the oldest member of the cluster; on the others it stands by.
//!
//! Every change is one commit of the catalog. Before it, nothing has happened that a successor
//! must undo. After it, the master tells each server the whole of what should be, and deletes what
//! no longer is; both are idempotent, and a successor does them too. So a change that was cut
//! short needs no record and no repair.

mod changes;
mod collect;
mod commit;
mod duties;
mod indexes;
mod observed;
mod office;
mod quotas;
mod repair;
mod restores;
mod snapshots;
mod transitions;

use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use office::Office;

use super::life::Life;
use super::mailbox::{Post, counted};
use super::peers::Peers;
use super::region_server::RegionServer;
use super::{Node, Reply, answer};
use crate::model::ids::{STANDALONE, ServerId};
use crate::model::{Error, Result};
use crate::rpc::links::Links;
use crate::rpc::message::AdminRequest;
use crate::runtime;

pub enum ToMaster {
    /// Replies with what it counted or replaced, if it is a change that says.
    Change {
        id: u128,
        request: AdminRequest,
        user: Option<String>,
        reply: Reply<u64>,
    },
    /// Replies once the server has no region that another can take.
    HandOver(ServerId, Reply<()>),
    MembersChanged,
}

impl Message for ToMaster {
    type Result = ();
}

pub struct Master {
    peers: Peers,
    office: Option<Rc<Office>>,
    is_taking_office: bool,
    _life: Arc<Life>,
}

impl Master {
    pub fn launch(node: Arc<Node>, server: Addr<RegionServer>) -> Peers {
        let (context, mourner) = (Context::new(), node.clone());
        let links = Links::new(node.security.dialer(None)).into();
        let peers = Peers { node, server, master: context.address(), links };
        let _life = Life::new(move || mourner.membership.fail(super::internal_failure()));
        context.run(Self { peers: peers.clone(), office: None, is_taking_office: false, _life });
        peers
    }

    fn take_office(&mut self, context: &mut Context<Self>) {
        let node = self.peers.node.clone();
        let is_oldest = node.membership.members.borrow().first() == Some(&node.membership.member);
        if !is_oldest
            || self.office.is_some()
            || std::mem::replace(&mut self.is_taking_office, true)
        {
            return;
        }
        let taking = Office::take(self.peers.clone()).into_actor(self);
        context.spawn(taking.map(move |office, master, _| {
            master.is_taking_office = false;
            match office {
                Ok(office) => {
                    master.office.insert(office).members_changed();
                    node.membership.is_master.store(true, std::sync::atomic::Ordering::Relaxed);
                    node.membership.is_ready.send_modify(|is_ready| {
                        *is_ready |= node.membership.member.id == STANDALONE
                    });
                }
                Err(error) if error.is_transient() && node.config.cluster.is_some() => {
                    tracing::warn!("cannot take office as master yet: {error}");
                }
                Err(error) => node.membership.fail(error),
            }
        }));
    }

    /// The work goes on whether or not anybody still waits for it.
    fn run<T: 'static, F: Future<Output = Result<T>> + 'static>(
        &self,
        reply: Reply<T>,
        work: impl FnOnce(Rc<Office>) -> F,
    ) {
        match self.office.clone().map(work) {
            Some(work) => drop(runtime::spawn_local(async move { answer(reply, work.await) })),
            None => answer(reply, Err(Error::Unavailable("no master is in office".into()))),
        }
    }
}

impl Actor for Master {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.peers.node.config.tick, |master, context| match &master.office {
            Some(office) => office.tick(),
            None => master.take_office(context),
        });
        let (mut members, address) =
            (self.peers.node.membership.members.subscribe(), context.address());
        members.mark_changed();
        runtime::spawn_local(async move {
            while members.changed().await.is_ok() {
                address.post(ToMaster::MembersChanged);
            }
        });
    }
}

counted!(Master, ToMaster, Master);

impl Handler<ToMaster> for Master {
    type Result = ();

    fn handle(&mut self, message: ToMaster, context: &mut Context<Self>) {
        match message {
            ToMaster::Change { id, request, user, reply } => {
                self.run(reply, |office| office.change_for(user, id, request));
            }
            ToMaster::HandOver(server, reply) => self.run(reply, |office| office.hand_over(server)),
            ToMaster::MembersChanged => match &self.office {
                Some(office) => office.members_changed(),
                None => self.take_office(context),
            },
        }
    }
}
