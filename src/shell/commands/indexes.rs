//! Commands that manage secondary indexes, and read by way of them.

use anyhow::{Result, bail};
use serde_json::json;

use super::read_options::{STYLE_OPTIONS, limit_of, query};
use super::reads::show_rows;
use super::{Command, run};
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::shell::value::Value;
use crate::transfer::json::JsonBytes;
use crate::{Escaped, IndexInfo, KeyRange, Lookup};

pub const COMMANDS: &[Command] = &[
    Command::new(
        "create_index",
        "Gives a column an index, for lookup.\n\
         The table may be in use. It returns when the rows that the table has are indexed.",
        run!(create_index),
    )
    .takes("TABLE, COLUMN", 2)
    .examples(&["create_index 'whales', 'seen:bay'"]),
    Command::new(
        "lookup",
        "Shows the rows that have a value in an indexed column.\n\
         In place of the value, give a range: it starts at FROM and stops short of TO, and\n\
         its values start with PREFIX. Values are compared as bytes, and rows come in order\n\
         of value and then of key. The other options are those of scan.",
        run!(lookup),
    )
    .takes("TABLE, COLUMN [, VALUE] [, OPTIONS]", usize::MAX)
    .options(&[&["FROM", "TO", "PREFIX", "COLUMNS", "LIMIT"], STYLE_OPTIONS])
    .examples(&[
        "lookup 'whales', 'seen:bay', 'Faxa'",
        "lookup 'whales', 'seen:bay', {FROM => 'A', TO => 'G', COLUMNS => 'body', LIMIT => 10}",
    ]),
    Command::new(
        "list_indexes",
        "Lists a table's indexes, and the tables that hold them.",
        run!(list_indexes),
    ),
    Command::new(
        "clean_index",
        "Removes the entries of an index that no longer hold.\n\
         They only slow lookups down, and the master also removes them from time to time.",
        run!(clean_index),
    )
    .takes("TABLE, COLUMN", 2)
    .examples(&["clean_index 'whales', 'seen:bay'"]),
    Command::new("drop_index", "Removes the index of a column.", run!(drop_index))
        .takes("TABLE, COLUMN", 2)
        .examples(&["drop_index 'whales', 'seen:bay'"]),
];

fn table_and_column(mut arguments: Arguments) -> Result<(String, (String, Vec<u8>))> {
    Ok((arguments.table_name()?, arguments.required("the column", Value::one_column)?))
}

async fn create_index(session: &mut Session, arguments: Arguments) -> Result<()> {
    let (table, (family, qualifier)) = table_and_column(arguments)?;
    session.admin().create_index(&table, &family, &qualifier[..]).await?;
    session.out.line(format_args!("Created index on {}", column(&family, &qualifier)))
}

async fn drop_index(session: &mut Session, arguments: Arguments) -> Result<()> {
    let (table, (family, qualifier)) = table_and_column(arguments)?;
    Ok(session.admin().drop_index(&table, &family, qualifier).await?)
}

async fn clean_index(session: &mut Session, arguments: Arguments) -> Result<()> {
    let (table, (family, qualifier)) = table_and_column(arguments)?;
    let removed = session.admin().clean_index(&table, &family, qualifier).await?;
    session
        .out
        .result(format_args!("Stale entries removed: {removed}"), json!({ "removed": removed }))
}

async fn list_indexes(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let indexes = session.admin().describe_table(&arguments.table_name()?).await?.indexes;
    session.out.caption("INDEXES")?;
    indexes.iter().try_for_each(|index| session.out.result(show(index), to_json(index)))?;
    session.out.footer(indexes.len())
}

fn column(family: &str, qualifier: &[u8]) -> String {
    format!("{}:{}", Escaped(family.as_bytes()), Escaped(qualifier))
}

pub fn show(index: &IndexInfo) -> String {
    let (column, table) =
        (column(&index.family, &index.qualifier), Escaped(index.table.as_bytes()));
    format!("{{COLUMN => '{column}', TABLE => '{table}', READY => '{}'}}", index.is_ready)
}

pub fn to_json(index: &IndexInfo) -> serde_json::Value {
    let IndexInfo { family, qualifier, table, is_ready } = index;
    json!({ "family": family, "qualifier": JsonBytes(qualifier), "table": table, "ready": is_ready })
}

async fn lookup(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.table(&mut arguments)?;
    let (family, qualifier) = arguments.required("the column", Value::one_column)?;
    let (options, value) = arguments.options_and_one()?;
    let bound = |name| options.get(name, Value::bytes);
    let mut lookup = match (value, [bound("FROM")?, bound("TO")?, bound("PREFIX")?]) {
        (None, [None, None, None]) => bail!("give a value, or a range by FROM, TO or PREFIX"),
        (Some(value), [None, None, None]) => {
            Lookup::value(&family, qualifier, value.bytes("the value")?)
        }
        (Some(_), _) => bail!("give a value or a range by FROM, TO or PREFIX, not both"),
        (None, bounds) => {
            let [from, to, prefix] = bounds.map(Option::unwrap_or_default);
            let values = KeyRange::between((from, true), (to, false));
            Lookup::range(&family, qualifier, values.intersect(&KeyRange::prefix(prefix)))
        }
    };
    let (query, style) = query(&options, Vec::new())?;
    for (family, qualifier) in query.columns() {
        lookup = match qualifier {
            Some(qualifier) => lookup.column(family, qualifier),
            None => lookup.family(family),
        };
    }
    if let Some(limit) = limit_of(&options)? {
        lookup = lookup.limit(limit);
    }
    show_rows(&mut table.lookup(lookup), &style, &mut session.out).await
}
