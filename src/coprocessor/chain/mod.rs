//! The coprocessors of a table or of the master, in the order in which they run. Every call of a
//! coprocessor goes through here, so that a panic or a timeout fails only the request that caused
//! it.

mod filters;
mod master;
mod region;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
pub use region::{LoggedWrite, RegionEvent};
use tokio::sync::Semaphore;

use super::aggregation::Aggregator;
use super::index::Indexer;
use super::{Call, Coprocessor, Environment};
use crate::filter::no_such;
use crate::meters::coprocessors::{self, Calls};
use crate::model::{CoprocessorSpec, Error, Escaped, Result};
use crate::rpc::message::AGGREGATION;
use crate::runtime::time;
use crate::runtime::time::Instant;

/// One table runs at most this many reads with custom filters at once.
const FILTERED_READS: usize = 4;

/// The list of the config file that names a coprocessor, or `Table` if it is attached to a table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Region,
    Log,
    Master,
    Table,
}

/// One coprocessor, with its place in the order and its timeout.
#[derive(Clone)]
pub struct Loaded {
    name: Arc<str>,
    role: Role,
    priority: i32,
    timeout: Duration,
    coprocessor: Arc<dyn Coprocessor>,
    observes: Observes,
    calls: Arc<Calls>,
}

/// What a coprocessor said of itself when it was loaded.
#[derive(Clone, Copy)]
struct Observes {
    regions: bool,
    reads: bool,
    writes: bool,
    log: bool,
    is_filter: bool,
    is_endpoint: bool,
}

/// Counts a failure of the named coprocessor, and makes its error.
pub fn failure(name: &str, cause: impl ToString) -> Error {
    coprocessors::note_failure(name);
    Error::Coprocessor { name: name.into(), cause: cause.to_string() }
}

const OVERRUN: &str = "it took more than";

/// Whether a coprocessor, or one that its requests ran, has timed out.
pub fn is_overrun(error: &Error) -> bool {
    matches!(error, Error::Coprocessor { cause, .. } if cause.contains(OVERRUN))
}

fn panicked(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    format!("it panicked: {}", text.unwrap_or("no message"))
}

/// Makes a call of a coprocessor, and turns a panic or an error into a failure that names it.
pub fn contain<T>(name: &str, call: impl FnOnce() -> Result<T>) -> Result<T> {
    match std::panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| failure(name, error)),
        Err(panic) => Err(failure(name, panicked(&*panic))),
    }
}

impl Loaded {
    /// Refuses a coprocessor that would never be called in its role.
    pub fn new(
        spec: &CoprocessorSpec,
        role: Role,
        timeout: Duration,
        make: impl FnOnce() -> Result<Arc<dyn Coprocessor>>,
    ) -> Result<Self> {
        contain(&spec.name, || {
            let coprocessor = make()?;
            let observer = coprocessor.region_observer();
            let observes = Observes {
                regions: observer.is_some(),
                reads: observer.is_some_and(|it| it.observes_reads()),
                writes: observer.is_some_and(|it| it.observes_writes()),
                log: coprocessor.log_observer().is_some(),
                is_filter: coprocessor.filter().is_some(),
                is_endpoint: coprocessor.endpoint().is_some(),
            };
            let of_region = observer.is_some() || observes.is_endpoint || observes.is_filter;
            let (fits, wanted) = match role {
                Role::Region => (of_region, "a region observer, an endpoint or a filter"),
                Role::Log => (observes.log, "a log observer"),
                Role::Master => (coprocessor.master_observer().is_some(), "a master observer"),
                Role::Table => {
                    (of_region || observes.log, "a region or log observer, an endpoint or a filter")
                }
            };
            fits.then_some(()).ok_or_else(|| Error::Invalid(format!("it is not {wanted}")))?;
            Ok(Self {
                name: spec.name[..].into(),
                role,
                priority: spec.priority,
                timeout,
                coprocessor,
                observes,
                calls: coprocessors::load(&spec.name),
            })
        })
    }

    /// Runs a hook under the timeout, and catches its panics. A transient error stays transient, so
    /// that the client retries.
    async fn guard<T>(&self, hook: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
        let (name, started) = (&*self.name, Instant::now());
        let ended = time::timeout(self.timeout, AssertUnwindSafe(call).catch_unwind()).await;
        self.calls.time.record_time(started.elapsed());
        match ended {
            Ok(Ok(Ok(value))) => Ok(value),
            Ok(Ok(Err(error))) if error.is_transient() => {
                Err(Error::Unavailable(format!("coprocessor '{name}': {hook}: {error}")))
            }
            Ok(Ok(Err(error))) => Err(failure(name, format!("{hook}: {error}"))),
            Ok(Err(panic)) => Err(failure(name, format!("{hook}: {}", panicked(&*panic)))),
            Err(_) => Err(failure(name, format!("{hook}: {OVERRUN} {:?}", self.timeout))),
        }
    }

    pub async fn start(&self, environment: &Environment) -> Result<()> {
        self.guard("start", async { self.coprocessor.start(environment).await }).await
    }

    pub async fn stop(&self, environment: &Environment) {
        log_hook_failure(
            self.guard("stop", async { self.coprocessor.stop(environment).await }).await,
        );
    }
}

/// Logs the failure of a hook that no request waits for.
pub fn log_hook_failure<T>(result: Result<T>) {
    if let Err(error) = result {
        tracing::warn!("{error}");
    }
}

pub struct Chain {
    loaded: Vec<Loaded>,
    indexes: Vec<Indexer>,
    pub observes_regions: bool,
    pub observes_reads: bool,
    pub observes_writes: bool,
    pub observes_log: bool,
    pub has_filters: bool,
    pub filtered_reads: Arc<Semaphore>,
}

impl Chain {
    /// The config file's coprocessors run before the table's. Each group is ordered by priority,
    /// and then as given.
    pub fn new(mut loaded: Vec<Loaded>, indexes: Vec<Indexer>) -> Self {
        loaded.sort_by_key(|it| (it.role == Role::Table, it.priority));
        let any = |role, has: fn(Observes) -> bool| {
            loaded.iter().any(|it| [role, Role::Table].contains(&it.role) && has(it.observes))
        };
        Self {
            observes_regions: any(Role::Region, |it| it.regions),
            observes_reads: any(Role::Region, |it| it.reads),
            observes_writes: any(Role::Region, |it| it.writes),
            observes_log: any(Role::Log, |it| it.log),
            has_filters: any(Role::Region, |it| it.is_filter),
            filtered_reads: Semaphore::new(FILTERED_READS).into(),
            loaded,
            indexes,
        }
    }

    fn of_region(&self) -> impl Iterator<Item = &Loaded> {
        self.loaded.iter().filter(|it| matches!(it.role, Role::Region | Role::Table))
    }

    fn of_log(&self) -> impl Iterator<Item = &Loaded> {
        self.loaded
            .iter()
            .filter(|it| matches!(it.role, Role::Log | Role::Table) && it.observes.log)
    }

    /// Stops the coprocessors whose role `role` accepts, in reverse order.
    pub async fn stop(&self, role: impl Fn(Role) -> bool, environment: &Environment) {
        for loaded in self.loaded.iter().rev().filter(|it| role(it.role)) {
            loaded.stop(environment).await;
        }
    }

    fn named(&self, name: &str, kind: &str, is_kind: fn(Observes) -> bool) -> Result<&Loaded> {
        let found = self.of_region().find(|it| *it.name == *name && is_kind(it.observes));
        found.ok_or_else(|| no_such(kind, name))
    }

    /// Calls an endpoint. The built-in one needs no chain.
    pub async fn call(
        chain: Option<&Self>,
        name: &str,
        environment: &Environment,
        call: &mut Call,
    ) -> Result<Vec<u8>> {
        if name == AGGREGATION {
            return super::Endpoint::call(&Aggregator, environment, call).await;
        }
        let chain = chain.ok_or_else(|| no_such("endpoint", name))?;
        let loaded = chain.named(name, "endpoint", |it| it.is_endpoint)?;
        let hook = format!("method '{}'", Escaped::brief(call.method.as_bytes()));
        let calling = async {
            loaded
                .coprocessor
                .endpoint()
                .ok_or_else(|| no_such("endpoint", name))?
                .call(environment, call)
                .await
        };
        loaded.guard(&hook, calling).await
    }
}

/// Calls a hook of one coprocessor, if it is that kind of observer, and gives `$default` if not.
macro_rules! hook {
    ($loaded:expr, $kind:ident . $hook:ident ($($argument:expr),*), $default:expr) => {
        $loaded.guard(stringify!($hook), async {
            match $loaded.coprocessor.$kind() {
                Some(observer) => observer.$hook($($argument),*).await,
                None => Ok($default),
            }
        })
        .await
    };
}

/// Runs a "before" hook along a chain, until one does not let the request proceed.
macro_rules! before {
    ($chain:expr, $($call:tt)*) => {{
        for loaded in $chain {
            if let answer @ Verdict::Answer(_) = hook!(loaded, $($call)*, Verdict::Proceed)? {
                return Ok(answer);
            }
        }
        Ok(Verdict::Proceed)
    }};
}

/// Runs an "after" hook along a chain, until one fails.
macro_rules! after {
    ($chain:expr, $($call:tt)*) => {{
        for loaded in $chain {
            hook!(loaded, $($call)*, ())?;
        }
        Ok(())
    }};
}

use {after, before, hook};
