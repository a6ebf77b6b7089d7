//! Commands about server groups, which HBase calls rsgroups.

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::{Command, run, servers};
use crate::client::{ServerGroup, TableInfo};
use crate::model::suggest::nearest;
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::shell::value::Value;
use crate::{Escaped, Namespace};

/// The group of every server and namespace that is in no other group.
const DEFAULT: &str = "default";

pub const COMMANDS: &[Command] = &[
    Command::new(
        "list_rsgroups",
        "Lists the server groups and what they hold.\n\
         A group keeps the tables of its namespaces on its servers. The group 'default'\n\
         has whatever no other has. With a regular expression, lists the groups whose\n\
         name contains a match.",
        run!(list),
    )
    .takes("[PATTERN]", 1)
    .examples(&["list_rsgroups", "list_rsgroups '^d'"]),
    Command::new("get_rsgroup", "Shows a group's servers, tables and namespaces.", run!(get))
        .takes("GROUP", 1)
        .examples(&["get_rsgroup 'default'"]),
    Command::new("add_rsgroup", "Creates an empty server group.", run!(add))
        .takes("GROUP", 1)
        .examples(&["add_rsgroup 'batch'"]),
    Command::new("remove_rsgroup", "Removes a group with no servers or namespaces.", run!(remove))
        .takes("GROUP", 1)
        .examples(&["remove_rsgroup 'batch'"]),
    Command::new(
        "move_servers_rsgroup",
        "Puts servers in a group.\n\
         Write move_servers_rsgroup 'batch', ['node2:7440', 'node3:7440']. Regions follow\n\
         in the background.",
        run!(move_servers),
    )
    .takes("GROUP, SERVERS", 2),
    Command::new(
        "move_namespaces_rsgroup",
        "Keeps namespaces on the servers of a group.\nTheir regions follow in the background.",
        run!(move_namespaces),
    )
    .takes("GROUP, NAMESPACES", 2)
    .examples(&["move_namespaces_rsgroup 'default', ['sea', 'sky']"]),
    Command::new("get_server_rsgroup", "Shows the group of a server.", run!(of_server))
        .takes("SERVER", 1),
    Command::new("get_namespace_rsgroup", "Shows the group of a namespace.", run!(of_namespace))
        .takes("NAMESPACE", 1),
    Command::new("get_table_rsgroup", "Shows the group of a table's namespace.", run!(of_table)),
];

/// Fails for those of HBase's commands that put a table in a group by itself.
pub fn refuse_table_moves(command: &str) -> Result<()> {
    if matches!(command, "move_tables_rsgroup" | "move_servers_tables_rsgroup") {
        bail!(
            "{command} is not supported: a group holds namespaces, not single tables; \
             use move_namespaces_rsgroup"
        );
    }
    Ok(())
}

fn name(arguments: &mut Arguments) -> Result<String> {
    arguments.required("the group", Value::name)
}

/// Converts the items of an array, or a single item.
fn items(
    arguments: &mut Arguments,
    kind: &str,
    convert: fn(&Value, &str) -> Result<String>,
) -> Result<Vec<String>> {
    arguments.required(&format!("the list of {kind}s"), |list, what| {
        let items = list.flatten();
        ensure!(!items.is_empty(), "{what} is empty");
        items.into_iter().map(|item| convert(item, &format!("a {kind}"))).collect()
    })
}

fn group_of<'a>(namespace: &str, groups: &'a [ServerGroup]) -> &'a str {
    let group = groups.iter().find(|group| group.namespaces.iter().any(|it| it == namespace));
    group.map_or(DEFAULT, |group| &group.name)
}

/// What a group holds, by kind.
fn members(
    group: &ServerGroup,
    groups: &[ServerGroup],
    tables: &[TableInfo],
) -> [(&'static str, Vec<String>); 3] {
    let tables = tables.iter().map(|table| &table.schema.name);
    let tables = tables.filter(|table| group_of(Namespace::split(table).0, groups) == group.name);
    [
        ("server", group.servers.clone()),
        ("table", tables.cloned().collect()),
        ("namespace", group.namespaces.clone()),
    ]
}

async fn list(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let pattern = arguments.optional("the pattern", Value::regex)?;
    let groups = session.admin().list_server_groups().await?;
    let tables = session.admin().list_tables().await?;
    let is_wanted = |name| pattern.as_ref().is_none_or(|regex| regex.is_match(name));
    let wanted: Vec<_> = groups.iter().filter(|group| is_wanted(&group.name)).collect();
    session.out.header("NAME", "SERVER / TABLE")?;
    for group in &wanted {
        // Only the first line of a group has its name.
        let mut title = Some(Escaped(group.name.as_bytes()).to_string());
        for (kind, names) in members(group, &groups, &tables) {
            for name in names {
                session.out.entry(
                    title.take().unwrap_or_default(),
                    format_args!("{kind} {}", Escaped(name.as_bytes())),
                    json!({ "group": group.name, kind: name }),
                )?;
            }
        }
        if let Some(title) = title {
            session.out.result(format_args!(" {title}"), json!({ "group": group.name }))?;
        }
    }
    session.out.footer(wanted.len())
}

async fn get(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let name = name(&mut arguments)?;
    let groups = session.admin().list_server_groups().await?;
    let group = groups.iter().find(|group| group.name == name).with_context(|| {
        let meant = nearest(&name, groups.iter().map(|group| &group.name));
        let hint = meant.map(|meant| format!("; did you mean '{meant}'?")).unwrap_or_default();
        format!("server group '{name}' does not exist{hint}")
    })?;
    let tables = session.admin().list_tables().await?;
    for (kind, names) in members(group, &groups, &tables) {
        session.out.caption(format_args!("{}S", kind.to_ascii_uppercase()))?;
        for name in &names {
            session.out.name(kind, name)?;
        }
        session.out.footer(names.len())?;
    }
    Ok(())
}

async fn add(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    Ok(session.admin().add_server_group(&name(&mut arguments)?).await?)
}

async fn remove(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    Ok(session.admin().remove_server_group(&name(&mut arguments)?).await?)
}

async fn move_servers(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let group = name(&mut arguments)?;
    let servers = items(&mut arguments, "server", servers::address)?;
    let servers: Vec<_> = servers.iter().map(String::as_str).collect();
    Ok(session.admin().move_servers_to_group(&group, &servers).await?)
}

async fn move_namespaces(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let group = name(&mut arguments)?;
    let namespaces = items(&mut arguments, "namespace", Value::name)?;
    let namespaces: Vec<_> = namespaces.iter().map(String::as_str).collect();
    Ok(session.admin().move_namespaces_to_group(&group, &namespaces).await?)
}

async fn of_server(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let server = arguments.required("the server", servers::address)?;
    let groups = session.admin().list_server_groups().await?;
    let group = groups.iter().find(|group| group.servers.contains(&server));
    let group =
        group.with_context(|| format!("server {server} is not live, and is in no group"))?;
    show_name(session, &group.name)
}

async fn of_namespace(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let namespace = arguments.required("the namespace", Value::name)?;
    session.admin().describe_namespace(&namespace).await?;
    show_group_of(session, &namespace).await
}

async fn of_table(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = session.admin().describe_table(&arguments.table_name()?).await?;
    show_group_of(session, Namespace::split(&table.schema.name).0).await
}

async fn show_group_of(session: &mut Session, namespace: &str) -> Result<()> {
    let groups = session.admin().list_server_groups().await?;
    show_name(session, group_of(namespace, &groups))
}

fn show_name(session: &mut Session, group: &str) -> Result<()> {
    session.out.name("group", group)?;
    session.out.footer(1)
}
