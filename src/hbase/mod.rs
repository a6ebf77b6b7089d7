//! HBase's own protocols. They only translate: every call ends in the same `Service` as one of
//! Minke's, under the same rights, quotas and coprocessors.
//!
//! The [`Gateway`] accepts connections in three protocols. In HBase's RPC, `rpc` reads frames, and
//! the `Dispatcher` hands each call to `actions` (gets and writes), `scanners`, `aggregation` or
//! `admin`. `thrift` serves Thrift clients, and `discovery` lets clients find a server.

mod actions;
mod admin;
mod aggregation;
mod batch;
mod call;
mod cells;
mod client_version;
pub mod discovery;
mod dispatcher;
mod exception;
mod filters;
mod local_clients;
mod meta;
mod pager;
mod proto;
mod reads;
mod region_finder;
mod region_history;
mod regions;
mod rpc;
mod scanner;
mod scanners;
pub mod schemas;
mod thrift;
mod writes;

use std::io;
use std::sync::Arc;

use actions::Actions;
use admin::{Admin, RegionAdmin};
use aggregation::Aggregator;
use discovery::{Registry, TableStateMirror, Znodes};
use dispatcher::Dispatcher;
use exception::{Exception, Result};
use local_clients::LocalClients;
use meta::MetaTable;
use region_finder::RegionFinder;
use scanners::Scanners;
use thrift::ThriftServer;

use crate::actors::{Node, Security};
use crate::client::joined_rows::JoinedRows;
use crate::config::Config;
use crate::rpc::drain::Drain;
use crate::rpc::request_memory::RequestMemory;
use crate::rpc::{Identity, Service};
use crate::runtime::net::Stream;
use crate::runtime::{self, time};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Rpc,
    ZooKeeper,
    Thrift,
}

/// Hands each connection of HBase's clients to the server of its protocol.
pub struct Gateway {
    config: Arc<Config>,
    security: Arc<Security>,
    drain: Drain,
    rpc: rpc::RpcServer,
    thrift: ThriftServer,
    znodes: Znodes,
    table_states: Arc<TableStateMirror>,
}

impl Gateway {
    pub fn start(
        node: Arc<Node>,
        service: Arc<dyn Service>,
        request_memory: RequestMemory,
        drain: Drain,
    ) -> Arc<Self> {
        let Node { config, security, engine, membership, catalog, .. } = &*node;
        // One pool is for rows that have been read for scanners and for unfinished responses. The
        // other is for wide rows that are being joined from pieces.
        let [results, joining] = [(); 2].map(|()| engine.budget.pool(config.shares().responses));
        let responses = node.memory.sessions.responses.clone();
        let joined_rows = JoinedRows::new(joining, responses, config.memory);
        let address = membership.member.address.clone();
        let clients = LocalClients::new(address, security.clone(), &service, joined_rows.clone());
        let registry = Registry::new(membership.clone());
        let finder =
            Arc::new(RegionFinder::new(node.regions.clone(), catalog.clone(), config.memory));
        let meta = MetaTable::new(finder.clone(), membership.clone());
        let table_states = Arc::new(TableStateMirror::new(catalog.clone()));
        let regions = RegionAdmin::new(finder.clone(), membership.clone(), engine.clock.clone());
        let dispatcher = Arc::new(Dispatcher {
            service,
            actions: Actions::new(
                finder.clone(),
                meta.clone(),
                results.clone(),
                joined_rows.clone(),
            ),
            scanners: Scanners::new(
                finder.clone(),
                meta,
                results.clone(),
                joined_rows,
                engine.clock.clone(),
            ),
            aggregator: Aggregator::new(finder.clone(), clients.clone(), drain.clone()),
            admin: Admin::new(regions, registry.clone(), table_states.clone(), drain.clone()),
        });
        let (swept, tick) = (dispatcher.clone(), config.tick);
        runtime::spawn_local(async move {
            loop {
                time::sleep(tick).await;
                swept.scanners.close_expired();
                finder.update_history();
            }
        });
        Arc::new(Self {
            config: config.clone(),
            security: security.clone(),
            drain,
            rpc: rpc::RpcServer::new(dispatcher, registry, request_memory.clone()),
            thrift: ThriftServer::new(clients, request_memory, results),
            znodes: Znodes::new(config.clone(), membership.clone(), catalog.clone()),
            table_states,
        })
    }

    /// Serves a connection until it closes.
    pub async fn serve(self: Arc<Self>, protocol: Protocol, tcp: Stream) -> io::Result<()> {
        let (socket, caller) = self.security.accept(tcp).await?;
        // The user name that HBase's clients send proves nothing, so only a certificate counts.
        let is_allowed = self.config.access.is_none() || caller.identity != Identity::Stranger;
        let drain = &self.drain;
        match protocol {
            Protocol::Rpc => self.rpc.serve(socket, is_allowed.then_some(caller), drain).await,
            _ if !is_allowed => Err(io::Error::other("it has shown no certificate")),
            Protocol::ZooKeeper => {
                discovery::answer_as_zookeeper(socket, &self.znodes, drain).await
            }
            Protocol::Thrift => self.thrift.serve(socket, caller, drain).await,
        }
    }
}

/// Decodes bytes as a message of each protocol, and translates it as far as needs no server.
pub fn fuzz(bytes: &[u8]) {
    rpc::fuzz(bytes);
    discovery::fuzz(bytes);
    thrift::fuzz(bytes);
}
