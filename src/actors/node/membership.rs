//! This node's standing in its cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::cluster::Member;
use crate::model::Error;
use crate::model::ids::STANDALONE;
use crate::model::version::{ClusterVersion, Versions};
use crate::runtime::lease::Lease;

/// Who this node is, who the others are, and whether it is starting, serving or stopping.
pub struct Membership {
    pub member: Member,
    /// The live members, oldest first. Empty until this node has joined.
    pub members: watch::Sender<Arc<[Member]>>,
    /// A format that came with a later protocol version than this must not be written yet.
    pub cluster_version: ClusterVersion,
    /// The uptime at which another node last called this one.
    pub called_at: Mutex<Duration>,
    /// Whether this node has carried out the master's first orders.
    pub is_ready: watch::Sender<bool>,
    /// Whether this node's latest probe of storage failed.
    pub lacks_storage: AtomicBool,
    /// Whether the active master runs on this node.
    pub is_master: AtomicBool,
    is_leaving: AtomicBool,
    ending: watch::Sender<Option<Ending>>,
    lease: Arc<Lease>,
}

/// Why a node stops although nobody has asked it to.
#[derive(Clone)]
pub enum Ending {
    /// It is no longer a member, or should not be. It can join again.
    Lost(Error),
    /// Joining again would not help, so the server stops.
    Failed(Error),
}

impl Membership {
    pub(super) fn new(member: Member, lease: Arc<Lease>, uptime: Duration) -> Self {
        // Until the master says more, other nodes may read only the older formats.
        let Versions { oldest, newest } = member.versions;
        Self {
            cluster_version: ClusterVersion::new(if member.id == STANDALONE {
                newest
            } else {
                oldest
            }),
            member,
            members: watch::Sender::default(),
            called_at: Mutex::new(uptime),
            is_ready: watch::Sender::default(),
            lacks_storage: AtomicBool::new(false),
            is_master: AtomicBool::new(false),
            is_leaving: AtomicBool::new(false),
            ending: watch::Sender::default(),
            lease,
        }
    }

    /// Stops serving at once, and leaves the regions to others.
    pub fn give_up(&self, cause: Error) {
        self.end(Ending::Lost(cause));
    }

    pub fn fail(&self, cause: Error) {
        self.end(Ending::Failed(cause));
    }

    fn end(&self, ending: Ending) {
        self.lease.revoke();
        self.ending.send_modify(|first| *first = first.take().or(Some(ending)));
    }

    pub async fn ending(&self) -> Ending {
        let mut watched = self.ending.subscribe();
        let ending = watched.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        ending.expect("the sender is in this node")
    }

    pub fn start_leaving(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
    }

    pub fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::Relaxed)
    }
}
