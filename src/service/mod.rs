//! A node's [`Service`]. Every request, whichever protocol it came by, passes the same stages:
//!
//! 1. [`meter`] counts and times it, and logs it if it is slow.
//! 2. [`authorize`] checks the caller's rights, and narrows a read to the readable families.
//! 3. [`admit`] applies limits and quotas, and holds writes back while the server is overloaded.
//! 4. [`route`] passes it to the one of the [`handlers`] that serves its kind.
//! 5. [`hooks`] runs coprocessors around it, if the handler finds that its region has any.
//!
//! A batch's actions succeed or fail one by one, so its handler applies stages 2 and 3 to each.
//!
//! All of this runs on the thread of the request's connection. A write goes on to its region's
//! actor. A [`read`] uses the region's published view, and leaves the thread only if it would block
//! or run long, so a cached get needs no task and no message.

mod admit;
mod authorize;
mod handlers;
mod hooks;
mod meter;
mod read;
mod route;

use std::sync::Arc;

use admit::{Admission, Quotas};
use authorize::{Authenticator, Authorizer};
use meter::Meter;
pub use read::RegionReader;
use route::Router;

use crate::actors::{Node, Peers};
use crate::model::Result;
use crate::rpc::message::{Credential, Proof, Request, Response};
use crate::rpc::{Binding, Caller, Service};

pub struct NodeService {
    authenticator: Authenticator,
    meter: Meter,
    authorizer: Authorizer,
    admission: Admission,
    router: Router,
}

#[async_trait::async_trait]
impl Service for NodeService {
    async fn call(&self, caller: &Caller, mut request: Request) -> Result<Response> {
        let measurement = self.meter.begin(&request);
        let admitted = self.authorizer.authorize(caller, &mut request).and_then(|permit| {
            self.admission.admit(&request, permit.as_ref())?;
            Ok(permit)
        });
        let response = match admitted {
            Ok(permit) => self.router.route(caller, request, permit).await,
            Err(refusal) => Err(refusal),
        };
        if let Some(measurement) = &measurement {
            self.meter.finish(measurement, caller, &response);
        }
        response
    }

    fn log_in(
        &self,
        caller: &Caller,
        credential: &Credential,
        binding: Option<&Binding>,
    ) -> Result<(Caller, Option<Proof>)> {
        self.authenticator.log_in(caller, credential, binding)
    }
}

impl NodeService {
    /// Must be called on a thread that runs actors, where it starts a task.
    pub fn start(node: &Node, peers: &Peers, reader: &Arc<RegionReader>) -> Self {
        let quotas = Arc::new(Quotas::new(node));
        Self {
            authenticator: Authenticator::new(node),
            meter: Meter::new(node),
            authorizer: Authorizer::new(node),
            admission: Admission::new(node, quotas.clone()),
            router: Router::start(node, peers, reader, quotas),
        }
    }
}
