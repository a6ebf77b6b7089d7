//! Finds the members that have died, frozen or lost the coordinator, and expels them.
//!
//! The master pings every member. The others ping the master, and everyone while the master does not
//! answer, since its successor may have failed with it. A member is *suspected* once its port refuses
//! calls, or once it has been silent to the caller or to the coordinator for most of
//! `session_timeout`.
//!
//! The fault may be the caller's own, or that of the network between the two. So the caller only
//! *challenges* the suspect through the coordinator, and expels it if it does not answer there either.
//! A wrong expulsion costs a failover and nothing else: `runtime/lease.rs` keeps it safe.
//!
//! However a membership ends, the wait for its lease begins at once, and so does the sealing of its log.

use std::cell::Cell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::node::Membership;
use super::peers::call_at;
use super::{Node, off_thread};
use crate::cluster::{Member, Session};
use crate::model::Error;
use crate::model::ids::ServerId;
use crate::rpc::links::Links;
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::runtime;
use crate::runtime::net::Stream;
use crate::runtime::time::{Instant, sleep, timeout_at};
use crate::storage::Engine;
use crate::storage::log::Seals;

/// Pings in the length of a lease.
const PINGS: u32 = 10;

#[derive(Clone, Copy)]
struct Timing {
    /// The pause between two pings, and the time that a suspect whose port refuses calls has to answer
    /// its challenge.
    period: Duration,
    /// The silence that makes a member a suspect.
    patience: Duration,
    /// The time that a silent suspect has to answer its challenge.
    grace: Duration,
}

pub struct FailureDetector {
    session: Rc<dyn Session>,
    membership: Arc<Membership>,
    engine: Engine,
    /// Connections of its own, on which no ping waits behind another call.
    links: Links,
    tick: Duration,
    timing: Timing,
    is_master_silent: Cell<bool>,
}

enum Ping {
    /// The member was in touch with the coordinator at this time.
    Answered {
        in_touch_at: Option<Instant>,
        is_leaving: bool,
    },
    /// The member's port is closed, or another node has it.
    Refused,
    Unanswered,
}

impl FailureDetector {
    /// It does nothing if successors do not wait for leases, since only that makes an expulsion safe.
    pub fn start(node: &Node, session: Rc<dyn Session>, session_timeout: Duration) {
        let (terms, grace) = (session.lease_terms(), session_timeout / 4);
        if terms.wait.is_zero() {
            return;
        }
        let detector = Self {
            session,
            membership: node.membership.clone(),
            engine: node.engine.clone(),
            links: Links::new(node.security.dialer(None)),
            tick: node.config.tick,
            timing: Timing {
                period: terms.length / PINGS,
                patience: session_timeout - grace,
                grace,
            },
            is_master_silent: Cell::new(false),
        };
        runtime::spawn_local(Rc::new(detector).follow_members());
    }

    /// Watches each other member from a task of its own, for as long as this node runs.
    async fn follow_members(self: Rc<Self>) {
        let (mut members, mut known) = (self.membership.members.subscribe(), Arc::default());
        members.mark_changed();
        while members.changed().await.is_ok() {
            let former: Arc<[Member]> = std::mem::replace(&mut known, members.borrow().clone());
            let own = &self.membership.member;
            for member in known.iter().filter(|it| *it != own && !former.contains(it)) {
                runtime::spawn_local(self.clone().watch(member.clone()));
            }
            for departed in former.iter().filter(|it| !known.contains(it)) {
                self.engine.lease.note_departure(departed.id);
                if self.is_master(own) {
                    self.seal(departed.id);
                }
            }
        }
    }

    /// Sealing can take seconds, so it does not wait for the regions to get new owners. Those seal the
    /// log too, and report what goes wrong.
    fn seal(&self, log: ServerId) {
        let engine = self.engine.clone();
        runtime::spawn_local(off_thread(move || Seals::default().seal(&engine, log)));
    }

    async fn watch(self: Rc<Self>, member: Member) {
        let Timing { period, patience, grace } = self.timing;
        let mut heard_at = Instant::now();
        // A member that is shutting down closes its port, and one that has answered a challenge has
        // shown that its port says nothing about it.
        let mut do_refusals_count = true;
        while self.membership.members.borrow().contains(&member) {
            if !self.is_responsible_for(&member) {
                sleep(period).await;
                heard_at = Instant::now();
                continue;
            }
            let is_refused = match self.ping(&member, heard_at + patience).await {
                Ping::Answered { in_touch_at, is_leaving } => {
                    heard_at = heard_at.max(in_touch_at.unwrap_or(heard_at));
                    do_refusals_count = !is_leaving;
                    false
                }
                Ping::Refused => true,
                Ping::Unanswered => false,
            };
            // Silence does not count while this node is paused, or the coordinator is slow or down.
            if self.engine.lease.age() > patience / 2 {
                heard_at = Instant::now();
            }
            let is_gone = is_refused && do_refusals_count;
            if is_gone || heard_at.elapsed() >= patience {
                do_refusals_count &=
                    !self.challenge(&member, if is_gone { period } else { grace }).await;
                heard_at = Instant::now();
            }
            sleep(period.min(self.tick)).await;
        }
    }

    fn is_master(&self, member: &Member) -> bool {
        self.membership.members.borrow().first() == Some(member)
    }

    fn is_responsible_for(&self, member: &Member) -> bool {
        self.is_master(&self.membership.member)
            || self.is_master(member)
            || self.is_master_silent.get()
    }

    async fn ping(&self, member: &Member, deadline: Instant) -> Ping {
        let sent_at = Instant::now();
        // An answer that takes longer than this is late, and a failure that does is no refusal.
        let due_at = sent_at + 2 * self.timing.period;
        let call = call_at(&self.links, (member.id, &member.address), PeerRequest::Ping);
        let mut call = std::pin::pin!(call);
        let prompt = timeout_at(due_at, &mut call).await;
        if self.is_master(member) {
            self.is_master_silent.set(!matches!(prompt, Ok(Ok(_))));
        }
        let answer = match prompt {
            Ok(Err(Error::Superseded(_))) => return Ping::Refused,
            Ok(Err(_)) if is_closed(&member.address, due_at).await => return Ping::Refused,
            Ok(answer) => Ok(answer),
            Err(_) => timeout_at(deadline, call).await,
        };
        match answer {
            Ok(Ok(PeerResponse::Pong { lease_age, is_leaving })) => {
                Ping::Answered { in_touch_at: sent_at.checked_sub(lease_age), is_leaving }
            }
            _ => Ping::Unanswered,
        }
    }

    /// Expels the suspect unless it answers within `grace`. Says whether it has answered.
    async fn challenge(&self, suspect: &Member, grace: Duration) -> bool {
        let Ok(is_expelled) = self.session.expel(suspect.id, grace).await else { return false };
        if is_expelled {
            tracing::warn!(server = suspect.address, "a server does not answer, and is expelled");
        }
        !is_expelled
    }
}

/// Whether nothing listens at the address. A call also fails at once when the member has too many
/// connections, or this node too few descriptors, and those are no signs of death.
async fn is_closed(address: &str, deadline: Instant) -> bool {
    let connected = timeout_at(deadline, Stream::connect(address)).await;
    matches!(connected, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
}
