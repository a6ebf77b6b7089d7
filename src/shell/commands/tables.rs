//! Commands that create, inspect and manage tables.

use anyhow::Result;
use serde_json::json;

use super::attributes::Notes;
use super::coprocessors::{self, COPROCESSOR_OPTIONS};
use super::schema::{self, FAMILY_OPTIONS, TABLE_OPTIONS};
use super::splits::SPLIT_OPTIONS;
use super::{Command, indexes, run};
use crate::Escaped;
use crate::client::TableInfo;
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::shell::value::Value;
use crate::transfer::json::JsonBytes;

pub const COMMANDS: &[Command] = &[
    Command::new(
        "create",
        "Creates a table.\n\
         A family is a name, or a hash with NAME and its settings. A hash with no NAME\n\
         holds options of the table. TTL is in seconds, or FOREVER. COMPRESSION is\n\
         SNAPPY or NONE. BLOOMFILTER is ROW, ROWCOL or NONE. DURABILITY is FSYNC_WAL,\n\
         SYNC_WAL, ASYNC_WAL or SKIP_WAL. A region starts at each key of SPLITS, or\n\
         at each line of SPLITS_FILE. NUMREGIONS cuts evenly, by a SPLITALGO of\n\
         HexStringSplit, DecimalStringSplit or UniformSplit. A region splits when its\n\
         files pass MAX_FILESIZE or it is busy, unless SPLIT_ENABLED is false, and\n\
         flushes at MEMSTORE_FLUSHSIZE. A size is in bytes, or such as '10GB'.\n\
         COPROCESSOR is {PATH => 'file.wasm'} for a WebAssembly module on this machine, or\n\
         {CLASSNAME => 'name'} for one that the servers have. Either takes a PRIORITY and\n\
         a hash of PROPERTIES, and a module takes a NAME other than its file's.",
        run!(create),
    )
    .takes("TABLE, FAMILY... [, OPTIONS]", usize::MAX)
    .options(&[FAMILY_OPTIONS, TABLE_OPTIONS, SPLIT_OPTIONS, COPROCESSOR_OPTIONS])
    .examples(&[
        "create 'whales', 'body', 'seen'",
        "create 'dives', {NAME => 'd', VERSIONS => 5, TTL => 86400}, SPLITS => ['g', 'p']",
        "create 'tags', 't', NUMREGIONS => 16, SPLITALGO => 'HexStringSplit'",
    ]),
    Command::new(
        "clone_table_schema",
        "Creates an empty table like another.\nWith false, it has one region and not the other's splits.",
        run!(clone_table_schema),
    )
    .takes("TABLE, NEW_TABLE [, KEEP_SPLITS]", 3)
    .examples(&["clone_table_schema 'whales', 'dolphins'"]),
    Command::new(
        "list",
        "Lists the tables.\nWith a regular expression, lists those whose whole name matches it.",
        run!(list),
    )
    .takes("[PATTERN]", 1)
    .examples(&["list", "list 'wh.*'", "list 'sea:.*'"]),
    Command::new("list_enabled_tables", "Lists the tables that are in service.", run!(list_enabled)).takes("", 0),
    Command::new("list_disabled_tables", "Lists the tables that are not.", run!(list_disabled)).takes("", 0),
    Command::new("describe", "Shows a table's state, schema, coprocessors and indexes.", run!(describe))
        .alias("desc"),
    Command::new("exists", "Says whether a table exists.", run!(exists)),
    Command::new("get_splits", "Shows the keys at which a table's regions meet.", run!(get_splits)),
    Command::new("disable", "Takes a table out of service, and keeps its data.", run!(disable)),
    Command::new("enable", "Puts a disabled table back in service.", run!(enable)),
    Command::new("is_enabled", "Says whether a table is in service.", run!(is_enabled)),
    Command::new("is_disabled", "Says whether a table is out of service.", run!(is_disabled)),
    Command::new("is_available", "Says whether all of a table's regions are open.", run!(is_available)),
    Command::new("drop", "Removes a disabled table and its data.", run!(drop_table)),
    Command::new(
        "flush",
        "Writes what a table holds in memory to store files.\n\
         A family may be named, but is flushed together with the others.",
        run!(flush),
    )
    .takes("TABLE [, FAMILY]", 2),
    Command::new("compact", "Merges the smaller store files of a table or family.", run!(compact))
        .takes("TABLE [, FAMILY]", 2)
        .examples(&["compact 'whales'", "compact 'whales', 'seen'"]),
    Command::new(
        "major_compact",
        "Rewrites a table or family without deleted or expired data.",
        run!(major_compact),
    )
    .takes("TABLE [, FAMILY]", 2),
];

async fn create(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let name = arguments.table_name()?;
    let mut notes = Notes::default();
    let (schema, split_keys) = schema::read_table(name.clone(), arguments.rest(), &mut notes)?;
    session.admin().create_split_table(schema, &split_keys).await?;
    notes.show(&mut session.out)?;
    session.out.line(format_args!("Created table {}", Escaped(name.as_bytes())))
}

async fn clone_table_schema(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (table, new_table) =
        (arguments.table_name()?, arguments.required("the new table's name", Value::name)?);
    let keep_splits = arguments.optional("whether to keep the splits", Value::boolean)?;
    Ok(session.admin().clone_table_schema(&table, &new_table, keep_splits.unwrap_or(true)).await?)
}

async fn list(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let tables = match arguments.optional("the pattern", Value::name)? {
        Some(pattern) => session.admin().list_tables_matching(&pattern).await?,
        None => session.admin().list_tables().await?,
    };
    show_names(session, &tables)
}

async fn list_enabled(session: &mut Session, _: Arguments) -> Result<()> {
    list_by_state(session, true).await
}

async fn list_disabled(session: &mut Session, _: Arguments) -> Result<()> {
    list_by_state(session, false).await
}

async fn list_by_state(session: &mut Session, enabled: bool) -> Result<()> {
    let mut tables = session.admin().list_tables().await?;
    tables.retain(|table| table.enabled == enabled);
    show_names(session, &tables)
}

fn show_names(session: &mut Session, tables: &[TableInfo]) -> Result<()> {
    session.out.caption("TABLE")?;
    for table in tables {
        session.out.name("table", &table.schema.name)?;
    }
    session.out.footer(tables.len())
}

async fn describe(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.admin().describe_table(&arguments.table_name()?).await?;
    let name = Escaped(table.schema.name.as_bytes());
    let state = if table.enabled { "ENABLED" } else { "DISABLED" };
    let out = &mut session.out;
    let indexes: Vec<_> = table.indexes.iter().map(indexes::to_json).collect();
    out.result(
        format_args!("Table {name} is {state}"),
        json!({ "schema": table.schema, "enabled": table.enabled, "indexes": indexes }),
    )?;
    out.caption(format_args!("{name}, {}", schema::show_settings(&table.schema)))?;
    out.caption("COLUMN FAMILIES DESCRIPTION")?;
    for family in &table.schema.families {
        out.caption(format_args!("{}\n", schema::show_family(family)))?;
    }
    out.footer(table.schema.families.len())?;
    for (title, lines) in [
        ("COPROCESSORS", coprocessors::show(&table.schema.coprocessors)),
        ("INDEXES", table.indexes.iter().map(indexes::show).collect()),
    ] {
        if !lines.is_empty() {
            out.caption(format_args!("\n{title}\n{}", lines.join("\n")))?;
        }
    }
    Ok(())
}

async fn exists(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let name = arguments.table_name()?;
    let exists = session.admin().table_exists(&name).await?;
    let does = if exists { "does" } else { "does not" };
    let name = Escaped(name.as_bytes());
    session.out.result(format_args!("Table {name} {does} exist"), json!({ "exists": exists }))
}

async fn get_splits(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let keys = session.admin().describe_table(&arguments.table_name()?).await?.split_keys;
    // HBase counts the regions here, not the keys.
    session.out.caption(format_args!("Total number of splits = {}", keys.len() + 1))?;
    keys.iter()
        .try_for_each(|key| session.out.result(Escaped(key), json!({ "split": JsonBytes(key) })))
}

async fn is_available(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let available = session.admin().is_table_available(&arguments.table_name()?).await?;
    session.out.result(available, json!({ "available": available }))
}

async fn is_enabled(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.admin().describe_table(&arguments.table_name()?).await?;
    session.out.result(table.enabled, json!({ "enabled": table.enabled }))
}

async fn is_disabled(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.admin().describe_table(&arguments.table_name()?).await?;
    session.out.result(!table.enabled, json!({ "disabled": !table.enabled }))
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

/// Reads `TABLE [, FAMILY]`.
fn table_and_family(mut arguments: Arguments) -> Result<(String, Option<String>)> {
    Ok((arguments.table_name()?, arguments.optional("the column family", Value::name)?))
}

async fn flush(session: &mut Session, arguments: Arguments) -> Result<()> {
    Ok(match table_and_family(arguments)? {
        (table, Some(family)) => session.admin().flush_family(&table, &family).await,
        (table, None) => session.admin().flush(&table).await,
    }?)
}

async fn compact(session: &mut Session, arguments: Arguments) -> Result<()> {
    Ok(match table_and_family(arguments)? {
        (table, Some(family)) => session.admin().compact_family(&table, &family).await,
        (table, None) => session.admin().compact(&table).await,
    }?)
}

async fn major_compact(session: &mut Session, arguments: Arguments) -> Result<()> {
    Ok(match table_and_family(arguments)? {
        (table, Some(family)) => session.admin().major_compact_family(&table, &family).await,
        (table, None) => session.admin().major_compact(&table).await,
    }?)
}
