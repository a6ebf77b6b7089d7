//! The faults of a run: how one is chosen, carried out and healed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::link::{Condition, Link};
use crate::local_disk::Crash;
use crate::machine::Machine;
use crate::site::{CLIENTS, SESSION_TIMEOUT, Site, Storage};
use crate::trace;
use crate::workload::PATIENCE;
use crate::workload::history::History;

/// The most by which a machine's date is wrong.
const MOST_SKEW_MS: i64 = 600_000;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Crash(Crash),
    /// A clean shutdown, as on SIGTERM.
    Terminate,
    Pause,
    /// The date jumps to be wrong by so many milliseconds, and stays so.
    ClockJump(i64),
    /// The node is cut off from the hosts that `Side` names.
    Partition(Side, Loss),
    /// The node's links to storage and to the coordinator take on these conditions.
    Links {
        storage: Condition,
        coordinator: Condition,
    },
    /// The coordinator ends the session of a healthy node, which does not hear of it. Only its
    /// successors' wait for its lease keeps its reads from being stale.
    EarlyExpiry,
    /// The coordinator ends a membership, and goes on renewing its lease. The lease is then worthless,
    /// so only fencing in storage keeps the node's writes safe.
    BrokenLease,
    /// All of storage takes on this condition.
    Storage(Condition),
    StorageFull,
    /// The whole coordinator takes on this condition.
    Coordinator(Condition),
}

#[derive(Clone, Copy, Debug)]
pub enum Side {
    Clients,
    Nodes,
    Both,
}

#[derive(Clone, Copy, Debug)]
pub enum Loss {
    /// Packets arrive when the partition has healed.
    Held,
    Dropped,
    /// The node still receives, so requests take effect and their replies are lost.
    OutgoingDropped,
}

fn one_of<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

fn broken() -> Condition {
    one_of(&[Condition::Refusing, Condition::Dropping, Condition::Holding, Condition::Holding])
}

fn impaired() -> Condition {
    one_of(&[broken(), Condition::Flaky, Condition::Slow(SESSION_TIMEOUT / fastrand::u32(2..20))])
}

impl Fault {
    /// `may_break_leases` allows [`Fault::BrokenLease`].
    pub fn choose(site: &Site, may_break_leases: bool) -> Self {
        let loss = one_of(&[Loss::Held, Loss::Dropped, Loss::OutgoingDropped]);
        let mut choices = vec![
            Self::Crash(Crash::Kill),
            Self::Crash(Crash::PowerCut),
            Self::Terminate,
            Self::Pause,
            Self::ClockJump(fastrand::i64(-MOST_SKEW_MS..MOST_SKEW_MS)),
            Self::Partition(Side::Clients, loss),
            Self::Storage(impaired()),
            Self::StorageFull,
        ];
        if site.is_cluster() {
            choices.extend([
                Self::Partition(one_of(&[Side::Nodes, Side::Both]), loss),
                Self::Links { storage: impaired(), coordinator: Condition::Sound },
                Self::Links { storage: Condition::Sound, coordinator: impaired() },
                // It cannot learn of its successor from either, so only its lease stops its reads.
                Self::Links { storage: broken(), coordinator: broken() },
                Self::Coordinator(impaired()),
                Self::EarlyExpiry,
            ]);
            choices
                .extend(may_break_leases.then_some([Self::BrokenLease; 2]).into_iter().flatten());
        } else {
            choices.push(Self::Crash(Crash::PowerCut));
        }
        one_of(&choices)
    }

    /// Returns once the fault is healed. A fault of storage or of the coordinator ignores `machine`.
    pub async fn inflict(self, site: &Site, machine: &Arc<Machine>, history: &History) {
        // Half are shorter than a session, and the others lead to a failover.
        let sessions = if fastrand::bool() {
            0.05 + 0.55 * fastrand::f64()
        } else {
            1.3 + 1.7 * fastrand::f64()
        };
        let duration = SESSION_TIMEOUT.mul_f64(sessions);
        let target = if self.is_on_node() { machine.name } else { "all" };
        match self {
            Self::ClockJump(_) | Self::EarlyExpiry | Self::BrokenLease | Self::Terminate => {
                trace::announce(format_args!("{target}: {self:?}"))
            }
            _ => trace::announce(format_args!("{target}: {self:?} for {duration:.2?}")),
        }
        history.count("faults");
        match (self, &site.storage) {
            (Self::Crash(crash), _) => {
                // A machine without power does not even reset its connections.
                let silent = if crash == Crash::PowerCut {
                    others(site, machine, Side::Both)
                } else {
                    Vec::new()
                };
                crash_process(site, machine, crash).await;
                silent.iter().for_each(|&other| turmoil::hold(machine.name, other));
                sleep(duration).await;
                silent.iter().for_each(|&other| turmoil::release(machine.name, other));
                machine.set_should_run(true);
            }
            (Self::Terminate, _) => terminate(machine, duration / 4, history).await,
            (Self::Pause, _) => {
                let process = machine.process();
                process.iter().for_each(|process| process.pause());
                sleep(duration).await;
                process.iter().for_each(|process| process.resume());
            }
            (Self::ClockJump(skew), _) => machine.clock.skew_ms.store(skew, Ordering::Relaxed),
            (Self::Partition(side, loss), _) => {
                partition(machine.name, &others(site, machine, side), loss, duration).await
            }
            (Self::Links { storage, coordinator }, _) => {
                machine.to_storage.set(storage);
                machine.to_coordinator.set(coordinator);
                sleep(duration).await;
                // One at a time, so that late writes may reach storage before the node learns anything.
                let mut links = [&machine.to_storage, &machine.to_coordinator];
                fastrand::shuffle(&mut links);
                for link in links {
                    link.set(Condition::Sound);
                    sleep(SESSION_TIMEOUT.mul_f64(0.1 * fastrand::f64())).await;
                }
            }
            (Self::BrokenLease, Storage::Shared { ensemble, .. }) => {
                let (now, duration) = (history.now(), SESSION_TIMEOUT * 3 / 2);
                history.records().excused_reads.push(now..now + duration + SESSION_TIMEOUT);
                ensemble.deceive(&machine.address(), duration).await;
            }
            (Self::EarlyExpiry, Storage::Shared { ensemble, .. }) => {
                machine.to_coordinator.set(Condition::Holding);
                ensemble.expire_early(&machine.address());
                sleep(SESSION_TIMEOUT).await;
                machine.to_coordinator.set(Condition::Sound);
            }
            (Self::Storage(condition), Storage::Local(disk)) => {
                disk.set(condition);
                sleep(duration).await;
                disk.set(Condition::Sound);
            }
            (Self::Storage(condition), Storage::Shared { link, .. }) => {
                impair(link, condition, duration).await
            }
            (Self::Coordinator(condition), Storage::Shared { ensemble, .. }) => {
                impair(&ensemble.link, condition, duration).await
            }
            (Self::StorageFull, _) => {
                let used: usize = site.files().files().values().map(Vec::len).sum();
                site.files().set_capacity(Some(used + fastrand::usize(..16 << 10)));
                sleep(duration).await;
                site.files().set_capacity(None);
            }
            (Self::EarlyExpiry | Self::BrokenLease | Self::Coordinator(_), Storage::Local(_)) => {
                unreachable!("it is not chosen without a cluster")
            }
        }
    }

    pub fn is_on_node(self) -> bool {
        !matches!(self, Self::Storage(_) | Self::StorageFull | Self::Coordinator(_))
    }
}

fn others(site: &Site, machine: &Machine, side: Side) -> Vec<&'static str> {
    let nodes = site.machines.iter().map(|it| it.name).filter(|name| *name != machine.name);
    match side {
        Side::Clients => vec![CLIENTS],
        Side::Nodes => nodes.collect(),
        Side::Both => nodes.chain([CLIENTS]).collect(),
    }
}

/// Shuts the machine's server down cleanly, and starts it again after `downtime`.
pub async fn terminate(machine: &Machine, downtime: Duration, history: &History) {
    machine.set_should_run(false);
    if let Some(process) = machine.process()
        && timeout(PATIENCE, process.death()).await.is_err()
    {
        history.violation(format!("{} does not shut down", machine.name));
    }
    sleep(downtime).await;
    machine.set_should_run(true);
}

/// Leaves the machine without a server.
async fn crash_process(site: &Site, machine: &Machine, crash: Crash) {
    let process = machine.process();
    if let Storage::Local(disk) = &site.storage {
        if let Some(process) = &process {
            disk.crash_after(crash, fastrand::u32(1..8));
            let _ = timeout(SESSION_TIMEOUT / 4, process.death()).await;
        }
        disk.crash(crash);
    }
    process.into_iter().chain(machine.process()).for_each(|process| process.kill());
    machine.set_should_run(false);
}

async fn partition(node: &str, others: &[&str], loss: Loss, duration: Duration) {
    for &other in others {
        match loss {
            Loss::Held => turmoil::hold(node, other),
            Loss::Dropped => turmoil::partition(node, other),
            Loss::OutgoingDropped => turmoil::partition_oneway(node, other),
        }
    }
    sleep(duration).await;
    for &other in others {
        turmoil::release(node, other);
        turmoil::repair(node, other);
    }
}

async fn impair(link: &Link, condition: Condition, duration: Duration) {
    link.set(condition);
    sleep(duration).await;
    link.set(Condition::Sound);
}
