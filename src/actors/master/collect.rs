//! Deletes what regions that are gone have left, and the logs of servers that are gone.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::try_join_all;

use super::Office;
use super::duties::Duty;
use crate::actors::off_thread;
use crate::actors::peers::unfitting;
use crate::catalog::check_held;
use crate::catalog::garbage::{Garbage, unknown_folders};
use crate::model::ids::{RegionId, ServerId};
use crate::model::{Error, Result};
use crate::rpc::peer::{PeerRequest, PeerResponse};
use crate::storage::disk::{Disk, DiskExt, layout};
use crate::storage::log::{delete_log, used_logs};

/// Ticks between two listings of everything, which find what a fenced server uploaded late.
const SURVEY_TICKS: u64 = 3600;

#[derive(Default)]
pub struct Collection {
    pub wants_files: bool,
    has_surveyed: bool,
    suspects: Vec<RegionId>,
    pub born_empty: Vec<RegionId>,
    /// The servers that were enrolled when the logs of all others had been deleted.
    clean_for: Option<Vec<ServerId>>,
    deleted_logs: HashSet<ServerId>,
    /// Servers that have been enrolled under this master, until their logs are deleted.
    pub enrolled: HashSet<ServerId>,
    /// The enrolled servers, and a version of the catalog since which they have been the same.
    enrolled_since: (Vec<ServerId>, u64),
}

impl Collection {
    pub fn suspect(&mut self, regions: impl IntoIterator<Item = RegionId>) {
        self.suspects.extend(regions);
        self.wants_files = true;
    }
}

impl Office {
    pub fn collect_where_due(self: &Rc<Self>, ticks: u64) {
        let (wants_files, wants_logs) = {
            let state = &mut *self.state.borrow_mut();
            let collection = &mut state.collection;
            if ticks.is_multiple_of(SURVEY_TICKS) {
                (collection.has_surveyed, collection.clean_for) = (false, None);
            }
            let enrolled: Vec<_> = state.catalog.servers.enrolled.keys().copied().collect();
            let wants_logs =
                collection.clean_for.as_ref() != Some(&enrolled) && !enrolled.is_empty();
            (collection.wants_files || !collection.has_surveyed, wants_logs)
        };
        if wants_files {
            self.perform(Duty::CollectFiles, async |office| {
                office.collect_files().await;
                Ok(())
            });
        }
        if wants_logs && self.needed_logs().is_some() {
            self.perform(Duty::CollectLogs, Self::collect_logs);
        }
    }

    /// A pass that fails or is overtaken is made again at a later tick.
    pub async fn collect_files(&self) {
        let mut garbage = self.garbage.lock().await;
        if let Err(error) = self.pass_over_files(&mut garbage).await {
            let collection = &mut self.state.borrow_mut().collection;
            if error.is_transient() {
                collection.wants_files = true;
            } else {
                tracing::error!("unused files cannot be deleted: {error}");
                collection.has_surveyed = true;
            }
        }
    }

    async fn pass_over_files(&self, garbage: &mut Garbage) -> Result<()> {
        if !self.state.borrow().collection.has_surveyed {
            let names =
                self.on_garbage(garbage, |_, disk| disk.names(layout::REGIONS_FOLDER)).await?;
            garbage.found(unknown_folders(&*self.node.engine.disk, names, &self.catalog())?);
            self.delete_unused_modules().await?;
            self.state.borrow_mut().collection.has_surveyed = true;
        }
        let (catalog, spent_id) = {
            let state = &mut *self.state.borrow_mut();
            state.collection.wants_files = false;
            garbage.suspect(state.collection.suspects.drain(..));
            garbage.note_empty(state.collection.born_empty.drain(..));
            (state.catalog.clone(), state.spent_id)
        };
        let known = catalog.clone();
        let folders = self.on_garbage(garbage, move |it, disk| it.retired(disk, &known)).await?;
        if folders.is_empty() {
            return Ok(());
        }
        let (in_use, known) = (self.files_in_use(&folders).await?, catalog.clone());
        let unreferenced =
            move |it: &mut Garbage, disk: &dyn Disk| it.unreferenced(disk, &known, &in_use);
        let mut names = self.on_garbage(garbage, unreferenced).await?;
        if names.is_empty() {
            return Ok(());
        }
        // A region that was on the move may have opened a file and compacted it away meanwhile.
        let in_use = self.files_in_use(&folders).await?;
        names.retain(|name| !in_use.contains(name));
        if self.state.borrow().spent_id != spent_id {
            return Err(Error::Busy("regions were made meanwhile".into()));
        }
        let engine = self.node.engine.clone();
        self.on_garbage(garbage, move |it, disk| {
            disk.settings().has_other_writers.then(|| check_held(&engine, &catalog)).transpose()?;
            it.delete(disk, names)
        })
        .await
    }

    async fn on_garbage<T: Send + 'static>(
        &self,
        garbage: &mut Garbage,
        work: impl FnOnce(&mut Garbage, &dyn Disk) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mut lent, disk) = (std::mem::take(garbage), self.node.engine.disk.clone());
        let result;
        (result, *garbage) = off_thread(move || Ok((work(&mut lent, &*disk), lent))).await?;
        result
    }

    async fn files_in_use(&self, folders: &[RegionId]) -> Result<HashSet<String>> {
        let members = self.members();
        let asked = members.iter().map(async |member| {
            match self.peers.call(member.id, PeerRequest::FilesInUse(folders.into())).await? {
                PeerResponse::Files(names) => Ok(names),
                _ => Err(unfitting()),
            }
        });
        Ok(try_join_all(asked).await?.into_iter().flatten().collect())
    }

    /// The logs that may still be named by a manifest. `None` until every server has opened all
    /// that it has inherited. Only a death hands a region on with logs, so between two deaths
    /// these become fewer.
    fn needed_logs(&self) -> Option<HashSet<ServerId>> {
        let state = &mut *self.state.borrow_mut();
        let enrolled: Vec<_> = state.catalog.servers.enrolled.keys().copied().collect();
        let (known, since) = &mut state.collection.enrolled_since;
        if *known != enrolled {
            (*known, *since) = (enrolled, state.catalog.version);
        }
        let mut needed: HashSet<_> = known.iter().copied().collect();
        for server in known.iter() {
            let report = state.reports.get(server).filter(|report| report.catalog >= *since)?;
            needed.extend(report.needed_logs.as_ref()?);
        }
        Some(needed)
    }

    async fn collect_logs(self: Rc<Self>) -> Result<()> {
        let (engine, catalog) = (Arc::new(self.node.engine.clone()), self.catalog());
        let enrolled: Vec<_> = catalog.servers.enrolled.keys().copied().collect();
        let lister = engine.clone();
        let mut logs = off_thread(move || {
            let logs = used_logs(&lister)?;
            // A successor's servers would look dead from here.
            check_held(&lister, &catalog).map(|()| logs)
        })
        .await?;
        let Some(needed) = self.needed_logs() else { return Ok(()) };
        let (current, deleted) =
            (self.catalog(), self.state.borrow().collection.deleted_logs.clone());
        // The one object of a log may be a record, if its server died before it could add a mark.
        logs.extend(&self.state.borrow().collection.enrolled);
        logs.retain(|log| !current.is_enrolled(*log) && !deleted.contains(log));
        let is_last_pass = logs.iter().all(|log| !needed.contains(log));
        for log in logs.into_iter().filter(|log| !needed.contains(log)) {
            let engine = engine.clone();
            off_thread(move || delete_log(&engine, log)).await?;
            let collection = &mut self.state.borrow_mut().collection;
            collection.enrolled.remove(&log);
            collection.deleted_logs.insert(log);
        }
        self.state.borrow_mut().collection.clean_for = is_last_pass.then_some(enrolled);
        Ok(())
    }
}
