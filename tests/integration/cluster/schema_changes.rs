//! Changes to the catalog while a node is slow to follow it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use minke::TableSchema;
use minke::rpc::message::{AdminRequest, Request};
use minke::storage::disk::Operation;
use minke::storage::disk::layout::CATALOG;

use super::Cluster;
use crate::faults::Gate;
use crate::hbase_wire::on_free_ports;
use crate::hbase_wire::wire::{Client, bytes, message};
use crate::rig::eventually;

#[tokio::test]
async fn a_change_succeeds_though_the_next_deletes_its_catalog_before_a_node_has_read_it() {
    let cluster = Cluster::of(2).await;
    let create = async |id, name| {
        let schema = TableSchema::new(name).family("f");
        let request = AdminRequest::Create { schema, split_keys: Vec::new() };
        cluster.ask(0, Request::Admin { id, request }).await.map(drop)
    };
    let gate = Gate::on_disk(&cluster.nodes[1].disk, Operation::Read, CATALOG);
    let (first, second) = tokio::join!(create(1, "a"), async {
        gate.reached().await;
        let announced = cluster.files(CATALOG).pop().unwrap();
        let open_gate = async {
            let is_deleted = async || !cluster.files(CATALOG).contains(&announced);
            eventually("the first change's catalog was deleted", is_deleted).await;
            drop(gate);
        };
        tokio::join!(create(2, "b"), open_gate).0
    });
    assert_eq!((first, second), (Ok(()), Ok(())));
}

#[tokio::test]
async fn an_hbase_client_need_not_resend_a_change_that_was_interrupted_after_its_commit() {
    let mut cluster = Cluster::empty();
    on_free_ports(&mut cluster.config);
    cluster.grow(2).await;
    cluster.admin().await.set_balancer(false).await.unwrap();
    // Node 1 fails its next few reads of the catalog, so the master's first orders to it fail.
    let reads = AtomicUsize::new(0);
    cluster.nodes[1].disk.intercept(move |operation, name| {
        let is_catalog = operation == Operation::Read && name.ends_with(CATALOG);
        match is_catalog && reads.fetch_add(1, SeqCst) < 5 {
            true => Err(std::io::ErrorKind::TimedOut.into()),
            false => Ok(()),
        }
    });
    let name = message(1, &[bytes(1, "default"), bytes(2, "t")]);
    let schema = message(1, &[name, message(3, &[bytes(1, "f")])]);
    let mut client = Client::at(cluster.nodes[0].server.as_ref().unwrap(), &[]).await;
    assert_eq!(client.ask("CreateTable", &[schema]).await.map(drop), Ok(()));
    assert_eq!(cluster.owners().await.len(), 1);
}
