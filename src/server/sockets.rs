//! Binds the sockets that a server listens on, and works out the addresses that it advertises.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use crate::config::Config;
use crate::hbase::Protocol;
use crate::model::{Error, Result};
use crate::runtime::net::{self, Listener};

pub struct Socket {
    pub listener: Arc<dyn Listener>,
    pub address: SocketAddr,
}

/// They are bound once, and stay bound when the node rejoins its cluster.
pub struct Sockets {
    /// For Minke's own protocol, which clients and other nodes speak.
    pub native: Socket,
    pub http: Option<Socket>,
    /// Empty unless HBase's protocols are served. The socket for its RPC comes first.
    pub hbase: Vec<(Protocol, Socket)>,
}

/// The addresses at which others are told to reach this server.
pub struct Advertised {
    pub native: String,
    /// Where `hbase:meta` sends clients.
    pub hbase: Option<String>,
}

impl Sockets {
    pub fn bind(config: &Config) -> Result<Self> {
        let bind = |address| bind(address, config);
        Ok(Self {
            native: bind(&config.listen)?,
            http: config.http.as_deref().map(bind).transpose()?,
            hbase: bind_hbase(config)?,
        })
    }

    pub fn advertised(&self, config: &Config) -> Result<Advertised> {
        let hbase = self.advertised_for_hbase(config)?;
        let bound = self.native.address;
        let native = match config.cluster.as_ref().map(|cluster| cluster.advertise.clone()) {
            Some(Some(address)) => address,
            Some(None) if bound.ip().is_unspecified() => {
                return Err(Error::Invalid(format!(
                    "nobody can connect to {bound}; set advertise in [cluster] to this node's address"
                )));
            }
            _ => bound.to_string(),
        };
        Ok(Advertised { native, hbase })
    }

    fn advertised_for_hbase(&self, config: &Config) -> Result<Option<String>> {
        let Some((hbase, (_, Socket { address, .. }))) =
            config.hbase.as_ref().zip(self.hbase.first())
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
}

fn bind(address: &str, config: &Config) -> Result<Socket> {
    let failure = |error| Error::Invalid(format!("cannot listen on {address}: {error}"));
    let resolved: Vec<_> = address.to_socket_addrs().map_err(failure)?.collect();
    if !config.may_be_exposed() && resolved.iter().any(|it| !it.ip().is_loopback()) {
        return Err(Error::Invalid(format!(
            "{address} is not a loopback address, and anyone who reached it could read and change \
             everything; give the config file [tls] and [access], or else insecure = true"
        )));
    }
    let listener = net::listen(&resolved).map_err(failure)?;
    Ok(Socket { address: listener.address().map_err(failure)?, listener })
}

fn bind_hbase(config: &Config) -> Result<Vec<(Protocol, Socket)>> {
    let Some(hbase) = &config.hbase else { return Ok(Vec::new()) };
    // A cluster has a real ZooKeeper for HBase's clients to ask.
    let zookeeper = if config.cluster.is_none() { &hbase.zookeeper[..] } else { "" };
    let wanted = [
        (Protocol::Rpc, "listen", &hbase.listen[..], ":16020", "HBase's own default"),
        (Protocol::ZooKeeper, "zookeeper", zookeeper, ":2181", "ZooKeeper's own default"),
        (Protocol::Thrift, "thrift", &hbase.thrift[..], ":9090", "Prometheus's default"),
    ];
    let wanted = wanted.into_iter().filter(|it| it.0 == Protocol::Rpc || !it.2.is_empty());
    let bind = |(protocol, key, address, port, other_use): (_, &str, &str, &str, &str)| {
        let explain = |error| match address.ends_with(port) {
            true => format!("{error}. That port is also {other_use}; set {key} in [hbase]"),
            false => format!("{key} in [hbase]: {error}"),
        };
        Ok((protocol, bind(address, config).map_err(explain).map_err(Error::Invalid)?))
    };
    wanted.map(bind).collect()
}
