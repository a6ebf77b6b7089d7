//! The examples of `guest/`, which `scripts/check/modules` builds before it runs these.

use minke::{Append, Condition, CoprocessorSpec, Delete, Filter, Get, Put, Scan, TableSchema};

use super::{assert_fails, attach, configured, create, rig_with, spec};
use crate::rig::{Rig, eventually, keys, put, text};

fn built(example: &str) -> Vec<u8> {
    let folder = std::env::var("MINKE_MODULES").expect("scripts/check/modules sets MINKE_MODULES");
    std::fs::read(format!("{folder}/{example}.wasm")).unwrap()
}

#[tokio::test]
#[ignore = "scripts/check/modules runs it"]
async fn the_observer_checks_hides_and_archives() {
    let rig = Rig::new().await;
    let (table, archive) = (create(&rig, "t").await, create(&rig, "archive").await);
    let observer: CoprocessorSpec = spec(built("observer"));
    assert_fails(attach(&rig, observer.clone()).await, "start: the argument 'archive' is missing");
    attach(&rig, observer.argument("archive", "archive")).await.unwrap();

    let password = "x".repeat(1000);
    let user =
        |email| Put::new("ada").cell("f", "email", email).cell("f", "password", &password[..]);
    assert_fails(table.put(user("ada")).await, "before_put: 'ada' is not an address");
    table.put(user("Ada@Example.org")).await.unwrap();
    let row = table.get(Get::new("ada")).await.unwrap().unwrap();
    assert_eq!(row.cells().map(|cell| cell.value).collect::<Vec<_>>(), [b"ada@example.org"]);
    assert_eq!(table.scan(Scan::new()).collect_rows().await.unwrap(), [row]);
    assert!(keys(&table, Scan::new().column("f", "password")).await.is_empty());

    table.delete(Delete::row("ada")).await.unwrap();
    assert_eq!(table.get(Get::new("ada")).await.unwrap(), None);
    let archived = archive.get(Get::new("ada")).await.unwrap().unwrap();
    assert_eq!(archived.value("f", "password").unwrap(), password.as_bytes());
}

#[tokio::test]
#[ignore = "scripts/check/modules runs it"]
async fn the_endpoint_tallies_each_region() {
    let rig = Rig::new().await;
    let schema = TableSchema::new("t").family("f").coprocessor(spec(built("endpoint")));
    rig.admin().create_split_table(schema, &["m"]).await.unwrap();
    let table = rig.table();
    for (key, value) in [("a", "red"), ("b", "blue"), ("c", "red"), ("z", "red")] {
        table.put(put(key, value)).await.unwrap();
    }
    let parts = table.call("m", "tally", "f:q", Scan::new()).await.unwrap();
    assert_eq!(parts, ["blue 1\nred 2\n", "red 1\n"]);
    assert_fails(table.call("m", "sum", "f:q", Scan::new()).await, "the only method is 'tally'");
}

#[tokio::test]
#[ignore = "scripts/check/modules runs it"]
async fn the_filter_passes_multiples_and_its_panic_is_reported() {
    let (_rig, table) = rig_with(built("filter")).await;
    for value in ["10", "12", "15", "many"] {
        table.put(put(value, value)).await.unwrap();
    }
    let scan = |argument| Scan::new().filter(&Filter::custom("m", argument));
    assert_eq!(keys(&table, scan("5")).await, ["10", "15"]);
    assert_fails(table.scan(scan("x")).collect_rows().await, "start_filter: invalid digit");
    assert_fails(table.scan(scan("0")).collect_rows().await, "with a divisor of zero");
    assert_eq!(keys(&table, scan("3")).await, ["12", "15"]);
}

#[tokio::test]
#[ignore = "scripts/check/modules runs it"]
async fn the_library_and_the_server_agree_on_the_other_hooks() {
    let (entry, _file) = configured(&built("every_hook"));
    let rig = Rig::with(|config| config.coprocessors.master.push(entry)).await;
    let (admin, seen, table) = (rig.admin(), create(&rig, "seen").await, rig.table());
    create(&rig, "asked").await;
    attach(&rig, spec(built("every_hook"))).await.unwrap();
    for key in ["k1", "k2", "k3"] {
        table.put(put(key, "m").cell("f", "other", "o")).await.unwrap();
        rig.flush().await;
    }
    assert_eq!(text(&table, "last").await.unwrap(), "k3");
    assert_eq!(table.get(Get::new("k1")).await.unwrap().unwrap().cells().count(), 1);
    assert_eq!(keys(&table, Scan::new()).await, ["k1", "k3"]);
    for (value, applied) in [("a", false), ("m", false), ("z", true)] {
        let checked = table.check_and_put(Condition::absent("f", "q"), put("k1", value));
        assert_eq!(checked.await.unwrap(), applied);
    }
    let appended = table.append(Append::new("k1").column("f", "q", "y")).await.unwrap();
    assert_eq!(appended.value("f", "q").unwrap(), b"ZY");

    admin.major_compact("t").await.unwrap();
    admin.split_table_at("t", "k2 and more").await.unwrap();
    admin.balance().await.unwrap();
    let notes = async || {
        let row = seen.get(Get::new("seen")).await.unwrap().unwrap();
        row.cells().map(|cell| cell.get::<String>().unwrap()).collect::<Vec<_>>()
    };
    eventually("each event was noted", async || notes().await.len() == 5).await;
    let [balance, compaction, _flush, log, split] = notes().await.try_into().unwrap();
    assert_eq!([balance, compaction, log, split], ["0", "f true", "SyncWal", "k2 k2"]);
}
