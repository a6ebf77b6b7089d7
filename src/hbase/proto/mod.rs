//! HBase's messages, as far as Minke uses them, and the protobuf that they are written in.
//!
//! Two bytes on the wire can stand for an item of hundreds, so decoding keeps count of the memory
//! that it takes. No message contains itself: filters nest as bytes.

use bytes::Bytes;

use crate::model::{Error, Result, varint};

/// What the lists of one message may take in memory.
const MOST_MEMORY: usize = 64 << 20;

#[derive(Clone, Copy)]
pub enum Raw<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// The decoding of one message.
pub struct Reading<'a> {
    /// All of the message. Its fields share these bytes.
    source: &'a Bytes,
    /// The memory that it may yet take.
    room: usize,
}

impl Reading<'_> {
    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.room = self.room.saturating_sub(bytes);
        (self.room > 0).then_some(())
    }
}

/// A plain field is always written, and has its default if it is absent.
pub trait Field: Default {
    fn merge(&mut self, raw: Raw, reading: &mut Reading) -> Option<()>;
    fn write(&self, number: u64, out: &mut Vec<u8>);
}

pub trait Message: Default {
    fn merge_field(&mut self, number: u64, raw: Raw, reading: &mut Reading) -> Option<()>;
    fn write_fields(&self, out: &mut Vec<u8>);

    fn decode(bytes: &Bytes) -> Result<Self> {
        let mut message = Self::default();
        let mut reading = Reading { source: bytes, room: MOST_MEMORY };
        merge_message(&mut message, bytes, &mut reading).map(|()| message).ok_or_else(|| {
            let name = std::any::type_name::<Self>().rsplit("::").next().unwrap_or_default();
            let problem = if reading.room == 0 { "has too many parts" } else { "is malformed" };
            Error::Invalid(format!("the {name} {problem}"))
        })
    }

    fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        self.write_fields(&mut out);
        out.into()
    }

    /// After its length.
    fn write_delimited(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.push(0);
        self.write_fields(out);
        match out.len() - start - 1 {
            short @ ..0x80 => out[start] = short as u8,
            long => {
                let mut length = Vec::new();
                varint::put(&mut length, long as u64);
                out.splice(start..=start, length);
            }
        }
    }
}

/// Stops at a field that is malformed, or that `visit` refuses.
#[inline]
fn for_each_field<'a>(
    mut rest: &'a [u8],
    mut visit: impl FnMut(u64, Raw<'a>) -> Option<()>,
) -> Option<()> {
    while !rest.is_empty() {
        let (number, raw) = take_field(&mut rest)?;
        visit(number, raw)?;
    }
    Some(())
}

#[inline(always)]
fn take_field<'a>(rest: &mut &'a [u8]) -> Option<(u64, Raw<'a>)> {
    let key = varint::take(rest)?;
    let raw = match key & 7 {
        0 => Raw::Number(varint::take(rest)?),
        1 => Raw::Number(u64::from_le_bytes(*rest.split_off(..8)?.first_chunk()?)),
        2 => Raw::Bytes(varint::take_bytes(rest)?),
        5 => Raw::Number(u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?).into()),
        _ => return None,
    };
    Some((key >> 3, raw))
}

fn merge_message(message: &mut impl Message, bytes: &[u8], reading: &mut Reading) -> Option<()> {
    for_each_field(bytes, |number, raw| message.merge_field(number, raw, reading))
}

impl Field for u64 {
    fn merge(&mut self, raw: Raw, _: &mut Reading) -> Option<()> {
        let Raw::Number(number) = raw else { return None };
        *self = number;
        Some(())
    }

    fn write(&self, number: u64, out: &mut Vec<u8>) {
        varint::put(out, number << 3);
        varint::put(out, *self);
    }
}

impl Field for bool {
    fn merge(&mut self, raw: Raw, _: &mut Reading) -> Option<()> {
        let Raw::Number(number) = raw else { return None };
        *self = number != 0;
        Some(())
    }

    fn write(&self, number: u64, out: &mut Vec<u8>) {
        u64::from(*self).write(number, out);
    }
}

impl Field for f64 {
    fn merge(&mut self, raw: Raw, _: &mut Reading) -> Option<()> {
        let Raw::Number(bits) = raw else { return None };
        *self = Self::from_bits(bits);
        Some(())
    }

    fn write(&self, number: u64, out: &mut Vec<u8>) {
        varint::put(out, number << 3 | 1);
        out.extend(self.to_le_bytes());
    }
}

impl Field for Bytes {
    fn merge(&mut self, raw: Raw, reading: &mut Reading) -> Option<()> {
        let Raw::Bytes(bytes) = raw else { return None };
        *self = reading.source.slice_ref(bytes);
        Some(())
    }

    fn write(&self, number: u64, out: &mut Vec<u8>) {
        varint::put(out, number << 3 | 2);
        varint::put_bytes(out, self);
    }
}

impl Field for String {
    fn merge(&mut self, raw: Raw, _: &mut Reading) -> Option<()> {
        let Raw::Bytes(bytes) = raw else { return None };
        *self = str::from_utf8(bytes).ok()?.into();
        Some(())
    }

    fn write(&self, number: u64, out: &mut Vec<u8>) {
        varint::put(out, number << 3 | 2);
        varint::put_bytes(out, self.as_bytes());
    }
}

impl<T: Field> Field for Option<T> {
    fn merge(&mut self, raw: Raw, reading: &mut Reading) -> Option<()> {
        self.get_or_insert_default().merge(raw, reading)
    }

    fn write(&self, number: u64, out: &mut Vec<u8>) {
        self.iter().for_each(|field| field.write(number, out));
    }
}

impl<T: Field> Field for Box<T> {
    fn merge(&mut self, raw: Raw, reading: &mut Reading) -> Option<()> {
        reading.spend(size_of::<T>())?;
        T::merge(self, raw, reading)
    }

    fn write(&self, number: u64, out: &mut Vec<u8>) {
        T::write(self, number, out);
    }
}

impl<T: Field> Field for Vec<T> {
    fn merge(&mut self, raw: Raw, reading: &mut Reading) -> Option<()> {
        if self.len() == self.capacity() {
            reading.spend(self.len().max(1) * size_of::<T>())?;
            self.reserve_exact(self.len().max(1));
        }
        self.push(T::default());
        self.last_mut()?.merge(raw, reading)
    }

    fn write(&self, number: u64, out: &mut Vec<u8>) {
        self.iter().for_each(|item| item.write(number, out));
    }
}

/// Declares messages by the number, name and type of each field. Other fields are passed over.
macro_rules! messages {
    ($($(#[$meta:meta])* $name:ident { $($number:literal $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Default)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl super::Message for $name {
            fn merge_field(&mut self, number: u64, raw: super::Raw, reading: &mut super::Reading) -> Option<()> {
                match number {
                    $($number => super::Field::merge(&mut self.$field, raw, reading),)*
                    _ => Some(()),
                }
            }

            fn write_fields(&self, out: &mut Vec<u8>) {
                $(super::Field::write(&self.$field, $number, out);)*
            }
        }

        impl super::Field for $name {
            fn merge(&mut self, raw: super::Raw, reading: &mut super::Reading) -> Option<()> {
                let super::Raw::Bytes(bytes) = raw else { return None };
                super::merge_message(self, bytes, reading)
            }

            fn write(&self, number: u64, out: &mut Vec<u8>) {
                crate::model::varint::put(out, number << 3 | 2);
                super::Message::write_delimited(self, out);
            }
        }
    )*};
}

// After the macro, which they use.
mod admin;
mod data;
mod filters;
mod inline;

pub use admin::*;
pub use data::*;
pub use filters::*;
pub use inline::{FamilyEdits, InlineEdit};
