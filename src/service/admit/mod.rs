//! The admission stage: it refuses a request that is over a limit or a quota.
//!
//! A batch is admitted in parts, by its handler: each action against [`Quotas`], and each region's
//! writes against [`Backpressure`].

mod backpressure;
mod quotas;

use std::sync::Arc;

pub use backpressure::Backpressure;
pub use quotas::{Quotas, adds_data};

use super::authorize::Permit;
use crate::actors::Node;
use crate::model::limits::MAX_NESTING;
use crate::model::{Error, Result};
use crate::rpc::message::{CallRequest, LoadStep, Origin, Request};
use crate::runtime::lease::Lease;

pub struct Admission {
    lease: Arc<Lease>,
    quotas: Arc<Quotas>,
}

impl Admission {
    pub fn new(node: &Node, quotas: Arc<Quotas>) -> Self {
        Self { lease: node.engine.lease.clone(), quotas }
    }

    #[inline]
    pub fn admit(&self, request: &Request, permit: Option<&Permit>) -> Result<()> {
        request.check_limits()?;
        if matches!(request.origin(), Origin::Coprocessor(depth) if depth > MAX_NESTING) {
            let cause = format!("coprocessors are nested more than {MAX_NESTING} deep");
            return Err(Error::Invalid(cause));
        }
        match request {
            Request::Batch(_) => self.lease.check(),
            Request::Scan(scan) | Request::Call(CallRequest { scan, .. }) => {
                self.quotas.charge(scan.region, scan.origin, permit, || false)
            }
            Request::Load(load) => {
                self.lease.check()?;
                match load.step {
                    LoadStep::Renew { .. } | LoadStep::FinishRun { .. } => Ok(()),
                    _ => self.quotas.charge(load.region, Origin::Client, None, || true),
                }
            }
            Request::Lock(_)
            | Request::Locate { .. }
            | Request::Admin { .. }
            | Request::Peer { .. }
            | Request::LogIn(_)
            | Request::Ping => Ok(()),
        }
    }
}
