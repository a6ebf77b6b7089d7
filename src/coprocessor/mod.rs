//! Code that runs inside the server: observers, endpoints and custom filters.
//! `docs/coprocessors.md` is the guide.
//!
//! ```
//! use minke::coprocessor::{Coprocessor, Environment, RegionObserver, Verdict, async_trait};
//! use minke::{Config, CoprocessorSpec, Error, Mutation, Outcome, Put, Result, Server, TableSchema};
//!
//! struct NoEmptyValues;
//!
//! impl Coprocessor for NoEmptyValues {
//!     fn region_observer(&self) -> Option<&dyn RegionObserver> {
//!         Some(self)
//!     }
//! }
//!
//! #[async_trait]
//! impl RegionObserver for NoEmptyValues {
//!     async fn before_put(&self, _: &Environment, put: &mut Mutation) -> Result<Verdict<Outcome>> {
//!         match put.edits().any(|edit| edit.value.is_empty()) {
//!             true => Err(Error::Invalid("a value is empty".into())),
//!             false => Ok(Verdict::Proceed),
//!         }
//!     }
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> Result<()> {
//! # let data = tempfile::tempdir().unwrap();
//! let mut config = Config::embedded(data.path());
//! config.coprocessors.registry.register("no_empty_values", |_arguments| Ok(NoEmptyValues));
//! let server = Server::start(config)?;
//!
//! let connection = server.connect().await?;
//! let schema = TableSchema::new("t").family("f");
//! let spec = CoprocessorSpec::named("no_empty_values");
//! connection.admin().create_table(schema.coprocessor(spec)).await?;
//! assert!(connection.table("t").put(Put::new("r").cell("f", "q", "")).await.is_err());
//! # Ok(())
//! # }
//! ```

pub(crate) mod aggregation;
mod audit;
pub(crate) mod chain;
mod environment;
pub(crate) mod index;
mod observers;
mod registry;
pub(crate) mod wasm;

pub use async_trait::async_trait;
pub use environment::{Call, Environment};
pub(crate) use environment::{RegionAccess, RowSource};
pub use observers::{LogEntry, LogObserver, MasterObserver, RegionMove, RegionObserver, Verdict};
pub use registry::{Arguments, Registry};

pub use crate::filter::{CustomFilter, Judge};
use crate::model::Result;

/// One loaded coprocessor, which says what it is by the methods that it overrides.
///
/// A server makes one for each entry of its config file, and one for each table that has it
/// attached and has regions there. Calls come from many tasks at once, and must not block their
/// thread. A call that panics or outlasts the server's timeout fails its request, and nothing else.
#[async_trait]
pub trait Coprocessor: Send + Sync + 'static {
    /// Is called before any other method. After an error the coprocessor is not attached, or if it
    /// already is, its table's regions stay closed.
    async fn start(&self, _environment: &Environment) -> Result<()> {
        Ok(())
    }

    /// Is called when the coprocessor is detached, its table is altered or its server stops, but
    /// not in a crash.
    async fn stop(&self, _environment: &Environment) -> Result<()> {
        Ok(())
    }

    /// Observes reads, writes and the life of regions.
    fn region_observer(&self) -> Option<&dyn RegionObserver> {
        None
    }

    /// Observes changes of schema, moves and balancing. Only the config file can load such an
    /// observer.
    fn master_observer(&self) -> Option<&dyn MasterObserver> {
        None
    }

    /// Observes what goes to the log.
    fn log_observer(&self) -> Option<&dyn LogObserver> {
        None
    }

    /// Answers [`Table::call`](crate::Table::call).
    fn endpoint(&self) -> Option<&dyn Endpoint> {
        None
    }

    /// Runs [`Filter::Custom`](crate::Filter::Custom).
    fn filter(&self) -> Option<&dyn CustomFilter> {
        None
    }
}

/// A stored procedure.
#[async_trait]
pub trait Endpoint: Send + Sync {
    /// Works out one part of the answer, from the rows that `call` gives it. It is called at least
    /// once for each region, and again for the rest of one that is large. A call may be repeated,
    /// but the client keeps only one part for each row.
    async fn call(&self, environment: &Environment, call: &mut Call) -> Result<Vec<u8>>;
}
