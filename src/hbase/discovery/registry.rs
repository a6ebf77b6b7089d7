//! HBase's connection registry: the calls by which clients find servers without ZooKeeper.

use std::sync::Arc;

use crate::actors::node::Membership;
use crate::hbase::Result;
use crate::hbase::call::reply;
use crate::hbase::proto::{self, OneText, RegionInfo, ServerName, ServerNames};
use crate::hbase::regions::hash;

/// The cluster and its servers, under the names that HBase's clients know them by.
#[derive(Clone)]
pub struct Registry {
    pub membership: Arc<Membership>,
}

impl Registry {
    pub fn new(membership: Arc<Membership>) -> Self {
        Self { membership }
    }

    /// MapReduce jobs read the id as a UUID.
    pub fn cluster_id(&self) -> String {
        let hash = hash(self.membership.member.roots[0].as_bytes());
        [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hash[part]).join("-")
    }

    /// The servers that speak HBase's protocol, oldest first.
    pub fn servers(&self) -> Vec<ServerName> {
        self.membership.members.borrow().iter().filter_map(ServerName::of).collect()
    }

    pub fn own_name(&self) -> ServerName {
        ServerName::of(&self.membership.member).unwrap_or_default()
    }

    /// `None` if the method is not one of the registry's.
    pub fn answer(&self, method: &str) -> Option<Result<Vec<u8>>> {
        Some(match method {
            "GetClusterId" => reply(OneText { value: self.cluster_id() }),
            "GetActiveMaster" => reply(ServerNames { servers: vec![self.own_name()] }),
            "GetBootstrapNodes" => reply(ServerNames { servers: self.servers() }),
            "GetMasters" => {
                let entry = |(at, server)| proto::MasterEntry { server, is_active: at == 0 };
                reply(proto::Masters {
                    masters: self.servers().into_iter().enumerate().map(entry).collect(),
                })
            }
            "GetMetaRegionLocations" => {
                let meta = proto::RegionLocation {
                    region: RegionInfo::of_meta(),
                    server: self.own_name(),
                    sequence: 0,
                };
                reply(proto::RegionLocations { locations: vec![meta] })
            }
            _ => return None,
        })
    }
}
