//! Coprocessors that are WebAssembly modules. `docs/modules.md` has the ABI.
//!
//! A module's code runs only on the sandbox's threads, which have a low priority, and in slices of
//! a millisecond, between which it can be dropped. It holds no lock of the server's. An instance is
//! used again only if its last call ran to the end and gave valid output.

mod abi;
mod check;
mod fields;
mod filter;
mod hooks;
mod imports;
mod instance;
mod master;
mod module;
mod pool;
mod requests;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

use super::{Arguments, Coprocessor};
use crate::model::{Error, Result};
use crate::runtime::threads;

/// Where the modules of one server run, and their limits.
pub struct Sandbox {
    timeout: Duration,
    memory: usize,
    threads: usize,
    runtime: OnceLock<Runtime>,
}

struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Sandbox {
    /// Starts no thread until it is used.
    pub fn new(timeout: Duration, memory: usize) -> Arc<Self> {
        let threads = threads::cores().clamp(2, 16);
        Arc::new(Self { timeout, memory, threads, runtime: OnceLock::new() })
    }

    /// Compiles and checks a module, which may take long.
    pub fn load(
        self: &Arc<Self>,
        code: &[u8],
        arguments: &Arguments,
    ) -> Result<Arc<dyn Coprocessor>> {
        let (pool, exports) = check::load(code, arguments, self)?;
        Ok(Arc::new(module::Module { sandbox: self.clone(), pool: pool.into(), exports }))
    }

    /// Runs blocking work on a thread of low priority.
    pub async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        self.runtime().ok()?.spawn_blocking(work).await.ok()
    }

    /// Runs work on a thread of low priority. Dropping the future cancels it.
    async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let task = self.runtime()?.spawn(work);
        let _abort = AbortOnDrop(task.abort_handle());
        task.await.unwrap_or_else(|error| Err(abi::fault(format!("the sandbox failed: {error}"))))
    }

    fn runtime(&self) -> Result<&Runtime> {
        if let Some(runtime) = self.runtime.get() {
            return Ok(runtime);
        }
        let runtime = Builder::new_multi_thread()
            .worker_threads(self.threads)
            .thread_name("minke-module")
            .on_thread_start(threads::lower_priority)
            // A new call goes before the next slice of a long one.
            .global_queue_interval(1)
            .enable_all()
            .build()
            .map_err(|error| Error::Unavailable(format!("modules have no threads: {error}")))?;
        if let Err(spare) = self.runtime.set(runtime) {
            spare.shutdown_background();
        }
        self.runtime()
    }
}

impl Drop for Sandbox {
    /// A runtime that is simply dropped waits for its threads, and panics in async code.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::abi::Hook;
    use super::*;

    const LOOPING: &str = r#"(module
        (memory (export "memory") 1)
        (func (export "minke_abi") (result i32) (i32.const 1))
        (func (export "call") (result i32) (loop (br 0)) unreachable))"#;

    #[tokio::test]
    async fn a_call_ends_when_its_future_is_dropped() {
        let sandbox = Sandbox::new(Duration::from_secs(5), 1 << 20);
        let (pool, _) = check::load(LOOPING.as_bytes(), &Arguments::new(), &sandbox).unwrap();
        let (begun, has_begun) = tokio::sync::oneshot::channel();
        let (running, has_ended) = tokio::sync::oneshot::channel::<()>();
        let looping = sandbox.run(async move {
            let (_running, mut instance) = (running, pool.take()?);
            instance.begin(Hook::Call, None, Vec::new());
            begun.send(()).unwrap();
            pool.advance(instance).await.map(drop)
        });
        tokio::select! {
            result = looping => panic!("the loop ended: {result:?}"),
            _ = has_begun => {}
        }
        assert!(tokio::time::timeout(Duration::from_secs(20), has_ended).await.is_ok());
    }
}
