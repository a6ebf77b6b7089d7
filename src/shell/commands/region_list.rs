//! The `list_regions` command, and how a region is shown.

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::servers::parse_address;
use crate::Escaped;
use crate::client::RegionInfo;
use crate::shell::arguments::{Arguments, Options};
use crate::shell::output::Output;
use crate::shell::session::Session;
use crate::shell::units;
use crate::shell::value::Value;
use crate::transfer::json::JsonBytes;

pub const OPTIONS: &[&str] = &["SERVER_NAME"];
const NO_LOCALITY: &str = "is not supported: every server reads the same storage";

/// A column of the listing: its title, its least width, and its text for a region.
type Column = (&'static str, usize, fn(&RegionInfo) -> String);

/// The columns that are shown unless others are chosen. The widths are HBase's.
const DEFAULT_COLUMNS: &[Column] = &[
    ("SERVER_NAME", 12, |region| Escaped(server(region).as_bytes()).to_string()),
    ("REGION_NAME", 12, |region| region.id.to_string()),
    ("START_KEY", 10, |region| keys(region).0),
    ("END_KEY", 10, |region| keys(region).1),
    ("SIZE", 5, |region| units::megabytes(region.store_file_bytes).to_string()),
    ("REQ", 5, |region| region.requests_per_second.to_string()),
];
const EXTRA_COLUMNS: &[Column] = &[
    ("STATE", 6, |region| if region.available { "OPEN" } else { "CLOSED" }.into()),
    ("FILES", 5, |region| region.store_files.to_string()),
    ("BYTES", 5, |region| region.store_file_bytes.to_string()),
];

pub async fn list_regions(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let table = arguments.table_name()?;
    let prefix = arguments.optional("the server", server_prefix)?.unwrap_or_default();
    let columns = arguments.optional("a column", columns)?.filter(|chosen| !chosen.is_empty());
    let mut regions = session.admin().list_regions(&table).await?;
    regions.retain(|region| server(region).starts_with(&prefix));
    show(&regions, columns.as_deref().unwrap_or(DEFAULT_COLUMNS), &mut session.out)
}

fn server_prefix(value: &Value, what: &str) -> Result<String> {
    let prefix = match value {
        Value::Hash(pairs) => {
            if pairs.iter().any(|(key, _)| key == b"LOCALITY_THRESHOLD") {
                bail!("LOCALITY_THRESHOLD {NO_LOCALITY}");
            }
            let mut options = Options::default();
            options.add(pairs, "list_regions", &[OPTIONS])?;
            options.get("SERVER_NAME", Value::name)?.unwrap_or_default()
        }
        _ => value.name(what)?,
    };
    Ok(parse_address(&prefix).unwrap_or_else(|| prefix.replace(',', ":")))
}

fn columns(value: &Value, what: &str) -> Result<Vec<Column>> {
    let all = [DEFAULT_COLUMNS, EXTRA_COLUMNS].concat();
    let find = |value: &Value| {
        let name = value.setting(what)?.to_ascii_uppercase();
        if name == "LOCALITY" {
            bail!("LOCALITY {NO_LOCALITY}");
        }
        all.iter().find(|(title, ..)| *title == name).copied().with_context(|| {
            let titles: Vec<_> = all.iter().map(|(title, ..)| *title).collect();
            value.is_not(&format!("one of {}", titles.join(", ")), what)
        })
    };
    value.flatten().into_iter().map(find).collect()
}

fn show(regions: &[RegionInfo], columns: &[Column], out: &mut Output) -> Result<()> {
    let widths = columns.iter().map(|&(_, least, text)| {
        regions.iter().map(|region| text(region).len()).fold(least, usize::max)
    });
    let widths: Vec<_> = widths.collect();
    // Padded by hand, since a key can be wider than a format string allows.
    let line = |text: &dyn Fn(&Column, usize) -> String| -> String {
        let cells = columns.iter().zip(&widths).map(|(column, &width)| {
            let text = text(column, width);
            format!(" {}{text} |", " ".repeat(width - text.len()))
        });
        cells.collect()
    };
    out.caption(line(&|(title, ..), _| (*title).into()))?;
    out.caption(line(&|_, width| "-".repeat(width)))?;
    for region in regions {
        out.result(line(&|(.., text), _| text(region)), object(region))?;
    }
    out.result(format_args!(" {} rows", regions.len()), json!({ "rows": regions.len() }))
}

fn server(region: &RegionInfo) -> &str {
    region.server.as_deref().unwrap_or_default()
}

/// A region's start key and end key, each empty if the region has no bound there.
pub fn keys(region: &RegionInfo) -> (String, String) {
    let end = region.range.end.as_deref().unwrap_or_default();
    (Escaped(&region.range.start).to_string(), Escaped(end).to_string())
}

pub fn object(region: &RegionInfo) -> serde_json::Value {
    json!({
        "region": region.id, "server": region.server,
        "start": JsonBytes(&region.range.start), "end": region.range.end.as_ref().map(JsonBytes),
        "available": region.available, "files": region.store_files, "bytes": region.store_file_bytes,
        "memstoreBytes": region.memstore_bytes, "requestsPerSecond": region.requests_per_second,
    })
}
