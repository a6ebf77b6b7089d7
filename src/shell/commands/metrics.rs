//! What a scan cost, as `ALL_METRICS` and `METRICS` show it.

use anyhow::Result;
use serde_json::json;

use crate::client::ScanMetrics;
use crate::shell::arguments::Options;
use crate::shell::output::Output;
use crate::shell::value::Value;

pub const METRICS_OPTIONS: &[&str] = &["ALL_METRICS", "METRICS"];

/// The names of the metrics to show, if any are asked for. An empty list is all of them.
pub fn wanted(options: &Options) -> Result<Option<Vec<String>>> {
    let all = options.get("ALL_METRICS", Value::boolean)? == Some(true);
    let named = options.get("METRICS", |names, _| {
        names.flatten().iter().map(|name| name.setting("the name of a metric")).collect()
    })?;
    Ok(named.or(all.then(Vec::new)))
}

pub fn show(metrics: ScanMetrics, wanted: &[String], out: &mut Output) -> Result<()> {
    let figures = [
        ("BLOCKS_READ", metrics.blocks_read),
        ("REGIONS_SCANNED", metrics.regions),
        ("ROWS_FILTERED", metrics.rows_read.saturating_sub(metrics.rows_returned)),
        ("ROWS_RETURNED", metrics.rows_returned),
        ("ROWS_SCANNED", metrics.rows_read),
        ("RPC_CALLS", metrics.requests),
    ];
    out.line("")?;
    out.header("METRIC", "VALUE")?;
    for (name, figure) in figures {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            out.entry(name, figure, json!({ "metric": name, "value": figure }))?;
        }
    }
    let names = figures.map(|(name, _)| name);
    for name in wanted.iter().filter(|name| !names.contains(&name.as_str())) {
        out.line(format_args!("NOTE: {name} is not measured; there are {}", names.join(", ")))?;
    }
    Ok(())
}
