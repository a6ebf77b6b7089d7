//! Keeps a table's coprocessors loaded while one of its regions is on this server.

use std::sync::Arc;

use actix::Addr;

use super::Hooks;
use super::actor::{CoprocessorHost, TableRevision, ToHost};
use crate::actors::ask;
use crate::actors::mailbox::Post;
use crate::coprocessor::Environment;
use crate::coprocessor::chain::RegionEvent;
use crate::coprocessor::wasm::Sandbox;
use crate::model::Result;
use crate::model::spec::TableSpec;

/// The host counts the region as a user of its table's coprocessors until this is dropped.
pub struct Attachment {
    host: Addr<CoprocessorHost>,
    sandbox: Arc<Sandbox>,
    table: Arc<TableSpec>,
    environment: Environment,
}

impl Attachment {
    pub(super) fn new(
        host: Addr<CoprocessorHost>,
        sandbox: Arc<Sandbox>,
        table: Arc<TableSpec>,
        environment: Environment,
    ) -> Self {
        host.post(ToHost::Attach(TableRevision::of(&table)));
        Self { host, sandbox, table, environment }
    }

    /// Loads the coprocessors if need be, and asks them whether the region may open.
    pub fn open(&self) -> impl Future<Output = Result<Hooks>> + use<> {
        let (host, sandbox) = (self.host.clone(), self.sandbox.clone());
        let (table, environment) = (self.table.clone(), self.environment.clone());
        async move {
            let chain = ask(&host, |reply| ToHost::Chain(table, reply)).await?;
            let hooks = Hooks::new(chain, environment, host, sandbox);
            hooks.announce(RegionEvent::BeforeOpen).await.map(|()| hooks)
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.host.post(ToHost::Detach(TableRevision::of(&self.table)));
    }
}
