//! The stamp that says which format a file has. Its own layout never changes, so any build can
//! tell a newer file from a damaged one.

use crc_fast::{CrcAlgorithm, Digest};

use crate::model::{Error, Result};

pub const STAMP_LEN: usize = 16;

pub struct Format {
    magic: &'static [u8; 8],
    version: u32,
}

pub const CATALOG: Format = Format { magic: b"MINKECAT", version: 3 };
pub const MANIFEST: Format = Format { magic: b"MINKEMAN", version: 3 };
pub const STORE_FILE: Format = Format { magic: b"MINKESTO", version: 1 };
pub const LOG: Format = Format { magic: b"MINKELOG", version: 1 };
pub const MODULE: Format = Format { magic: b"MINKEMOD", version: 1 };
/// Backup records share the catalog's layout and its version numbers, so they began at version 2.
pub const BACKUP: Format = Format { magic: b"MINKEBAK", version: 3 };
pub const LOG_OBJECT: Format = Format { magic: b"MINKEWAL", version: 2 };
pub const WATERMARK: Format = Format { magic: b"MINKEWAT", version: 1 };

/// The error for a damaged file. It also counts and logs the damage, which raises an alert, so it
/// is not for what is merely suspected.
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

    /// Checks a file's stamp, and gives its version.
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

/// The CRC-32C of `bytes`, continued from that of earlier ones, which is 0 if there are none.
pub fn checksum(seed: u32, bytes: &[u8]) -> u32 {
    let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc32Iscsi, (!seed).into());
    digest.update(bytes);
    digest.finalize() as u32
}

/// Appends the CRC-32C of `bytes[start..]`, continued from `seed`.
pub fn append_checksum(bytes: &mut Vec<u8>, start: usize, seed: u32) {
    let checksum = checksum(seed, &bytes[start..]);
    bytes.extend_from_slice(&checksum.to_le_bytes());
}

/// The bytes before a checksum that [`append_checksum`] wrote, if it matches them.
pub fn verified(bytes: &[u8], seed: u32) -> Option<&[u8]> {
    let (body, stored) = bytes.split_last_chunk()?;
    (checksum(seed, body) == u32::from_le_bytes(*stored)).then_some(body)
}

#[cfg(test)]
mod tests {
    use super::checksum;

    #[test]
    fn the_checksum_is_crc_32c_and_can_be_continued() {
        assert_eq!(checksum(0, b"123456789"), 0xE306_9283);
        assert_eq!(checksum(checksum(0, b"1234"), b"56789"), 0xE306_9283);
        // Long enough for the vector instructions.
        let bytes: Vec<_> = (0..5000u32).map(|at| (at * at / 8) as u8).collect();
        assert_eq!(checksum(7, &bytes), bytes.chunks(3).fold(7, checksum));
    }
}
