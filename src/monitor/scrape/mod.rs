//! `/metrics`. State is read when it is asked for, so nothing stale or dropped is ever shown.

mod process;
mod server;
mod sheet;
mod tables;

use std::sync::Arc;

use hyper::StatusCode;
use sheet::Sheet;

use crate::actors::Node;
use crate::meters;
use crate::runtime::threads;

pub async fn page(node: &Arc<Node>) -> (StatusCode, String) {
    if !node.config.metrics {
        return (StatusCode::NOT_FOUND, "The config file sets metrics = false.\n".into());
    }
    // It takes time in proportion to the tables and regions, so it leaves the master's thread.
    let node = node.clone();
    match threads::spawn_blocking(move || render(&node)).await {
        Some(text) => (StatusCode::OK, text),
        None => (StatusCode::INTERNAL_SERVER_ERROR, "The metrics could not be rendered.\n".into()),
    }
}

fn render(node: &Node) -> String {
    let mut sheet = Sheet::after(meters::recorder().map(|it| it.render()).unwrap_or_default());
    process::show(&mut sheet);
    server::show(&mut sheet, node);
    tables::show(&mut sheet, node);
    sheet.text
}
