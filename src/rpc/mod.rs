//! The wire protocol, and the [`Service`] that a server implements. `docs/wire-format.md`
//! describes the bytes.

mod caller;
pub mod frame;
pub(crate) mod link;
pub(crate) mod links;
pub mod message;
pub mod peer;
#[cfg(feature = "server")]
pub(crate) mod session;

pub use caller::{Caller, Identity};
use message::{Request, Response};

use crate::model::Result;

/// Answers requests, whichever listener they came through.
#[async_trait::async_trait]
pub trait Service: Send + Sync + 'static {
    /// Dropping the future abandons the answer, never half of a change.
    async fn call(&self, caller: &Caller, request: Request) -> Result<Response>;
}
