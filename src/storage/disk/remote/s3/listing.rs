//! Lists a prefix, however slowly S3 answers.
//!
//! A versioned bucket keeps a *delete marker* for each deleted object, and a listing has to pass
//! them. It then gives empty pages, or takes minutes over one, and starting again would take as
//! long. So a page has no short timeout. Other requests tell a slow page from a silent server.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::time::Duration;

use futures::TryFutureExt;
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListResult, PaginatedListStore};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore};

use super::super::calls::{SMALL_CALL, no_answer_in, retry};
use super::explain;
use crate::runtime::time::{sleep, timeout};

/// How often the server is probed while a page takes its time.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
const SLOWEST_PAGE: Duration = Duration::from_secs(600);

/// The keys below `folder`, in any order. They start after `offset`, if that is given.
pub async fn keys(client: &AmazonS3, folder: &Path, offset: Option<Path>) -> io::Result<Vec<Path>> {
    let prefix = (!folder.as_ref().is_empty()).then(|| format!("{folder}/"));
    let options = PaginatedListOptions { offset: offset.map(String::from), ..Default::default() };
    let (mut listing, mut keys) = (Listing { client, prefix, options }, Vec::new());
    // The caller repeats a listing that fails at once, but not one that has come a long way.
    let mut page = listing.page().await?;
    loop {
        keys.extend(page.result.objects.into_iter().map(|object| object.location));
        match page.page_token.filter(|token| !token.is_empty()) {
            None => return Ok(keys),
            token if token == listing.options.page_token => {
                return Err(io::Error::other("the listing does not advance"));
            }
            token => listing.options.page_token = token,
        }
        page = retry(0, || listing.page()).await?;
    }
}

struct Listing<'a> {
    client: &'a AmazonS3,
    prefix: Option<String>,
    options: PaginatedListOptions,
}

impl Listing<'_> {
    async fn page(&self) -> io::Result<PaginatedListResult> {
        tokio::select! {
            page = self.request() => page,
            page = self.request_again() => Ok(page),
            Err(error) = self.probe() => Err(error),
            () = sleep(SLOWEST_PAGE) => Err(no_answer_in(SLOWEST_PAGE)),
        }
    }

    async fn request(&self) -> io::Result<PaginatedListResult> {
        let page = self.client.list_paginated(self.prefix.as_deref(), self.options.clone());
        page.await.map_err(explain)
    }

    /// Asks for the page ever more patiently, in case only the first request's connection is dead.
    async fn request_again(&self) -> PaginatedListResult {
        let mut patience = SMALL_CALL;
        sleep(patience).await;
        tracing::warn!(
            "S3 is slow to list {}; if the bucket is versioned, it needs a lifecycle rule that \
             removes old versions and delete markers",
            self.prefix.as_deref().unwrap_or("the bucket")
        );
        loop {
            tokio::select! {
                Ok(page) = self.request() => return page,
                () = sleep(patience) => patience *= 2,
            }
        }
    }

    /// Returns once the server does not answer a small read.
    async fn probe(&self) -> io::Result<Infallible> {
        let key = Path::from(format!("{}probe", self.prefix.as_deref().unwrap_or_default()));
        let read = || self.client.get_opts(&key, GetOptions::new()).map_err(explain);
        loop {
            sleep(PROBE_INTERVAL).await;
            let answer = timeout(SMALL_CALL - PROBE_INTERVAL, retry(0, read)).await;
            match answer.map_err(|_| no_answer_in(SMALL_CALL))? {
                Err(error) if error.kind() == ErrorKind::Other => return Err(error),
                _ => {}
            }
        }
    }
}
