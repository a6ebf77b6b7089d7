//! The page of one table: its load, schema and regions.

use super::client::AdminClient;
use super::html::{Html, html};
use super::params::Params;
use super::regions::{Listing, Totals};
use super::widgets::{self, Tone, badge, count, figure_cells, grid, section, size};
use super::{Document, heat};
use crate::model::{CoprocessorSpec, Error, FamilySchema, IndexInfo, Result, TableSchema};
use crate::rpc::message::TableInfo;

pub async fn render(client: &AdminClient<'_>, params: &Params) -> Result<Document> {
    let name = params.get("name").ok_or_else(|| Error::Invalid("name must be given".into()))?;
    let (view, listing) = (heat::View::of(params)?, Listing::of(params)?);
    let table = client.table(name).await?;
    let name = &table.schema.name;
    let (load, regions) = tokio::join!(view.render(client, params, name), client.regions(name));
    let totals = regions.as_deref().ok().map(Totals::of);
    let summary = |totals: &Totals| {
        widgets::tiles([
            ("Regions", count(table.split_keys.len() as u64 + 1)),
            ("Requests/s", count(totals.requests_per_second)),
            ("In files", size(totals.store_file_bytes)),
            ("In memstores", size(totals.memstore_bytes)),
        ])
    };
    let body = html!(
        "<h1>{} {}</h1>{}{}{}{}",
        name,
        state(&table, totals.as_ref()),
        totals.as_ref().map(summary).unwrap_or_default(),
        section("load", "Load", load),
        section("schema", "Schema", Ok(schema(&table))),
        section("regions", "Regions", regions.map(|regions| listing.render(params, regions)))
    );
    Ok(Document { title: name.clone(), body })
}

pub fn state(table: &TableInfo, totals: Option<&Totals>) -> Html {
    match totals.map_or(0, |totals| totals.unavailable) {
        _ if !table.enabled => badge(Tone::Plain, "disabled"),
        0 if table.schema.read_only => badge(Tone::Good, "read-only"),
        0 => badge(Tone::Good, "enabled"),
        closed => badge(Tone::Bad, &format!("{} region(s) not open", count(closed))),
    }
}

fn schema(TableInfo { schema, indexes, .. }: &TableInfo) -> Html {
    let families = grid(
        &["Family", "Compression", "Bloom filter", "In memory"],
        &["Versions", "Min. versions", "TTL", "Block size"],
        schema.families.iter().map(family),
    );
    let indexes = Html::when(!indexes.is_empty(), || {
        grid(&["Indexed column", "State", "Index"], &[], indexes.iter().map(index))
    });
    let coprocessors = Html::when(!schema.coprocessors.is_empty(), || {
        let rows = schema.coprocessors.iter().map(coprocessor);
        grid(&["Coprocessor", "Kind", "Arguments given"], &["Priority"], rows)
    });
    html!("{}{}{}{}", families, indexes, coprocessors, widgets::nothing(&settings(schema)))
}

fn family(family: &FamilySchema) -> Html {
    html!(
        "<tr><td class='long'><code>{}</code></td><td>{}</td><td>{}</td><td>{}</td>{}</tr>\n",
        family.name,
        family.compression,
        family.bloom_filter,
        if family.in_memory { "yes" } else { "no" },
        figure_cells([
            count(family.max_versions().into()),
            count(family.min_versions.into()),
            family.ttl_seconds.map_or("forever".into(), |ttl| widgets::duration(ttl.into())),
            size(family.block_size.into()),
        ])
    )
}

fn index(index: &IndexInfo) -> Html {
    html!(
        "<tr><td class='long'><code>{}:</code>{}</td><td>{}</td><td class='long'><a href='{}'>{}</a></td></tr>\n",
        index.family,
        widgets::key(&index.qualifier),
        if index.is_ready { badge(Tone::Good, "ready") } else { badge(Tone::Plain, "not ready") },
        Params::table_link(&index.table),
        index.table
    )
}

/// Shows only the names of its arguments, since their values may be secrets.
fn coprocessor(spec: &CoprocessorSpec) -> Html {
    html!(
        "<tr><td>{}</td><td>{}</td><td class='long'>{}</td>{}</tr>\n",
        spec.name,
        if spec.module.is_some() { "WebAssembly" } else { "built in" },
        widgets::names(spec.arguments.iter().map(|(name, _)| name)),
        figure_cells([spec.priority.to_string()])
    )
}

fn settings(schema: &TableSchema) -> String {
    let settings = [
        Some(format!("Durability is {}.", schema.durability)),
        schema.memstore_flush_size.map(|bytes| format!("Regions flush at {}.", size(bytes))),
        match schema.split_enabled {
            true => schema.max_file_size.map(|bytes| format!("Regions split at {}.", size(bytes))),
            false => Some("Regions do not split by themselves.".into()),
        },
    ];
    settings.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
