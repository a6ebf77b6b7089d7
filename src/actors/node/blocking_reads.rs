//! Runs the reads that would hold up a connection's thread.
//!
//! A read is first tried on its connection's thread, and gives up there if it has to wait for a
//! local disk or turns out to be large. It is then run again here. Scans take turns only with each
//! other, so however many there are, a get finds a thread.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::actors::off_thread;
use crate::model::Result;
use crate::runtime;
use crate::runtime::memory::{Charge, Pool};
use crate::storage::memory::workspace::Workspace;
use crate::storage::read::Access;

const READS_AT_ONCE: usize = 16;
const SCANS_AT_ONCE: usize = 16;

pub struct BlockingReads {
    workspace: Arc<Workspace>,
    responses: Arc<Pool>,
    turns: Semaphore,
    scan_turns: Semaphore,
}

impl BlockingReads {
    /// The reads' buffers count against `buffers`, and their results then against `responses`.
    pub(super) fn new(buffers: Arc<Pool>, responses: Arc<Pool>) -> Self {
        Self {
            workspace: Workspace::new(buffers, Some(responses.clone())),
            responses,
            turns: Semaphore::new(READS_AT_ONCE),
            scan_turns: Semaphore::new(SCANS_AT_ONCE),
        }
    }

    /// How much a read may do on its connection's thread before it has to come here.
    #[inline]
    pub fn inline_access(&self) -> Access {
        if self.is_backed_up() { Access::BRIEF } else { Access::INLINE }
    }

    /// Whether clients have left so much unread that no large response may be added.
    #[inline]
    pub fn is_backed_up(&self) -> bool {
        self.workspace.is_backed_up()
    }

    /// For the rows of a response that is not complete.
    pub fn charge_response(&self, bytes: usize) -> Charge {
        self.responses.charge(bytes)
    }

    /// Runs the reading of single rows, or other short work.
    pub async fn run<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_in_turn(&self.turns, read).await
    }

    /// Runs work that goes through a range of rows.
    pub async fn run_scan<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_in_turn(&self.scan_turns, read).await
    }

    async fn run_in_turn<T: Send + 'static>(
        &self,
        turns: &Semaphore,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = turns.acquire().await;
        let workspace = self.workspace.clone();
        let (result, reservation) = off_thread(move || Ok(workspace.run(read))).await?;
        if let Some(reservation) = reservation {
            // This runs once the caller has encoded the response, and been charged for that.
            runtime::spawn(async move { drop(reservation) });
        }
        result
    }
}
