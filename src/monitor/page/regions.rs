//! The list of a table's regions, a page at a time.

use std::cmp::Reverse;

use super::html::{Html, html};
use super::params::{Choice, Params};
use super::widgets::{self, Tone, badge, bar_cell, count, figure_cells, grid, size};
use crate::model::Result;
use crate::rpc::message::RegionInfo;

const PER_PAGE: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Key,
    Requests,
    Size,
    State,
}

const ORDERS: [Choice<Order>; 4] = [
    ("key", "By key", Order::Key),
    ("requests", "Busiest", Order::Requests),
    ("size", "Largest", Order::Size),
    ("state", "Not open first", Order::State),
];

pub struct Totals {
    pub unavailable: u64,
    pub store_file_bytes: u64,
    pub memstore_bytes: u64,
    pub requests_per_second: u64,
}

impl Totals {
    pub fn of(regions: &[RegionInfo]) -> Self {
        let sum = |figure: fn(&RegionInfo) -> u64| regions.iter().map(figure).sum();
        Self {
            unavailable: sum(|it| u64::from(!it.available)),
            store_file_bytes: sum(|it| it.store_file_bytes),
            memstore_bytes: sum(|it| it.memstore_bytes),
            requests_per_second: sum(|it| it.requests_per_second),
        }
    }
}

/// Which regions the viewer wants to see.
pub struct Listing {
    order: Order,
    page: Option<usize>,
    row: Option<Vec<u8>>,
}

impl Listing {
    pub fn of(params: &Params) -> Result<Self> {
        let order = params.choice("order", &ORDERS)?.unwrap_or(Order::Key);
        Ok(Self { order, page: params.page()?, row: params.key("row") })
    }

    pub fn render(&self, params: &Params, mut regions: Vec<RegionInfo>) -> Html {
        regions.sort_by_key(|region| match self.order {
            Order::Key => Reverse(0),
            Order::Requests => Reverse(region.requests_per_second),
            Order::Size => Reverse(region.store_file_bytes + region.memstore_bytes),
            Order::State => Reverse((!region.available).into()),
        });
        let holds_row =
            |it: &RegionInfo| self.row.as_ref().is_some_and(|row| it.range.contains(row));
        let page = self.page.or(regions.iter().position(holds_row).map(|at| at / PER_PAGE));
        let (shown, pager) =
            widgets::paged(params, "regions", page.unwrap_or(0), (regions.len(), PER_PAGE));
        let busiest = regions.iter().map(|it| it.requests_per_second).max().unwrap_or(0);
        let rows = regions[shown].iter().map(|region| row(region, holds_row(region), busiest));
        let controls = Html::when(regions.len() > 1, || {
            html!(
                "<div class='controls'>{}{}</div>",
                widgets::switch(
                    &params.without(&["page"]),
                    ("order", "regions"),
                    &ORDERS,
                    self.order
                ),
                widgets::finder(params, ("row", "found"), "Row key")
            )
        });
        let words = ["Id", "First key", "Ends before", "Server", "State"];
        let list = grid(&words, &["Files", "In files", "In memstore", "Requests/s"], rows);
        html!("{}{}{}{}", controls, pager, list, pager)
    }
}

fn row(region: &RegionInfo, is_found: bool, busiest: u64) -> Html {
    let bound = |key: Option<&[u8]>, open_end| match key.filter(|key| !key.is_empty()) {
        Some(key) => widgets::key(key),
        None => html!("<span class='quiet'>{}</span>", open_end),
    };
    let sizes =
        [count(region.store_files), size(region.store_file_bytes), size(region.memstore_bytes)];
    html!(
        "<tr{}><td>{}</td><td class='long'>{}</td><td class='long'>{}</td><td>{}</td><td>{}</td>{}{}</tr>\n",
        Html::when(is_found, || html!(" id='found'")),
        region.id,
        bound(Some(&region.range.start), "the start"),
        bound(region.range.end.as_deref(), "the end"),
        region.server.as_deref().unwrap_or_default(),
        if region.available { badge(Tone::Good, "open") } else { badge(Tone::Bad, "not open") },
        figure_cells(sizes),
        bar_cell(region.requests_per_second, busiest)
    )
}
