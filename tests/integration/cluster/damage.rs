//! A dead node's log loses objects or bytes.

use minke::storage::disk::{Disk, Operation, layout};
use minke::{ClientOptions, Connection, Durability, TableSchema};

use super::Cluster;
use crate::backup::{flip, set_aside, verify};
use crate::faults::fail_on;
use crate::loss::{faults_when_stopped, rows_or_damage, spoil, summary};
use crate::rig::{eventually, put};
use crate::settle::settle;

/// Node 1 has `t`, with 20 rows in as many log objects, and `idle`, with one row that is flushed.
async fn written() -> (Cluster, Connection) {
    let (cluster, table) = Cluster::with_table_on(1).await;
    let connection = cluster.connect_with(ClientOptions::default()).await;
    let admin = connection.admin();
    admin.create_table(TableSchema::new("idle").family("f")).await.unwrap();
    let region = admin.list_regions("idle").await.unwrap()[0].id;
    admin.move_region(region, Some(&cluster.nodes[1].address)).await.unwrap();
    connection.table("idle").put(put("r", "")).await.unwrap();
    admin.flush("idle").await.unwrap();
    for row in 0..20u32 {
        table.put(put(row, "")).await.unwrap();
    }
    (cluster, connection)
}

/// Waits until node 1's watermark has seen its newest object.
async fn until_watermarked(cluster: &Cluster) {
    let folder = format!("{}/{:016x}", layout::WATERMARKS_FOLDER, cluster.id(1));
    eventually("the watermark was current", async || {
        let newest = cluster.log_of(cluster.id(1)).pop().unwrap();
        let next = layout::number_of(&newest, layout::LOG_OBJECT).unwrap() + 1;
        let mut files = cluster.storage.files();
        files.retain(|name, _| name.starts_with(&folder));
        files
            .values()
            .any(|it| String::from_utf8_lossy(it).contains(&format!("\"next_part\":{next},")))
    })
    .await;
}

#[tokio::test]
async fn the_loss_of_the_newest_objects_is_damage_for_the_regions_that_need_them() {
    let (mut cluster, connection) = written().await;
    until_watermarked(&cluster).await;
    let id = cluster.id(1);
    cluster.halt(1);
    let lost = cluster.log_of(id).split_off(cluster.log_of(id).len() - 10);
    cluster.storage.delete_all(&lost).unwrap();
    let expected: Vec<_> = lost.iter().map(|name| (name.clone(), vec!["t".to_owned()])).collect();
    assert_eq!(summary(faults_when_stopped(&cluster.storage.share())), expected);
    cluster.coordinator.expire(id);

    assert_eq!(rows_or_damage(&connection.table("idle")).await, Ok(1));
    assert_eq!(rows_or_damage(&connection.table("t")).await, Err(lost[0].clone()));
    assert_eq!(summary(verify(&connection.admin()).await.faults), expected);
    set_aside(&connection.admin(), &lost[0]).await.unwrap();
    assert_eq!(rows_or_damage(&connection.table("t")).await, Ok(10));
    assert_eq!(summary(verify(&connection.admin()).await.faults), []);
    let is_seal = |name: &String| cluster.storage.files().get(name).is_none_or(|it| it.len() == 20);
    eventually("the log was deleted", async || cluster.log_of(id).iter().all(is_seal)).await;
}

#[tokio::test]
async fn bad_bytes_close_only_the_regions_that_have_records_in_that_object() {
    // Without a watermark, the next object says what a damaged one held.
    for (from_end, has_watermark) in [(5, false), (1, true)] {
        let (mut cluster, connection) = written().await;
        until_watermarked(&cluster).await;
        let id = cluster.id(1);
        cluster.halt(1);
        let damaged = cluster.log_of(id).swap_remove(cluster.log_of(id).len() - from_end);
        [17, 30].into_iter().for_each(|at| flip(&cluster.storage, &damaged, at));
        if !has_watermark {
            let mut watermarks = cluster.files("watermark");
            watermarks.retain(|name| name.contains(&format!("{id:016x}")));
            cluster.storage.delete_all(&watermarks).unwrap();
        }
        cluster.coordinator.expire(id);

        assert_eq!(rows_or_damage(&connection.table("idle")).await, Ok(1));
        assert_eq!(rows_or_damage(&connection.table("t")).await, Err(damaged.clone()));
        set_aside(&connection.admin(), &damaged).await.unwrap();
        assert_eq!(rows_or_damage(&connection.table("t")).await, Ok(19));
        assert!(cluster.storage.files().contains_key(&format!("damaged/{damaged}")));
    }
}

#[tokio::test]
async fn a_log_of_which_nothing_is_left_can_be_set_aside() {
    let (mut cluster, connection) = written().await;
    let id = cluster.id(1);
    cluster.halt(1);
    cluster.storage.delete_all(&cluster.log_of(id)).unwrap();
    cluster.coordinator.expire(id);
    assert_eq!(rows_or_damage(&connection.table("t")).await, Err(layout::log_folder(id)));
    set_aside(&connection.admin(), &layout::log_folder(id)).await.unwrap();
    assert_eq!(rows_or_damage(&connection.table("t")).await, Ok(0));
    assert_eq!(rows_or_damage(&connection.table("idle")).await, Ok(1));
}

#[tokio::test]
async fn the_loss_of_the_manifest_that_names_a_log_is_damage_and_the_log_is_found_again() {
    let (mut cluster, connection) = written().await;
    let folder = layout::region_folder(cluster.regions().await[0].id);
    // A move adds a manifest to those of the former owner.
    cluster.gather_on(2).await;
    connection.table("t").put(put("later", "")).await.unwrap();
    let manifests = |cluster: &Cluster| {
        let names = cluster.storage.list(&folder).unwrap().into_iter();
        names.filter(|name| name.ends_with("manifest")).collect::<Vec<_>>()
    };
    eventually("one manifest was left", async || manifests(&cluster).len() == 1).await;
    let id = cluster.id(2);
    cluster.halt(2);
    spoil(&cluster.storage, &manifests(&cluster)[0], |_| None);
    cluster.coordinator.expire(id);
    assert_eq!(rows_or_damage(&connection.table("t")).await, Err(folder.clone()));
    set_aside(&connection.admin(), &folder).await.unwrap();
    assert_eq!(rows_or_damage(&connection.table("t")).await, Ok(1));
}

#[tokio::test]
async fn a_region_whose_release_fails_goes_on_and_its_later_writes_survive_its_node() {
    for (operation, extension) in [(Operation::Create, "store"), (Operation::Created, "manifest")] {
        let (mut cluster, table) = Cluster::with_table_on(1).await;
        table.put(put("unlogged", "").durability(Durability::SkipWal)).await.unwrap();
        let mut options = ClientOptions::default();
        options.operation_timeout = std::time::Duration::from_millis(500);
        let admin = cluster.connect_with(options).await.admin();
        fail_on(&cluster.nodes[1].disk, operation, extension);
        admin.snapshot("t", "s").await.unwrap_err();
        // A region whose last manifest may have landed serves nothing until it has stored another.
        if extension == "store" {
            assert_eq!(rows_or_damage(&table).await, Ok(1));
        }
        cluster.nodes[1].disk.stop_intercepting();
        // A retry that has already met the fault would fail this flush too.
        settle().await;
        admin.flush("t").await.unwrap();
        table.put(put("later", "")).await.unwrap();
        cluster.kill(1);
        assert_eq!(rows_or_damage(&table).await, Ok(2));
    }
}

#[tokio::test]
async fn a_live_node_whose_log_is_gone_flushes_when_that_is_set_aside() {
    let (mut cluster, connection) = written().await;
    until_watermarked(&cluster).await;
    let id = cluster.id(1);
    cluster.storage.delete_all(&cluster.log_of(id)).unwrap();
    set_aside(&connection.admin(), &layout::log_folder(id)).await.unwrap();
    eventually("the log had an object", async || !cluster.log_of(id).is_empty()).await;
    cluster.kill(1);
    assert_eq!(rows_or_damage(&connection.table("t")).await, Ok(20));
}
