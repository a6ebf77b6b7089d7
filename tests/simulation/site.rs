//! The machines and services of one run, with settings that the seed chooses.

use std::sync::Arc;
use std::time::Duration;

use minke::storage::disk::SimulatedDisk;
use minke::{ClusterConfig, Config, Services};

use crate::coordinator::{self, Ensemble};
use crate::link::{Link, Route};
use crate::local_disk::LocalDisk;
use crate::machine::{Machine, PORT};
use crate::shared_storage::SharedStorage;

/// The host on which all clients run.
pub const CLIENTS: &str = "clients";
/// The shortest that a cluster allows, since the time of a run goes mostly into failovers.
pub const SESSION_TIMEOUT: Duration = Duration::from_secs(1);
const NODES: [&str; 3] = ["node1", "node2", "node3"];

#[derive(Clone)]
pub enum Storage {
    Local(LocalDisk),
    Shared {
        objects: SimulatedDisk,
        /// Every node's route to the objects passes this link.
        link: Link,
        ensemble: Arc<Ensemble>,
    },
}

#[derive(Clone)]
pub struct Site {
    pub machines: Vec<Arc<Machine>>,
    pub storage: Storage,
    config: Config,
}

impl Site {
    pub fn standalone() -> Self {
        Self::new(&NODES[..1], Storage::Local(LocalDisk::default()))
    }

    pub fn cluster(objects: SimulatedDisk) -> Self {
        let ensemble = Ensemble::new(SESSION_TIMEOUT);
        Self::new(&NODES, Storage::Shared { objects, link: Link::default(), ensemble })
    }

    fn new(names: &[&'static str], storage: Storage) -> Self {
        let mut config = Config::embedded("unused");
        (config.listen, config.insecure) = (format!("0.0.0.0:{PORT}"), true);
        (config.memory, config.tick) = (256 << 20, SESSION_TIMEOUT / 4);
        // Small sizes bring on flushes, compactions and splits with little data.
        config.flush_size = 8 << fastrand::usize(10..15);
        config.max_file_size = 128 << fastrand::usize(10..13);
        config.compaction_threshold = fastrand::usize(2..6);
        Self { machines: names.iter().map(|name| Machine::new(name)).collect(), storage, config }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.storage, Storage::Shared { .. })
    }

    /// The addresses of all nodes, as a client takes them.
    pub fn addresses(&self) -> String {
        self.machines.iter().map(|machine| machine.address()).collect::<Vec<_>>().join(",")
    }

    /// The stored files, reached without any fault.
    pub fn files(&self) -> SimulatedDisk {
        match &self.storage {
            Storage::Local(disk) => disk.files(),
            Storage::Shared { objects, .. } => objects.clone(),
        }
    }

    pub fn config_of(&self, machine: &Machine) -> Config {
        let mut config = self.config.clone();
        if self.is_cluster() {
            let mut cluster = ClusterConfig::new("simulated", "simulated");
            (cluster.session_timeout, cluster.file_cache) = (SESSION_TIMEOUT, 0);
            cluster.advertise = Some(machine.address());
            config.cluster = Some(cluster);
        }
        config
    }

    /// What a new process on this machine finds around it.
    pub fn services_of(&self, machine: &Machine) -> Services {
        let clock = machine.clock.clone();
        match &self.storage {
            Storage::Local(disk) => Services::standalone(Arc::new(disk.mount()), clock),
            Storage::Shared { objects, link, ensemble } => {
                let route = Route {
                    links: [machine.to_storage.clone(), link.clone()],
                    timeout: 3 * SESSION_TIMEOUT,
                };
                let root =
                    Arc::new(SharedStorage { node: machine.name, objects: objects.clone(), route });
                let route = Route {
                    links: [machine.to_coordinator.clone(), ensemble.link.clone()],
                    timeout: SESSION_TIMEOUT / 2,
                };
                let coordinator =
                    Arc::new(coordinator::Client { ensemble: ensemble.clone(), route });
                Services { log_root: root.clone(), root, clock, coordinator }
            }
        }
    }
}
