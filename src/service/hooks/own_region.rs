//! A region as its own coprocessors read it, through `Environment::get` and `Environment::scan`.

use std::sync::{Arc, Weak};

use super::whole_rows::{whole_page, whole_row};
use crate::actors::coprocessor_host::RegionAccessFactory;
use crate::actors::node::not_serving;
use crate::coprocessor::RegionAccess;
use crate::model::ids::RegionId;
use crate::model::limits::{self, MAX_WHOLE_ROW};
use crate::model::spec::RegionSpec;
use crate::model::{Error, Escaped, Get, KeyRange, Query, Result, Row, Scan};
use crate::rpc::message::{Origin, Rest, ScanRequest};
use crate::service::authorize::{DataRights, Permit};
use crate::service::read::RegionReader;

pub struct OwnRegion {
    /// Weak, because the reader holds the online regions, whose hooks hold this.
    reader: Weak<RegionReader>,
    id: RegionId,
    range: KeyRange,
    /// The rights of an endpoint's caller. An observer has the server's, and needs no permit.
    permit: Option<Permit>,
}

impl RegionAccessFactory for RegionReader {
    fn access(self: Arc<Self>, region: &RegionSpec) -> Arc<dyn RegionAccess> {
        Arc::new(OwnRegion::new(&self, region, None))
    }
}

impl OwnRegion {
    pub fn new(reader: &Arc<RegionReader>, region: &RegionSpec, permit: Option<Permit>) -> Self {
        Self { reader: Arc::downgrade(reader), id: region.id, range: region.range.clone(), permit }
    }

    fn reader(&self) -> Result<Arc<RegionReader>> {
        self.reader.upgrade().ok_or_else(|| not_serving(self.id))
    }

    fn narrow(&self, reader: &RegionReader, query: &mut Query) -> Result<()> {
        let Some(permit) = &self.permit else { return Ok(()) };
        DataRights::new(permit, &*reader.regions.get(self.id)?).narrow(query)
    }
}

#[async_trait::async_trait]
impl RegionAccess for OwnRegion {
    fn id(&self) -> RegionId {
        self.id
    }

    fn range(&self) -> &KeyRange {
        &self.range
    }

    async fn get(&self, mut get: Get) -> Result<Option<Row>> {
        get.validate()?;
        let reader = self.reader()?;
        self.narrow(&reader, &mut get.query)?;
        if !self.range.contains(get.row()) {
            let row = Escaped::brief(get.row());
            return Err(Error::Invalid(format!("'{row}' is not a key of region {}", self.id)));
        }
        let row = whole_row(&reader, self.id, get).await?;
        reader.lease.check().map(|()| row)
    }

    async fn scan(&self, mut scan: Scan) -> Result<Vec<Row>> {
        scan.validate()?;
        let reader = self.reader()?;
        self.narrow(&reader, &mut scan.query)?;
        let (mut rows, mut bytes, limit) = (Vec::new(), 0, scan.limit.unwrap_or(u64::MAX));
        let mut rest = Rest { range: scan.range().intersect(&self.range), progress: Vec::new() };
        while !rest.range.is_empty() && (rows.len() as u64) < limit {
            let request = ScanRequest {
                region: self.id,
                rest,
                reverse: scan.reverse,
                query: scan.query.clone(),
                max_rows: (limit - rows.len() as u64).try_into().unwrap_or(u32::MAX),
                pages: 0,
                piece: None,
                origin: Origin::Client,
            };
            let page;
            (page, rest) = whole_page(&reader, request).await?;
            bytes += page.rows.iter().map(|row| row.size() + size_of::<Row>()).sum::<usize>();
            limits::check_size("the result of a coprocessor's scan", bytes, MAX_WHOLE_ROW)?;
            rows.extend(page.rows);
            tokio::task::yield_now().await;
        }
        reader.lease.check().map(|()| rows)
    }
}
