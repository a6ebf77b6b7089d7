//! `/healthz` and `/readyz`.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use hyper::StatusCode;

use crate::actors::Node;
use crate::actors::node::{CatalogCache, LogStatus, Membership, OnlineRegions};
use crate::model::{Error, Result};

pub struct Health {
    log_status: Arc<LogStatus>,
    catalog: Arc<CatalogCache>,
    membership: Arc<Membership>,
    regions: Arc<OnlineRegions>,
}

impl Health {
    pub fn new(node: &Node) -> Self {
        Self {
            log_status: node.log_status.clone(),
            catalog: node.catalog.clone(),
            membership: node.membership.clone(),
            regions: node.regions.clone(),
        }
    }

    /// Whether the log takes writes, and the node is in touch with its cluster.
    pub fn check_health(&self) -> Result<()> {
        match self.log_status.failure.load().as_deref() {
            // The cause is left out, since it names a file and anyone may ask.
            Some(_) => Err(Error::Unavailable("the log cannot be written".into())),
            None => self.catalog.current().map(drop),
        }
    }

    /// Whether clients should be sent here. A region that is closed because of damage or a
    /// coprocessor does not count, since the others serve, and it would fail on any other node too.
    pub fn check_readiness(&self) -> Result<()> {
        let is_disk_failing = self.regions.states.iter().any(|region| match region.value() {
            Ok(open) => open.cannot_flush,
            Err(error) => matches!(error, Error::Storage(_)),
        });
        let problems = [
            (self.membership.is_leaving(), "the server is shutting down"),
            (!*self.membership.is_ready.borrow(), "the server is opening its regions"),
            (
                self.membership.lacks_storage.load(Ordering::Relaxed),
                "the server cannot reach its storage",
            ),
            (is_disk_failing, "the server's disk is full or failing"),
        ];
        match problems.into_iter().find(|(holds, _)| *holds) {
            Some((_, cause)) => Err(Error::Unavailable(cause.into())),
            None => self.check_health(),
        }
    }
}

pub fn page(check: Result<()>) -> (StatusCode, String) {
    match check {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    }
}
