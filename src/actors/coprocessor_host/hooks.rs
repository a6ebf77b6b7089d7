//! Calls the loaded coprocessors of one region, or those of the master.

use std::sync::Arc;
use std::time::Duration;

use actix::Addr;

use super::actor::{self, CoprocessorHost};
use crate::actors::interrupted;
use crate::coprocessor::Environment;
use crate::coprocessor::chain::{Chain, RegionEvent, log_hook_failure};
use crate::coprocessor::wasm::Sandbox;
use crate::model::Result;
use crate::rpc::message::Origin;
use crate::runtime::{self, time};

/// How long a region that flushes or closes waits for a hook.
pub const BRIEF_HOOK_WAIT: Duration = Duration::from_millis(500);

/// A chain of coprocessors, with the environment in which they are called.
#[derive(Clone)]
pub struct Hooks {
    pub chain: Arc<Chain>,
    environment: Environment,
    host: Addr<CoprocessorHost>,
    sandbox: Arc<Sandbox>,
}

impl Hooks {
    pub(super) fn new(
        chain: Arc<Chain>,
        environment: Environment,
        host: Addr<CoprocessorHost>,
        sandbox: Arc<Sandbox>,
    ) -> Self {
        Self { chain, environment, host, sandbox }
    }

    /// The environment of the calls that a request of this origin causes.
    pub fn environment(&self, origin: Origin) -> Environment {
        Environment { origin, ..self.environment.clone() }
    }

    /// Runs work on the host's thread. Dropping the future cancels the work.
    pub fn run<
        T: Send + 'static,
        F: Future<Output = Result<T>> + 'static,
        W: FnOnce(Arc<Chain>, Environment) -> F + Send + 'static,
    >(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, F, W> {
        let (chain, environment) = (self.chain.clone(), self.environment.clone());
        actor::run(&self.host, move || work(chain, environment))
    }

    /// Runs the event's hooks, and waits at most [`BRIEF_HOOK_WAIT`] for them, because other tables wait
    /// for a region that flushes or closes. Slower hooks go on in the background.
    pub fn announce_briefly(&self, event: RegionEvent) -> impl Future<Output = ()> + use<> {
        let announcing = self.chain.observes_regions.then(|| self.announce(event));
        let announcing =
            announcing.map(|it| runtime::spawn_local(async { log_hook_failure(it.await) }));
        async {
            if let Some(announcing) = announcing {
                let _ = time::timeout(BRIEF_HOOK_WAIT, announcing).await;
            }
        }
    }

    /// Runs a read that may use custom filters. Those can be slow, so it runs at low priority and
    /// not on the threads of other reads.
    pub async fn read_filtered<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.chain.filtered_reads.clone().acquire_owned().await;
        let read = move || (read(), turn).0;
        self.sandbox.run_blocking(read).await.unwrap_or_else(|| Err(interrupted()))
    }

    /// Runs the hooks of an event in the life of the region.
    pub fn announce(&self, event: RegionEvent) -> impl Future<Output = Result<()>> + use<> {
        self.run(async move |chain, at| chain.announce(&at, event).await)
    }

    /// Whether gets and scans must go through the host.
    pub fn intercepts_reads(&self) -> bool {
        self.chain.observes_reads || self.chain.has_filters
    }
}
