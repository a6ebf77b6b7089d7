//! Reads files: finds their blocks, and streams a range of them piece by piece.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use hdfs_native::ClientBuilder;
use object_store::{GetOptions, GetResult, GetResultPayload, ObjectMeta};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::OnceCell;

use super::block_reader::{BlockReader, PIECE};
use super::client::Client;
use super::messages::{GetBlockLocations, GetBlockLocationsResponse, LocatedBlock};
use super::name_nodes::is_exception;
use crate::runtime::time::Instant;
use crate::storage::disk::remote::calls::root_cause;

/// How long the blocks of a file are remembered. That spares the name node most of a busy reader's
/// calls, and still shows soon when a repair has replaced the file.
const KEEP_LAYOUT: Duration = Duration::from_secs(2);
const MOST_LAYOUTS: usize = 1024;

type Pieces = BoxStream<'static, io::Result<Bytes>>;

/// Where the bytes of a file are.
struct Layout {
    size: u64,
    blocks: Vec<LocatedBlock>,
    is_erasure_coded: bool,
    found_at: Instant,
}

pub struct Reader {
    client: Arc<Client>,
    blocks: BlockReader,
    layouts: Cache<String, Arc<Layout>>,
    /// The client for erasure-coded files, which is made when the first is read.
    decoder: Mutex<Arc<OnceCell<hdfs_native::Client>>>,
}

impl Reader {
    pub fn new(client: Arc<Client>) -> Arc<Self> {
        let blocks = BlockReader::new(client.clone());
        Arc::new(Self {
            client,
            blocks,
            layouts: Cache::new(MOST_LAYOUTS),
            decoder: Mutex::default(),
        })
    }

    /// This may wait for ever, so the caller must apply a timeout.
    pub async fn get(self: &Arc<Self>, path: &str, options: GetOptions) -> io::Result<GetResult> {
        let is_current = |it: &Arc<Layout>| it.found_at.elapsed() < KEEP_LAYOUT;
        // Only store files are read in ranges. Whether any other file exists must be up to date.
        let layout = match options.range.as_ref().map(|_| self.layouts.get(path).filter(is_current))
        {
            Some(Some(known)) => known,
            Some(None) => {
                let layout = self.locate(path).await?;
                self.layouts.insert(path.into(), layout.clone());
                layout
            }
            None => self.locate(path).await?,
        };
        let size = layout.size;
        let range = match &options.range {
            _ if options.head => 0..0,
            Some(range) => range.as_range(size).map_err(io::Error::other)?,
            None => 0..size,
        };
        let pieces = match layout.is_erasure_coded && !range.is_empty() {
            true => self.erasure_coded(path, range.clone()).await.map_err(|it| root_cause(&it))?,
            false => self.pieces(path, layout, range.clone()),
        };
        let failure =
            |error: io::Error| object_store::Error::Generic { store: "HDFS", source: error.into() };
        Ok(GetResult {
            payload: GetResultPayload::Stream(pieces.map_err(failure).boxed()),
            meta: ObjectMeta {
                location: path.into(),
                last_modified: Default::default(),
                size,
                e_tag: None,
                version: None,
            },
            range,
            attributes: Default::default(),
            extensions: Default::default(),
        })
    }

    /// Reads the start of a file that may be open. The name node does not know how long that is.
    pub async fn read_start(self: &Arc<Self>, path: &str, len: u64) -> io::Result<Vec<u8>> {
        let pieces = self.pieces(path, self.locate(path).await?, 0..len);
        pieces.map_ok(Vec::from).try_concat().await
    }

    pub fn reconnect(&self) {
        *self.decoder.lock() = Arc::default();
    }

    pub fn forget(&self, path: &str) {
        self.layouts.remove(path);
    }

    async fn locate(&self, path: &str) -> io::Result<Arc<Layout>> {
        let request = GetBlockLocations { src: path.into(), offset: 0, length: i64::MAX as u64 };
        let found = match self.client.name_nodes.call("getBlockLocations", request).await {
            Err(error) if is_exception(&error, "FileNotFoundException") => None,
            response => response.map(|it: GetBlockLocationsResponse| it.locations)?,
        };
        let found = found.ok_or(ErrorKind::NotFound)?;
        if found.encryption.is_some() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is in an encryption zone"));
        }
        // The length leaves out a last block that no data node has reported as ended. A name node
        // with `dfs.namenode.file.close.num-committed-allowed` closes a file even so.
        let (mut blocks, mut size) = (found.blocks, found.file_length);
        if let Some(last) = found.last_block {
            size = size.max(last.offset.saturating_add(last.block.num_bytes));
            blocks.retain(|block| block.offset < last.offset);
            blocks.push(last);
        }
        let is_erasure_coded = found.erasure_coding.is_some();
        Ok(Arc::new(Layout { size, blocks, is_erasure_coded, found_at: Instant::now() }))
    }

    fn pieces(self: &Arc<Self>, path: &str, layout: Arc<Layout>, range: Range<u64>) -> Pieces {
        let state = (self.clone(), path.to_owned(), layout, range);
        let next =
            async |(this, path, layout, mut rest): (Arc<Self>, String, Arc<Layout>, Range<u64>)| {
                if rest.is_empty() {
                    return Ok(None);
                }
                // The blocks may have moved.
                let piece =
                    this.first_piece(&layout, &rest).await.inspect_err(|_| this.forget(&path))?;
                rest.start += piece.len() as u64;
                Ok(Some((piece.into(), (this, path, layout, rest))))
            };
        stream::try_unfold(state, next).boxed()
    }

    async fn first_piece(&self, layout: &Layout, range: &Range<u64>) -> io::Result<Vec<u8>> {
        let begun = layout.blocks.partition_point(|block| block.offset <= range.start);
        let block = layout.blocks[..begun].last().ok_or(ErrorKind::UnexpectedEof)?;
        let block_end = layout.blocks.get(begun).map_or(u64::MAX, |next| next.offset);
        let end = range.end.min(block_end).min(range.start + PIECE);
        self.blocks.read(block, range.start - block.offset..end - block.offset).await
    }

    async fn new_decoder(&self) -> hdfs_native::Result<hdfs_native::Client> {
        let settings = &self.client.settings;
        let address = match &settings.name_nodes[..] {
            [only] => only,
            _ => &settings.authority,
        };
        let builder = ClientBuilder::new().with_url(format!("hdfs://{address}"));
        let builder = settings.user.iter().fold(builder, ClientBuilder::with_user);
        builder.with_config(settings.hadoop.iter()).build_async().await
    }

    /// Minke writes no erasure-coded file, but release 0.2.0 did, and `distcp` may.
    async fn erasure_coded(&self, path: &str, range: Range<u64>) -> hdfs_native::Result<Pieces> {
        let decoder = self.decoder.lock().clone();
        let client = decoder.get_or_try_init(|| self.new_decoder()).await?;
        let (file, len) = (client.read(path).await?, range.end - range.start);
        if (file.file_length() as u64) < range.end {
            return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
        }
        let pieces = file.read_range_stream(range.start as usize, len as usize);
        Ok(pieces.map_err(|error| root_cause(&error)).boxed())
    }
}
