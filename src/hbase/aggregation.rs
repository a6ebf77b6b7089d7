//! What `AggregationClient` asks of each region.
//!
//! As in HBase, every cell that the scan gives is a value, and the client divides by the rows.

use std::sync::Arc;

use bigdecimal::{BigDecimal, RoundingMode};
use bytes::Bytes;

use super::call::RpcCall;
use super::local_clients::LocalClients;
use super::proto::{self, AggregateResponse, OneBytes, OneDouble, OneNumber};
use super::reads::Selection;
use super::region_finder::RegionFinder;
use super::{Exception, Result, filters};
use crate::model::{Error, Escaped, Row, Scan};
use crate::rpc::Caller;
use crate::rpc::drain::Drain;

const INTERPRETERS: &str = "org.apache.hadoop.hbase.client.coprocessor.";
/// Rounding a decimal number takes time and memory in proportion to its exponent.
const MOST_SCALE: i64 = 1000;

/// A kind of number, for which HBase has a `ColumnInterpreter`.
trait Number: Clone + Default + PartialOrd {
    /// `None` for a value that does not count.
    fn read(value: &[u8]) -> Result<Option<Self>>;
    fn plus(&self, other: &Self) -> Self;
    fn squared(&self) -> Self;
    fn encode(&self) -> Bytes;
}

/// Sums wrap around, as the client's own sum of the parts does.
impl Number for i64 {
    fn read(value: &[u8]) -> Result<Option<Self>> {
        Ok(value.try_into().ok().map(Self::from_be_bytes))
    }

    fn plus(&self, other: &Self) -> Self {
        self.wrapping_add(*other)
    }

    fn squared(&self) -> Self {
        self.wrapping_mul(*self)
    }

    fn encode(&self) -> Bytes {
        proto::encode(&OneNumber { value: *self as u64 })
    }
}

impl Number for f64 {
    fn read(value: &[u8]) -> Result<Option<Self>> {
        Ok(value.try_into().ok().map(Self::from_be_bytes))
    }

    fn plus(&self, other: &Self) -> Self {
        self + other
    }

    fn squared(&self) -> Self {
        self * self
    }

    fn encode(&self) -> Bytes {
        proto::encode(&OneDouble { value: *self })
    }
}

/// Every number is rounded to two decimal places.
impl Number for BigDecimal {
    fn read(value: &[u8]) -> Result<Option<Self>> {
        let number = filters::decimal(value)?;
        if number.fractional_digit_count().abs() > MOST_SCALE {
            let value = Escaped::brief(value);
            return Err(Error::Invalid(format!("'{value}' is not a decimal number")).into());
        }
        Ok(Some(number.with_scale_round(2, RoundingMode::HalfEven)))
    }

    fn plus(&self, other: &Self) -> Self {
        self + other
    }

    fn squared(&self) -> Self {
        (self * self).with_scale_round(2, RoundingMode::HalfEven)
    }

    fn encode(&self) -> Bytes {
        let (digits, _) = self.with_scale(2).into_bigint_and_scale();
        proto::encode(&OneBytes {
            value: [&2i32.to_be_bytes(), &digits.to_signed_bytes_be()[..]].concat().into(),
        })
    }
}

struct Totals<N> {
    rows: u64,
    min: Option<N>,
    max: Option<N>,
    sum: Option<N>,
    /// The sum of the squares of each row's sum.
    squares: Option<N>,
}

fn add<N: Number>(sum: &mut Option<N>, number: N) {
    *sum = Some(sum.as_ref().map_or_else(|| number.clone(), |sum| sum.plus(&number)));
}

impl<N: Number> Totals<N> {
    fn add_row(&mut self, row: &Row, only: Option<&[u8]>) -> Result<()> {
        let mut of_row = None;
        for cell in row.cells().filter(|cell| only.is_none_or(|it| it == cell.qualifier)) {
            let Some(number) = N::read(cell.value)? else { continue };
            if self.min.as_ref().is_none_or(|min| number < *min) {
                self.min = Some(number.clone());
            }
            if self.max.as_ref().is_none_or(|max| number > *max) {
                self.max = Some(number.clone());
            }
            add(&mut of_row, number);
        }
        if let Some(of_row) = of_row {
            add(&mut self.squares, of_row.squared());
            add(&mut self.sum, of_row);
        }
        self.rows += 1;
        Ok(())
    }
}

fn long(number: u64) -> Bytes {
    Bytes::copy_from_slice(&number.to_be_bytes())
}

async fn summarize<N: Number>(
    method: &str,
    table: crate::Table,
    scan: Scan,
) -> Result<AggregateResponse> {
    let mut totals = Totals::<N> { rows: 0, min: None, max: None, sum: None, squares: None };
    // The client finds a median itself, by the sums of the weights. They are in the last column.
    let weights =
        scan.query.columns().filter_map(|it| it.1).max().filter(|_| method == "GetMedian");
    let mut rows = table.scan(scan.clone());
    while let Some(row) = rows.next_row().await? {
        totals.add_row(&row, weights)?;
        tokio::task::coop::consume_budget().await;
    }
    let Totals { rows, min, max, sum, squares } = totals;
    let has_rows = sum.is_some() && matches!(method, "GetAvg" | "GetStd");
    let figures = match method {
        "GetMin" => vec![min],
        "GetMax" => vec![max],
        "GetStd" => vec![sum, squares],
        "GetMedian" => vec![Some(sum.unwrap_or_default()); 2],
        _ => vec![sum],
    };
    let figures = figures.iter().flatten().map(N::encode).collect();
    Ok(AggregateResponse { figures, rows: has_rows.then(|| long(rows)) })
}

/// Answers `ExecService` as HBase's `AggregateImplementation` coprocessor does.
pub struct Aggregator {
    finder: Arc<RegionFinder>,
    clients: LocalClients,
    drain: Drain,
}

impl Aggregator {
    pub fn new(finder: Arc<RegionFinder>, clients: LocalClients, drain: Drain) -> Self {
        Self { finder, clients, drain }
    }

    pub async fn exec_service(
        &self,
        call: &RpcCall<'_>,
        request: proto::ServiceRequest,
    ) -> Result<proto::ServiceResponse> {
        let answer =
            self.drain.guard().unless_closed(self.aggregate(&call.caller, request)).await?;
        // A client that looked the region up again could call one with other keys, and not notice.
        answer.map_err(Exception::without_relocation)
    }

    async fn aggregate(
        &self,
        caller: &Caller,
        request: proto::ServiceRequest,
    ) -> Result<proto::ServiceResponse> {
        let proto::ServiceCall { row, service, method, request: argument } = &request.call;
        let methods = ["GetRowNum", "GetMin", "GetMax", "GetSum", "GetAvg", "GetStd", "GetMedian"];
        if service.rsplit('.').next() != Some("AggregateService") || !methods.contains(&&method[..])
        {
            let [service, method] = [service, method].map(|it| Escaped::brief(it.as_bytes()));
            return Err(Exception::unsupported(format_args!(
                "the coprocessor call {service}.{method}"
            )));
        }
        let proto::AggregateRequest { interpreter, scan } = proto::decode(argument)?;
        let Selection { query, family_limits: None } = scan.selection()? else {
            return Err(Exception::unsupported(
                "limits or time ranges of families in an aggregate",
            ));
        };
        let (table, keys) = self.finder.keys_of_region(&request.region)?;
        // The row is where the client took a region to begin, or else where its scan does.
        if row > (&keys.start).max(&scan.start) {
            let cause = "regions were merged during the aggregate; try again";
            return Err(Exception::new(Exception::DO_NOT_RETRY, cause));
        }
        // The Rust client reads these keys from whichever regions have them now.
        let table = self.clients.connect(caller)?.table(&table);
        let scan = Scan::new().with_query(query).within(scan.keys().intersect(&keys));
        let response = match interpreter.strip_prefix(INTERPRETERS) {
            _ if method == "GetRowNum" => {
                AggregateResponse { figures: vec![long(table.count(scan).await?)], rows: None }
            }
            Some("LongColumnInterpreter") => summarize::<i64>(method, table, scan).await?,
            Some("DoubleColumnInterpreter") => summarize::<f64>(method, table, scan).await?,
            Some("BigDecimalColumnInterpreter") => {
                summarize::<BigDecimal>(method, table, scan).await?
            }
            _ => {
                let class = Escaped::brief(interpreter.as_bytes());
                return Err(Exception::unsupported(format_args!("the interpreter {class}")));
            }
        };
        let answer =
            proto::Pair { name: "AggregateResponse".into(), value: proto::encode(&response) };
        Ok(proto::ServiceResponse { region: request.region, answer })
    }
}
