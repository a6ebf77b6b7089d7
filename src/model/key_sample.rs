//! A weighted sample of row keys, from which heat maps are made.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// Keys in order, each with a weight. The weights in any range of keys add up to the true weight of
/// that range, give or take the total weight divided by the number of keys allowed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeySample(
    /// For each key its length in a byte, the key, and its weight as a little-endian f32.
    Bytes,
);

impl KeySample {
    /// The keys must be in order, and shorter than 256 bytes.
    pub fn pack(items: &[(&[u8], f32)]) -> Self {
        let mut packed = Vec::with_capacity(items.iter().map(|(key, _)| key.len() + 5).sum());
        for (key, weight) in items {
            packed.push(key.len() as u8);
            packed.extend_from_slice(key);
            packed.extend(weight.to_le_bytes());
        }
        Self(packed.into())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], f32)> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let (&len, after) = rest.split_first()?;
            let (key, after) = after.split_at_checked(len.into())?;
            let weight;
            (weight, rest) = after.split_first_chunk()?;
            Some((key, f32::from_le_bytes(*weight)))
        })
    }

    pub fn total(&self) -> f32 {
        self.iter().map(|(_, weight)| f64::from(weight)).sum::<f64>() as f32
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}
