//! Keys of several parts.
//!
//! No part's encoding is a prefix of another of its type. So keys compare part by part, a prefix
//! scan finds exactly the keys with those first parts, and inverting a part's bits reverses it.

use std::cmp::Reverse;

use crate::model::{Error, FromBytes, Result, ToBytes};

/// What follows a zero byte in a string: its end, or that the zero belongs to it.
const END: u8 = 1;
const ZERO: u8 = 0xFF;

/// A row key whose bytes sort as the tuple of its parts does.
///
/// ```
/// use std::cmp::Reverse;
/// use minke::keys::{Key, KeyReader};
///
/// let key = Key::new().part("buoy").part(-3i32).part(Reverse(2026u16));
/// assert!(key < Key::new().part("buoy").part(2i32));
///
/// let mut parts = KeyReader::new(key.as_bytes());
/// assert_eq!(parts.part::<String>()?, "buoy");
/// assert_eq!(parts.part::<i32>()?, -3);
/// # Ok::<(), minke::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[must_use]
pub struct Key(Vec<u8>);

impl Key {
    /// A key with no parts yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a part. One in a [`Reverse`] sorts from greater to lesser.
    pub fn part(mut self, part: impl KeyPart) -> Self {
        part.write(&mut self.0);
        self
    }

    /// The stored form.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl ToBytes for Key {
    fn to_bytes(&self) -> impl AsRef<[u8]> {
        &self.0
    }
}

/// Takes a [`Key`] apart. The types are not stored, so ask for those that were written.
#[derive(Clone, Debug)]
pub struct KeyReader<'a> {
    rest: &'a [u8],
    /// All ones within a reversed part.
    mask: u8,
}

impl<'a> KeyReader<'a> {
    /// Starts at the first part.
    pub fn new(key: &'a [u8]) -> Self {
        Self { rest: key, mask: 0 }
    }

    /// The next part. Fails with [`Error::WrongType`] if the bytes cannot be one of this type.
    pub fn part<T: FromKeyPart>(&mut self) -> Result<T> {
        T::read(self)
    }

    /// Whether every part has been read.
    pub fn is_finished(&self) -> bool {
        self.rest.is_empty()
    }

    fn take<const N: usize>(&mut self, what: &str) -> Result<[u8; N]> {
        let ended = || Error::WrongType(format!("the key ends within a part of type {what}"));
        let (bytes, rest) = self.rest.split_first_chunk::<N>().ok_or_else(ended)?;
        self.rest = rest;
        Ok(bytes.map(|byte| byte ^ self.mask))
    }
}

/// A type that can be a part of a [`Key`].
pub trait KeyPart {
    /// Appends bytes that sort as the value does, and that begin no other value's bytes.
    fn write(&self, out: &mut Vec<u8>);
}

/// A type that a part of a [`Key`] can be read as.
pub trait FromKeyPart: Sized {
    /// Takes one value.
    fn read(key: &mut KeyReader<'_>) -> Result<Self>;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        /// Big-endian, with any sign bit flipped.
        impl KeyPart for $integer {
            fn write(&self, out: &mut Vec<u8>) {
                out.extend((self ^ Self::MIN).to_be_bytes());
            }
        }

        impl FromKeyPart for $integer {
            fn read(key: &mut KeyReader<'_>) -> Result<Self> {
                Ok(Self::from_be_bytes(key.take(stringify!($integer))?) ^ Self::MIN)
            }
        }
    )*};
}
integers!(u8, u16, u32, u64, u128, i8, i16, i32, i64, i128);

macro_rules! floats {
    ($($float:ty: $bits:ty),*) => {$(
        /// In the order of `total_cmp`.
        impl KeyPart for $float {
            fn write(&self, out: &mut Vec<u8>) {
                let bits = self.to_bits() as $bits;
                (if bits < 0 { bits ^ <$bits>::MAX } else { bits }).write(out);
            }
        }

        impl FromKeyPart for $float {
            fn read(key: &mut KeyReader<'_>) -> Result<Self> {
                let bits = <$bits>::from_be_bytes(key.take(stringify!($float))?) ^ <$bits>::MIN;
                Ok(Self::from_bits((if bits < 0 { bits ^ <$bits>::MAX } else { bits }) as _))
            }
        }
    )*};
}
floats!(f32: i32, f64: i64);

/// Each zero byte as `00 FF`, and then `00 01`.
impl KeyPart for [u8] {
    fn write(&self, out: &mut Vec<u8>) {
        for &byte in self {
            out.push(byte);
            out.extend((byte == 0).then_some(ZERO));
        }
        out.extend([0, END]);
    }
}

macro_rules! strings {
    ($($string:ty),*) => {$(
        impl KeyPart for $string {
            fn write(&self, out: &mut Vec<u8>) {
                AsRef::<[u8]>::as_ref(self).write(out);
            }
        }
    )*};
}
strings!(str, String, Vec<u8>);

impl FromKeyPart for Vec<u8> {
    fn read(key: &mut KeyReader<'_>) -> Result<Self> {
        let mut bytes = Vec::new();
        loop {
            let [byte] = key.take("string")?;
            if byte == 0 {
                match key.take("string")? {
                    [END] => return Ok(bytes),
                    [ZERO] => {}
                    _ => return Err(Error::WrongType("this part of the key is no string".into())),
                }
            }
            bytes.push(byte);
        }
    }
}

impl FromKeyPart for String {
    fn read(key: &mut KeyReader<'_>) -> Result<Self> {
        Self::from_bytes(&key.part::<Vec<u8>>()?)
    }
}

impl<T: KeyPart + ?Sized> KeyPart for &T {
    fn write(&self, out: &mut Vec<u8>) {
        T::write(self, out);
    }
}

impl<T: KeyPart> KeyPart for Reverse<T> {
    fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        self.0.write(out);
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

impl<T: FromKeyPart> FromKeyPart for Reverse<T> {
    fn read(key: &mut KeyReader<'_>) -> Result<Self> {
        key.mask = !key.mask;
        let part = T::read(key);
        key.mask = !key.mask;
        part.map(Reverse)
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::client::keys::reversed_timestamp;

    type Parts = (Vec<u8>, Reverse<Vec<u8>>, i16, Reverse<u64>);

    /// From few values, so that ties and prefixes are common.
    fn parts(rng: &mut Rng) -> Parts {
        let mut string = || (0..rng.usize(..3)).map(|_| [0, 1, 0xFF][rng.usize(..3)]).collect();
        let (first, second) = (string(), string());
        let signed = [i16::MIN, -1, 0, 255, 256, i16::MAX][rng.usize(..6)];
        (first, Reverse(second), signed, Reverse(rng.u64(..) >> rng.u32(..64)))
    }

    fn key((a, b, c, d): &Parts) -> Key {
        Key::new().part(a).part(b).part(c).part(d)
    }

    #[test]
    fn keys_sort_as_their_parts_and_read_back() -> Result<()> {
        let mut rng = Rng::with_seed(1);
        for _ in 0..50_000 {
            let (one, other) = (parts(&mut rng), parts(&mut rng));
            let written = key(&one);
            assert_eq!(written.cmp(&key(&other)), one.cmp(&other), "{one:?} {other:?}");
            let prefix = Key::new().part(&other.0);
            assert_eq!(written.0.starts_with(&prefix.0), one.0 == other.0, "{one:?} {other:?}");
            let mut reader = KeyReader::new(written.as_bytes());
            assert_eq!((reader.part()?, reader.part()?, reader.part()?, reader.part()?), one);
            assert!(reader.is_finished());
        }
        Ok(())
    }

    #[test]
    fn floats_sort_by_value_and_timestamps_backwards() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..10_000 {
            let [one, other] = [(); 2].map(|()| f64::from_bits(rng.u64(..)));
            let written = Key::new().part(one);
            assert_eq!(written.cmp(&Key::new().part(other)), one.total_cmp(&other));
            assert_eq!(KeyReader::new(&written.0).part().map(f64::to_bits), Ok(one.to_bits()));
            let time = rng.i64(0..);
            assert_eq!(reversed_timestamp(time as u64), (i64::MAX - time) as u64);
        }
    }

    #[test]
    fn bytes_of_another_shape_are_refused() {
        for bytes in [&b"ab"[..], b"a\0", b"a\0\x07", b"\xFF\0\x01"] {
            assert!(matches!(KeyReader::new(bytes).part::<String>(), Err(Error::WrongType(_))));
        }
        assert!(KeyReader::new(b"abc").part::<u32>().is_err());
    }
}
