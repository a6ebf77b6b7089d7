//! The authorization stage: it checks that the caller has the rights that a request needs.
//!
//! Every kind of request is matched by name, here and in [`admin`], so that a new kind does not
//! compile until it has a rule.

mod admin;
mod data;
mod login;
mod permit;

use std::sync::Arc;

pub use admin::AdminRights;
pub use data::DataRights;
pub use login::Authenticator;
pub use permit::Permit;

use crate::actors::Node;
use crate::actors::node::{CatalogCache, OnlineRegions};
use crate::model::{Error, ROOT_USER, Result, Rights};
use crate::rpc::message::{AGGREGATION, Origin, Request};
use crate::rpc::{Caller, Identity};

pub struct Authorizer {
    /// Without access control, anyone may do anything.
    is_enabled: bool,
    catalog: Arc<CatalogCache>,
    regions: Arc<OnlineRegions>,
}

impl Authorizer {
    pub fn new(node: &Node) -> Self {
        Self {
            is_enabled: node.config.access.is_some(),
            catalog: node.catalog.clone(),
            regions: node.regions.clone(),
        }
    }

    /// Checks a request, and narrows a scan to the families that the caller may read.
    ///
    /// Returns `None` if the caller has every right. Otherwise later stages use the permit to check
    /// the actions of a batch, and to redact the response to an admin request.
    #[inline]
    pub fn authorize(&self, caller: &Caller, request: &mut Request) -> Result<Option<Permit>> {
        if !self.is_enabled {
            return Ok(None);
        }
        let user = match &caller.identity {
            Identity::Node => return Ok(None),
            Identity::Stranger => {
                let cause = "this server takes only users with a token or a certificate";
                return Err(Error::Unauthenticated(cause.into()));
            }
            Identity::User(user) => user,
        };
        if matches!(request, Request::Peer { .. }) || request.origin() == Origin::Index {
            return Err(Error::Denied("only a node of the cluster may ask that".into()));
        } else if &**user == ROOT_USER {
            return Ok(None);
        }
        let permit = Permit { user: user.clone(), catalog: self.catalog.current()? };
        if caller.token.as_ref().is_some_and(|it| permit.catalog.access.user_of_token(it).is_none())
        {
            return Err(Error::Unauthenticated("the token has been revoked".into()));
        }
        self.check(&permit, request)?;
        Ok(Some(permit))
    }

    fn check(&self, permit: &Permit, request: &mut Request) -> Result<()> {
        match request {
            Request::Batch(_) | Request::LogIn(_) | Request::Peer { .. } | Request::Ping => Ok(()),
            Request::Scan(scan) => {
                DataRights::new(permit, &*self.regions.get(scan.region)?).narrow(&mut scan.query)
            }
            Request::Call(call) => {
                let region = self.regions.get(call.scan.region)?;
                DataRights::new(permit, &region).narrow(&mut call.scan.query)?;
                // The built-in endpoint reveals nothing that a scan would not.
                if call.endpoint == AGGREGATION {
                    return Ok(());
                }
                permit.need_within(Rights::EXECUTE, &region.view.region.table.name)
            }
            Request::Locate { table, .. } => permit.need_to_describe(table),
            Request::Lock(lock) => DataRights::new(permit, &*self.regions.get(lock.region)?)
                .need_all_families(Rights::WRITE),
            Request::Load(load) => {
                DataRights::new(permit, &*self.regions.get(load.region)?).check_bulk_load()
            }
            Request::Admin { request, .. } => AdminRights::new(permit).check(request),
        }
    }
}
