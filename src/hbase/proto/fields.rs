//! Reads the fields of an encoded message one by one, without allocating. With the readers of
//! `prost::encoding` in place of `varint`, reading inline cells took about twice as long.

use crate::model::varint;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
    /// A number of 4 or 8 bytes.
    Fixed,
}

/// Takes the tag and the value of the next field. `None` if there is none, or it is malformed.
#[inline(always)]
pub fn take_field<'a>(rest: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let key = varint::take(rest)?;
    let value = match key & 7 {
        0 => Value::Varint(varint::take(rest)?),
        1 => rest.split_off(..8).map(|_| Value::Fixed)?,
        2 => Value::Bytes(varint::take_bytes(rest)?),
        5 => rest.split_off(..4).map(|_| Value::Fixed)?,
        _ => return None,
    };
    Some((key >> 3, value))
}
