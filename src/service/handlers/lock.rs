//! Requests to take, renew and release row locks.

use std::sync::Arc;
use std::time::Duration;

use crate::actors::ask;
use crate::actors::node::{OnlineRegions, not_serving};
use crate::actors::region::ToRegion;
use crate::model::{Result, limits};
use crate::rpc::message::{Answer, LockRequest, LockStep};

pub struct LockHandler {
    regions: Arc<OnlineRegions>,
}

impl LockHandler {
    pub fn new(regions: Arc<OnlineRegions>) -> Self {
        Self { regions }
    }

    pub async fn handle(&self, request: LockRequest) -> Result<()> {
        let LockRequest { region, row, id, step } = request;
        limits::check_row_key(&row)?;
        let address = {
            let online = self.regions.get(region)?;
            if !online.view.region.range.contains(&row) {
                return Err(not_serving(region));
            }
            online.address.clone()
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
