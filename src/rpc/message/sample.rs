//! A few row keys that stand for many.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::HEAT_KEY_BYTES;

/// Keys in order, each with a weight. The weight in any range of keys is that of what was sampled,
/// to within the total over the number of keys allowed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KeySample(
    /// For each key its length in a byte, the key, and its weight as a little-endian f32.
    Bytes,
);

impl KeySample {
    /// Keeps at most `most` keys, and the total weight.
    pub fn of<'a>(weighted: impl IntoIterator<Item = (&'a [u8], f32)>, most: usize) -> Self {
        let cut = |(key, weight): (&'a [u8], _)| (&key[..key.len().min(HEAT_KEY_BYTES)], weight);
        let mut items: Vec<_> = weighted.into_iter().map(cut).collect();
        // The stable sort is quick on the sorted runs that a merge has.
        items.sort_by_key(|(key, _)| *key);
        items.dedup_by(|later, kept| {
            kept.1 += if later.0 == kept.0 { later.1 } else { 0.0 };
            later.0 == kept.0
        });
        if items.len() > most {
            // Evenly spaced marks along the weights pick the keys. A random start favours none.
            let step = items.iter().map(|it| f64::from(it.1)).sum::<f64>() / most as f64;
            let mut marks = fastrand::f64();
            items.retain_mut(|(_, weight)| {
                marks += f64::from(*weight) / step;
                *weight = (marks.trunc() * step) as f32;
                marks = marks.fract();
                *weight > 0.0
            });
        }
        let mut packed = Vec::with_capacity(items.iter().map(|(key, _)| key.len() + 5).sum());
        for (key, weight) in items {
            packed.push(key.len() as u8);
            packed.extend_from_slice(key);
            packed.extend(weight.to_le_bytes());
        }
        Self(packed.into())
    }

    pub fn merged<'a>(samples: impl IntoIterator<Item = &'a Self>, most: usize) -> Self {
        Self::of(samples.into_iter().flat_map(Self::iter), most)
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
