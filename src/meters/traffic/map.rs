//! Makes one heat map of what several servers have recorded.

use bytes::Bytes;

use super::sampling;
use crate::model::heat::{HEAT_COLUMNS, HeatMap, TrafficQuery, TrafficReport};
use crate::model::key_sample::KeySample;

const BANDS: usize = 40;
const HOT_ROWS: usize = 5;
/// A row is hot if it has this share of the requests, and also this number of them, which rules out
/// chance.
const HOT_SHARE: f32 = 0.05;
const HOT_REQUESTS: f32 = 10.0;

pub fn draw(query: &TrafficQuery, reports: &[TrafficReport], silent: Vec<String>) -> HeatMap {
    let load = sampling::merged(reports.iter().flat_map(|it| &it.columns), usize::MAX);
    let bands = bands(&sampling::merged(reports.iter().map(|it| &it.rows), usize::MAX), &load);
    let mut requests = vec![vec![0.0; bands.len()]; HEAT_COLUMNS as usize];
    for report in reports {
        for (column, sample) in requests.iter_mut().zip(&report.columns) {
            for (key, weight) in sample.iter() {
                column[bands.partition_point(|first| first <= key).saturating_sub(1)] += weight;
            }
        }
    }
    let (window, end, hot_rows) = (query.window, query.end, hot_rows(&load));
    HeatMap { window, end, bands, requests, hot_rows, silent_servers: silent }
}

/// The first key of each band of about equally many rows. There is at least one if there is any
/// load.
fn bands(rows: &KeySample, load: &KeySample) -> Vec<Bytes> {
    let mut keys: Vec<_> = rows.iter().collect();
    // With too few stored rows to divide, every key that is stored or was requested counts alike.
    if keys.len() < BANDS {
        keys.extend(load.iter());
        keys.sort_by_key(|(key, _)| *key);
        keys.dedup_by_key(|(key, _)| *key);
        keys.iter_mut().for_each(|(_, weight)| *weight = 1.0);
    }
    let share = keys.iter().map(|(_, weight)| f64::from(*weight)).sum::<f64>() / BANDS as f64;
    let (mut before, mut last, mut bands) = (0.0, None, Vec::new());
    for (key, weight) in keys {
        let band = Some(((before / share) as usize).min(BANDS - 1));
        if std::mem::replace(&mut last, band) != band {
            bands.push(Bytes::copy_from_slice(key));
        }
        before += f64::from(weight);
    }
    bands
}

fn hot_rows(load: &KeySample) -> Vec<(Bytes, f32)> {
    let total = load.total();
    let least = HOT_REQUESTS.max(total * HOT_SHARE);
    let mut rows: Vec<_> = load.iter().filter(|(_, weight)| *weight >= least).collect();
    rows.sort_by(|one, other| other.1.total_cmp(&one.1));
    let row = |(key, weight)| (Bytes::copy_from_slice(key), weight / total);
    rows.into_iter().take(HOT_ROWS).map(row).collect()
}
