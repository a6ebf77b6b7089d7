//! The client's end of a bulk load: it finds the region for each part, and repeats the steps that
//! only have to wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use tokio::task::JoinHandle;

use super::Table;
use super::retry::Retry;
use crate::model::bulk::PartTerms;
use crate::model::{Error, KeyRange, Result};
use crate::rpc::message::{
    BeginPart, LoadRequest, LoadResponse, LoadStep, Location, Request, Response,
};
use crate::rpc::unexpected_response;
use crate::runtime::{self, time};

/// A load that makes no progress waits this many operation timeouts for a busy server, since a
/// compaction of large files takes minutes.
const BUSY_TIMEOUTS: u32 = 10;
const RENEW_EVERY: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct BulkLoad {
    table: Table,
    pub max_cell_size: usize,
    /// The number of chunks that servers have taken, over all the load's parts.
    progress: Arc<AtomicU64>,
}

pub enum Start {
    Part(Box<Part>),
    LoadedUpTo(Option<Bytes>),
}

/// Decides for how long one step is retried.
struct StepRetry<'a> {
    load: &'a BulkLoad,
    retry: Retry,
    timeouts: u32,
    progress: u64,
}

impl StepRetry<'_> {
    /// Waits before the next attempt, or gives the error back.
    async fn pause(&mut self, error: Error) -> Result<()> {
        if error.is_transient() && self.retry.pause_after(&error).await {
            return Ok(());
        }
        let next = self.load.step_retry();
        let timeouts = if next.progress == self.progress { self.timeouts + 1 } else { 0 };
        *self = Self { timeouts, ..next };
        let goes_on =
            matches!(error, Error::Busy(_) | Error::RowLocked(_)) && timeouts < BUSY_TIMEOUTS;
        if goes_on { Ok(()) } else { Err(error) }
    }
}

impl BulkLoad {
    /// Fails if the table takes no bulk load. It keeps to this table even if another takes its
    /// name.
    pub async fn to(table: &Table) -> Result<Self> {
        let mut load = Self { table: table.clone(), max_cell_size: 0, progress: Arc::default() };
        match load.ask_region_of(&[], LoadStep::Check).await? {
            (LoadResponse::Checked { max_cell_size }, _, table_id) => {
                load.table = load.table.pinned_to(table_id);
                Ok(Self { max_cell_size: max_cell_size.try_into().unwrap_or(usize::MAX), ..load })
            }
            _ => Err(unexpected_response()),
        }
    }

    /// Gives the id under which to begin parts: a new one, unless a load with this hash of its rows
    /// is unfinished.
    pub async fn start_run(&self, content: u128, families: &[String], row: &Bytes) -> Result<u64> {
        let step =
            LoadStep::StartRun { content, families: families.into(), first_row: row.clone() };
        match self.ask_region_of(row, step).await? {
            (LoadResponse::Run(run), ..) => Ok(run),
            _ => Err(unexpected_response()),
        }
    }

    /// After this, the same rows load again.
    pub async fn finish_run(&self, run: u64, first_row: &Bytes) -> Result<()> {
        let step = LoadStep::FinishRun { run, first_row: first_row.clone() };
        self.ask_region_of(first_row, step).await.map(drop)
    }

    pub async fn begin(&self, begin: BeginPart) -> Result<Start> {
        match self.ask_region_of(&begin.row.clone(), LoadStep::Begin(begin)).await? {
            (LoadResponse::LoadedUpTo(end), ..) => Ok(Start::LoadedUpTo(end)),
            (LoadResponse::Begun(terms), location, _) => {
                let route = Route { load: self.clone(), location };
                let (renewer, part) = (route.clone(), terms.part);
                let renewing = runtime::spawn(async move {
                    loop {
                        time::sleep(RENEW_EVERY).await;
                        let _ = renewer.take(LoadStep::Renew { part }).await;
                    }
                });
                Ok(Start::Part(Box::new(Part { terms, route, chunks: 0, sending: None, renewing })))
            }
            _ => Err(unexpected_response()),
        }
    }

    fn step_retry(&self) -> StepRetry<'_> {
        let retry = Retry::new(&self.table.connection.0.options);
        StepRetry { load: self, retry, timeouts: 0, progress: self.progress.load(Relaxed) }
    }

    /// Also gives the region that answered, and the id of its table.
    async fn ask_region_of(
        &self,
        row: &[u8],
        step: LoadStep,
    ) -> Result<(LoadResponse, Location, u64)> {
        let (mut retry, mut stale) = (self.step_retry(), None);
        loop {
            let attempt = async {
                let locations = self.table.locate(stale.take(), &retry.retry).await?;
                let location = locations.of(row);
                let response = self.send(location, step.clone(), &retry.retry).await?;
                Ok((response, location.clone(), locations.table_id))
            };
            match attempt.await {
                Err(error) => retry.pause(error).await?,
                answered => return answered,
            }
            stale = Some(KeyRange::between((row, true), (row, true)));
        }
    }

    async fn send(&self, to: &Location, step: LoadStep, retry: &Retry) -> Result<LoadResponse> {
        let size = if let LoadStep::Append { rows, .. } = &step { rows.len() } else { 0 };
        let request = Request::Load(LoadRequest { region: to.region, step });
        match self.table.connection.0.send(to.server.as_deref(), &request, size, retry).await? {
            Response::Load(response) => Ok(response),
            _ => Err(unexpected_response()),
        }
    }
}

#[derive(Clone)]
struct Route {
    load: BulkLoad,
    location: Location,
}

impl Route {
    async fn take(&self, step: LoadStep) -> Result<()> {
        let mut retry = self.load.step_retry();
        loop {
            match self.load.send(&self.location, step.clone(), &retry.retry).await {
                Ok(LoadResponse::Done) => return Ok(()),
                Ok(_) => return Err(unexpected_response()),
                Err(error @ (Error::Busy(_) | Error::RowLocked(_) | Error::Timeout(_))) => {
                    retry.pause(error).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

/// One part of a load. It is of no use after an error.
/// If [`Part::is_lost`], its rows can go in a new one.
pub struct Part {
    pub terms: PartTerms,
    route: Route,
    chunks: u64,
    sending: Option<JoinHandle<Result<()>>>,
    renewing: JoinHandle<()>,
}

impl Part {
    pub fn is_lost(error: &Error) -> bool {
        error.is_transient() && !matches!(error, Error::Busy(_) | Error::RowLocked(_))
    }

    /// Waits only for the chunk before, so that the next can be made while this one travels.
    pub async fn append(&mut self, rows: Bytes) -> Result<()> {
        self.settle().await?;
        let step = LoadStep::Append { part: self.terms.part, chunk: self.chunks, rows };
        let route = self.route.clone();
        self.sending = Some(runtime::spawn(async move { route.take(step).await }));
        self.chunks += 1;
        Ok(())
    }

    /// Waits until the server has every chunk.
    pub async fn settle(&mut self) -> Result<()> {
        let Some(sending) = self.sending.take() else { return Ok(()) };
        sending.await.map_err(|error| Error::Interrupted(error.to_string()))??;
        self.route.load.progress.fetch_add(1, Relaxed);
        Ok(())
    }

    /// The part stands for all its keys before `end`. It may be attached even if this fails.
    pub async fn attach(&mut self, end: Option<Bytes>) -> Result<()> {
        self.settle().await?;
        self.route.take(LoadStep::Attach { part: self.terms.part, chunks: self.chunks, end }).await
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.renewing.abort();
        self.sending.iter().for_each(JoinHandle::abort);
    }
}
