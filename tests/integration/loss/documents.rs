//! A manifest or the catalog is damaged or missing.

use std::io::ErrorKind::InvalidData;

use minke::storage::disk::{Disk, Operation};
use minke::{Error, Put, Server, TableSchema, catalog};

use super::{faults_when_stopped, rows_or_damage, spoil, summary};
use crate::backup::{flip, set_aside, verify};
use crate::rig::{Ending, Rig, put};

/// `t` with one row in a file that it shares with a snapshot, one in its own, and one in the log.
/// Gives the name of its manifest.
async fn stopped() -> (Rig, String) {
    let mut rig = Rig::new().await;
    rig.create("f").await.put(put("shared", "")).await.unwrap();
    rig.admin().snapshot("t", "s").await.unwrap();
    rig.table().put(put("own", "")).await.unwrap();
    rig.flush().await;
    rig.table().put(put("logged", "")).await.unwrap();
    let folder = format!("regions/{}/", rig.admin().list_regions("t").await.unwrap()[0].id);
    rig.stop(Ending::Killed);
    let manifest = rig.files("manifest").into_iter().rfind(|name| name.starts_with(&folder));
    (rig, manifest.unwrap())
}

#[tokio::test]
async fn a_manifest_with_bad_bytes_is_repaired_without_loss() {
    for percent in [0, 2, 20, 80, 99] {
        let (mut rig, manifest) = stopped().await;
        flip(&rig.disk, &manifest, rig.disk.files()[&manifest].len() * percent / 100);
        assert_eq!(summary(faults_when_stopped(&rig.disk)), [(manifest.clone(), vec![])]);
        rig.start().await;
        assert_eq!(rows_or_damage(&rig.table()).await, Err(manifest.clone()));
        set_aside(&rig.admin(), &manifest).await.unwrap();
        assert_eq!(rows_or_damage(&rig.table()).await, Ok(3), "{percent}%");
        assert_eq!(summary(verify(&rig.admin()).await.faults), []);
    }
}

#[tokio::test]
async fn without_its_manifest_a_region_goes_on_with_what_the_log_has() {
    let (mut rig, manifest) = stopped().await;
    let folder = manifest.rsplit_once('/').unwrap().0.to_owned();
    spoil(&rig.disk, &manifest, |_| None);
    rig.start().await;
    assert_eq!(summary(verify(&rig.admin()).await.faults), [(folder.clone(), vec!["t".into()])]);
    set_aside(&rig.admin(), &folder).await.unwrap();
    assert!(rig.disk.files().contains_key(&format!("damaged/{folder}/0000000001.store")));
    rig.table().put(put("later", "")).await.unwrap();
    rig.restart(Ending::Killed).await;
    let mut rows = crate::rig::keys(&rig.table(), minke::Scan::new()).await;
    // The log may or may not have let go of the row that was flushed.
    rows.retain(|row| row != "own");
    assert_eq!(rows, ["later", "logged"]);
}

#[tokio::test]
async fn a_region_that_is_open_stores_its_lost_manifest_again() {
    let (mut rig, _) = stopped().await;
    rig.start().await;
    // The flush makes a third file, whose compaction would replace the manifest at any moment.
    rig.admin().set_compaction(false).await.unwrap();
    rig.flush().await;
    let folder = format!("regions/{}", rig.admin().list_regions("t").await.unwrap()[0].id);
    let manifest = rig.files("manifest").into_iter().find(|it| it.starts_with(&folder)).unwrap();
    spoil(&rig.disk, &manifest, |_| Some(Vec::new()));
    set_aside(&rig.admin(), &manifest).await.unwrap();
    rig.restart(Ending::Clean).await;
    assert_eq!(rows_or_damage(&rig.table()).await, Ok(3));
}

#[tokio::test]
async fn a_bad_sector_under_a_manifest_or_watermark_is_damage_like_any_other() {
    let (mut rig, manifest) = stopped().await;
    let unreadable = [manifest.clone(), rig.files("watermark").remove(0)];
    rig.disk.intercept(move |operation, name| match operation {
        Operation::Read if unreadable.iter().any(|it| it == name) => Err(InvalidData.into()),
        _ => Ok(()),
    });
    rig.start().await;
    assert_eq!(rows_or_damage(&rig.table()).await, Err(manifest.clone()));
    set_aside(&rig.admin(), &manifest).await.unwrap();
    assert!(rows_or_damage(&rig.table()).await.is_ok());
}

#[tokio::test]
async fn setting_the_catalog_back_keeps_the_files_of_the_tables_and_families_that_it_forgets() {
    for has_watermarks in [true, false] {
        let mut rig = Rig::new().await;
        let (admin, splits): (_, Vec<_>) = (rig.admin(), (1..100u32).collect());
        admin.create_split_table(TableSchema::new("t").family("f"), &splits).await.unwrap();
        let before = rig.files(".catalog");
        admin.add_family("t", "g").await.unwrap();
        admin.create_table(TableSchema::new("new").family("g")).await.unwrap();
        for table in ["t", "new"] {
            rig.connection.table(table).put(Put::new("r").cell("g", "q", "")).await.unwrap();
        }
        rig.stop(Ending::Clean);
        let mut lost = rig.files(".catalog");
        lost.retain(|name| !before.contains(name));
        lost.extend(rig.files("watermark").into_iter().filter(|_| !has_watermarks));
        rig.disk.delete_all(&lost).unwrap();
        refusal_to_start(&rig);
        assert_eq!(catalog::repair(&rig.disk).unwrap().unwrap().files, 2);
        rig.start().await;
        assert_eq!(rig.files("store").iter().filter(|it| it.starts_with("damaged/")).count(), 2);
    }
}

fn refusal_to_start(rig: &Rig) -> String {
    let disk = std::sync::Arc::new(rig.disk.clone());
    match Server::start_on(rig.config.clone(), disk, rig.clock.clone()) {
        Err(Error::Damaged { file, .. }) => file,
        started => panic!("{:?}", started.map(drop)),
    }
}

#[tokio::test]
async fn a_catalog_with_bad_bytes_is_repaired_without_loss() {
    let (mut rig, _) = stopped().await;
    let newest = rig.files(".catalog").pop().unwrap();
    flip(&rig.disk, &newest, 50);
    assert_eq!(refusal_to_start(&rig), newest);
    assert!(catalog::repair(&rig.disk).unwrap().is_none());
    rig.start().await;
    assert_eq!(rows_or_damage(&rig.table()).await, Ok(3));
}

#[tokio::test]
async fn the_loss_of_the_catalogs_last_change_is_damage() {
    let mut rig = Rig::with(|config| config.tick *= 10_000).await;
    // So many regions that a change is stored as a delta, and the one before it stays.
    let splits: Vec<_> = (1..100u32).collect();
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &splits).await.unwrap();
    rig.table().put(put("r", "")).await.unwrap();
    rig.admin().create_table(TableSchema::new("new").family("f")).await.unwrap();
    rig.connection.table("new").put(put("r", "")).await.unwrap();
    rig.stop(Ending::Killed);
    let newest = rig.files(".catalog").pop().unwrap();
    spoil(&rig.disk, &newest, |_| None);
    assert_eq!(refusal_to_start(&rig), newest);

    assert_eq!(catalog::repair(&rig.disk).unwrap().unwrap().count, 1);
    rig.start().await;
    assert_eq!(rows_or_damage(&rig.table()).await, Ok(1));
    rig.admin().create_table(TableSchema::new("new").family("f")).await.unwrap();
    rig.restart(Ending::Killed).await;
    assert_eq!(rows_or_damage(&rig.connection.table("new")).await, Ok(0));
}
