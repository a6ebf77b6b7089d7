//! Commands that create, inspect and manage tables.

use anyhow::{Context, Result};
use regex::Regex;

use super::schema::{self, FAMILY_OPTIONS, TABLE_OPTIONS};
use super::{Command, run};
use crate::Escaped;
use crate::cli::shell::arguments::Arguments;
use crate::cli::shell::session::Session;
use crate::cli::shell::value::Value;

pub const COMMANDS: &[Command] = &[
    Command::new(
        "create",
        "Creates a table.\n\
         A family is a name, or a hash with NAME and its settings. A hash with no NAME\n\
         holds options of the table. TTL is in seconds, or FOREVER. COMPRESSION is\n\
         SNAPPY or NONE. BLOOMFILTER is ROW, ROWCOL or NONE. DURABILITY is FSYNC_WAL,\n\
         SYNC_WAL, ASYNC_WAL or SKIP_WAL. A region starts at each key of SPLITS.",
        run!(create),
    )
    .takes("TABLE, FAMILY... [, OPTIONS]", usize::MAX)
    .options(&[FAMILY_OPTIONS, TABLE_OPTIONS])
    .examples(&[
        "create 'whales', 'body', 'seen'",
        "create 'dives', {NAME => 'd', VERSIONS => 5, TTL => 86400}, SPLITS => ['g', 'p']",
    ]),
    Command::new(
        "list",
        "Lists the tables.\nWith a regular expression, lists those whose whole name matches it.",
        run!(list),
    )
    .takes("[PATTERN]", 1)
    .examples(&["list", "list 'wh.*'"]),
    Command::new("describe", "Shows a table's state, families and settings.", run!(describe))
        .alias("desc"),
    Command::new("exists", "Says whether a table exists.", run!(exists)),
    Command::new("get_splits", "Shows the keys at which a table's regions meet.", run!(get_splits)),
    Command::new("disable", "Takes a table out of service, and keeps its data.", run!(disable)),
    Command::new("enable", "Puts a disabled table back in service.", run!(enable)),
    Command::new("is_enabled", "Says whether a table is in service.", run!(is_enabled)),
    Command::new("is_disabled", "Says whether a table is out of service.", run!(is_disabled)),
    Command::new("drop", "Removes a disabled table and its data.", run!(drop_table)),
    Command::new("flush", "Writes what a table holds in memory to store files.", run!(flush)),
    Command::new("compact", "Merges a table's smaller store files.", run!(compact)),
    Command::new(
        "major_compact",
        "Rewrites a table's files without deleted or expired data.",
        run!(major_compact),
    ),
];

async fn create(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let name = arguments.table_name()?;
    let (schema, split_keys) = schema::read_table(name.clone(), arguments.rest())?;
    session.admin().create_split_table(schema, &split_keys).await?;
    session.out.line(format_args!("Created table {}", Escaped(name.as_bytes())))
}

async fn list(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let pattern = arguments.optional("the pattern", whole_name_pattern)?;
    let mut tables = session.admin().list_tables().await?;
    tables.retain(|table| pattern.as_ref().is_none_or(|regex| regex.is_match(&table.schema.name)));
    session.out.line("TABLE")?;
    for table in &tables {
        session.out.line(Escaped(table.schema.name.as_bytes()))?;
    }
    session.out.footer(tables.len())
}

fn whole_name_pattern(value: &Value, what: &str) -> Result<Regex> {
    let pattern = value.name(what)?;
    // Checked alone first, so that an error shows only what the user wrote.
    Regex::new(&pattern)
        .and_then(|_| Regex::new(&format!("^(?:{pattern})$")))
        .with_context(|| format!("{value} is not a regular expression"))
}

async fn describe(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.admin().describe_table(&arguments.table_name()?).await?;
    let (name, durability) = (Escaped(table.schema.name.as_bytes()), table.schema.durability);
    let state = if table.enabled { "ENABLED" } else { "DISABLED" };
    let out = &mut session.out;
    out.line(format_args!("Table {name} is {state}"))?;
    out.line(format_args!("{name}, {{TABLE_ATTRIBUTES => {{DURABILITY => '{durability}'}}}}"))?;
    out.line("COLUMN FAMILIES DESCRIPTION")?;
    for family in &table.schema.families {
        out.line(format_args!("{}\n", schema::show_family(family)))?;
    }
    out.footer(table.schema.families.len())
}

async fn exists(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let name = arguments.table_name()?;
    let does = if session.admin().table_exists(&name).await? { "does" } else { "does not" };
    session.out.line(format_args!("Table {} {does} exist", Escaped(name.as_bytes())))
}

async fn get_splits(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let keys = session.admin().describe_table(&arguments.table_name()?).await?.split_keys;
    // HBase counts the regions here, not the keys.
    session.out.line(format_args!("Total number of splits = {}", keys.len() + 1))?;
    keys.iter().try_for_each(|key| session.out.line(Escaped(key)))
}

async fn is_enabled(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.admin().describe_table(&arguments.table_name()?).await?;
    session.out.line(table.enabled)
}

async fn is_disabled(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.admin().describe_table(&arguments.table_name()?).await?;
    session.out.line(!table.enabled)
}

async fn disable(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    Ok(session.admin().disable_table(&arguments.table_name()?).await?)
}

async fn enable(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    Ok(session.admin().enable_table(&arguments.table_name()?).await?)
}

async fn drop_table(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    Ok(session.admin().drop_table(&arguments.table_name()?).await?)
}

async fn flush(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    Ok(session.admin().flush(&arguments.table_name()?).await?)
}

async fn compact(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    Ok(session.admin().compact(&arguments.table_name()?).await?)
}

async fn major_compact(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    Ok(session.admin().major_compact(&arguments.table_name()?).await?)
}
