//! Converts between requests and the [`SchemaChange`]s that observers see and may edit.

use crate::catalog::Catalog;
use crate::model::index::IndexedColumn;
use crate::model::namespace::canonical;
use crate::model::{Namespace, Result, SchemaChange, TableChange, TableSchema};
use crate::rpc::message::{AdminRequest, StorageRequest};

/// `None` if observers have no hook for this kind of request.
pub fn from_request(request: AdminRequest, catalog: &Catalog) -> Result<Option<SchemaChange>> {
    use {AdminRequest as Request, SchemaChange::*};
    let name = |table: String| canonical(&table).to_owned();
    Ok(Some(match request {
        Request::Create { mut schema, split_keys } => {
            schema.name = name(schema.name);
            CreateTable { schema, split_keys }
        }
        Request::Alter { table, changes } => AlterTable { table: name(table), changes },
        Request::Modify(schema) => {
            schema.validate()?;
            let old = catalog.table(&schema.name)?.spec.schema();
            AlterTable { changes: difference(&old, schema), table: old.name }
        }
        Request::Truncate { table, preserve_splits } => {
            TruncateTable { table: name(table), preserve_splits }
        }
        Request::Enable(table) => EnableTable { table: name(table) },
        Request::Disable(table) => DisableTable { table: name(table) },
        Request::Drop(table) => DropTable { table: name(table) },
        Request::CreateIndex(IndexedColumn { table, family, qualifier }) => {
            CreateIndex { table: name(table), family, qualifier }
        }
        Request::DropIndex(IndexedColumn { table, family, qualifier }) => {
            DropIndex { table: name(table), family, qualifier }
        }
        Request::CreateNamespace { name, properties } => CreateNamespace {
            namespace: Namespace { name, properties: properties.into_iter().collect() },
        },
        Request::AlterNamespace { name, changes } => AlterNamespace { namespace: name, changes },
        Request::DropNamespace(namespace) => DropNamespace { namespace },
        Request::Snapshot { table, snapshot } => Snapshot { table: name(table), snapshot },
        Request::CloneSnapshot { snapshot, table } => {
            CloneSnapshot { snapshot, table: name(table) }
        }
        Request::RestoreSnapshot(snapshot) => RestoreSnapshot { snapshot },
        Request::DeleteSnapshot(snapshot) => DeleteSnapshot { snapshot },
        Request::Storage(StorageRequest::FinishRestore { pin, table, replace }) => {
            RestoreTable { upload: pin, table: name(table), replace }
        }
        _ => return Ok(None),
    }))
}

pub fn to_request(change: SchemaChange) -> AdminRequest {
    use {AdminRequest as Request, SchemaChange::*};
    match change {
        CreateTable { schema, split_keys } => Request::Create { schema, split_keys },
        AlterTable { table, changes } => Request::Alter { table, changes },
        TruncateTable { table, preserve_splits } => Request::Truncate { table, preserve_splits },
        EnableTable { table } => Request::Enable(table),
        DisableTable { table } => Request::Disable(table),
        DropTable { table } => Request::Drop(table),
        CreateIndex { table, family, qualifier } => {
            Request::CreateIndex(IndexedColumn { table, family, qualifier })
        }
        DropIndex { table, family, qualifier } => {
            Request::DropIndex(IndexedColumn { table, family, qualifier })
        }
        CreateNamespace { namespace: Namespace { name, properties } } => {
            Request::CreateNamespace { name, properties: properties.into_iter().collect() }
        }
        AlterNamespace { namespace, changes } => {
            Request::AlterNamespace { name: namespace, changes }
        }
        DropNamespace { namespace } => Request::DropNamespace(namespace),
        Snapshot { table, snapshot } => Request::Snapshot { table, snapshot },
        CloneSnapshot { snapshot, table } => Request::CloneSnapshot { snapshot, table },
        RestoreSnapshot { snapshot } => Request::RestoreSnapshot(snapshot),
        DeleteSnapshot { snapshot } => Request::DeleteSnapshot(snapshot),
        RestoreTable { upload, table, replace } => {
            Request::Storage(StorageRequest::FinishRestore { pin: upload, table, replace })
        }
    }
}

/// The changes that turn one schema into another, since observers see a `Modify` as an `Alter`.
fn difference(old: &TableSchema, new: TableSchema) -> Vec<TableChange> {
    use TableChange::*;
    let dropped = old.families.iter().filter(|it| new.check_family(&it.name).is_err());
    let mut changes: Vec<_> = dropped.map(|family| DropFamily(family.name.clone())).collect();
    for family in new.families.into_iter().filter(|family| !old.families.contains(family)) {
        changes.push(if old.check_family(&family.name).is_ok() {
            ModifyFamily(family)
        } else {
            AddFamily(family)
        });
    }
    if old.coprocessors != new.coprocessors {
        changes.extend(old.coprocessors.iter().map(|spec| DropCoprocessor(spec.name.clone())));
        changes.extend(new.coprocessors.into_iter().map(AddCoprocessor));
    }
    let settings = [
        (Durability(old.durability), Durability(new.durability)),
        (ReadOnly(old.read_only), ReadOnly(new.read_only)),
        (MaxFileSize(old.max_file_size), MaxFileSize(new.max_file_size)),
        (MemstoreFlushSize(old.memstore_flush_size), MemstoreFlushSize(new.memstore_flush_size)),
        (SplitEnabled(old.split_enabled), SplitEnabled(new.split_enabled)),
    ];
    changes.extend(settings.into_iter().filter(|(old, new)| old != new).map(|(_, new)| new));
    changes
}
