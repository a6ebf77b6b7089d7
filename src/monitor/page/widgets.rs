//! The pieces that pages are made of.

use std::ops::Range;

use bytesize::ByteSize;

use super::html::{Html, html};
use super::params::{Choice, Params};
use crate::model::{Error, Escaped, Result};

/// A key may have 64 KiB, of which a page shows this many bytes.
const SHOWN_BYTES: usize = 256;

pub fn section(id: &str, title: &str, content: Result<Html>) -> Html {
    let content = content.unwrap_or_else(|error| problem(&error));
    html!("<section id='{}'><h2>{}</h2>{}</section>\n", id, title, content)
}

pub fn problem(error: &Error) -> Html {
    html!("<p class='problem'>Not shown: {}</p>", error)
}

pub fn nothing(text: &str) -> Html {
    html!("<p class='quiet'>{}</p>", text)
}

/// A row of tiles, each with a label and its value.
pub fn tiles<const N: usize>(figures: [(&str, String); N]) -> Html {
    let tile = |(label, value)| html!("<div><dt>{}</dt><dd>{}</dd></div>", label, value);
    html!("<dl class='tiles'>{}</dl>\n", figures.into_iter().map(tile).collect::<Html>())
}

/// A table whose columns are headed by `words` and then by `figures`. The latter align right.
pub fn grid(words: &[&str], figures: &[&str], rows: impl IntoIterator<Item = Html>) -> Html {
    html!(
        "<div class='scroll'><table><thead><tr>{}{}</tr></thead><tbody>\n{}</tbody></table></div>",
        words.iter().map(|heading| html!("<th>{}</th>", heading)).collect::<Html>(),
        figures.iter().map(|heading| html!("<th class='n'>{}</th>", heading)).collect::<Html>(),
        rows.into_iter().collect::<Html>()
    )
}

pub fn figure_cells<const N: usize>(figures: [String; N]) -> Html {
    figures.iter().map(|figure| html!("<td class='n'>{}</td>", figure)).collect()
}

/// A figure, with a bar for how it compares to the greatest.
pub fn bar_cell(value: u64, greatest: u64) -> Html {
    let width = value.saturating_mul(100).div_ceil(greatest.max(1));
    html!(
        "<td class='n'>{}<svg class='bar' aria-hidden='true'><rect width='{}%' height='100%'/></svg></td>",
        count(value),
        width
    )
}

#[derive(Clone, Copy)]
pub enum Tone {
    Good,
    Bad,
    Plain,
}

pub fn badge(tone: Tone, text: &str) -> Html {
    let class = match tone {
        Tone::Good => "good",
        Tone::Bad => "bad",
        Tone::Plain => "plain",
    };
    html!("<span class='badge {}'>{}</span>", class, text)
}

pub fn key(key: &[u8]) -> Html {
    let shown = &key[..key.len().min(SHOWN_BYTES)];
    html!("<code>{}</code>{}", Escaped(shown), if shown.len() < key.len() { "…" } else { "" })
}

pub fn names<'a>(names: impl Iterator<Item = &'a String>) -> Html {
    let name = |(index, name)| html!("{}<code>{}</code>", if index > 0 { ", " } else { "" }, name);
    names.enumerate().map(name).collect()
}

/// Links that set one parameter.
pub fn switch<T: PartialEq>(
    params: &Params,
    (name, anchor): (&str, &str),
    choices: &[Choice<T>],
    current: T,
) -> Html {
    let link = |(text, label, value): &Choice<T>| {
        let link = params.with(name, text).link();
        html!("<a href='{}#{}' aria-current='{}'>{}</a>", link, anchor, *value == current, label)
    };
    html!("<nav class='switch'>{}</nav>", choices.iter().map(link).collect::<Html>())
}

/// A form that sets one parameter, and goes back to the first page.
pub fn finder(params: &Params, (name, anchor): (&str, &str), label: &str) -> Html {
    html!(
        "<form action='#{}'>{}<input type='search' name='{}' value='{}' placeholder='{}' \
         aria-label='{}'><button>Find</button></form>",
        anchor,
        params.without(&[name, "page"]).hidden_fields(),
        name,
        params.get(name).unwrap_or_default(),
        label,
        label
    )
}

/// Returns the range of items on a page, and links to other pages. A number past the end gives the
/// last page.
pub fn paged(
    params: &Params,
    anchor: &str,
    page: usize,
    (items, per_page): (usize, usize),
) -> (Range<usize>, Html) {
    let last = items.saturating_sub(1) / per_page;
    let page = page.min(last);
    let shown = page * per_page..items.min((page + 1) * per_page);
    let link = |(label, to): (&str, usize)| match to == page {
        true => html!("<span class='quiet'>{}</span>", label),
        false => {
            html!("<a href='{}#{}'>{}</a>", params.with("page", to + 1).link(), anchor, label)
        }
    };
    let steps = [
        ("First", 0),
        ("Previous", page.saturating_sub(1)),
        ("Next", last.min(page + 1)),
        ("Last", last),
    ];
    let [from, to, of] = [shown.start + 1, shown.end, items].map(|number| count(number as u64));
    let links: Html = steps.into_iter().map(link).collect();
    let pager =
        html!("<nav class='pager'><span>{} to {} of {}</span>{}</nav>", from, to, of, links);
    (shown, Html::when(last > 0, || pager))
}

pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string()
}

/// Formats a duration in its two largest units.
pub fn duration(seconds: u64) -> String {
    let (larger, smaller) = match seconds {
        ..60 => return format!("{seconds} s"),
        60..3600 => ((seconds / 60, "min"), (seconds % 60, "s")),
        3600..86_400 => ((seconds / 3600, "h"), (seconds / 60 % 60, "min")),
        _ => ((seconds / 86_400, "d"), (seconds / 3600 % 24, "h")),
    };
    let rest = if smaller.0 > 0 { format!(" {} {}", smaller.0, smaller.1) } else { String::new() };
    format!("{} {}{rest}", larger.0, larger.1)
}

pub fn percent(share: f32) -> String {
    format!("{:.*}%", usize::from(share < 0.095), share * 100.0)
}
