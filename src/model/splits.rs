//! Split keys for a table that is created with several regions.

use std::str::FromStr;

use bytes::Bytes;

use super::limits::MAX_INITIAL_REGIONS;
use super::{Error, Result};

/// A way to cut a new table into regions that take equal shares of evenly spread keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitAlgorithm {
    /// For keys that start with lowercase hexadecimal digits. HBase's `HexStringSplit`.
    Hex,
    /// For keys that start with decimal digits. HBase's `DecimalStringSplit`.
    Decimal,
    /// For keys that start with arbitrary bytes. HBase's `UniformSplit`.
    Uniform,
}

impl SplitAlgorithm {
    /// The split keys of this many regions, for
    /// [`Admin::create_split_table`](crate::Admin::create_split_table). Each is 8 bytes long.
    pub fn split_keys(self, regions: usize) -> Result<Vec<Bytes>> {
        if !(1..=MAX_INITIAL_REGIONS).contains(&regions) {
            let limit = format!("a table starts with 1 to {MAX_INITIAL_REGIONS} regions");
            return Err(Error::Invalid(limit));
        }
        let (keys, write): (u128, fn(u128) -> Vec<u8>) = match self {
            Self::Hex => (1 << 32, |at| format!("{at:08x}").into()),
            Self::Decimal => (100_000_000, |at| format!("{at:08}").into()),
            Self::Uniform => (1 << 64, |at| (at as u64).to_be_bytes().into()),
        };
        let regions = regions as u128;
        Ok((1..regions).map(|region| write(keys / regions * region).into()).collect())
    }
}

impl FromStr for SplitAlgorithm {
    type Err = Error;

    /// Takes the name of HBase's class, with or without its package.
    fn from_str(name: &str) -> Result<Self> {
        match name.strip_prefix("org.apache.hadoop.hbase.util.RegionSplitter$").unwrap_or(name) {
            "HexStringSplit" => Ok(Self::Hex),
            "DecimalStringSplit" => Ok(Self::Decimal),
            "UniformSplit" => Ok(Self::Uniform),
            _ => Err(Error::Invalid(format!(
                "SPLITALGO must be one of HexStringSplit, DecimalStringSplit, UniformSplit, \
                 not '{name}'"
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SplitAlgorithm::*;

    #[test]
    fn keys_are_evenly_spaced_and_rounded_down() {
        assert_eq!(Hex.split_keys(3).unwrap(), ["55555555", "aaaaaaaa"]);
        assert_eq!(Decimal.split_keys(20).unwrap()[..2], ["05000000", "10000000"]);
        assert_eq!(Uniform.split_keys(2).unwrap(), [&b"\x80\0\0\0\0\0\0\0"[..]]);
        assert!(Hex.split_keys(1).unwrap().is_empty());
        assert!(Hex.split_keys(0).is_err() && Hex.split_keys(10_001).is_err());
    }
}
