//! The wire protocol, and the [`Service`] that a server implements. `docs/wire-format.md`
//! describes the bytes.

mod caller;
pub(crate) mod dial;
#[cfg(feature = "server")]
pub(crate) mod drain;
pub mod frame;
pub(crate) mod link;
pub(crate) mod links;
pub mod message;
#[cfg(feature = "server")]
pub(crate) mod native;
pub mod peer;
#[cfg(feature = "server")]
pub(crate) mod proof;
#[cfg(feature = "server")]
pub(crate) mod reads;
#[cfg(feature = "server")]
pub(crate) mod request_memory;
#[cfg(feature = "server")]
pub(crate) mod session;
pub(crate) mod socket;
#[cfg(feature = "tls")]
pub(crate) mod tls;

pub use caller::{Caller, Identity};
use message::{Credential, Proof, Request, Response};
pub use socket::Binding;
#[cfg(feature = "tls")]
pub use tls::Tls;

use crate::model::{Error, Result};

/// The error for a response of another kind than the request calls for.
pub(crate) fn unexpected_response() -> Error {
    Error::Incompatible("the server's response does not fit the request".into())
}

/// Answers requests, whichever listener they came through.
#[async_trait::async_trait]
pub trait Service: Send + Sync + 'static {
    /// Dropping the future abandons the answer, never half of a change.
    async fn call(&self, caller: &Caller, request: Request) -> Result<Response>;

    /// Who the caller is from now on. A node is given this one's own proof in return.
    fn log_in(
        &self,
        caller: &Caller,
        credential: &Credential,
        binding: Option<&Binding>,
    ) -> Result<(Caller, Option<Proof>)>;
}
