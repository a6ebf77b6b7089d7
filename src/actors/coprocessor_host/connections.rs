//! The clients through which coprocessors and indexes reach tables.

use std::sync::{Arc, Weak};

use dashmap::DashMap;

use crate::actors::Security;
use crate::client::Connection;
use crate::client::joined_rows::JoinedRows;
use crate::coprocessor::Environment;
use crate::coprocessor::index::Indexer;
use crate::model::Result;
use crate::model::spec::{Index, TableSpec};
use crate::rpc::links::Links;
use crate::rpc::message::Origin;
use crate::rpc::{Caller, Identity, Service};

pub struct Connections {
    address: String,
    security: Arc<Security>,
    service: Weak<dyn Service>,
    /// Has the server's own rights.
    own: Connection,
    /// Carries only index entries. Writes wait for those, so on a shared connection the writes
    /// could fill it and keep their own entries out.
    index_entries: Connection,
    /// A connection for each user who has called an endpoint, with only that user's rights.
    users: DashMap<Arc<str>, Connection>,
}

impl Connections {
    /// `address` is this node's, and `service` answers the requests that go there.
    pub fn new(
        address: String,
        security: Arc<Security>,
        service: Weak<dyn Service>,
    ) -> Result<Self> {
        let connect = || connect(&address, &security, service.clone(), Caller::OWN, None);
        let (own, index_entries) = (connect()?, connect()?);
        Ok(Self { address, security, service, own, index_entries, users: DashMap::new() })
    }

    pub(super) fn indexer(&self, table: &TableSpec, index: &Index) -> Indexer {
        Indexer::new([&self.own, &self.index_entries], table, index)
    }

    pub(super) fn environment(&self, table: Option<&str>) -> Environment {
        environment(self.own.clone(), table)
    }

    pub(super) fn environment_as(&self, user: &Arc<str>, table: &str) -> Result<Environment> {
        let connect = || {
            let caller = Caller { identity: Identity::User(user.clone()), ..Caller::OWN };
            connect(&self.address, &self.security, self.service.clone(), caller, None)
        };
        let connection = self.users.entry(user.clone()).or_try_insert_with(connect)?.clone();
        Ok(environment(connection, Some(table)))
    }
}

fn environment(connection: Connection, table: Option<&str>) -> Environment {
    Environment { connection, origin: Origin::Client, table: table.map(Into::into), region: None }
}

/// Makes a client inside this server, with the rights of `caller`. It calls `service` directly for
/// the regions at `address`, which is this node's, and reaches other nodes over the network.
pub fn connect(
    address: &str,
    security: &Security,
    service: Weak<dyn Service>,
    caller: Caller,
    joined_rows: Option<Arc<JoinedRows>>,
) -> Result<Connection> {
    let links = Links::new(security.dialer(caller.identity.user()));
    Connection::within(address, links.within(address.into(), service, caller), joined_rows)
}
