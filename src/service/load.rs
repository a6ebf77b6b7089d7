//! The steps of a bulk load, which their region takes.

use super::Router;
use crate::actors::ask;
use crate::actors::region::ToRegion;
use crate::model::Result;
use crate::rpc::message::{LoadRequest, LoadResponse, LoadStep, Origin};

impl Router {
    pub(super) async fn load(&self, request: LoadRequest) -> Result<LoadResponse> {
        self.node.engine.lease.check()?;
        if !matches!(request.step, LoadStep::Renew { .. } | LoadStep::FinishRun { .. }) {
            self.charge(request.region, Origin::Client, None, || true)?;
        }
        let region = self.node.regions.get(request.region)?.address.clone();
        ask(&region, |reply| ToRegion::Load(request.step, reply)).await
    }
}
