//! Attaching modules, keeping them, and refusing those that could not work.

use minke::storage::disk::SimulatedDisk;
use minke::{Config, Module, TableSchema};

use super::wat::{self, CHANGE, REFUSE, field, module, recording, reply, when};
use super::{assert_fails, attach, create, detach, seen, spec};
use crate::rig::{self, Ending, Rig, eventually, put, text};

fn changing() -> String {
    module([("before_put", reply(CHANGE, wat::put("k", "changed")))])
}

async fn stored(rig: &Rig, table: &str) -> String {
    let table = rig.connection.table(table);
    table.put(put("k", "v")).await.unwrap();
    text(&table, "k").await.unwrap()
}

#[tokio::test]
async fn a_module_is_attached_started_detached_and_stopped_online() {
    let rig = Rig::new().await;
    let (_, events) = (create(&rig, "t").await, create(&rig, "seen").await);
    let change = ("before_put", reply(CHANGE, wat::put("k", "changed")));
    let code = module([change, recording("start"), recording("stop")]);
    attach(&rig, spec(code).argument("b", "2").argument("a", "1")).await.unwrap();
    assert_eq!(stored(&rig, "t").await, "changed");
    assert_eq!(seen(&rig.connection, "start").await, ["a", "1", "b", "2"].map(field).concat());

    // It was also stopped once when it was tried out.
    events.delete(minke::Delete::row("stop")).await.unwrap();
    detach(&rig).await;
    assert_eq!(stored(&rig, "t").await, "v");
    seen(&rig.connection, "stop").await;
}

#[tokio::test]
async fn a_module_outlasts_a_restart_and_goes_with_its_last_table() {
    let mut rig = Rig::new().await;
    create(&rig, "t").await;
    attach(&rig, spec(changing())).await.unwrap();
    rig.admin().clone_table_schema("t", "u", false).await.unwrap();
    let schema = rig.admin().describe_table("u").await.unwrap().schema;
    assert!(matches!(schema.coprocessors[0].module, Some(Module::Stored(_))));

    rig.restart(Ending::PowerCut(1)).await;
    assert_eq!(stored(&rig, "t").await, "changed");
    detach(&rig).await;
    rig.restart(Ending::Clean).await;
    assert_eq!(stored(&rig, "u").await, "changed");
    assert_eq!(rig.files(".module").len(), 1);

    rig.admin().disable_table("u").await.unwrap();
    rig.admin().drop_table("u").await.unwrap();
    eventually("the module was deleted", async || {
        rig.advance(1000);
        rig.files(".module").is_empty()
    })
    .await;
}

#[tokio::test]
async fn each_list_of_the_config_file_takes_a_path() {
    let folder = tempfile::tempdir().unwrap();
    let mut toml = String::new();
    for (list, hook, at, byte) in [
        ("region", "before_put", 1, b'r'),
        ("log", "before_log_write", 1, b'l'),
        ("master", "before_change", 2, b'T'),
    ] {
        let path = folder.path().join(format!("{list}.wat"));
        std::fs::write(&path, module([(hook, when(at, byte, &reply(REFUSE, "no")))])).unwrap();
        toml += &format!("[[coprocessors.{list}]]\npath = {path:?}\n");
    }
    let (path, mut config) = (folder.path().join("minke.toml"), rig::config());
    std::fs::write(&path, toml).unwrap();
    config.coprocessors = Config::from_file(&path).unwrap().coprocessors;
    let rig = Rig::on(SimulatedDisk::default(), config.clone()).await.unwrap();
    let table = create(&rig, "t").await;
    let errors = [
        table.put(put("r", "v")).await,
        table.put(put("l", "v")).await,
        rig.admin().truncate_table("t", false).await,
    ];
    let wanted = [
        "coprocessor 'region': before_put: no",
        "coprocessor 'log': before_log_write: no",
        "coprocessor 'master': before_change: no",
    ];
    assert_eq!(errors.map(|it| it.unwrap_err().to_string()), wanted);
    assert_eq!(stored(&rig, "t").await, "v");

    config.coprocessors.master = config.coprocessors.log.clone();
    let error = Rig::on(SimulatedDisk::default(), config).await.err().unwrap();
    assert_eq!(error.to_string(), "coprocessor 'log': it is not a master observer");
}

#[tokio::test]
async fn a_module_in_binary_form_is_loaded() {
    let code = [
        &b"\0asm\x01\0\0\0"[..],
        b"\x01\x05\x01\x60\0\x01\x7f",
        b"\x03\x03\x02\0\0",
        b"\x05\x03\x01\0\x01",
        b"\x07\x23\x03\x06memory\x02\0\x09minke_abi\0\0\x0abefore_put\0\x01",
        b"\x0a\x0b\x02\x04\0\x41\x01\x0b\x04\0\x41\x03\x0b",
    ];
    let (_rig, table) = super::rig_with(code.concat()).await;
    assert_fails(table.put(put("k", "v")).await, "before_put: it refused");
}

#[tokio::test]
async fn the_module_in_the_manual_refuses_deletes() {
    let page = include_str!("../../../docs/modules.md");
    let code = page.split("```").find_map(|block| block.strip_prefix("wat")).unwrap();
    let (_rig, table) = super::rig_with(code).await;
    assert_fails(table.delete(minke::Delete::row("k")).await, "before_delete: no deletes");
}

#[tokio::test]
async fn a_module_that_could_not_work_is_refused() {
    let rig = Rig::with(|config| {
        config.coprocessors.module_memory = 1 << 20;
        config.coprocessors.timeout = std::time::Duration::from_millis(500);
    })
    .await;
    create(&rig, "t").await;
    let good = changing();
    let first = |item: &str| good.replacen("(module", &format!("(module {item}"), 1);
    let last = |item: &str| format!("{} {item})", good.strip_suffix(')').unwrap());
    let version = |body: &str| good.replacen("(result i32) (i32.const 1))", body, 1);
    let starting = |body: &str| last(&format!("(func $first {body}) (start $first)"));
    let cases = [
        (String::new(), "it is not a valid WebAssembly module"),
        ("#!/bin/sh".into(), "it is not a valid WebAssembly module: expected `(` at 1:1"),
        ("\0asm\x01\0\0\0\x01\x7f".into(), "it is not a valid WebAssembly module"),
        (module([("before_put", "(i64.const 0)")]), "type mismatch"),
        (first(r#"(import "env" "now" (func))"#), "it imports 'env.now': there are only these"),
        (first(r#"(import "minke" "print" (func))"#), "it imports 'minke.print'"),
        (first(r#"(import "wasi_snapshot_preview1" "fd_write" (func))"#), "there is no WASI"),
        (first(r#"(import "minke" "input" (func))"#), "must be a function (i32, i32) -> (i32)"),
        (last(r#"(func (export "after_put"))"#), "'after_put' must be a function () -> i32"),
        (good.replace("before_put", "beforePut"), "no hook: did you mean before_put?"),
        (good.replace("before_put", "pases_key"), "no hook: did you mean passes_key?"),
        (good.replace("before_put", "after_breakfast"), "'after_breakfast', which is no hook"),
        (good.replace("before_put", "start_filter"), "must export 'passes_key' or 'passes_cell'"),
        (good.replace("before_put", "before_balance"), "it is not a region or log observer"),
        (good.replace(r#"(export "memory")"#, ""), "it does not export its memory"),
        (good.replace(r#""memory") 1"#, r#""memory") 17"#), "its memory starts at 1.1 MiB"),
        (last("(table 1000000 funcref)"), "a table of over 100000 elements"),
        (starting("(loop (br 0))"), "its start section runs for too long"),
        (starting("unreachable"), "it cannot be started: it trapped"),
        (starting("(call $echo)"), "its start section calls an import"),
        (good.replace("minke_abi", "other"), "it does not export 'minke_abi'"),
        (version("(result i32) (i32.const 2))"), "it is for version 2 of the ABI, and this is 1"),
        (version("(result i32) (loop (br 0)) unreachable)"), "minke_abi: it took more than"),
        (last(r#"(func (export "start") (result i32) (i32.const 3))"#), "start: it refused"),
    ];
    for (code, cause) in cases {
        assert_fails(attach(&rig, spec(code)).await, cause);
    }
    let schema = TableSchema::new("u").family("f").coprocessor(spec(b"\xff\xfe"));
    assert_fails(rig.admin().create_table(schema).await, "it is not a valid WebAssembly module");
    assert!(!rig.admin().table_exists("u").await.unwrap());
    assert_eq!((stored(&rig, "t").await, rig.files(".module")), ("v".into(), vec![]));

    let with_others = last(r#"(func (export "calloc") (param i32 i32) (result i32) unreachable)"#);
    attach(&rig, spec(with_others)).await.unwrap();
}
