//! The stamp that says which format a file has. Its own layout never changes, so any build can
//! tell a newer file from a damaged one.

use crate::model::{Error, Result};

pub const STAMP_LEN: usize = 16;

pub struct Format {
    magic: &'static [u8; 8],
    version: u32,
}

pub const CATALOG: Format = Format { magic: b"MINKECAT", version: 2 };
pub const MANIFEST: Format = Format { magic: b"MINKEMAN", version: 2 };
pub const STORE_FILE: Format = Format { magic: b"MINKESTO", version: 1 };
pub const LOG: Format = Format { magic: b"MINKELOG", version: 1 };
pub const MODULE: Format = Format { magic: b"MINKEMOD", version: 1 };
/// It began with the layout that a catalog has in version 2.
pub const BACKUP: Format = Format { magic: b"MINKEBAK", version: 2 };
pub const LOG_OBJECT: Format = Format { magic: b"MINKEWAL", version: 1 };

/// Also counts and logs it, which raises an alert: this is not for what is merely suspected.
pub fn damaged(file: &str, detail: impl Into<String>) -> Error {
    let detail = detail.into();
    crate::meters::damage::note(file, &detail);
    Error::Damaged { file: file.into(), detail }
}

impl Format {
    pub fn stamp(&self) -> Vec<u8> {
        let mut stamp = [&self.magic[..], &self.version.to_le_bytes()].concat();
        append_checksum(&mut stamp, 0, 0);
        stamp
    }

    /// Gives the version.
    pub fn check(&self, stamp: &[u8], file: &str) -> Result<u32> {
        let version = verified(stamp, 0)
            .and_then(|stamp| stamp.strip_prefix(self.magic)?.try_into().ok())
            .map(u32::from_le_bytes)
            .ok_or_else(|| damaged(file, "its format stamp is unreadable"))?;
        if version > self.version {
            return Err(Error::Incompatible(format!(
                "{file} has format version {version}, and this build reads up to version {}: \
                 use a newer Minke",
                self.version
            )));
        }
        Ok(version)
    }
}

/// Appends the CRC-32C of `bytes[start..]`, continued from `seed`.
pub fn append_checksum(bytes: &mut Vec<u8>, start: usize, seed: u32) {
    let checksum = crc32c::crc32c_append(seed, &bytes[start..]);
    bytes.extend_from_slice(&checksum.to_le_bytes());
}

/// The bytes before a checksum that [`append_checksum`] wrote, if it matches them.
pub fn verified(bytes: &[u8], seed: u32) -> Option<&[u8]> {
    let (body, checksum) = bytes.split_last_chunk()?;
    (crc32c::crc32c_append(seed, body) == u32::from_le_bytes(*checksum)).then_some(body)
}
