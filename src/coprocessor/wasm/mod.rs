//! Coprocessors that are WebAssembly modules.

use std::sync::Arc;
use std::time::Duration;

use super::{Arguments, Coprocessor};
use crate::model::{Error, Result};

/// Where the modules of one server run, and their limits.
pub struct Sandbox {}

impl Sandbox {
    /// Starts no thread until it is used.
    pub fn new(_timeout: Duration, _memory: usize) -> Arc<Self> {
        Arc::new(Self {})
    }

    /// Compiles and checks a module, which may take long.
    pub fn load(
        self: &Arc<Self>,
        _code: &[u8],
        _arguments: &Arguments,
    ) -> Result<Arc<dyn Coprocessor>> {
        Err(Error::Invalid("modules cannot be loaded".into()))
    }

    /// Runs blocking work on a thread of low priority.
    pub async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        tokio::task::spawn_blocking(work).await.ok()
    }
}
