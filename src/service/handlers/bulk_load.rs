//! The steps of a bulk load, which the region's actor carries out.

use std::sync::Arc;

use crate::actors::ask;
use crate::actors::node::OnlineRegions;
use crate::actors::region::ToRegion;
use crate::model::Result;
use crate::rpc::message::{LoadRequest, LoadResponse};

pub struct BulkLoadHandler {
    regions: Arc<OnlineRegions>,
}

impl BulkLoadHandler {
    pub fn new(regions: Arc<OnlineRegions>) -> Self {
        Self { regions }
    }

    pub async fn handle(&self, request: LoadRequest) -> Result<LoadResponse> {
        let region = self.regions.get(request.region)?.address.clone();
        ask(&region, |reply| ToRegion::Load(request.step, reply)).await
    }
}
