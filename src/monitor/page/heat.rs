//! The heat map. Its cells are SVG that stretches, and its labels HTML that does not.

use bytes::Bytes;

use super::client::AdminClient;
use super::hot_spot::{Skew, total};
use super::html::{Html, html};
use super::params::{Choice, Params};
use super::widgets::{self, figure_cells, grid, percent, switch};
use crate::model::heat::{HEAT_COLUMNS, HEAT_KEY_BYTES, HeatKind, HeatMap, HeatWindow};
use crate::model::{Escaped, Result};

const WINDOWS: [Choice<HeatWindow>; 4] = [
    ("1m", "1 min", HeatWindow::Minute),
    ("15m", "15 min", HeatWindow::QuarterHour),
    ("2h", "2 h", HeatWindow::TwoHours),
    ("24h", "24 h", HeatWindow::Day),
];
const KINDS: [Choice<HeatKind>; 3] = [
    ("all", "All", HeatKind::All),
    ("reads", "Reads", HeatKind::Reads),
    ("writes", "Writes", HeatKind::Writes),
];

/// The style sheet has a colour for each shade. A cell's shade goes by the square root of its share
/// of the table's peak, so an even load looks cool however heavy, and only a hot spot gets the
/// last.
const SHADES: usize = 8;
const KEY_LABELS: usize = 10;
/// A label or a tooltip shows this many bytes of a key.
const LABEL_BYTES: usize = 48;

/// Which map the viewer wants to see.
pub struct View {
    window: Option<HeatWindow>,
    kind: HeatKind,
}

impl View {
    pub fn of(params: &Params) -> Result<Self> {
        let kind = params.choice("load", &KINDS)?.unwrap_or(HeatKind::All);
        Ok(Self { window: params.choice("window", &WINDOWS)?, kind })
    }

    pub async fn render(
        &self,
        client: &AdminClient<'_>,
        params: &Params,
        table: &str,
    ) -> Result<Html> {
        let window = self.window.unwrap_or(HeatWindow::QuarterHour);
        let minute = client.heat(table, HeatWindow::Minute, self.kind).await?;
        let mut map = match window {
            HeatWindow::Minute => minute.clone(),
            _ => client.heat(table, window, self.kind).await?,
        };
        let (mut skew, recent) = (Skew::of_window(&map), Skew::of_last_seconds(&minute));
        let hides_recent = recent.is_some() && !skew.is_some_and(|it| it.is_hot);
        // A load or a hot spot that has only just begun would be a sliver of the default window.
        let first = map.requests.iter().position(|column| total(column) > 0.0);
        let is_new = first.is_some_and(|first| first as u64 + 4 >= HEAT_COLUMNS);
        if self.window.is_none() && (is_new || hides_recent) {
            (skew, map) = (Skew::of_window(&minute), minute);
        }
        let skew = skew.filter(|it| it.is_hot).or(recent).or(skew);
        let silent = Html::when(!map.silent_servers.is_empty(), || {
            let servers = map.silent_servers.join(", ");
            html!(
                "<p class='problem'>The load of these servers is missing, as they do not answer: {}</p>",
                servers
            )
        });
        let content = match first {
            Some(_) => html!(
                "{}{}{}",
                skew.map(Skew::render).unwrap_or_default(),
                figure(&map),
                hot_rows(&map)
            ),
            None => widgets::nothing("There were no such requests in this time."),
        };
        Ok(html!(
            "<div class='controls'>{}{}</div>{}{}",
            switch(params, ("window", "load"), &WINDOWS, map.window),
            switch(params, ("load", "load"), &KINDS, self.kind),
            silent,
            content
        ))
    }
}

fn figure(map: &HeatMap) -> Html {
    let (start, span) = (map.window.start(map.end), map.window.column_seconds());
    let columns = || {
        map.requests.iter().zip(0..).map(|(column, number)| {
            let from = start + number * span;
            (number, from, column, map.end.saturating_sub(from).clamp(1, span) as f32)
        })
    };
    let peak = columns().map(|(.., column, seconds)| total(column) / seconds).fold(0.0, f32::max);
    let labels = labels(&map.bands);
    let mut cells = Vec::new();
    for (x, from, column, seconds) in columns() {
        for (y, (requests, label)) in
            column.iter().zip(&labels).enumerate().filter(|it| *it.1.0 > 0.0)
        {
            let rate = requests / seconds;
            let shade = (((rate / peak).sqrt() * SHADES as f32).ceil() as usize).clamp(1, SHADES);
            cells.push(html!(
                "<rect x='{}' y='{}' width='1' height='1' class='h{}'><title>{} requests/s at {}, from {}</title></rect>",
                x, y, shade, show_rate(rate), time_of_day(from, span), label
            ));
        }
    }
    let every = labels.len().div_ceil(KEY_LABELS).max(1);
    let key_label = |(band, (label, key)): (usize, (&String, &Bytes))| match band % every {
        0 => html!("<li class='tick'><code title='{}'>{}</code></li>", Escaped(key), label),
        _ => html!("<li></li>"),
    };
    let time_label = |quarter| {
        html!("<li>{}</li>", time_of_day(start + quarter * HEAT_COLUMNS / 4 * span, span))
    };
    html!(
        "<figure class='heat'><div class='key-title'>Row key, in bands of about as many rows</div>\
         <ol class='keys'>{}</ol>\n<svg id='map' role='img' aria-label='Requests by row key and time' \
         viewBox='0 0 {} {}' preserveAspectRatio='none'>{}</svg>\n<ol class='times'>{}</ol>\
         <div class='time-title'>Time (UTC), {} a column</div>{}</figure>",
        labels.iter().zip(&map.bands).enumerate().map(key_label).collect::<Html>(),
        HEAT_COLUMNS,
        labels.len(),
        cells.into_iter().collect::<Html>(),
        (0..=4).map(time_label).collect::<Html>(),
        widgets::duration(span),
        legend(peak)
    )
}

fn legend(peak: f32) -> Html {
    let step = |shade: usize| {
        let rate = peak * (shade as f32 / SHADES as f32).powi(2);
        html!("<li><i class='h{}'></i>{}</li>", shade, show_rate(rate))
    };
    html!(
        "<figcaption><ol class='legend'>{}</ol>Requests/s in a band, up to the whole table's peak\
         </figcaption>",
        (0..=SHADES).map(step).collect::<Html>()
    )
}

/// Leaves out a long prefix that all keys share, so that the bytes that tell them apart fit.
fn labels(keys: &[Bytes]) -> Vec<String> {
    const KEPT: usize = 4;
    let shared = match keys {
        [first, .., last] => first.iter().zip(last).take_while(|(one, other)| one == other).count(),
        _ => 0,
    };
    let skipped = if shared > 3 * KEPT { shared - KEPT } else { 0 };
    let label = |key: &Bytes| {
        let end = key.len().min(skipped + LABEL_BYTES);
        let [before, after] = [skipped > 0, end < key.len()].map(|cut| if cut { "…" } else { "" });
        format!("{before}{}{after}", Escaped(&key[skipped..end]))
    };
    keys.iter().map(label).collect()
}

fn hot_rows(map: &HeatMap) -> Html {
    let row = |(key, share): &(Bytes, f32)| {
        let more = if key.len() == HEAT_KEY_BYTES { "… (all keys that begin so)" } else { "" };
        let share = figure_cells([percent(*share)]);
        html!("<tr><td class='long'>{}{}</td>{}</tr>\n", widgets::key(key), more, share)
    };
    Html::when(!map.hot_rows.is_empty(), || {
        let list = grid(&["Hot row"], &["Share of requests"], map.hot_rows.iter().map(row));
        html!("<div id='hot-rows'>{}</div>", list)
    })
}

/// Formats a rate with two or three significant digits.
fn show_rate(rate: f32) -> String {
    match rate {
        ..=0.0 => "0".into(),
        ..9.95 => format!("{rate:.*}", (1.0 - rate.log10().floor()) as usize),
        ..999.5 => format!("{rate:.0}"),
        ..999_500.0 => format!("{}k", show_rate(rate / 1e3)),
        _ => format!("{}M", show_rate(rate / 1e6)),
    }
}

/// Formats a time in UTC, with seconds if a column is shorter than a minute.
fn time_of_day(second: u64, span: u64) -> String {
    let minutes = format!("{:02}:{:02}", second / 3600 % 24, second / 60 % 60);
    if span < 60 { format!("{minutes}:{:02}", second % 60) } else { minutes }
}
