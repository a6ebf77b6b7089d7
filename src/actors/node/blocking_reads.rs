//! Runs the reads that would hold up a connection's thread.
//!
//! A read is first tried on its connection's thread, and gives up there if it has to wait for
//! storage or turns out to be large. It is then run again here.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::actors::off_thread;
use crate::model::Result;
use crate::runtime;
use crate::runtime::memory::Pool;
use crate::storage::memory::workspace::Workspace;
use crate::storage::read::Access;

const READS_AT_ONCE: usize = 16;

pub struct BlockingReads {
    workspace: Arc<Workspace>,
    turns: Semaphore,
}

impl BlockingReads {
    /// The reads' buffers count against `buffers`, and their results then against `responses`.
    pub(super) fn new(buffers: Arc<Pool>, responses: Arc<Pool>) -> Self {
        Self {
            workspace: Workspace::new(buffers, Some(responses)),
            turns: Semaphore::new(READS_AT_ONCE),
        }
    }

    /// How much a read may do on its connection's thread before it has to come here.
    #[inline]
    pub fn inline_access(&self) -> Access {
        if self.workspace.is_backed_up() { Access::BRIEF } else { Access::INLINE }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.turns.acquire().await;
        let workspace = self.workspace.clone();
        let (result, reservation) = off_thread(move || Ok(workspace.run(read))).await?;
        if let Some(reservation) = reservation {
            // This runs once the caller has encoded the response, and been charged for that.
            runtime::spawn(async move { drop(reservation) });
        }
        result
    }
}
