//! Limits on the tables, regions, space and request rate of a namespace.

use std::time::Duration;

use minke::{ClientOptions, Connection, Delete, Error, Get, Namespace, Quota, Scan, TableSchema};

use crate::rig::{Ending, Rig, eventually, noise, put, text};
use crate::settle::ticks;

async fn limited(quota: Quota, limit: u64) -> Rig {
    let rig = Rig::new().await;
    rig.admin().create_namespace("n").await.unwrap();
    rig.admin().set_quota("n", quota, Some(limit)).await.unwrap();
    for table in ["n:t", "free"] {
        rig.admin().create_table(schema(table)).await.unwrap();
    }
    rig
}

fn schema(name: &str) -> TableSchema {
    TableSchema::new(name).family("f")
}

#[track_caller]
fn exceeded<T: std::fmt::Debug>(result: minke::Result<T>) -> String {
    match result {
        Err(Error::QuotaExceeded(cause)) => cause,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn tables_are_counted_and_indexes_are_not() {
    let rig = limited(Quota::Tables, 2).await;
    let admin = rig.admin();
    admin.create_index("n:t", "f", "q").await.unwrap();
    let made =
        futures::future::join_all(["n:a", "n:b"].map(|name| admin.create_table(schema(name))))
            .await;
    let refusals: Vec<_> = made.into_iter().filter(Result::is_err).map(exceeded).collect();
    assert_eq!(refusals, ["namespace 'n' would have 3 tables, and may have 2"]);
    // Over a lowered quota, all but growth goes on.
    admin.set_quota("n", Quota::Tables, Some(1)).await.unwrap();
    admin.truncate_table("n:t", false).await.unwrap();
    admin.set_quota("n", Quota::Tables, None).await.unwrap();
    admin.create_table(schema("n:c")).await.unwrap();
    let bad = Namespace::new("m").property(Quota::Tables.property(), "many");
    assert!(admin.create_namespace(bad).await.unwrap_err().to_string().contains("is 'many'"));
}

#[tokio::test]
async fn regions_are_counted_however_they_come() {
    let rig = limited(Quota::Regions, 2).await;
    let admin = rig.admin();
    exceeded(admin.create_split_table(schema("n:a"), &["m"]).await);
    admin.split_table_at("n:t", "m").await.unwrap();
    assert_eq!(
        exceeded(admin.split_table_at("n:t", "x").await),
        "namespace 'n' would have 3 regions, and may have 2"
    );
    exceeded(admin.create_index("n:t", "f", "q").await);
    let regions: Vec<_> = admin.list_regions("n:t").await.unwrap().iter().map(|it| it.id).collect();
    admin.merge_regions(&regions).await.unwrap();
    admin.create_index("n:t", "f", "q").await.unwrap();
}

#[tokio::test]
async fn a_full_namespace_takes_only_deletes_until_there_is_room() {
    let mut rig = limited(Quota::Space, 50_000).await;
    rig.admin().create_table(schema("n:other")).await.unwrap();
    let write = async |rig: &Rig, table| rig.connection.table(table).put(put("small", "v")).await;
    // Far less than makes a region flush by itself.
    rig.connection.table("n:t").put(put("large", noise(1, 60_000))).await.unwrap();
    eventually("it was full", async || write(&rig, "n:other").await.is_err()).await;
    rig.admin().disable_table("n:t").await.unwrap();
    rig.restart(Ending::Killed).await;
    for _ in 0..10 {
        let cause = exceeded(write(&rig, "n:other").await);
        assert_eq!(cause, "namespace 'n' has over 50000 bytes of files, and takes only deletes");
        ticks(1).await;
    }
    rig.admin().enable_table("n:t").await.unwrap();
    let table = rig.connection.table("n:t");
    exceeded(table.increment_column("r", "f", "n", 1).await);
    exceeded(rig.admin().create_index("n:t", "f", "q").await);
    rig.admin().snapshot("free", "s").await.unwrap();
    exceeded(rig.admin().clone_snapshot("s", "n:clone").await);
    write(&rig, "free").await.unwrap();
    assert!(table.exists(Get::new("large")).await.unwrap());
    assert!(rig.admin().list_quotas().await.unwrap()[0].used > 60_000);

    rig.admin().set_quota("n", Quota::Space, Some(100_000)).await.unwrap();
    write(&rig, "n:t").await.unwrap();
    rig.admin().set_quota("n", Quota::Space, Some(50_000)).await.unwrap();
    eventually("it was full again", async || write(&rig, "n:other").await.is_err()).await;
    table.delete(Delete::row("large")).await.unwrap();
    rig.admin().flush("n:t").await.unwrap();
    rig.admin().major_compact("n:t").await.unwrap();
    eventually("there was room", async || write(&rig, "n:t").await.is_ok()).await;
}

#[tokio::test]
async fn a_disabled_table_takes_its_space() {
    let rig = limited(Quota::Tables, 9).await;
    rig.admin().create_table(schema("n:other")).await.unwrap();
    rig.connection.table("n:t").put(put("large", noise(1, 60_000))).await.unwrap();
    rig.admin().disable_table("n:t").await.unwrap();
    // One that cannot be measured does not keep the others from it.
    rig.admin().create_table(schema("n:broken")).await.unwrap();
    let folder = format!("regions/{}/", rig.admin().list_regions("n:broken").await.unwrap()[0].id);
    rig.admin().disable_table("n:broken").await.unwrap();
    let manifests = rig.files("manifest").into_iter().filter(|name| name.starts_with(&folder));
    manifests.for_each(|name| minke::storage::disk::Disk::delete(&rig.disk, &name).unwrap());
    rig.admin().set_quota("n", Quota::Space, Some(50_000)).await.unwrap();
    let write = async || rig.connection.table("n:other").put(put("r", "v")).await;
    eventually("it was full", async || write().await.is_err()).await;
    rig.admin().drop_table("n:t").await.and(rig.admin().drop_table("n:broken").await).unwrap();
    eventually("there was room", async || write().await.is_ok()).await;
}

#[tokio::test]
async fn requests_beyond_the_rate_wait_their_turn_in_order() {
    let rig = limited(Quota::Requests, 5).await;
    let options = ClientOptions::default().operation_timeout(Duration::from_millis(300));
    let hasty = Connection::connect_with(rig.server().address(), options).await.unwrap();
    // The clock stands still, so what is saved up is all there is.
    let results = hasty.table("n:t").batch((0..8).map(|value| put("r", value.to_string()))).await;
    assert_eq!(
        results.iter().map(Result::is_ok).collect::<Vec<_>>(),
        [[true; 5].as_slice(), &[false; 3]].concat()
    );
    let table = hasty.table("n:t");
    let refusals =
        [table.scan(Scan::new()).collect_rows().await.err(), table.count(Scan::new()).await.err()];
    for refusal in refusals {
        assert!(
            refusal.unwrap().to_string().contains("namespace 'n' may make 5 requests a second")
        );
    }
    rig.connection
        .table("free")
        .batch((0..8).map(|_| put("r", "v")))
        .await
        .into_iter()
        .for_each(|it| drop(it.unwrap()));

    // It takes far longer than its timeout, and goes on while it gets further.
    let options = ClientOptions::default().operation_timeout(Duration::from_secs(2));
    let table =
        Connection::connect_with(rig.server().address(), options).await.unwrap().table("n:t");
    let writing = async {
        assert!(
            table
                .batch((0..20).map(|value| put("r", value.to_string())))
                .await
                .iter()
                .all(Result::is_ok)
        );
        text(&table, "r").await
    };
    let ticking = eventually("the batch was done", async || {
        rig.advance(200);
        tokio::time::sleep(Duration::from_millis(120)).await;
        false
    });
    tokio::select! {
        last = writing => assert_eq!(last.unwrap(), "19"),
        () = ticking => {}
    }
}
