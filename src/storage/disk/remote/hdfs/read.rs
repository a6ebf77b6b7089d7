//! Reads a file, once the name node can say where all of it is.
//!
//! With `dfs.namenode.file.close.num-committed-allowed`, a file can be closed before any data node
//! has reported its last block. Until one has, the file's status counts that block and its list of
//! blocks does not. `hdfs-native-object-store` then panics, and the list alone would cut it short.

use std::io::{self, ErrorKind};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use hdfs_native::{Client, HdfsError};
use object_store::{GetOptions, GetResult, GetResultPayload, ObjectMeta};

use super::explain;
use crate::runtime::time::{Instant, sleep};

/// This may wait for ever, so the caller must apply a timeout.
pub async fn get(client: &Client, path: &str, options: GetOptions) -> io::Result<GetResult> {
    let start = Instant::now();
    let (size, range, chunks) = loop {
        let size = size_of_file(client, path).await?;
        if options.head {
            break (size, 0..0, stream::empty().boxed());
        }
        let range = options.range.as_ref().map_or(Ok(0..size), |range| range.as_range(size));
        let range = range.map_err(io::Error::other)?;
        let reader = client.read(path).await.map_err(explain)?;
        if reader.file_length() as u64 == size {
            let (offset, len) = (range.start as usize, (range.end - range.start) as usize);
            break (size, range, reader.read_range_stream(offset, len).boxed());
        }
        sleep(Duration::from_millis(2) + start.elapsed() / 4).await;
    };
    let failure =
        |error| object_store::Error::Generic { store: "HDFS", source: explain(error).into() };
    Ok(GetResult {
        payload: GetResultPayload::Stream(chunks.map_err(failure).boxed()),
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

async fn size_of_file(client: &Client, path: &str) -> io::Result<u64> {
    match client.get_file_info(path).await {
        Ok(status) if !status.isdir => Ok(status.length as u64),
        Ok(_) | Err(HdfsError::FileNotFound(_)) => Err(ErrorKind::NotFound.into()),
        Err(error) => Err(explain(error)),
    }
}
