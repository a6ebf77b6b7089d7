//! The client's write buffer drops no write and no error.

use std::time::Duration;

use minke::client::BufferOptions;
use minke::{Error, Put, Scan};

use crate::faults::Gate;
use crate::rig::{Rig, eventually, keys, put, text};
use crate::settle::{settle, stays_pending};

fn never_by_time() -> BufferOptions {
    BufferOptions::default().max_delay(Duration::from_secs(3600))
}

#[tokio::test]
async fn it_sends_by_size_by_time_and_when_dropped() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let has = async |row| eventually(row, async || text(&table, row).await.is_some()).await;

    let mut by_size = table.write_buffer_with(never_by_time().size(10_000));
    by_size.write(put("small", "")).await.unwrap();
    settle().await;
    assert_eq!(text(&table, "small").await, None);
    by_size.write(put("large", "x".repeat(10_000))).await.unwrap();
    has("small").await;

    let mut by_time =
        table.write_buffer_with(BufferOptions::default().max_delay(Duration::from_millis(5)));
    by_time.write(put("timed", "")).await.unwrap();
    has("timed").await;

    by_size.write(put("dropped", "")).await.unwrap();
    drop(by_size);
    has("dropped").await;
}

#[tokio::test]
async fn it_hands_back_each_failed_write_once_and_keeps_order() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let mut buffer = table.write_buffer_with(never_by_time().size(1000));
    let mut failed = Vec::new();
    for round in 0..300 {
        let family = if round % 100 == 99 { "nope" } else { "f" };
        let result = buffer.write(Put::new("r").cell(family, "q", round.to_string())).await;
        failed.extend(result.err().into_iter().flat_map(|it| it.0));
    }
    failed.extend(buffer.close().await.unwrap_err().0);
    let values: Vec<_> =
        failed.iter().map(|(write, _)| write.edits().next().unwrap().value).collect();
    assert_eq!(values, [&b"99"[..], b"199", b"299"]);
    assert!(failed.iter().all(|(_, error)| matches!(error, Error::NoSuchFamily { .. })));
    assert_eq!(text(&table, "r").await.unwrap(), "298");
}

#[tokio::test]
async fn writers_wait_while_it_is_full() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let gate = Gate::on_log_sync(&rig);
    let mut buffer = table.write_buffer_with(never_by_time().size(1000));
    let filling = tokio::spawn(async move {
        for row in 0..100u32 {
            buffer.write(put(row, "")).await.unwrap();
        }
        buffer
    });
    assert!(stays_pending(&filling).await);
    drop(gate);
    filling.await.unwrap().close().await.unwrap();
    assert_eq!(keys(&table, Scan::new()).await.len(), 100);
}

#[test]
fn writes_cut_off_by_the_end_of_their_runtime_are_reported() {
    let server = minke::Server::temporary().unwrap();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let buffer = runtime().block_on(async {
        let mut buffer =
            server.connect().await.unwrap().table("t").write_buffer_with(never_by_time());
        buffer.write(put("r", "")).await.unwrap();
        buffer
    });
    let failed = runtime().block_on(buffer.close()).unwrap_err();
    assert_eq!(failed.0[0].0.row(), b"r");
}
