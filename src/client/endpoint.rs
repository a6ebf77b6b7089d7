//! Calls of endpoints, and the aggregates that are built on them.
//!
//! A response names the keys that it did not cover, and only those are asked for next. So each row
//! is in one part, whatever becomes of its region meanwhile.

use bytes::Bytes;
use futures::future::{BoxFuture, try_join_all};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use super::Table;
use super::retry::Retry;
use crate::model::limits::{self, MAX_ARGUMENT};
use crate::model::{
    Aggregate, Error, Filter, KeyRange, NumberFormat, Result, Scan, ToBytes, codec,
};
use crate::rpc::message::{
    AGGREGATION, Aggregation, CallRequest, Locations, Request, Response, Rest, ScanRequest,
};
use crate::rpc::unexpected_response;

/// Regions that one call has working at once.
const PARALLEL_REGIONS: usize = 32;

impl Table {
    /// Runs an endpoint on the rows of a scan, in all their regions at once, and gives the parts of
    /// the answer in the order of the scan. With a limit, or a filter that counts across rows, the
    /// regions take turns.
    pub async fn call(
        &self,
        endpoint: &str,
        method: &str,
        argument: impl ToBytes,
        scan: Scan,
    ) -> Result<Vec<Bytes>> {
        let argument = Bytes::copy_from_slice(argument.to_bytes().as_ref());
        limits::check_size(
            "the argument",
            argument.len() + endpoint.len() + method.len(),
            MAX_ARGUMENT,
        )?;
        scan.validate()?;
        let filter = scan.query.filter.as_ref().map(|filter| filter.decode()).transpose()?;
        let (whole, locations) = (scan.range(), self.locate_patiently().await?);
        let takes_turns = scan.limit.is_some() || filter.as_ref().is_some_and(counts_rows);
        let mut ranges = match takes_turns {
            true => vec![whole],
            false => {
                locations.regions.iter().map(|region| region.range.intersect(&whole)).collect()
            }
        };
        ranges.retain(|range| !range.is_empty());
        if scan.reverse {
            ranges.reverse();
        }
        let call =
            Calling { table: self, table_id: locations.table_id, endpoint, method, argument, scan };
        let parts: Vec<_> = ranges
            .into_iter()
            .map(|range| call.cover(range, endpoint == AGGREGATION && !takes_turns))
            .collect();
        stream::iter(parts).buffered(PARALLEL_REGIONS).try_concat().await
    }

    /// The number of rows that a scan would give, counted where they are.
    pub async fn count(&self, scan: Scan) -> Result<u64> {
        let counts = self.aggregate_parts::<u64>(&Aggregation::Rows, scan.keys_only()).await?;
        Ok(counts.into_iter().fold(0, u64::saturating_add))
    }

    /// The count, sum, extremes, mean and standard deviation of the newest values that a column has
    /// in the rows of a scan. A value that is no number is an error.
    pub async fn aggregate(
        &self,
        family: &str,
        qualifier: impl ToBytes,
        format: NumberFormat,
        mut scan: Scan,
    ) -> Result<Aggregate> {
        let qualifier = Bytes::copy_from_slice(qualifier.to_bytes().as_ref());
        scan.query.keys_only = false;
        // A filter must still see the columns that it tests.
        if scan.query.filter.is_none() || scan.query.columns().next().is_some() {
            scan = scan.column(family, &qualifier[..]);
        } else {
            self.connection
                .admin()
                .describe_table(&self.name)
                .await?
                .schema
                .check_family(family)?;
        }
        let asked = Aggregation::Column { family: family.into(), qualifier, format };
        let mut whole = Aggregate::default();
        self.aggregate_parts(&asked, scan).await?.iter().for_each(|part| whole.merge(part));
        Ok(whole)
    }

    async fn aggregate_parts<T: serde::de::DeserializeOwned>(
        &self,
        asked: &Aggregation,
        scan: Scan,
    ) -> Result<Vec<T>> {
        let mut argument = Vec::new();
        codec::encode(asked, &mut argument);
        let parts = self.call(AGGREGATION, "", argument, scan).await?;
        parts.iter().map(|part| codec::decode(part).map_err(|_| unexpected_response())).collect()
    }

    async fn locate_patiently(&self) -> Result<std::sync::Arc<Locations>> {
        let mut retry = Retry::new(&self.connection.0.options);
        loop {
            // What is cached may be of a table that has been truncated since.
            match self.locate(Some(KeyRange::default()), &retry).await {
                Err(error) if error.is_transient() && retry.pause().await => {}
                located => return located,
            }
        }
    }
}

fn counts_rows(filter: &Filter) -> bool {
    matches!(filter, Filter::Page(_) | Filter::WhileMatch(_) | Filter::ColumnCountGet(_))
        || filter.children().iter().any(counts_rows)
}

struct Calling<'a> {
    table: &'a Table,
    table_id: u64,
    endpoint: &'a str,
    method: &'a str,
    argument: Bytes,
    scan: Scan,
}

impl Calling<'_> {
    async fn cover(&self, range: KeyRange, mut may_cut: bool) -> Result<Vec<Bytes>> {
        let (mut rest, mut parts) = (Rest { range, progress: Vec::new() }, Vec::new());
        let mut rows_left = self.scan.limit.unwrap_or(u64::MAX);
        while rows_left > 0 && !rest.range.is_empty() {
            let (mut retry, mut stale) = (Retry::new(&self.table.connection.0.options), None);
            let response = loop {
                match self.attempt(&rest, (rows_left, may_cut), &mut stale, &retry).await {
                    Err(error) if error.is_transient() && retry.pause().await => {}
                    response => break response?,
                }
            };
            match response {
                Response::Part(part) => {
                    (rest, rows_left) = (part.rest, rows_left.saturating_sub(part.rows));
                    parts.push(part.answer);
                }
                Response::Cuts(keys) if may_cut => return self.cover_cut(rest.range, keys).await,
                _ => return Err(unexpected_response()),
            }
            may_cut = false;
        }
        Ok(parts)
    }

    /// Aggregates can be added up in any order.
    fn cover_cut(&self, range: KeyRange, keys: Vec<Bytes>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        let starts = [Bytes::new()].into_iter().chain(keys.clone());
        let ends = keys.into_iter().map(Some).chain([None]);
        let cuts = starts.zip(ends).map(|(start, end)| range.intersect(&KeyRange { start, end }));
        try_join_all(cuts.map(|range| self.cover(range, false)))
            .map_ok(|parts| parts.concat())
            .boxed()
    }

    async fn attempt(
        &self,
        rest: &Rest,
        (rows_left, may_cut): (u64, bool),
        stale: &mut Option<KeyRange>,
        retry: &Retry,
    ) -> Result<Response> {
        let locations = self.table.locate(stale.take(), retry).await?;
        if locations.table_id != self.table_id {
            return Err(Error::TableNotFound(self.table.name.to_string()));
        }
        let location = locations.first_of(&rest.range, self.scan.reverse);
        *stale = Some(location.range.clone());
        let scan = ScanRequest {
            region: location.region,
            rest: rest.clone(),
            reverse: self.scan.reverse,
            query: self.scan.query.clone(),
            max_rows: rows_left.try_into().unwrap_or(u32::MAX),
            pages: 0,
            piece: None,
            origin: self.table.origin,
        };
        let (endpoint, method) = (self.endpoint.into(), self.method.into());
        let request = Request::Call(CallRequest {
            endpoint,
            method,
            argument: self.argument.clone(),
            scan,
            may_cut,
        });
        self.table.connection.0.send(location.server.as_deref(), &request, 0, retry).await
    }
}
