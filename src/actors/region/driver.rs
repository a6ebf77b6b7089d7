//! Carries out what a region's write pipeline asks for.

use std::sync::Arc;
use std::time::Duration;

use actix::{AsyncContext, Context};
use bytes::Bytes;
use futures::FutureExt;

use super::Region;
use super::loads::Parts;
use super::messages::{Event, spawn};
use super::requests::PendingReply;
use super::write_hooks::WriteHooks;
use crate::actors::log::{Append, LogAddress};
use crate::actors::node::{BlockingReads, OnlineRegion};
use crate::model::Mutation;
use crate::runtime::time;
use crate::storage::read::View;
use crate::storage::write::pipeline::{
    ColdRead, Driver, EvaluatedWrite, LogRecord, Write, WriteFetch,
};

/// The parts of a region that the pipeline may use during one of its inputs.
pub struct RegionDriver<'a> {
    pub region: &'a Arc<OnlineRegion>,
    pub log: &'a LogAddress,
    pub blocking_reads: &'a Arc<BlockingReads>,
    pub write_hooks: &'a mut WriteHooks,
    pub load_parts: &'a mut Parts,
    pub context: &'a mut Context<Region>,
}

impl Driver<PendingReply> for RegionDriver<'_> {
    fn view(&self) -> &View {
        &self.region.view
    }

    fn append(&mut self, LogRecord { sequence, payload, durability }: LogRecord) {
        let (region, sender) = (self.region.view.region.id, self.context.address());
        self.log.append(Append { region, sequence, payload, durability, sender });
    }

    fn start_cold_read(&mut self, write: Write, read: ColdRead) {
        let (region, blocking_reads) = (self.region.clone(), self.blocking_reads.clone());
        let hooks = region.hooks.as_ref();
        let filtering = hooks.filter(|it| read.has_filter() && it.chain.has_filters).cloned();
        let evaluate = move || read.run(&region.view, &region.heat);
        spawn(self.context, async move {
            let evaluated = match filtering {
                Some(hooks) => hooks.read_filtered(evaluate).await,
                None => blocking_reads.run(evaluate).await,
            };
            Event::ColdReadFinished(write, evaluated)
        });
    }

    fn start_fetch(&mut self, fetch: WriteFetch) {
        spawn(
            self.context,
            fetch.run().map(|(write, fetched)| Event::FetchFinished(write, fetched)),
        );
    }

    fn wait_a_millisecond(&mut self, row: Bytes) {
        let waiting = time::sleep(Duration::from_millis(1));
        spawn(self.context, waiting.map(|()| Event::MillisecondPassed(row)));
    }

    fn run_before_write(&mut self, write: Write, caller: &PendingReply) {
        self.write_hooks.add_before_write(write, caller.origin);
    }

    fn run_before_log(&mut self, write: EvaluatedWrite, caller: &PendingReply) {
        self.write_hooks.add_before_log(write, caller.origin);
    }

    fn note_write_among_ttls(&mut self, mutation: &Mutation) {
        self.load_parts.note_write(mutation);
    }
}
