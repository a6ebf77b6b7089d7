//! Where the rows of some regions lie among their keys.

use crate::meters::traffic::sampling;
use crate::model::heat::HEAT_KEY_BYTES;
use crate::model::key_sample::KeySample;
use crate::storage::memstore::RowKey;
use crate::storage::read::View;

/// A row counts once for each family and source that has it.
pub fn sample(views: &[View], most: usize) -> KeySample {
    let memstores = || views.iter().flat_map(|view| &view.memstores);
    let files = || views.iter().flat_map(|view| view.files.iter().flatten());
    let unflushed = memstores().map(|memstore| memstore.rows() as f64).sum::<f64>();
    let stored = files().map(|file| file.rows_per_byte() * file.info.share() as f64).sum::<f64>();
    let step = (unflushed + stored) / most as f64;

    let mut keys = Vec::new();
    let mut add = |key: &[u8], rows: f64| {
        keys.push((RowKey::from_slice(&key[..key.len().min(HEAT_KEY_BYTES)]), rows as f32));
    };
    memstores().for_each(|memstore| memstore.spread(step as usize, &mut add));
    files().for_each(|file| file.spread(step, &mut add));
    sampling::sample(keys.iter().map(|(key, rows)| (&key[..], *rows)), most)
}
