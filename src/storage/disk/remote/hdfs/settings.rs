//! Hadoop's settings: the files in `HADOOP_CONF_DIR`, and over them a root's own options.

use std::collections::BTreeSet;
use std::net::ToSocketAddrs;

use hadoop_native::config::Configuration;

use super::Options;
use crate::model::{Error, Result};

const DEFAULT_PORT: u16 = 8020;
/// Hadoop's defaults, which stand whatever its files say, since each call has a timeout of Minke's.
const RPC_TIMEOUTS: [(&str, &str); 2] =
    [("ipc.client.connect.timeout", "20000"), ("ipc.client.rpc-timeout.ms", "120000")];

pub struct Settings {
    pub hadoop: Configuration,
    /// What follows `hdfs://`: a name service, or a host with or without a port.
    pub authority: String,
    /// The address of each name node.
    pub name_nodes: Vec<String>,
    pub user: Option<String>,
    /// These two are the name node's own unless they are set.
    pub replication: Option<u32>,
    pub block_size: Option<u64>,
}

impl Settings {
    pub fn read(authority: &str, options: &Options) -> Result<Self> {
        let mut options = options.clone();
        let user = options.remove("user");
        let is_known = |key: &str| ["dfs.", "fs.", "hadoop."].iter().any(|it| key.starts_with(it));
        if let Some(key) = options.keys().find(|key| !is_known(key)) {
            return Err(Error::Invalid(format!(
                "HDFS has no option '{key}'; it takes 'user', 'dfs.*', 'fs.*' and 'hadoop.*'"
            )));
        }
        options.extend(RPC_TIMEOUTS.map(|(key, millis)| (key.into(), millis.into())));
        let hadoop =
            Configuration::new(None, Some(options.into_iter().collect())).map_err(|error| {
                Error::Invalid(format!("Hadoop's settings are unreadable: {error}"))
            })?;
        let is_block_size = |size: &u64| *size > 0 && size.is_multiple_of(super::CHUNK as u64);
        Ok(Self {
            name_nodes: name_nodes(&hadoop, authority)?,
            replication: parse(&hadoop, "dfs.replication", |it| {
                it.parse().ok().filter(|count| *count > 0)
            })?,
            block_size: parse(&hadoop, "dfs.blocksize", |it| size(it).filter(is_block_size))?,
            authority: authority.into(),
            hadoop,
            user,
        })
    }

    /// The address of a name node. One that was found by resolving a name is resolved again.
    pub fn current_address(&self, node: usize) -> String {
        let current = name_nodes(&self.hadoop, &self.authority).unwrap_or_default();
        current.get(node).unwrap_or(&self.name_nodes[node]).clone()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        get(&self.hadoop, key)
    }
}

fn get<'a>(hadoop: &'a Configuration, key: &str) -> Option<&'a str> {
    hadoop.get(key).map(str::trim).filter(|value| !value.is_empty())
}

fn parse<T>(
    hadoop: &Configuration,
    key: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let refusal = |value| Error::Invalid(format!("Hadoop's setting {key} cannot be '{value}'"));
    get(hadoop, key).map(|value| parse(value).ok_or_else(|| refusal(value))).transpose()
}

/// A size as Hadoop writes it, such as `128m`, whose suffixes are powers of 1,024.
fn size(text: &str) -> Option<u64> {
    let suffix = if text.ends_with(char::is_alphabetic) { "iB" } else { "" };
    format!("{text}{suffix}").parse().ok().map(|size: bytesize::ByteSize| size.as_u64())
}

fn name_nodes(hadoop: &Configuration, service: &str) -> Result<Vec<String>> {
    let key = format!("dfs.namenode.rpc-address.{service}");
    let Some(ids) = get(hadoop, &format!("dfs.ha.namenodes.{service}")) else {
        return Ok(vec![with_port(get(hadoop, &key).unwrap_or(service))]);
    };
    let is_resolved =
        hadoop.get_boolean(&format!("dfs.client.failover.resolve-needed.{service}"), false);
    let mut addresses = Vec::new();
    for id in ids.split(',').map(str::trim).filter(|id| !id.is_empty()) {
        let key = format!("{key}.{id}");
        let refusal = |cause| Error::Invalid(format!("the name service {service}: {key} {cause}"));
        let address = with_port(get(hadoop, &key).ok_or_else(|| refusal("is not set".into()))?);
        if is_resolved {
            let found = address.to_socket_addrs().map_err(|e| refusal(format!("is unknown: {e}")));
            addresses.extend(found?.map(|it| it.to_string()).collect::<BTreeSet<_>>());
        } else {
            addresses.push(address);
        }
    }
    if addresses.is_empty() {
        return Err(Error::Invalid(format!("dfs.ha.namenodes.{service} lists no name node")));
    }
    Ok(addresses)
}

fn with_port(address: &str) -> String {
    match address.contains(':') && !address.ends_with(']') {
        true => address.into(),
        false => format!("{address}:{DEFAULT_PORT}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(authority: &str, options: &[(&str, &str)]) -> Result<Settings> {
        Settings::read(authority, &options.iter().map(|it| (it.0.into(), it.1.into())).collect())
    }

    #[test]
    fn an_authority_is_a_name_service_or_a_host() {
        let services = [
            ("dfs.ha.namenodes.pair", " a,\n b "),
            ("dfs.namenode.rpc-address.pair.a", "one:9000"),
            ("dfs.namenode.rpc-address.pair.b", "two"),
            ("dfs.namenode.rpc-address.single", "three:1"),
            ("dfs.ha.namenodes.broken", "a"),
        ];
        let name_nodes = |authority| read(authority, &services).map(|it| it.name_nodes.join(" "));
        assert_eq!(name_nodes("pair").unwrap(), "one:9000 two:8020");
        assert_eq!(name_nodes("single").unwrap(), "three:1");
        assert_eq!(name_nodes("host").unwrap(), "host:8020");
        assert_eq!(name_nodes("[::1]").unwrap(), "[::1]:8020");
        let refusal = name_nodes("broken").unwrap_err().to_string();
        assert!(refusal.contains("dfs.namenode.rpc-address.broken.a is not set"), "{refusal}");
    }

    #[test]
    fn sizes_are_read_as_hadoop_writes_them() {
        let block_size = |text| read("a", &[("dfs.blocksize", text)]).map(|it| it.block_size);
        for text in ["128m", "128M", " 134217728 ", "131072k"] {
            assert_eq!(block_size(text).unwrap(), Some(128 << 20), "{text}");
        }
        for text in ["0", "1000", "large", "-1"] {
            assert!(block_size(text).unwrap_err().to_string().contains("dfs.blocksize"), "{text}");
        }
    }
}
