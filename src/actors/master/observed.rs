//! Where the master meets coprocessors: its own observers, and those that tables are given.

use std::collections::HashSet;
use std::rc::Rc;

use bytes::Bytes;

use super::Office;
use crate::actors::off_thread;
use crate::catalog::{Catalog, check_held, modules};
use crate::cluster::Moves;
use crate::coprocessor::chain::report;
use crate::coprocessor::{RegionMove, Verdict};
use crate::model::ids::ServerId;
use crate::model::index::IndexedColumn;
use crate::model::namespace::canonical;
use crate::model::spec::RegionSpec;
use crate::model::{
    CoprocessorSpec, Error, Module, Namespace, Result, SchemaChange, TableChange, TableSchema,
};
use crate::rpc::message::{AdminRequest, StorageRequest};
use crate::runtime::random;
use crate::storage::disk::DiskExt;

fn shown(request: AdminRequest, catalog: &Catalog) -> Result<Option<SchemaChange>> {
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

fn requested(change: SchemaChange) -> AdminRequest {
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

impl Office {
    /// Makes a change of schema between its hooks.
    pub async fn change_observed(self: &Rc<Self>, id: u128, request: AdminRequest) -> Result<()> {
        let hooks = self.node.coprocessors.master_hooks();
        let change =
            hooks.as_ref().map(|_| shown(request.clone(), &self.catalog())).transpose()?.flatten();
        let Some((hooks, mut change)) = hooks.zip(change) else {
            return self.change_schema(id, request).await;
        };
        if !self.catalog().has_change(id) {
            let observing = hooks
                .run(async |chain, at| Ok((chain.before_change(&at, &mut change).await?, change)));
            change = match observing.await? {
                (Verdict::Answer(()), _) => return Ok(()),
                (Verdict::Proceed, change) => change,
            };
        }
        // An observer may have made its lists longer.
        let request = requested(change.clone());
        request.check_limits()?;
        let changed = self.change_schema(id, request).await;
        if !self.catalog().has_change(id) {
            return changed;
        }
        let observed =
            hooks.run(async move |chain, at| chain.after_change(&at, &change).await).await;
        changed.and(
            observed.map_err(|error| {
                Error::OutcomeUnknown(format!("it was applied, but then {error}"))
            }),
        )
    }

    fn describe_move(&self, region: &RegionSpec, to: ServerId) -> RegionMove {
        let catalog = self.catalog();
        let address =
            |id| catalog.servers.enrolled.get(&id).map(ToString::to_string).unwrap_or_default();
        RegionMove {
            region: region.id,
            table: region.table.name.clone(),
            from: address(region.owner),
            to: address(to),
        }
    }

    /// Where the region is to go after all, if anywhere.
    pub async fn before_move(&self, region: &RegionSpec, to: ServerId) -> Result<Option<ServerId>> {
        let Some(hooks) = self.node.coprocessors.master_hooks() else { return Ok(Some(to)) };
        let mut planned = self.describe_move(region, to);
        let observing =
            hooks.run(async |chain, at| Ok((chain.before_move(&at, &mut planned).await?, planned)));
        let (Verdict::Proceed, planned) = observing.await? else { return Ok(None) };
        let (catalog, hosts) = (self.catalog(), self.hosts(&self.catalog()));
        self.placement(&catalog, &hosts).named(region, &planned.to).map(Some)
    }

    /// Leaves out the moves that an observer does not let proceed.
    pub async fn allowed_moves(&self, moves: Moves) -> Moves {
        let (catalog, mut allowed) = (self.catalog(), Moves::new());
        for (region, to) in
            moves.into_iter().filter_map(|(id, to)| Some((catalog.region(id).ok()?, to)))
        {
            let observed = self.before_move(&region, to).await;
            allowed.extend(observed.iter().flatten().map(|to| (region.id, *to)));
            report(observed);
        }
        allowed
    }

    pub async fn after_move(&self, region: &RegionSpec, to: ServerId) {
        if let Some(hooks) = self.node.coprocessors.master_hooks() {
            let made = self.describe_move(region, to);
            report(hooks.run(async move |chain, at| chain.after_move(&at, &made).await).await);
        }
    }

    /// Tries out the coprocessors that a request attaches, and gives the modules that must be
    /// stored under the ids that it now has for them.
    pub async fn admit_coprocessors(
        &self,
        request: &mut AdminRequest,
    ) -> Result<Vec<(u64, Bytes)>> {
        let (table, specs): (_, Vec<&mut CoprocessorSpec>) = match request {
            AdminRequest::Create { schema, .. } | AdminRequest::Modify(schema) => {
                (&schema.name, schema.coprocessors.iter_mut().collect())
            }
            AdminRequest::Alter { table, changes } => {
                let added = |change| {
                    if let &mut TableChange::AddCoprocessor(ref mut spec) = change {
                        Some(spec)
                    } else {
                        None
                    }
                };
                (&*table, changes.iter_mut().filter_map(added).collect())
            }
            AdminRequest::Storage(StorageRequest::BeginRestore(restore)) => {
                (&restore.table, restore.coprocessors.iter_mut().collect())
            }
            _ => return Ok(Vec::new()),
        };
        let (catalog, mut modules) = (self.catalog(), Vec::new());
        let attached = catalog.table(table).map_or(&[][..], |table| &table.spec.coprocessors);
        for spec in specs.into_iter().filter(|spec| !attached.contains(spec)) {
            spec.validate()?;
            if matches!(spec.module, Some(Module::Stored(id)) if !catalog.modules().contains(&id)) {
                return Err(no_module(&spec.name));
            }
            self.node.coprocessors.try_out(canonical(table), spec.clone()).await?;
            if let Some(Module::Code(code)) = spec.module.clone() {
                modules.push((random::rng().u64(..1 << 53), code));
                spec.module = modules.last().map(|(id, _)| Module::Stored(*id));
            }
        }
        Ok(modules)
    }

    /// No commit runs meanwhile, so none is between storing a module and naming it.
    pub async fn delete_unused_modules(&self) -> Result<()> {
        let _history = self.history.lock().await;
        if self.state.borrow().doubt.is_some() {
            return Ok(());
        }
        let (engine, catalog) = (self.node.engine.clone(), self.catalog());
        off_thread(move || {
            let unused = modules::unused(&*engine.disk, &catalog.modules())?;
            (engine.disk.settings().has_other_writers && !unused.is_empty())
                .then(|| check_held(&engine, &catalog))
                .transpose()?;
            engine.disk.discard_all(&unused);
            Ok(())
        })
        .await
    }
}

/// Refuses a catalog that names a module which may have been deleted since it was tried out.
pub fn check_modules(catalog: &Catalog, present: &HashSet<u64>) -> Result<()> {
    let mut specs = catalog.tables.values().flat_map(|table| &table.spec.coprocessors);
    let lost = specs
        .find(|spec| matches!(spec.module, Some(Module::Stored(id)) if !present.contains(&id)));
    lost.map_or(Ok(()), |spec| Err(no_module(&spec.name)))
}

fn no_module(name: &str) -> Error {
    Error::Invalid(format!(
        "no table has the stored module of coprocessor '{name}' any more; give its code"
    ))
}
