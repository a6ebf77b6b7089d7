//! `/healthz` and `/readyz`.

use std::sync::atomic::Ordering;

use hyper::StatusCode;

use crate::actors::Node;
use crate::model::{Error, Result};

pub fn page(verdict: Result<()>) -> (StatusCode, String) {
    match verdict {
        Ok(()) => (StatusCode::OK, "ok\n".into()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    }
}

/// Whether the log takes writes, and the node is in touch with its cluster.
pub fn check_health(node: &Node) -> Result<()> {
    match node.log_status.failure.load().as_deref() {
        // The cause names a file, and anyone may ask.
        Some(_) => Err(Error::Unavailable("the log cannot be written".into())),
        None => node.catalog.current().map(drop),
    }
}

/// Whether clients should be sent here. A region that is closed because of damage or a coprocessor
/// does not count, since the others serve, and it would fail on any other node too.
pub fn check_readiness(node: &Node) -> Result<()> {
    let is_disk_failing = node.regions.states.iter().any(|region| match region.value() {
        Ok(open) => open.cannot_flush,
        Err(error) => matches!(error, Error::Storage(_)),
    });
    let hindrances = [
        (node.membership.is_leaving(), "the server is shutting down"),
        (!*node.membership.is_ready.borrow(), "the server is opening its regions"),
        (
            node.membership.lacks_storage.load(Ordering::Relaxed),
            "the server cannot reach its storage",
        ),
        (is_disk_failing, "the server's disk is full or failing"),
    ];
    match hindrances.into_iter().find(|(holds, _)| *holds) {
        Some((_, cause)) => Err(Error::Unavailable(cause.into())),
        None => check_health(node),
    }
}
