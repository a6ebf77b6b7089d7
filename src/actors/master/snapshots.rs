//! Takes snapshots, for users and for backups. A backup's snapshots are its *pin*, which is deleted
//! if the backup stops renewing it.
//!
//! A table and its indexes are released together. No entry can be cleaned and no row written after
//! that, so the index has an entry for every row that the snapshot has.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::active::{Core, Dependencies};
use super::catalog_writer::{CatalogWriter, Effects};
use super::chore::Chore;
use super::orders::OrderSender;
use super::schema::SchemaChanges;
use super::transitions::Renumberer;
use crate::catalog::{Catalog, pinned_name};
use crate::model::Result;
use crate::rpc::message::{AdminRequest, PIN_LEASE, StorageRequest};
use crate::runtime::clock::Clock;
use crate::runtime::random;
use crate::storage::manifest::Inheritance;

pub struct Snapshots {
    catalog: Rc<CatalogWriter>,
    orders: Rc<OrderSender>,
    renumberer: Rc<Renumberer>,
    schema: Rc<SchemaChanges>,
    clock: Arc<dyn Clock>,
    /// The uptime at which each pin was last renewed.
    pins_renewed_at: RefCell<HashMap<u64, Duration>>,
    unpinning: Chore,
}

impl Snapshots {
    pub fn new(
        node: &Dependencies,
        core: &Core,
        renumberer: &Rc<Renumberer>,
        schema: &Rc<SchemaChanges>,
    ) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            orders: core.orders.clone(),
            renumberer: renumberer.clone(),
            schema: schema.clone(),
            clock: node.engine.clock.clone(),
            pins_renewed_at: RefCell::default(),
            unpinning: Chore::default(),
        })
    }

    pub async fn take(&self, request: u128, table: &str, name: &str) -> Result<()> {
        let choose = |catalog: &Catalog| {
            catalog.check_new_snapshot(name)?;
            catalog.regions_with_indexes(table)
        };
        let now = self.clock.now();
        let take = |catalog: &mut Catalog| catalog.take_snapshot(name.into(), table, now);
        self.renumberer.run(Some(request), choose, take).await?;
        self.orders.announce_commit().await
    }

    /// Pins every table, a few at a time so that only those pause. A retry goes on where an earlier
    /// attempt ended.
    pub async fn pin(&self, pin: u64) -> Result<()> {
        loop {
            self.renew_pin(pin);
            let catalog = self.catalog.current();
            if catalog.is_pin_complete(pin) {
                return self.orders.announce_commit().await;
            }
            let tables = catalog.unpinned_tables(pin);
            if tables.is_empty() {
                let complete = |catalog: &mut Catalog| {
                    catalog.complete_pin(pin);
                    Ok(Effects::default())
                };
                self.catalog.commit(None, complete).await?;
            } else {
                self.pin_tables(pin, &tables).await?;
            }
        }
    }

    async fn pin_tables(&self, pin: u64, tables: &[&str]) -> Result<()> {
        let now = self.clock.now();
        // A table may be dropped meanwhile, or pinned by an earlier attempt at this request.
        let due = |catalog: &Catalog| {
            Vec::from_iter(tables.iter().filter(|table| catalog.needs_pinning(pin, table)))
        };
        let choose = |catalog: &Catalog| {
            let regions = due(catalog).into_iter().map(|it| catalog.regions_with_indexes(it));
            Ok(regions.collect::<Result<Vec<_>>>()?.concat())
        };
        let take = |catalog: &mut Catalog| {
            let mut inheritance = Inheritance::default();
            for table in due(catalog) {
                let taken = catalog.take_snapshot(pinned_name(pin, table), table, now)?;
                inheritance.sources.extend(taken.sources);
                inheritance.families.extend(taken.families);
            }
            Ok(inheritance)
        };
        self.renumberer.run(None, choose, take).await
    }

    pub fn renew_pin(&self, pin: u64) {
        self.pins_renewed_at.borrow_mut().insert(pin, self.clock.uptime());
    }

    pub fn tick(&self) {
        let Some(pin) = self.find_expired_pin() else { return };
        let schema = self.schema.clone();
        self.unpinning.start(async move {
            tracing::warn!("a backup or restore has gone silent, and its files are kept no longer");
            let request = AdminRequest::Storage(StorageRequest::Unpin(pin));
            schema.commit(random::rng().u128(..), request, Vec::new()).await
        });
    }

    /// A pin that this master has not heard of yet starts with a whole lease.
    fn find_expired_pin(&self) -> Option<u64> {
        let (pins, uptime) = (self.catalog.current().pins(), self.clock.uptime());
        let mut renewed_at = self.pins_renewed_at.borrow_mut();
        renewed_at.retain(|pin, _| pins.contains(pin));
        pins.into_iter().find(|pin| uptime > *renewed_at.entry(*pin).or_insert(uptime) + PIN_LEASE)
    }
}
