//! Starts and stops the actors of a server's open regions.

use std::collections::HashMap;
use std::sync::Arc;

use actix::Addr;
use futures::future::join_all;

use crate::actors::ask;
use crate::actors::life::Child;
use crate::actors::log::LogAddress;
use crate::actors::mailbox::Post;
use crate::actors::region::{Closed, Purpose, Region, RegionServices, ToRegion};
use crate::meters::actors::ActorKind;
use crate::model::Result;
use crate::model::ids::RegionId;
use crate::runtime::actor_system::ActorThread;
use crate::storage::recovery::Recovered;

pub struct RegionActors {
    services: Arc<RegionServices>,
    threads: Vec<ActorThread>,
    /// Counts the actors that were ever started, to deal them out among the threads.
    started: usize,
    actors: HashMap<RegionId, Child<Addr<Region>>>,
}

impl RegionActors {
    pub fn new(services: Arc<RegionServices>, threads: Vec<ActorThread>) -> Self {
        Self { services, threads, started: 0, actors: HashMap::new() }
    }

    pub fn ids(&self) -> impl Iterator<Item = RegionId> {
        self.actors.keys().copied()
    }

    pub fn contains(&self, region: RegionId) -> bool {
        self.actors.contains_key(&region)
    }

    pub fn start(
        &mut self,
        recovered: Recovered,
        log: LogAddress,
        on_end: impl FnOnce() + Send + Sync + 'static,
    ) -> Addr<Region> {
        let (id, services) = (recovered.spec.id, self.services.clone());
        self.started += 1;
        let thread = &self.threads[self.started % self.threads.len()];
        let child = Child::start(on_end, |life| {
            thread.start(move |context| Region::new(recovered, services, log, life, context))
        });
        self.actors.entry(id).insert_entry(child).get().address.clone()
    }

    /// Waits until each of these regions has flushed, or failed to.
    pub async fn flush(&self, regions: impl Iterator<Item = RegionId>) {
        join_all(regions.map(|id| ask(&self.actors[&id].address, ToRegion::Flush))).await;
    }

    /// Closes the regions for which there is a purpose, and says how each answered. A region that
    /// refuses stays open. Regions that have ended by themselves are forgotten first.
    pub async fn close(
        &mut self,
        purpose: impl Fn(RegionId) -> Option<Purpose>,
    ) -> Vec<(RegionId, Result<Closed>)> {
        self.forget_ended();
        let has_refused = |closed: &Result<Closed>| matches!(closed, Ok(Closed::Refused(_)));
        let closing = self.actors.iter_mut().filter_map(|(&id, region)| {
            let purpose = purpose(id)?;
            Some(async move {
                let closed = ask(&region.address, |reply| ToRegion::Close(purpose, reply)).await;
                if !has_refused(&closed) {
                    region.ended().await;
                }
                (id, closed)
            })
        });
        let answers = join_all(closing).await;
        for (id, _) in answers.iter().filter(|(_, closed)| !has_refused(closed)) {
            self.actors.remove(id);
        }
        answers
    }

    fn forget_ended(&mut self) {
        self.actors.retain(|id, region| {
            let has_ended = region.has_ended();
            if has_ended {
                tracing::error!(region = id, "a region has stopped, and is opened again");
                ActorKind::Region.restarts().increment(1);
                metrics::counter!("minke_region_restarts_total").increment(1);
            }
            !has_ended
        });
    }

    /// Stops every region without a flush.
    pub async fn abandon_all(&mut self) {
        for (_, mut region) in self.actors.drain() {
            region.address.post(ToRegion::Abandon);
            region.ended().await;
        }
    }
}
