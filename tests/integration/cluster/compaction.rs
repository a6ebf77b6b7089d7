//! The settings of compactions hold for a whole cluster.

use minke::Error;

use super::Cluster;
use crate::rig::{eventually, put, text};

#[tokio::test]
async fn the_switch_holds_for_a_new_node_under_a_new_master() {
    let (mut cluster, table) = Cluster::with_table_on(1).await;
    cluster.admin().await.set_compaction(false).await.unwrap();
    cluster.kill(0);
    cluster.grow(1).await;
    cluster.gather_on(3).await;
    let admin = cluster.admin().await;
    for round in 0..5 {
        table.put(put("r", round.to_string())).await.unwrap();
        admin.flush("t").await.unwrap();
    }
    assert!(matches!(admin.major_compact("t").await, Err(Error::Invalid(_))));
    assert_eq!(cluster.regions().await[0].store_files, 5);
    assert_eq!(admin.set_compaction(true).await, Ok(false));
    eventually("the files are merged", async || cluster.regions().await[0].store_files == 1).await;
}

#[tokio::test]
async fn a_throttled_compaction_holds_up_no_move_and_no_handover() {
    let (mut cluster, table) = Cluster::with_table_on(1).await;
    let admin = cluster.admin().await;
    admin.set_compaction_throttle(64 << 10).await.unwrap();
    for round in 0..3 {
        table.put(put("r", round.to_string())).await.unwrap();
        admin.flush("t").await.unwrap();
    }
    let is_held = async || admin.status().await.unwrap().tasks.len() == 1;
    eventually("a compaction waits", is_held).await;
    cluster.gather_on(2).await;
    eventually("it waits on the next node", is_held).await;
    cluster.stop(2).await;
    assert_eq!(text(&table, "r").await.unwrap(), "2");
    assert_eq!(cluster.regions().await[0].store_files, 3);
}
