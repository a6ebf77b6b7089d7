//! Samples the row keys of some regions, to show how their rows are spread.

use crate::meters::traffic::sampling;
use crate::model::heat::HEAT_KEY_BYTES;
use crate::model::key_sample::KeySample;
use crate::storage::file::spread::{rows_per_byte, spread};
use crate::storage::memstore::RowKey;
use crate::storage::read::View;

/// Gives at most `most` keys. A row counts once for each family and source that has it.
pub fn sample(views: &[View], most: usize) -> KeySample {
    let memstores = || views.iter().flat_map(|view| &view.memstores);
    let files = || views.iter().flat_map(|view| view.files.iter().flatten());
    let unflushed = memstores().map(|memstore| memstore.rows() as f64).sum::<f64>();
    let stored = files().map(|file| rows_per_byte(file) * file.info.share() as f64).sum::<f64>();
    let step = (unflushed + stored) / most as f64;

    let mut keys = Vec::new();
    let mut add = |key: &[u8], rows: f64| {
        keys.push((RowKey::from_slice(&key[..key.len().min(HEAT_KEY_BYTES)]), rows as f32));
    };
    memstores().for_each(|memstore| memstore.spread(step as usize, &mut add));
    files().for_each(|file| spread(file, step, &mut add));
    sampling::sample(keys.iter().map(|(key, rows)| (&key[..], *rows)), most)
}
