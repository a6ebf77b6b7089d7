//! A retry never applies twice, and giving up says whether the outcome is known.

use std::time::Duration;

use minke::storage::disk::Operation;
use minke::{
    Append, ClientOptions, Condition, Connection, Error, Get, Increment, Put, TableSchema,
};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::faults::{Gate, Proxy};
use crate::rig::{Ending, Rig, eventually, put, text};
use crate::settle::stays_pending;

fn impatient() -> ClientOptions {
    ClientOptions::default()
        .request_timeout(Duration::from_millis(100))
        .operation_timeout(Duration::from_millis(500))
}

#[tokio::test]
async fn a_lost_reply_is_answered_again_through_flushes_and_restarts() {
    let restarts = [None, Some(Ending::Clean), Some(Ending::PowerCut(0))];
    for (flush, ending) in restarts.into_iter().flat_map(|it| [(false, it), (true, it)]) {
        let mut rig = Rig::new().await;
        let wide = (0..2000u32).fold(Put::new("r"), |put, at| put.cell("f", at, "neighbour"));
        rig.create("f").await.put(wide).await.unwrap();
        let proxy = Proxy::to(&rig).await;
        let table = proxy.connect().await.table("t");
        table.exists(Get::new("r")).await.unwrap();

        let actions = [
            Increment::new("r").column("f", "n", 5).into(),
            Append::new("s").column("f", "q", "x").into(),
            minke::Mutation::from(put("lock", "mine")).when(Condition::absent("f", "q")),
            put("overwritten", "first").into(),
        ];
        let retrying = proxy.lose_reply(async move { table.batch(actions).await }).await;
        rig.table().put(put("overwritten", "second")).await.unwrap();
        if flush {
            rig.flush().await;
        }
        if let Some(ending) = ending {
            rig.restart(ending).await;
        }
        proxy.point_at(&rig);

        let case = format!("flush {flush}, {ending:?}");
        let results: Vec<_> = retrying.await.unwrap().into_iter().map(Result::unwrap).collect();
        let counter = results[0].clone().into_row().unwrap();
        assert_eq!((counter.cells().count(), counter.get("f", "n")), (1, Ok(Some(5i64))), "{case}");
        assert!(matches!(&results[2], minke::ActionResult::Written(it) if it.applied), "{case}");
        let table = rig.table();
        assert_eq!(table.increment_column("r", "f", "n", 0).await, Ok(5), "{case}");
        assert_eq!(text(&table, "s").await.unwrap(), "x", "{case}");
        assert_eq!(text(&table, "overwritten").await.unwrap(), "second", "{case}");
    }
}

#[tokio::test]
async fn a_flush_does_not_record_a_write_that_it_does_not_hold() {
    let mut rig = Rig::with(|config| config.tick *= 10_000).await;
    let proxy = Proxy::to(&rig).await;
    rig.create("f").await;
    let table = proxy.connect().await.table("t");
    table.put(put("other", "")).await.unwrap();
    let gate = Gate::on(&rig, minke::storage::disk::Operation::Write, "");
    let counting = tokio::spawn(async move { table.increment_column("r", "f", "n", 1).await });
    gate.reached().await;
    rig.flush().await;
    let survivor = rig.disk.cut_power(0);
    proxy.lose_reply(async move { drop(gate) }).await;
    rig.stop(Ending::Killed);
    rig.disk = survivor;
    rig.start().await;
    proxy.point_at(&rig);
    assert_eq!(counting.await.unwrap(), Ok(1));
    assert_eq!(rig.table().increment_column("r", "f", "n", 0).await, Ok(1));
}

#[tokio::test]
async fn retries_that_overtake_a_slow_attempt_apply_once() {
    let rig = Rig::new().await;
    rig.create("f").await;
    let options = impatient().operation_timeout(Duration::from_secs(60));
    let proxy = Proxy::to(&rig).await;
    let table = Connection::connect_with(proxy.address, options).await.unwrap().table("t");
    let gate = Gate::on_log_sync(&rig);
    let counting = tokio::spawn(async move { table.increment_column("r", "f", "n", 1).await });
    gate.reached().await;
    // The client opens a new connection after each attempt that times out.
    let before = proxy.connections();
    eventually("it was retried three times", async || proxy.connections() >= before + 3).await;
    assert!(stays_pending(&counting).await);
    drop(gate);
    assert_eq!(counting.await.unwrap(), Ok(1));
    assert_eq!(rig.table().increment_column("r", "f", "n", 0).await, Ok(1));
}

#[tokio::test]
async fn giving_up_says_whether_the_write_may_have_been_applied() {
    let rig = Rig::new().await;
    rig.create("f").await;
    let proxy = Proxy::to(&rig).await;
    let table = Connection::connect_with(proxy.address, impatient()).await.unwrap().table("t");
    table.put(put("first", "")).await.unwrap();
    let writer = table.clone();
    let doubtful = proxy.lose_reply(async move { writer.put(put("sent", "")).await }).await;
    let doubtful = doubtful.await.unwrap();
    assert!(matches!(doubtful, Err(Error::OutcomeUnknown(_))), "{doubtful:?}");
    let unsent = table.put(put("unsent", "")).await;
    assert!(matches!(unsent, Err(Error::Unavailable(_))), "{unsent:?}");

    proxy.point_at(&rig);
    eventually("the client reconnects", async || table.exists(Get::new("sent")).await == Ok(true))
        .await;
    assert_eq!(text(&rig.table(), "unsent").await, None);
}

#[tokio::test]
async fn a_doubtful_write_is_not_sent_to_a_namesake_of_its_table() {
    let rig = Rig::new().await;
    rig.create("f").await;
    let proxy = Proxy::to(&rig).await;
    let table = proxy.connect().await.table("t");
    table.put(put("first", "")).await.unwrap();
    let retrying = proxy.lose_reply(async move { table.put(put("r", "")).await }).await;
    rig.admin().disable_table("t").await.unwrap();
    rig.admin().drop_table("t").await.unwrap();
    rig.create("f").await;
    proxy.point_at(&rig);
    assert!(matches!(retrying.await.unwrap(), Err(Error::OutcomeUnknown(_))));
    assert_eq!(text(&rig.table(), "r").await, None);
}

#[tokio::test]
async fn a_retried_drop_spares_a_new_table_of_that_name() {
    let mut rig = Rig::new().await;
    let proxy = Proxy::to(&rig).await;
    let admin = proxy.connect().await.admin();
    let creator = admin.clone();
    let schema = TableSchema::new("t").family("f");
    let creating = proxy.lose_reply(async move { creator.create_table(schema).await }).await;
    proxy.point_at(&rig);
    assert_eq!(creating.await.unwrap(), Ok(()));

    admin.disable_table("t").await.unwrap();
    let dropping = proxy.lose_reply(async move { admin.drop_table("t").await }).await;
    rig.restart(Ending::Killed).await;
    rig.create("f").await;
    rig.admin().disable_table("t").await.unwrap();
    proxy.point_at(&rig);
    assert_eq!(dropping.await.unwrap(), Ok(()));
    assert_eq!(rig.admin().table_exists("t").await, Ok(true));
}

#[tokio::test]
async fn a_write_that_changed_nothing_is_not_judged_again_behind_the_rest_of_its_batch() {
    for ending in [Ending::Clean, Ending::PowerCut(0)] {
        let mut rig = Rig::new().await;
        rig.create("f").await.put(put("r", "held")).await.unwrap();
        let proxy = Proxy::to(&rig).await;
        let table = proxy.connect().await.table("t");
        table.exists(Get::new("r")).await.unwrap();
        let actions = [
            minke::Mutation::from(put("r", "mine")).when(Condition::absent("f", "q")),
            Increment::new("r").column("f", "q", 1).into(),
            minke::Delete::row("r").into(),
        ];
        let retrying = proxy.lose_reply(async move { table.batch(actions).await }).await;
        rig.restart(ending).await;
        proxy.point_at(&rig);
        let results = retrying.await.unwrap();
        assert!(matches!(&results[0], Ok(minke::ActionResult::Written(it)) if !it.applied));
        assert!(matches!(&results[1], Err(Error::NotACounter { len: 4, .. })), "{results:?}");
        assert_eq!(text(&rig.table(), "r").await, None);
    }
}

/// A major compaction, which has no timeout, and which the disk holds up.
struct HeldCompaction {
    call: JoinHandle<minke::Result<()>>,
    gate: Gate,
    proxy: Proxy,
}

impl HeldCompaction {
    async fn start(rig: &Rig, request_timeout: Duration) -> Self {
        rig.create("f").await.put(put("r", "v")).await.unwrap();
        rig.flush().await;
        let (gate, proxy) = (Gate::on(rig, Operation::Create, ".store"), Proxy::to(rig).await);
        let options = ClientOptions::default().request_timeout(request_timeout);
        let options = options.operation_timeout(2 * request_timeout);
        let admin = Connection::connect_with(proxy.address, options).await.unwrap().admin();
        let call = tokio::spawn(async move { admin.major_compact("t").await });
        gate.reached().await;
        Self { call, gate, proxy }
    }
}

#[tokio::test]
async fn a_call_without_a_timeout_keeps_a_live_connection_and_replaces_a_dead_one() {
    let rig = Rig::new().await;
    let HeldCompaction { call, gate, proxy } =
        HeldCompaction::start(&rig, Duration::from_secs(6)).await;
    for _ in 0..2 {
        let before = proxy.reply_bytes();
        eventually("a ping was answered", async || proxy.reply_bytes() > before).await;
    }
    assert_eq!((call.is_finished(), proxy.connections()), (false, 1));

    proxy.silence();
    eventually("the client connected again", async || proxy.connections() == 2).await;
    drop(gate);
    call.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_call_without_a_timeout_gives_up_on_a_server_that_stays_silent() {
    let (rig, frozen) = (Rig::new().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let HeldCompaction { call, gate: _gate, proxy } =
        HeldCompaction::start(&rig, Duration::from_secs(1)).await;
    proxy.point_to(frozen.local_addr().unwrap());
    proxy.silence();
    let error = timeout(Duration::from_secs(60), call).await.unwrap().unwrap().unwrap_err();
    assert!(error.to_string().contains("no answer in time"), "{error}");
}
