//! The options by which commands choose rows and cells, and how to show them.

use anyhow::{Result, bail, ensure};

use crate::shell::arguments::Options;
use crate::shell::formatter::{self, Formatter, Style};
use crate::shell::value::{Column, Value};
use crate::{Query, Scan, Timestamp};

pub const CELL_OPTIONS: &[&str] = &["COLUMNS", "TIMESTAMP", "TIMERANGE", "VERSIONS", "FILTER"];
pub const ROW_OPTIONS: &[&str] =
    &["STARTROW", "STOPROW", "ROWPREFIXFILTER", "LIMIT", "REVERSED", "CACHE"];
pub const STYLE_OPTIONS: &[&str] = &["FORMATTER", "FORMATTER_CLASS", "MAXLENGTH"];
/// These options tune HBase and change no result, so they are accepted and have no effect. `RAW` is
/// one of them when it is false.
pub const IGNORED_OPTIONS: &[&str] =
    &["ATTRIBUTES", "CACHE_BLOCKS", "CONSISTENCY", "REGION_REPLICA_ID"];
pub const IGNORED_SCAN_OPTIONS: &[&str] =
    &["ALLOW_PARTIAL_RESULTS", "ISOLATION_LEVEL", "MAX_RESULT_SIZE", "READ_TYPE", "RAW"];

pub fn scan_of(options: &Options) -> Result<(Scan, Style)> {
    ensure!(
        options.get("RAW", Value::boolean)? != Some(true),
        "RAW is not supported: delete markers and the cells that they hide cannot be read"
    );
    let (query, style) = query(options, Vec::new())?;
    let key = |name| options.get(name, Value::bytes).map(Option::unwrap_or_default);
    let mut scan = Scan::new()
        .with_query(query)
        .start(key("STARTROW")?)
        .stop(key("STOPROW")?)
        .prefix(key("ROWPREFIXFILTER")?);
    if options.get("REVERSED", Value::boolean)? == Some(true) {
        scan = scan.reverse();
    }
    if let Some(limit) = limit_of(options)? {
        scan = scan.limit(limit);
    }
    if let Some(rows) = options.get("CACHE", positive)? {
        scan = scan.fetch_size(rows);
    }
    Ok((scan, style))
}

/// As in HBase, 0 and -1 are no limit.
pub fn limit_of(options: &Options) -> Result<Option<u64>> {
    let limit = options.get("LIMIT", |n, what| n.integer_in(-1..=i64::MAX, what))?;
    Ok(limit.filter(|&limit| limit > 0).map(i64::unsigned_abs))
}

/// The cells that [`CELL_OPTIONS`] choose, with any columns named outside the options, and how to
/// show them.
pub fn query<'a>(options: &Options<'a>, columns: Vec<&'a Value>) -> Result<(Query, Style)> {
    let (mut scan, mut style) = (Scan::new(), style_of(options)?);
    for column in columns.into_iter().chain(options.value("COLUMNS")).flat_map(Value::flatten) {
        let Column { family, qualifier } = column.column("a column")?;
        let Some(qualifier) = qualifier else {
            scan = scan.family(&family);
            continue;
        };
        let (qualifier, formatter) = Formatter::split(&qualifier)?;
        if let Some(formatter) = formatter {
            style.columns.entry(family.clone()).or_default().insert(qualifier.into(), formatter);
        }
        scan = scan.column(&family, qualifier);
    }
    match (options.get("TIMESTAMP", Value::timestamp)?, options.get("TIMERANGE", time_range)?) {
        (Some(_), Some(_)) => bail!("give TIMESTAMP or TIMERANGE, not both"),
        (Some(timestamp), None) => scan = scan.timestamp(timestamp),
        (None, Some((start, end))) => scan = scan.time_range(start, end),
        (None, None) => {}
    }
    if let Some(filter) = options.value("FILTER").filter(|filter| **filter != Value::Nil) {
        scan = scan.filter(&filter.filter("FILTER")?);
    }
    Ok((scan.versions(options.get("VERSIONS", positive)?.unwrap_or(1)).query().clone(), style))
}

fn style_of(options: &Options) -> Result<Style> {
    options.get("FORMATTER_CLASS", |class, what| formatter::check_class(&class.setting(what)?))?;
    let formatter =
        options.get("FORMATTER", |name, what| Formatter::named(&name.setting(what)?))?;
    // As in HBase, -1 is no limit.
    let length = options.get("MAXLENGTH", |most, what| most.integer_in(-1..=i64::MAX, what))?;
    let max_length = length.and_then(|most| most.try_into().ok());
    Ok(Style { formatter: formatter.unwrap_or_default(), max_length, ..Style::default() })
}

fn time_range(value: &Value, what: &str) -> Result<(Timestamp, Timestamp)> {
    let bound = |bound: &Value| bound.integer_in(0..=i64::MAX as u64, "each end of TIMERANGE");
    match value.flatten()[..] {
        [start, end] => Ok((bound(start)?, bound(end)?)),
        _ => Err(value.is_not("[start, end]", what)),
    }
}

pub fn positive(value: &Value, what: &str) -> Result<u32> {
    value.integer_in(1..=u32::MAX, what)
}
