//! Commands that change a table's schema, or empty it.

use anyhow::{Context, Result, bail, ensure};

use super::attributes::{IGNORED_OF_TABLE, Notes, Pairs};
use super::coprocessors::{self, COPROCESSOR_OPTIONS};
use super::schema::{self, FAMILY_OPTIONS, Settings, TABLE_OPTIONS};
use super::{Command, run};
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::shell::value::Value;
use crate::{Durability, Error, Escaped, FamilySchema, TableChange, TableSchema};

const OPTIONS: &[&[&str]] = &[FAMILY_OPTIONS, TABLE_OPTIONS, COPROCESSOR_OPTIONS, &["METHOD"]];

pub const COMMANDS: &[Command] = &[
    Command::new(
        "alter",
        "Adds, changes or drops families, and sets options of a table.\n\
         Families and options are written as in create, and settings that are not named\n\
         stay as they are. Dropping a family removes its data for good. The table may be\n\
         in use. All of the changes are made, or none. COPROCESSOR attaches one, as in\n\
         create. METHOD => 'table_att_unset' detaches one, by its NAME or by the\n\
         'coprocessor$1' that describe shows.",
        run!(alter),
    )
    .takes("TABLE, CHANGE...", usize::MAX)
    .options(OPTIONS)
    .examples(&[
        "alter 'whales', NAME => 'seen', VERSIONS => 5",
        "alter 'whales', 'song', {NAME => 'food', TTL => '7 DAYS'}",
        "alter 'whales', NAME => 'food', METHOD => 'delete'",
        "alter 'whales', 'delete' => 'song'",
        "alter 'whales', MAX_FILESIZE => '10GB', MEMSTORE_FLUSHSIZE => '64MB'",
        "alter 'whales', READONLY => true",
        "alter 'whales', METHOD => 'table_att_unset', NAME => 'READONLY'",
    ]),
    Command::new("alter_async", "Does an alter, and shows no progress.", run!(alter_async))
        .takes("TABLE, CHANGE...", usize::MAX)
        .options(OPTIONS)
        .examples(&["alter_async 'whales', NAME => 'seen', TTL => '30 DAYS'"]),
    Command::new(
        "alter_status",
        "Shows how many regions have the latest schema.",
        run!(alter_status),
    ),
    Command::new(
        "truncate",
        "Removes all the data of a table.\nIt is left enabled, with its schema and one region.",
        run!(truncate),
    ),
    Command::new(
        "truncate_preserve",
        "Does a truncate that keeps the table's split keys.",
        run!(truncate_preserve),
    ),
];

async fn alter(session: &mut Session, arguments: Arguments) -> Result<()> {
    let table = apply(session, arguments).await?;
    session.out.line("Updating all regions with the new schema...")?;
    show_status(session, &table).await
}

async fn alter_async(session: &mut Session, arguments: Arguments) -> Result<()> {
    apply(session, arguments).await.map(drop)
}

async fn alter_status(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    show_status(session, &arguments.table_name()?).await
}

async fn show_status(session: &mut Session, table: &str) -> Result<()> {
    match session.admin().list_regions(table).await {
        Err(Error::TableDisabled(_)) => session.out.line("All regions updated.")?,
        regions => {
            let regions = regions?;
            let updated = regions.iter().filter(|region| region.available).count();
            session.out.line(format_args!("{updated}/{} regions updated.", regions.len()))?;
            if updated < regions.len() {
                return Ok(());
            }
        }
    }
    session.out.line("Done.")
}

/// Applies the changes that the arguments describe, and returns the table's name.
async fn apply(session: &mut Session, mut arguments: Arguments) -> Result<String> {
    let table = arguments.table_name()?;
    let wanted: Vec<_> = arguments.rest().iter().flat_map(Value::flatten).collect();
    ensure!(!wanted.is_empty(), "name a change, such as {{NAME => 'family', VERSIONS => 3}}");
    let TableSchema { families, coprocessors, .. } =
        session.admin().describe_table(&table).await?.schema;
    let attached = coprocessors.into_iter().map(|spec| spec.name).collect();
    let mut plan = Plan { families, attached, changes: Vec::new(), notes: Notes::default() };
    for argument in wanted {
        match argument {
            Value::Hash(pairs) => plan.add(pairs.clone())?,
            name => plan.set_family(name.name("a column family")?, &[])?,
        }
    }
    session.admin().alter_table(&table, plan.changes).await?;
    plan.notes.show(&mut session.out)?;
    Ok(table)
}

struct Plan {
    /// The table's families, as they will be after the changes so far.
    families: Vec<FamilySchema>,
    /// The coprocessors before any change, so that their numbers stay as `describe` showed them.
    attached: Vec<String>,
    changes: Vec<TableChange>,
    notes: Notes,
}

impl Plan {
    fn add(&mut self, mut pairs: Pairs) -> Result<()> {
        let mut take = |wanted: &str| {
            let index = pairs.iter().position(|(key, _)| key == wanted.as_bytes())?;
            Some(pairs.remove(index).1)
        };
        let (method, name) = match take("delete") {
            Some(family) => (Some("delete".into()), Some(family)),
            None => (take("METHOD").map(|it| it.setting("METHOD")).transpose()?, take("NAME")),
        };
        let (name, name_key) = match method.as_deref() {
            Some("table_remove_coprocessor") => (name.or_else(|| take("CLASSNAME")), "CLASSNAME"),
            _ => (name, "NAME"),
        };
        let method = match (method, &name) {
            (None, Some(name)) => return self.set_family(name.name("NAME")?, &pairs),
            (None, None) => return self.set_options(&pairs),
            (Some(method), None) if method == "table_att" => return self.set_options(&pairs),
            (Some(method), _) => method,
        };
        let step: fn(&mut Self, String) -> Result<()> = match &method[..] {
            "delete" => Self::drop_family,
            "table_att_unset" => Self::unset_option,
            "table_conf_unset" => Self::unset_configuration,
            "table_remove_coprocessor" => Self::detach,
            "table_att" => bail!("METHOD 'table_att' takes no NAME"),
            other => bail!(
                "METHOD must be one of delete, table_att, table_att_unset, table_conf_unset, \
                 table_remove_coprocessor, not '{other}'"
            ),
        };
        let names = name.with_context(|| format!("METHOD '{method}' needs a {name_key}"))?;
        if let Some((key, _)) = pairs.first() {
            bail!("METHOD '{method}' takes no {}; give each change its own braces", Escaped(key));
        }
        names.flatten().into_iter().try_for_each(|name| step(self, name.setting(name_key)?))
    }

    fn set_family(&mut self, name: String, pairs: &[(Vec<u8>, Value)]) -> Result<()> {
        let current = self.families.iter().position(|family| family.name == name);
        let current = current.map(|index| self.families.swap_remove(index));
        let change =
            if current.is_some() { TableChange::ModifyFamily } else { TableChange::AddFamily };
        let base = current.unwrap_or_else(|| FamilySchema::new(name));
        let family = schema::read_family(base, pairs, &mut self.notes)?;
        self.families.push(family.clone());
        self.changes.push(change(family));
        Ok(())
    }

    fn drop_family(&mut self, name: String) -> Result<()> {
        self.families.retain(|family| family.name != name);
        self.changes.push(TableChange::DropFamily(name));
        Ok(())
    }

    fn set_options(&mut self, pairs: &[(Vec<u8>, Value)]) -> Result<()> {
        let mut pairs = schema::table_pairs(pairs, &mut self.notes)?;
        let specs = coprocessors::take(&mut pairs, &mut self.notes)?;
        self.changes.extend(specs.into_iter().map(TableChange::AddCoprocessor));
        self.changes.extend(Settings::read(&schema::table_options(&pairs, &[])?)?.changes());
        Ok(())
    }

    fn unset_option(&mut self, name: String) -> Result<()> {
        match &name[..] {
            "DURABILITY" => self.changes.push(TableChange::Durability(Durability::default())),
            "READONLY" => self.changes.push(TableChange::ReadOnly(false)),
            "MAX_FILESIZE" => self.changes.push(TableChange::MaxFileSize(None)),
            "MEMSTORE_FLUSHSIZE" => self.changes.push(TableChange::MemstoreFlushSize(None)),
            "SPLIT_ENABLED" => self.changes.push(TableChange::SplitEnabled(true)),
            other if IGNORED_OF_TABLE.contains(&other) => self.notes.ignore(name),
            other => {
                let found = coprocessors::find(&self.attached, other);
                return self.detach(found.with_context(|| {
                    format!("the table has no attribute or coprocessor {other}")
                })?);
            }
        }
        Ok(())
    }

    fn detach(&mut self, name: String) -> Result<()> {
        if !coprocessors::is_built_in(&name, &mut self.notes) {
            self.changes.push(TableChange::DropCoprocessor(name));
        }
        Ok(())
    }

    fn unset_configuration(&mut self, _: String) -> Result<()> {
        self.notes.ignore("CONFIGURATION".into());
        Ok(())
    }
}

async fn truncate(session: &mut Session, arguments: Arguments) -> Result<()> {
    empty(session, arguments, false).await
}

async fn truncate_preserve(session: &mut Session, arguments: Arguments) -> Result<()> {
    empty(session, arguments, true).await
}

async fn empty(session: &mut Session, mut arguments: Arguments, keep_splits: bool) -> Result<()> {
    let table = arguments.table_name()?;
    session.admin().truncate_table(&table, keep_splits).await?;
    let table = Escaped(table.as_bytes());
    session.out.line(format_args!("Truncating '{table}' table (it may take a while):"))?;
    session.out.line("Truncating table...")
}
