//! Takes snapshots, for users and for backups, and ends the pins of backups that have gone silent.
//!
//! A table and its indexes are released together. No entry can be cleaned and no row written after
//! that, so the index has an entry for every row that the snapshot has.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use super::Office;
use super::commit::Effects;
use super::duties::Duty;
use crate::catalog::{Catalog, pinned_name};
use crate::model::{Error, Result};
use crate::rpc::message::{AdminRequest, PIN_LEASE, StorageRequest};
use crate::runtime::random;
use crate::storage::manifest::Heritage;

/// The uptime at which each backup was last heard of.
pub type Pins = HashMap<u64, Duration>;

impl Office {
    pub async fn snapshot(self: &Rc<Self>, id: u128, table: &str, name: &str) -> Result<()> {
        let choose = |catalog: &Catalog| {
            catalog.check_new_snapshot(name)?;
            catalog.regions_with_indexes(table)
        };
        let now = self.node.engine.clock.now();
        self.renew(Some(id), choose, |catalog| catalog.take_snapshot(name.into(), table, now))
            .await?;
        self.announce().await
    }

    /// A few tables at a time, so that only those pause. A repetition goes on where this ended.
    pub async fn pin(self: &Rc<Self>, pin: u64) -> Result<()> {
        loop {
            self.renew_pin(pin);
            let catalog = self.catalog();
            if catalog.has_whole_pin(pin) {
                return self.announce().await;
            }
            let (tables, now) = (catalog.unpinned_tables(pin), self.node.engine.clock.now());
            if tables.is_empty() {
                let complete = |catalog: &mut Catalog| {
                    catalog.complete_pin(pin);
                    Ok(Effects::default())
                };
                self.commit(None, complete).await?;
                continue;
            }
            // A table may be dropped meanwhile, or pinned by an earlier attempt at this request.
            let due = |catalog: &Catalog| {
                Vec::from_iter(tables.iter().filter(|table| catalog.lacks_pin(pin, table)))
            };
            let choose = |catalog: &Catalog| {
                let regions = due(catalog).into_iter().map(|it| catalog.regions_with_indexes(it));
                Ok(regions.collect::<Result<Vec<_>>>()?.concat())
            };
            let take = |catalog: &mut Catalog| {
                let mut heritage = Heritage::default();
                for table in due(catalog) {
                    let taken = catalog.take_snapshot(pinned_name(pin, table), table, now)?;
                    heritage.sources.extend(taken.sources);
                    heritage.families.extend(taken.families);
                }
                Ok(heritage)
            };
            self.renew(None, choose, take).await?;
        }
    }

    pub fn renew_pin(&self, pin: u64) {
        self.state.borrow_mut().pins.insert(pin, self.node.engine.clock.uptime());
    }

    /// A new master gives every pin a whole lease.
    pub fn end_silent_pins(self: &Rc<Self>) {
        let (pins, uptime) = (self.catalog().pins(), self.node.engine.clock.uptime());
        let silent = {
            let heard = &mut self.state.borrow_mut().pins;
            heard.retain(|pin, _| pins.contains(pin));
            pins.into_iter().find(|pin| uptime > *heard.entry(*pin).or_insert(uptime) + PIN_LEASE)
        };
        if let Some(pin) = silent {
            self.perform(Duty::Unpin, async move |office| {
                tracing::warn!(
                    "a backup or restore has gone silent, and its files are kept no longer"
                );
                let request = AdminRequest::Storage(StorageRequest::Unpin(pin));
                office.change_schema(random::rng().u128(..), request).await
            });
        }
    }

    /// So that any node can be asked about a change that has been committed.
    pub async fn announce(&self) -> Result<()> {
        self.order_all().await.map_err(|error| Error::Interrupted(error.to_string()))
    }
}
