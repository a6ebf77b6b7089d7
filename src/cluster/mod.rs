//! Membership and election. A coordinator says who is alive, and the oldest member is the master.
//! It decides nothing else: what keeps writes safe is fencing in storage.

mod embedded;
mod placement;
pub mod upgrade;
#[cfg(feature = "cluster")]
mod zookeeper;

use std::rc::Rc;
use std::time::Duration;

pub use embedded::Embedded;
use futures::future::LocalBoxFuture;
pub use placement::{Moves, Placement};
use serde::{Deserialize, Serialize};
#[cfg(feature = "cluster")]
pub use zookeeper::ZooKeeper;

use crate::model::Result;
use crate::model::ids::ServerId;
use crate::model::version::Versions;
use crate::runtime::lease::LeaseTerms;

/// One start of a node. A node that loses its membership comes back as a member with a new id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: ServerId,
    /// Where clients and other nodes reach it.
    pub address: String,
    /// Its storage root and the root of its log, on which all members must agree. The field is stored
    /// under a name that release 0.2.0 does not know, which keeps that release from joining.
    #[serde(rename = "storage", alias = "roots")]
    pub roots: [String; 2],
    /// Where HBase's clients reach it, if they can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hbase: Option<String>,
    /// The release of Minke that it runs. Only the entries of 0.2.0 lack this and the next.
    #[serde(default = "unnamed_release")]
    pub release: String,
    #[serde(default = "unnamed_versions")]
    pub versions: Versions,
}

fn unnamed_release() -> String {
    "0.2.0".into()
}

fn unnamed_versions() -> Versions {
    Versions { oldest: 2, newest: 2 }
}

/// The service that keeps the list of members: ZooKeeper, or [`Embedded`].
#[async_trait::async_trait(?Send)]
pub trait Coordinator: Send + Sync + 'static {
    async fn connect(&self) -> Result<Rc<dyn Session>>;
}

/// One node's session with the coordinator. Calls fail with `Superseded` once the session or its
/// membership has ended, and with `Unavailable` while that is not known.
#[async_trait::async_trait(?Send)]
pub trait Session {
    /// They are the same for every session with this coordinator.
    fn lease_terms(&self) -> LeaseTerms;
    /// The id of the cluster that is coordinated here. If there is none, `proposal` becomes it.
    async fn cluster_id(&self, proposal: Option<&str>) -> Result<Option<String>>;
    /// Becomes a member until the session ends, or until another member expels this one.
    async fn join(&self, member: &Member) -> Result<()>;
    /// Success proves that this was a member at some moment after the call began.
    async fn renew(&self) -> Result<()>;
    /// The members at some moment after the call began, oldest first, and a future that ends when
    /// they may have changed.
    async fn members(&self) -> Result<(Vec<Member>, LocalBoxFuture<'static, ()>)>;
    /// Challenges a member, and ends its membership unless it answers within `grace`. Says whether
    /// this call has ended it.
    async fn expel(&self, member: ServerId, grace: Duration) -> Result<bool>;
    /// Answers the challenges to a member, and gives a future that ends when there may be more.
    async fn answer_challenges(&self, member: ServerId) -> Result<LocalBoxFuture<'static, ()>>;
    /// Ends the membership without waiting for the timeout, if the coordinator can be reached.
    async fn leave(&self);
    /// Where znodes can be published for HBase's clients. `None` if no other program can read this
    /// coordinator.
    fn znode_store(&self) -> Option<&dyn ZnodeStore> {
        None
    }
}

/// Reads and writes znodes outside the cluster's own path, by which HBase's clients find it.
#[async_trait::async_trait(?Send)]
pub trait ZnodeStore {
    async fn read(&self, path: &str) -> Result<Option<Vec<u8>>>;
    async fn has_children(&self, path: &str) -> Result<bool>;
    /// Creates or replaces a znode. It is persistent if it `is_lasting`, and otherwise ephemeral.
    async fn post(&self, parent: &str, name: &str, content: &[u8], is_lasting: bool) -> Result<()>;
}
