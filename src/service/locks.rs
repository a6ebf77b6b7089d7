//! Requests to take, renew and release row locks.

use std::time::Duration;

use super::Router;
use crate::actors::ask;
use crate::actors::node::not_serving;
use crate::actors::region::ToRegion;
use crate::model::{Result, limits};
use crate::rpc::message::{Answer, LockRequest, LockStep};

impl Router {
    pub(super) async fn lock(&self, request: LockRequest) -> Result<()> {
        let LockRequest { region, row, id, step } = request;
        limits::check_row_key(&row)?;
        let address = {
            let published = self.node.regions.get(region)?;
            if !published.view.region.range.contains(&row) {
                return Err(not_serving(region));
            }
            published.address.clone()
        };
        let lease = |ms| limits::check_lease(Duration::from_millis(ms));
        match step {
            LockStep::Take { lease_ms } => {
                let lease = lease(lease_ms)?;
                let taking = ask(&address, |reply| ToRegion::Lock { row, id, lease, reply });
                match taking.await?.pop() {
                    Some(Answer::Done(result)) => result.map(drop),
                    _ => Err(not_serving(region)),
                }
            }
            LockStep::Renew { lease_ms } => {
                let lease = lease(lease_ms)?;
                ask(&address, |reply| ToRegion::RenewLock { row, id, lease, reply }).await
            }
            LockStep::Release => ask(&address, |reply| ToRegion::Unlock { row, id, reply }).await,
        }
    }
}
