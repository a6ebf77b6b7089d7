//! HBase's own protocols, in raw bytes, for what its clients cannot be made to send or to suffer.
//! `scripts/check/java-clients` and `scripts/check/other-clients` run those clients.

mod limits;
mod old_clients;
mod ports;
mod rpc;
mod shutdown;
mod stale_regions;
mod thrift;
pub mod wire;

use minke::{Config, HBaseConfig};

use crate::rig::Rig;

pub fn on_free_ports(config: &mut Config) {
    let hbase = config.hbase.insert(HBaseConfig::default());
    for address in [&mut hbase.listen, &mut hbase.zookeeper, &mut hbase.thrift] {
        *address = "127.0.0.1:0".into();
    }
}

pub async fn rig() -> Rig {
    Rig::with(on_free_ports).await
}
