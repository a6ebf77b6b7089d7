//! The built-in master observer `audit`, which logs each change of schema.

use async_trait::async_trait;

use super::{Arguments, Coprocessor, Environment, MasterObserver};
use crate::meters::log_limit::AUDIT;
use crate::model::{Error, Escaped, Result, SchemaChange, TableChange, TableSchema};

pub struct Audit;

impl Audit {
    pub fn new(arguments: &Arguments) -> Result<Self> {
        arguments
            .is_empty()
            .then_some(Self)
            .ok_or_else(|| Error::Invalid("it takes no arguments".into()))
    }
}

impl Coprocessor for Audit {
    fn master_observer(&self) -> Option<&dyn MasterObserver> {
        Some(self)
    }
}

#[async_trait]
impl MasterObserver for Audit {
    async fn after_change(&self, _: &Environment, change: &SchemaChange) -> Result<()> {
        tracing::info!(target: AUDIT, "audit: {}", describe(change));
        Ok(())
    }
}

/// Describes a change in one line, with every name quoted. It leaves out the values of arguments
/// and properties, which may be secrets.
fn describe(change: &SchemaChange) -> String {
    use SchemaChange::*;
    let column =
        |family: &str, qualifier| format!("{:?}", format!("{family}:{}", Escaped(qualifier)));
    match change {
        CreateTable { schema: TableSchema { name, families, coprocessors, .. }, split_keys } => {
            let families: Vec<_> = families.iter().map(|family| &family.name).collect();
            let coprocessors: Vec<_> = coprocessors.iter().map(|spec| &spec.name).collect();
            let regions = split_keys.len() + 1;
            format!(
                "create table {name:?} with families {families:?}, coprocessors {coprocessors:?} and {regions} region(s)"
            )
        }
        AlterTable { table, changes } => {
            let describe = |change: &TableChange| match change {
                TableChange::AddCoprocessor(spec) => format!("AddCoprocessor({:?})", spec.name),
                change => format!("{change:?}"),
            };
            format!(
                "alter table {table:?}: {}",
                changes.iter().map(describe).collect::<Vec<_>>().join(", ")
            )
        }
        TruncateTable { table, .. } => format!("truncate table {table:?}"),
        EnableTable { table } => format!("enable table {table:?}"),
        DisableTable { table } => format!("disable table {table:?}"),
        DropTable { table } => format!("drop table {table:?}"),
        CreateIndex { table, family, qualifier } => {
            format!("create index on {} of {table:?}", column(family, qualifier))
        }
        DropIndex { table, family, qualifier } => {
            format!("drop index on {} of {table:?}", column(family, qualifier))
        }
        CreateNamespace { namespace } => format!("create namespace {:?}", namespace.name),
        AlterNamespace { namespace, changes } => {
            let keys: Vec<_> = changes.iter().map(|(key, _)| key).collect();
            format!("alter namespace {namespace:?}: properties {keys:?}")
        }
        DropNamespace { namespace } => format!("drop namespace {namespace:?}"),
        Snapshot { table, snapshot } => format!("take snapshot {snapshot:?} of table {table:?}"),
        CloneSnapshot { snapshot, table } => {
            format!("clone snapshot {snapshot:?} as table {table:?}")
        }
        RestoreSnapshot { snapshot } => format!("restore snapshot {snapshot:?}"),
        DeleteSnapshot { snapshot } => format!("delete snapshot {snapshot:?}"),
        RestoreTable { table, replace, .. } => {
            let replacing = if *replace { ", in the place of any that has its name" } else { "" };
            format!("restore table {table:?} from a backup{replacing}")
        }
    }
}
