//! Rust clients that run within this server, for Thrift and for aggregates.

use std::sync::{Arc, Weak};

use crate::actors::{Security, coprocessor_host};
use crate::client::Connection;
use crate::client::joined_rows::JoinedRows;
use crate::model::Result;
use crate::rpc::{Caller, Service};

#[derive(Clone)]
pub struct LocalClients {
    /// The address of this server. Calls to it take no network.
    address: String,
    security: Arc<Security>,
    service: Weak<dyn Service>,
    joined_rows: Arc<JoinedRows>,
}

impl LocalClients {
    pub fn new(
        address: String,
        security: Arc<Security>,
        service: &Arc<dyn Service>,
        joined_rows: Arc<JoinedRows>,
    ) -> Self {
        Self { address, security, service: Arc::downgrade(service), joined_rows }
    }

    /// Makes a client that reaches every node with the rights of the caller.
    pub fn connect(&self, caller: &Caller) -> Result<Connection> {
        let (service, joined_rows) = (self.service.clone(), Some(self.joined_rows.clone()));
        coprocessor_host::connect(
            &self.address,
            &self.security,
            service,
            caller.clone(),
            joined_rows,
        )
    }
}
