//! A prefix in an S3 bucket.

mod settings;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{GetOptions, GetResult, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use parking_lot::Mutex;

use super::calls::{brief, retry, root_cause, within};
use super::{Backend, Options, UploadSession, join};
use crate::model::Result;

pub struct S3 {
    client: AmazonS3,
    prefix: String,
}

impl S3 {
    pub fn open(bucket: &str, prefix: String, options: &Options) -> Result<Self> {
        Ok(Self { client: settings::client(bucket, options)?, prefix })
    }

    fn path(&self, name: &str) -> io::Result<Path> {
        Path::parse(join(&self.prefix, name))
            .map_err(|e| io::Error::new(ErrorKind::InvalidInput, e))
    }
}

/// Classifies an error by S3's own code, since a missing bucket or a wrong endpoint gives the
/// status 404 too.
fn explain(error: object_store::Error) -> io::Error {
    let text = error.to_string();
    let element = |name: &str| {
        Some(text.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0)
    };
    let Some(code) = element("Code") else { return root_cause(&error) };
    let kind = match (code, &error) {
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
        match self.client.put_opts(&path, payload, PutMode::Create.into()).await {
            // A failed condition is wrapped in this. So is 409, which says only that another
            // create was under way, and that may yet fail.
            Err(object_store::Error::AlreadyExists { source, .. })
                if source.is::<object_store::Error>() || self.client.head(&path).await.is_ok() =>
            {
                Err(ErrorKind::AlreadyExists.into())
            }
            created => created.map(drop).map_err(explain),
        }
    }

    async fn start_upload(&self, name: &str) -> io::Result<Arc<dyn UploadSession>> {
        let (client, path) = (self.client.clone(), self.path(name)?);
        let id = client.create_multipart(&path).await.map_err(explain)?;
        Ok(Arc::new(Multipart { client, path, id, parts: Mutex::default() }))
    }

    async fn get(&self, name: &str, options: GetOptions) -> io::Result<GetResult> {
        let (path, is_head) = (self.path(name)?, options.head);
        match self.client.get_opts(&path, options).await {
            // The answer to a HEAD has no body to give the reason in.
            Err(_) if is_head => {
                self.client.get_opts(&path, GetOptions::new().with_range(Some(0..1))).await
            }
            found => found,
        }
        .map_err(explain)
    }

    async fn list(&self, folder: &str, after: &str) -> io::Result<Vec<String>> {
        let folder = self.path(folder)?;
        let objects = match self.path(after) {
            Ok(offset) if !after.is_empty() => self.client.list_with_offset(Some(&folder), &offset),
            _ => self.client.list(Some(&folder)),
        };
        let (mut objects, mut names) = (objects.map_err(explain), Vec::new());
        while let Some(object) = within(0, objects.try_next()).await? {
            let name = object.location.as_ref().strip_prefix(&self.prefix);
            // Consoles make empty objects to stand for folders.
            let name = name.filter(|_| object.location != folder);
            names.extend(name.map(|it| it.trim_start_matches('/').to_owned()));
        }
        Ok(names)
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
