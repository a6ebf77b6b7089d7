//! The settings of HBase's own protocols.

use serde::Deserialize;

use super::{Config, is_address};
use crate::model::{Error, Result};

/// The listeners for HBase's own clients. `config/standalone.toml` explains each setting.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct HBaseConfig {
    /// Where HBase's RPC is served.
    pub listen: String,
    /// The address that clients are told to use for RPC, if it differs from `listen`.
    pub advertise: Option<String>,
    /// Where a standalone server answers as ZooKeeper. An empty string turns that off.
    pub zookeeper: String,
    /// The parent of the znodes that clients read.
    pub znode: String,
    /// Where Thrift is served. An empty string turns that off.
    pub thrift: String,
}

impl Default for HBaseConfig {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:16020".into(),
            advertise: None,
            zookeeper: "127.0.0.1:2181".into(),
            znode: "/hbase".into(),
            thrift: "127.0.0.1:9090".into(),
        }
    }
}

impl Config {
    pub(super) fn validate_hbase(&self) -> Result<()> {
        let Some(hbase) = &self.hbase else { return Ok(()) };
        let is_name =
            |name: &str| !matches!(name, "" | "." | "..") && !name.contains(char::is_control);
        let takes_certificates =
            self.tls.as_ref().is_some_and(|tls| tls.client_authority.is_some());
        let problem = if !hbase.znode.strip_prefix('/').is_some_and(|it| it.split('/').all(is_name))
        {
            "znode in [hbase] must be a path, such as /hbase"
        } else if !hbase.advertise.as_deref().is_none_or(is_address) {
            "advertise in [hbase] must be HOST:PORT"
        } else if self.access.is_some() && !takes_certificates {
            "with [access], HBase's clients log in by certificate, so [tls] needs client_authority"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem.into()))
    }
}
