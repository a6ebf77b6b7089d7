//! `minke restore --table` puts a whole table into a running database, or changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use minke::catalog::Catalog;
use minke::catalog::table_upload::TableImage;
use minke::rpc::message::{PIN_LEASE, StorageRequest, TableRestore};
use minke::storage::disk::{Operation, SimulatedDisk};
use minke::storage::manifest::Listing;
use minke::{
    ClientOptions, Connection, CoprocessorSpec, Delete, FamilySchema, Lookup, Put, Scan, Table,
    TableSchema,
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::commands::minke;
use super::{archive, filled, flip, refusal, restore_table, stored, take, verify};
use crate::rig::{EPOCH, Ending, Rig, eventually, keys, noise, put, text};
use crate::snapshots::contents;
use crate::tool::Ran;
use crate::wasm::wat::{self, CHANGE, module, reply};

struct Place(TempDir);

impl Place {
    async fn with_backup_of(rig: &Rig) -> Self {
        let place = Self(tempfile::tempdir().unwrap());
        place.run(rig, "backup place").await.succeeded();
        place
    }

    async fn run(&self, rig: &Rig, arguments: &str) -> Ran {
        minke(self.0.path(), format!("{arguments} --connect {}", rig.server().address())).await
    }
}

async fn every_version(table: &Table) -> Vec<minke::Row> {
    table.scan(Scan::new().all_versions()).collect_rows().await.unwrap()
}

#[tokio::test]
async fn a_table_comes_back_with_its_schema_indexes_versions_deletes_and_ttls() {
    let rig = Rig::new().await;
    let (admin, table) = (rig.admin(), rig.table());
    let schema = TableSchema::new("t").family(FamilySchema::new("f").versions(3)).family("g");
    admin.create_table(schema).await.and(admin.create_index("t", "f", "q").await).unwrap();
    let versions = (1..=3).fold(Put::new("a"), |put, at| put.cell_at("f", "q", at, at.to_string()));
    let large =
        (0..5).fold(Put::new("large"), |put, n| put.cell("g", [n], noise(n.into(), 1 << 20)));
    let brief = Put::new("brief").cell_at("f", "q", EPOCH, "v").ttl(Duration::from_secs(1));
    table.batch([versions, large, brief, put("deleted", "v"), put("z", "old")]).await;
    // Both halves then share a file.
    admin.set_compaction(false).await.and(admin.split_table_at("t", "m").await).unwrap();
    table.delete(Delete::row("deleted")).await.unwrap();
    let (rows, described) = (every_version(&table).await, admin.describe_table("t").await);
    let place = Place::with_backup_of(&rig).await;

    let mut other = Rig::new().await;
    let said = place.run(&other, "restore place --table default:t").await.succeeded().stdout;
    assert!(said.starts_with("Restored table 't' from backup 1"), "{said}");
    other.restart(Ending::PowerCut(1)).await;
    assert_eq!(other.admin().describe_table("t").await, described);
    place.run(&other, "verify").await.succeeded();
    let copy = other.table();
    other.at_each_stage(async |stage| assert!(every_version(&copy).await == rows, "{stage}")).await;
    copy.put(put("b", "old")).await.unwrap();
    let found = copy.lookup(Lookup::value("f", "q", "old")).collect_rows().await.unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|row| row.key())), [b"b", b"z"]);
    other.advance(1001);
    assert_eq!(keys(&copy, Scan::new()).await, ["a", "b", "large", "z"]);
}

#[tokio::test]
async fn a_name_that_is_taken_is_refused_unless_its_table_is_to_be_replaced_whole() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.batch([put("overwritten", "old"), put("deleted", "old")]).await;
    let (rows, place) = (every_version(&table).await, Place::with_backup_of(&rig).await);
    table.batch([put("overwritten", "new"), put("added", "new")]).await;
    table.delete(Delete::row("deleted")).await.unwrap();
    let present = every_version(&table).await;

    for (options, message) in [
        ("--table t", "add --replace"),
        ("--table typo", "backup 1 has no table 'typo'"),
        ("--table t --as gone:t", "namespace 'gone' does not exist"),
        ("--table t --as a/b", "a/b"),
        ("--table t --with-damage", "cannot be used with"),
        ("--as u --data new", "--table"),
    ] {
        place.run(&rig, &format!("restore place {options}")).await.failed_with(message);
    }
    place.run(&rig, "restore place --table t --as u").await.succeeded();
    assert_eq!(every_version(&rig.connection.table("u")).await, rows);
    assert_eq!(every_version(&table).await, present);

    place.run(&rig, "restore place --table t --replace").await.succeeded();
    assert_eq!(every_version(&table).await, rows);
    table.put(put("overwritten", "newer")).await.unwrap();
    assert_eq!(text(&table, "overwritten").await.unwrap(), "newer");
}

#[tokio::test]
async fn a_table_comes_back_with_its_modules_and_runs_none_on_the_way() {
    let rig = Rig::new().await;
    rig.create("f").await.put(put("k", "original")).await.unwrap();
    let code = module([("before_put", reply(CHANGE, wat::put("k", "changed")))]);
    let attach = minke::TableChange::AddCoprocessor(CoprocessorSpec::module("m", code));
    rig.admin().alter_table("t", [attach]).await.unwrap();
    let (place, mut other) = (Place::with_backup_of(&rig).await, Rig::new().await);
    place.run(&other, "restore place --table t").await.succeeded();
    other.restart(Ending::Killed).await;
    assert_eq!(text(&other.table(), "k").await.unwrap(), "original");
    other.table().put(put("k", "v")).await.unwrap();
    assert_eq!(text(&other.table(), "k").await.unwrap(), "changed");
}

/// Lets any pin lapse, and waits until the root has no folder but those of the regions of `t`.
async fn until_only_one_table_is_stored(rig: &Rig) {
    eventually("the pin had ended", async || {
        rig.advance(PIN_LEASE.as_millis() as u64);
        Catalog::read(&rig.disk).is_ok_and(|catalog| catalog.pins().is_empty())
    })
    .await;
    rig.admin().flush("t").await.and(rig.admin().major_compact("t").await).unwrap();
    let regions = rig.admin().list_regions("t").await.unwrap();
    let own: BTreeSet<_> = regions.iter().map(|region| region.id.to_string()).collect();
    eventually("the restore's files were gone", async || {
        let names = rig.disk.files().into_keys();
        let folder = |name: String| Some(name.strip_prefix("regions/")?.split_once('/')?.0.into());
        names.filter_map(folder).collect::<BTreeSet<String>>() == own
    })
    .await;
}

#[tokio::test]
async fn a_power_cut_at_any_write_leaves_the_old_table_or_the_restored_one() {
    let (original, backups) = (Rig::new().await, SimulatedDisk::default().share());
    original.admin().create_split_table(TableSchema::new("t").family("f"), &["b"]).await.unwrap();
    original.table().batch(["a", "b"].map(|row| put(row, "restored"))).await;
    take(original.admin(), archive(&backups)).await.unwrap();
    let (restored, mut outcomes) = (contents(&original.table()).await, BTreeSet::new());
    for step in 0.. {
        let mut rig = Rig::new().await;
        rig.create("f").await.put(put("present", "v")).await.unwrap();
        let present = contents(&rig.table()).await;
        let (disk, left) = (rig.disk.clone(), AtomicUsize::new(step));
        let was_cut = Arc::new(AtomicBool::new(false));
        let cut = was_cut.clone();
        rig.disk.intercept(move |operation, _| {
            use Operation::{Create, Created, Delete};
            if matches!(operation, Create | Created | Delete) && left.fetch_sub(1, SeqCst) == 0 {
                cut.store(true, SeqCst);
                disk.switch(false);
            }
            Ok(())
        });
        let options = ClientOptions::default().operation_timeout(Duration::from_secs(5));
        let connection = Connection::connect_with(rig.server().address(), options).await.unwrap();
        let outcome = restore_table(connection.admin(), &backups, "t").await;
        rig.disk.stop_intercepting();
        rig.restart(Ending::PowerCut(step as u64)).await;

        let found = contents(&rig.table()).await;
        assert!(found == restored || (found == present && outcome.is_err()), "{step}: {found:?}");
        assert_eq!(rig.admin().list_tables().await.unwrap().len(), 1, "step {step}");
        assert_eq!(verify(&rig.admin()).await.faults.len(), 0, "step {step}");
        until_only_one_table_is_stored(&rig).await;
        outcomes.insert(found == restored);
        if !was_cut.load(SeqCst) {
            return assert_eq!(outcomes.len(), 2);
        }
    }
}

#[tokio::test]
async fn a_damaged_backup_replaces_nothing_and_leaves_no_file() {
    let (rig, backups) = filled().await;
    take(rig.admin(), archive(&backups)).await.unwrap();
    rig.table().put(put("a", "new")).await.unwrap();
    let (name, present) = (stored(&backups).remove(0), contents(&rig.table()).await);
    flip(&backups, &name, 5);
    let refused = refusal(restore_table(rig.admin(), &backups, "t").await);
    assert!(refused.starts_with(&format!("{name} is damaged")), "{refused}");
    assert!(Catalog::read(&rig.disk).unwrap().pins().is_empty());
    assert_eq!(contents(&rig.table()).await, present);
    until_only_one_table_is_stored(&rig).await;
}

#[tokio::test]
async fn a_table_whose_regions_do_not_fit_in_memory_is_refused() {
    let rig = Rig::with(|config| config.memory = 16 << 20).await;
    let families = (0..100).map(|number| FamilySchema::new(format!("f{number}")));
    let schema = families.fold(TableSchema::new("t"), TableSchema::family);
    rig.admin().create_split_table(schema, &Vec::from_iter(1..25u32)).await.unwrap();
    let backups = SimulatedDisk::default().share();
    take(rig.admin(), archive(&backups)).await.unwrap();
    assert!(refusal(restore_table(rig.admin(), &backups, "u").await).contains("need memory"));
    restore_table(rig.admin(), &backups, "t").await.unwrap();
}

#[tokio::test]
async fn the_server_refuses_a_malformed_table_and_one_that_lacks_a_file() {
    let (rig, _) = filled().await;
    let admin = rig.admin();
    admin.create_index("t", "f", "q").await.and(admin.disable_table("t").await).unwrap();
    let snapshot = Catalog::read(&rig.disk).unwrap().as_snapshot("t").unwrap();
    let regions = snapshot.tables.iter().flat_map(|table| table.entries());
    let manifests = regions.map(|it| (it.id, Listing::read(&rig.disk, it.id).unwrap())).collect();
    let sound = serde_json::to_value(TableImage { snapshot, manifests }).unwrap();
    let begin = async |image: &Value| {
        let (table, image) = ("u".into(), image.to_string().into());
        let restore =
            TableRestore { pin: 7, table, replace: false, coprocessors: Vec::new(), image };
        admin.storage(StorageRequest::BeginRestore(restore)).await
    };
    for (member, value, message) in [
        ("/snapshot", json!(5), "malformed"),
        ("/snapshot/table", json!("other"), "no schema"),
        ("/snapshot/tables", json!([]), "no schema"),
        ("/snapshot/tables/0/spec/index_state", json!(null), "indexes that do not fit"),
        ("/snapshot/tables/0/regions", json!([]), "regions that do not cover"),
        ("/snapshot/tables/1/regions/2/start", json!([0]), "regions that do not cover"),
        ("/snapshot/tables/1/spec/families/0/schema/versions", json!(0), "VERSIONS"),
        ("/manifests", json!({}), "lacks region"),
    ] {
        let mut image = sound.clone();
        *image.pointer_mut(member).unwrap() = value;
        let refused = refusal(begin(&image).await);
        assert!(refused.contains(message), "{member}: {refused}");
    }

    begin(&sound).await.unwrap();
    let (pin, file) = (7, 0);
    admin
        .storage(StorageRequest::RestorePart { pin, file, part: 0, bytes: "x".into() })
        .await
        .unwrap();
    let join = |parts| StorageRequest::RestoreFile { pin, file, parts, digest: "0".into() };
    assert!(refusal(admin.storage(join(1)).await).contains("fails its checksum"));
    assert!(refusal(admin.storage(join(2)).await).contains("has not been sent"));
    let finish = StorageRequest::FinishRestore { pin, table: "u".into(), replace: false };
    assert!(refusal(admin.storage(finish).await).contains("has not been sent"));
    assert_eq!(admin.table_exists("u").await, Ok(false));
    assert_eq!(admin.list_snapshots().await, Ok(Vec::new()));
    admin.enable_table("t").await.and(admin.drop_index("t", "f", "q").await).unwrap();
    until_only_one_table_is_stored(&rig).await;
}
