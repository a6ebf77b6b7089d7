//! Runs asynchronous calls for blocking callers, within deadlines and with a few quick retries.

use std::io::{self, ErrorKind};
use std::sync::mpsc;
use std::time::Duration;

use tokio::runtime::{Handle, Runtime};
use tokio::task::AbortHandle;

use crate::runtime::time;
use crate::runtime::time::Instant;

pub const SMALL_CALL: Duration = Duration::from_secs(5);
const SLOWEST_BYTES_PER_SECOND: u64 = 1 << 20;
/// The pause before each retry. The first is for a pooled connection that had gone stale.
const PAUSES_MS: [u64; 3] = [0, 20, 100];
/// The kind of error with which storage asks for fewer requests, as S3 does with `SlowDown`.
pub const THROTTLED: ErrorKind = ErrorKind::ResourceBusy;
/// The pause before each retry of a call that is throttled.
const BACKOFF_MS: [u64; 6] = [100, 200, 400, 800, 1000, 1000];

pub struct Runner {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Runner {
    pub fn start() -> io::Result<Self> {
        // With two threads, signing a part of an upload does not hold up the log.
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(2).thread_name("minke-storage").enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        call: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> Pending<T> {
        let (sender, result) = mpsc::sync_channel(1);
        #[expect(clippy::disallowed_methods, reason = "a simulation replaces this whole back end")]
        let task = self.handle.spawn(async move { drop(sender.send(call.await)) });
        Pending { result, task: task.abort_handle() }
    }
}

impl Drop for Runner {
    /// Dropping a runtime waits for its threads, which panics on the thread of another runtime.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

pub struct Pending<T> {
    result: mpsc::Receiver<io::Result<T>>,
    task: AbortHandle,
}

impl<T> Pending<T> {
    /// Blocks until the call is done. Unlike Tokio's `block_on`, this works on any thread.
    pub fn wait(self) -> io::Result<T> {
        self.result.recv().map_err(|_| io::Error::other("the storage client failed"))?
    }

    /// Returns once the call has stopped.
    pub fn cancel(self) {
        self.task.abort();
        drop(self.wait());
    }
}

fn allowance(bytes: u64) -> Duration {
    SMALL_CALL + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND)
}

/// Runs a call with a timeout that allows for moving this many bytes.
pub async fn within<T>(bytes: u64, call: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let time = allowance(bytes);
    time::timeout(time, call).await.map_err(|_| no_answer_in(time))?
}

pub fn no_answer_in(time: Duration) -> io::Error {
    io::Error::new(ErrorKind::TimedOut, format!("no answer in {} s", time.as_secs()))
}

/// Whether the same call would fail again.
pub fn is_permanent(error: &io::Error) -> bool {
    use ErrorKind::{AlreadyExists, InvalidInput, NotFound, PermissionDenied};
    matches!(error.kind(), AlreadyExists | InvalidInput | NotFound | PermissionDenied)
}

pub struct Attempts {
    failures: usize,
    throttlings: usize,
    started: Instant,
    allowance: Duration,
}

impl Attempts {
    pub fn new(bytes: u64) -> Self {
        Self { failures: 0, throttlings: 0, started: Instant::now(), allowance: allowance(bytes) }
    }

    pub fn have_failed(&self) -> bool {
        self.failures + self.throttlings > 0
    }

    /// Gives the error back, unless another attempt is worth making.
    pub async fn pause_after(&mut self, error: io::Error) -> io::Result<()> {
        time::sleep(self.next_pause(&error).ok_or(error)?).await;
        Ok(())
    }

    fn next_pause(&mut self, error: &io::Error) -> Option<Duration> {
        let (pauses, count, window) = match error.kind() {
            THROTTLED => (&BACKOFF_MS[..], &mut self.throttlings, self.allowance),
            _ => (&PAUSES_MS[..], &mut self.failures, self.allowance / 5),
        };
        let may_retry = !is_permanent(error) && self.started.elapsed() < window;
        let pause = pauses.get(*count).filter(|_| may_retry)?;
        *count += 1;
        Some(time::jittered(Duration::from_millis(*pause)))
    }
}

pub async fn retry<T, F: Future<Output = io::Result<T>>>(
    bytes: u64,
    call: impl Fn() -> F,
) -> io::Result<T> {
    let mut attempts = Attempts::new(bytes);
    loop {
        match call().await {
            Err(error) => attempts.pause_after(error).await?,
            done => return done,
        }
    }
}

/// The first line of the innermost error. The outer ones repeat it, with URLs and retry counts.
pub fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> io::Error {
    while let Some(source) = error.source() {
        error = source;
    }
    io::Error::other(brief(&error.to_string()))
}

pub fn brief(text: &str) -> String {
    text.lines()
        .next()
        .unwrap_or_default()
        .chars()
        .filter(|it| !it.is_control())
        .take(240)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttled_call_backs_off_with_jitter_and_gives_up() {
        let pauses = || {
            let mut attempts = Attempts::new(1 << 40);
            Vec::from_iter(std::iter::from_fn(|| attempts.next_pause(&THROTTLED.into())))
        };
        let first = pauses();
        assert_eq!(first.len(), BACKOFF_MS.len());
        assert!(first[0] >= Duration::from_millis(50) && first[3] >= 4 * first[0], "{first:?}");
        assert_ne!(first, pauses());
    }
}
