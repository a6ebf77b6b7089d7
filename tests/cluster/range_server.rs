//! Stands in front of an S3 server, answers requests for ranges of objects from memory, and passes
//! on all others. MinIO spends several times as much CPU on such a request as a node does, so on a
//! shared machine it would be what a benchmark measures.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use minke::storage::disk::{Disk, Remote};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

#[derive(Deserialize)]
pub struct Settings {
    /// The S3 server's address.
    target: String,
    bucket: String,
    /// How to read from the bucket, as in `[cluster.storage]`.
    options: BTreeMap<String, String>,
    /// This is added to each request for a range.
    delay_ms: u64,
}

pub struct RangeServer {
    settings: Settings,
    bucket: Remote,
    /// By the paths of their URLs.
    objects: Mutex<HashMap<String, Bytes>>,
    answered: AtomicU64,
}

/// The path and the range, if this is a request for one. An HTTP client waits for each answer, so a
/// request starts a chunk.
fn range_request(chunk: &[u8]) -> Option<(&str, RangeInclusive<usize>)> {
    let (path, rest) = str::from_utf8(chunk.strip_prefix(b"GET ")?).ok()?.split_once(' ')?;
    let (first, last) = rest.split_once("\nrange: bytes=")?.1.lines().next()?.split_once('-')?;
    Some((path, first.parse().ok()?..=last.parse().ok()?))
}

impl RangeServer {
    /// Also gives its address.
    pub async fn start(settings: Settings) -> Result<(String, Arc<Self>)> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?.to_string();
        let bucket = Remote::open(&format!("s3://{}", settings.bucket), &settings.options)?;
        let (objects, answered) = Default::default();
        let server = Arc::new(Self { settings, bucket, objects, answered });
        let accepting = server.clone();
        tokio::spawn(async move {
            while let Ok((caller, _)) = listener.accept().await {
                tokio::spawn(accepting.clone().serve(caller));
            }
        });
        Ok((address, server))
    }

    pub fn answered(&self) -> u64 {
        self.answered.load(Ordering::Relaxed)
    }

    async fn serve(self: Arc<Self>, mut caller: TcpStream) -> Result<()> {
        let mut target = TcpStream::connect(&self.settings.target).await?;
        caller.set_nodelay(true)?;
        target.set_nodelay(true)?;
        let (mut request, mut answer) = (vec![0; 64 << 10], vec![0; 64 << 10]);
        loop {
            tokio::select! {
                read = caller.read(&mut request) => match &request[..read?] {
                    [] => return Ok(()),
                    chunk => match range_request(chunk) {
                        Some((path, range)) => self.answer(path, range, &mut caller).await?,
                        None => target.write_all(chunk).await?,
                    },
                },
                read = target.read(&mut answer) => match &answer[..read?] {
                    [] => return Ok(()),
                    chunk => caller.write_all(chunk).await?,
                },
            }
        }
    }

    async fn answer(
        &self,
        path: &str,
        range: RangeInclusive<usize>,
        to: &mut TcpStream,
    ) -> Result<()> {
        let object = self.object(path).await?;
        let (first, last, size) = (range.start(), range.end(), object.len());
        let body = object.get(range.clone()).context("the range is past the object's end")?;
        let head = format!(
            "HTTP/1.1 206 Partial Content\r\netag: x\r\nlast-modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
             content-range: bytes {first}-{last}/{size}\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        tokio::time::sleep(Duration::from_millis(self.settings.delay_ms)).await;
        self.answered.fetch_add(1, Ordering::Relaxed);
        Ok(to.write_all_buf(&mut Buf::chain(head.as_bytes(), body)).await?)
    }

    async fn object(&self, path: &str) -> Result<Bytes> {
        let mut objects = self.objects.lock().await;
        if !objects.contains_key(path) {
            let name = path.splitn(3, '/').nth(2).context("the path names no object")?.to_owned();
            let bucket = self.bucket.clone();
            let bytes = tokio::task::spawn_blocking(move || bucket.get(&name)).await??;
            objects.insert(path.into(), bytes.into());
        }
        Ok(objects[path].clone())
    }
}
