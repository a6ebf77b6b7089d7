//! A list of cell-like items in one buffer: the edits of a mutation, the columns of a query or
//! the cells of a row.
//!
//! A struct per item would cost three allocations per cell at each end of a connection, and let a
//! frame of empty items decode to twenty times its size.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Timestamp, varint};

const HAS_TIMESTAMP: u8 = 0x80;
const HAS_TTL: u8 = 0x40;

#[derive(Clone, Copy, Default)]
pub struct Item<'a> {
    /// Six bits whose meaning depends on the list.
    pub tag: u8,
    pub family: &'a str,
    pub qualifier: &'a [u8],
    pub timestamp: Option<Timestamp>,
    /// The item's own TTL, in milliseconds.
    pub ttl: Option<u64>,
    pub value: &'a [u8],
}

impl<'a> Item<'a> {
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.push(
            self.tag
                | self.timestamp.map_or(0, |_| HAS_TIMESTAMP)
                | self.ttl.map_or(0, |_| HAS_TTL),
        );
        varint::put_bytes(out, self.family.as_bytes());
        varint::put_bytes(out, self.qualifier);
        if let Some(timestamp) = self.timestamp {
            out.extend_from_slice(&timestamp.to_le_bytes());
        }
        if let Some(ttl) = self.ttl {
            varint::put(out, ttl);
        }
        super::buffer::make_room(out, self.value.len());
        varint::put_bytes(out, self.value);
    }

    #[cfg(feature = "server")]
    #[inline]
    pub fn take(input: &mut &'a [u8]) -> Option<Self> {
        Self::take_after(input, &mut "")
    }

    /// Reads the next item. `family` is that of the previous item: most items repeat it, and then
    /// it need not be checked for valid UTF-8 again.
    #[inline(always)]
    fn take_after(input: &mut &'a [u8], family: &mut &'a str) -> Option<Self> {
        let tag = *input.split_off_first()?;
        let name = varint::take_bytes(input)?;
        // Names are short, and a call of `memcmp` would cost more.
        if name.len() != family.len() || family.bytes().zip(name).any(|(one, other)| one != *other)
        {
            *family = str::from_utf8(name).ok()?;
        }
        let qualifier = varint::take_bytes(input)?;
        let timestamp = match tag & HAS_TIMESTAMP {
            0 => None,
            _ => Some(u64::from_le_bytes(input.split_off(..8)?.try_into().ok()?)),
        };
        let ttl = if tag & HAS_TTL == 0 { None } else { Some(varint::take(input)?) };
        let value = varint::take_bytes(input)?;
        Some(Self {
            tag: tag & !(HAS_TIMESTAMP | HAS_TTL),
            family,
            qualifier,
            timestamp,
            ttl,
            value,
        })
    }
}

/// A list of items, which is always well formed: it is either written by [`Item::write`] or checked
/// as it is decoded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct Packed(Bytes);

impl Packed {
    /// Takes bytes that [`Item::write`] produced.
    pub fn from_written(bytes: impl Into<Bytes>) -> Self {
        Self(bytes.into())
    }

    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn push(&mut self, item: Item<'_>) {
        let mut bytes = Vec::from(std::mem::take(&mut self.0));
        item.write(&mut bytes);
        self.0 = bytes.into();
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Item<'_>> + Clone {
        let (mut rest, mut family) = (&self.0[..], "");
        std::iter::from_fn(move || Item::take_after(&mut rest, &mut family))
    }

    /// Cuts off the first `count` items, or all if there are no more.
    pub fn split_to(&mut self, count: usize) -> Self {
        let (mut rest, mut family) = (&self.0[..], "");
        for _ in 0..count {
            if Item::take_after(&mut rest, &mut family).is_none() {
                break;
            }
        }
        let at = self.0.len() - rest.len();
        Self(self.0.split_to(at))
    }
}

impl TryFrom<Bytes> for Packed {
    type Error = &'static str;

    fn try_from(bytes: Bytes) -> Result<Self, Self::Error> {
        let (mut rest, mut family) = (&bytes[..], "");
        while !rest.is_empty() {
            Item::take_after(&mut rest, &mut family).ok_or("malformed list of cells")?;
        }
        Ok(Self(bytes))
    }
}
