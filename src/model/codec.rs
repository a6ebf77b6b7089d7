//! The only module that names bincode.
//!
//! Filters are the only recursive type, and they limit their own depth as they are decoded.

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::limits::MAX_FRAME;

/// bincode charges each integer at its full width against the limit, however short it was.
const DECODE_LIMIT: usize = MAX_FRAME + (8 << 20);

const CONFIG: Configuration<LittleEndian, Varint, Limit<DECODE_LIMIT>> =
    bincode::config::standard().with_limit();

pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, out, CONFIG)
        .expect("plain data encodes into a vector");
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    match bincode::serde::decode_from_slice(bytes, CONFIG) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok(_) => Err("bytes follow the message".into()),
        Err(error) => Err(error.to_string()),
    }
}
