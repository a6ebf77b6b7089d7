//! How HBase's clients find a server: by its registry, or by znodes. Any node will do as their
//! master and for `hbase:meta`.
//!
//! A cluster publishes the znodes in its ZooKeeper. A server that has no ZooKeeper answers
//! ZooKeeper's calls itself.

mod publish;
mod registry;
mod table_states;
mod znodes;
mod zookeeper_server;

pub use publish::{check_unclaimed, keep_published};
pub(super) use registry::Registry;
pub(super) use table_states::TableStateMirror;
pub(super) use znodes::Znodes;
pub(super) use zookeeper_server::{fuzz, serve as answer_as_zookeeper};
