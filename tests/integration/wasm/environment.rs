//! Endpoints, and the requests that a module can make.

use futures::future::try_join_all;
use minke::{Scan, TableSchema};

use super::wat::{
    self, ANSWER, ARGUMENTS, GET, LOG, MUTATE, NEXT_ROWS, PLACE, REFUSE, SCAN, echo, field, item,
    module, reply, request, row, when,
};
use super::{assert_fails, attach, call, configured, create, put_at_7, rig_with, spec};
use crate::rig::{Rig, keys, put, text};

/// An endpoint whose methods, of one letter each, answer with the response to a request.
fn asking(requests: &[(u8, i32, Vec<u8>)]) -> String {
    let method = |(name, kind, bytes): &(u8, i32, Vec<u8>)| {
        when(1, *name, &(request(*kind, bytes) + &echo(ANSWER)))
    };
    module([("call", requests.iter().map(method).collect::<Vec<_>>().join(" drop "))])
}

#[tokio::test]
async fn an_endpoint_is_given_its_method_and_the_rows_of_each_region() {
    let rows = format!(
        "(loop $more {} (call $echo) (br_if $more (call $input (i32.const 0) (i32.const 0))))",
        request(NEXT_ROWS, &[])
    );
    let body = when(1, b'r', &reply(REFUSE, "no such method"));
    let code = module([("call", format!("{body} drop (call $echo) {rows} (i32.const {ANSWER})"))]);
    let rig = Rig::new().await;
    let schema = TableSchema::new("t").family("f").coprocessor(spec(code));
    rig.admin().create_split_table(schema, &["m"]).await.unwrap();
    let table = rig.table();
    for key in ["a", "b", "c", "z"] {
        table.put(put_at_7(key, "v")).await.unwrap();
    }
    let parts = table.call("m", "list", "all", Scan::new().start("b")).await.unwrap();
    let part = |rows: &[Vec<u8>]| [b"\x04listall", &rows.concat()[..]].concat();
    assert_eq!(parts, [part(&[row("b", "v"), row("c", "v")]), part(&[row("z", "v")])]);
    assert_fails(call(&table, "r").await, "method 'r': no such method");
}

#[tokio::test]
async fn requests_reach_the_region_and_other_tables() {
    let to = |table: &str, rest: &[Vec<u8>]| [field(table), rest.concat()].concat();
    let if_less = [wat::put("k", "new"), vec![0, 5], field("f"), field("q"), field("p")];
    let code = asking(&[
        (b'a', ARGUMENTS, vec![]),
        (b'p', PLACE, vec![]),
        (b'l', LOG, b"a line".into()),
        (b'g', GET, to("", &[field("k")])),
        (b'G', GET, to("u", &[field("k")])),
        (b's', SCAN, to("", &[])),
        (b'S', SCAN, to("u", &[field(""), field("z"), vec![1, 1]])),
        (b'm', MUTATE, to("", &[wat::put("new", "mine")])),
        (b'M', MUTATE, to("u", &if_less)),
        (b'x', GET, to("missing", &[field("k")])),
    ]);
    let rig = Rig::new().await;
    let (table, other) = (create(&rig, "t").await, create(&rig, "u").await);
    attach(&rig, spec(code).argument("key", "value")).await.unwrap();
    table.put(put_at_7("k", "own")).await.unwrap();
    for key in ["a", "k", "z"] {
        other.put(put_at_7(key, "other")).await.unwrap();
    }
    let ask = async |method| call(&table, method).await.unwrap();

    assert_eq!(ask("a").await, [field("key"), field("value")].concat());
    let region = rig.admin().list_regions("t").await.unwrap()[0].id;
    assert_eq!(ask("p").await, [field("t"), vec![region.try_into().unwrap(), 0, 0]].concat());
    ask("l").await;
    assert_eq!([ask("g").await, ask("s").await], [row("k", "own"), row("k", "own")]);
    assert_eq!([ask("G").await, ask("S").await], [row("k", "other"), row("k", "other")]);
    assert_eq!([ask("m").await, ask("M").await], [[1], [1]]);
    assert_eq!(text(&table, "new").await.unwrap(), "mine");
    assert_eq!(text(&other, "k").await.unwrap(), "new");
    other.put(put("k", "q")).await.unwrap();
    assert_eq!(ask("M").await, [0]);
    assert_fails(call(&table, "x").await, "table 'missing' does not exist");
}

#[tokio::test]
async fn calls_that_wait_for_their_own_module_do_not_deadlock() {
    // A put to a row that begins with `r` counts itself in `u`, where the same module runs.
    let count = [field("u"), field("n"), field(item(6, "q", 1i64.to_be_bytes()))].concat();
    let hooks = [
        ("before_put", when(1, b'r', &request(MUTATE, &count))),
        ("before_increment", "(i32.const 0)".into()),
    ];
    let (entry, _file) = configured(&module(hooks));
    let rig = Rig::with(|config| {
        config.coprocessors.region.push(entry);
        // Hundreds of calls share this time, at low priority.
        config.coprocessors.timeout = std::time::Duration::from_secs(15);
    })
    .await;
    let (table, other) = (create(&rig, "t").await, create(&rig, "u").await);
    let puts = || (0..300).map(|n| put(format!("r{n}"), "v"));
    let (first, second) = futures::join!(table.batch(puts()), other.batch(puts()));
    assert_eq!(first.into_iter().chain(second).find_map(Result::err), None);
    assert_eq!(other.increment_column("n", "f", "q", 0).await.unwrap(), 600);
    assert_eq!(keys(&table, Scan::new()).await.len(), 300);
}

#[tokio::test]
async fn endpoints_that_wait_for_their_own_scan_hooks_do_not_deadlock() {
    let hooks = [
        ("call", request(NEXT_ROWS, &[]) + &echo(ANSWER)),
        ("after_scan", reply(wat::CHANGE, row("hooked", "v"))),
    ];
    let (_rig, table) = rig_with(module(hooks)).await;
    let answers = try_join_all((0..50).map(|_| call(&table, "any"))).await.unwrap();
    assert_eq!(answers, vec![row("hooked", "v"); 50]);
}
