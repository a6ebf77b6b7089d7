//! Deletes the log of a dead server once no region's manifest names it.
//!
//! Each server reports the logs that its regions still need. Only a death passes a region on with
//! logs, so between two deaths the needed logs only become fewer, and a report that was made since
//! the last death errs on the safe side.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use super::{FULL_SCAN_TICKS, GarbageQueue};
use crate::actors::master::active::{Core, Dependencies};
use crate::actors::master::catalog_writer::CatalogWriter;
use crate::actors::master::chore::Chore;
use crate::actors::master::servers::ServerManager;
use crate::actors::off_thread;
use crate::catalog::{Catalog, check_not_fenced};
use crate::model::Result;
use crate::model::ids::ServerId;
use crate::storage::Engine;
use crate::storage::log::{delete_log, used_logs};

pub struct LogCollector {
    catalog: Rc<CatalogWriter>,
    servers: Rc<ServerManager>,
    queue: Rc<GarbageQueue>,
    engine: Engine,
    state: RefCell<State>,
    chore: Chore,
}

#[derive(Default)]
struct State {
    /// The servers that were enrolled when the logs of all others had been deleted.
    clean_for: Option<Vec<ServerId>>,
    deleted: HashSet<ServerId>,
    /// The enrolled servers, and a version of the catalog since which they have been the same.
    enrolled: Vec<ServerId>,
    enrolled_since: u64,
}

fn enrolled_in(catalog: &Catalog) -> Vec<ServerId> {
    catalog.servers.enrolled.keys().copied().collect()
}

impl LogCollector {
    pub fn new(node: &Dependencies, core: &Core) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            servers: core.servers.clone(),
            queue: core.garbage.clone(),
            engine: node.engine.clone(),
            state: RefCell::default(),
            chore: Chore::default(),
        })
    }

    pub fn tick(self: &Rc<Self>, ticks: u64) {
        if ticks.is_multiple_of(FULL_SCAN_TICKS) {
            self.state.borrow_mut().clean_for = None;
        }
        let enrolled = enrolled_in(&self.catalog.current());
        let is_clean = self.state.borrow().clean_for.as_ref() == Some(&enrolled);
        if !is_clean && !enrolled.is_empty() && self.needed_logs().is_some() {
            self.chore.start(self.clone().collect());
        }
    }

    /// The logs that a manifest may still name. `None` until every server has reported that it has
    /// opened all the regions that it took over.
    fn needed_logs(&self) -> Option<HashSet<ServerId>> {
        let (catalog, reports) = (self.catalog.current(), self.servers.reports());
        let (state, enrolled) = (&mut *self.state.borrow_mut(), enrolled_in(&catalog));
        if state.enrolled != enrolled {
            (state.enrolled, state.enrolled_since) = (enrolled, catalog.version);
        }
        let mut needed: HashSet<_> = state.enrolled.iter().copied().collect();
        for server in &state.enrolled {
            let report = reports.get(server).filter(|it| it.catalog >= state.enrolled_since)?;
            needed.extend(report.needed_logs.as_ref()?);
        }
        Some(needed)
    }

    async fn collect(self: Rc<Self>) -> Result<()> {
        let (engine, catalog) = (self.engine.clone(), self.catalog.current());
        let enrolled = enrolled_in(&catalog);
        let mut logs = off_thread(move || {
            let logs = used_logs(&engine)?;
            // The servers that a newer master has enrolled would look dead from here.
            check_not_fenced(&engine, &catalog).map(|()| logs)
        })
        .await?;
        let Some(needed) = self.needed_logs() else { return Ok(()) };
        // The listing passes over a log of one object. That object may be a record, though, if its
        // server died before it could add the mark that raises the floor (`ObjectLog::next_mark`).
        logs.extend(self.queue.logs.borrow().iter());
        let current = self.catalog.current();
        logs.retain(|log| !current.is_enrolled(*log) && !self.state.borrow().deleted.contains(log));
        let is_last_pass = logs.iter().all(|log| !needed.contains(log));
        for log in logs.into_iter().filter(|log| !needed.contains(log)) {
            let engine = self.engine.clone();
            off_thread(move || delete_log(&engine, log)).await?;
            self.queue.logs.borrow_mut().remove(&log);
            self.state.borrow_mut().deleted.insert(log);
        }
        self.state.borrow_mut().clean_for = is_last_pass.then_some(enrolled);
        Ok(())
    }
}
