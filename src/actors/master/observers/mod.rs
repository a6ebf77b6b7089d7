//! Runs the hooks of the master's observers around schema changes, moves and runs of the balancer.

mod schema_change;

use std::rc::Rc;
use std::sync::Arc;

use super::active::{Core, Dependencies};
use super::catalog_writer::CatalogWriter;
use super::servers::ServerManager;
use crate::actors::coprocessor_host::Coprocessors;
use crate::cluster::Moves;
use crate::coprocessor::chain::log_hook_failure;
use crate::coprocessor::{RegionMove, Verdict};
use crate::model::ids::ServerId;
use crate::model::spec::RegionSpec;
use crate::model::{Error, Result};
use crate::rpc::message::AdminRequest;

pub struct MasterObservers {
    catalog: Rc<CatalogWriter>,
    servers: Rc<ServerManager>,
    coprocessors: Arc<Coprocessors>,
}

impl MasterObservers {
    pub fn new(node: &Dependencies, core: &Core) -> Rc<Self> {
        Rc::new(Self {
            catalog: core.catalog.clone(),
            servers: core.servers.clone(),
            coprocessors: node.coprocessors.clone(),
        })
    }

    /// Has `execute` carry out a request, unless an observer refuses or answers it. An observer may
    /// also change the request. The retry of a committed request runs only the hooks that follow
    /// it.
    pub async fn around_change(
        &self,
        id: u128,
        request: AdminRequest,
        execute: impl AsyncFnOnce(AdminRequest) -> Result<()>,
    ) -> Result<()> {
        let Some(hooks) = self.coprocessors.master_hooks() else { return execute(request).await };
        let change = schema_change::from_request(request.clone(), &self.catalog.current())?;
        let Some(mut change) = change else { return execute(request).await };
        if !self.catalog.has_committed(id) {
            let observing = hooks
                .run(async |chain, at| Ok((chain.before_change(&at, &mut change).await?, change)));
            change = match observing.await? {
                (Verdict::Answer(()), _) => return Ok(()),
                (Verdict::Proceed, change) => change,
            };
        }
        let request = schema_change::to_request(change.clone());
        // An observer may have made the request's lists longer.
        request.check_limits()?;
        let executed = execute(request).await;
        if !self.catalog.has_committed(id) {
            return executed;
        }
        let observed =
            hooks.run(async move |chain, at| chain.after_change(&at, &change).await).await;
        executed?;
        observed.map_err(|error| Error::OutcomeUnknown(format!("it was applied, but then {error}")))
    }

    /// Runs the balancer, which gives its number of moves, unless an observer calls that off.
    pub async fn around_balance(&self, balance: impl Future<Output = Result<u64>>) -> Result<u64> {
        let Some(hooks) = self.coprocessors.master_hooks() else { return balance.await };
        if hooks.run(async |chain, at| chain.before_balance(&at).await).await? != Verdict::Proceed {
            return Ok(0);
        }
        let moves = balance.await?;
        log_hook_failure(
            hooks.run(async move |chain, at| chain.after_balance(&at, moves).await).await,
        );
        Ok(moves)
    }

    /// The server that the observers want the region to go to. `None` if they call the move off.
    pub async fn before_move(&self, region: &RegionSpec, to: ServerId) -> Result<Option<ServerId>> {
        let Some(hooks) = self.coprocessors.master_hooks() else { return Ok(Some(to)) };
        let mut planned = self.describe_move(region, to);
        let observing =
            hooks.run(async |chain, at| Ok((chain.before_move(&at, &mut planned).await?, planned)));
        let (Verdict::Proceed, planned) = observing.await? else { return Ok(None) };
        let catalog = self.catalog.current();
        let destinations = self.servers.destinations(&catalog);
        self.servers.placement(&catalog, &destinations).server_at(&planned.to, region).map(Some)
    }

    /// Asks the observers about each move, and leaves out those that they refuse.
    pub async fn allowed_moves(&self, moves: Moves) -> Moves {
        let (catalog, mut allowed) = (self.catalog.current(), Moves::new());
        for (id, to) in moves {
            let Ok(region) = catalog.region(id) else { continue };
            let observed = self.before_move(&region, to).await;
            allowed.extend(observed.iter().flatten().map(|to| (id, *to)));
            log_hook_failure(observed);
        }
        allowed
    }

    pub async fn after_move(&self, region: &RegionSpec, to: ServerId) {
        if let Some(hooks) = self.coprocessors.master_hooks() {
            let made = self.describe_move(region, to);
            log_hook_failure(
                hooks.run(async move |chain, at| chain.after_move(&at, &made).await).await,
            );
        }
    }

    fn describe_move(&self, region: &RegionSpec, to: ServerId) -> RegionMove {
        let catalog = self.catalog.current();
        let address =
            |id| catalog.servers.enrolled.get(&id).map(ToString::to_string).unwrap_or_default();
        RegionMove {
            region: region.id,
            table: region.table.name.clone(),
            from: address(region.owner),
            to: address(to),
        }
    }
}
