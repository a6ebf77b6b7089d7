//! HBase's own protocols. They only translate: every call ends in the same `Service` as one of
//! Minke's, under the same rights, quotas and coprocessors.

mod actions;
mod admin;
mod aggregation;
mod cells;
mod client_version;
pub mod discovery;
mod exception;
mod exchange;
mod filters;
mod meta;
mod pager;
mod proto;
mod reads;
mod region_history;
mod regions;
mod rpc;
mod scanners;
pub mod schemas;
mod thrift;
mod writes;

use std::io;
use std::sync::Arc;

use dashmap::DashMap;
use exception::{Exception, Result};

use crate::actors::{Node, host};
use crate::client::Connection;
use crate::client::joined_rows::JoinedRows;
use crate::model::Error;
use crate::model::ids::RegionId;
use crate::rpc::drain::Drain;
use crate::rpc::intake::Intake;
use crate::rpc::{Caller, Identity, Service};
use crate::runtime::memory::Pool;
use crate::runtime::net::Stream;
use crate::runtime::{self, time};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Rpc,
    ZooKeeper,
    Thrift,
}

/// What the connections of one node share.
pub struct Gateway {
    node: Arc<Node>,
    service: Arc<dyn Service>,
    /// Rows that have been read for scanners, and for responses that are not yet complete.
    results: Arc<Pool>,
    joined_rows: Arc<JoinedRows>,
    intake: Intake,
    drain: Drain,
    scanners: scanners::Scanners,
    region_history: region_history::RegionHistory,
    table_states: discovery::TableStateMirror,
    /// The regions whose compaction a client has asked for, and whether that is major.
    compacting: DashMap<RegionId, bool>,
}

fn unfitting() -> Error {
    Error::Incompatible("the service's response does not fit the request".into())
}

impl Gateway {
    pub fn start(
        node: Arc<Node>,
        service: Arc<dyn Service>,
        intake: Intake,
        drain: Drain,
    ) -> Arc<Self> {
        let [results, joining] =
            [(); 2].map(|()| node.engine.budget.pool(node.config.shares().responses));
        let joined_rows =
            JoinedRows::new(joining, node.memory.sessions.responses.clone(), node.config.memory);
        let gateway = Arc::new(Self {
            region_history: region_history::RegionHistory::new(&node),
            joined_rows,
            node,
            service,
            results,
            intake,
            drain,
            scanners: Default::default(),
            table_states: Default::default(),
            compacting: DashMap::new(),
        });
        let sweeper = gateway.clone();
        runtime::spawn_local(async move {
            loop {
                time::sleep(sweeper.node.config.tick).await;
                sweeper.scanners.sweep(sweeper.node.engine.clock.uptime());
                sweeper.region_history.observe(&sweeper.node.catalog.load());
            }
        });
        gateway
    }

    /// Serves a connection until it closes.
    pub async fn serve(self: Arc<Self>, protocol: Protocol, tcp: Stream) -> io::Result<()> {
        let (socket, caller) = self.node.security.accept(tcp).await?;
        // The name that HBase's clients give is only a claim.
        let is_welcome = self.node.config.access.is_none() || caller.identity != Identity::Stranger;
        match protocol {
            Protocol::Rpc => rpc::serve(socket, is_welcome.then_some(caller), self).await,
            _ if !is_welcome => Err(io::Error::other("it has shown no certificate")),
            Protocol::ZooKeeper => discovery::answer_as_zookeeper(socket, &self).await,
            Protocol::Thrift => thrift::serve(socket, caller, self).await,
        }
    }

    /// A client within this server, which reaches every node with the rights of the caller.
    fn connect(&self, caller: &Caller) -> crate::Result<Connection> {
        host::connect(
            &self.node.membership.member.address,
            &self.node.security,
            Arc::downgrade(&self.service),
            caller.clone(),
            Some(self.joined_rows.clone()),
        )
    }
}

/// Decodes bytes as a message of each protocol, and translates it as far as needs no server.
pub fn fuzz(bytes: &[u8]) {
    rpc::fuzz(bytes);
    discovery::fuzz(bytes);
    thrift::fuzz(bytes);
}
