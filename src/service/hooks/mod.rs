//! The hook stage: it runs a table's coprocessors around its requests, on the coprocessor host's
//! thread. Requests for a table without any never come here.
//!
//! The hooks that precede a write are not here: its region runs them while it holds the row.

mod after_write;
mod observed_reads;
mod own_region;
mod whole_rows;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use observed_reads::read_page;
pub use own_region::OwnRegion;

use super::handlers::BatchGet;
use super::read::RegionReader;
use crate::actors::Node;
use crate::actors::coprocessor_host::{Coprocessors, Hooks};
use crate::actors::node::OnlineRegion;
use crate::actors::region::Traced;
use crate::model::Result;
use crate::rpc::message::{Answer, Origin, Page, ScanRequest};

/// The hooks that a read of the region must go through, if any. An index reads what is stored, so
/// it bypasses them.
#[inline]
pub fn read_hooks(region: &OnlineRegion, origin: Origin) -> Option<&Hooks> {
    region.hooks.as_ref().filter(|hooks| hooks.intercepts_reads() && origin != Origin::Index)
}

/// Takes work to the coprocessor host's thread.
#[derive(Clone)]
pub struct HookRunner {
    coprocessors: Arc<Coprocessors>,
    reader: Arc<RegionReader>,
    timeout: Duration,
}

impl HookRunner {
    pub fn new(node: &Node, reader: Arc<RegionReader>) -> Self {
        let timeout = node.config.coprocessors.timeout;
        Self { coprocessors: node.coprocessors.clone(), reader, timeout }
    }

    /// Returns answers with their indexes in the batch, whose response has `response_bytes` so far.
    /// Gets that do not fit in the response, or in the time of one hook, are left unanswered.
    pub async fn gets(
        &self,
        gets: Vec<(BatchGet, Hooks)>,
        origin: Origin,
        response_bytes: usize,
    ) -> Result<Vec<(usize, Answer)>> {
        let (reader, timeout) = (self.reader.clone(), self.timeout);
        let reading = async move || {
            Ok(observed_reads::read_rows(&reader, gets, origin, response_bytes, timeout).await)
        };
        self.coprocessors.run(reading).await
    }

    pub async fn scan_page(&self, hooks: Hooks, request: ScanRequest) -> Result<Page> {
        let reader = self.reader.clone();
        let reading = async move || read_page(&reader, Some(&hooks), request).await;
        self.coprocessors.run(reading).await.map(|(page, _)| page)
    }

    /// Runs the "after" hooks of one region's writes, and returns the answers as they leave them.
    /// The keys of `writes` are indexes into `answers`.
    pub async fn after_writes(
        &self,
        hooks: Hooks,
        origin: Origin,
        writes: HashMap<usize, Traced>,
        mut answers: Vec<Answer>,
    ) -> Result<Vec<Answer>> {
        let observing = async move || {
            after_write::run(&hooks, origin, writes, &mut answers).await;
            Ok(answers)
        };
        self.coprocessors.run(observing).await
    }
}
