//! What a server needs from outside, passed in so that tests can supply their own.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::{Coordinator, Embedded};
use crate::config::{ClusterConfig, Config};
use crate::model::Result;
use crate::runtime::clock::{Clock, SystemClock};
use crate::storage::disk::{Directory, Disk};

#[derive(Clone)]
pub struct Services {
    pub root: Arc<dyn Disk>,
    pub log_root: Arc<dyn Disk>,
    pub clock: Arc<dyn Clock>,
    pub coordinator: Arc<dyn Coordinator>,
}

impl Services {
    pub fn open(config: &Config) -> Result<Self> {
        let clock = Arc::new(SystemClock::default());
        match &config.cluster {
            Some(cluster) => Self::of_cluster(config, cluster, clock),
            None => Ok(Self::standalone(Arc::new(Directory::open(&config.data)?), clock)),
        }
    }

    pub fn standalone(root: Arc<dyn Disk>, clock: Arc<dyn Clock>) -> Self {
        let coordinator = Arc::new(Embedded::new(Duration::MAX));
        Self { log_root: root.clone(), root, clock, coordinator }
    }

    #[cfg(feature = "cluster")]
    fn of_cluster(config: &Config, cluster: &ClusterConfig, clock: Arc<dyn Clock>) -> Result<Self> {
        use crate::cluster::ZooKeeper;
        use crate::model::Secret;
        use crate::rpc::proof::NodeKey;
        use crate::storage::disk::Remote;

        let mut coordinator = ZooKeeper::new(&cluster.zookeeper, cluster.session_timeout)?;
        if let Some(file) = config.access.as_ref().and_then(|it| it.node_secret_file.as_ref()) {
            coordinator = coordinator.protected(NodeKey::new(&Secret::from_file(file)?));
        }
        let coordinator = Arc::new(coordinator);
        let root = Arc::new(Remote::open(&cluster.root, &cluster.storage)?);
        let scheme = |root: &str| root.trim().split_once("://").map(|it| it.0.to_lowercase());
        let log_root = match &cluster.log_root {
            Some(log_root) => {
                // One kind of storage would refuse the options of another.
                let is_same_kind = scheme(log_root) == scheme(&cluster.root);
                let inherited = is_same_kind.then(|| cluster.storage.clone());
                let options = cluster.log_storage.clone().or(inherited).unwrap_or_default();
                Arc::new(Remote::open(log_root, &options)?)
            }
            None => root.clone(),
        };
        Ok(Self { root, log_root, clock, coordinator })
    }

    #[cfg(not(feature = "cluster"))]
    fn of_cluster(_: &Config, _: &ClusterConfig, _: Arc<dyn Clock>) -> Result<Self> {
        Err(crate::Error::Invalid("this build lacks the feature \"cluster\"".into()))
    }
}
