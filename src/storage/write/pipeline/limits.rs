//! The limits within which a server's regions take writes.

use std::sync::Arc;
use std::time::Duration;

use super::batches::BatchState;
use super::driver::Answer;
use crate::model::Error;
use crate::model::ids::HBASE_CLIENT_ID;
use crate::runtime::memory::Pool;
use crate::storage::write::ledger::WriteId;

/// Once a batch's results take this many bytes, the rest of it is deferred.
const MOST_RESULT_BYTES: usize = 8 << 20;

pub struct WriteLimits {
    pub max_cell_size: usize,
    /// How long after its first attempt a write may still be retried.
    pub retry_window: Duration,
    /// Whether an error says that a coprocessor has run out of time.
    pub is_hook_timeout: fn(&Error) -> bool,
    pub memstores: Arc<Pool>,
    pub ledgers: Arc<Pool>,
    pub nonces: Arc<Pool>,
    pub row_locks: Arc<Pool>,
}

impl WriteLimits {
    /// Why this write and the rest of its batch must not be evaluated now. Admission could not
    /// foresee these, since a batch may wait long, and an append writes and returns more than it
    /// brings.
    pub(super) fn refusal(
        &self,
        batch: &BatchState,
        id: WriteId,
        uptime: Duration,
    ) -> Option<Answer> {
        let Self { memstores, ledgers, nonces, .. } = self;
        let error = if batch.result_bytes >= MOST_RESULT_BYTES {
            return Some(Answer::NotAttempted);
        } else if uptime > batch.too_old_at {
            self.too_old()
        } else if memstores.used() > memstores.capacity() + memstores.capacity() / 4 {
            Error::Busy("memstores are full".into())
        } else if ledgers.used() > 2 * ledgers.capacity() + 4 * MOST_RESULT_BYTES {
            Error::Busy("too many outcomes await their clients".into())
        } else if id.client == HBASE_CLIENT_ID && !id.is_nameless() && nonces.is_full() {
            Error::Busy("too many nonces are kept".into())
        } else {
            return None;
        };
        Some(Answer::Done(Err(error)))
    }

    pub(super) fn too_old(&self) -> Error {
        let window = self.retry_window.as_secs();
        Error::OutcomeUnknown(format!(
            "it was first sent over {window} s ago, and may be forgotten"
        ))
    }

    /// Whether a write that fails with this error takes the rest of its batch with it. They must
    /// not overtake a write that will be sent again, and a hook that has run out of time would do
    /// so for each of them.
    pub(super) fn ends_batch(&self, error: &Error) -> bool {
        error.is_transient() || (self.is_hook_timeout)(error)
    }
}
