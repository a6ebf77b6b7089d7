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

pub async fn page(node: &Arc<Node>) -> (StatusCode, String) {
    if !node.config.metrics {
        return (StatusCode::NOT_FOUND, "The config file sets metrics = false.\n".into());
    }
    // It takes time in proportion to the tables and regions, so it leaves the master's thread.
    let node = node.clone();
    match tokio::task::spawn_blocking(move || render(&node)).await {
        Ok(text) => (StatusCode::OK, text),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
    }
}

fn render(node: &Node) -> String {
    let mut sheet = Sheet::after(meters::recorder().map(|it| it.render()).unwrap_or_default());
    process::show(&mut sheet);
    server::show(&mut sheet, node);
    tables::show(&mut sheet, node);
    sheet.text
}
