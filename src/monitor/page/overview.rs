//! The front page: servers, tables and running work.

use futures::future::join_all;

use super::Document;
use super::client::AdminClient;
use super::html::{Html, html};
use super::params::Params;
use super::regions::Totals;
use super::widgets::{self, Tone, badge, bar_cell, count, figure_cells, grid, section, size};
use crate::model::Result;
use crate::rpc::message::{ServerStatus, Status, TableInfo, Task};

/// Each table that is shown costs a report from its servers.
const TABLES_PER_PAGE: usize = 25;

pub async fn render(client: &AdminClient<'_>, params: &Params) -> Result<Document> {
    let page = params.page()?.unwrap_or(0);
    let (status, tables) = tokio::join!(client.status(), tables(client, params, page));
    if let (Err(error), Err(_)) = (&status, &tables) {
        return Err(error.clone());
    }
    let part = |render: fn(&Status) -> Html| status.as_ref().map(render).map_err(Clone::clone);
    let version = |status: &Status| html!(" <span class='quiet'>version {}</span>", status.version);
    let body = html!(
        "<h1>Status{}</h1>{}{}{}{}",
        part(version).unwrap_or_default(),
        part(summary).unwrap_or_default(),
        section("servers", "Servers", part(servers)),
        section("tables", "Tables", tables),
        section("work", "Running work", part(work))
    );
    Ok(Document { title: "Status".into(), body })
}

fn summary(status: &Status) -> Html {
    widgets::tiles([
        ("Servers", count(status.servers)),
        ("Tables", count(status.tables)),
        ("Open regions", count(status.regions)),
        ("Requests/s", count(status.members.iter().map(|it| it.requests_per_second).sum())),
        ("In files", size(status.store_file_bytes)),
        ("In memstores", size(status.memstore_bytes)),
        ("In caches", size(status.cache_bytes)),
    ])
}

fn servers(status: &Status) -> Html {
    let busiest = status.members.iter().map(|it| it.requests_per_second).max().unwrap_or(0);
    let unknown = || html!("<td colspan='4'></td>");
    let live = |server: &ServerStatus| {
        let state = match server.is_reachable {
            true => badge(Tone::Good, "live"),
            false => badge(Tone::Bad, "not answering"),
        };
        let role = Html::when(server.is_master, || badge(Tone::Plain, "master"));
        let sizes =
            [count(server.regions), size(server.store_file_bytes), size(server.memstore_bytes)];
        let figures = match server.is_reachable {
            true => {
                html!("{}{}", figure_cells(sizes), bar_cell(server.requests_per_second, busiest))
            }
            false => unknown(),
        };
        let ServerStatus { address, version, protocol_version, group, .. } = server;
        html!(
            "<tr><td>{}</td><td>{} {}</td><td>{} <span class='quiet'>protocol {}</span></td>\
             <td>{}</td>{}</tr>\n",
            address,
            state,
            role,
            version,
            u64::from(*protocol_version),
            group,
            figures
        )
    };
    let dead = |address| {
        let state = badge(Tone::Bad, "dead, failing over");
        html!("<tr><td>{}</td><td>{}</td><td colspan='2'></td>{}</tr>\n", address, state, unknown())
    };
    let rows = status.dead_servers.iter().map(dead).chain(status.members.iter().map(live));
    let upgrade = format!(
        "The cluster version is {}, until finalize_upgrade raises it.",
        status.cluster_version
    );
    html!(
        "{}{}{}",
        grid(
            &["Address", "State", "Version", "Group"],
            &["Regions", "In files", "In memstores", "Requests/s"],
            rows
        ),
        Html::when(status.is_upgrading(), || widgets::nothing(&upgrade)),
        Html::when(!status.is_balancing, || widgets::nothing("The balancer is off."))
    )
}

async fn tables(client: &AdminClient<'_>, params: &Params, page: usize) -> Result<Html> {
    let mut tables = client.tables().await?;
    if tables.is_empty() {
        return Ok(widgets::nothing("There are no tables to show."));
    }
    let wanted = params.get("find").unwrap_or_default().trim().to_lowercase();
    let finder = Html::when(tables.len() > TABLES_PER_PAGE || !wanted.is_empty(), || {
        html!(
            "<div class='controls'>{}</div>",
            widgets::finder(params, ("find", "tables"), "Part of a name")
        )
    });
    tables.retain(|table| table.schema.name.to_lowercase().contains(&wanted));
    if tables.is_empty() {
        return Ok(html!("{}{}", finder, widgets::nothing("No table has that in its name.")));
    }
    let (shown, pager) = widgets::paged(params, "tables", page, (tables.len(), TABLES_PER_PAGE));
    let tables = &tables[shown];
    let totals = async |table: &TableInfo| {
        client.regions(&table.schema.name).await.map(|regions| Totals::of(&regions))
    };
    let totals = join_all(tables.iter().map(totals)).await;
    let busiest = totals.iter().flatten().map(|it| it.requests_per_second).max().unwrap_or(0);
    let rows = tables.iter().zip(totals).map(|(table, totals)| table_row(table, totals, busiest));
    let figures = ["Regions", "In files", "In memstores", "Requests/s"];
    Ok(html!("{}{}{}", finder, grid(&["Name", "State", "Families"], &figures, rows), pager))
}

fn table_row(table: &TableInfo, totals: Result<Totals>, busiest: u64) -> Html {
    const SHOWN_FAMILIES: usize = 4;
    let (name, families) = (&table.schema.name, &table.schema.families);
    let shown = widgets::names(families.iter().take(SHOWN_FAMILIES).map(|it| &it.name));
    let more = families.len().saturating_sub(SHOWN_FAMILIES);
    let figures = match &totals {
        Ok(totals) => html!(
            "{}{}",
            figure_cells([size(totals.store_file_bytes), size(totals.memstore_bytes)]),
            bar_cell(totals.requests_per_second, busiest)
        ),
        Err(_) if !table.enabled => html!("<td colspan='3'></td>"),
        Err(error) => html!("<td colspan='3' class='quiet'>{}</td>", error),
    };
    html!(
        "<tr><td><a href='{}'>{}</a></td><td>{}</td><td>{}{}</td>{}{}</tr>\n",
        Params::table_link(name),
        name,
        super::table::state(table, totals.as_ref().ok()),
        shown,
        Html::when(more > 0, || html!(" and {} more", more)),
        figure_cells([count(table.split_keys.len() as u64 + 1)]),
        figures
    )
}

fn work(status: &Status) -> Html {
    if status.tasks.is_empty() {
        return widgets::nothing("No flush or compaction is running.");
    }
    let row = |task: &Task| {
        let age = figure_cells([widgets::duration(task.running_ms / 1000)]);
        html!("<tr><td class='long'>{}</td>{}</tr>\n", task.description, age)
    };
    grid(&["Task"], &["Running for"], status.tasks.iter().map(row))
}
