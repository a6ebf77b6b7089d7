//! The sockets of HBase's own protocols.

use std::net::SocketAddr;
use std::sync::Arc;

use super::listen::listen;
use crate::config::Config;
use crate::hbase::Protocol;
use crate::model::{Error, Result};
use crate::runtime::net;

pub struct Listener {
    pub protocol: Protocol,
    pub socket: Arc<dyn net::Listener>,
    pub address: SocketAddr,
}

pub fn bind(config: &Config) -> Result<Vec<Listener>> {
    let Some(hbase) = &config.hbase else { return Ok(Vec::new()) };
    let zookeeper = if config.cluster.is_none() { &hbase.zookeeper[..] } else { "" };
    let wanted = [
        (Protocol::Rpc, "listen", &hbase.listen[..], ":16020", "HBase's own default"),
        (Protocol::ZooKeeper, "zookeeper", zookeeper, ":2181", "ZooKeeper's own default"),
        (Protocol::Thrift, "thrift", &hbase.thrift[..], ":9090", "Prometheus's default"),
    ];
    let wanted = wanted.into_iter().filter(|it| it.0 == Protocol::Rpc || !it.2.is_empty());
    let bind = |(protocol, key, address, port, rival): (_, &str, &str, &str, &str)| {
        let explain = |error| match address.ends_with(port) {
            true => format!("{error}. That port is also {rival}; set {key} in [hbase]"),
            false => format!("{key} in [hbase]: {error}"),
        };
        let bound =
            listen(address, config.may_be_exposed()).map_err(explain).map_err(Error::Invalid);
        bound.map(|(socket, address)| Listener { protocol, socket, address })
    };
    wanted.map(bind).collect()
}

/// Where `hbase:meta` sends clients.
pub fn advertised(config: &Config, listeners: &[Listener]) -> Result<Option<String>> {
    let Some((hbase, Listener { address, .. })) = config.hbase.as_ref().zip(listeners.first())
    else {
        return Ok(None);
    };
    let node = config.cluster.as_ref().and_then(|it| it.advertise.as_ref()?.rsplit_once(':'));
    match (&hbase.advertise, node) {
        (Some(advertised), _) => Ok(Some(advertised.clone())),
        _ if !address.ip().is_unspecified() => Ok(Some(address.to_string())),
        (_, Some((host, _))) => Ok(Some(format!("{host}:{}", address.port()))),
        _ => Err(Error::Invalid(format!(
            "nobody can connect to {address}; set advertise in [hbase] to this server's address"
        ))),
    }
}
