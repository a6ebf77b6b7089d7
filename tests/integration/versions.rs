//! Versions, TTL and the timestamps that the server gives out.

use minke::storage::disk::Operation;
use minke::{Delete, FamilySchema, Get, Increment, Put, Scan, Table};

use crate::faults::Gate;
use crate::rig::{EPOCH, Ending, Rig, keys, put, text, versions};

async fn put_at(table: &Table, timestamp: u64, value: &str) {
    table.put(Put::new("r").cell_at("f", "q", timestamp, value)).await.unwrap();
}

async fn timestamp(table: &Table, row: &str) -> u64 {
    table.get(Get::new(row)).await.unwrap().unwrap().cell("f", "q").unwrap().timestamp
}

#[tokio::test]
async fn a_time_range_does_not_reveal_an_evicted_version() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    put_at(&table, 10, "old").await;
    rig.flush().await;
    // The newer file lies wholly outside the range, and still hides the older.
    put_at(&table, 20, "new").await;
    rig.at_each_stage(async |stage| {
        assert_eq!(keys(&table, Scan::new().time_range(0, 20)).await, [""; 0], "{stage}");
        assert_eq!(table.get(Get::new("r").timestamp(10)).await, Ok(None), "{stage}");
    })
    .await;
}

#[tokio::test]
async fn deleting_a_version_does_not_bring_back_an_evicted_one() {
    let rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").versions(2)).await;
    put_at(&table, 1, "a").await;
    rig.flush().await;
    put_at(&table, 2, "b").await;
    put_at(&table, 3, "c").await;
    table.delete(Delete::new("r").version("f", "q", 3)).await.unwrap();
    rig.at_each_stage(async |stage| assert_eq!(versions(&table, "r").await, ["b@2"], "{stage}"))
        .await;
}

#[tokio::test]
async fn a_version_that_moves_up_into_min_versions_survives_compaction() {
    let rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").versions(3).min_versions(1).ttl_seconds(1)).await;
    put_at(&table, EPOCH - 2, "older").await;
    put_at(&table, EPOCH - 1, "newer").await;
    rig.flush().await;
    table.delete(Delete::new("r").newest_version("f", "q")).await.unwrap();
    rig.advance(5_000);
    // This sees only the file, where `older` is second and expired.
    rig.admin().major_compact("t").await.unwrap();
    assert_eq!(text(&table, "r").await.as_deref(), Some("older"));
}

#[tokio::test]
async fn each_acknowledged_put_is_a_version_however_fast() {
    let mut rig = Rig::new().await;
    rig.create(FamilySchema::new("f").versions(100)).await;
    for round in 0..30 {
        rig.table().put(put("r", round.to_string())).await.unwrap();
        match round {
            9 => rig.restart(Ending::PowerCut(0)).await,
            19 => rig.restart(Ending::Clean).await,
            _ => {}
        }
    }
    let row = rig.table().get(Get::new("r").all_versions()).await.unwrap().unwrap();
    let values: Vec<String> = row.cells().map(|cell| cell.get().unwrap()).collect();
    assert_eq!(values, (0..30).rev().map(|round| round.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_colliding_put_waits_for_the_clock_and_does_not_outrun_it() {
    let server = minke::Server::temporary().unwrap();
    let connection = server.connect().await.unwrap();
    let schema = minke::TableSchema::new("t").family(FamilySchema::new("f").versions(500));
    connection.admin().create_table(schema.durability(minke::Durability::SkipWal)).await.unwrap();
    let table = connection.table("t");
    for _ in 0..200 {
        table.put(put("r", "")).await.unwrap();
    }
    let newest = timestamp(&table, "r").await;
    assert!(u128::from(newest) <= std::time::UNIX_EPOCH.elapsed().unwrap().as_millis());
    assert_eq!(versions(&table, "r").await.len(), 200);
}

#[tokio::test]
async fn timestamps_never_go_backwards_and_users_cannot_move_them() {
    for ending in [Ending::Clean, Ending::PowerCut(1)] {
        let mut rig = Rig::new().await;
        let table = rig.create("f").await;
        table.put(Put::new("future").cell_at("f", "q", 2 * EPOCH, "")).await.unwrap();
        table.put(put("r", "before")).await.unwrap();
        assert_eq!(timestamp(&table, "r").await, EPOCH);

        rig.clock.set(EPOCH - 3_600_000);
        table.put(put("r", "during")).await.unwrap();
        assert_eq!(timestamp(&table, "r").await, EPOCH);
        rig.restart(ending).await;
        rig.table().put(put("r", "after")).await.unwrap();
        assert_eq!(versions(&rig.table(), "r").await, [format!("after@{}", EPOCH + 1)]);
        rig.table().delete(Delete::row("r")).await.unwrap();
        assert_eq!(text(&rig.table(), "r").await, None);
    }
}

#[tokio::test]
async fn increments_share_a_millisecond_and_stay_on_top() {
    let rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").versions(5)).await;
    for _ in 0..20 {
        table.increment_column("r", "f", "q", 1).await.unwrap();
    }
    assert_eq!(timestamp(&table, "r").await, EPOCH);
    table.put(Put::new("ahead").cell_at("f", "q", EPOCH + 500, 10i64)).await.unwrap();
    table.increment(Increment::new("ahead").column("f", "q", 1)).await.unwrap();
    assert_eq!(table.increment_column("ahead", "f", "q", 1).await, Ok(12));
    assert_eq!(timestamp(&table, "ahead").await, EPOCH + 500);
}

#[tokio::test]
async fn expired_cells_stay_hidden_from_checks_and_counters() {
    let rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").ttl_seconds(10)).await;
    table.increment_column("r", "f", "q", 5).await.unwrap();
    rig.flush().await;
    // The file stays, so that only the reads are tested.
    let _gate = Gate::on(&rig, Operation::Create, "manifest");
    rig.advance(10_000);
    assert_eq!(table.exists(Get::new("r")).await, Ok(true));
    rig.advance(1);
    assert_eq!(table.exists(Get::new("r")).await, Ok(false));
    let is_five = minke::Condition::equals("f", "q", 5i64);
    assert_eq!(table.check_and_put(is_five, put("r", "")).await, Ok(false));
    assert_eq!(table.increment_column("r", "f", "q", 1).await, Ok(1));
}

#[tokio::test]
async fn a_cell_with_its_own_ttl_expires_and_what_it_evicted_stays_gone() {
    let mut rig = Rig::new().await;
    let table = rig.create(FamilySchema::new("f").versions(2).min_versions(1)).await;
    let second = std::time::Duration::from_secs(1);
    put_at(&table, EPOCH - 3, "evicted").await;
    put_at(&table, EPOCH - 2, "beneath").await;
    rig.flush().await;
    table.put(Put::new("r").cell_at("f", "q", EPOCH - 1, "brief").ttl(second)).await.unwrap();
    table.increment(Increment::new("n").ttl(second).column("f", "q", 1)).await.unwrap();
    rig.restart(Ending::PowerCut(0)).await;
    let table = rig.table();
    rig.advance(999);
    assert_eq!(text(&table, "r").await.unwrap(), "brief");
    // A counter keeps its TTL, counted from its last change.
    assert_eq!(table.increment_column("n", "f", "q", 1).await, Ok(2));
    rig.advance(1);
    let beneath = format!("beneath@{}", EPOCH - 2);
    rig.at_each_stage(async |stage| {
        assert_eq!(versions(&table, "r").await, [&*beneath], "{stage}")
    })
    .await;
    assert_eq!(table.exists(Get::new("n")).await, Ok(true));
    rig.advance(1000);
    assert_eq!(table.exists(Get::new("n")).await, Ok(false));

    // The expired cell still has its place, compacted or not.
    put_at(&table, EPOCH, "newest").await;
    assert_eq!(versions(&table, "r").await, [format!("newest@{EPOCH}")]);
}

#[tokio::test]
async fn an_expired_cell_that_moves_up_into_min_versions_keeps_that_place() {
    let rig = Rig::with(|config| config.compaction_threshold = 64).await;
    let table =
        rig.create(FamilySchema::new("f").versions(3).min_versions(1).ttl_seconds(10)).await;
    let lasting = |row| Put::new(row).cell_at("f", "q", 2 * EPOCH, "");
    table.batch((0..100u32).map(lasting)).await;
    put_at(&table, EPOCH - 30, "oldest").await;
    rig.flush().await;
    let brief = Put::new("r").cell_at("f", "q", EPOCH - 20, "brief");
    table.put(brief.ttl(std::time::Duration::from_millis(1))).await.unwrap();
    put_at(&table, EPOCH - 10, "newest").await;
    // When the older of these expires, their file is rewritten alone.
    let two = Put::new("other").cell_at("f", "q", EPOCH - 2, "").cell_at("f", "q", EPOCH - 1, "");
    table.put(two).await.unwrap();
    rig.flush().await;
    let files = rig.files("store");
    table.delete(Delete::new("r").newest_version("f", "q")).await.unwrap();
    rig.advance(11_000);
    crate::rig::eventually("the newer file is rewritten", async || {
        !rig.files("store").contains(&files[1])
    })
    .await;
    assert_eq!(text(&table, "r").await, None);
}

#[tokio::test]
async fn a_clock_that_steps_back_does_not_show_an_emptied_cell() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.batch((0..100u32).map(|row| put(row, ""))).await;
    rig.flush().await;
    table.put(put("r", "brief").ttl(std::time::Duration::from_secs(1))).await.unwrap();
    rig.advance(2000);
    rig.flush().await;
    rig.clock.set(EPOCH - 5000);
    assert_eq!(text(&table, "r").await, None);
}
