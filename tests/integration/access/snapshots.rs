//! A snapshot or a backup gives nobody data that they could not have had.

use minke::storage::disk::SimulatedDisk;
use minke::{CoprocessorSpec, Put, Rights, Scan, Scope, TableChange, TableSchema};

use super::{Locked, denied, log_in, open, register_snoop};
use crate::backup::commands::minke;
use crate::backup::{archive, restore, restore_table, take};
use crate::rig::Rig;

#[tokio::test]
async fn a_clone_needs_the_snapshot_and_the_namespace_and_a_restore_changes_no_observer() {
    let locked = Locked::with(register_snoop).await;
    let (own, create) =
        ((Rights::ADMIN, Scope::table("n:t")), (Rights::CREATE, Scope::namespace("default")));
    locked.admin().snapshot("n:t", "s").await.unwrap();
    for (user, grant) in [("owner", &own), ("creator", &create)] {
        let user = locked.user(user, std::slice::from_ref(grant)).await;
        denied(user.admin().clone_snapshot("s", "u").await);
    }
    let both = locked.user("both", &[own, create]).await;
    both.admin().clone_snapshot("s", "u").await.unwrap();
    assert_eq!(both.table("u").count(Scan::new()).await, Ok(2));

    let watch = TableChange::AddCoprocessor(CoprocessorSpec::named("snoop"));
    locked.admin().alter_table("n:t", [watch]).await.unwrap();
    both.admin().disable_table("n:t").await.unwrap();
    assert!(denied(both.admin().restore_snapshot("s").await).contains("coprocessor"));
}

#[tokio::test]
async fn whoever_takes_a_name_that_was_freed_gets_no_snapshot_with_it() {
    let locked = Locked::new().await;
    let root = locked.admin();
    root.snapshot("n:t", "s").await.unwrap();
    let keeper = locked.user("keeper", &[(Rights::ADMIN, Scope::namespace("n"))]).await.admin();
    let next = locked.user("next", &[(Rights::CREATE, Scope::namespace("n"))]).await.admin();
    root.disable_table("n:t").await.and(root.drop_table("n:t").await).unwrap();
    next.create_table(TableSchema::new("n:t").family("f")).await.unwrap();
    next.disable_table("n:t").await.unwrap();
    assert_eq!(denied(next.restore_snapshot("s").await), "user 'next' lacks ADMIN on snapshot 's'");
    denied(next.clone_snapshot("s", "n:u").await);
    assert_eq!(next.list_snapshots().await, Ok(Vec::new()));
    keeper.restore_snapshot("s").await.and(keeper.drop_table("n:t").await).unwrap();

    root.drop_namespace("n").await.and(root.create_namespace("n").await).unwrap();
    root.grant("next", Rights::ALL, Scope::namespace("n")).await.unwrap();
    denied(next.restore_snapshot("s").await);
}

#[tokio::test]
async fn a_backup_has_the_tokens_and_the_grants() {
    let (locked, backups) = (Locked::new().await, SimulatedDisk::default().share());
    let token = locked.token("reader", &[(Rights::READ, open())]).await;
    take(locked.admin(), archive(&backups)).await.unwrap();
    let root = SimulatedDisk::default();
    restore(&backups, 1, &root).unwrap();
    let copy = Rig::on(root, locked.rig.config.clone()).await.unwrap();
    let table = log_in(&copy, &token).await.unwrap().table("n:t");
    assert_eq!(table.count(Scan::new().family("open")).await, Ok(2));
    denied(table.count(Scan::new().family("shut")).await);
}

#[tokio::test]
async fn only_an_admin_of_the_cluster_restores_a_table_and_one_that_is_replaced_keeps_its_grants() {
    let (locked, backups) = (Locked::new().await, SimulatedDisk::default().share());
    let schema = TableSchema::new("t").family("open").family("shut");
    locked.admin().create_table(schema).await.unwrap();
    locked.root.table("t").put(Put::new("r").cell("open", "q", "v")).await.unwrap();
    take(locked.admin(), archive(&backups)).await.unwrap();

    let owner = locked.user("owner", &[(Rights::ALL, Scope::namespace("n"))]).await;
    denied(restore_table(owner.admin(), &backups, "n:t").await);
    let reader = locked.user("reader", &[(Rights::READ, open())]).await.table("n:t");
    let operator = locked.user("operator", &[(Rights::ADMIN, Scope::Cluster)]).await;
    restore_table(operator.admin(), &backups, "n:t").await.unwrap();
    assert_eq!(reader.count(Scan::new().family("open")).await, Ok(1));
    denied(reader.count(Scan::new().family("shut")).await);
}

#[tokio::test]
async fn an_export_names_the_families_that_its_user_may_not_read() {
    let (locked, folder) = (Locked::new().await, tempfile::tempdir().unwrap());
    let token = locked.token("reader", &[(Rights::READ, open())]).await;
    std::fs::write(folder.path().join("token"), token.reveal()).unwrap();
    let address = locked.rig.server().address();
    let export = format!("export n:t --format jsonl --token-file token --connect {address}");
    let ran = minke(folder.path(), export).await.succeeded();
    assert!(ran.stderr.starts_with("WARNING: family 'shut' is left out"), "{ran:?}");
    assert_eq!((ran.stderr.lines().count(), ran.stdout.lines().count()), (1, 2));
}
