//! Checks the coprocessors that requests attach to tables, and keeps track of their WebAssembly
//! modules. A module is stored by the commit that first names it, and deleted once none does.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::active::{Core, Dependencies};
use super::catalog_writer::CatalogWriter;
use crate::actors::coprocessor_host::Coprocessors;
use crate::actors::off_thread;
use crate::catalog::{Catalog, check_not_fenced, modules};
use crate::model::namespace::canonical;
use crate::model::{CoprocessorSpec, Error, Module, Result, TableChange};
use crate::rpc::message::{AdminRequest, StorageRequest};
use crate::runtime::random;
use crate::storage::Engine;
use crate::storage::disk::DiskExt;

pub struct Modules {
    catalog: Rc<CatalogWriter>,
    coprocessors: Arc<Coprocessors>,
    engine: Engine,
}

impl Modules {
    pub fn new(node: &Dependencies, core: &Core) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            coprocessors: node.coprocessors.clone(),
            engine: node.engine.clone(),
        })
    }

    /// Tries out the coprocessors that a request attaches, and replaces the code of each module in
    /// the request with a new id. Gives those ids with their code, for the commit to store.
    pub async fn admit(&self, request: &mut AdminRequest) -> Result<Vec<(u64, Bytes)>> {
        let (table, specs): (_, Vec<&mut CoprocessorSpec>) = match request {
            AdminRequest::Create { schema, .. } | AdminRequest::Modify(schema) => {
                (&schema.name, schema.coprocessors.iter_mut().collect())
            }
            AdminRequest::Alter { table, changes } => {
                let added = changes.iter_mut().filter_map(|change| match change {
                    TableChange::AddCoprocessor(spec) => Some(spec),
                    _ => None,
                });
                (&*table, added.collect())
            }
            AdminRequest::Storage(StorageRequest::BeginRestore(restore)) => {
                (&restore.table, restore.coprocessors.iter_mut().collect())
            }
            _ => return Ok(Vec::new()),
        };
        let (catalog, mut modules) = (self.catalog.current(), Vec::new());
        let attached = catalog.table(table).map_or(&[][..], |table| &table.spec.coprocessors);
        for spec in specs.into_iter().filter(|spec| !attached.contains(spec)) {
            spec.validate()?;
            if matches!(spec.module, Some(Module::Stored(id)) if !catalog.modules().contains(&id)) {
                return Err(no_module(&spec.name));
            }
            self.coprocessors.try_out(canonical(table), spec.clone()).await?;
            if let Some(Module::Code(code)) = spec.module.clone() {
                modules.push((random::rng().u64(..1 << 53), code));
                spec.module = modules.last().map(|(id, _)| Module::Stored(*id));
            }
        }
        Ok(modules)
    }

    pub async fn delete_unused(&self) -> Result<()> {
        // A commit that is under way or in doubt may have stored a module that it has yet to name.
        let _paused = self.catalog.pause_commits().await;
        if self.catalog.is_in_doubt() {
            return Ok(());
        }
        let (engine, catalog) = (self.engine.clone(), self.catalog.current());
        off_thread(move || {
            let unused = modules::unused(&*engine.disk, &catalog.modules())?;
            if engine.disk.settings().has_other_writers && !unused.is_empty() {
                check_not_fenced(&engine, &catalog)?;
            }
            engine.disk.discard_all(&unused);
            Ok(())
        })
        .await
    }
}

/// Refuses a catalog that names a module which may have been deleted since it was tried out.
pub fn check_modules_present(catalog: &Catalog, present: &HashSet<u64>) -> Result<()> {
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
