//! Explicit row locks.

use std::time::Duration;

use futures::future::join_all;
use minke::storage::disk::Operation;
use minke::{Append, ClientOptions, Connection, Error, Get, Put, Table};
use tokio::spawn;

use crate::faults::{Gate, Proxy};
use crate::rig::{Ending, Rig, eventually, put, text};
use crate::settle::stays_pending;

const LEASE: Duration = Duration::from_secs(10);

fn lost<T>() -> minke::Result<T> {
    Err(Error::LockLost("r".into()))
}

fn spawn_put(table: &Table, value: &'static str) -> tokio::task::JoinHandle<minke::Result<()>> {
    let table = table.clone();
    spawn(async move { table.put(put("r", value)).await })
}

#[tokio::test]
async fn only_other_writers_of_the_row_wait() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let lock = table.lock_row("r", LEASE).await.unwrap();
    // More than a connection may have under way.
    let waiters = (0..40).map(|_| {
        let table = table.clone();
        spawn(async move { table.append(Append::new("r").column("f", "q", "+")).await })
    });
    let waiters: Vec<_> = waiters.collect();
    let other = table.clone();
    let batch = spawn(async move {
        other.batch([Put::new("r").cell("f", "z", ""), put("s", "batched")]).await
    });
    assert!(stays_pending(&waiters[0]).await);

    eventually("the batch's other row is written", async || text(&table, "s").await.is_some())
        .await;
    table.put(put("other", "")).await.unwrap();
    lock.table().put(put("r", "held")).await.unwrap();
    assert_eq!(text(&table, "r").await.unwrap(), "held");
    assert!(!batch.is_finished());
    lock.unlock().await.unwrap();
    assert!(join_all(waiters).await.into_iter().all(|result| result.unwrap().is_ok()));
    assert!(batch.await.unwrap().iter().all(Result::is_ok));
    assert_eq!(text(&table, "r").await.unwrap(), format!("held{}", "+".repeat(40)));
}

#[tokio::test]
async fn a_lease_ends_with_the_clock_and_its_holder_is_then_refused() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let lock = table.lock_row("r", LEASE).await.unwrap();
    let waiter = spawn_put(&table, "waiter");
    rig.advance(9_000);
    lock.renew(LEASE).await.unwrap();
    rig.advance(9_999);
    rig.clock.set(2 * crate::rig::EPOCH);
    assert!(stays_pending(&waiter).await);
    rig.advance(1);
    waiter.await.unwrap().unwrap();

    assert_eq!(lock.table().put(put("r", "late")).await, lost());
    assert_eq!(lock.renew(LEASE).await, lost());
    let next = table.lock_row("r", LEASE).await.unwrap();
    assert_eq!(lock.table().put(put("r", "late")).await, lost());
    lock.unlock().await.unwrap();
    assert_eq!(text(&table, "r").await.unwrap(), "waiter");
    next.table().put(put("r", "next")).await.unwrap();
}

#[tokio::test]
async fn a_lock_outlasts_an_alteration_but_not_a_restart() {
    let mut rig = Rig::new().await;
    rig.create("f").await;
    let proxy = Proxy::to(&rig).await;
    let lock = proxy.connect().await.table("t").lock_row("r", LEASE).await.unwrap();
    rig.admin().add_family("t", "g").await.unwrap();
    lock.table().put(put("r", "held")).await.unwrap();
    rig.restart(Ending::Killed).await;
    proxy.point_at(&rig);
    assert_eq!(lock.table().put(put("r", "late")).await, lost());
    assert_eq!(text(&rig.table(), "r").await.unwrap(), "held");
}

#[tokio::test]
async fn a_lock_is_granted_only_once_earlier_writes_are_visible() {
    for is_cold_read in [false, true] {
        let mut rig = Rig::new().await;
        rig.create("f").await.put(put("r", "a")).await.unwrap();
        rig.restart(Ending::Clean).await;
        let gate = match is_cold_read {
            true => Gate::on(&rig, Operation::Read, "store"),
            false => Gate::on_log_sync(&rig),
        };
        let (writer, locker) = (rig.table(), rig.table());
        spawn(async move { writer.append(Append::new("r").column("f", "q", "b")).await });
        gate.reached().await;
        let locking = spawn(async move { locker.lock_row("r", LEASE).await });
        assert!(stays_pending(&locking).await);
        drop(gate);
        let lock = locking.await.unwrap().unwrap();
        assert_eq!(text(&lock.table(), "r").await.unwrap(), "ab");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn reading_and_writing_under_a_lock_loses_no_update() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let count = async || {
        let row = table.get(Get::new("r")).await.unwrap();
        row.map_or(0, |row| row.get::<i64>("f", "q").unwrap().unwrap())
    };
    join_all((0..6).map(async |worker| {
        for _ in 0..20 {
            if worker < 2 {
                table.increment_column("r", "f", "q", 1).await.unwrap();
            } else {
                // Dropping it releases it: the clock stands still.
                let lock = table.lock_row("r", LEASE).await.unwrap();
                lock.table().put(put("r", count().await + 1)).await.unwrap();
            }
        }
    }))
    .await;
    assert_eq!(count().await, 120);
}

#[tokio::test]
async fn a_lock_whose_reply_was_lost_does_not_wait_for_itself() {
    let rig = Rig::new().await;
    rig.create("f").await;
    let proxy = Proxy::to(&rig).await;
    let table = proxy.connect().await.table("t");
    table.put(put("r", "")).await.unwrap();
    let locking = proxy.lose_reply(async move { table.lock_row("r", LEASE).await }).await;
    proxy.point_at(&rig);
    locking.await.unwrap().unwrap().table().put(put("r", "held")).await.unwrap();
}

#[tokio::test]
async fn a_waiter_that_gives_up_names_the_row_and_changed_nothing() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    let lock = table.lock_row("r", LEASE).await.unwrap();
    let options = ClientOptions::default().operation_timeout(Duration::from_secs(2));
    let hasty = Connection::connect_with(rig.server().address(), options).await.unwrap().table("t");
    let (written, locked) = tokio::join!(hasty.put(put("r", "")), hasty.lock_row("r", LEASE));
    assert_eq!(written, Err(Error::RowLocked("r".into())));
    assert_eq!(locked.map(drop), written);
    lock.table().put(put("s", "")).await.unwrap();
    lock.unlock().await.unwrap();
    assert_eq!(text(&table, "r").await, None);
    for lease in [Duration::ZERO, Duration::MAX] {
        assert!(matches!(table.lock_row("r", lease).await, Err(Error::Invalid(_))));
    }
}

#[tokio::test]
async fn a_lock_given_up_while_it_waits_its_turn_is_not_granted() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.put(put("r", "a")).await.unwrap();
    rig.flush().await;
    let gate = Gate::on(&rig, Operation::Read, "store");
    let (appender, locker) = (table.clone(), table.clone());
    let appending =
        spawn(async move { appender.append(Append::new("r").column("f", "q", "b")).await });
    gate.reached().await;
    let locking = spawn(async move { locker.lock_row("r", LEASE).await.map(drop) });
    assert!(stays_pending(&locking).await);
    locking.abort();
    assert!(stays_pending(&appending).await);
    drop(gate);
    appending.await.unwrap().unwrap();
    // The clock stands still, so a lease would never end.
    let writing = tokio::time::timeout(Duration::from_secs(20), spawn_put(&table, "c"));
    assert_eq!(writing.await.unwrap().unwrap(), Ok(()));
}
