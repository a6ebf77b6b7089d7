//! The catalog's servers, and the groups that keep namespaces on some of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::model::ids::ServerId;
use crate::model::limits::MAX_NAME;
use crate::model::server_group::{GroupChange, ServerGroup};
use crate::model::spec::shortened;
use crate::model::{Error, Escaped, Namespace, Result, Timestamp};

pub const DEFAULT_GROUP: &str = "default";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Servers {
    /// The address of each member that may own regions. An id that is removed never comes back.
    pub enrolled: BTreeMap<ServerId, Arc<str>>,
    /// The addresses in each group but the default, which has all others.
    groups: BTreeMap<String, BTreeSet<String>>,
    pub is_balancer_off: bool,
    #[serde(default)]
    pub compaction: CompactionLimits,
    /// The [cluster version](crate::model::version). 0 until a master has enrolled a node.
    #[serde(default)]
    pub version: u32,
    /// When a backup last succeeded, by the master's clock.
    #[serde(default)]
    pub last_backup_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct CompactionLimits {
    pub is_off: bool,
    /// How fast each server's compactions may read. 0 is no limit.
    pub bytes_per_second: u64,
}

/// A lower throttle is likely meant in another unit, and would soon stall every write.
const LEAST_THROTTLE: u64 = 64 << 10;

impl Catalog {
    pub fn servers_mut(&mut self) -> &mut Servers {
        Arc::make_mut(&mut self.servers)
    }

    pub fn throttle_compactions(&mut self, bytes_per_second: u64) -> Result<()> {
        if (1..LEAST_THROTTLE).contains(&bytes_per_second) {
            return Err(Error::Invalid(format!(
                "the throttle must be at least 64KB a second, and {bytes_per_second} bytes is less"
            )));
        }
        self.servers_mut().compaction.bytes_per_second = bytes_per_second;
        Ok(())
    }

    pub fn is_enrolled(&self, server: ServerId) -> bool {
        self.servers.enrolled.contains_key(&server)
    }

    pub fn group_of_server(&self, address: &str) -> &str {
        let named = self.servers.groups.iter().find(|(_, servers)| servers.contains(address));
        named.map_or(DEFAULT_GROUP, |(name, _)| name)
    }

    pub fn group_of_namespace(&self, namespace: &str) -> &str {
        let named = self.namespaces.get(namespace).and_then(|it| it.get(Namespace::GROUP));
        named.filter(|name| self.servers.groups.contains_key(*name)).map_or(DEFAULT_GROUP, |it| it)
    }

    /// All groups, in order of name. `live` are the addresses of the live servers.
    pub fn groups(&self, live: &[&str]) -> Vec<ServerGroup> {
        let mut groups = self.servers.groups.clone();
        let others = live.iter().filter(|address| self.group_of_server(address) == DEFAULT_GROUP);
        groups.insert(DEFAULT_GROUP.into(), others.map(|&address| address.into()).collect());
        let describe = |(name, servers): (String, BTreeSet<_>)| ServerGroup {
            servers: servers.into_iter().collect(),
            namespaces: self.namespaces_in(&name),
            name,
        };
        groups.into_iter().map(describe).collect()
    }

    fn namespaces_in(&self, group: &str) -> Vec<String> {
        let names = self.namespaces().into_iter().map(|namespace| namespace.name);
        names.filter(|name| self.group_of_namespace(name) == group).collect()
    }

    pub fn change_group(&mut self, group: &str, change: GroupChange, live: &[&str]) -> Result<()> {
        let exists = group == DEFAULT_GROUP || self.servers.groups.contains_key(group);
        let refuse = |problem: &str| {
            let group = shortened(group);
            Err(Error::Invalid(format!("server group '{}' {problem}", Escaped(group.as_bytes()))))
        };
        match change {
            GroupChange::Add if exists => return refuse("already exists"),
            GroupChange::Add => {
                let is_legal = group.chars().all(|c| c.is_alphanumeric() || c == '_');
                if !is_legal || !(1..=MAX_NAME).contains(&group.len()) {
                    return refuse(&format!(
                        "needs a name of 1 to {MAX_NAME} letters, digits and '_'"
                    ));
                }
                self.servers_mut().groups.insert(group.into(), BTreeSet::new());
            }
            _ if !exists => return refuse("does not exist"),
            GroupChange::Remove if group == DEFAULT_GROUP => return refuse("cannot be removed"),
            GroupChange::Remove if !self.servers.groups[group].is_empty() => {
                return refuse("still has servers; move them first");
            }
            GroupChange::Remove if !self.namespaces_in(group).is_empty() => {
                return refuse("still has namespaces; move them first");
            }
            GroupChange::Remove => drop(self.servers_mut().groups.remove(group)),
            GroupChange::TakeServers(addresses) => {
                for address in addresses {
                    if !live.contains(&&*address) && self.group_of_server(&address) == DEFAULT_GROUP
                    {
                        return Err(no_such_server(&address, live));
                    }
                    let groups = &mut self.servers_mut().groups;
                    groups.values_mut().for_each(|servers| servers.retain(|it| *it != address));
                    groups.get_mut(group).map(|servers| servers.insert(address));
                }
            }
            GroupChange::TakeNamespaces(names) => {
                let value = (group != DEFAULT_GROUP).then(|| group.to_owned());
                for name in names {
                    self.alter_namespace(&name, vec![(Namespace::GROUP.into(), value.clone())])?;
                }
            }
        }
        Ok(())
    }
}

pub fn no_such_server(address: &str, live: &[&str]) -> Error {
    let (address, live) = (Escaped::brief(address.as_bytes()), live.join(", "));
    Error::Invalid(format!("no live server has the address '{address}'; there are {live}"))
}
