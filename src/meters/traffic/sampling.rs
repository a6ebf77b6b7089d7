//! Reduces many weighted row keys to a [`KeySample`].

use crate::model::heat::HEAT_KEY_BYTES;
use crate::model::key_sample::KeySample;
use crate::runtime::random;

/// Keeps at most `most` keys, whose weights add up to the same total.
pub fn sample<'a>(weighted: impl IntoIterator<Item = (&'a [u8], f32)>, most: usize) -> KeySample {
    let cut = |(key, weight): (&'a [u8], _)| (&key[..key.len().min(HEAT_KEY_BYTES)], weight);
    let mut items: Vec<_> = weighted.into_iter().map(cut).collect();
    // The stable sort is quick on the sorted runs that a merge has.
    items.sort_by_key(|(key, _)| *key);
    items.dedup_by(|later, kept| {
        kept.1 += if later.0 == kept.0 { later.1 } else { 0.0 };
        later.0 == kept.0
    });
    if items.len() > most {
        // Systematic sampling: evenly spaced marks along the running total of the weights pick the
        // keys. The first mark is random, so that no key is favoured.
        let step = items.iter().map(|it| f64::from(it.1)).sum::<f64>() / most as f64;
        let mut marks = random::rng().f64();
        items.retain_mut(|(_, weight)| {
            marks += f64::from(*weight) / step;
            *weight = (marks.trunc() * step) as f32;
            marks = marks.fract();
            *weight > 0.0
        });
    }
    KeySample::pack(&items)
}

pub fn merged<'a>(samples: impl IntoIterator<Item = &'a KeySample>, most: usize) -> KeySample {
    sample(samples.into_iter().flat_map(KeySample::iter), most)
}
