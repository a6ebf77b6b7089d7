//! Judges from a heat map whether a table's load has a hot spot.

use super::html::{Html, html};
use super::widgets::{Tone, badge, percent};
use crate::model::heat::HeatMap;

/// Requests in a column from which it says anything about how they are spread.
const TELLING_REQUESTS: f32 = 20.0;
/// In fewer, even rising keys look spread out.
const TELLING_COLUMNS: usize = 5;
/// Bands are a hot spot with this share of the load, if that is well above an even one.
const HOT_SHARE: f32 = 0.3;
/// The present is the last few seconds, or as many more as it takes to have this many requests.
const PRESENT_SECONDS: usize = 5;
const PRESENT_REQUESTS: f32 = 100.0;

/// How much of the load the busiest rows took.
#[derive(Clone, Copy)]
pub struct Verdict {
    pub is_hot: bool,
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

impl Verdict {
    /// Of all the time that a map shows. `None` if it has too little to go by.
    pub fn of_window(map: &HeatMap) -> Option<Self> {
        let telling: Vec<_> =
            map.requests.iter().filter(|it| total(it) >= TELLING_REQUESTS).collect();
        let bands = map.bands.len();
        if telling.is_empty() || bands < 2 {
            return None;
        }
        let all: f32 = telling.iter().map(|column| total(column)).sum();
        let judge = |(rows, width): (&'static str, usize)| {
            let busiest = |column: &&Vec<f32>| column.windows(width).map(total).fold(0.0, f32::max);
            let share = telling.iter().map(busiest).sum::<f32>() / all;
            let even_share = width as f32 / bands as f32;
            let is_hot = share >= (3.0 * even_share).clamp(HOT_SHARE, 0.9);
            Self { is_hot, rows, share, even_share, period: Period::Columns(telling.len()) }
        };
        // Rising keys cross several bands in a column if the load has few columns.
        let [band, quarter] = [("band", 1), ("quarter of the rows", bands.div_ceil(4))].map(judge);
        Some(if !band.is_hot && quarter.is_hot { quarter } else { band })
    }

    /// A hot spot at the end of the map of the last minute, which an average over a window would hide.
    pub fn of_present(minute: &HeatMap) -> Option<Self> {
        let (mut bands, mut seconds) = (vec![0.0; minute.bands.len()], 0);
        for column in minute.requests.iter().rev() {
            if seconds >= PRESENT_SECONDS && total(&bands) >= PRESENT_REQUESTS {
                break;
            }
            bands.iter_mut().zip(column).for_each(|(sum, requests)| *sum += requests);
            seconds += 1;
        }
        let share = bands.iter().copied().fold(0.0, f32::max) / total(&bands);
        let even_share = 1.0 / bands.len() as f32;
        let is_hot = bands.len() >= 2
            && total(&bands) >= TELLING_REQUESTS
            && share >= (2.0 * even_share).clamp(HOT_SHARE, 0.9);
        let period = Period::LastSeconds(seconds);
        is_hot.then_some(Self { is_hot, rows: "band", share, even_share, period })
    }

    pub fn render(self) -> Html {
        let (when, is_telling) = match self.period {
            Period::Columns(count) => ("at each moment".into(), count >= TELLING_COLUMNS),
            Period::LastSeconds(seconds) => (format!("of the last {seconds} s"), true),
        };
        let badge = match self.is_hot {
            true => badge(Tone::Bad, "Hot spot"),
            false => Html::when(is_telling, || badge(Tone::Good, "Spread out")),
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
