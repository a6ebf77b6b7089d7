//! The effect of each hook of a region and of the log.

use std::time::Duration;

use minke::coprocessor::{Coprocessor, Environment, RegionObserver, Verdict, async_trait};
use minke::storage::disk::Operation;
use minke::{
    Action, Append, Condition, ConfiguredCoprocessor, CoprocessorSpec, Delete, Error, Get,
    Increment, Mutation, Outcome, Put, Result, Scan, TableChange, TableSchema,
};

use super::{Deed, Script, cause, probed, probed_with};
use crate::faults::{Gate, Proxy};
use crate::rig::{Ending, Rig, eventually, keys, noise, put, text};
use crate::settle::stays_pending;

fn writes() -> [(&'static str, &'static str, Mutation); 5] {
    let checked =
        Mutation::from(Delete::new("r").column("f", "q")).when(Condition::equals("f", "q", "old"));
    [
        ("before_put", "after_put", put("r", "new").into()),
        ("before_delete", "after_delete", Delete::new("r").column("f", "q").into()),
        ("before_increment", "after_increment", Increment::new("r").column("f", "n", 1).into()),
        ("before_append", "after_append", Append::new("r").column("f", "q", "er").into()),
        ("before_check_and_mutate", "after_check_and_mutate", checked),
    ]
}

#[tokio::test]
async fn a_hook_before_a_write_can_change_refuse_or_answer_it() {
    for (before, after, write) in writes() {
        let (_rig, table, script) = probed().await;
        table.put(put("r", "old")).await.unwrap();
        let stored = async || table.get(Get::new("r")).await.unwrap();
        let old = stored().await;

        script.set(before, Deed::Refuse);
        let expected =
            Error::Coprocessor { name: "probe".into(), cause: format!("{before}: not today") };
        assert_eq!(table.mutate(write.clone()).await, Err(expected));
        script.set(before, Deed::Answer);
        let answer = table.mutate(write.clone()).await.unwrap().row.unwrap();
        assert_eq!(
            (answer.value("f", "q"), script.take()),
            (Some(&b"answered"[..]), vec![before.into()])
        );
        assert_eq!(stored().await, old, "{before}");

        script.set(before, Deed::Change);
        table.mutate(write).await.unwrap();
        assert!(script.take().contains(&after.into()));
        assert_eq!(stored().await.unwrap().value("f", "mark"), Some(before.as_bytes()));
    }
}

#[tokio::test]
async fn a_hook_after_a_write_can_change_its_result_and_cannot_undo_it() {
    for (_, after, write) in writes() {
        let (_rig, table, script) = probed().await;
        for deed in [Deed::Change, Deed::Refuse] {
            script.clear();
            table.put(put("r", "old")).await.unwrap();
            let old = table.get(Get::new("r")).await.unwrap();
            script.set(after, deed);
            match table.mutate(write.clone()).await {
                Ok(outcome) => {
                    assert_eq!(outcome.row.unwrap().value("f", "q"), Some(after.as_bytes()))
                }
                Err(error) => {
                    let cause =
                        format!("it was applied, but then coprocessor 'probe': {after}: not today");
                    assert_eq!((deed, error), (Deed::Refuse, Error::OutcomeUnknown(cause)));
                }
            }
            assert_ne!(table.get(Get::new("r")).await.unwrap(), old);
        }
    }
}

#[tokio::test]
async fn a_write_runs_the_hooks_of_each_kind_in_it_in_order() {
    let (_rig, table, script) = probed().await;
    let mixed = Mutation::all([Delete::row("r").into(), put("r", "v").into()]).unwrap();
    table.mutate(mixed.clone().when(Condition::absent("f", "q"))).await.unwrap();
    let before = ["before_check_and_mutate", "before_put", "before_delete"];
    let after = [
        "before_log_write",
        "after_log_write",
        "after_check_and_mutate",
        "after_put",
        "after_delete",
    ];
    assert_eq!(script.take(), [&before[..], &after].concat());
    table.mutate(mixed.when(Condition::absent("f", "q"))).await.unwrap();
    assert_eq!(script.take(), [&before[..], &["after_check_and_mutate"]].concat());
}

#[tokio::test]
async fn a_batch_runs_the_hooks_of_every_action_and_keeps_each_rows_order() {
    let (_rig, table, script) = probed().await;
    let append = |at: u32| Action::from(Append::new([at as u8 % 7]).column("f", "q", [at as u8]));
    let results = table.batch((0..700).map(append).chain([Get::new([3u8]).into()])).await;
    let row = results.into_iter().last().unwrap().unwrap().into_row().unwrap();
    let expected: Vec<_> = (0..700u32).map(|at| at as u8).filter(|at| at % 7 == 3).collect();
    assert_eq!(row.value("f", "q"), Some(&expected[..]));
    let count = |hook| script.calls().iter().filter(|it| *it == hook).count();
    assert_eq!([count("before_append"), count("after_append"), count("after_get")], [700, 700, 1]);
}

#[tokio::test]
async fn an_after_hook_waits_for_the_log_and_a_retry_runs_no_before_hook() {
    let (rig, _, script) = probed().await;
    let proxy = Proxy::to(&rig).await;
    let (table, gate) = (proxy.connect().await.table("t"), Gate::on_log_sync(&rig));
    table.get(Get::new("r")).await.unwrap();
    script.clear();
    let (retrying, ()) = tokio::join!(
        proxy.lose_reply(async move { table.increment_column("r", "f", "n", 1).await }),
        async {
            gate.reached().await;
            assert_eq!(script.take(), ["before_increment", "before_log_write"]);
            drop(gate);
        }
    );
    assert_eq!(script.take(), ["after_log_write", "after_increment"]);
    proxy.point_at(&rig);
    assert_eq!(retrying.await.unwrap(), Ok(1));
    assert_eq!(script.take(), ["after_increment"]);
}

#[tokio::test]
async fn hooks_of_a_get_change_refuse_answer_and_hide() {
    let (_rig, table, script) = probed().await;
    let wide = (0..4u8).fold(put("wide", "secret"), |it, at| it.cell("f", [at], noise(1, 1 << 20)));
    table.batch([put("r", "secret").cell("f", "other", "o"), wide]).await;
    script.set("before_get", Deed::Change);
    assert_eq!(table.get(Get::new("r")).await.unwrap().unwrap().cells().count(), 1);
    script.set("before_get", Deed::Refuse);
    assert_eq!(cause(table.get(Get::new("r")).await), "coprocessor 'probe': before_get: not today");
    script.set("before_get", Deed::Answer);
    assert_eq!(text(&table, "none").await.unwrap(), "answered");
    script.set("after_get", Deed::Change);
    for row in ["r", "wide"] {
        assert_eq!(table.get(Get::new(row)).await, Ok(None));
        assert_eq!(table.exists(Get::new(row)).await, Ok(false));
    }
}

#[tokio::test]
async fn hooks_of_a_scan_change_refuse_answer_and_hide_from_counts_too() {
    let (_rig, table, script) = probed().await;
    let wide = (0..4u8).fold(put("wide", "secret"), |it, at| it.cell("f", [at], noise(1, 1 << 20)));
    table.batch([put("a", ""), put("b", "secret"), put("z", ""), wide]).await;
    script.set("before_scan", Deed::Change);
    assert_eq!(keys(&table, Scan::new()).await, ["wide", "z"]);
    script.set("before_scan", Deed::Refuse);
    assert!(
        cause(table.scan(Scan::new()).collect_rows().await).ends_with("before_scan: not today")
    );
    assert!(cause(table.count(Scan::new()).await).ends_with("before_scan: not today"));
    script.set("before_scan", Deed::Answer);
    assert_eq!(keys(&table, Scan::new()).await, ["answered"]);
    script.set("after_scan", Deed::Change);
    for scan in [
        Scan::new(),
        Scan::new().keys_only(),
        Scan::new().pieces(1),
        Scan::new().fetch_size(1).limit(2),
    ] {
        assert_eq!(keys(&table, scan).await, ["a", "z"]);
    }
    assert_eq!(table.count(Scan::new()).await, Ok(2));
}

#[tokio::test]
async fn a_hook_before_the_log_can_refuse_drop_or_weaken_a_write() {
    let (mut rig, table, script) = probed().await;
    script.set("before_log_write", Deed::Refuse);
    assert!(cause(table.put(put("refused", "")).await).ends_with("before_log_write: not today"));
    script.set("before_log_write", Deed::Answer);
    table.put(put("dropped", "")).await.unwrap();
    script.set("before_log_write", Deed::Change);
    table.put(put("unlogged", "")).await.unwrap();
    script.set("after_log_write", Deed::Refuse);
    assert!(matches!(table.put(put("logged", "")).await, Err(Error::OutcomeUnknown(_))));
    assert_eq!(keys(&table, Scan::new()).await, ["logged", "unlogged"]);
    rig.restart(Ending::Killed).await;
    assert_eq!(keys(&rig.table(), Scan::new()).await, ["logged"]);
}

#[tokio::test]
async fn only_a_flush_that_a_client_asks_for_can_be_stopped() {
    let (rig, table, script) = probed().await;
    table.put(put("r", "")).await.unwrap();
    script.set("before_flush", Deed::Refuse);
    assert!(cause(rig.admin().flush("t").await).ends_with("before_flush: not today"));
    script.set("before_flush", Deed::Answer);
    rig.flush().await;
    assert!(rig.files("store").is_empty());
    script.clear();
    rig.flush().await;
    assert_eq!(script.take(), ["before_flush", "after_flush"]);

    script.set("before_flush", Deed::Refuse);
    table.put(put("large", noise(1, 300 << 10))).await.unwrap();
    script.until_called("after_flush").await;
    assert!(script.calls().contains(&"before_flush".into()) && rig.files("store").len() == 2);
}

#[tokio::test]
async fn a_hook_before_a_compaction_can_refuse_or_skip_it() {
    let (rig, table, script) = probed().await;
    for row in ["a", "b"] {
        table.put(put(row, "")).await.unwrap();
        rig.flush().await;
    }
    script.set("before_compaction", Deed::Refuse);
    assert!(cause(rig.admin().major_compact("t").await).ends_with("before_compaction: not today"));
    script.set("before_compaction", Deed::Answer);
    rig.admin().major_compact("t").await.unwrap();
    assert_eq!(rig.files("store").len(), 2);
    script.clear();
    rig.admin().major_compact("t").await.unwrap();
    assert_eq!(script.take(), ["before_compaction", "after_compaction f true"]);
}

#[tokio::test]
async fn a_hook_before_a_split_can_refuse_skip_or_move_it() {
    let (rig, _, script) = probed().await;
    let admin = rig.admin();
    script.set("before_split", Deed::Refuse);
    assert!(cause(admin.split_table_at("t", "middle").await).ends_with("before_split: not today"));
    script.set("before_split", Deed::Answer);
    admin.split_table_at("t", "middle").await.unwrap();
    script.set("before_split", Deed::Change);
    admin.split_table_at("t", "middle").await.unwrap();
    assert_eq!(admin.describe_table("t").await.unwrap().split_keys, ["m"]);
    assert!(script.calls().contains(&"after_split".into()));
}

#[tokio::test]
async fn a_region_opens_and_closes_between_its_hooks_and_those_of_start_and_stop() {
    let (mut rig, table, script) = probed().await;
    table.put(put("r", "v")).await.unwrap();
    script.set("before_close", Deed::Refuse);
    rig.stop(Ending::Clean);
    assert_eq!(
        script.take(),
        ["before_close", "before_flush", "after_flush", "after_close", "stop"]
    );

    script.set("before_open", Deed::Refuse);
    rig.start().await;
    assert!(cause(rig.table().get(Get::new("r")).await).ends_with("before_open: not today"));
    assert_eq!(script.take(), ["start", "before_open"]);
    script.clear();
    rig.advance(10_000);
    script.until_called("after_open").await;
    assert_eq!(text(&rig.table(), "r").await.unwrap(), "v");

    rig.admin().alter_table("t", [TableChange::DropCoprocessor("probe".into())]).await.unwrap();
    script.until_called("stop").await;
    script.clear();
    rig.table().put(put("r", "w")).await.unwrap();
    assert!(script.take().is_empty());
}

#[tokio::test]
async fn the_servers_coprocessors_run_first_and_then_by_priority_and_order() {
    let (script, labelled) =
        (Script::default(), |name, label| CoprocessorSpec::named(name).argument("label", label));
    let rig = Rig::with(|config| {
        script.register(config);
        for (label, priority) in [("2 ", None), ("3 ", None), ("1 ", Some(7))] {
            let mut entry = ConfiguredCoprocessor::named("probe");
            (entry.priority, entry.arguments) = (priority, [("label".into(), label.into())].into());
            config.coprocessors.region.push(entry);
        }
    })
    .await;
    let specs =
        [labelled("probe", "5 "), labelled("second", "6 "), labelled("third", "4 ").priority(-1)];
    rig.admin()
        .create_table(
            specs.into_iter().fold(TableSchema::new("t").family("f"), TableSchema::coprocessor),
        )
        .await
        .unwrap();
    rig.table().get(Get::new("r")).await.unwrap();
    let order: String =
        script.take().iter().filter_map(|it| it.strip_suffix(" before_get")).collect();
    assert_eq!(order, "123456");
    script.set("before_get", Deed::Answer);
    rig.table().get(Get::new("r")).await.unwrap();
    assert!(script.take().iter().filter(|it| it.ends_with("_get")).eq(["1 before_get"]));
}

#[tokio::test]
async fn a_log_observer_of_the_server_sees_every_table_and_nothing_but_the_log() {
    let (rig, _, script) =
        probed_with(|config| config.coprocessors.log.push(ConfiguredCoprocessor::named("second")))
            .await;
    rig.admin().create_table(TableSchema::new("plain").family("f")).await.unwrap();
    rig.connection.table("plain").put(put("r", "")).await.unwrap();
    assert_eq!(script.take(), ["before_log_write", "after_log_write"]);
}

/// Keeps the value that each put replaces in the table `history`. It repeats a put of "again" with
/// a longer key, up to five bytes.
struct Historian;

impl Coprocessor for Historian {
    fn region_observer(&self) -> Option<&dyn RegionObserver> {
        Some(self)
    }
}

#[async_trait]
impl RegionObserver for Historian {
    async fn before_put(&self, at: &Environment, put: &mut Mutation) -> Result<Verdict<Outcome>> {
        let (old, rows) = (at.get(Get::new(put.row())).await?, at.scan(Scan::new()).await?.len());
        let old = old.iter().find_map(|row| row.value("f", "q")).unwrap_or_default();
        let note = Put::new(at.table_name().unwrap()).cell("f", "q", old).cell(
            "f",
            "rows",
            rows.to_string(),
        );
        at.table("history").put(note).await?;
        if put.row().len() < 5 && put.edits().any(|edit| edit.value == b"again") {
            at.table("t").put(crate::rig::put([put.row(), b"+"].concat(), "again")).await?;
        }
        Ok(Verdict::Proceed)
    }
}

async fn historian() -> Rig {
    let rig =
        Rig::with(|config| config.coprocessors.registry.register("historian", |_| Ok(Historian)))
            .await;
    rig.admin().create_table(TableSchema::new("history").family("f")).await.unwrap();
    let schema = TableSchema::new("t").family("f").coprocessor(CoprocessorSpec::named("historian"));
    rig.admin().create_split_table(schema, &["m"]).await.unwrap();
    rig
}

#[tokio::test]
async fn a_coprocessor_reads_its_region_and_writes_other_tables_to_a_depth() {
    let rig = historian().await;
    for write in [put("z", ""), put("a", "first"), put("a", "second")] {
        rig.table().put(write).await.unwrap();
    }
    let note = rig.connection.table("history").get(Get::new("t")).await.unwrap().unwrap();
    assert_eq!(
        (note.value("f", "q"), note.value("f", "rows")),
        (Some(&b"first"[..]), Some(&b"1"[..]))
    );
    assert!(cause(rig.table().put(put("b", "again")).await).ends_with("nested more than 4 deep"));
    assert_eq!(keys(&rig.table(), Scan::new()).await, ["a", "z"]);
    rig.table().put(put("b+", "again")).await.unwrap();
}

#[tokio::test]
async fn a_write_in_its_hook_holds_only_its_row_and_lets_the_region_close() {
    let (rig, table, script) = probed().await;
    script.set("before_increment", Deed::Hang);
    let (first, second) = (table.clone(), table.clone());
    let hanging = tokio::spawn(async move { first.increment_column("r", "f", "n", 1).await });
    script.until_called("before_increment").await;
    let behind = tokio::spawn(async move { second.put(put("r", "v")).await });
    table.put(put("other", "")).await.unwrap();
    assert!(stays_pending(&behind).await);

    script.clear();
    let gate = Gate::on(&rig, Operation::Create, "store");
    let admin = rig.admin();
    let splitting = tokio::spawn(async move { admin.split_table_at("t", "m").await });
    tokio::time::timeout(Duration::from_secs(4), gate.reached()).await.unwrap();
    drop(gate);
    splitting.await.unwrap().and(behind.await.unwrap()).unwrap();
    assert_eq!(hanging.await.unwrap(), Ok(1));
    eventually("it was written", async || text(&table, "r").await.is_some()).await;
}

#[tokio::test]
async fn a_retry_of_a_write_that_a_hook_answered_runs_no_after_hook() {
    let (mut rig, _, script) = probed().await;
    let proxy = Proxy::to(&rig).await;
    let table = proxy.connect().await.table("t");
    table.get(Get::new("r")).await.unwrap();
    script.set("before_put", Deed::Answer);
    let retrying = proxy.lose_reply(async move { table.put(put("r", "")).await }).await;
    rig.restart(Ending::Killed).await;
    proxy.point_at(&rig);
    retrying.await.unwrap().unwrap();
    assert!(script.take().iter().filter(|it| it.ends_with("_put")).eq(["before_put"]));
}

#[tokio::test]
async fn a_write_in_doubt_stays_so_if_its_region_cannot_open_again() {
    let (mut rig, _, script) = probed().await;
    let proxy = Proxy::to(&rig).await;
    let table = proxy.connect().await.table("t");
    table.get(Get::new("r")).await.unwrap();
    let retrying = proxy.lose_reply(async move { table.put(put("r", "")).await }).await;
    script.set("before_open", Deed::Refuse);
    rig.restart(Ending::Killed).await;
    proxy.point_at(&rig);
    assert!(matches!(retrying.await.unwrap(), Err(Error::OutcomeUnknown(_))));
}

#[tokio::test]
async fn only_a_true_retry_runs_the_after_hooks_again() {
    use minke::rpc::message::{Batch, Request, RoutedAction, Sender};

    let (mut rig, _, script) = probed().await;
    let region = rig.admin().list_regions("t").await.unwrap()[0].id;
    let send = async |rig: &crate::rig::Rig, writes: &[(u64, &str)]| {
        let routed = |&(write_number, row): &(u64, &str)| RoutedAction {
            region,
            write_number,
            action: put(row, "v").into(),
            lock: None,
        };
        let (sender, actions) =
            (Sender { client: 1, ..Sender::default() }, writes.iter().map(routed).collect());
        rig.table().get(Get::new("open")).await.unwrap();
        script.clear();
        let address = rig.server().address().to_string();
        crate::protocol::call_once(&address, &Request::Batch(Batch { sender, actions }))
            .await
            .unwrap();
        script.take().iter().filter(|hook| *hook == "after_put").count()
    };
    assert_eq!(send(&rig, &[(1, "a"), (1, "a")]).await, 2);
    assert_eq!(send(&rig, &[(1, "b")]).await, 0);
    for ending in [crate::rig::Ending::Killed, crate::rig::Ending::Clean] {
        rig.restart(ending).await;
        assert_eq!([send(&rig, &[(1, "b")]).await, send(&rig, &[(1, "a")]).await], [0, 1]);
    }
}
