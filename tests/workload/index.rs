//! The index on the rows' tags: its upkeep during a run, and its comparison with a scan at the end.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use minke::{Admin, Connection, Escaped, KeyRange, Lookup, Row, Scan};

use super::history::History;
use super::reshape::Reshape;
use super::rows::{FAMILIES, TABLE, TAG, TAGS, tag_text};
use super::{eventually, is_outage};

const FAMILY: &str = FAMILIES[1];

/// The table of its entries, once there is an index.
pub async fn table(admin: &Admin) -> minke::Result<Option<String>> {
    Ok(admin.describe_table(TABLE).await?.indexes.pop().map(|index| index.table))
}

pub fn lookup_of(tags: &Range<u64>) -> Lookup {
    let (first, end) = (tag_text(tags.start), tag_text(tags.end));
    match tags.end - tags.start {
        1 => Lookup::value(FAMILY, TAG, first),
        TAGS => Lookup::range(FAMILY, TAG, KeyRange::default()),
        _ => Lookup::range(FAMILY, TAG, KeyRange::between((first, true), (end, false))),
    }
}

pub async fn create(admin: &Admin, history: &History, random: &mut Rng) {
    // After a call that an outage cut short, the master must finish the index by itself.
    let table = loop {
        if let Ok(Some(table)) = table(admin).await {
            break table;
        }
        match admin.create_index(TABLE, FAMILY, TAG).await {
            Ok(()) => {}
            Err(error) if is_outage(&error) => tokio::time::sleep(Duration::from_secs(1)).await,
            Err(error) => return history.violation(format!("creating the index failed: {error}")),
        }
    };
    history.records().is_index_created = true;
    // It is too small to split by itself, and a merge needs several regions.
    Reshape::Split.repeat(admin, &table, history, random).await;
}

pub async fn clean(admin: &Admin, history: &History) {
    match admin.clean_index(TABLE, FAMILY, TAG).await {
        Ok(removed) => {
            history.count("cleanings");
            history.add("stale entries removed", removed);
        }
        Err(error) if is_outage(&error) => {}
        Err(error) => history.violation(format!("a cleaning of the index failed: {error}")),
    }
}

/// Looks up each tag and all of them, if there is an index, and expects the rows of a scan.
pub async fn compare(connection: &Connection, history: &History) -> Result<()> {
    if table(&connection.admin()).await?.is_none() {
        return Ok(());
    }
    let data = connection.table(TABLE);
    let ranges: Vec<_> =
        (0..TAGS).map(|tag| tag..tag + 1).chain(std::iter::once(0..TAGS)).collect();
    let (scanned, found) = eventually("the rows to stay as they are", async || {
        let (scanned, mut found) = (data.scan(Scan::new()).collect_rows().await?, Vec::new());
        for tags in &ranges {
            found.push(data.lookup(lookup_of(tags)).collect_rows().await?);
        }
        // A write of unknown outcome can still arrive.
        ensure!(scanned == data.scan(Scan::new()).collect_rows().await?, "they have changed");
        Ok((scanned, found))
    })
    .await?;
    for (tags, found) in ranges.into_iter().zip(found) {
        let with = |tag| {
            scanned
                .iter()
                .filter(move |row| row.value(FAMILY, TAG) == Some(tag_text(tag).as_bytes()))
        };
        let expected: Vec<_> = tags.clone().flat_map(with).cloned().collect();
        if found != expected {
            let (missed, added) = (only_in(&expected, &found), only_in(&found, &expected));
            history.violation(format!(
                "a lookup of tags {tags:?} differs from a scan: it misses {missed:?}, and adds {added:?}"
            ));
        }
        history.count("comparisons with a scan");
    }
    Ok(())
}

fn only_in(these: &[Row], others: &[Row]) -> Vec<String> {
    these
        .iter()
        .filter(|row| !others.contains(row))
        .map(|row| Escaped(row.key()).to_string())
        .collect()
}

/// A cleaning must leave one entry for each tag that any version of a row has.
pub async fn clean_and_compare(connection: &Connection, history: &History) -> Result<()> {
    let admin = connection.admin();
    let Some(index) = table(&admin).await? else { return Ok(()) };
    admin.clean_index(TABLE, FAMILY, TAG).await?;
    let scan = Scan::new().column(FAMILY, TAG).all_versions();
    let rows = connection.table(TABLE).scan(scan).collect_rows().await?;
    let tags = rows.iter().map(|row| row.cells().map(|it| it.value).collect::<BTreeSet<_>>().len());
    let (needed, entries) =
        (tags.sum::<usize>() as u64, connection.table(&index).count(Scan::new()).await?);
    if entries != needed {
        history.violation(format!("the cleaned index has {entries} entries, not {needed}"));
    }
    compare(connection, history).await
}
