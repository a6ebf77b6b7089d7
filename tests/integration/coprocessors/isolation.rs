//! A coprocessor that misbehaves fails its own requests, by name, and nothing else.

use std::time::Duration;

use minke::coprocessor::{
    Arguments, Coprocessor, Environment, LogEntry, LogObserver, RegionObserver, Verdict,
    async_trait,
};
use minke::{
    ConfiguredCoprocessor, CoprocessorSpec, Error, Filter, Get, Module, Mutation, Outcome, Scan,
    TableChange, TableSchema,
};

use super::{Deed, cause, probed, probed_with};
use crate::rig::{self, Rig, keys, put};

#[tokio::test]
async fn a_hook_that_panics_or_hangs_lets_nothing_through() {
    let (rig, table, script) =
        probed_with(|it| it.coprocessors.timeout = Duration::from_millis(200)).await;
    rig.admin().create_table(TableSchema::new("plain").family("f")).await.unwrap();
    for (deed, what) in
        [(Deed::Panic, "it panicked: as planned"), (Deed::Hang, "it took more than 200ms")]
    {
        for hook in ["before_put", "before_log_write"] {
            script.set(hook, deed);
            for result in table.batch((0..20u8).map(|row| put([row], ""))).await {
                assert_eq!(cause(result), format!("coprocessor 'probe': {hook}: {what}"));
            }
        }
        script.set("before_get", deed);
        for result in table.batch((0..20u8).map(|row| Get::new([row]))).await {
            assert_eq!(cause(result), format!("coprocessor 'probe': before_get: {what}"));
        }
        script.set("call", deed);
        assert_eq!(
            cause(table.call("probe", "m", "", Scan::new()).await),
            format!("coprocessor 'probe': method 'm': {what}")
        );
        rig.connection.table("plain").put(put("r", "")).await.unwrap();
    }
    script.clear();
    table.put(put("at last", "")).await.unwrap();
    assert_eq!(keys(&table, Scan::new()).await, ["at last"]);
}

#[tokio::test]
async fn a_filter_that_panics_or_fails_is_named() {
    let (_rig, table, _) = probed().await;
    table.put(put("r", "")).await.unwrap();
    let read = async |name, argument| {
        cause(table.get(Get::new("r").filter(&Filter::custom(name, argument))).await)
    };
    assert!(read("probe", "!").await.starts_with("coprocessor 'probe': it panicked"));
    assert_eq!(read("probe", "").await, "coprocessor 'probe': it needs a byte");
    assert_eq!(read("absent", "").await, "the table has no filter named 'absent'");
}

#[tokio::test]
async fn what_cannot_load_is_refused_when_it_is_attached() {
    let (rig, _, script) = probed().await;
    let (admin, before) = (rig.admin(), rig.admin().describe_table("t").await.unwrap());
    let mut lost = CoprocessorSpec::named("lost");
    lost.module = Some(Module::Stored(7));
    script.set("start", Deed::Panic);
    for (spec, expected) in [
        (
            CoprocessorSpec::named("absent"),
            "coprocessor 'absent': this server has none of that name, only: audit, probe,",
        ),
        (
            CoprocessorSpec::named("audit"),
            "coprocessor 'audit': it is not a region or log observer",
        ),
        (CoprocessorSpec::named("second"), "coprocessor 'second': start: it panicked"),
        (CoprocessorSpec::named("probe"), "table 't' already has coprocessor 'probe'"),
        (CoprocessorSpec::named("a b"), "'a b' is not a coprocessor name"),
        (lost, "no table has the stored module of coprocessor 'lost'"),
    ] {
        let refusal = cause(admin.alter_table("t", [TableChange::AddCoprocessor(spec)]).await);
        assert!(refusal.starts_with(expected), "{refusal}");
    }
    assert_eq!(admin.describe_table("t").await.unwrap(), before);
}

#[tokio::test]
async fn a_table_whose_coprocessor_is_gone_stays_closed_until_that_is_detached() {
    let (mut rig, table, _) = probed().await;
    table.put(put("r", "")).await.unwrap();
    rig.stop(rig::Ending::Killed);
    rig.config = rig::config();
    rig.start().await;
    assert!(
        matches!(rig.table().get(Get::new("r")).await, Err(Error::Coprocessor { name, .. }) if name == "probe")
    );
    rig.admin().alter_table("t", [TableChange::DropCoprocessor("probe".into())]).await.unwrap();
    assert_eq!(keys(&rig.table(), Scan::new()).await, ["r"]);
}

#[tokio::test]
async fn a_server_does_not_start_without_the_coprocessors_of_its_config() {
    let mut config = rig::config();
    config.coprocessors.region.push(ConfiguredCoprocessor::named("audit"));
    let refusal = Rig::on(Default::default(), config).await.err().unwrap().to_string();
    assert_eq!(
        refusal,
        "coprocessor 'audit': it is not a region observer, an endpoint or a filter"
    );
}

#[tokio::test]
async fn a_hook_that_runs_out_of_time_does_so_once_for_a_batch() {
    let (_rig, table, script) =
        probed_with(|it| it.coprocessors.timeout = Duration::from_millis(100)).await;
    for hook in ["before_put", "after_put"] {
        script.set(hook, Deed::Hang);
        assert!(table.batch((0..50).map(|_| put("r", ""))).await.iter().all(Result::is_err));
        assert_eq!(script.calls().iter().filter(|it| *it == hook).count(), 1);
    }
}

#[tokio::test]
async fn a_region_closes_without_waiting_out_its_hooks() {
    let (rig, _, script) =
        probed_with(|it| it.coprocessors.timeout = Duration::from_secs(15)).await;
    script.set("before_close", Deed::Hang);
    let brief = minke::ClientOptions::default().operation_timeout(Duration::from_secs(12));
    let connection = minke::Connection::connect_with(rig.server().address(), brief).await.unwrap();
    connection.admin().disable_table("t").await.unwrap();
}

/// An observer that answers a write to the row `a…` with a write to the row `b…`, once before the
/// write and once before it is logged.
struct Echo;

impl Echo {
    async fn echo(at: &Environment, row: &[u8]) -> minke::Result<()> {
        let Some(rest) = row.strip_prefix(b"a") else { return Ok(()) };
        at.table("t").put(put([b"b", rest].concat(), "echo")).await
    }
}

impl Coprocessor for Echo {
    fn region_observer(&self) -> Option<&dyn RegionObserver> {
        Some(self)
    }

    fn log_observer(&self) -> Option<&dyn LogObserver> {
        Some(self)
    }
}

#[async_trait]
impl RegionObserver for Echo {
    async fn before_put(
        &self,
        at: &Environment,
        put: &mut Mutation,
    ) -> minke::Result<Verdict<Outcome>> {
        if put.edits().any(|edit| edit.value == b"early") {
            Self::echo(at, put.row()).await?;
        }
        Ok(Verdict::Proceed)
    }
}

#[async_trait]
impl LogObserver for Echo {
    async fn before_log_write(
        &self,
        at: &Environment,
        entry: &mut LogEntry,
    ) -> minke::Result<Verdict> {
        Self::echo(at, entry.effect.row()).await.map(|()| Verdict::Proceed)
    }
}

#[tokio::test]
async fn a_hook_can_write_to_a_row_that_waits_with_or_behind_its_own() {
    let rig = Rig::with(|config| {
        config.coprocessors.timeout = Duration::from_secs(15);
        config.coprocessors.registry.register("echo", |_: &Arguments| Ok(Echo));
    })
    .await;
    let schema = TableSchema::new("t").family("f").coprocessor(CoprocessorSpec::named("echo"));
    rig.admin().create_table(schema).await.unwrap();
    for value in ["early", "late"] {
        let results = rig.table().batch([put("a", value), put("b", value)]).await;
        assert_eq!(results.into_iter().find_map(Result::err), None, "{value}");
        assert_eq!(rig::text(&rig.table(), "b").await.unwrap(), "echo");
    }
    // More than may be away at once, in number and then in size.
    let many = (0..1024).map(|number| put(format!("a{number}"), "early")).chain([put("b0", "")]);
    assert_eq!(rig.table().batch(many).await.into_iter().find_map(Result::err), None);
    rig.table().put(put("a", vec![0; 5 << 20])).await.unwrap();
}
