//! How HBase's clients find a server: by its registry, or by znodes. Any node will do as their
//! master and for `hbase:meta`.

mod imitation;
mod publish;
mod table_states;

use bytes::Bytes;
pub(super) use imitation::{fuzz, serve as answer_as_zookeeper};
pub use publish::{check_unclaimed, keep_published};
pub(super) use table_states::TableStateMirror;

use super::Result;
use super::exchange::reply;
use super::meta::tagged;
use super::proto::{self, Message, OneText, RegionInfo, ServerName, ServerNames};
use super::regions::hash;
use crate::actors::Node;

/// The state of a region.
const OPEN: u64 = 3;
const ID_ZNODE: &str = "hbaseid";
const MASTER_ZNODE: &str = "master";

/// MapReduce jobs read it as a UUID.
pub(super) fn cluster_id(node: &Node) -> String {
    let hash = hash(node.membership.member.roots[0].as_bytes());
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hash[part]).join("-")
}

/// Those that speak HBase's protocol, oldest first.
pub(super) fn servers(node: &Node) -> Vec<ServerName> {
    node.membership.members.borrow().iter().filter_map(ServerName::of).collect()
}

fn own_name(node: &Node) -> ServerName {
    ServerName::of(&node.membership.member).unwrap_or_default()
}

/// `None` if the method is not one of the registry's.
pub(super) fn answer_as_registry(method: &str, node: &Node) -> Option<Result<Vec<u8>>> {
    Some(match method {
        "GetClusterId" => reply(OneText { value: cluster_id(node) }),
        "GetActiveMaster" => reply(ServerNames { servers: vec![own_name(node)] }),
        "GetBootstrapNodes" => reply(ServerNames { servers: servers(node) }),
        "GetMasters" => {
            let entry = |(at, server)| proto::MasterEntry { server, is_active: at == 0 };
            reply(proto::Masters {
                masters: servers(node).into_iter().enumerate().map(entry).collect(),
            })
        }
        "GetMetaRegionLocations" => {
            let meta = proto::RegionLocation {
                region: RegionInfo::of_meta(),
                server: own_name(node),
                sequence: 0,
            };
            reply(proto::RegionLocations { locations: vec![meta] })
        }
        _ => return None,
    })
}

/// The start of every znode of this cluster. Clients pass over it.
fn mark(node: &Node) -> Vec<u8> {
    let writer = format!("minke:{}", cluster_id(node));
    [&[0xFF][..], &(writer.len() as u32).to_be_bytes(), writer.as_bytes()].concat()
}

fn marked(node: &Node, message: impl Message) -> Bytes {
    [&mark(node)[..], &tagged(&message)].concat().into()
}

/// The name and content of each znode that leads clients to this node.
fn znodes(node: &Node) -> [(&'static str, Bytes); 3] {
    let meta = proto::MetaServer { server: own_name(node), protocol_version: 0, state: OPEN };
    [
        (ID_ZNODE, marked(node, OneText { value: cluster_id(node) })),
        (MASTER_ZNODE, marked(node, ServerNames { servers: vec![own_name(node)] })),
        ("meta-region-server", marked(node, meta)),
    ]
}
