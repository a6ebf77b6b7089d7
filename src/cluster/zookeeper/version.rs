//! Refuses a ZooKeeper that is too old.
//!
//! Release 3.5 brought the requests that create a znode with its `Stat` and that remove a watch, and
//! the znode `/zookeeper/config`. An older server drops the connection on either request, so it is
//! known by that znode's absence.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::model::Error;
use crate::runtime::net::Stream;
use crate::runtime::time::timeout;

pub const CONFIG_PATH: &str = "/zookeeper/config";
const ASKING_TIMEOUT: Duration = Duration::from_secs(1);
const LONGEST_ANSWER: u64 = 4096;

/// The error for a ZooKeeper without [`CONFIG_PATH`]. `servers` are separated by commas.
pub async fn too_old(servers: &str) -> Error {
    let mut version = None;
    for server in servers.split(',') {
        if version.is_none() {
            version = timeout(ASKING_TIMEOUT, ask_version(server)).await.ok().flatten();
        }
    }
    let version = version.unwrap_or_else(|| "3.4 or older".into());
    Error::Incompatible(format!(
        "ZooKeeper at {servers} is version {version}, and Minke needs 3.5 or later"
    ))
}

/// Uses the command `srvr`, whose answer begins like `Zookeeper version: 3.4.14-4c25d48, built on`.
async fn ask_version(server: &str) -> Option<String> {
    let (mut stream, mut answer) = (Stream::connect(server).await.ok()?.joined(), String::new());
    stream.write_all(b"srvr").await.ok()?;
    stream.take(LONGEST_ANSWER).read_to_string(&mut answer).await.ok()?;
    let rest = answer.strip_prefix("Zookeeper version: ")?;
    let (number, _) = rest.split_once(|it: char| !it.is_ascii_digit() && it != '.')?;
    (!number.is_empty()).then(|| number.into())
}
