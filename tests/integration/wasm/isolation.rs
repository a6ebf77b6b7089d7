//! A bad module fails its own request, and nothing else.

use std::time::Duration;

use minke::{Condition, Filter, Get, Scan, Table, TableSchema};

use super::wat::{
    self, ANSWER, CHANGE, GET, LOG, PLACE, REFUSE, SCAN, cell, echo, field, item, module, reply,
    request, row, when,
};
use super::{assert_fails, attach, call, create, detach, rig_with, spec};
use crate::rig::{Rig, keys, noise, put, text};

const LOOP: &str = "(loop (br 0))";

/// The tables `t`, with nothing attached yet, and `u`, which has a good module.
async fn strict_rig() -> (Rig, Table) {
    let rig = Rig::with(|config| {
        config.coprocessors.timeout = Duration::from_secs(1);
        config.coprocessors.module_memory = 1 << 20;
    })
    .await;
    let good = spec(module([("before_put", reply(CHANGE, wat::put("k", "changed")))]));
    rig.admin().create_table(TableSchema::new("u").family("f").coprocessor(good)).await.unwrap();
    let table = create(&rig, "t").await;
    (rig, table)
}

async fn assert_serves(rig: &Rig) {
    let other = rig.connection.table("u");
    other.put(put("k", "v")).await.unwrap();
    assert_eq!(text(&other, "k").await.unwrap(), "changed");
}

/// What a module can do wrong in any hook, and what is said of it.
fn misdeeds() -> Vec<(String, &'static str)> {
    let forever = |body: &str| format!("(loop {body} (br 0))");
    vec![
        (LOOP.into(), "it took more than 1s"),
        (forever("(drop (call $input (i32.const 0) (i32.const 65536)))"), "it took more than 1s"),
        ("unreachable".into(), "it trapped: wasm `unreachable` instruction executed"),
        ("(drop (i32.load (i32.const -1)))".into(), "it trapped: out of bounds memory access"),
        ("(call $recurse)".into(), "it overflowed its stack"),
        (forever("(drop (memory.grow (i32.const 1)))"), "module_memory, which is 1.0 MiB"),
        (forever("(drop (table.grow (ref.null func) (i32.const 999)))"), "a table of over"),
        (forever("(call $output (i32.const 0) (i32.const 65536))"), "its output is over 1.0 MiB"),
        (forever(&request(LOG, b"flood")), "it logged more than 1000 lines"),
        ("(call $output (i32.const -1) (i32.const 2))".into(), "are not within its memory"),
        ("(drop (call $input (i32.const 1) (i32.const -1)))".into(), "are not within its memory"),
        ("(call $fail (i32.const 0) (i32.const 0))".into(), "it failed"),
        (reply(7, ""), "it returned 7, which this hook cannot"),
    ]
}

#[tokio::test]
async fn a_bad_observer_lets_no_write_through_and_the_server_serves() {
    let (rig, table) = strict_rig().await;
    let own = [
        (format!("(loop {} (br 0))", request(PLACE, &[])), "it took more than 1s"),
        (request(99, &[]), "99 is not a kind of request"),
        (request(GET, b"\x05t"), "its request is invalid: it ends too soon"),
        (reply(CHANGE, ""), "its output is invalid: it ends too soon"),
        (reply(CHANGE, [field("bad"), field([0x80])].concat()), "malformed list of cells"),
        (reply(CHANGE, [field("bad"), field(item(9, "q", ""))].concat()), "not a kind of edit"),
        (reply(CHANGE, [wat::put("bad", "v"), vec![9]].concat()), "9 is not a durability"),
        (reply(CHANGE, [wat::put("bad", "v"), vec![0, 0, 0]].concat()), "follow its end"),
        (reply(CHANGE, wat::put("other", "v")), "it changed the row"),
    ];
    for (misdeed, cause) in misdeeds().into_iter().chain(own) {
        attach(&rig, spec(module([("before_put", when(1, b'b', &misdeed))]))).await.unwrap();
        let (result, ()) = futures::join!(table.put(put("bad", "v")), assert_serves(&rig));
        assert_fails(result, cause);
        table.put(put("good", "v")).await.unwrap();
        assert_eq!(keys(&table, Scan::new()).await, ["good"], "{cause}");
        detach(&rig).await;
    }
}

#[tokio::test]
async fn a_bad_filter_fails_its_read_and_the_server_serves() {
    let (rig, table) = strict_rig().await;
    table.put(put("bad", "v")).await.unwrap();
    table.put(put("good", "v")).await.unwrap();
    let own = [(request(PLACE, &[]), "can only log"), (reply(REFUSE, "no"), "passes_key: no")];
    let filter = Filter::custom("m", "");
    for (misdeed, cause) in misdeeds().into_iter().chain(own) {
        let body = when(0, b'b', &misdeed) + " drop (i32.const 1)";
        attach(&rig, spec(module([("passes_key", body)]))).await.unwrap();
        let scan = table.scan(Scan::new().filter(&filter)).collect_rows();
        assert_fails(futures::join!(scan, assert_serves(&rig)).0, cause);
        assert!(table.exists(Get::new("good").filter(&filter)).await.unwrap(), "{cause}");
        detach(&rig).await;
    }
}

#[tokio::test]
async fn a_filter_has_one_allowance_for_a_whole_read() {
    let (rig, table) = strict_rig().await;
    let slow = "(local $n i32) (loop (br_if 0 (i32.lt_u
        (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 1000000)))) (i32.const 0)";
    attach(&rig, spec(module([("passes_cell", slow)]))).await.unwrap();
    let wide = (0..100_000u32).fold(minke::Put::new("k"), |put, n| put.cell("f", n, ""));
    table.put(wide).await.unwrap();
    let filter = Filter::custom("m", "");
    assert_fails(table.get(Get::new("k").filter(&filter)).await, "more than 1s in one read");
    let checked = table.check_and_put(Condition::passes(&filter), put("k", "v")).await;
    assert_fails(checked, "more than 1s in one read");
    assert_serves(&rig).await;
}

#[tokio::test]
async fn a_batch_of_loops_fails_and_leaves_the_module_usable() {
    let (rig, table) = strict_rig().await;
    attach(&rig, spec(module([("before_put", when(1, b'b', LOOP))]))).await.unwrap();
    let batch = table.batch((0..200).map(|n| put(format!("b{n}"), "v")));
    let (results, ()) = futures::join!(batch, async {
        for _ in 0..20 {
            assert_serves(&rig).await;
        }
    });
    results.into_iter().for_each(|result| assert_fails(result, "it took more than 1s"));
    table.put(put("good", "v")).await.unwrap();
}

#[tokio::test]
async fn an_instance_is_kept_after_a_refusal_and_dropped_after_a_trap() {
    let count = "(global.set $calls (i32.add (global.get $calls) (i32.const 1)))";
    let answer = "(i32.store8 (i32.const 0) (global.get $calls))
        (call $output (i32.const 0) (i32.const 1)) (i32.const 2)";
    let cases = [when(1, b'r', &reply(REFUSE, "")), when(1, b't', "unreachable")].join(" drop ");
    let (_rig, table) =
        rig_with(module([("call", format!("{count} {cases} drop {answer}"))])).await;
    assert_eq!(call(&table, "count").await.unwrap(), [1]);
    assert_fails(call(&table, "refuse").await, "it refused");
    assert_eq!(call(&table, "count").await.unwrap(), [3]);
    assert_fails(call(&table, "trap").await, "it trapped");
    assert_eq!(call(&table, "count").await.unwrap(), [1]);
}

#[tokio::test]
async fn rows_that_a_read_could_not_have_found_are_refused() {
    let (rig, table) = strict_rig().await;
    let of_k = |cells: &[Vec<u8>]| [field("k"), field(cells.concat())].concat();
    for (hook, rows, cause) in [
        ("before_get", row("other", "v"), "row 'other' was not asked for"),
        ("before_get", of_k(&[cell("b", ""), cell("a", "")]), "out of order"),
        ("before_get", of_k(&[item(0, "q", "")]), "a cell must have the tag 0x80"),
        ("before_scan", row("a", "v"), "row 'a' was not asked for"),
        ("before_scan", [row("k2", "v"), row("k1", "v")].concat(), "row 'k1'"),
        ("before_scan", [row("k", "v"), row("k", "v")].concat(), "row 'k'"),
        ("before_scan", row("", "v"), "a row key cannot be empty"),
    ] {
        attach(&rig, spec(module([(hook, reply(ANSWER, rows))]))).await.unwrap();
        let scan = table.scan(Scan::new().prefix("k")).collect_rows().await;
        assert_fails(scan.and(table.get(Get::new("k")).await), cause);
        detach(&rig).await;
    }
}

#[tokio::test]
async fn a_scan_gives_a_module_no_more_than_its_memory() {
    let (rig, table) = strict_rig().await;
    let large = create(&rig, "large").await;
    for n in 0..3 {
        large.put(put(n, noise(n, 400 << 10))).await.unwrap();
    }
    let code = module([("call", request(SCAN, &field("large")) + &echo(ANSWER))]);
    attach(&rig, spec(code)).await.unwrap();
    assert_fails(call(&table, "any").await, "the result of a module's scan is too large");
}

#[tokio::test]
async fn a_mangled_request_is_refused_or_served_and_never_a_panic() {
    let (rig, table) = strict_rig().await;
    // The endpoint makes a request of its argument, of the kind that its method names.
    let body = "(local $n i32) (local.set $n (call $input (i32.const 0) (i32.const 1000)))
        (drop (call $request (i32.load8_u (i32.const 1)) (i32.const 2)
            (i32.sub (local.get $n) (i32.const 2))))
        (i32.const 2)";
    attach(&rig, spec(module([("call", body)]))).await.unwrap();
    let query = [field(item(1, "q", "")), field("KeyOnlyFilter()"), vec![1, 0, 9]].concat();
    let valid = [
        ("\x03", [field(""), field("k"), query.clone()].concat()),
        ("\x04", [field("u"), field("a"), field("z"), vec![1, 1], query].concat()),
        ("\x05", [field(""), wat::put("k", "v"), vec![1, 3], field("f"), vec![0, 0]].concat()),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for (kind, mut request) in valid.into_iter().cycle().take(900) {
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..request.len());
            request[at] = *random.choice(&[0, 1, 2, 7, 0x40, 0x7f, 0x80, 0xff]).unwrap();
        }
        if let Err(error) = table.call("m", kind, &request[..], Scan::new()).await {
            assert_fails(Err::<(), _>(error), "its request is invalid");
        }
    }
}
