//! A prefix in an S3 bucket.

mod hedging;
mod listing;
mod metering;
mod process;
mod profile;
mod refresh;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use hedging::Hedger;
use object_store::aws::AmazonS3;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{GetOptions, GetResult, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use parking_lot::Mutex;
use settings::Settings;

use super::calls::{THROTTLED, brief, retry, root_cause, within};
use super::file::read;
use super::{Backend, Options, UploadSession, join};
use crate::meters::s3::Bill;
use crate::model::Result;

/// The variables of the process that are set, and are not empty.
type Environment = BTreeMap<String, String>;

pub struct S3 {
    client: AmazonS3,
    prefix: String,
    /// Whether the bucket is a directory bucket of S3 Express One Zone.
    is_express: bool,
    hedger: Hedger,
    bill: Arc<Bill>,
}

impl S3 {
    pub fn open(bucket: &str, prefix: String, options: &Options) -> Result<Self> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let environment = variables.filter(|(_, value)| !value.is_empty()).collect();
        Self::new(&Settings::resolve(bucket, options, &environment)?, prefix)
    }

    fn new(settings: &Settings, prefix: String) -> Result<Self> {
        let (is_express, bill) = (settings.is_express(), Arc::new(settings.bill()));
        let client = settings.client(bill.clone())?;
        Ok(Self { client, prefix, is_express, hedger: Hedger::default(), bill })
    }

    async fn put_if_absent(&self, path: &Path, payload: PutPayload) -> io::Result<()> {
        match self.client.put_opts(path, payload, PutMode::Create.into()).await {
            // A failed condition is wrapped in this. So is 409, which says only that another
            // create was under way, and that may yet fail.
            Err(object_store::Error::AlreadyExists { source, .. })
                if source.is::<object_store::Error>() || self.client.head(path).await.is_ok() =>
            {
                Err(ErrorKind::AlreadyExists.into())
            }
            created => created.map(drop).map_err(explain),
        }
    }

    fn path(&self, name: &str) -> io::Result<Path> {
        Path::parse(join(&self.prefix, name))
            .map_err(|e| io::Error::new(ErrorKind::InvalidInput, e))
    }
}

/// The client panics on what does not fit in a header.
fn fits_header(value: &str) -> bool {
    value.chars().all(|it| it.is_ascii_graphic())
}

/// Classifies an error by S3's own code, since a missing bucket or a wrong endpoint gives the
/// status 404 too.
fn explain(error: object_store::Error) -> io::Error {
    let text = error.to_string();
    let element = |name: &str| {
        Some(text.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0)
    };
    // The client tells the status only in its message.
    let is_throttled =
        metering::THROTTLING.iter().any(|status| text.contains(&format!("status code: {status}")));
    let Some(code) = element("Code") else {
        let cause = root_cause(&error);
        return if is_throttled { io::Error::new(THROTTLED, cause) } else { cause };
    };
    let kind = match (code, &error) {
        _ if is_throttled || code == "SlowDown" => THROTTLED,
        ("NoSuchKey", _) => ErrorKind::NotFound,
        ("NoSuchBucket", _) => ErrorKind::InvalidInput,
        (_, object_store::Error::PermissionDenied { .. }) => ErrorKind::PermissionDenied,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, brief(&format!("{code}: {}", element("Message").unwrap_or_default())))
}

#[async_trait]
impl Backend for S3 {
    async fn create(&self, name: &str, payload: PutPayload) -> io::Result<()> {
        let path = self.path(name)?;
        let send = || self.put_if_absent(&path, payload.clone()).boxed();
        match self.hedger.run(payload.content_length(), send).await {
            (Err(error), true) if error.kind() == ErrorKind::AlreadyExists => {
                match read(self, name, None).await.map_err(io::Error::other)? {
                    (found, _) if found == Bytes::from(payload) => Ok(()),
                    _ => Err(error),
                }
            }
            (result, _) => result,
        }
    }

    async fn start_upload(&self, name: &str) -> io::Result<Arc<dyn UploadSession>> {
        let (client, path) = (self.client.clone(), self.path(name)?);
        let id = client.create_multipart(&path).await.map_err(explain)?;
        Ok(Arc::new(Multipart { client, path, id, parts: Mutex::default() }))
    }

    async fn get(&self, name: &str, options: GetOptions) -> io::Result<GetResult> {
        let (path, is_head) = (self.path(name)?, options.head);
        match self.client.get_opts(&path, options).await.map_err(explain) {
            // The answer to a HEAD has no body to give the reason in.
            Err(error) if is_head && error.kind() != THROTTLED => {
                let first_byte = GetOptions::new().with_range(Some(0..1));
                self.client.get_opts(&path, first_byte).await.map_err(explain)
            }
            found => found,
        }
    }

    async fn list(&self, folder: &str, after: &str) -> io::Result<Vec<String>> {
        let folder = self.path(folder)?;
        // A directory bucket keeps no order, so its listings cannot start anywhere.
        let offset = self.path(after).ok().filter(|_| !after.is_empty() && !self.is_express);
        let keys = listing::keys(&self.client, &folder, offset).await?;
        // Consoles make empty objects to stand for folders.
        let names = keys.iter().filter(|key| **key != folder);
        let names = names.filter_map(|key| key.as_ref().strip_prefix(&self.prefix));
        Ok(names.map(|name| name.trim_start_matches('/').to_owned()).collect())
    }

    async fn delete(&self, names: &[String]) -> io::Result<()> {
        let paths = names.iter().map(|name| self.path(name)).collect::<io::Result<Vec<_>>>()?;
        let mut deleted = self.client.delete_stream(stream::iter(paths).map(Ok).boxed());
        // A server may take some milliseconds for each object of a request.
        let weight = names.len() as u64 * (16 << 10);
        within(weight, async {
            while let Some(result) = deleted.next().await {
                match result.map_err(explain) {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
            Ok(())
        })
        .await
    }

    fn bill(&self) -> Option<Arc<Bill>> {
        Some(self.bill.clone())
    }
}

struct Multipart {
    client: AmazonS3,
    path: Path,
    id: String,
    parts: Mutex<BTreeMap<usize, PartId>>,
}

#[async_trait]
impl UploadSession for Multipart {
    fn overlap(&self) -> usize {
        3
    }

    fn is_repeatable(&self) -> bool {
        true
    }

    async fn put(&self, number: usize, payload: PutPayload) -> io::Result<()> {
        let size = payload.content_length() as u64;
        let put = || async {
            self.client
                .put_part(&self.path, &self.id, number, payload.clone())
                .await
                .map_err(explain)
        };
        let part = retry(size, || within(size, put())).await?;
        self.parts.lock().insert(number, part);
        Ok(())
    }

    async fn complete(&self, size: u64) -> io::Result<()> {
        retry(0, || async {
            let parts = self.parts.lock().values().cloned().collect();
            match self.client.complete_multipart(&self.path, &self.id, parts).await {
                // It may be only the answer that was lost.
                Err(_) if self.client.head(&self.path).await.is_ok_and(|it| it.size == size) => {
                    Ok(())
                }
                completed => completed.map(drop).map_err(explain),
            }
        })
        .await
    }

    async fn abort(&self) -> io::Result<()> {
        retry(0, || async {
            self.client.abort_multipart(&self.path, &self.id).await.map_err(explain)
        })
        .await
    }
}
