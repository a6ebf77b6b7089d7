//! The master owns the catalog: which tables and regions exist, and which server owns each region.
//! Every node runs this actor. It is active on the oldest member, and stands by on the others.
//!
//! # How anything changes
//!
//! Every change is one commit of the catalog. Before the commit, nothing has happened that a new
//! master must undo. After it, the master sends each server *orders*, which describe all that
//! should be, and deletes the files that nothing refers to. Both are idempotent, and a new master
//! does them too. So a change that was cut short needs no record and no repair.
//!
//! Four parts make up the core, on which every job builds:
//!
//! | File | Does |
//! |---|---|
//! | `catalog_writer.rs` | Commits the catalog, one change at a time |
//! | `orders.rs` | Tells the servers what to open and close |
//! | `servers.rs` | Polls the servers, and knows which of them can take regions |
//! | `garbage/mod.rs` | Queues what may have become garbage |
//!
//! Each job is a type with its own state. `active.rs` puts them together and starts their chores,
//! and `requests.rs` takes a client's request to the job that carries it out. All run as tasks of
//! one thread, so a slow split delays no failover, and their state needs only a `RefCell`, which is
//! never borrowed across an `await`.
//!
//! There are three locks, always taken in this order: the file collector's, a transition's
//! reservation of its regions, and the catalog writer's. An index also has one for its builds.
//!
//! `docs/architecture.md` follows a failover from file to file.

mod active;
mod balancer;
mod catalog_writer;
mod chore;
mod failover;
mod garbage;
mod indexes;
mod modules;
mod new_regions;
mod observers;
mod orders;
mod quotas;
mod repair;
mod requests;
mod restores;
mod schema;
mod servers;
mod snapshots;
mod transitions;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use active::{ActiveMaster, Dependencies};
use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};

use super::life::Life;
use super::mailbox::{Post, counted};
use super::peers::Peers;
use super::region_server::RegionServer;
use super::{Node, Reply, answer};
use crate::model::ids::{STANDALONE, ServerId};
use crate::model::{Error, Result};
use crate::rpc::message::AdminRequest;
use crate::runtime;

pub enum ToMaster {
    /// A client's request. For those that have one, the reply is a count or the replaced setting.
    Change {
        id: u128,
        request: AdminRequest,
        user: Option<String>,
        reply: Reply<u64>,
    },
    /// Moves a server's regions away. It replies once none is left that another server can take.
    HandOver(ServerId, Reply<()>),
    MembersChanged,
}

impl Message for ToMaster {
    type Result = ();
}

pub struct Master {
    dependencies: Dependencies,
    role: Role,
    _life: Arc<Life>,
}

/// An active master never stands by again. If it is fenced, its whole node joins anew.
enum Role {
    Standby,
    ClaimingCatalog,
    Active(Rc<ActiveMaster>),
}

impl Master {
    /// Starts the actor, and gives the client through which this node calls any node's master or
    /// region server.
    pub fn launch(node: Arc<Node>, server: Addr<RegionServer>) -> Peers {
        let (context, membership) = (Context::new(), node.membership.clone());
        let peers = Peers::new(&node, server, context.address());
        let dependencies = Dependencies {
            config: node.config.clone(),
            engine: node.engine.clone(),
            membership: node.membership.clone(),
            coprocessors: node.coprocessors.clone(),
            peers: peers.clone(),
        };
        let _life = Life::new(move || membership.fail(super::internal_failure()));
        context.run(Self { dependencies, role: Role::Standby, _life });
        peers
    }

    fn activate_if_oldest(&mut self, context: &mut Context<Self>) {
        let membership = &self.dependencies.membership;
        if membership.members.borrow().first() == Some(&membership.member) {
            self.role = Role::ClaimingCatalog;
            let starting = ActiveMaster::start(self.dependencies.clone()).into_actor(self);
            context.spawn(starting.map(|started, master, _| master.finish_activation(started)));
        }
    }

    fn finish_activation(&mut self, started: Result<ActiveMaster>) {
        let Dependencies { config, membership, .. } = &self.dependencies;
        self.role = Role::Standby;
        match started {
            Ok(active) => {
                active.members_changed();
                self.role = Role::Active(active.into());
                membership.is_master.store(true, Ordering::Relaxed);
                let is_standalone = membership.member.id == STANDALONE;
                membership.is_ready.send_modify(|is_ready| *is_ready |= is_standalone);
            }
            Err(error) if error.is_transient() && config.cluster.is_some() => {
                tracing::warn!("cannot take office as master yet: {error}");
            }
            Err(error) => membership.fail(error),
        }
    }

    /// Passes an event to the active master. A standby looks whether its turn has come instead.
    fn notify(&mut self, event: fn(&ActiveMaster), context: &mut Context<Self>) {
        match &self.role {
            Role::Standby => self.activate_if_oldest(context),
            Role::ClaimingCatalog => {}
            Role::Active(active) => event(active),
        }
    }

    /// Runs a request as a task of its own, which goes on even if nobody waits for the reply.
    fn spawn_request<T: 'static>(
        &self,
        reply: Reply<T>,
        work: impl AsyncFnOnce(&ActiveMaster) -> Result<T> + 'static,
    ) {
        let Role::Active(active) = &self.role else {
            return answer(reply, Err(Error::Unavailable("no master is in office".into())));
        };
        let active = active.clone();
        runtime::spawn_local(async move { answer(reply, work(&active).await) });
    }
}

impl Actor for Master {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.dependencies.config.tick, |master, context| {
            master.notify(ActiveMaster::tick, context)
        });
        let (mut members, address) =
            (self.dependencies.membership.members.subscribe(), context.address());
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
                self.spawn_request(reply, async move |active| {
                    active.requests.execute(id, user, request).await
                });
            }
            ToMaster::HandOver(server, reply) => {
                self.spawn_request(reply, async move |active| active.balancer.drain(server).await);
            }
            ToMaster::MembersChanged => self.notify(ActiveMaster::members_changed, context),
        }
    }
}
