//! The checks at the end of a run.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use minke::Admin;

use super::checker::first_anomaly;
use super::history::{Event, Op, Records};
use super::index;
use super::rows::{TABLE, is_counter};

/// What is wrong with the rows. The history of each such row is written to a file in `folder`.
pub fn check_rows(records: &mut Records, folder: &Path) -> Result<Vec<String>> {
    let mut violations = Vec::new();
    for (&row, events) in &mut records.rows {
        events.sort_by_key(|it| it.called);
        let anomaly = first_anomaly(events).map(|it| format!("no order explains {it}"));
        let miscount = is_counter(row).then(|| miscount(events)).flatten();
        let found: Vec<_> = anomaly.into_iter().chain(miscount).collect();
        if !found.is_empty() {
            let file = format!("row-{row}.history");
            let mut lines = String::new();
            events.iter().try_for_each(|event| writeln!(lines, "{event}"))?;
            std::fs::create_dir_all(folder)?;
            std::fs::write(folder.join(&file), lines)?;
            violations.push(format!("row {row}: {}; see {file}", found.join("; ")));
        }
    }
    Ok(violations)
}

/// Judges the read that ends the run, if it got that far.
fn miscount(events: &[Event]) -> Option<String> {
    let increments = events.iter().filter(|it| matches!(it.op, Op::Increment(_)));
    let most = increments.clone().count() as u64;
    let least = increments.filter(|it| it.returned.is_some()).count() as u64;
    let (last, earlier) = events.split_last()?;
    let Op::Read(value) = last.op else { return None };
    if earlier.iter().any(|it| it.returned > Some(last.called)) {
        return None;
    }
    let (value, unknown) = (value.unwrap_or(0), most - least);
    (!(least..=most).contains(&value))
        .then(|| format!("it counts {value} after {least} increments and {unknown} unknown ones"))
}

/// The test's table, and that of any index.
pub async fn tables(admin: &Admin) -> Result<Vec<String>> {
    Ok([TABLE.into()].into_iter().chain(index::table(admin).await?).collect())
}

/// Gives the number of regions, if those of each table tile the key space and are all available.
pub async fn check_regions(admin: &Admin) -> Result<usize> {
    let mut regions = 0;
    for table in tables(admin).await? {
        regions += check_tiling(admin, &table).await?;
    }
    Ok(regions)
}

async fn check_tiling(admin: &Admin, table: &str) -> Result<usize> {
    let regions = admin.list_regions(table).await?;
    let mut next = Some(Default::default());
    for region in &regions {
        let range = &region.range;
        ensure!(next.as_ref() == Some(&range.start), "{region:?} should start at {next:?}");
        ensure!(!range.is_empty(), "{region:?} is empty");
        ensure!(region.available, "{region:?} is not available");
        next = range.end.clone();
    }
    ensure!(next.is_none(), "no region starts at {next:?}");
    Ok(regions.len())
}

/// Fails if storage has a folder of a region that no longer exists.
pub async fn check_folders(admin: &Admin, listed: BTreeSet<String>) -> Result<()> {
    ensure!(!listed.is_empty(), "storage has no folder of any region");
    let mut regions = Vec::new();
    for table in tables(admin).await? {
        regions.extend(admin.list_regions(&table).await?);
    }
    let is_live = |folder: &str| regions.iter().any(|it| it.id.to_string() == folder);
    let left: Vec<_> = listed.iter().map(String::as_str).filter(|it| !is_live(it)).collect();
    ensure!(left.is_empty(), "storage still has the folders of regions {}", left.join(", "));
    Ok(())
}
