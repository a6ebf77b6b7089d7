//! Commands that read cells.

use anyhow::{Result, bail, ensure};
use serde_json::json;
use tokio::task::coop::consume_budget;

use super::metrics::{self, METRICS_OPTIONS};
use super::{Command, run};
use crate::cli::json::JsonBytes;
use crate::cli::shell::arguments::{Arguments, Options};
use crate::cli::shell::formatter::{self, Formatter, Style};
use crate::cli::shell::session::Session;
use crate::cli::shell::value::{Column, Value};
use crate::{Error, Escaped, Get, Query, Scan, Timestamp};

const CELL_OPTIONS: &[&str] = &["COLUMNS", "TIMESTAMP", "TIMERANGE", "VERSIONS", "FILTER"];
const ROW_OPTIONS: &[&str] =
    &["STARTROW", "STOPROW", "ROWPREFIXFILTER", "LIMIT", "REVERSED", "CACHE"];
const STYLE_OPTIONS: &[&str] = &["FORMATTER", "FORMATTER_CLASS", "MAXLENGTH"];
/// These tune HBase and change no result, so they are taken and have no effect. `RAW` is one of
/// them when it is false.
const IDLE_OPTIONS: &[&str] = &["ATTRIBUTES", "CACHE_BLOCKS", "CONSISTENCY", "REGION_REPLICA_ID"];
const IDLE_SCAN_OPTIONS: &[&str] =
    &["ALLOW_PARTIAL_RESULTS", "ISOLATION_LEVEL", "MAX_RESULT_SIZE", "READ_TYPE", "RAW"];
const CELLS_PER_PIECE: u32 = 1000;
const ROWS_PER_REPORT: u32 = 1000;

pub const COMMANDS: &[Command] = &[
    Command::new(
        "get",
        "Shows the cells of one row.\n\
         A column is 'family:qualifier', or 'family' for all of it. TIMERANGE includes\n\
         its start and not its end. VERSIONS is the most to show of each column.\n\
         FILTER takes what show_filters lists. A formatter such as toString, toLong or\n\
         toHex shows the values of one column, as in 'f:q:toLong', or with FORMATTER all.",
        run!(get),
    )
    .takes("TABLE, ROW [, COLUMN...] [, OPTIONS]", usize::MAX)
    .options(&[CELL_OPTIONS, STYLE_OPTIONS, IDLE_OPTIONS])
    .examples(&[
        "get 'whales', 'minke'",
        "get 'whales', 'minke', 'body:length', 'seen'",
        "get 'whales', 'minke', {COLUMN => 'seen:at', TIMERANGE => [0, 5000], VERSIONS => 3}",
        "get 'whales', 'minke', 'seen:times:toLong', {FORMATTER => 'toString'}",
    ]),
    Command::new(
        "scan",
        "Shows the cells of many rows, in order of key.\n\
         It starts at STARTROW and stops short of STOPROW, so a REVERSED scan starts at\n\
         the greater key. LIMIT counts rows. CACHE is the most rows to fetch at once, and\n\
         BATCH the most cells in a piece of a row. ALL_METRICS or METRICS shows what the\n\
         scan cost. The other options are those of get.",
        run!(scan),
    )
    .takes("TABLE [, OPTIONS]", usize::MAX)
    .options(&[
        CELL_OPTIONS,
        ROW_OPTIONS,
        &["BATCH"],
        STYLE_OPTIONS,
        METRICS_OPTIONS,
        IDLE_OPTIONS,
        IDLE_SCAN_OPTIONS,
    ])
    .examples(&[
        "scan 'whales'",
        "scan 'whales', {COLUMNS => ['body:length', 'seen'], STARTROW => 'f', LIMIT => 10}",
        "scan 'whales', ROWPREFIXFILTER => 'mi', REVERSED => true",
        r#"scan 'whales', FILTER => "ValueFilter(=, 'substring:bay') AND PageFilter(5)""#,
        "scan 'whales', FILTER => PrefixFilter.new(Bytes.toBytes('m')), ALL_METRICS => true",
    ]),
    Command::new(
        "count",
        "Counts rows.\n\
         It reports its progress every INTERVAL rows, 1000 by default. The other options\n\
         choose rows as they do for scan.",
        run!(count),
    )
    .takes("TABLE [, INTERVAL] [, OPTIONS]", usize::MAX)
    .options(&[
        &["INTERVAL"],
        CELL_OPTIONS,
        ROW_OPTIONS,
        METRICS_OPTIONS,
        IDLE_OPTIONS,
        IDLE_SCAN_OPTIONS,
    ])
    .examples(&["count 'whales'", "count 'whales', INTERVAL => 100000, ROWPREFIXFILTER => 'm'"]),
    Command::new("get_counter", "Shows a counter as a number.", run!(get_counter))
        .takes("TABLE, ROW, COLUMN", 3)
        .examples(&["get_counter 'whales', 'minke', 'seen:times'"]),
];

async fn get(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (table, key) = (session.table(&mut arguments)?, arguments.row()?);
    let (options, columns) = arguments.options()?;
    let (query, style) = query(&options, columns)?;
    let row = table.get(Get::new(&key).with_query(query)).await?;
    session.out.header("COLUMN", "CELL")?;
    for cell in row.iter().flat_map(|row| row.cells()) {
        session.out.cell(&key, cell, &style)?;
        // Lets Ctrl-C in while there is nothing to wait for.
        consume_budget().await;
    }
    session.out.footer(row.iter().len())
}

async fn scan(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.table(&mut arguments)?;
    let (options, others) = arguments.options()?;
    if let Some(other) = others.first() {
        return Err(other.is_not("options such as {COLUMNS => 'f'}", "what follows the table"));
    }
    let piece_cells = options.get("BATCH", positive)?.unwrap_or(CELLS_PER_PIECE);
    let ((scan, style), wanted) = (scan_of(&options)?, metrics::wanted(&options)?);
    let mut pieces = table.scan(scan.pieces(piece_cells as usize));
    // A scan that cannot start prints no header.
    let mut next = pieces.next_row().await?;
    session.out.header("ROW", "COLUMN+CELL")?;
    let mut rows = 0u64;
    while let Some(piece) = next {
        for cell in piece.cells() {
            session.out.cell_of_row(piece.key(), cell, &style)?;
            consume_budget().await;
        }
        rows += u64::from(!piece.is_partial());
        next = pieces.next_row().await?;
    }
    session.out.footer(rows)?;
    wanted.map_or(Ok(()), |wanted| metrics::show(pieces.metrics(), &wanted, &mut session.out))
}

async fn count(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.table(&mut arguments)?;
    let (options, others) = arguments.options()?;
    let intervals: Vec<_> = others.into_iter().chain(options.value("INTERVAL")).collect();
    let interval = match intervals[..] {
        [] => ROWS_PER_REPORT,
        [interval] => positive(interval, "INTERVAL")?,
        [one, other, ..] => bail!("count takes one interval, but has both {one} and {other}"),
    };
    let ((scan, _), wanted) = (scan_of(&options)?, metrics::wanted(&options)?);
    let mut rows = table.scan(scan.keys_only());
    let mut count = 0u64;
    while let Some(row) = rows.next_row().await? {
        count += 1;
        if count.is_multiple_of(interval.into()) {
            session.out.result(
                format_args!("Current count: {count}, row: {}", Escaped(row.key())),
                json!({ "count": count, "row": JsonBytes(row.key()) }),
            )?;
            session.out.flush()?;
            consume_budget().await;
        }
    }
    session.out.footer(count)?;
    wanted.map_or(Ok(()), |wanted| metrics::show(rows.metrics(), &wanted, &mut session.out))
}

async fn get_counter(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (table, row, column) =
        (session.table(&mut arguments)?, arguments.row()?, arguments.column()?);
    let (family, qualifier) = (&column.family, column.qualifier_or_empty());
    let row = table.get(Get::new(row).column(family, qualifier)).await?;
    let Some(cell) = row.as_ref().and_then(|row| row.cell(family, qualifier)) else {
        let line = "No counter found at specified coordinates";
        return session.out.result(line, json!({ "counter": null }));
    };
    let value: i64 = cell.get().map_err(|_| Error::NotACounter {
        column: format!("{family}:{}", Escaped(qualifier)),
        len: cell.value.len() as u64,
    })?;
    session.out.result(format_args!("COUNTER VALUE = {value}"), json!({ "counter": value }))
}

fn scan_of(options: &Options) -> Result<(Scan, Style)> {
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
    // As in HBase, 0 and -1 are no limit.
    if let Some(limit @ 1..) = options.get("LIMIT", |n, what| n.integer_in(-1..=i64::MAX, what))? {
        scan = scan.limit(limit.unsigned_abs());
    }
    if let Some(rows) = options.get("CACHE", positive)? {
        scan = scan.fetch_size(rows);
    }
    Ok((scan, style))
}

/// The cells that [`CELL_OPTIONS`] choose, with any columns named outside the options, and how to
/// show them.
fn query<'a>(options: &Options<'a>, columns: Vec<&'a Value>) -> Result<(Query, Style)> {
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

fn positive(value: &Value, what: &str) -> Result<u32> {
    value.integer_in(1..=u32::MAX, what)
}
