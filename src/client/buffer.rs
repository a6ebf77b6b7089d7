//! Gathers writes into batches. One batch is under way at a time, so writes keep their order.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};

use super::Table;
use super::connection::lock;
use crate::model::{Error, Escaped, Mutation};
use crate::runtime::{self, time};

/// Memory that a buffered write takes beyond its own bytes.
const WRITE_OVERHEAD: usize = 128;

/// When a [`WriteBuffer`] sends what it holds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BufferOptions {
    /// On reaching this many bytes. 2 MiB by default. Writers wait while it holds twice that.
    pub size: usize,
    /// When its oldest write has waited this long. 1 s by default.
    pub max_delay: Duration,
}

impl Default for BufferOptions {
    fn default() -> Self {
        Self { size: 2 << 20, max_delay: Duration::from_secs(1) }
    }
}

impl BufferOptions {
    /// Sets the size at which a batch is sent.
    pub fn size(self, size: usize) -> Self {
        Self { size, ..self }
    }

    /// Sets the longest wait before a write is sent.
    pub fn max_delay(self, max_delay: Duration) -> Self {
        Self { max_delay, ..self }
    }
}

/// Buffered writes that failed, each with its error. There is at least one.
#[derive(Debug)]
pub struct FailedWrites(pub Vec<(Mutation, Error)>);

impl fmt::Display for FailedWrites {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} buffered write(s) failed", self.0.len())?;
        self.0.first().map_or(Ok(()), |(mutation, error)| {
            write!(out, "; the first, to row '{}': {error}", Escaped(mutation.row()))
        })
    }
}

impl std::error::Error for FailedWrites {}

/// Sends writes in batches, by size and by time. Once [`flush`](Self::flush) or
/// [`close`](Self::close) returns, each earlier write is either applied or has been handed back as
/// failed. Give each task a buffer of its own.
///
/// Each failure is handed to the next call, once. A buffer that is dropped unclosed still sends
/// what it holds; failures that no call can then take, and writes cut off by the end of the
/// runtime, are reported on standard error.
#[must_use = "close the buffer to learn whether its writes succeeded"]
pub struct WriteBuffer {
    commands: mpsc::UnboundedSender<Command>,
    shared: Arc<Shared>,
}

enum Command {
    Write(Mutation),
    Flush(oneshot::Sender<()>),
}

struct Shared {
    table: Table,
    size: usize,
    /// A permit per byte that may be buffered or under way.
    room: Semaphore,
    failed: Mutex<Vec<(Mutation, Error)>>,
}

impl Shared {
    fn cost(&self, mutation: &Mutation) -> usize {
        (mutation.size() + WRITE_OVERHEAD).min(self.size)
    }

    fn take_failures(&self) -> Result<(), FailedWrites> {
        let failed = std::mem::take(&mut *lock(&self.failed));
        if failed.is_empty() { Ok(()) } else { Err(FailedWrites(failed)) }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let table = self.table.name();
        if let Err(failed) = self.take_failures() {
            eprintln!("minke: an unclosed write buffer of table '{table}': {failed}");
        }
    }
}

impl WriteBuffer {
    pub(super) fn start(table: Table, options: BufferOptions) -> Self {
        let size = options.size.clamp(1, 1 << 28);
        let shared = Arc::new(Shared {
            table,
            size,
            room: Semaphore::new(2 * size),
            failed: Mutex::default(),
        });
        let (commands, inbox) = mpsc::unbounded_channel();
        let worker = Worker { shared: shared.clone(), inbox, batch: Vec::new(), flush: None };
        runtime::spawn(worker.run(options.max_delay));
        Self { commands, shared }
    }

    /// Buffers a write, waiting if the buffer is full. An error is about earlier writes: this one
    /// is buffered all the same.
    pub async fn write(&mut self, mutation: impl Into<Mutation>) -> Result<(), FailedWrites> {
        let mutation = mutation.into();
        if let Ok(permits) = self.shared.room.acquire_many(self.shared.cost(&mutation) as u32).await
        {
            permits.forget();
        }
        if let Err(mpsc::error::SendError(Command::Write(mutation))) =
            self.commands.send(Command::Write(mutation))
        {
            lock(&self.shared.failed).push((mutation, Error::Unavailable(RUNTIME_GONE.into())));
        }
        self.shared.take_failures()
    }

    /// Sends everything buffered so far, and waits for the results.
    pub async fn flush(&mut self) -> Result<(), FailedWrites> {
        let (done, flushed) = oneshot::channel();
        // If the worker is gone, it has listed what it held as failed.
        let _ = self.commands.send(Command::Flush(done));
        let _ = flushed.await;
        self.shared.take_failures()
    }

    /// Flushes for the last time.
    pub async fn close(mut self) -> Result<(), FailedWrites> {
        self.flush().await
    }
}

const RUNTIME_GONE: &str = "the runtime that the write buffer was made on has shut down";

struct Worker {
    shared: Arc<Shared>,
    inbox: mpsc::UnboundedReceiver<Command>,
    batch: Vec<Mutation>,
    /// The flush that is waiting. It is kept here so that, if the runtime ends, its caller wakes
    /// only after the lost writes have been listed.
    flush: Option<oneshot::Sender<()>>,
}

impl Worker {
    async fn run(mut self, max_delay: Duration) {
        while let Some(first) = self.inbox.recv().await {
            let mut overdue = std::pin::pin!(time::sleep(max_delay));
            let (mut next, mut bytes) = (Some(first), 0);
            while let Some(command) = next {
                match command {
                    Command::Write(mutation) => {
                        bytes += self.shared.cost(&mutation);
                        self.batch.push(mutation);
                    }
                    Command::Flush(done) => self.flush = Some(done),
                }
                if self.flush.is_some() || bytes >= self.shared.size {
                    break;
                }
                next = tokio::select! {
                    biased;
                    command = self.inbox.recv() => command,
                    () = &mut overdue => None,
                };
            }

            let results = self.shared.table.batch(self.batch.clone()).await;
            let failed = self.batch.drain(..).zip(results);
            lock(&self.shared.failed)
                .extend(failed.filter_map(|(mutation, result)| Some((mutation, result.err()?))));
            self.shared.room.add_permits(bytes);
            if let Some(done) = self.flush.take() {
                let _ = done.send(());
            }
        }
    }
}

impl Drop for Worker {
    /// Lists the unsent writes as failed. There are some only if the runtime ends first.
    fn drop(&mut self) {
        // Locked first, so that no caller who finds the worker gone sees an empty list.
        let mut failed = lock(&self.shared.failed);
        self.shared.room.close();
        self.inbox.close();
        while let Ok(command) = self.inbox.try_recv() {
            if let Command::Write(mutation) = command {
                self.batch.push(mutation);
            }
        }
        let error = Error::OutcomeUnknown(RUNTIME_GONE.into());
        failed.extend(self.batch.drain(..).map(|lost| (lost, error.clone())));
    }
}
