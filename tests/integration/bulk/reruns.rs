//! Running a load again loads exactly what is missing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use minke::storage::disk::Operation;
use minke::{Delete, Get, Put};

use super::{BULK, import, indexed, key, lines, loaded, report, spawn, with_table};
use crate::faults::Gate;
use crate::import_export::gzip;
use crate::rig::{Ending, Rig, eventually, versions};
use crate::tool::Tool;

const ROWS: usize = 40;

/// Deletes a row that is loaded, changes the regions, and runs the load again.
async fn check_rerun(rig: &Rig, step: usize) -> usize {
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
    assert!(ran.stdout.starts_with(&report(ROWS - before.len())), "step {step}: {ran:?}");
    assert_eq!(
        ran.stdout.contains(&format!("skipped {} row(s)", before.len())),
        !before.is_empty()
    );
    let expected: Vec<_> = (0..ROWS).map(key).filter(|key| *key != deleted).collect();
    assert_eq!(loaded(&table).await, expected, "step {step}");
    assert_eq!(indexed(&table).await, expected, "step {step}");
    before.len()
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
    assert_eq!(found.last(), Some(&ROWS));
    // Syncs of the log vary in number, so a later step may stop the load sooner.
    found.sort_unstable();
    found.dedup();
    assert_eq!(found, [0, 20, 40]);
}

#[tokio::test]
async fn the_client_is_killed_while_a_part_is_attached() {
    let rig = prepared().await;
    rig.flush().await;
    let gate = Gate::on(&rig, Operation::Create, "manifest");
    let mut client = spawn(&rig, BULK, &lines(ROWS));
    gate.reached().await;
    client.kill().and_then(|()| client.wait()).unwrap();
    drop(gate);
    eventually("the part showed", async || !loaded(&rig.table()).await.is_empty()).await;
    assert_eq!(check_rerun(&rig, 1).await, 20);
}

#[tokio::test]
async fn a_finished_load_is_repeated_only_under_a_new_name() {
    let (rig, table) = with_table(&[]).await;
    import(&rig, BULK, "1,1,1\n2,2,2\n").succeeded();
    let ran = import(&rig, BULK, "2,2,2\r\n1,1,1").succeeded();
    assert!(ran.stdout.starts_with(&report(0)) && ran.stdout.contains("--load-name"), "{ran:?}");
    for rows in [2, 0] {
        let ran = import(&rig, &format!("{BULK} --load-name again"), "1,1,1\n2,2,2\n").succeeded();
        assert!(ran.stdout.starts_with(&report(rows)), "{ran:?}");
    }
    assert_eq!(versions(&table, "1").await.len(), 2 + 1);

    // Where a key repeats, the order is part of the content.
    for (file, value) in [("3,a,a\n3,b,b\n", "b"), ("3,b,b\n3,a,a\n", "a")] {
        import(&rig, BULK, file).succeeded();
        assert_eq!(crate::rig::text(&table, "3").await.unwrap(), value);
    }
}

#[tokio::test]
async fn a_table_or_family_that_is_made_anew_is_loaded_anew() {
    let (rig, _) = with_table(&[]).await;
    import(&rig, BULK, &lines(3)).succeeded();
    rig.admin().truncate_table("t", false).await.unwrap();
    assert_eq!(import(&rig, BULK, &lines(3)).succeeded().stdout, report(3));
    rig.admin().drop_family("t", "g").await.unwrap();
    rig.admin().add_family("t", "g").await.unwrap();
    assert_eq!(import(&rig, BULK, &lines(3)).succeeded().stdout, report(3));
}

#[tokio::test]
async fn a_restored_table_remembers_the_loads_of_its_snapshot() {
    let (rig, table) = with_table(&[]).await;
    let admin = rig.admin();
    import(&rig, BULK, &lines(3)).succeeded();
    table.delete(Delete::row(key(1))).await.unwrap();
    admin.snapshot("t", "s").await.unwrap();
    admin.disable_table("t").await.unwrap();
    admin.restore_snapshot("s").await.unwrap();
    admin.enable_table("t").await.unwrap();
    assert!(import(&rig, BULK, &lines(3)).succeeded().stdout.starts_with(&report(0)));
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
