//! Commands about snapshots.

use anyhow::{Result, ensure};
use serde_json::json;

use super::pattern::{Question, Verb};
use super::{Command, run};
use crate::Escaped;
use crate::client::SnapshotInfo;
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::shell::value::Value;

pub const COMMANDS: &[Command] = &[
    Command::new(
        "snapshot",
        "Keeps a table as it is now, and copies no data.\n\
         The table may be in use. The snapshot has every write that was acknowledged, so\n\
         SKIP_FLUSH changes nothing.",
        run!(snapshot),
    )
    .takes("TABLE, SNAPSHOT [, OPTIONS]", 3)
    .options(&[&["SKIP_FLUSH", "TTL"]])
    .examples(&["create 'tides', 'f'; snapshot 'tides', 'tides-monday'"]),
    Command::new(
        "list_snapshots",
        "Lists the snapshots, or those whose name matches a regular expression.",
        run!(list),
    )
    .takes("[PATTERN]", 1)
    .examples(&["list_snapshots", "list_snapshots '.*-monday'"]),
    Command::new(
        "list_table_snapshots",
        "Lists the snapshots of the tables that match a regular expression.\n\
         A second one is for the names of the snapshots.",
        run!(list_of_tables),
    )
    .takes("PATTERN [, PATTERN]", 2)
    .examples(&["list_table_snapshots 'tides'"]),
    Command::new(
        "clone_snapshot",
        "Creates a table from a snapshot, and copies no data.",
        run!(clone),
    )
    .takes("SNAPSHOT, TABLE", 2)
    .examples(&["clone_snapshot 'tides-monday', 'old_tides'"]),
    Command::new(
        "restore_snapshot",
        "Takes a table back to a snapshot: its data, schema and indexes.\n\
         The table must be disabled, or dropped. What was written since is lost.",
        run!(restore),
    )
    .takes("SNAPSHOT", 1)
    .examples(&["disable 'tides'; restore_snapshot 'tides-monday'; enable 'tides'"]),
    Command::new("delete_snapshot", "Removes a snapshot.", run!(delete))
        .takes("SNAPSHOT", 1)
        .examples(&["delete_snapshot 'tides-monday'"]),
    Command::new(
        "delete_all_snapshot",
        "Removes the snapshots that match a regular expression.\n\
         It lists them, and waits for y or n as the next command.",
        run!(delete_all),
    )
    .takes("PATTERN", 1)
    .examples(&["delete_all_snapshot 'tides-.*'; y"])
    .untimed(),
    Command::new(
        "delete_table_snapshots",
        "Removes what list_table_snapshots shows.\n\
         It lists them, and waits for y or n as the next command.",
        run!(delete_of_tables),
    )
    .takes("PATTERN [, PATTERN]", 2)
    .examples(&["delete_table_snapshots 'tides'; y"])
    .untimed(),
];

fn name(arguments: &mut Arguments) -> Result<String> {
    arguments.required("the snapshot's name", Value::name)
}

async fn snapshot(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    arguments.last_options(|options| {
        let refusal = "TTL is not supported: a snapshot stays until it is deleted";
        ensure!(options.value("TTL").is_none(), refusal);
        options.get("SKIP_FLUSH", Value::boolean)
    })?;
    let (table, name) = (arguments.table_name()?, name(&mut arguments)?);
    Ok(session.admin().snapshot(&table, &name).await?)
}

async fn clone(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (name, table) = (name(&mut arguments)?, arguments.table_name()?);
    Ok(session.admin().clone_snapshot(&name, &table).await?)
}

async fn restore(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    Ok(session.admin().restore_snapshot(&name(&mut arguments)?).await?)
}

async fn delete(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    Ok(session.admin().delete_snapshot(&name(&mut arguments)?).await?)
}

async fn list(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let names = arguments.optional("the pattern", Value::name)?;
    let count = show(session, None, names).await?.len();
    session.out.footer(count)
}

async fn list_of_tables(session: &mut Session, arguments: Arguments) -> Result<()> {
    let (tables, names) = patterns(arguments)?;
    let count = show(session, Some(tables), names).await?.len();
    session.out.footer(count)
}

async fn delete_all(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let pattern = arguments.required("the pattern", Value::name)?;
    let names = show(session, None, Some(pattern.clone())).await?;
    Question::ask(session, Verb::DeleteSnapshot, names, &pattern)
}

async fn delete_of_tables(session: &mut Session, arguments: Arguments) -> Result<()> {
    let (tables, names) = patterns(arguments)?;
    let names = show(session, Some(tables.clone()), names).await?;
    Question::ask(session, Verb::DeleteSnapshot, names, &tables)
}

fn patterns(mut arguments: Arguments) -> Result<(String, Option<String>)> {
    let tables = arguments.required("the pattern of tables", Value::name)?;
    Ok((tables, arguments.optional("the pattern of snapshots", Value::name)?))
}

/// Lists the snapshots that match the patterns, and returns their names.
async fn show(
    session: &mut Session,
    tables: Option<String>,
    names: Option<String>,
) -> Result<Vec<String>> {
    let found =
        session.admin().list_snapshots_matching(tables.as_deref(), names.as_deref()).await?;
    session.out.header("SNAPSHOT", "TABLE + CREATION TIME")?;
    for SnapshotInfo { name, table, taken_at } in &found {
        session.out.entry(
            Escaped(name.as_bytes()),
            format_args!("{} ({})", Escaped(table.as_bytes()), crate::shell::local_time(*taken_at)),
            json!({ "snapshot": name, "table": table, "takenAt": taken_at }),
        )?;
    }
    Ok(found.into_iter().map(|snapshot| snapshot.name).collect())
}
