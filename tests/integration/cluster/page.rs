//! The status page of a cluster.

use std::time::Duration;

use minke::{Get, TableSchema};

use super::Cluster;
use crate::page::{ANY_PORT, Page};

#[tokio::test]
async fn any_node_shows_the_whole_cluster_and_the_load_from_before_a_move_and_a_split() {
    let mut cluster = Cluster::empty();
    cluster.config.http = Some(ANY_PORT.into());
    cluster.grow(3).await;
    cluster.admin().await.set_balancer(false).await.unwrap();
    let table = cluster.create(TableSchema::new("t").family("f"), &[]).await;
    for (node, row, count) in [(1, "early", 300), (2, "late", 100)] {
        cluster.gather_on(node).await;
        cluster.owners().await;
        table.get(Get::new(row)).await.unwrap();
        table.batch((1..count).map(|_| Get::new(row))).await;
    }
    cluster.admin().await.split_table_at("t", "f").await.unwrap();
    cluster.owners().await;
    cluster.nodes.iter().for_each(|node| node.clock.advance(Duration::from_secs(1)));

    let get = async |cluster: &Cluster, node: usize, path| {
        Page::of(cluster.nodes[node].server.as_ref().unwrap(), path).await
    };
    let addresses: Vec<_> = cluster.nodes.iter().map(|node| node.address.clone()).collect();
    for node in 0..3 {
        let servers = get(&cluster, node, "/").await.rows("servers");
        assert!(servers.iter().map(|row| &row[0]).eq(&addresses), "{servers:?}");
        assert!(servers.iter().map(|row| &row[1]).eq(["live master", "live", "live"]));
        let page = get(&cluster, node, "/table?name=t").await;
        assert_eq!(page.rows("load"), [["early", "75%"], ["late", "25%"]]);
        assert!(page.rows("regions").iter().map(|row| &row[4]).eq(["open", "open"]));
    }

    cluster.gather_on(2).await;
    cluster.halt(2);
    let front = get(&cluster, 1, "/").await;
    assert_eq!(front.rows("servers")[2][1], "not answering");
    assert_eq!(front.rows("tables")[0][1], "2 region(s) not open");
    let page = get(&cluster, 1, "/table?name=t").await;
    page.says(&format!("as they do not answer: {}", addresses[2]));
    assert_eq!(page.rows("load"), [["early", "100%"]]);
}
