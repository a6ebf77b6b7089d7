//! What is counted for the whole process.

use std::collections::BTreeSet;

use minke::storage::disk::Operation;
use minke::{
    Action, Append, Condition, CoprocessorSpec, Delete, Get, Mutation, Put, Scan, TableSchema,
};

use super::{Scrape, fetch, with_http};
use crate::faults::Gate;
use crate::process::{Process, serve};
use crate::rig::{Rig, eventually, put};
use crate::supervision::panic_once;

#[tokio::test]
async fn each_operation_and_error_is_counted_from_zero() {
    let data = tempfile::tempdir().unwrap();
    let server = Process::start(data.path());
    let before = Scrape::at(&server.http);
    let counters = before.containing("_total").into_iter().filter(|it| it.starts_with("minke"));
    counters.for_each(|series| assert_eq!(before.0[series], 0.0, "{series}"));

    let connection = server.connect().await;
    connection.admin().create_table(TableSchema::new("t").family("f")).await.unwrap();
    let table = connection.table("t");
    table.put(put("r", "x")).await.unwrap();
    table.get(Get::new("r")).await.unwrap();
    table.increment_column("r", "f", "n", 1).await.unwrap();
    table.increment_column("r", "f", "q", 1).await.unwrap_err();
    table.mutate(Append::new("r").column("f", "q", "y")).await.unwrap();
    table.mutate(Mutation::from(put("s", "")).when(Condition::absent("f", "q"))).await.unwrap();
    table.mutate(Delete::row("s")).await.unwrap();
    let stray = Put::new("c").cell("absent", "q", "");
    table.batch::<Action>([put("a", "").into(), stray.into(), Get::new("a").into()]).await;
    table.scan(Scan::new()).collect_rows().await.unwrap();
    table.call("absent", "m", "", Scan::new()).await.unwrap_err();
    connection.admin().flush("t").await.unwrap();
    connection.admin().major_compact("t").await.unwrap();

    let after = Scrape::at(&server.http);
    for (operation, count, alone) in [
        ("get", 2, 1),
        ("put", 3, 1),
        ("delete", 1, 1),
        ("increment", 2, 2),
        ("append", 1, 1),
        ("check_and_mutate", 1, 1),
        ("scan", 1, 1),
        ("endpoint", 1, 1),
        ("admin", 3, 3),
    ] {
        let read = |name: &str| after.get(&format!("{name}{{operation='{operation}'}}")) as u64;
        let counted = (read("operations_total"), read("request_duration_seconds_count"));
        assert_eq!(counted, (count, alone), "{operation}");
    }
    let errors = after.containing("operation_errors").into_iter().filter(|it| after.0[*it] > 0.0);
    let expected = [
        r#"minke_operation_errors_total{operation="endpoint",error="invalid"}"#,
        r#"minke_operation_errors_total{operation="increment",error="invalid"}"#,
        r#"minke_operation_errors_total{operation="put",error="not_found"}"#,
    ];
    assert_eq!(errors.collect::<Vec<_>>(), expected);
    for (series, value) in [
        ("request_duration_seconds_bucket{operation='batch',le='+Inf'}", 1.0),
        ("requests_total{kind='batch'}", 8.0),
        ("flushes_total", 1.0),
        ("flush_duration_seconds_count", 1.0),
        ("compactions_total", 1.0),
        ("compaction_duration_seconds_count", 1.0),
        // One write at a time is one record in a group, and a bound belongs to its bucket.
        ("log_group_records_bucket{le='1'}", after.get("log_syncs_total")),
        ("log_sync_duration_seconds_count", after.get("log_syncs_total")),
    ] {
        assert_eq!(after.get(series), value, "{series}");
    }
    assert!(after.get("log_syncs_total") >= 6.0 && after.get("log_group_bytes_sum") > 100.0);
    let is_new = |series: &&String| !before.0.contains_key(*series) && !series.contains("table=");
    assert_eq!(after.0.keys().find(is_new), None);
}

#[test]
fn the_manual_lists_exactly_the_metrics() {
    let data = tempfile::tempdir().unwrap();
    let server = Process::start(data.path());
    let text = fetch(&server.http, "/metrics").1;
    let named = |prefix| -> BTreeSet<_> {
        text.lines().filter_map(|it| it.strip_prefix(prefix)?.split(' ').next()).collect()
    };
    let name = regex::Regex::new(r"`(minke_\w+)").unwrap();
    let manual = name.captures_iter(include_str!("../../../docs/monitoring.md"));
    let listed: BTreeSet<_> = manual.map(|it| it.get(1).unwrap().as_str()).collect();
    let mut served = named("# TYPE ");
    assert_eq!(served, named("# HELP "));
    served.retain(|name| name.starts_with("minke_"));
    assert_eq!(served.symmetric_difference(&listed).collect::<Vec<_>>(), [&""; 0]);
}

#[test]
fn metrics_can_be_turned_off() {
    let data = tempfile::tempdir().unwrap();
    let config = data.path().join("minke.toml");
    std::fs::write(&config, "metrics = false").unwrap();
    let server = Process::spawn(serve(&data.path().join("data")).arg("--config").arg(config));
    assert_eq!(fetch(&server.http, "/metrics").0, 404);
    assert_eq!(fetch(&server.http, "/readyz").0, 200);
}

#[tokio::test]
async fn a_coprocessor_has_series_while_it_is_loaded() {
    use minke::coprocessor::{Call, Coprocessor, Endpoint, Environment, async_trait};

    struct Fussy;

    impl Coprocessor for Fussy {
        fn endpoint(&self) -> Option<&dyn Endpoint> {
            Some(self)
        }
    }

    #[async_trait]
    impl Endpoint for Fussy {
        async fn call(&self, _: &Environment, call: &mut Call) -> minke::Result<Vec<u8>> {
            (call.method == "fine").then(Vec::new).ok_or(minke::Error::Invalid("no".into()))
        }
    }

    let rig = Rig::with(|config| {
        with_http(config);
        config.coprocessors.registry.register("fussy", |_| Ok(Fussy));
    })
    .await;
    let schema = TableSchema::new("t").family("f").coprocessor(CoprocessorSpec::named("fussy"));
    rig.admin().create_table(schema).await.unwrap();
    rig.table().call("fussy", "fine", "", Scan::new()).await.unwrap();
    let calls = "coprocessor_call_duration_seconds_count{coprocessor='fussy'}";
    let before = Scrape::of(&rig).get(calls);
    rig.table().call("fussy", "fine", "", Scan::new()).await.unwrap();
    rig.table().call("fussy", "other", "", Scan::new()).await.unwrap_err();
    let after = Scrape::of(&rig);
    assert_eq!(after.get(calls), before + 2.0);
    assert_eq!(after.get("coprocessor_call_failures_total{coprocessor='fussy'}"), 1.0);

    rig.admin().disable_table("t").await.unwrap();
    eventually("its series go", async || Scrape::of(&rig).containing("fussy").is_empty()).await;
}

#[tokio::test]
async fn messages_that_wait_and_restarts_are_counted() {
    let rig = Rig::with(with_http).await;
    let table = rig.create("f").await;
    let gate = Gate::on_log_sync(&rig);
    let write = |row| {
        let table = table.clone();
        tokio::spawn(async move { table.put(put(row, "")).await })
    };
    let first = write("a");
    gate.reached().await;
    let second = write("b");
    let depth = "actor_mailbox_messages{actor='log_writer'}";
    eventually("a record waits", async || Scrape::of(&rig).get(depth) >= 1.0).await;
    drop(gate);
    assert!(first.await.unwrap().and(second.await.unwrap()).is_ok());
    eventually("none waits", async || Scrape::of(&rig).get(depth) == 0.0).await;

    rig.flush().await;
    let restarts = "actor_restarts_total{actor='region'}";
    let before = Scrape::of(&rig).get(restarts);
    panic_once(&rig, Operation::TryRead, |_| {});
    table.increment_column("a", "f", "n", 1).await.unwrap();
    assert!(Scrape::of(&rig).get(restarts) > before);
}
