//! `/metrics`. State is read when it is asked for, so nothing stale or dropped is ever shown.

mod exposition;
mod process;
mod server;
mod tables;

use std::sync::Arc;

use exposition::Exposition;
use hyper::StatusCode;
use server::ServerMetrics;
use tables::TableMetrics;

use super::health::Health;
use crate::actors::Node;
use crate::meters;
use crate::runtime::threads;

pub struct Scraper {
    is_enabled: bool,
    server: ServerMetrics,
    tables: TableMetrics,
}

impl Scraper {
    pub fn new(node: &Node, health: Arc<Health>) -> Self {
        Self {
            is_enabled: node.config.metrics,
            server: ServerMetrics::new(node, health),
            tables: TableMetrics::new(node),
        }
    }

    pub async fn page(self: Arc<Self>) -> (StatusCode, String) {
        if !self.is_enabled {
            return (StatusCode::NOT_FOUND, "The config file sets metrics = false.\n".into());
        }
        // Rendering takes time in proportion to the regions, and this thread also runs the master.
        match threads::spawn_blocking(move || self.render()).await {
            Some(text) => (StatusCode::OK, text),
            None => {
                (StatusCode::INTERNAL_SERVER_ERROR, "The metrics could not be rendered.\n".into())
            }
        }
    }

    fn render(&self) -> String {
        let recorded = meters::recorder().map(|it| it.render()).unwrap_or_default();
        let mut out = Exposition::appending_to(recorded);
        process::write(&mut out);
        self.server.write(&mut out);
        self.tables.write(&mut out);
        out.text
    }
}
