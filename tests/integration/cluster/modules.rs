//! WebAssembly modules in a cluster.

use minke::{CoprocessorSpec, TableSchema};

use super::Cluster;
use crate::rig::{put, text};
use crate::wasm::wat::{self, CHANGE, REFUSE, field, module, recording, reply};
use crate::wasm::{assert_fails, configured, seen};

#[tokio::test]
async fn a_module_redirects_a_move_and_another_follows_its_region() {
    // A move goes where row `to` of `seen` says. That value begins at offset 17 of the response.
    let redirect = wat::request(wat::GET, &[field("seen"), field("to")].concat())
        + "(local.set $n (call $input (i32.const 0) (i32.const 100)))"
        + &format!("(if (i32.eqz (local.get $n)) (then {}))", reply(REFUSE, "nowhere"))
        + "(call $output (i32.const 17) (i32.sub (local.get $n) (i32.const 17))) (i32.const 1)";
    let hooks = [("before_move", format!("(local $n i32) {redirect}")), recording("after_move")];
    let (entry, _file) = configured(&module(hooks));
    let mut cluster = Cluster::empty();
    cluster.config.coprocessors.master.push(entry);
    cluster.grow(3).await;
    let (admin, connection) = (cluster.admin().await, cluster.connect_with(<_>::default()).await);
    admin.set_balancer(false).await.unwrap();
    admin.create_table(TableSchema::new("seen").family("f")).await.unwrap();
    let changing = module([("before_put", reply(CHANGE, wat::put("k", "changed")))]);
    let schema = TableSchema::new("t").family("f");
    let table =
        cluster.create(schema.coprocessor(CoprocessorSpec::module("c", changing)), &[]).await;

    let (region, owner) = (cluster.regions().await[0].id, cluster.owners().await[0]);
    let [from, asked, to] = [0, 1, 2].map(|step| &cluster.nodes[(owner + step) % 3].address[..]);
    assert_fails(admin.move_region(region, Some(asked)).await, "before_move: nowhere");
    connection.table("seen").put(put("to", to)).await.unwrap();
    admin.move_region(region, Some(asked)).await.unwrap();
    assert_eq!(cluster.owners().await, [(owner + 2) % 3]);
    let made = seen(&connection, "after_move").await;
    assert!(made.ends_with(&["t", from, to].map(field).concat()), "{made:?}");

    table.put(put("k", "v")).await.unwrap();
    assert_eq!(text(&table, "k").await.unwrap(), "changed");
}
