//! Commands about namespaces.

use anyhow::{Result, bail};
use serde_json::json;

use super::{Command, run};
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::shell::value::Value;
use crate::{Escaped, Namespace};

pub const COMMANDS: &[Command] = &[
    Command::new(
        "create_namespace",
        "Creates a namespace, whose tables are named 'namespace:table'.\n\
         Its properties may have any names. 'hbase.rsgroup.name' names its server group,\n\
         and set_quota keeps its limits there.",
        run!(create),
    )
    .takes("NAMESPACE [, PROPERTIES]", usize::MAX)
    .options(&[&[]])
    .examples(&["create_namespace 'sea'", "create_namespace 'sky', {'owner' => 'Ines'}"]),
    Command::new("alter_namespace", "Sets or removes properties of a namespace.", run!(alter))
        .takes("NAMESPACE, CHANGE...", usize::MAX)
        .options(&[&["METHOD", "NAME"]])
        .examples(&[
            "alter_namespace 'sea', {METHOD => 'set', 'owner' => 'Ines'}",
            "alter_namespace 'sea', {METHOD => 'unset', NAME => 'owner'}",
        ]),
    Command::new("describe_namespace", "Shows the properties of a namespace.", run!(describe))
        .takes("NAMESPACE", 1),
    Command::new(
        "list_namespace",
        "Lists the namespaces.\nWith a regular expression, lists those whose name contains a match.",
        run!(list),
    )
    .takes("[PATTERN]", 1)
    .examples(&["list_namespace", "list_namespace '^s'"]),
    Command::new("list_namespace_tables", "Lists the tables of a namespace.", run!(list_tables))
        .takes("NAMESPACE", 1),
    Command::new("drop_namespace", "Removes a namespace that has no tables.", run!(drop_namespace))
        .takes("NAMESPACE", 1),
];

fn name(arguments: &mut Arguments) -> Result<String> {
    arguments.required("the namespace", Value::name)
}

/// The pairs of each hash that follows the name.
fn hashes(arguments: &Arguments) -> Result<Vec<Vec<(String, String)>>> {
    let read = |value: &Value| {
        let Value::Hash(pairs) = value else {
            return Err(value.is_not("a hash", "what follows the namespace"));
        };
        let pair = |(key, value): &(Vec<u8>, Value)| {
            let key = Value::Text(key.clone()).name("the name of a property")?;
            value.setting(&key).map(|value| (key, value))
        };
        pairs.iter().map(pair).collect()
    };
    arguments.rest().iter().flat_map(Value::flatten).map(read).collect()
}

async fn create(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let mut namespace = Namespace::new(name(&mut arguments)?);
    namespace.properties.extend(hashes(&arguments)?.concat());
    Ok(session.admin().create_namespace(namespace).await?)
}

async fn alter(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (namespace, hashes) = (name(&mut arguments)?, hashes(&arguments)?);
    let mut changes = Vec::new();
    for pairs in &hashes {
        let pairs = pairs.iter().map(|(key, value)| (&key[..], &value[..]));
        let (method, rest): (Vec<_>, Vec<_>) = pairs.partition(|(key, _)| *key == "METHOD");
        match (&method[..], &rest[..]) {
            ([(_, "set")], _) => {
                changes.extend(rest.iter().map(|&(key, value)| (key, Some(value))))
            }
            ([(_, "unset")], [("NAME", key)]) => changes.push((*key, None)),
            _ => bail!(
                "a change is {{METHOD => 'set', 'name' => 'value'}} or \
                 {{METHOD => 'unset', NAME => 'name'}}"
            ),
        }
    }
    Ok(session.admin().alter_namespace(&namespace, &changes).await?)
}

async fn describe(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let namespace = session.admin().describe_namespace(&name(&mut arguments)?).await?;
    let mut text = format!("{{NAME => '{}'", Escaped(namespace.name.as_bytes()));
    for (key, value) in &namespace.properties {
        text += &format!(", {} => '{}'", Escaped(key.as_bytes()), Escaped(value.as_bytes()));
    }
    session.out.caption("DESCRIPTION")?;
    session.out.result(
        text + "}",
        json!({ "namespace": namespace.name, "properties": namespace.properties }),
    )
}

async fn list(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let pattern = arguments.optional("the pattern", Value::regex)?;
    let mut namespaces = session.admin().list_namespaces().await?;
    namespaces.retain(|it| pattern.as_ref().is_none_or(|regex| regex.is_match(&it.name)));
    session.out.caption("NAMESPACE")?;
    for namespace in &namespaces {
        session.out.name("namespace", &namespace.name)?;
    }
    session.out.footer(namespaces.len())
}

async fn list_tables(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let tables = session.admin().list_namespace_tables(&name(&mut arguments)?).await?;
    session.out.caption("TABLE")?;
    for table in &tables {
        session.out.name("table", Namespace::split(&table.schema.name).1)?;
    }
    session.out.footer(tables.len())
}

async fn drop_namespace(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    Ok(session.admin().drop_namespace(&name(&mut arguments)?).await?)
}
