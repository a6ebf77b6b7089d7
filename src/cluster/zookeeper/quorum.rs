//! Proves that a znode still exists, without writing to ZooKeeper.
//!
//! No single server can prove it. A follower may lag, and `sync` only catches up with a leader that
//! may have been replaced without knowing it. A write does prove it, but every write goes to the
//! transaction log, even one that fails, and ZooKeeper by default never deletes its logs.
//!
//! So each server is asked to sync and then to read. The proof is that a majority of the voting
//! servers find the znode, all in the same *epoch*, which is one term of one leader:
//!
//! - No later leader had committed anything when they were asked. That takes a majority, and a
//!   server that joins a new leader first drops its clients.
//! - Their own leader had not committed the deletion. A follower's `sync` waits for all that its leader
//!   has proposed. The leader's own `sync` does not, so a proof takes at least two servers.
//!
//! Addresses say nothing about who answers, since one may lead to an observer or to a load balancer.
//! Servers are told apart by the first byte of a session's id, which is the id of the server that
//! made the session. The voters are those in `/zookeeper/config`. A connection learns its epoch by
//! creating an ephemeral znode, since the upper half of a transaction's id is the epoch.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use zookeeper_client::{self as zk, Client, CreateMode, StateWatcher};

use super::ZooKeeper;
use crate::runtime::{self, time};

const REDIAL_PAUSE: Duration = Duration::from_millis(100);

/// What the servers that can be reached have shown.
pub enum Proof {
    /// A majority has found the znode.
    Exists,
    /// Too few have, so only a write can tell. This client has just had an answer.
    NeedsWrite(Client),
    NoAnswer,
}

/// A session of its own with each of ZooKeeper's addresses. They close when this is dropped.
pub struct QuorumReader {
    witnesses: Vec<Arc<Mutex<Option<Witness>>>>,
    dialers: Vec<JoinHandle<()>>,
}

impl QuorumReader {
    pub fn start(config: &ZooKeeper) -> Self {
        let start = |address: &str| {
            let witness = Arc::<Mutex<_>>::default();
            let dialing = keep_connected(config.clone(), address.into(), witness.clone());
            (witness, runtime::spawn(dialing))
        };
        let (witnesses, dialers) = config.servers.split(',').map(start).unzip();
        Self { witnesses, dialers }
    }

    pub async fn prove(&self, path: &str) -> Proof {
        let connected = self.witnesses.iter().filter_map(|it| it.lock().clone());
        let mut answers: FuturesUnordered<_> = connected.map(|it| it.ask(path)).collect();
        let (mut tally, mut proof) = (Tally::default(), Proof::NoAnswer);
        while let Some(answer) = answers.next().await {
            let Ok((Witness { client, epoch, .. }, config)) = answer else { continue };
            let server = client.session_id().0.to_be_bytes()[0];
            if epoch.zip(config).is_some_and(|(epoch, config)| tally.add(server, epoch, &config)) {
                return Proof::Exists;
            }
            proof = Proof::NeedsWrite(client);
        }
        proof
    }
}

impl Drop for QuorumReader {
    fn drop(&mut self) {
        self.dialers.iter().for_each(JoinHandle::abort);
    }
}

/// A session that counts only while it has its first connection, since the next might lead to
/// another server.
#[derive(Clone)]
struct Witness {
    client: Client,
    /// `None` if ZooKeeper has refused the znode that shows it.
    epoch: Option<i64>,
    /// Has a change to report once that connection is lost.
    first_connection: StateWatcher,
}

impl Witness {
    /// Gives the witness back, with its server's configuration if that server has the znode.
    async fn ask(mut self, path: &str) -> Result<(Self, Option<Vec<u8>>), zk::Error> {
        let client = &self.client;
        let read = async {
            client.sync(path).await?;
            let (found, config) = tokio::join!(client.check_stat(path), client.get_config());
            Ok::<_, zk::Error>(found?.and(config.ok()).map(|(config, _)| config))
        };
        let config = tokio::select! {
            config = read => config?,
            _ = self.first_connection.changed() => return Err(zk::Error::ConnectionLoss),
        };
        match self.first_connection.changed().now_or_never() {
            None => Ok((self, config)),
            Some(_) => Err(zk::Error::ConnectionLoss),
        }
    }
}

async fn keep_connected(config: ZooKeeper, address: String, slot: Arc<Mutex<Option<Witness>>>) {
    loop {
        if let Ok(client) = config.connector(config.silence).connect(&address).await {
            let mut state = client.state_watcher();
            let first_connection = state.clone();
            let testify = async {
                let path = format!("{}/{:016x}", config.witnesses_path(), client.session_id().0);
                let created =
                    client.create(&path, &[], &config.options(CreateMode::Ephemeral)).await;
                let epoch = created.ok().map(|(stat, _)| stat.czxid >> 32);
                *slot.lock() = Some(Witness { client, epoch, first_connection });
                std::future::pending().await
            };
            tokio::select! {
                _ = state.changed() => *slot.lock() = None,
                () = testify => {}
            }
        }
        time::sleep(REDIAL_PAUSE).await;
    }
}

/// The servers that have found a znode, by their epoch and the voters that they know of. A change of
/// the voters is committed like a deletion, so a majority that has the old voters shows that they hold.
#[derive(Default)]
struct Tally(HashMap<(i64, BTreeSet<u8>), BTreeSet<u8>>);

impl Tally {
    /// Says whether there is a majority now.
    fn add(&mut self, server: u8, epoch: i64, config: &[u8]) -> bool {
        // An empty configuration alone does not show a standalone server. A leader has the one from its
        // snapshot, which may be older than its ensemble.
        if epoch == 0 && config.is_empty() {
            return true;
        }
        let Some(voters) = voters(config).filter(|it| it.contains(&server)) else { return false };
        let needed = (voters.len() / 2 + 1).max(2);
        let servers = self.0.entry((epoch, voters)).or_default();
        servers.insert(server);
        servers.len() >= needed
    }
}

/// Reads lines such as `server.1=host:2888:3888:participant;0.0.0.0:2181`. `None` if a majority is
/// no quorum, as with groups and weights, or if an id is too large for a session's id to hold.
fn voters(config: &[u8]) -> Option<BTreeSet<u8>> {
    let mut voters = BTreeSet::new();
    for line in str::from_utf8(config).ok()?.lines().filter(|it| !it.starts_with("version=")) {
        let (id, server) = line.strip_prefix("server.")?.split_once('=')?;
        let id = id.parse().ok()?;
        if server.split(';').next()?.ends_with(":participant") {
            voters.insert(id);
        }
    }
    Some(voters)
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREE: &str = "server.1=a:2888:3888:participant;0.0.0.0:2181\n\
        server.2=b:2888:3888:participant\n\
        server.3=c:2888:3888:participant\n\
        server.4=d:2888:3888:observer;0.0.0.0:2181\n\
        version=100000000";

    fn is_majority(answers: &[(u8, &str)]) -> bool {
        let mut tally = Tally::default();
        answers.iter().any(|&(server, config)| tally.add(server, 1, config.as_bytes()))
    }

    #[test]
    fn only_different_voters_of_one_configuration_make_a_majority() {
        assert!(is_majority(&[(1, THREE), (3, THREE)]));
        assert!(!is_majority(&[(1, THREE), (1, THREE)]));
        assert!(!is_majority(&[(1, THREE), (4, THREE), (9, THREE)]));
        assert!(!is_majority(&[(1, THREE), (2, &THREE.replace("server.3", "server.5"))]));
        // In containers, each server often names itself by this address.
        assert!(is_majority(&[(1, THREE), (2, &THREE.replace("=b:", "=0.0.0.0:"))]));
        let four = THREE.replace("observer", "participant");
        assert!(!is_majority(&[(1, &four), (4, &four)]));
    }

    #[test]
    fn an_old_leader_and_a_new_one_make_no_majority() {
        let mut tally = Tally::default();
        assert!(!tally.add(1, 7, THREE.as_bytes()));
        assert!(!tally.add(2, 8, THREE.as_bytes()));
        assert!(tally.add(3, 8, THREE.as_bytes()));
    }

    #[test]
    fn only_a_standalone_server_is_its_own_majority() {
        assert!(Tally::default().add(1, 0, b""));
        for outdated in ["", "server.1=a:2888:3888:participant\nversion=0"] {
            assert!(!is_majority(&[(1, outdated)]), "{outdated}");
        }
    }

    #[test]
    fn an_ensemble_that_is_not_understood_has_no_majority() {
        let grouped = THREE.replace("version", "group.1=1:2:3\nweight.1=5\nversion");
        // The sessions of this observer look like those of server 1.
        let ambiguous = THREE.replace("server.4", "server.257");
        for config in [&grouped, &ambiguous, "version=0", "nonsense"] {
            assert!(!is_majority(&[(1, config), (2, config), (3, config)]), "{config}");
        }
    }
}
