//! Encodes and decodes values with bincode, which no other module uses directly.
//!
//! Filters are the only recursive type, and they limit their own depth as they are decoded.

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::enc::write::Writer;
use bincode::error::EncodeError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::limits::MAX_FRAME;

/// bincode charges each integer at its full width against the limit, however short it was.
const DECODE_LIMIT: usize = MAX_FRAME + (8 << 20);

const CONFIG: Configuration<LittleEndian, Varint, Limit<DECODE_LIMIT>> =
    bincode::config::standard().with_limit();

struct Appender<'a>(&'a mut Vec<u8>);

impl Writer for Appender<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        super::buffer::make_room(self.0, bytes.len());
        self.0.extend_from_slice(bytes);
        Ok(())
    }
}

pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    bincode::serde::encode_into_writer(value, Appender(out), CONFIG)
        .expect("plain data encodes into a vector");
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    match bincode::serde::decode_from_slice(bytes, CONFIG) {
        Ok((value, used)) if used == bytes.len() => Ok(value),
        Ok(_) => Err("bytes follow the message".into()),
        Err(error) => Err(error.to_string()),
    }
}
