//! A bulk load goes on by itself while its regions change hands.

use std::process::Child;

use minke::{Delete, Table};

use super::Cluster;
use super::crashes::doom;
use crate::bulk::{BULK, command, hold_attaching, indexed, key, lines, loaded, report, schema};
use crate::faults::Gate;
use crate::rig::eventually;
use crate::tool::Ran;

const OWNER: usize = 1;
const ROWS: usize = 40;

/// Two regions, and a delete in the owner's log that comes before the load.
async fn prepared() -> (Cluster, Table) {
    let cluster = Cluster::of(3).await;
    let table = cluster.create(schema(), &["00020"]).await;
    cluster.gather_on(OWNER).await;
    table.delete(Delete::row(key(3))).await.unwrap();
    (cluster, table)
}

fn start(cluster: &Cluster) -> Child {
    command(&cluster.nodes[0].address, BULK, &lines(ROWS)).spawn().unwrap()
}

async fn check_whole(client: Child, table: &Table, context: &str) {
    let ran = tokio::task::spawn_blocking(|| Ran::wait_for(client)).await.unwrap();
    assert_eq!(ran.succeeded().stdout, report(ROWS), "{context}");
    assert!(loaded(table).await.into_iter().eq((0..ROWS).map(key)), "{context}");
}

#[tokio::test]
async fn the_owner_dies_at_each_of_its_writes() {
    for step in 0.. {
        let (mut cluster, table) = prepared().await;
        let (mut is_cut, mut was_cut) = (doom(&cluster, OWNER, step), false);
        let mut client = start(&cluster);
        eventually("the load ended", async || {
            was_cut = is_cut.try_recv().is_ok();
            was_cut || client.try_wait().unwrap().is_some()
        })
        .await;
        cluster.nodes[OWNER].disk.stop_intercepting();
        cluster.kill(OWNER);
        check_whole(client, &table, &format!("step {step}")).await;
        cluster.until_tidy().await;
        if !was_cut {
            return assert!(step > 8, "the load wrote too little");
        }
    }
}

#[tokio::test]
async fn a_deposed_owner_cannot_attach() {
    let (cluster, table) = prepared().await;
    cluster.admin().await.flush("t").await.unwrap();
    let gate = hold_attaching(&cluster.nodes[OWNER].disk);
    let client = start(&cluster);
    gate.reached().await;
    cluster.depose(OWNER);
    eventually("others had the regions", async || !cluster.owners().await.contains(&OWNER)).await;
    drop(gate);
    check_whole(client, &table, "").await;
}

#[tokio::test]
async fn regions_split_merge_move_and_get_an_index_while_a_part_is_written() {
    for change in ["split", "merge", "move", "index"] {
        let (cluster, table) = prepared().await;
        let (admin, regions) = (cluster.admin().await, cluster.regions().await);
        let (gate, state) = Gate::new();
        cluster.nodes[OWNER].disk.intercept(move |_, _| {
            if std::thread::current().name() == Some("minke-load") {
                state.pass();
            }
            Ok(())
        });
        let client = start(&cluster);
        gate.reached().await;
        let changing = async {
            match change {
                "split" => admin.split_table_at("t", key(7)).await,
                "merge" => admin.merge_regions(&[regions[0].id, regions[1].id]).await.map(drop),
                "move" => admin.move_region(regions[0].id, Some(&cluster.nodes[2].address)).await,
                _ => admin.create_index("t", "f", "q").await,
            }
        };
        let releasing = async {
            eventually("the region closed", async || !cluster.regions().await[0].available).await;
            drop(gate);
        };
        tokio::join!(changing, releasing).0.unwrap();
        check_whole(client, &table, change).await;
        if change == "index" {
            assert_eq!(indexed(&table).await, loaded(&table).await);
        }
    }
}
