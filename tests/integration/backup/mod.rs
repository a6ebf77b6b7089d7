//! A backup has every acknowledged write, or does not exist.

pub mod commands;
mod many_tables;
mod one_table;
mod repair;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use minke::backup::{Archive, BackupSummary, Source, TableToRestore};
use minke::catalog::Catalog;
use minke::model::verification::Verification;
use minke::rpc::message::{PIN_LEASE, Response, StorageRequest};
use minke::runtime::clock::ManualClock;
use minke::storage::disk::{Disk, Operation, SimulatedDisk};
use minke::{Admin, CoprocessorSpec, Error, Namespace, Result, TableSchema};
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use crate::faults::Gate;
use crate::rig::{Ending, Rig, config, eventually, noise, put, text};
use crate::settle::settle;
use crate::snapshots::{Load, contents, contents_of_snapshot};
use crate::wasm::wat::{self, CHANGE, module, reply};

pub fn archive(disk: &SimulatedDisk) -> Archive {
    Archive { disk: Arc::new(disk.clone()), clock: Arc::new(ManualClock::default()) }
}

fn source(admin: Admin) -> Source {
    Source { admin, runtime: Handle::current(), description: "here".into() }
}

pub async fn take(admin: Admin, archive: Archive) -> Result<BackupSummary> {
    let source = source(admin);
    spawn_blocking(move || archive.take(&source, &|_, _| {})).await.unwrap()
}

pub fn restore(backups: &SimulatedDisk, number: u64, root: &SimulatedDisk) -> Result<()> {
    archive(backups).restore(number, root, &|_, _| {}, &Err).map(drop)
}

/// Restores the table `t` of the first backup, in the place of any that has its new name.
pub async fn restore_table(admin: Admin, backups: &SimulatedDisk, new_name: &str) -> Result<()> {
    let (database, archive, new_name) = (source(admin), archive(backups), new_name.to_owned());
    let restore = move || {
        let choice = TableToRestore { backup: 1, table: "t", new_name: &new_name, replace: true };
        archive.restore_table(&choice, &database, &|_, _| {}).map(drop)
    };
    spawn_blocking(restore).await.unwrap()
}

async fn restored(backups: &SimulatedDisk, number: u64) -> Rig {
    let root = SimulatedDisk::default();
    restore(backups, number, &root).unwrap();
    Rig::on(root, config()).await.unwrap()
}

pub async fn verify(admin: &Admin) -> Verification {
    match admin.storage(StorageRequest::Verify(None)).await.unwrap() {
        Response::Verified(verification) => verification,
        other => panic!("{other:?}"),
    }
}

pub async fn repair_file(admin: &Admin, backups: &SimulatedDisk, file: &str) -> Result<()> {
    let (source, archive, file) = (source(admin.clone()), archive(backups), file.to_owned());
    spawn_blocking(move || archive.repair_file(&source, &file, None)).await.unwrap()
}

pub async fn set_aside(admin: &Admin, file: &str) -> Result<()> {
    admin.storage(StorageRequest::SetAside(file.into())).await.map(drop)
}

/// A standalone server that has the file open goes on reading what it was.
pub fn flip(disk: &SimulatedDisk, name: &str, at: usize) {
    let mut bytes = disk.files().remove(name).unwrap();
    bytes[at] ^= 1;
    disk.delete(name).and_then(|()| disk.create(name, bytes)).unwrap();
}

pub fn hold_uploads(backups: &SimulatedDisk) -> Gate {
    Gate::on_disk(backups, Operation::Create, "store")
}

fn stored(backups: &SimulatedDisk) -> Vec<String> {
    backups.files().into_keys().filter(|name| name.ends_with("store")).collect()
}

fn refusal<T>(result: Result<T>) -> String {
    result.map(drop).unwrap_err().to_string()
}

/// More files than a backup copies at once.
async fn filled() -> (Rig, SimulatedDisk) {
    let rig = Rig::new().await;
    let rows = ["a", "b", "c", "d", "e", "f"];
    rig.admin().create_split_table(TableSchema::new("t").family("f"), &rows[1..]).await.unwrap();
    rig.table().batch(rows.map(|row| put(row, "old"))).await;
    (rig, SimulatedDisk::default().share())
}

#[tokio::test]
async fn a_backup_under_load_restores_with_every_write_acknowledged_before_it_began() {
    let (rig, backups) = (Rig::new().await, SimulatedDisk::default().share());
    let admin = rig.admin();
    admin.create_split_table(Load::schema(), &["1", "2", "3"]).await.unwrap();
    admin.create_index("t", "f", "q").await.unwrap();
    let load = Load::start(&rig.table());
    let first = load.progress().await;
    take(admin.clone(), archive(&backups)).await.unwrap();

    let (second, gate) = (load.progress().await, hold_uploads(&backups));
    let taking = tokio::spawn(take(admin.clone(), archive(&backups)));
    gate.reached().await;
    load.progress().await;
    load.stop().await;
    // Nothing that happens to the table now takes a file from the backup.
    admin.major_compact("t").await.and(admin.truncate_table("t", false).await).unwrap();
    drop(gate);
    assert_eq!(taking.await.unwrap().unwrap().number, 2);
    assert_eq!(rig.files("store"), [""; 0]);
    drop(rig);

    for (number, acknowledged) in [(1, first), (2, second)] {
        Load::check(&restored(&backups, number).await.table(), acknowledged).await;
    }
}

#[tokio::test]
async fn a_backup_has_namespaces_snapshots_modules_and_disabled_tables() {
    let (rig, backups) = filled().await;
    let (admin, namespace) = (rig.admin(), Namespace::new("sea").property("owner", "Ines"));
    admin.create_namespace(namespace.clone()).await.unwrap();
    let code = module([("before_put", reply(CHANGE, wat::put("k", "changed")))]);
    let schema = TableSchema::new("sea:m").family("f");
    admin.create_table(schema.coprocessor(CoprocessorSpec::module("m", code))).await.unwrap();
    admin.snapshot("t", "s").await.and(admin.disable_table("sea:m").await).unwrap();
    let old = contents(&rig.table()).await;
    let large = (0..5).map(|at| minke::Put::new("a").cell("f", [at], noise(at.into(), 1 << 20)));
    rig.table().batch(large).await;
    admin.major_compact("t").await.unwrap();
    take(admin.clone(), archive(&backups)).await.unwrap();

    let copy = restored(&backups, 1).await;
    assert_eq!(copy.admin().list_tables().await, admin.list_tables().await);
    assert_eq!(copy.admin().list_snapshots().await, admin.list_snapshots().await);
    assert_eq!(copy.admin().describe_namespace("sea").await, Ok(namespace));
    assert_eq!(
        copy.table().get(minke::Get::new("a")).await,
        rig.table().get(minke::Get::new("a")).await
    );
    copy.admin().truncate_table("t", false).await.unwrap();
    assert_eq!(contents_of_snapshot(&copy.connection, "s").await, old);
    copy.admin().enable_table("sea:m").await.unwrap();
    copy.connection.table("sea:m").put(put("k", "v")).await.unwrap();
    assert_eq!(text(&copy.connection.table("sea:m"), "k").await.unwrap(), "changed");
}

#[tokio::test]
async fn a_restored_table_does_not_delete_what_a_snapshot_from_during_the_backup_has() {
    let (rig, backups) = filled().await;
    let admin = rig.admin();
    admin
        .create_table(TableSchema::new("u").family("f").memstore_flush_size(1 << 30))
        .await
        .unwrap();
    rig.connection.table("u").put(put("r", noise(0, 3 << 20))).await.unwrap();
    // The backup has passed `t` by the time that it flushes `u`.
    let file = format!("regions/{}/0000000001.store", admin.list_regions("u").await.unwrap()[0].id);
    let gate = Gate::on_disk(&rig.disk, Operation::Create, file.leak());
    let taking = tokio::spawn(take(admin.clone(), archive(&backups)));
    gate.reached().await;
    admin.snapshot("t", "s").await.unwrap();
    drop(gate);
    taking.await.unwrap().unwrap();

    let copy = restored(&backups, 1).await;
    copy.admin().major_compact("t").await.unwrap();
    assert_eq!(contents_of_snapshot(&copy.connection, "s").await.len(), 6);
}

#[tokio::test]
async fn only_new_files_are_sent_and_a_name_used_again_is_not_taken_for_the_old_file() {
    let (rig, backups) = filled().await;
    let sent = async |rig: &Rig| take(rig.admin(), archive(&backups)).await.unwrap().sent_files;
    assert_eq!((sent(&rig).await, sent(&rig).await), (6, 0));
    let twins = [restored(&backups, 2).await, restored(&backups, 2).await];
    for (twin, value) in twins.iter().zip(["one", "two"]) {
        twin.table().put(put("a", value)).await.unwrap();
        assert_eq!(sent(twin).await, 1);
    }
    assert_eq!(twins[0].files("store"), twins[1].files("store"));
    for (number, value) in [(2, "old"), (3, "one"), (4, "two")] {
        assert_eq!(text(&restored(&backups, number).await.table(), "a").await.unwrap(), value);
    }

    let (stranger, before) = (filled().await.0, backups.files());
    let refused = take(stranger.admin(), archive(&backups)).await;
    assert!(refusal(refused).contains("holds backups of another database"));
    assert!(backups.files() == before);
}

#[tokio::test]
async fn pruning_keeps_what_the_newest_backups_and_one_under_way_need() {
    let (rig, backups) = filled().await;
    for _ in 0..3 {
        rig.admin().major_compact("t").await.unwrap();
        take(rig.admin(), archive(&backups)).await.unwrap();
    }
    assert_eq!(archive(&backups).prune(2), Ok(1));
    assert_eq!((archive(&backups).numbers(), stored(&backups).len()), (Ok(vec![2, 3]), 12));

    rig.admin().major_compact("t").await.unwrap();
    let gate = Gate::on_disk(&backups, Operation::Create, ".backup");
    let taking = tokio::spawn(take(rig.admin(), archive(&backups)));
    gate.reached().await;
    assert_eq!(archive(&backups).prune(1), Ok(1));
    drop(gate);
    taking.await.unwrap().unwrap();
    assert_eq!(archive(&backups).verify(&[3, 4]).unwrap().faults.len(), 0);
    assert_eq!((archive(&backups).prune(1), stored(&backups).len()), (Ok(1), 6));
    assert_eq!(contents(&restored(&backups, 4).await.table()).await.len(), 6);
}

/// Fails every creation from number `step` on.
fn fail_from(disk: &SimulatedDisk, step: usize) {
    let count = AtomicUsize::new(0);
    disk.intercept(move |operation, _| {
        match operation == Operation::Create && count.fetch_add(1, SeqCst) >= step {
            true => Err(std::io::Error::other("cut off")),
            false => Ok(()),
        }
    });
}

#[tokio::test]
async fn an_interrupted_backup_does_not_exist_and_the_next_goes_on_from_it() {
    let (rig, _) = filled().await;
    for step in 0.. {
        let backups = SimulatedDisk::default().share();
        fail_from(&backups, step);
        if take(rig.admin(), archive(&backups)).await.is_ok() {
            return assert_eq!(step, 8);
        }
        assert!(refusal(archive(&backups).choose(None)).ends_with("holds no backup"));
        backups.stop_intercepting();
        let lacking = 6 - stored(&backups).len();
        assert_eq!(take(rig.admin(), archive(&backups)).await.unwrap().sent_files, lacking);
        assert_eq!(contents(&restored(&backups, 1).await.table()).await.len(), 6);
    }
}

#[tokio::test]
async fn an_interrupted_restore_serves_nothing_until_it_is_run_again() {
    let (rig, backups) = filled().await;
    for _ in 0..2 {
        take(rig.admin(), archive(&backups)).await.unwrap();
    }
    for step in 1.. {
        let root = SimulatedDisk::default();
        fail_from(&root, step);
        if restore(&backups, 1, &root).is_ok() {
            return assert_eq!(step, 14);
        }
        let root = root.cut_power(step as u64);
        assert!(refusal(Rig::on(root.clone(), config()).await).contains("has not finished"));
        assert!(refusal(restore(&backups, 2, &root)).contains("unfinished restore of backup 1"));
        stored(&root).iter().take(1).for_each(|name| flip(&root, name, 0));
        restore(&backups, 1, &root).unwrap();

        let files = root.files();
        assert!(refusal(restore(&backups, 1, &root)).contains("holds data"));
        assert!(root.files() == files);
        assert_eq!(contents(&Rig::on(root, config()).await.unwrap().table()).await.len(), 6);
    }
}

#[tokio::test]
async fn damage_gets_neither_into_a_backup_nor_out_of_one() {
    let (rig, backups) = filled().await;
    rig.flush().await;
    let file = rig.files("store").remove(0);
    flip(&rig.disk, &file, 5);
    assert!(
        refusal(take(rig.admin(), archive(&backups)).await)
            .starts_with(&format!("{file} is damaged"))
    );
    flip(&rig.disk, &file, 5);
    assert_eq!(take(rig.admin(), archive(&backups)).await.unwrap().number, 1);

    for name in [stored(&backups).remove(0), "backups/0000000001.backup".into()] {
        flip(&backups, &name, 30);
        let refused = restore(&backups, 1, &SimulatedDisk::default());
        assert!(
            matches!(&refused, Err(Error::Damaged { file, .. }) if *file == name),
            "{refused:?}"
        );
        assert_eq!(archive(&backups).verify(&[1]).unwrap().faults[0].file, name);
    }
    assert!(archive(&backups).prune(1).is_err() && stored(&backups).len() == 6);
}

#[tokio::test]
async fn a_backup_fails_if_its_place_changes_what_is_written_there() {
    let (rig, _) = filled().await;
    for extension in [".store", ".backup"] {
        let backups = SimulatedDisk::default().share();
        let disk = backups.share();
        backups.intercept(move |operation, name| {
            if operation == Operation::Created && name.ends_with(extension) {
                flip(&disk, name, 30);
            }
            Ok(())
        });
        let refused = refusal(take(rig.admin(), archive(&backups)).await);
        assert!(refused.contains(&format!("{extension} is damaged")), "{refused}");
        assert_eq!(archive(&backups).numbers(), Ok(Vec::new()));
    }
}

#[tokio::test]
async fn a_damaged_copy_is_given_up_only_for_a_sound_one() {
    let (rig, backups) = filled().await;
    take(rig.admin(), archive(&backups)).await.unwrap();
    stored(&backups).iter().for_each(|name| flip(&backups, name, 5));
    rig.files("store").iter().for_each(|name| flip(&rig.disk, name, 6));
    let before = backups.files();
    assert!(refusal(take(rig.admin(), archive(&backups)).await).contains("is damaged"));
    assert!(backups.files() == before);
}

#[tokio::test]
async fn a_damaged_backup_can_be_restored_for_the_sake_of_the_rest() {
    let (rig, backups) = filled().await;
    take(rig.admin(), archive(&backups)).await.unwrap();
    let files = stored(&backups);
    flip(&backups, &files[0], 5);
    backups.delete(&files[1]).unwrap();
    let (root, faults) = (SimulatedDisk::default(), AtomicUsize::new(0));
    let count = |_| {
        faults.fetch_add(1, SeqCst);
        Ok(())
    };
    archive(&backups).restore(1, &root, &|_, _| {}, &count).unwrap();
    assert_eq!(faults.into_inner(), 2);

    let copy = Rig::on(root, config()).await.unwrap();
    assert!(copy.table().count(minke::Scan::new()).await.is_err());
    for fault in verify(&copy.admin()).await.faults {
        set_aside(&copy.admin(), &fault.file).await.unwrap();
    }
    assert_eq!(contents(&copy.table()).await.len(), 4);
}

#[tokio::test]
async fn a_table_that_takes_the_name_of_a_pinned_one_is_pinned_too() {
    let (rig, _) = filled().await;
    rig.admin().snapshot("t", "s").await.unwrap();
    let mut catalog = Catalog::read(&rig.disk).unwrap();
    catalog.take_snapshot(minke::catalog::pinned_name(7, "t"), "t", 0).unwrap();
    assert_eq!(catalog.unpinned_tables(7), [""; 0]);
    catalog.tables.remove("t");
    catalog.clone_snapshot("s", "t").unwrap();
    assert_eq!(catalog.unpinned_tables(7), ["t"]);
}

#[tokio::test]
async fn a_pin_gives_out_only_its_own_files_and_ends_when_its_backup_falls_silent() {
    let (mut rig, _) = filled().await;
    let region = rig.admin().list_regions("t").await.unwrap()[0].id;
    rig.admin().storage(StorageRequest::Pin(7)).await.unwrap();
    assert_eq!(rig.admin().list_snapshots().await, Ok(Vec::new()));
    assert!(refusal(rig.admin().delete_snapshot("#0000000000000007").await).ends_with("not exist"));
    rig.admin().truncate_table("t", false).await.unwrap();
    rig.restart(Ending::Killed).await;

    let (admin, own) = (rig.admin(), format!("regions/{region}/0000000001.store"));
    let read = async |pin, file: &str| {
        admin.storage(StorageRequest::PinnedFile { pin, region, file: file.into(), part: 0 }).await
    };
    for other in [rig.files("catalog").remove(0), format!("../{own}"), rig.files("store").remove(5)]
    {
        assert_eq!(refusal(read(7, &other).await), "the backup has no such file");
    }
    assert!(read(8, &own).await.is_err());
    let lease = PIN_LEASE.as_millis() as u64;
    for _ in 0..2 {
        admin.storage(StorageRequest::RenewPin(7)).await.unwrap();
        rig.advance(lease - 1);
        settle().await;
        read(7, &own).await.unwrap();
    }
    rig.advance(2);
    eventually("the files were gone", async || rig.files("store").is_empty()).await;
    assert!(Catalog::read(&rig.disk).unwrap().pins().is_empty());
    assert!(refusal(admin.storage(StorageRequest::PinnedCatalog(7)).await).contains("no longer"));
}
