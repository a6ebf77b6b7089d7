//! What the log writer tells the rest of the server.

use std::sync::atomic::AtomicU64;

use arc_swap::ArcSwapOption;

use crate::model::Error;

#[derive(Default)]
pub struct LogStatus {
    /// Why the log takes no writes, while that lasts.
    pub failure: ArcSwapOption<Error>,
    /// The bytes of the log that regions have yet to flush, as of the last tick.
    pub unflushed_bytes: AtomicU64,
}
