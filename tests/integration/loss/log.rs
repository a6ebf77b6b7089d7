//! A standalone server's log loses a file, its end, or some bytes.

use minke::storage::disk::{Disk, SimulatedDisk};
use minke::{Lookup, TableSchema};

use super::{faults_when_stopped, rows_or_damage, spoil, summary};
use crate::backup::{flip, set_aside, verify};
use crate::rig::{Ending, Rig, eventually, noise, put};

type Spoiler = fn(Vec<u8>) -> Option<Vec<u8>>;

fn position(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|it| it == text.as_bytes()).unwrap()
}

/// Ways to lose the records from row 20 on.
const LOST_ENDS: [Spoiler; 4] = [
    |_| None,
    |_| Some(Vec::new()),
    |bytes| Some(bytes[..position(&bytes, "row 20")].into()),
    |mut bytes| {
        let start = position(&bytes, "row 20");
        bytes[start..].fill(0);
        Some(bytes)
    },
];

/// `t` with 30 rows that are only in the log, and `idle` with one that is flushed.
async fn written(rig: &Rig) {
    rig.admin().create_table(TableSchema::new("idle").family("f")).await.unwrap();
    rig.connection.table("idle").put(put("r", "")).await.unwrap();
    rig.admin().flush("idle").await.unwrap();
    let table = rig.create("f").await;
    for row in 0..30 {
        table.put(put(format!("row {row:02}"), "")).await.unwrap();
    }
}

/// Waits until the log has gone quiet, by which time its watermark lists every record.
async fn until_settled(rig: &Rig, last_row: &str) -> String {
    let mut name = String::new();
    eventually("the log was marked as synced", async || {
        name = rig.files(".log").pop().unwrap();
        let log = rig.disk.files().remove(&name).unwrap();
        log[position(&log, last_row)..].windows(4).any(|bytes| bytes == b"\xA7SYN")
    })
    .await;
    name
}

#[tokio::test]
async fn the_lost_end_of_a_log_is_damage_however_soon_the_server_was_killed() {
    for (case, spoiler) in LOST_ENDS.into_iter().enumerate() {
        let mut rig = Rig::with(|config| config.tick *= 10_000).await;
        written(&rig).await;
        rig.stop(Ending::Killed);
        let (log, sound) = (rig.files(".log").pop().unwrap(), rig.disk.files());
        spoil(&rig.disk, &log, spoiler);
        // So that no power cut undoes that.
        rig.disk = SimulatedDisk::from_files(rig.disk.files());
        let faults = summary(faults_when_stopped(&rig.disk));
        assert!(
            matches!(&faults[..], [(file, tables)] if *file == log && tables.contains(&"t".into())),
            "{case}: {faults:?}"
        );
        // A restart must not make the server forget.
        for ending in [Ending::Clean, Ending::PowerCut(1), Ending::Killed] {
            rig.start().await;
            assert_eq!(rows_or_damage(&rig.table()).await, Err(log.clone()), "{case}");
            assert_eq!(summary(verify(&rig.admin()).await.faults), faults, "{case}");
            rig.stop(ending);
        }
        rig.disk.delete_all(std::slice::from_ref(&log)).unwrap();
        rig.disk.create(&log, sound[&log].clone()).unwrap();
        rig.start().await;
        assert_eq!(rows_or_damage(&rig.table()).await, Ok(30), "{case}, with the file put back");
    }
}

#[tokio::test]
async fn only_regions_that_need_the_lost_end_close_and_a_repair_opens_them() {
    for (spoiler, kept) in LOST_ENDS.into_iter().zip([0, 0, 20, 20]) {
        let mut rig = Rig::new().await;
        written(&rig).await;
        let log = until_settled(&rig, "row 29").await;
        rig.stop(Ending::PowerCut(0));
        let sound = rig.disk.files()[&log].clone();
        spoil(&rig.disk, &log, spoiler);
        assert_eq!(summary(faults_when_stopped(&rig.disk)), [(log.clone(), vec!["t".into()])]);
        rig.start().await;
        assert_eq!(rows_or_damage(&rig.connection.table("idle")).await, Ok(1));
        assert_eq!(rows_or_damage(&rig.table()).await, Err(log.clone()));

        set_aside(&rig.admin(), &log).await.unwrap();
        assert_eq!(rows_or_damage(&rig.table()).await, Ok(kept));
        assert_eq!(summary(verify(&rig.admin()).await.faults), []);
        rig.table().put(put("later", "")).await.unwrap();
        rig.stop(Ending::Killed);
        // The lost records must not take the place of later ones if they turn up.
        rig.disk.create(&log, sound).unwrap();
        rig.start().await;
        assert_eq!(rows_or_damage(&rig.table()).await, Ok(kept + 1));
    }
}

#[tokio::test]
async fn a_lost_file_is_damage_for_a_region_that_has_no_later_record() {
    let mut rig = Rig::with(|config| config.flush_size = 16 << 10).await;
    let table = rig.create("f").await;
    rig.admin().create_table(TableSchema::new("busy").family("f")).await.unwrap();
    table.put(put("r", "")).await.unwrap();
    for round in 0..12 {
        rig.connection.table("busy").put(put("r", noise(round, 1000))).await.unwrap();
    }
    rig.stop(Ending::Killed);
    let logs = rig.files(".log");
    assert!(logs.len() > 1);
    spoil(&rig.disk, &logs[0], |_| None);
    rig.start().await;
    assert_eq!(rows_or_damage(&rig.table()).await, Err(logs[0].clone()));
}

#[tokio::test]
async fn a_bad_byte_costs_one_record_of_one_region_and_the_index_follows() {
    for is_in_header in [false, true] {
        let mut rig = Rig::new().await;
        let (table, admin) = (rig.create("f").await, rig.admin());
        admin.create_index("t", "f", "q").await.unwrap();
        admin.create_table(TableSchema::new("other").family("f")).await.unwrap();
        table.put(put("a", "old")).await.unwrap();
        table.put(put("a", "new").cell("f", "z", "needle")).await.unwrap();
        assert_eq!(admin.clean_index("t", "f", "q").await, Ok(1));
        table.put(put("b", "old")).await.unwrap();
        rig.connection.table("other").put(put("the last", "")).await.unwrap();
        let log = until_settled(&rig, "the last").await;
        rig.stop(Ending::Killed);
        let bytes = rig.disk.files().remove(&log).unwrap();
        let value = position(&bytes, "needle");
        let header = bytes[..value].windows(4).rposition(|it| it == b"\xA7REC").unwrap();
        flip(&rig.disk, &log, if is_in_header { header + 17 } else { value });

        rig.start().await;
        assert_eq!(rows_or_damage(&rig.connection.table("other")).await, Ok(1));
        assert_eq!(rows_or_damage(&rig.table()).await, Err(log.clone()));
        set_aside(&rig.admin(), &log).await.unwrap();
        assert!(rig.disk.files().contains_key(&format!("damaged/{log}")));
        let is_ready = async || {
            // A build that began before the region had opened is tried again later.
            rig.advance(11_000);
            rig.admin().describe_table("t").await.unwrap().indexes[0].is_ready
        };
        eventually("the index was built", is_ready).await;
        let found = rig.table().lookup(Lookup::value("f", "q", "old")).collect_rows().await;
        assert_eq!(found.unwrap().len(), 2);
    }
}

#[tokio::test]
async fn a_log_that_is_deleted_under_a_running_server_is_reported_and_repaired_without_loss() {
    let mut rig = Rig::new().await;
    written(&rig).await;
    let log = until_settled(&rig, "row 29").await;
    rig.disk.delete(&log).unwrap();
    assert_eq!(summary(verify(&rig.admin()).await.faults), [(log.clone(), vec!["t".into()])]);
    set_aside(&rig.admin(), &log).await.unwrap();
    rig.restart(Ending::Killed).await;
    assert_eq!(rows_or_damage(&rig.table()).await, Ok(30));
}

#[tokio::test]
async fn a_power_cut_never_makes_a_sound_log_look_damaged() {
    let mut rig = Rig::with(|config| config.flush_size = 8 << 10).await;
    rig.create("f").await;
    for round in 0..40u32 {
        for row in 0..round % 7 {
            rig.table().put(put(round * 10 + row, noise(0, 900))).await.unwrap();
        }
        rig.stop(Ending::PowerCut(round.into()));
        let copy = SimulatedDisk::from_files(rig.disk.files());
        assert_eq!(summary(faults_when_stopped(&copy)), [], "round {round}");
        rig.start().await;
    }
    assert_eq!(rows_or_damage(&rig.table()).await, Ok((0..40).map(|it| it % 7).sum()));
}

#[tokio::test]
async fn the_loss_of_one_watermark_file_closes_nothing() {
    for file in 0..2 {
        let mut rig = Rig::with(|config| config.tick *= 10_000).await;
        written(&rig).await;
        rig.restart(Ending::Killed).await;
        rig.table().put(put("later", "")).await.unwrap();
        rig.stop(Ending::Clean);
        spoil(&rig.disk, &rig.files("watermark")[file], |_| None);
        assert_eq!(summary(faults_when_stopped(&rig.disk)), []);
        rig.start().await;
        assert_eq!(rows_or_damage(&rig.table()).await, Ok(31));
    }
}
