//! Commands about the shell and the database as a whole.

use anyhow::Result;
use serde_json::json;

use super::help::help;
use super::status::status;
use super::{Command, run};
use crate::Escaped;
use crate::filter::language;
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;

pub const COMMANDS: &[Command] = &[
    Command::new("help", "Lists the commands, or explains one.", run!(help))
        .takes("[COMMAND]", 1)
        .untimed(),
    Command::new(
        "status",
        "Shows the servers and their load.\n\
         The average load is regions per server. 'simple' shows each server, and\n\
         'detailed' adds the version and the totals of the whole database.",
        run!(status),
    )
    .takes("['summary' | 'simple' | 'detailed']", 1),
    Command::new(
        "processlist",
        "Shows the flushes and compactions that are running.",
        run!(processlist),
    )
    .takes("", 0),
    Command::new("version", "Shows the version of this shell.", run!(version)).takes("", 0),
    Command::new(
        "show_filters",
        "Lists the filters that FILTER takes.\n\
         Join them with AND, OR and parentheses, and put SKIP or WHILE before one. OP is\n\
         <, <=, =, !=, >= or >. A comparator is 'binary:x', 'binaryprefix:x', 'substring:x',\n\
         'regexstring:x', 'regexstringnocase:x', 'long:1', 'bigdecimal:1.5',\n\
         'binarycomponent:OFFSET:x', 'bit:and:x' or 'null'.\n\
         The Java classes of filters and comparators work too, with FilterList,\n\
         CompareOperator, Bytes.toBytes, Bytes.toBytesBinary, Arrays.asList and Pair.",
        run!(show_filters),
    )
    .takes("", 0),
    Command::new(
        "get_table",
        "Gives a reference to a table, to keep in a variable.\nSee table_help.",
        run!(get_table),
    ),
    Command::new("table_help", "Explains references to tables.", run!(table_help))
        .takes("", 0)
        .untimed(),
    Command::new("exit", "Leaves the shell.", run!(exit))
        .takes("[STATUS]", 1)
        .alias("quit")
        .untimed(),
];

async fn processlist(session: &mut Session, _: Arguments) -> Result<()> {
    let tasks = session.admin().status().await?.tasks;
    session.out.caption(format_args!("{} tasks", tasks.len()))?;
    tasks.iter().try_for_each(|task| {
        let (what, seconds) = (&task.description, task.running_ms as f64 / 1000.0);
        let line = format_args!("{seconds:>9.1} s  {}", Escaped(what.as_bytes()));
        session.out.result(line, json!({ "task": what, "seconds": seconds }))
    })
}

async fn version(session: &mut Session, _: Arguments) -> Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    session.out.result(format_args!("Minke {version}"), json!({ "version": version }))
}

async fn show_filters(session: &mut Session, _: Arguments) -> Result<()> {
    language::filters().try_for_each(|(name, arguments)| {
        let object = json!({ "filter": name, "arguments": arguments });
        session.out.result(format_args!("{name}({arguments})"), object)
    })
}

/// Only checks that the table exists. The session assigns the reference to the variable.
async fn get_table(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    session.admin().describe_table(&arguments.table_name()?).await?;
    Ok(())
}

async fn table_help(session: &mut Session, _: Arguments) -> Result<()> {
    session.out.line(
        "create and get_table give a reference to a table. Every command whose first\n\
         argument is a table is a method of it:\n\n  \
         t = get_table 'whales'\n  \
         t.put 'minke', 'body:length', '8 m'\n  \
         t.scan LIMIT => 10\n  \
         t.help 'scan'",
    )
}

async fn exit(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let status = arguments.optional("the status", |value, what| value.integer_in(0..=255, what))?;
    session.exit_status = Some(status.unwrap_or(0));
    Ok(())
}
