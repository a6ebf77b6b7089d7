//! The open scanners. HBase's clients leave their position with the server, under a lease.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;

use super::call::RpcCall;
use super::meta::MetaTable;
use super::pager::Pager;
use super::proto::{ScanRequest, ScanResponse};
use super::reads::Selection;
use super::region_finder::RegionFinder;
use super::scanner::{Scanner, Source};
use super::{Exception, Result};
use crate::client::joined_rows::JoinedRows;
use crate::model::limits;
use crate::rpc::Identity;
use crate::runtime::clock::Clock;
use crate::runtime::memory::{Charge, Pool};
use crate::runtime::random;

const LEASE: Duration = Duration::from_secs(60);

pub struct Scanners {
    /// A scanner is taken out of this map while a call uses it.
    open: DashMap<u64, Box<LeasedScanner>>,
    finder: Arc<RegionFinder>,
    meta: MetaTable,
    /// Memory for the scanners and the rows that they have read ahead.
    results: Arc<Pool>,
    joined_rows: Arc<JoinedRows>,
    clock: Arc<dyn Clock>,
}

struct LeasedScanner {
    scanner: Scanner,
    owner: Identity,
    next_call: u64,
    /// The uptime at which the lease ends.
    expires_at: Duration,
    charge: Charge,
}

impl Scanners {
    pub fn new(
        finder: Arc<RegionFinder>,
        meta: MetaTable,
        results: Arc<Pool>,
        joined_rows: Arc<JoinedRows>,
        clock: Arc<dyn Clock>,
    ) -> Self {
        Self { open: DashMap::new(), finder, meta, results, joined_rows, clock }
    }

    pub fn close_expired(&self) {
        let uptime = self.clock.uptime();
        self.open.retain(|_, leased| uptime < leased.expires_at);
    }

    /// Opens, continues, renews or closes a scanner.
    pub async fn scan(
        &self,
        call: &mut RpcCall<'_>,
        mut request: ScanRequest,
    ) -> Result<ScanResponse> {
        let (id, mut leased) = match request.scanner {
            None => (random::rng().u64(1..1 << 63), self.open_scanner(call, &request)?),
            Some(id) => match self.open.remove_if(&id, |_, it| it.owner == call.caller.identity) {
                Some(found) => found,
                None if request.closes => return Ok(ScanResponse::default()),
                None => {
                    return Err(Exception::new(
                        Exception::UNKNOWN_SCANNER,
                        "the scanner has ended",
                    ));
                }
            },
        };
        // A "small" scan closes at once, and goes on after its last row in a new call. Its client
        // claims to take partial rows and heartbeats, but would lose the rest of the row, or stall.
        if request.closes {
            (request.takes_heartbeats, request.takes_partials) = (false, false);
        }
        let call_number = request.call_number.filter(|_| request.scanner.is_some());
        if call_number.is_some_and(|number| number != leased.next_call) {
            let cause = format!("the scanner expects call {}", leased.next_call);
            return Err(Exception::new("exceptions.OutOfOrderScannerNextException", cause));
        }
        let lease_ms = Some(LEASE.as_millis() as u64);
        let mut response = ScanResponse { scanner: Some(id), lease_ms, ..ScanResponse::default() };
        let filled = match request.only_renews {
            true => Ok(()),
            false => leased.scanner.fill(call, &self.joined_rows, &request, &mut response).await,
        };
        leased.next_call += u64::from(call_number.is_some() && filled.is_ok());
        let goes_on = match &filled {
            Ok(()) if response.has_more == Some(false) => false,
            Ok(()) if !call.version.expects_scanner_to_close_itself() => true,
            Ok(()) => response.has_more_in_region != Some(false),
            Err(exception) => exception.is_busy() && request.scanner.is_some(),
        };
        // Clients must always find their regions, so a scanner of `hbase:meta` opens even when
        // memory is short. It is then not kept, and its client opens another if it needs more rows.
        let is_dropped = leased.scanner.is_of_meta() && self.results.is_full();
        if goes_on && !request.closes && !is_dropped {
            leased.charge.set(leased.scanner.memory());
            leased.expires_at = self.clock.uptime() + LEASE;
            self.open.insert(id, leased);
        }
        filled.map(|()| response)
    }

    fn open_scanner(
        &self,
        call: &RpcCall<'_>,
        request: &ScanRequest,
    ) -> Result<Box<LeasedScanner>> {
        let ScanRequest { region, scan, .. } = request;
        if self.results.is_full() && !region.is_meta() {
            return Err(Exception::new(Exception::BUSY, "too many scanners are open"));
        }
        for key in [&scan.start, &scan.stop] {
            limits::check_size("a bound of the scan", key.len(), limits::MAX_ROW_KEY)?;
        }
        let Selection { query, family_limits } = scan.selection()?;
        let source = match region.is_meta() {
            true => Source::Meta(self.meta.scan(scan.bounds(), scan.is_reversed, query)?),
            false => {
                let region = self.finder.online_region(region)?;
                Source::Region(Pager::new(
                    (region.id, region.range),
                    scan.keys(),
                    scan.is_reversed,
                    query,
                ))
            }
        };
        Ok(Box::new(LeasedScanner {
            scanner: Scanner::new(call, request, source, family_limits),
            owner: call.caller.identity.clone(),
            next_call: 0,
            expires_at: Duration::ZERO,
            charge: self.results.charge(0),
        }))
    }
}
