//! Commands that change cells.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{Command, run};
use crate::shell::arguments::{Arguments, Options};
use crate::shell::session::Session;
use crate::shell::value::{Column, Value};
use crate::transfer::json::JsonBytes;
use crate::{Append, Condition, Delete, Escaped, Put, Scan, Timestamp};

const PREFIX_OPTIONS: &[&[&str]] = &[&["ROWPREFIXFILTER", "CACHE"]];

/// In HBase a write's attributes are for coprocessors to read, so alone they change nothing.
const ATTRIBUTES: &[&str] = &["ATTRIBUTES"];

pub const COMMANDS: &[Command] = &[
    Command::new(
        "put",
        "Writes a cell.\n\
         A column is 'family:qualifier', or 'family' for its empty qualifier. A number is\n\
         stored as its text. The timestamp is in milliseconds, and is now by default.\n\
         TTL is the milliseconds after its timestamp at which the cell expires.",
        run!(put),
    )
    .takes("TABLE, ROW, COLUMN, VALUE [, TIMESTAMP] [, OPTIONS]", 6)
    .options(&[&["TTL"], ATTRIBUTES])
    .examples(&[
        "put 'whales', 'minke', 'seen:now', 'diving', {TTL => 60000}",
        "put 'whales', 'minke', 'body:length', '8 m'",
        r#"put 'whales', "\x00\x01", 'seen:at', 'Skjalfandi', 1500"#,
    ]),
    Command::new(
        "delete",
        "Removes one version of a cell.\n\
         That is the newest, or the one with exactly the timestamp; an older one may then\n\
         show. A family with a timestamp means that version of each of its columns.",
        run!(delete),
    )
    .takes("TABLE, ROW, COLUMN [, TIMESTAMP]", 4)
    .examples(&[
        "delete 'whales', 'minke', 'seen:at'",
        "delete 'whales', 'minke', 'seen:at', 1500",
    ]),
    Command::new(
        "deleteall",
        "Removes a row, a family or a column, with all versions.\n\
         With a timestamp, it removes only the versions up to and including that one.\n\
         With ROWPREFIXFILTER for the row, it does so to each row that starts with that.",
        run!(deleteall),
    )
    .takes("TABLE, ROW [, COLUMN [, TIMESTAMP]]", 4)
    .options(PREFIX_OPTIONS)
    .examples(&[
        "deleteall 'whales', 'minke'",
        "deleteall 'whales', 'minke', 'seen'",
        "deleteall 'whales', 'minke', '', 1500",
        "deleteall 'whales', {ROWPREFIXFILTER => 'm'}, 'seen'",
    ]),
    Command::new(
        "incr",
        "Adds to a counter.\n\
         The amount is 1 by default. A counter is 8 bytes, big-endian, and starts at 0.",
        run!(incr),
    )
    .takes("TABLE, ROW, COLUMN [, AMOUNT] [, OPTIONS]", 5)
    .options(&[ATTRIBUTES])
    .examples(&[
        "incr 'whales', 'minke', 'seen:times'",
        "incr 'whales', 'minke', 'seen:times', -5",
    ]),
    Command::new("append", "Adds bytes to the end of a cell.", run!(append))
        .takes("TABLE, ROW, COLUMN, VALUE [, OPTIONS]", 5)
        .options(&[ATTRIBUTES])
        .examples(&["append 'whales', 'minke', 'seen:by', ', Ines'"]),
    Command::new(
        "check_and_put",
        "Writes a cell if a column has an expected value.\n\
         To expect no cell, give nil. It shows whether it wrote.",
        run!(check_and_put),
    )
    .takes("TABLE, ROW, CHECKED_COLUMN, EXPECTED, COLUMN, VALUE [, TIMESTAMP]", 7)
    .examples(&["check_and_put 'whales', 'minke', 'body:tag', nil, 'body:tag', 'M-17'"]),
    Command::new(
        "check_and_delete",
        "Does a deleteall if a column has an expected value.\n\
         To expect no cell, give nil. It shows whether the check held.",
        run!(check_and_delete),
    )
    .takes("TABLE, ROW, CHECKED_COLUMN, EXPECTED [, COLUMN [, TIMESTAMP]]", 6)
    .examples(&["check_and_delete 'whales', 'minke', 'body:tag', 'M-17', 'body:tag'"]),
];

async fn put(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let ttl = arguments.last_options(|options| {
        options.get("TTL", |ttl, what| ttl.integer_in(1..=i64::MAX as u64, what))
    })?;
    let (table, row) = (session.table(&mut arguments)?, arguments.row()?);
    let mut put = put_of(&row, arguments)?;
    if let Some(milliseconds) = ttl {
        put = put.ttl(Duration::from_millis(milliseconds));
    }
    Ok(table.put(put).await?)
}

async fn delete(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (table, delete) = (session.table(&mut arguments)?, Delete::new(arguments.row()?));
    let Column { family, qualifier } = arguments.column()?;
    let delete = match (qualifier, arguments.optional("the timestamp", Value::timestamp)?) {
        (Some(qualifier), Some(timestamp)) => delete.version(&family, qualifier, timestamp),
        (None, Some(timestamp)) => delete.family_version(&family, timestamp),
        (qualifier, None) => delete.newest_version(&family, qualifier.unwrap_or_default()),
    };
    Ok(table.delete(delete).await?)
}

async fn deleteall(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.table(&mut arguments)?;
    if !matches!(arguments.rest().first(), Some(Value::Hash(_))) {
        let row = arguments.row()?;
        return Ok(table.delete(deletion_of(arguments)?.of_row(&row)).await?);
    }
    let mut scan = arguments.required("the rows", rows_with_prefix)?;
    let deletion = deletion_of(arguments)?;
    scan = match &deletion.column {
        Some(Column { family, qualifier: Some(qualifier) }) => scan.column(family, qualifier),
        Some(Column { family, qualifier: None }) => scan.family(family),
        None => scan,
    };
    Ok(table.delete_rows(scan, |row| deletion.of_row(row)).await.map(drop)?)
}

fn rows_with_prefix(value: &Value, what: &str) -> Result<Scan> {
    let mut options = Options::default();
    if let Value::Hash(pairs) = value {
        options.add(pairs, "deleteall", PREFIX_OPTIONS)?;
    }
    let prefix = options.get("ROWPREFIXFILTER", Value::bytes)?;
    let prefix = prefix.ok_or_else(|| value.is_not("{ROWPREFIXFILTER => 'prefix'}", what))?;
    anyhow::ensure!(!prefix.is_empty(), "the prefix is empty; to remove every row, truncate");
    let cache = options.get("CACHE", |value, what| value.integer_in(1..=u32::MAX, what))?;
    Ok(Scan::new().prefix(prefix).fetch_size(cache.unwrap_or(u32::MAX)))
}

async fn incr(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    arguments.last_options(|_| Ok(()))?;
    let (table, row, column) =
        (session.table(&mut arguments)?, arguments.row()?, arguments.column()?);
    let amount = arguments.optional("the amount", Value::integer)?.unwrap_or(1);
    let value =
        table.increment_column(row, &column.family, column.qualifier_or_empty(), amount).await?;
    session.out.result(format_args!("COUNTER VALUE = {value}"), json!({ "counter": value }))
}

async fn append(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    arguments.last_options(|_| Ok(()))?;
    let (table, row, column) =
        (session.table(&mut arguments)?, arguments.row()?, arguments.column()?);
    let (family, qualifier) = (&column.family, column.qualifier_or_empty());
    let suffix = arguments.required("the value", Value::bytes)?;
    let row = table.append(Append::new(row).column(family, qualifier, suffix)).await?;
    let value = row.value(family, qualifier).unwrap_or_default();
    let object = json!({ "value": JsonBytes(value) });
    session.out.result(format_args!("CURRENT VALUE = {}", Escaped(value)), object)
}

async fn check_and_put(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (table, row) = (session.table(&mut arguments)?, arguments.row()?);
    let condition = condition_of(&mut arguments)?;
    let applied = table.check_and_put(condition, put_of(&row, arguments)?).await?;
    session.out.result(applied, json!({ "applied": applied }))
}

async fn check_and_delete(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (table, row) = (session.table(&mut arguments)?, arguments.row()?);
    let condition = condition_of(&mut arguments)?;
    let applied = table.check_and_delete(condition, deletion_of(arguments)?.of_row(&row)).await?;
    session.out.result(applied, json!({ "applied": applied }))
}

/// Reads `CHECKED_COLUMN, EXPECTED`.
fn condition_of(arguments: &mut Arguments) -> Result<Condition> {
    let column = arguments.required("the checked column", Value::column)?;
    let (family, qualifier) = (&column.family, column.qualifier_or_empty());
    arguments.required("the expected value", |expected, what| match expected {
        Value::Nil => Ok(Condition::absent(family, qualifier)),
        _ => Ok(Condition::equals(family, qualifier, expected.bytes(what)?)),
    })
}

/// Reads `COLUMN, VALUE [, TIMESTAMP]`.
fn put_of(row: &[u8], mut arguments: Arguments) -> Result<Put> {
    let (column, value) = (arguments.column()?, arguments.required("the value", Value::bytes)?);
    let (family, qualifier) = (&column.family, column.qualifier_or_empty());
    Ok(match arguments.optional("the timestamp", Value::timestamp)? {
        Some(timestamp) => Put::new(row).cell_at(family, qualifier, timestamp, value),
        None => Put::new(row).cell(family, qualifier, value),
    })
}

/// Reads `[COLUMN [, TIMESTAMP]]`, where an empty column is the whole row.
fn deletion_of(mut arguments: Arguments) -> Result<Deletion> {
    let column = arguments.optional("the column", |value, what| match value {
        Value::Text(text) if text.is_empty() => Ok(None),
        _ => value.column(what).map(Some),
    })?;
    let timestamp = arguments.optional("the timestamp", Value::timestamp)?;
    Ok(Deletion { column: column.flatten(), timestamp })
}

/// What to remove from a row.
struct Deletion {
    column: Option<Column>,
    timestamp: Option<Timestamp>,
}

impl Deletion {
    fn of_row(&self, row: &[u8]) -> Delete {
        let Some(Column { family, qualifier }) = &self.column else {
            return self
                .timestamp
                .map_or_else(|| Delete::row(row), |up_to| Delete::row_up_to(row, up_to));
        };
        let delete = Delete::new(row);
        match (qualifier, self.timestamp) {
            (None, None) => delete.family(family),
            (None, Some(up_to)) => delete.family_up_to(family, up_to),
            (Some(qualifier), None) => delete.column(family, qualifier),
            (Some(qualifier), Some(up_to)) => delete.column_up_to(family, qualifier, up_to),
        }
    }
}
