//! `minke import` of the JSON Lines that `minke export` writes.

use std::time::Duration;

use minke::{CoprocessorSpec, FamilySchema, Get, Put, Scan, TableSchema};

use crate::backup::commands::minke;
use crate::import_export::gzip;
use crate::rig::{EPOCH, Rig, keys, put};
use crate::tool::{Ran, Tool};
use crate::wasm::wat::{self, CHANGE, module, reply};

const CELL: &str = r#"{"family":"f","qualifier":"q","timestamp":1,"value":"v"}"#;

impl Tool {
    fn import_jsonl(&self, table: &str, file: impl AsRef<[u8]>) -> Ran {
        self.run_with_input(&format!("import {table} - --create --format jsonl"), file)
    }

    fn export_jsonl(&self, table: &str) -> String {
        self.run(&format!("export {table} --format jsonl")).succeeded().stdout
    }
}

fn row(key: &str) -> String {
    format!("{{\"row\":\"{key}\",\"cells\":[{CELL}]}}\n")
}

#[tokio::test]
async fn an_export_comes_back_with_every_byte_version_and_column() {
    let tool = Tool::start().await;
    let versions = [0, 7, minke::limits::MAX_TIMESTAMP]
        .map(|at| Put::new(b"\xFF\0").cell_at("f", b"\x80\n", at, at).cell_at("g", "", 1, ""));
    let wide = (0..30_000u32).fold(Put::new("wide"), |put, n| put.cell("f", n, [b'"'; 50]));
    tool.table_of(versions.into_iter().chain([wide])).await;
    let exported = tool.export_jsonl("t");

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.jsonl.gz");
    std::fs::write(&path, gzip(&exported)).unwrap();
    let ran = tool.run(&format!("import u {} --create", path.display())).succeeded();
    assert_eq!(ran.stdout, "Loaded 2 row(s) and 30004 cell(s) into 'u'.\n");
    assert!(tool.export_jsonl("u") == exported);
}

#[tokio::test]
async fn layout_and_the_order_of_fields_do_not_matter() {
    let tool = Tool::start().await;
    let clean = row("a") + &row("b");
    let files = [
        format!("\u{FEFF}\n{}", clean.replace('\n', " \r\n\r\n")),
        clean.replacen(":1,", ":1.0,", 1).replace(":1,", ":\"1\","),
        clean.replace(',', " ,\n  ").replace(':', ": "),
        format!("{{\"cells\":[{CELL}],\"row\":{{\"base64\":\"YQ==\"}}}}\n{}", row("b").trim_end()),
    ];
    for (index, file) in files.iter().enumerate() {
        tool.import_jsonl(&format!("t{index}"), file).succeeded();
        assert_eq!(tool.export_jsonl(&format!("t{index}")), clean);
    }
}

#[tokio::test]
async fn ttls_and_settings_may_be_written_as_text_or_with_a_point() {
    let tool = Tool::start().await;
    let families = r#""families":{"f":{"versions":2,"min_versions":1,"ttl_seconds":60}},"cells""#;
    let clean = row("a")
        .replace(r#""cells""#, families)
        .replace(r#","value""#, r#","ttl_ms":9000000000000,"value""#);
    let file = clean.replace(":2,", ":2.0,").replace(":60", r#":"60""#).replace("000,", "000.0,");
    tool.import_jsonl("t", file).succeeded();
    assert_eq!(tool.export_jsonl("t"), clean);
    tool.import_jsonl("u", clean.replace(":60", ":1.5")).failed_with("1.5 is not a whole number");
}

#[tokio::test]
async fn a_bad_line_is_named_before_anything_is_loaded() {
    let tool = Tool::start().await;
    tool.table_of([]).await;
    let good = row("b");
    for (bad, message) in [
        (good.replace("\"f\"", "\"h\""), "table 't' has no column family 'h'"),
        (good[..40].into(), "line 3: the file ends inside this row"),
        ("id,name".into(), "line 3: expected a row such as"),
        (r#"{"id":1}"#.into(), "line 3: unknown field \"id\""),
        (r#"{"row":"b"}"#.into(), "line 3: the row has no \"cells\""),
        (r#"{"row":"b","cells":[]}"#.into(), "line 3: the row has no cells"),
        (format!("{{\"cells\":[{CELL}]}}"), "line 3: the row has no \"row\""),
        (row(""), "line 3: a row key cannot be empty"),
        (good.replace("\"v\"", "5"), "line 3: invalid type: integer `5`, expected a string or"),
        (good.replace("\"v\"", r#"{"base64":"!"}"#), "line 3: bad base64"),
        (good.replace(":1,", ":-1,"), "line 3: the timestamp must be a whole number"),
        (good.replace(":1,", ":9007199254740993.0,"), "has been rounded"),
        (good.replace(":1,", r#":1,"ttl_ms":0,"#), "line 3: the TTL must be at least 1"),
        (good.replace(":1,", r#":1,"ttl_ms":"1h","#), "line 3: the TTL must be a whole number"),
        (format!("[{good}]"), "line 3: this is one JSON array"),
        (good.replace("timestamp", "time"), "line 3: unknown field `time`"),
    ] {
        tool.import_jsonl("t", format!("{}\n{bad}", row("a"))).failed_with(message);
    }
    assert_eq!(tool.rows("t").await, []);
}

#[tokio::test]
async fn the_summary_tells_of_repeated_keys_and_dropped_versions() {
    let tool = Tool::start().await;
    tool.import_jsonl("t", row("a")).succeeded();
    let two_versions = row("a").replace(CELL, &format!("{CELL},{}", CELL.replace('1', "2")));
    let summary = tool.import_jsonl("t", row("a") + &two_versions).succeeded().stdout;
    assert!(summary.contains("keeps 1 version(s), and the file has up to 2"), "{summary}");
    assert!(summary.contains("Line 2 is the first, and repeats line 1"), "{summary}");
}

/// Exports `t`, and imports that into each table with its options. Gives the summaries.
async fn copy(rig: &Rig, imports: &[&str]) -> String {
    let (folder, mut said) = (tempfile::tempdir().unwrap(), String::new());
    let connect = format!("--connect {}", rig.server().address());
    let exported = minke(folder.path(), format!("export t --format jsonl {connect}")).await;
    std::fs::write(folder.path().join("t.jsonl"), exported.succeeded().stdout).unwrap();
    for import in imports {
        let ran = minke(folder.path(), format!("import {import} t.jsonl --create {connect}")).await;
        said += &ran.succeeded().stdout;
    }
    said
}

/// Each step is the milliseconds that pass, and the rows that every table then has.
async fn check_expiry(rig: &Rig, tables: &[&str], steps: &[(u64, &[&str])]) {
    for (milliseconds, left) in steps {
        rig.advance(*milliseconds);
        for table in tables {
            assert_eq!(keys(&rig.connection.table(table), Scan::new()).await, *left, "{table}");
        }
    }
}

fn expiring(row: &str, ttl_ms: u64) -> Put {
    Put::new(row).cell_at("f", "q", EPOCH, "v").ttl(Duration::from_millis(ttl_ms))
}

#[tokio::test]
async fn cells_expire_in_a_copy_when_they_do_in_the_original() {
    let rig = Rig::new().await;
    let table = rig.create("f").await;
    table.batch([expiring("flushed", 1000), put("lasting", "v")]).await;
    rig.flush().await;
    let wide = (0..3)
        .fold(expiring("wide", 2000), |put, n| put.cell_at("f", [n], EPOCH, vec![b'v'; 700 << 10]));
    table.put(wide).await.unwrap();
    let filter = "ValueFilter(=, 'binary:v')".parse().unwrap();
    let row = table.get(Get::new("flushed").filter(&filter)).await.unwrap().unwrap();
    assert_eq!(row.cells_with_ttl().next().unwrap().1, Some(Duration::from_secs(1)));
    copy(&rig, &["plain", "bulk --bulk"]).await;
    let steps: [(_, &[_]); 3] =
        [(1000, &["flushed", "lasting", "wide"]), (1, &["lasting", "wide"]), (1000, &["lasting"])];
    check_expiry(&rig, &["t", "plain", "bulk"], &steps).await;
}

#[tokio::test]
async fn a_cell_that_an_observer_writes_anew_keeps_its_ttl() {
    let rig = Rig::new().await;
    let code = module([("after_scan", reply(CHANGE, wat::row("k", "redacted")))]);
    let schema = TableSchema::new("t").family("f").coprocessor(CoprocessorSpec::module("m", code));
    rig.admin().create_table(schema).await.unwrap();
    let ttl = Duration::from_millis(EPOCH + 1000);
    rig.table().put(Put::new("k").cell_at("f", "q", 7, "v").ttl(ttl)).await.unwrap();
    copy(&rig, &["u"]).await;
    check_expiry(&rig, &["u"], &[(0, &["k"]), (2000, &[])]).await;
}

#[tokio::test]
async fn a_table_that_import_creates_has_the_ttls_of_the_exported_families() {
    let rig = Rig::new().await;
    let kept = FamilySchema::new("kept").versions(3).min_versions(2).ttl_seconds(1);
    let schema = TableSchema::new("t").family(FamilySchema::new("f").ttl_seconds(5)).family(kept);
    rig.admin().create_table(schema).await.unwrap();
    rig.table().batch([put("a", "v"), Put::new("b").cell("kept", "q", "v")]).await;
    assert!(!copy(&rig, &["u"]).await.contains("WARNING"));
    let families = async |table| rig.admin().describe_table(table).await.unwrap().schema.families;
    assert_eq!(families("u").await, families("t").await);

    rig.admin().create_table(TableSchema::new("archive").family("f").family("kept")).await.unwrap();
    let said = copy(&rig, &["archive"]).await;
    assert!(said.contains("family 'f' has no TTL, and had a TTL of 5 s in the export"), "{said}");
    check_expiry(&rig, &["t", "u"], &[(6000, &["b"])]).await;
}
