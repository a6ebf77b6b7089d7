//! The greeting that opens a connection, and the frames that follow it.

use serde::Serialize;

use crate::model::limits::{self, MAX_FRAME};
use crate::model::version::Versions;
use crate::model::{Error, Result, codec};

const MAGIC: &[u8; 4] = b"MINK";

/// Bytes in the greeting, which each side sends first.
pub const GREETING_LEN: usize = 8;
/// Bytes in a [`Header`].
pub const HEADER_LEN: usize = 12;

/// In a call id, marks a request that another request waits for. It is admitted from a reserve, or
/// two full servers would wait for each other.
pub const NESTED: u64 = 1 << 63;

/// The greeting of a build that has these versions.
pub fn greeting(versions: Versions) -> [u8; GREETING_LEN] {
    let mut bytes = [0; GREETING_LEN];
    bytes[..4].copy_from_slice(MAGIC);
    bytes[4..].copy_from_slice(&versions.newest.to_le_bytes());
    bytes
}

/// The newest protocol version of the other side, which `peer` names.
pub fn version_in(greeting: &[u8; GREETING_LEN], peer: &str) -> Result<u32> {
    let [a, b, c, d, version @ ..] = *greeting;
    if [a, b, c, d] != *MAGIC {
        return Err(Error::Incompatible(format!("{peer} does not speak Minke's protocol")));
    }
    Ok(u32::from_le_bytes(version))
}

/// What precedes each message.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// Bytes in the message.
    pub len: usize,
    /// Chosen by the client, and repeated in the response.
    pub call: u64,
}

impl Header {
    /// The header at the start of `bytes`, if all of it is there.
    pub fn peek(bytes: &[u8]) -> Option<Self> {
        let (len, rest) = bytes.split_first_chunk()?;
        let call = u64::from_le_bytes(*rest.first_chunk()?);
        Some(Self { len: u32::from_le_bytes(*len) as usize, call })
    }

    /// Refuses a message that is past the limit.
    pub fn check(&self) -> Result<()> {
        limits::check_size("the frame", self.len, MAX_FRAME)
    }
}

/// Appends a frame, or nothing if it would be too large.
pub fn write(call: u64, message: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    out.extend_from_slice(&call.to_le_bytes());
    codec::encode(message, out);
    let len = out.len() - start - HEADER_LEN;
    Header { len, call }.check().inspect_err(|_| out.truncate(start))?;
    out[start..start + 4].copy_from_slice(&(len as u32).to_le_bytes());
    Ok(())
}
