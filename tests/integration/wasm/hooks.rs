//! What each hook is given, and what comes of its changes, refusals and answers.

use minke::{
    Append, Condition, Delete, Durability, Filter, Get, Increment, Put, Scan, TableSchema,
};

use super::wat::{self, ANSWER, CHANGE, REFUSE, field, item, module, recording, reply, row, when};
use super::{
    SUFFIX, assert_fails, attach, configured, create, detach, put_at_7, rig_with, seen, spec,
};
use crate::rig::{Ending, Rig, keys, put, text};

/// No columns, no added filter, one version, and all time.
const PLAIN_QUERY: &[u8] = b"\0\0\x01\0\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";

/// A body that acts on the first byte of the row key.
fn by_row(cases: &[(u8, String)]) -> String {
    cases.iter().map(|(key, then)| when(1, *key, then)).collect::<Vec<_>>().join(" drop ")
}

#[tokio::test]
async fn each_hook_of_a_read_or_write_is_given_its_request() {
    let writes = [
        "before_put",
        "after_put",
        "before_delete",
        "after_delete",
        "before_increment",
        "after_increment",
        "before_append",
        "after_append",
        "before_check_and_mutate",
        "after_check_and_mutate",
    ];
    let reads = ["before_get", "after_get", "before_scan", "after_scan"];
    let (rig, table) = rig_with(module(writes.into_iter().chain(reads).map(recording))).await;
    let seen = async |hook: &str| seen(&rig.connection, hook).await;
    let mutation = |key, edit, rest: [u8; 2]| [field(key), field(edit), rest.into()].concat();

    table.put(put("p", "v").durability(Durability::SyncWal)).await.unwrap();
    table.delete(Delete::new("p").column("f", "q")).await.unwrap();
    table.increment(Increment::new("i").column("f", "q", 5)).await.unwrap();
    table.append(Append::new("a").column("f", "q", "x")).await.unwrap();
    for (kind, given) in [
        ("put", mutation("p", item(0, "q", "v"), [3, 0])),
        ("delete", mutation("p", item(4, "q", ""), [0, 0])),
        ("increment", mutation("i", item(6, "q", 5i64.to_be_bytes()), [0, 0])),
        ("append", mutation("a", item(7, "q", "x"), [0, 0])),
    ] {
        assert_eq!(seen(&format!("before_{kind}")).await, given, "{kind}");
        let after = seen(&format!("after_{kind}")).await;
        assert!(after.starts_with(&[given, vec![1]].concat()), "{kind}: {after:?}");
    }
    assert!(!table.check_and_put(Condition::absent("f", "q"), put("a", "v")).await.unwrap());
    let given = mutation("a", item(0, "q", "v"), [0, 1]);
    assert_eq!(seen("before_check_and_mutate").await, given);
    assert_eq!(seen("after_check_and_mutate").await, [given, vec![0]].concat());

    table.put(put_at_7("r", "v")).await.unwrap();
    text(&table, "r").await;
    let get = [&field("r"), PLAIN_QUERY].concat();
    assert_eq!(seen("before_get").await, get);
    assert_eq!(seen("after_get").await, [get, row("r", "v")].concat());
    keys(&table, Scan::new().prefix("r").reverse()).await;
    let scan = [&field("r")[..], &field("s"), &[0, 1], PLAIN_QUERY].concat();
    assert_eq!(seen("before_scan").await, scan);
    assert_eq!(seen("after_scan").await, [scan, row("r", "v")].concat());
}

#[tokio::test]
async fn a_write_is_changed_refused_or_answered() {
    let if_absent = [wat::put("n", "first"), vec![0, 2], field("f"), field("q")].concat();
    let before = by_row(&[
        (b'c', reply(CHANGE, wat::put("c", "changed"))),
        (b'r', reply(REFUSE, "not\nthis one")),
        (b'a', reply(ANSWER, "")),
        (b'n', reply(CHANGE, if_absent)),
    ]);
    let after = reply(CHANGE, [vec![1], row("x", "told")].concat());
    let (_rig, table) = rig_with(module([("before_put", before), ("after_append", after)])).await;

    assert_fails(table.put(put("r", "v")).await, "before_put: not this one");
    for (key, stored) in [("c", Some("changed")), ("a", None), ("z", Some("v"))] {
        assert!(table.mutate(put(key, "v")).await.unwrap().applied);
        assert_eq!(text(&table, key).await.as_deref(), stored);
    }
    assert_eq!(text(&table, "r").await, None);
    for applied in [true, false] {
        assert_eq!(table.mutate(put("n", "v")).await.unwrap().applied, applied);
    }
    let told = table.append(Append::new("x").column("f", "q", "v")).await.unwrap();
    assert_eq!(told.value("f", "q").unwrap(), b"told");
    assert_eq!(text(&table, "x").await.unwrap(), "v");
}

#[tokio::test]
async fn a_get_is_changed_refused_or_answered() {
    let before = by_row(&[
        (b'c', reply(CHANGE, [field("c"), field(item(1, "other", ""))].concat())),
        (b'r', reply(REFUSE, "")),
        (b'a', reply(ANSWER, row("a", "answered"))),
    ]);
    let after = by_row(&[(b'h', reply(CHANGE, "")), (b'x', reply(CHANGE, row("x", "replaced")))]);
    let (_rig, table) = rig_with(module([("before_get", before), ("after_get", after)])).await;
    for (key, read) in
        [("a", Some("answered")), ("h", None), ("x", Some("replaced")), ("z", Some("v"))]
    {
        table.put(put(key, "v")).await.unwrap();
        assert_eq!(text(&table, key).await.as_deref(), read);
    }
    table.put(put("c", "v").cell("f", "other", "o")).await.unwrap();
    let row = table.get(Get::new("c")).await.unwrap().unwrap();
    assert_eq!(row.cells().map(|cell| cell.value).collect::<Vec<_>>(), [b"o"]);
    assert_fails(table.get(Get::new("r")).await, "before_get: it refused");
}

#[tokio::test]
async fn a_scan_is_changed_refused_or_answered() {
    let added = field("ValueFilter(!=, 'binary:c2')");
    let before = by_row(&[
        (b'c', reply(CHANGE, [field("c"), field("c4"), vec![0, 0, 0], added].concat())),
        (b'r', reply(REFUSE, "no scans")),
        (b'a', reply(ANSWER, [row("a8", "v"), row("a9", "v")].concat())),
    ]);
    let after = by_row(&[(b'x', reply(CHANGE, row("x9", "v")))]);
    let (_rig, table) = rig_with(module([("before_scan", before), ("after_scan", after)])).await;
    for key in ["a1", "c1", "c2", "c3", "c4", "x1", "z1"] {
        table.put(put(key, key)).await.unwrap();
    }
    let scan = |prefix| Scan::new().prefix(prefix);
    assert_eq!(keys(&table, scan("c")).await, ["c1", "c3"]);
    let own: Filter = "ValueFilter(!=, 'binary:c1')".parse().unwrap();
    assert_eq!(keys(&table, scan("c").filter(&own)).await, ["c3"]);
    assert_eq!(keys(&table, scan("a")).await, ["a8", "a9"]);
    assert_eq!(keys(&table, scan("x")).await, ["x9"]);
    assert_eq!(keys(&table, scan("z")).await, ["z1"]);
    assert_fails(table.scan(scan("r")).collect_rows().await, "before_scan: no scans");
}

#[tokio::test]
async fn each_event_of_a_region_reaches_its_hook() {
    let events: [(_, &[u8]); 10] = [
        ("before_open", b""),
        ("after_open", b""),
        ("after_flush", b""),
        ("before_flush", b"\x01"),
        ("before_compaction", b"\x01f\x01"),
        ("after_compaction", b"\x01f\x01"),
        ("before_split", b"k"),
        ("after_split", b"k"),
        ("before_close", b""),
        ("after_close", b""),
    ];
    let (rig, table) = rig_with(module(events.map(|(hook, _)| recording(hook)))).await;
    for key in ["a", "z"] {
        table.put(put(key, "v")).await.unwrap();
        rig.flush().await;
    }
    rig.admin().major_compact("t").await.unwrap();
    for (hook, input) in events {
        if hook == "before_split" {
            rig.admin().split_table_at("t", "k").await.unwrap();
        }
        assert_eq!(seen(&rig.connection, hook).await, input, "{hook}");
    }
}

#[tokio::test]
async fn a_flush_is_refused_or_answered_and_a_split_is_changed() {
    let on_request = |then: String| ("before_flush", when(0, 1, &then));
    let (rig, table) = rig_with(module([on_request(reply(REFUSE, "not now"))])).await;
    table.put(put("a", "v")).await.unwrap();
    assert_fails(rig.admin().flush("t").await, "before_flush: not now");
    detach(&rig).await;

    let code = module([on_request(reply(ANSWER, "")), ("before_split", reply(CHANGE, "m"))]);
    attach(&rig, spec(code)).await.unwrap();
    let files = rig.files(".store");
    table.put(put("z", "v")).await.unwrap();
    rig.flush().await;
    assert_eq!(rig.files(".store"), files);
    rig.admin().split_table_at("t", "c").await.unwrap();
    assert_eq!(rig.admin().list_regions("t").await.unwrap()[1].range.start, "m");
}

#[tokio::test]
async fn a_log_entry_is_changed_refused_or_answered() {
    let before = by_row(&[
        (b'c', reply(CHANGE, [4])),
        (b'r', reply(REFUSE, "not logged")),
        (b'a', reply(ANSWER, "")),
    ]);
    let code = module([("before_log_write", before), recording("after_log_write")]);
    let (mut rig, table) = rig_with(code).await;
    assert_fails(table.put(put("r", "v")).await, "before_log_write: not logged");
    table.put(put("a", "v")).await.unwrap();
    assert_eq!([text(&table, "r").await, text(&table, "a").await], [None, None]);

    table.put(put_at_7("c", "v").durability(Durability::SkipWal)).await.unwrap();
    assert_eq!(
        seen(&rig.connection, "after_log_write").await,
        [row("c", "v"), vec![4, 0]].concat()
    );
    rig.restart(Ending::Killed).await;
    assert_eq!(text(&rig.table(), "c").await.unwrap(), "v");
}

#[tokio::test]
async fn a_change_of_schema_is_changed_refused_or_answered() {
    // The first letters of a change tell `{"DisableTable"` and the others apart.
    let disable_u = r#"{"DisableTable":{"table":"u"}}"#;
    let before = [
        when(2, b'T', &reply(REFUSE, "no truncating")),
        when(2, b'E', &reply(ANSWER, "")),
        when(3, b'i', &reply(CHANGE, disable_u)),
        wat::echo(CHANGE),
    ];
    let hooks = [
        ("before_change", before.join(" drop ")),
        recording("after_change"),
        recording("before_balance"),
        recording("after_balance"),
    ];
    let (entry, _file) = configured(&module(hooks));
    let rig = Rig::with(|config| config.coprocessors.master.push(entry)).await;
    let admin = rig.admin();
    create(&rig, "seen").await;
    create(&rig, "u").await;

    // The observer is not shown the code of a module, which is still attached.
    admin.create_table(TableSchema::new("t").family("f").coprocessor(spec(SUFFIX))).await.unwrap();
    let shown = String::from_utf8(seen(&rig.connection, "after_change").await).unwrap();
    assert!(shown.contains(r#""name":"m","module":{"Code":[]}"#), "{shown}");
    rig.table().put(put("a", "b")).await.unwrap();
    assert_eq!(keys(&rig.table(), Scan::new().filter(&Filter::custom("m", "ab"))).await, ["a"]);

    assert_fails(admin.truncate_table("t", false).await, "before_change: no truncating");
    admin.disable_table("t").await.unwrap();
    assert_eq!(seen(&rig.connection, "after_change").await, disable_u.as_bytes());
    admin.enable_table("u").await.unwrap();
    assert!(admin.is_table_enabled("t").await.unwrap());
    assert!(admin.is_table_disabled("u").await.unwrap());

    admin.balance().await.unwrap();
    assert_eq!(seen(&rig.connection, "before_balance").await, b"");
    assert_eq!(seen(&rig.connection, "after_balance").await, [0]);
}

#[tokio::test]
async fn a_filter_judges_keys_and_cells() {
    let (_rig, table) = rig_with(SUFFIX).await;
    for key in ["a1", "a2", "b1"] {
        table.put(Put::new(key).cell("f", "p", "ax").cell("f", "q", "ay")).await.unwrap();
    }
    let read = async |argument| {
        let scan = Scan::new().filter(&Filter::custom("m", argument));
        let rows = table.scan(scan).collect_rows().await.unwrap();
        let cells = rows.iter().flat_map(|row| row.cells().map(|it| [row.key(), it.qualifier]));
        cells.map(|names| String::from_utf8(names.concat()).unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(read("1y").await, ["a1q", "b1q"]);
    assert_eq!(read("2x").await, ["a2p"]);
}
