//! Cuts an object into parts, and sends them while the next is being written.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::PutPayload;

use super::calls::{Pending, is_permanent, retry, within};
use super::{Remote, Upload};

/// How often a step of an upload is tried, if it can be repeated. Unlike other calls it is repeated
/// after a timeout too, since its failure would waste all the work before it.
const STEP_ATTEMPTS: usize = 3;

/// An upload in several parts, which the storage has been told of.
#[async_trait]
pub trait UploadSession: Send + Sync + 'static {
    /// How many parts may be under way at once.
    fn overlap(&self) -> usize {
        1
    }
    /// Whether a part, or the completion, can be sent again after it has failed.
    fn is_repeatable(&self) -> bool {
        false
    }
    /// Sends one part. It applies its own timeout.
    async fn put(&self, number: usize, payload: PutPayload) -> io::Result<()>;
    async fn complete(&self, size: u64) -> io::Result<()>;
    async fn abort(&self) -> io::Result<()>;
}

/// S3 takes 10,000 parts, so these sizes allow an object of 140 GiB.
fn part_size(number: usize) -> usize {
    if number < 2000 { 8 << 20 } else { 16 << 20 }
}

async fn persevere<T, F: Future<Output = io::Result<T>>>(
    is_repeatable: bool,
    step: impl Fn() -> F,
) -> io::Result<T> {
    for _ in (1..STEP_ATTEMPTS).filter(|_| is_repeatable) {
        match step().await {
            Err(error) if !is_permanent(&error) => {
                tracing::warn!(%error, "a step of an upload is repeated");
            }
            done => return done,
        }
    }
    step().await
}

pub struct RemoteUpload {
    remote: Remote,
    name: String,
    /// The next part, and its length.
    filling: Vec<Bytes>,
    filled: usize,
    size: u64,
    /// `None` while the object is small enough for one request.
    parts: Option<Arc<dyn UploadSession>>,
    sent: usize,
    under_way: VecDeque<Pending<()>>,
    /// Set once the upload is finished, and after any failure, since a part is then missing.
    has_ended: bool,
}

impl RemoteUpload {
    pub fn new(remote: Remote, name: &str) -> Self {
        let (filling, filled, size, parts, sent, under_way, has_ended) = Default::default();
        Self { remote, name: name.into(), filling, filled, size, parts, sent, under_way, has_ended }
    }

    fn take_part(&mut self) -> PutPayload {
        self.filled = 0;
        self.filling.drain(..).collect()
    }

    fn send_part(&mut self) -> io::Result<()> {
        let parts = match &self.parts {
            Some(parts) => parts.clone(),
            None => self.remote.call(&self.name, |backend, name| async move {
                let start = || retry(0, || within(0, backend.start_upload(&name)));
                persevere(true, start).await
            })?,
        };
        self.parts = Some(parts.clone());
        self.wait_until_fewer_than(parts.overlap())?;
        let (number, payload) = (self.sent, self.take_part());
        let is_repeatable = parts.is_repeatable();
        let put =
            async move { persevere(is_repeatable, || parts.put(number, payload.clone())).await };
        self.under_way.push_back(self.remote.runner.spawn(put));
        self.sent += 1;
        Ok(())
    }

    fn wait_until_fewer_than(&mut self, limit: usize) -> io::Result<()> {
        while self.under_way.len() >= limit
            && let Some(oldest) = self.under_way.pop_front()
        {
            oldest.wait()?;
        }
        Ok(())
    }

    fn end(&mut self) -> io::Result<()> {
        match std::mem::replace(&mut self.has_ended, true) {
            true => Err(io::Error::other("the upload has ended")),
            false => Ok(()),
        }
    }
}

impl Upload for RemoteUpload {
    fn write(&mut self, part: Vec<u8>) -> io::Result<()> {
        self.end()?;
        self.size += part.len() as u64;
        let mut rest = Bytes::from(part);
        while !rest.is_empty() {
            if self.filled == part_size(self.sent) {
                self.send_part()?;
            }
            let piece = rest.split_to(rest.len().min(part_size(self.sent) - self.filled));
            self.filled += piece.len();
            self.filling.push(piece);
        }
        self.has_ended = false;
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        self.end()?;
        let Some(parts) = self.parts.clone() else {
            let payload = self.take_part();
            return self.remote.put(&self.name, payload);
        };
        self.send_part()?;
        self.wait_until_fewer_than(1)?;
        // Joining or syncing the parts takes time too, though far less than sending them.
        let size = self.size;
        self.remote.call("", |_, _| async move {
            let complete = || within(size / 32, parts.complete(size));
            persevere(parts.is_repeatable(), complete).await
        })?;
        self.parts = None;
        Ok(())
    }
}

impl Drop for RemoteUpload {
    fn drop(&mut self) {
        self.under_way.drain(..).for_each(Pending::cancel);
        if let Some(parts) = self.parts.take()
            && let Err(error) =
                self.remote.call("", |_, _| async move { within(0, parts.abort()).await })
        {
            let path = super::join(&self.remote.url, &self.name);
            tracing::warn!("cannot remove the unfinished upload of {path}: {error}");
        }
    }
}
