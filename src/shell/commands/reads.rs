//! Commands that read cells.

use anyhow::{Result, bail};
use serde_json::json;
use tokio::task::coop::consume_budget;

use super::metrics::{self, METRICS_OPTIONS};
use super::read_options::{
    CELL_OPTIONS, IGNORED_OPTIONS, IGNORED_SCAN_OPTIONS, ROW_OPTIONS, STYLE_OPTIONS, positive,
    query, scan_of,
};
use super::{Command, run};
use crate::client::Rows;
use crate::shell::arguments::Arguments;
use crate::shell::formatter::Style;
use crate::shell::output::Output;
use crate::shell::session::Session;
use crate::transfer::json::JsonBytes;
use crate::{Error, Escaped, Get};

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
    .options(&[CELL_OPTIONS, STYLE_OPTIONS, IGNORED_OPTIONS])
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
        IGNORED_OPTIONS,
        IGNORED_SCAN_OPTIONS,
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
         The servers count them. With an INTERVAL or metrics it scans their keys instead,\n\
         and reports its progress every INTERVAL rows, 1000 by default. The other options\n\
         choose rows as they do for scan.",
        run!(count),
    )
    .takes("TABLE [, INTERVAL] [, OPTIONS]", usize::MAX)
    .options(&[
        &["INTERVAL"],
        CELL_OPTIONS,
        ROW_OPTIONS,
        METRICS_OPTIONS,
        IGNORED_OPTIONS,
        IGNORED_SCAN_OPTIONS,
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
        // Yields now and then, so that Ctrl-C is noticed even when no call has to wait.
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
    show_rows(&mut pieces, &style, &mut session.out).await?;
    wanted.map_or(Ok(()), |wanted| metrics::show(pieces.metrics(), &wanted, &mut session.out))
}

pub async fn show_rows(pieces: &mut Rows, style: &Style, out: &mut Output) -> Result<()> {
    // A scan that cannot start prints no header.
    let mut next = pieces.next_row().await?;
    out.header("ROW", "COLUMN+CELL")?;
    let mut rows = 0u64;
    while let Some(piece) = next {
        for cell in piece.cells() {
            out.cell_of_row(piece.key(), cell, style)?;
            consume_budget().await;
        }
        rows += u64::from(!piece.is_partial());
        next = pieces.next_row().await?;
    }
    out.footer(rows)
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
    if intervals.is_empty() && wanted.is_none() {
        return session.out.footer(table.count(scan).await?);
    }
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
