//! Owns the catalog. A change is committed first; then the master tells the region server the
//! whole of what should be, and deletes what no longer is. Both are idempotent and are done at
//! every start, so a change that was cut short needs no record and no repair.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, WrapFuture};
use parking_lot::Mutex;

use super::region_server::{Assignment, RegionServer, ToServer};
use super::{Node, Reply, answer, ask, off_thread};
use crate::model::{Error, Result};
use crate::rpc::message::AdminRequest;
use crate::storage::catalog::{Catalog, RegionId};
use crate::storage::disk::{Disk, DiskExt};
use crate::storage::document::Series;
use crate::storage::manifest::Manifest;
use crate::storage::{format, layout, reserve};

/// A request that changes the catalog.
pub struct Change {
    pub id: u128,
    pub request: AdminRequest,
    pub reply: Reply<()>,
}

impl Message for Change {
    type Result = ();
}

#[derive(Clone)]
pub struct Master {
    node: Arc<Node>,
    server: Addr<RegionServer>,
    series: Arc<Mutex<Series>>,
    /// Whether storage may hold a change that was reported as failed.
    is_in_doubt: Arc<AtomicBool>,
}

impl Master {
    /// Returns once every region is open or known to fail.
    pub async fn launch(node: Arc<Node>, server: Addr<RegionServer>) -> Result<Addr<Self>> {
        let disk = node.engine.disk.clone();
        let (catalog, series) = off_thread(move || {
            let (catalog, series) = Catalog::load(&*disk)?;
            delete_unknown_regions(&*disk, &catalog)?;
            Ok((catalog, series))
        })
        .await?;
        node.catalog.store(Arc::new(catalog));
        let master =
            Self { node, server, series: Arc::new(series.into()), is_in_doubt: Arc::default() };
        master.assign().await?;
        Ok(master.start())
    }

    async fn assign(&self) -> Result<()> {
        let mut assignment = Assignment::default();
        for table in self.node.catalog.load().tables.values() {
            let list =
                if table.enabled { &mut assignment.serving } else { &mut assignment.disabled };
            list.extend(table.regions());
        }
        ask(&self.server, |reply| ToServer::Assign(assignment, reply)).await
    }

    async fn change(self, id: u128, request: AdminRequest) -> Result<()> {
        // A disable may be the first half of a drop, which needs what room there is.
        let is_disabling = matches!(request, AdminRequest::Disable(_));
        let master = self.clone();
        let dropped = off_thread(move || master.commit(id, request)).await?;
        if let Err(error) = self.assign().await {
            // The change stands, and the region server keeps trying.
            tracing::error!("regions cannot be opened: {error}");
        }
        let disk = self.node.engine.disk.clone();
        off_thread(move || {
            let files = dropped.into_iter().flat_map(|id| disk.list(&layout::region_folder(id)));
            files.flatten().for_each(|name| disk.discard(&name));
            if !is_disabling {
                reserve::replenish(&*disk);
            }
            Ok(())
        })
        .await
    }

    /// Gives the regions that no longer exist.
    fn commit(&self, id: u128, request: AdminRequest) -> Result<Vec<RegionId>> {
        let Node { catalog: current, engine, config, .. } = &*self.node;
        let mut catalog = Catalog::clone(&current.load());
        if catalog.has_change(id) {
            return Ok(Vec::new());
        }
        let disk = &*engine.disk;
        let frees_space = matches!(
            request,
            AdminRequest::Disable(_)
                | AdminRequest::Drop(_)
                | AdminRequest::Truncate { .. }
                | AdminRequest::Alter { .. }
                | AdminRequest::Modify(_)
        );
        let before = catalog.region_ids();
        apply(&mut catalog, request, config.default_versions)?;
        let after = catalog.region_ids();
        catalog.note_change(id);

        // The ids are spent even if the rest fails.
        let mut unchanged = Catalog::clone(&current.load());
        unchanged.last_id = catalog.last_id;
        current.store(Arc::new(unchanged));
        let write = |step: &dyn Fn() -> Result<()>| {
            if frees_space { reserve::spending(disk, step) } else { step() }
        };
        for region in after.difference(&before) {
            write(&|| Manifest::create(disk, *region))?;
        }
        let committed = write(&|| self.series.lock().commit(disk, &catalog, &[]));
        self.is_in_doubt.store(committed.is_err(), Ordering::SeqCst);
        if let Err(error) = committed {
            let is_undone = self.reassert().is_ok();
            return Err(if is_undone { error } else { Error::OutcomeUnknown(error.to_string()) });
        }
        current.store(Arc::new(catalog));
        Ok(before.difference(&after).copied().collect())
    }

    /// Stores the catalog in use again. Otherwise a truncate that failed could take effect at the
    /// next start, and take with it all that was written meanwhile.
    fn reassert(&self) -> Result<()> {
        self.series.lock().commit(&*self.node.engine.disk, &**self.node.catalog.load(), &[])?;
        self.is_in_doubt.store(false, Ordering::SeqCst);
        Ok(())
    }
}

fn apply(catalog: &mut Catalog, request: AdminRequest, versions: u32) -> Result<()> {
    use AdminRequest::*;
    match request {
        Create { schema, split_keys } => catalog.create_table(schema, split_keys, versions),
        Disable(table) => catalog.set_enabled(&table, false),
        Enable(table) => catalog.set_enabled(&table, true),
        Drop(table) => catalog.drop_table(&table),
        Alter { table, changes } => catalog.alter_table(&table, changes, versions),
        Modify(schema) => catalog.modify_table(schema, versions),
        Truncate { table, preserve_splits } => catalog.truncate_table(&table, preserve_splits),
        CreateNamespace { name, properties } => catalog.create_namespace(name, properties),
        AlterNamespace { name, changes } => catalog.alter_namespace(&name, changes),
        DropNamespace(name) => catalog.drop_namespace(&name),
        _ => Err(Error::Invalid("the request does not change the catalog".into())),
    }
}

/// Deletes what a drop, a truncate or a create left when it was cut short.
fn delete_unknown_regions(disk: &dyn Disk, catalog: &Catalog) -> Result<()> {
    let known = catalog.region_ids();
    let mut garbage = disk.names(layout::REGIONS_FOLDER)?;
    garbage.retain(|name| layout::region_of(name).is_some_and(|region| !known.contains(&region)));
    // A region gets no data until the catalog has it.
    let is_too_new = |name: &&String| {
        layout::region_of(name) > Some(catalog.last_id)
            && layout::number_of(name, layout::STORE_FILE).is_some()
    };
    if let Some(name) = garbage.iter().find(is_too_new) {
        let detail = format!("it is older than {}", disk.describe(name));
        return Err(format::damaged(&disk.describe(layout::CATALOG_FOLDER), detail));
    }
    garbage.iter().for_each(|name| disk.discard(name));
    Ok(())
}

impl Actor for Master {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.node.config.tick, |master, context| {
            if master.is_in_doubt.load(Ordering::SeqCst) {
                let again = master.clone();
                context.wait(
                    off_thread(move || again.reassert()).into_actor(master).map(|_, _, _| ()),
                );
            }
        });
    }
}

impl Handler<Change> for Master {
    type Result = ();

    /// The next change waits in the mailbox until this one is done.
    fn handle(&mut self, Change { id, request, reply }: Change, context: &mut Context<Self>) {
        let changing = self.clone().change(id, request).into_actor(self);
        context.wait(changing.map(|result, _, _| answer(reply, result)));
    }
}
