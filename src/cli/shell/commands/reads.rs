//! Commands that read cells.

use anyhow::{Result, anyhow, bail};
use tokio::task::coop::consume_budget;

use super::{Command, run};
use crate::cli::shell::arguments::{Arguments, Options};
use crate::cli::shell::session::Session;
use crate::cli::shell::value::{Column, Value};
use crate::filter::language;
use crate::{Error, Escaped, Filter, Get, Query, Scan, Timestamp};

const CELL_OPTIONS: &[&str] = &["COLUMNS", "TIMESTAMP", "TIMERANGE", "VERSIONS", "FILTER"];
const ROW_OPTIONS: &[&str] =
    &["STARTROW", "STOPROW", "ROWPREFIXFILTER", "LIMIT", "REVERSED", "CACHE"];
/// What HBase's shell reads as a way to show a value, at the end of a column's name.
const FORMATTERS: &[&str] = &[
    ":toBigDecimal",
    ":toBoolean",
    ":toDouble",
    ":toFloat",
    ":toHex",
    ":toInt",
    ":toLong",
    ":toShort",
    ":toString",
    ":toStringBinary",
];
const CELLS_PER_PIECE: u32 = 1000;
const ROWS_PER_REPORT: u32 = 1000;

pub const COMMANDS: &[Command] = &[
    Command::new(
        "get",
        "Shows the cells of one row.\n\
         A column is 'family:qualifier', or 'family' for all of it. TIMERANGE includes\n\
         its start and not its end. VERSIONS is the most to show of each column.",
        run!(get),
    )
    .takes("TABLE, ROW [, COLUMN...] [, OPTIONS]", usize::MAX)
    .options(&[CELL_OPTIONS])
    .examples(&[
        "get 'whales', 'minke'",
        "get 'whales', 'minke', 'body:length', 'seen'",
        "get 'whales', 'minke', {COLUMN => 'seen:at', TIMERANGE => [0, 5000], VERSIONS => 3}",
    ]),
    Command::new(
        "scan",
        "Shows the cells of many rows, in order of key.\n\
         It starts at STARTROW and stops short of STOPROW, so a REVERSED scan starts at\n\
         the greater key. LIMIT counts rows. CACHE is the most rows to fetch at once, and\n\
         BATCH the most cells in a piece of a row. The other options are those of get.",
        run!(scan),
    )
    .takes("TABLE [, OPTIONS]", usize::MAX)
    .options(&[CELL_OPTIONS, ROW_OPTIONS, &["BATCH"]])
    .examples(&[
        "scan 'whales'",
        "scan 'whales', {COLUMNS => ['body:length', 'seen'], STARTROW => 'f', LIMIT => 10}",
        "scan 'whales', ROWPREFIXFILTER => 'mi', REVERSED => true",
    ]),
    Command::new(
        "count",
        "Counts rows.\n\
         It reports its progress every INTERVAL rows, 1000 by default. The other options\n\
         choose rows as they do for scan.",
        run!(count),
    )
    .takes("TABLE [, INTERVAL] [, OPTIONS]", usize::MAX)
    .options(&[&["INTERVAL"], CELL_OPTIONS, ROW_OPTIONS])
    .examples(&["count 'whales'", "count 'whales', INTERVAL => 100000, ROWPREFIXFILTER => 'm'"]),
    Command::new("get_counter", "Shows a counter as a number.", run!(get_counter))
        .takes("TABLE, ROW, COLUMN", 3)
        .examples(&["get_counter 'whales', 'minke', 'seen:times'"]),
];

async fn get(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (table, row) = (session.table(&mut arguments)?, arguments.row()?);
    let (options, columns) = arguments.options()?;
    let row = table.get(Get::new(row).with_query(query(&options, columns)?)).await?;
    session.out.header("COLUMN", "CELL")?;
    for cell in row.iter().flat_map(|row| row.cells()) {
        session.out.cell(cell)?;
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
    let mut pieces = table.scan(scan_of(&options)?.pieces(piece_cells as usize));
    // A scan that cannot start prints no header.
    let mut next = pieces.next_row().await?;
    session.out.header("ROW", "COLUMN+CELL")?;
    let mut rows = 0u64;
    while let Some(piece) = next {
        for cell in piece.cells() {
            session.out.cell_of_row(piece.key(), cell)?;
            consume_budget().await;
        }
        rows += u64::from(!piece.is_partial());
        next = pieces.next_row().await?;
    }
    session.out.footer(rows)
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
    let mut rows = table.scan(scan_of(&options)?.keys_only());
    let mut count = 0u64;
    while let Some(row) = rows.next_row().await? {
        count += 1;
        if count.is_multiple_of(interval.into()) {
            session
                .out
                .line(format_args!("Current count: {count}, row: {}", Escaped(row.key())))?;
            session.out.flush()?;
            consume_budget().await;
        }
    }
    session.out.footer(count)
}

async fn get_counter(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (table, row, column) =
        (session.table(&mut arguments)?, arguments.row()?, arguments.column()?);
    let (family, qualifier) = (&column.family, column.qualifier_or_empty());
    let row = table.get(Get::new(row).column(family, qualifier)).await?;
    let Some(cell) = row.as_ref().and_then(|row| row.cell(family, qualifier)) else {
        return session.out.line("No counter found at specified coordinates");
    };
    let value: i64 = cell.get().map_err(|_| Error::NotACounter {
        column: format!("{family}:{}", Escaped(qualifier)),
        len: cell.value.len() as u64,
    })?;
    session.out.line(format_args!("COUNTER VALUE = {value}"))
}

fn scan_of(options: &Options) -> Result<Scan> {
    let key = |name| options.get(name, Value::bytes).map(Option::unwrap_or_default);
    let mut scan = Scan::new()
        .with_query(query(options, Vec::new())?)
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
    Ok(scan)
}

/// The cells that [`CELL_OPTIONS`] choose, with any columns named outside the options.
fn query<'a>(options: &Options<'a>, columns: Vec<&'a Value>) -> Result<Query> {
    let mut scan = Scan::new();
    for column in columns.into_iter().chain(options.value("COLUMNS")).flat_map(Value::flatten) {
        let Column { family, qualifier } = column.column("a column")?;
        let Some(qualifier) = qualifier else {
            scan = scan.family(&family);
            continue;
        };
        if FORMATTERS.iter().any(|formatter| qualifier.ends_with(formatter.as_bytes())) {
            bail!("{column} ends in a formatter, and those are not supported");
        }
        scan = scan.column(&family, qualifier);
    }
    match (options.get("TIMESTAMP", Value::timestamp)?, options.get("TIMERANGE", time_range)?) {
        (Some(_), Some(_)) => bail!("give TIMESTAMP or TIMERANGE, not both"),
        (Some(timestamp), None) => scan = scan.timestamp(timestamp),
        (None, Some((start, end))) => scan = scan.time_range(start, end),
        (None, None) => {}
    }
    if let Some(filter) = options.get("FILTER", filter)? {
        scan = scan.filter(&filter);
    }
    Ok(scan.versions(options.get("VERSIONS", positive)?.unwrap_or(1)).query().clone())
}

fn filter(value: &Value, what: &str) -> Result<Filter> {
    language::parse(&value.bytes(what)?).map_err(|error| anyhow!("{error}\n{}", error.pointer()))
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
