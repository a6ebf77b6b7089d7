//! Running an unfinished load again loads exactly what is missing, and a finished one loads whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use minke::storage::disk::Operation;
use minke::{Delete, Get, Put, Scan};

use super::{BULK, hold_attaching, import, indexed, key, lines, loaded, report, spawn, with_table};
use crate::import_export::gzip;
use crate::rig::{Ending, Rig, eventually, keys, versions};
use crate::tool::Tool;

const ROWS: usize = 40;

/// Deletes a row that is loaded, changes the regions, and runs the load again. Gives the rows that
/// were loaded before, or `None` if the load had finished.
async fn check_rerun(rig: &Rig, step: usize) -> Option<usize> {
    let (table, admin) = (rig.table(), rig.admin());
    let before = loaded(&table).await;
    assert_eq!(indexed(&table).await, before, "step {step}");
    let deleted = before.first().cloned().unwrap_or("none".into());
    table.delete(Delete::row(&deleted)).await.unwrap();
    if step.is_multiple_of(2) {
        admin.split_table_at("t", key(7)).await.unwrap();
    } else {
        let regions = admin.list_regions("t").await.unwrap();
        admin.merge_regions(&[regions[0].id, regions[1].id]).await.unwrap();
    }
    if step.is_multiple_of(3) {
        admin.snapshot("t", "s").await.unwrap();
    }
    admin.major_compact("t").await.unwrap();

    let ran = import(rig, BULK, &lines(ROWS)).succeeded();
    if before.len() == ROWS && ran.stdout == report(ROWS) {
        assert_eq!(indexed(&table).await, before, "step {step}");
        return None;
    }
    assert!(ran.stdout.starts_with(&report(ROWS - before.len())), "step {step}: {ran:?}");
    assert_eq!(
        ran.stdout.contains(&format!("skipped {} row(s)", before.len())),
        !before.is_empty()
    );
    let expected: Vec<_> = (0..ROWS).map(key).filter(|key| *key != deleted).collect();
    assert_eq!(loaded(&table).await, expected, "step {step}");
    assert_eq!(indexed(&table).await, expected, "step {step}");
    Some(before.len())
}

/// Two regions, with an index and an unflushed write.
async fn prepared() -> Rig {
    let (rig, table) = with_table(&["00020"]).await;
    rig.admin().create_index("t", "f", "q").await.unwrap();
    table.put(Put::new("earlier").cell("g", "q", "")).await.unwrap();
    table.delete(Delete::row(key(3))).await.unwrap();
    rig
}

#[tokio::test]
async fn the_server_stops_at_each_of_its_writes() {
    let mut found = Vec::new();
    for step in 0.. {
        let mut rig = prepared().await;
        let (disk, left, was_cut) =
            (rig.disk.clone(), AtomicUsize::new(step), Arc::new(AtomicBool::new(false)));
        let cut = was_cut.clone();
        rig.disk.intercept(move |operation, _| {
            use Operation::{Create, Created, Sync};
            if matches!(operation, Create | Created | Sync) && left.fetch_sub(1, SeqCst) == 0 {
                disk.switch(false);
                cut.store(true, SeqCst);
            }
            Ok(())
        });
        let mut client = spawn(&rig, BULK, &lines(ROWS));
        eventually("the load ended", async || {
            was_cut.load(SeqCst) || client.try_wait().unwrap().is_some()
        })
        .await;
        client.kill().and_then(|()| client.wait()).unwrap();
        rig.disk.stop_intercepting();
        rig.restart(if step % 3 == 0 { Ending::Killed } else { Ending::PowerCut(step as u64) })
            .await;

        assert!(rig.table().exists(Get::new("earlier")).await.unwrap(), "step {step}");
        found.push(check_rerun(&rig, step).await);
        if !was_cut.load(SeqCst) {
            break;
        }
    }
    assert_eq!(found.last(), Some(&None));
    // Syncs of the log vary in number, so a later step may stop the load sooner.
    found.sort_unstable();
    found.dedup();
    assert_eq!(found, [None, Some(0), Some(20), Some(40)]);
}

#[tokio::test]
async fn the_client_is_killed_while_a_part_is_attached() {
    let rig = prepared().await;
    rig.flush().await;
    let gate = hold_attaching(&rig.disk);
    let mut client = spawn(&rig, BULK, &lines(ROWS));
    gate.reached().await;
    client.kill().and_then(|()| client.wait()).unwrap();
    drop(gate);
    eventually("the part showed", async || !loaded(&rig.table()).await.is_empty()).await;
    assert_eq!(check_rerun(&rig, 1).await, Some(20));
}

#[tokio::test]
async fn a_finished_load_loads_again() {
    let (mut rig, _) = with_table(&["00002"]).await;
    for _ in 0..3 {
        assert_eq!(import(&rig, BULK, &lines(4)).succeeded().stdout, report(4));
        rig.restart(Ending::Killed).await;
        assert_eq!(keys(&rig.table(), Scan::new()).await, [0, 1, 2, 3].map(key));
        rig.table().batch([0, 3].map(|row| Delete::row(key(row)))).await;
    }
    assert_eq!(versions(&rig.table(), &key(1)).await.len(), 3 + 1);
}

/// A load of `input` that has attached the rows before `m`, and fails at the rest.
async fn interrupted(input: &str) -> Rig {
    let (rig, _) = with_table(&["m"]).await;
    let last = format!("regions/{}/", rig.admin().list_regions("t").await.unwrap()[1].id);
    rig.disk.intercept(move |operation, name| {
        match operation == Operation::Create && name.starts_with(&last) {
            true => Err(std::io::Error::other("cut off")),
            false => Ok(()),
        }
    });
    import(&rig, BULK, input).failed_with("Run the same command again");
    rig.disk.stop_intercepting();
    rig
}

#[tokio::test]
async fn an_unfinished_load_is_known_by_its_rows_and_its_name() {
    let rig = interrupted("1,1,1\nz,z,z\n").await;
    let named = format!("{BULK} --load-name again");
    for (options, input, rows) in [
        (BULK, "1,1,1\nz,z,changed\n", 2),
        (&named, "1,1,1\nz,z,z\n", 2),
        (BULK, "z,z,z\r\n1,1,1", 1),
        (BULK, "1,1,1\nz,z,z\n", 2),
    ] {
        let ran = import(&rig, options, input).succeeded();
        assert!(ran.stdout.starts_with(&report(rows)), "{options} {input}: {ran:?}");
    }

    // Where a key repeats, the order is part of the content.
    let rig = interrupted("3,a,a\n3,b,b\nz,z,z\n").await;
    import(&rig, BULK, "3,b,b\n3,a,a\nz,z,z\n").succeeded();
    assert_eq!(crate::rig::text(&rig.table(), "3").await.unwrap(), "a");
}

#[tokio::test]
async fn a_table_or_family_that_is_made_anew_is_loaded_anew() {
    let input = lines(3) + "z,z,z\n";
    let rig = interrupted(&input).await;
    rig.admin().truncate_table("t", false).await.unwrap();
    assert_eq!(import(&rig, BULK, &input).succeeded().stdout, report(4));

    let rig = interrupted(&input).await;
    rig.admin().drop_family("t", "g").await.unwrap();
    rig.admin().add_family("t", "g").await.unwrap();
    assert_eq!(import(&rig, BULK, &input).succeeded().stdout, report(4));
}

#[tokio::test]
async fn a_restored_table_remembers_the_unfinished_loads_of_its_snapshot() {
    let input = lines(3) + "z,z,z\n";
    let rig = interrupted(&input).await;
    let admin = rig.admin();
    rig.table().delete(Delete::row(key(1))).await.unwrap();
    admin.snapshot("t", "s").await.unwrap();
    admin.disable_table("t").await.unwrap();
    admin.restore_snapshot("s").await.unwrap();
    admin.enable_table("t").await.unwrap();
    assert!(import(&rig, BULK, &input).succeeded().stdout.starts_with(&report(1)));
    assert_eq!(loaded(&rig.table()).await, [key(0), key(2)]);
}

#[tokio::test]
async fn an_input_that_cannot_be_read_to_its_end_loads_nothing() {
    let (tool, file) = (Tool::start().await, gzip(&lines(99_000)));
    let arguments = format!("import t - --create {BULK}");
    let ran = tool.run_with_input(&arguments, &file[..file.len() - 100]);
    ran.failed_with("cannot read line").failed_with("Loaded 0 row(s)");
    assert!(tool.rows("t").await.is_empty());
}
