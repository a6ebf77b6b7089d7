//! The few calls of ZooKeeper that HBase's clients make, for a server that has no ZooKeeper.
//! A watch is accepted and never fires: the znodes that clients watch never change.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::znodes::{TABLES_ZNODE, Znodes};
use crate::rpc::drain::Drain;
use crate::rpc::socket::Socket;
use crate::runtime::net::Reader;
use crate::runtime::random;
use crate::runtime::time::timeout;

const MOST_REQUEST: u32 = 16 << 10;
const OPENING_TIME: Duration = Duration::from_secs(10);
/// The least and the greatest timeout of a session. A client pings within it.
const SESSION_TIMEOUT_MS: (i32, i32) = (4_000, 120_000);

const EXISTS: i32 = 3;
const GET_DATA: i32 = 4;
const GET_CHILDREN: i32 = 8;
const SYNC: i32 = 9;
const GET_CHILDREN_AND_STAT: i32 = 12;
const CLOSE: i32 = -11;
/// The calls that are only acknowledged: a ping, credentials, and two forms of setting watches.
const ACKNOWLEDGED: [i32; 4] = [11, 100, 101, 105];

const UNIMPLEMENTED: i32 = -6;
const NO_NODE: i32 = -101;

/// The full path and the content of each leaf.
struct Tree(Vec<(String, Bytes)>);

pub async fn serve(mut socket: Socket, znodes: &Znodes, drain: &Drain) -> io::Result<()> {
    let mut guard = drain.guard();
    let (mut tree, mut tree_version) = (Tree(Vec::new()), None);
    let (mut time_limit, mut is_open) = (OPENING_TIME, false);
    loop {
        let request = tokio::select! {
            biased;
            () = guard.draining() => return Ok(()),
            request = timeout(time_limit, receive(&mut socket.reader)) => request??,
        };
        let version = znodes.catalog.load().version;
        if tree_version.replace(version) != Some(version) {
            tree = Tree::of(znodes);
        }
        let answered = if is_open { tree.answer(&request) } else { open(&request) };
        let (response, next) =
            answered.ok_or_else(|| io::Error::other("a request to ZooKeeper is malformed"))?;
        let frame = [&(response.len() as u32).to_be_bytes(), &response[..]].concat();
        timeout(time_limit, socket.writer.write_all(&frame)).await??;
        timeout(time_limit, socket.writer.flush()).await??;
        match next {
            Next::Open(session_timeout) => (time_limit, is_open) = (session_timeout, true),
            Next::GoOn => {}
            Next::Close => return Ok(()),
        }
    }
}

async fn receive(socket: &mut Reader) -> io::Result<Vec<u8>> {
    let length = socket.read_u32().await?;
    if length > MOST_REQUEST {
        return Err(io::Error::other("a request to ZooKeeper is too large"));
    }
    let mut request = vec![0; length as usize];
    socket.read_exact(&mut request).await.map(|_| request)
}

enum Next {
    Open(Duration),
    GoOn,
    Close,
}

fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_i32().ok()?.max(0);
    input.split_off(..length as usize)
}

fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_u32(bytes.len() as u32);
    out.put_slice(bytes);
}

/// Answers the request for a session. A session holds nothing, so any can be resumed.
fn open(mut request: &[u8]) -> Option<(Vec<u8>, Next)> {
    let (version, _last_change) = (request.try_get_i32().ok()?, request.try_get_i64().ok()?);
    let session_timeout =
        request.try_get_i32().ok()?.clamp(SESSION_TIMEOUT_MS.0, SESSION_TIMEOUT_MS.1);
    let session = request.try_get_i64().ok()?;
    take_bytes(&mut request).filter(|_| version == 0)?;
    let mut out = Vec::new();
    out.put_i32(version);
    out.put_i32(session_timeout);
    out.put_i64(if session == 0 { random::rng().i64(1..) } else { session });
    put_bytes(&mut out, &[0; 16]);
    // A client that asks is told that the server is not read-only, or most would leave.
    out.put_bytes(0, request.len().min(1));
    Some((out, Next::Open(Duration::from_millis(session_timeout as u64))))
}

impl Tree {
    fn of(znodes: &Znodes) -> Self {
        let parent = znodes.parent().unwrap_or_default();
        let servers =
            znodes.of_server().map(|(name, content)| (format!("{parent}/{name}"), content));
        let tables = znodes.of_tables(&znodes.catalog.load()).into_iter();
        let tables =
            tables.map(|(name, content)| (format!("{parent}/{TABLES_ZNODE}/{name}"), content));
        Self(servers.into_iter().chain(tables).collect())
    }

    fn answer(&self, mut request: &[u8]) -> Option<(Vec<u8>, Next)> {
        let (call, operation) = (request.try_get_i32().ok()?, request.try_get_i32().ok()?);
        let result = match operation {
            EXISTS | GET_DATA | GET_CHILDREN | GET_CHILDREN_AND_STAT | SYNC => {
                self.read(operation, str::from_utf8(take_bytes(&mut request)?).ok()?)
            }
            _ if operation == CLOSE || ACKNOWLEDGED.contains(&operation) => Ok(Vec::new()),
            _ => Err(UNIMPLEMENTED),
        };
        let mut out = Vec::new();
        out.put_i32(call);
        out.put_i64(1);
        out.put_i32(*result.as_ref().err().unwrap_or(&0));
        out.extend(result.unwrap_or_default());
        Some((out, if operation == CLOSE { Next::Close } else { Next::GoOn }))
    }

    fn read(&self, operation: i32, path: &str) -> Result<Vec<u8>, i32> {
        let folder = format!("{}/", path.trim_end_matches('/'));
        let mut children: Vec<_> = self
            .0
            .iter()
            .filter_map(|(leaf, _)| leaf.strip_prefix(&folder)?.split('/').next())
            .collect();
        children.dedup();
        let content = match self.0.iter().find(|(leaf, _)| leaf == path) {
            Some((_, content)) => &content[..],
            None if children.is_empty() => return Err(NO_NODE),
            None => &[],
        };
        let mut out = Vec::new();
        match operation {
            GET_DATA => put_bytes(&mut out, content),
            SYNC => put_bytes(&mut out, path.as_bytes()),
            GET_CHILDREN | GET_CHILDREN_AND_STAT => {
                out.put_u32(children.len() as u32);
                children.iter().for_each(|child| put_bytes(&mut out, child.as_bytes()));
            }
            _ => {}
        }
        if !matches!(operation, GET_CHILDREN | SYNC) {
            // The `Stat`: zxids, times, versions and owner, then the sizes, then the `pzxid`.
            out.put_bytes(0, 52);
            out.put_u32(content.len() as u32);
            out.put_u32(children.len() as u32);
            out.put_i64(0);
        }
        Ok(out)
    }
}

pub fn fuzz(bytes: &[u8]) {
    open(bytes);
    Tree(vec![("/hbase/master".into(), Bytes::new())]).answer(bytes);
}
