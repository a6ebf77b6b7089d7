//! Server groups, which keep namespaces on servers of their own.

use serde::{Deserialize, Serialize};

use super::at_most;
use super::limits::MAX_GROUP_CHANGES;

/// Servers, and the namespaces that are kept on them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServerGroup {
    /// The group's name. The group `default` has the servers and namespaces that no other has.
    pub name: String,
    /// The addresses of its servers. The group `default` lists only live servers.
    pub servers: Vec<String>,
    /// Its namespaces.
    pub namespaces: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GroupChange {
    Add,
    Remove,
    TakeServers(#[serde(deserialize_with = "at_most::<MAX_GROUP_CHANGES, _, _>")] Vec<String>),
    TakeNamespaces(#[serde(deserialize_with = "at_most::<MAX_GROUP_CHANGES, _, _>")] Vec<String>),
}
