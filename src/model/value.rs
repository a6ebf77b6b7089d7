//! The byte encodings of HBase's `Bytes` class: big-endian numbers, UTF-8 text, and one byte for
//! a boolean.

use bytes::Bytes;

use super::{Error, Result};

/// A type that can be a row key, a qualifier or a value.
///
/// As in Java, an integer literal with no suffix is 4 bytes long. A counter is an `i64`.
pub trait ToBytes {
    /// The stored form.
    fn to_bytes(&self) -> impl AsRef<[u8]>;
}

/// A type that a stored value can be read as.
pub trait FromBytes: Sized {
    /// Fails with [`Error::WrongType`] unless the bytes are exactly one value of this type.
    fn from_bytes(bytes: &[u8]) -> Result<Self>;
}

pub(crate) fn owned(value: impl ToBytes) -> Bytes {
    Bytes::copy_from_slice(value.to_bytes().as_ref())
}

fn exactly<const N: usize>(bytes: &[u8], name: &str) -> Result<[u8; N]> {
    bytes.try_into().map_err(|_| {
        Error::WrongType(format!("{name} takes {N} byte(s), but the value has {}", bytes.len()))
    })
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl ToBytes for $number {
            fn to_bytes(&self) -> impl AsRef<[u8]> {
                self.to_be_bytes()
            }
        }

        impl FromBytes for $number {
            fn from_bytes(bytes: &[u8]) -> Result<Self> {
                exactly(bytes, stringify!($number)).map(Self::from_be_bytes)
            }
        }
    )*};
}
numbers!(i16, i32, i64, u16, u32, u64, f32, f64);

macro_rules! byte_strings {
    ($($string:ty),*) => {$(
        impl ToBytes for $string {
            fn to_bytes(&self) -> impl AsRef<[u8]> {
                self
            }
        }
    )*};
}
byte_strings!(str, String, [u8], Vec<u8>, Bytes);

impl<const N: usize> ToBytes for [u8; N] {
    fn to_bytes(&self) -> impl AsRef<[u8]> {
        self
    }
}

impl<T: ToBytes + ?Sized> ToBytes for &T {
    fn to_bytes(&self) -> impl AsRef<[u8]> {
        T::to_bytes(self)
    }
}

impl ToBytes for bool {
    fn to_bytes(&self) -> impl AsRef<[u8]> {
        [if *self { 0xFF } else { 0 }]
    }
}

impl FromBytes for bool {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        exactly(bytes, "bool").map(|[byte]| byte != 0)
    }
}

impl FromBytes for String {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        str::from_utf8(bytes)
            .map(str::to_owned)
            .map_err(|error| Error::WrongType(format!("the value is not text: {error}")))
    }
}

impl FromBytes for Vec<u8> {
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(bytes.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_are_those_of_hbase() {
        assert_eq!(owned(1i16), [0, 1][..]);
        assert_eq!(owned(-2i32), [0xFF, 0xFF, 0xFF, 0xFE][..]);
        assert_eq!(owned(258i64), [0, 0, 0, 0, 0, 0, 1, 2][..]);
        assert_eq!(owned(1.0f32), [0x3F, 0x80, 0, 0][..]);
        assert_eq!(owned(-2.0f64), [0xC0, 0, 0, 0, 0, 0, 0, 0][..]);
        assert_eq!(owned(true), [0xFF][..]);
        assert_eq!(owned("é"), [0xC3, 0xA9][..]);
        assert_eq!(bool::from_bytes(&[1]), Ok(true));
        assert_eq!(i64::from_bytes(&owned(i64::MIN)), Ok(i64::MIN));
    }

    #[test]
    fn a_value_of_another_width_is_refused() {
        let error = i32::from_bytes(&[0; 8]).unwrap_err();
        assert_eq!(error.to_string(), "i32 takes 4 byte(s), but the value has 8");
        assert!(matches!(String::from_bytes(&[0xFF]), Err(Error::WrongType(_))));
    }
}
