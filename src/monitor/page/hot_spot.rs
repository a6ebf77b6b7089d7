//! Works out from a heat map whether a table's load has a hot spot.

use super::html::{Html, html};
use super::widgets::{Tone, badge, percent};
use crate::model::heat::HeatMap;

/// A column of the map with fewer requests says nothing about how they are spread.
const LEAST_REQUESTS: f32 = 20.0;
/// Over fewer columns, even sequential keys look spread out.
const LEAST_COLUMNS: usize = 5;
/// Bands are a hot spot with this share of the load, if that is well above an even one.
const HOT_SHARE: f32 = 0.3;
/// Recent load is that of at least this many seconds, and as many more as it takes to have
/// [`RECENT_REQUESTS`].
const RECENT_SECONDS: usize = 5;
const RECENT_REQUESTS: f32 = 100.0;

/// How much of the load the busiest rows took.
#[derive(Clone, Copy)]
pub struct Skew {
    pub is_hot: bool,
    /// What the page calls those rows.
    rows: &'static str,
    share: f32,
    even_share: f32,
    period: Period,
}

#[derive(Clone, Copy)]
enum Period {
    /// The columns of a map that have enough requests.
    Columns(usize),
    LastSeconds(usize),
}

pub fn total(column: &[f32]) -> f32 {
    column.iter().sum()
}

impl Skew {
    /// The skew over all the time that a map shows. `None` if the map has too few requests or
    /// bands.
    pub fn of_window(map: &HeatMap) -> Option<Self> {
        let significant: Vec<_> =
            map.requests.iter().filter(|it| total(it) >= LEAST_REQUESTS).collect();
        let bands = map.bands.len();
        if significant.is_empty() || bands < 2 {
            return None;
        }
        let all: f32 = significant.iter().map(|column| total(column)).sum();
        let measure = |(rows, width): (&'static str, usize)| {
            let busiest = |column: &&Vec<f32>| column.windows(width).map(total).fold(0.0, f32::max);
            let share = significant.iter().map(busiest).sum::<f32>() / all;
            let even_share = width as f32 / bands as f32;
            let is_hot = share >= (3.0 * even_share).clamp(HOT_SHARE, 0.9);
            Self { is_hot, rows, share, even_share, period: Period::Columns(significant.len()) }
        };
        // In a short load, sequential keys cross several bands within one column, so a quarter of
        // the rows is tried as well.
        let [band, quarter] =
            [("band", 1), ("quarter of the rows", bands.div_ceil(4))].map(measure);
        Some(if !band.is_hot && quarter.is_hot { quarter } else { band })
    }

    /// Finds a hot spot in the last seconds of the minute's map, which an average over a whole
    /// window would hide.
    pub fn of_last_seconds(minute: &HeatMap) -> Option<Self> {
        let (mut bands, mut seconds) = (vec![0.0; minute.bands.len()], 0);
        for column in minute.requests.iter().rev() {
            if seconds >= RECENT_SECONDS && total(&bands) >= RECENT_REQUESTS {
                break;
            }
            bands.iter_mut().zip(column).for_each(|(sum, requests)| *sum += requests);
            seconds += 1;
        }
        let share = bands.iter().copied().fold(0.0, f32::max) / total(&bands);
        let even_share = 1.0 / bands.len() as f32;
        let is_hot = bands.len() >= 2
            && total(&bands) >= LEAST_REQUESTS
            && share >= (2.0 * even_share).clamp(HOT_SHARE, 0.9);
        let period = Period::LastSeconds(seconds);
        is_hot.then_some(Self { is_hot, rows: "band", share, even_share, period })
    }

    pub fn render(self) -> Html {
        let (when, is_significant) = match self.period {
            Period::Columns(count) => ("at each moment".into(), count >= LEAST_COLUMNS),
            Period::LastSeconds(seconds) => (format!("of the last {seconds} s"), true),
        };
        let badge = match self.is_hot {
            true => badge(Tone::Bad, "Hot spot"),
            false => Html::when(is_significant, || badge(Tone::Good, "Spread out")),
        };
        html!(
            "<p id='verdict'>{} The busiest {} {} took {} of the requests, where an even load \
             would give it {}.</p>",
            badge,
            self.rows,
            when,
            percent(self.share),
            percent(self.even_share)
        )
    }
}
