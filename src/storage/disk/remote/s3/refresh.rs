//! Renews temporary credentials in the background, so that no request waits for that or fails with it.
//!
//! Every source of credentials here keeps its own, and fetches new ones in the last five minutes
//! before they expire. If that fails, it gives an error, although the old ones are still good. So a
//! task asks the source every few seconds, and requests use the last credentials that it gave.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::super::calls::{no_answer_in, root_cause};
use super::fits_header;
use crate::runtime;
use crate::runtime::time::{sleep, timeout};

const ASK_EVERY: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const SLOWEST_SOURCE: Duration = Duration::from_secs(30);

/// The last credentials, or why there have been none. `None` until the source has answered.
type Latest = Option<Result<Arc<AwsCredential>, String>>;

#[derive(Debug)]
pub struct Refreshed {
    latest: watch::Receiver<Latest>,
    /// The first request starts it, since opening a root contacts no server.
    unstarted: Mutex<Option<Refresher>>,
}

impl Refreshed {
    /// `origin` names the source in messages.
    pub fn new(source: AwsCredentialProvider, origin: String) -> Self {
        let (sender, latest) = watch::channel(None);
        Self { latest, unstarted: Some(Refresher { source, origin, latest: sender }).into() }
    }
}

#[async_trait]
impl CredentialProvider for Refreshed {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        if let Some(refresher) = self.unstarted.lock().take() {
            runtime::spawn(refresher.run());
        }
        let mut latest = self.latest.clone();
        let latest = latest.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        latest
            .unwrap_or_else(|| Err("credentials are no longer renewed".into()))
            .map_err(|cause| object_store::Error::Generic { store: "S3", source: cause.into() })
    }
}

#[derive(Debug)]
struct Refresher {
    source: AwsCredentialProvider,
    origin: String,
    latest: watch::Sender<Latest>,
}

impl Refresher {
    async fn run(self) {
        let mut was_failing = false;
        while !self.latest.is_closed() {
            let fetched = self.fetch().await;
            let fetched = fetched.map_err(|e| format!("no credentials from {}: {e}", self.origin));
            let (is_failing, has_some) =
                (fetched.is_err(), matches!(*self.latest.borrow(), Some(Ok(_))));
            match fetched {
                Err(_) if has_some && was_failing => {}
                Err(cause) if has_some => tracing::warn!("{cause}; the last ones stay in use"),
                fetched => drop(self.latest.send_replace(Some(fetched))),
            }
            was_failing = is_failing;
            sleep(if is_failing { RETRY_AFTER } else { ASK_EVERY }).await;
        }
    }

    async fn fetch(&self) -> io::Result<Arc<AwsCredential>> {
        let answer = timeout(SLOWEST_SOURCE, self.source.get_credential()).await;
        let found = answer.map_err(|_| no_answer_in(SLOWEST_SOURCE))?;
        let found = found.map_err(|error| root_cause(&error))?;
        if !fits_header(&found.key_id) || !found.token.as_deref().is_none_or(fits_header) {
            return Err(io::Error::other("they have a space or an unprintable character"));
        }
        Ok(found)
    }
}
