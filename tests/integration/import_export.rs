//! `minke import` and `minke export`.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use flate2::write::GzEncoder;
use minke::{FamilySchema, Put, Table, TableSchema};
use serde_json::{Value, json};

use crate::tool::{Ran, Tool};

const CLEAN: &str = "id,name,note\n1,Zoë,\"a,b\"\n2,Bo,\n";
const CLEAN_ROWS: [&str; 2] = ["1: id=1 name=Zoë note=a,b", "2: id=2 name=Bo"];

impl Tool {
    fn import(&self, table: &str, options: &str, file: impl AsRef<[u8]>) -> Ran {
        self.run_with_input(&format!("import {table} - --create --family f {options}"), file)
    }

    pub async fn contents(&self, table: &str) -> Vec<String> {
        let text = |bytes| str::from_utf8(bytes).unwrap();
        let rows = self.rows(table).await;
        let lines = rows.iter().map(|row| {
            let cells = row.cells().map(|it| format!(" {}={}", text(it.qualifier), text(it.value)));
            format!("{}:{}", text(row.key()), cells.collect::<String>())
        });
        lines.collect()
    }

    /// The table `t`, whose family `f` keeps three versions, and `g` one.
    pub async fn table_of(&self, puts: impl IntoIterator<Item = Put>) -> Table {
        let schema = TableSchema::new("t").family(FamilySchema::new("f").versions(3)).family("g");
        self.connection.admin().create_table(schema).await.unwrap();
        let table = self.connection.table("t");
        for put in puts {
            table.put(put).await.unwrap();
        }
        table
    }
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn import_joins_key_parts_and_stores_nothing_for_missing_values() {
    let tool = Tool::start().await;
    let file = "no,line,delay,note\n7,UA,NA,\"say \"\"hi\"\"\ntwice\"\n12,AA,-3,\n";
    let ran = tool.import("t", "--key line,no --null NA", file).succeeded();
    assert_eq!(ran.stdout, "Loaded 2 row(s) and 6 cell(s) into 't'.\n");
    assert_eq!(ran.stderr, "");
    let rows = ["AA|12: delay=-3 line=AA no=12", "UA|7: line=UA no=7 note=say \"hi\"\ntwice"];
    assert_eq!(tool.contents("t").await, rows);
}

#[test]
fn a_file_imported_into_a_directory_is_exported_from_it() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("people.csv"), CLEAN).unwrap();
    let run = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_minke"));
        let output = command.current_dir(&folder).args(arguments.split(' ')).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    run("import t people.csv --create --family f --key id --data db");
    let csv = run("export t --format csv --data db");
    assert_eq!(csv, "row,f:id,f:name,f:note\n1,1,Zoë,\"a,b\"\n2,2,Bo,\n");
}

#[tokio::test]
async fn files_as_people_save_them_give_the_same_table() {
    let tool = Tool::start().await;
    let title = "Skipped 1 line(s) above the header on line 3.";
    let files: [(Vec<u8>, &str); 16] = [
        (CLEAN.trim_end().into(), ""),
        (format!("\u{FEFF}{CLEAN}").into(), ""),
        (CLEAN.replace('\n', "\r\n").into(), ""),
        (CLEAN.replace('\n', "\r").into(), ""),
        (format!("\n{}", CLEAN.replace('\n', "\n\n  \n,,\n")).into(), ""),
        (CLEAN.replace('\n', ",,\n").into(), ""),
        ("id;name;note\n1;Zoë;a,b\n2;Bo;\n".into(), ""),
        ("id\tname\tnote\n1\tZoë\ta,b\n2\tBo\t\n".into(), ""),
        ("\"id\",\"name\",\"note\"\n\"1\",\"Zoë\",\"a,b\"\n\"2\",\"Bo\",\"\"\n".into(), ""),
        (gzip(&format!("\u{FEFF}{CLEAN}")), ""),
        ([gzip(&CLEAN[..15]), gzip(&CLEAN[15..])].concat(), ""),
        (format!("\"People\" in May, 2024\n\n{CLEAN}").into(), title),
        (format!("People,,\n,,\n{CLEAN}").into(), title),
        ("sep=;\n\nid;name;note\n1;Zoë;a,b\n2;Bo;\n".into(), title),
        (
            "id, name, note\n1, Zoë , \"a,b\"\n2, Bo, \n".into(),
            "Dropped the spaces around fields, since the header is padded with them.",
        ),
        (
            CLEAN.replace("2,", "\u{FEFF}id,name,note\n2,").into(),
            "Skipped 1 repeat(s) of the header, first on line 3.",
        ),
    ];
    for (index, (file, note)) in files.into_iter().enumerate() {
        let table = format!("t{index}");
        let ran = tool.import(&table, "--key id", file).succeeded();
        assert_eq!(tool.contents(&table).await, CLEAN_ROWS, "file {index}");
        assert_eq!(ran.stdout.lines().nth(1).unwrap_or_default(), note, "file {index}");
    }
}

#[tokio::test]
async fn options_settle_what_a_file_leaves_open() {
    let tool = Tool::start().await;
    let file = "made:today\nid:size\na|b:\"5\" wide \n";
    let ran = tool.import("t", "--key id --separator : --header-line 2 --no-quotes", file);
    let summary = ran.succeeded().stdout;
    assert!(summary.contains("Kept 1 value(s) with white space at an end, first on line 3."));
    assert_eq!(tool.contents("t").await, ["a|b: id=a|b size=\"5\" wide "]);
}

#[tokio::test]
async fn a_bad_header_is_named_before_a_table_is_created() {
    let tool = Tool::start().await;
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let files: [(Vec<u8>, &str); 10] = [
        ("".into(), "standard input: there is no header"),
        (
            "Title\nID,b\n1,2\n".into(),
            r#"line 2: the header has no key column "id"; it has "ID", "b""#,
        ),
        ("id:b\n1:2\n".into(), "is the separator right?"),
        ("a,b\n1,id\n2,x\n".into(), r#"line 1: the header has no key column "id""#),
        ("id,b, b\n1,2,3\n".into(), r#"line 1: columns 2 and 3 are both named "b""#),
        ("id,\"b\n1,2\n".into(), "line 1: a quote opens here and is not closed"),
        (utf16("\u{FEFF}id,b\n1,2\n"), "line 1 is not UTF-8"),
        (utf16("id,b\n1,2\n"), "line 1 is not UTF-8"),
        (b"id,caf\xE9\n1,2\n".into(), "line 1 is not UTF-8"),
        (gzip(CLEAN)[..30].into(), "cannot read"),
    ];
    for (file, message) in files {
        tool.import("t", "--key id", file).failed_with(message);
    }
    assert!(!tool.connection.admin().table_exists("t").await.unwrap());
}

#[tokio::test]
async fn a_bad_line_is_named_and_the_rows_before_it_are_loaded() {
    let tool = Tool::start().await;
    let long_key = format!("{},2,x,", "k".repeat(70_000));
    let lines: [(&[u8], &str); 12] = [
        (b"b,2,x,,", "line 5 has 5 field(s), but the header on line 1 has 4; put quotes"),
        (b"b,2", "line 5 has 2 field(s), but the header on line 1 has 4"),
        (
            b"b;2;x;",
            "line 5 has 1 field(s), but the header on line 1 has 4; the header's separator",
        ),
        (b"b,2,x,y", r#"line 5: column 4 holds "y", but has no name"#),
        (b"b,2,\"x,", "line 5: a quote opens here and is not closed;"),
        (
            b"b,2,\"x,\r\nc,3,\"y\",",
            "line 5: a quote opens here and is not closed: the next one, on line 6",
        ),
        (b"b,2,\"x\" y,", "line 5: text follows a closing quote"),
        (b"b,2,caf\xE9,", "line 5 is not UTF-8"),
        (b"b,,x,", r#"line 5: key column "n" has no value"#),
        (b"NA,2,x,", r#"line 5: key column "k" has no value"#),
        (b"b|c,2,x,", r#"line 5: key column "k" holds "b|c""#),
        (long_key.as_bytes(), "line 5: the row key is too large"),
    ];
    for (index, (line, message)) in lines.into_iter().enumerate() {
        let table = format!("t{index}");
        let file = [b"k,n,v,\r\na,1,\"x\r\ny\",\r\n\r\n", line, b"\r\nz,9,x,\r\n"].concat();
        let ran = tool.import(&table, "--key k,n --null NA", file).failed_with(message);
        ran.failed_with(&format!("Loaded 1 row(s) and 3 cell(s) into '{table}' before stopping."));
        assert_eq!(tool.contents(&table).await, ["a|1: k=a n=1 v=x\r\ny"]);
    }
}

#[tokio::test]
async fn a_row_that_the_server_refuses_is_not_counted_as_loaded() {
    let tool = Tool::start().await;
    let file = format!("id,v\n1,x\n2,{}\n", "x".repeat(11 << 20));
    tool.import("t", "--key id", file)
        .failed_with("cannot store row '2'")
        .failed_with("Loaded 1 row(s) and 2 cell(s)")
        .failed_with("up to line 3, 1 failed; 0 of those may have been stored");
    assert_eq!(tool.contents("t").await, ["1: id=1 v=x"]);
}

#[tokio::test]
async fn repeated_keys_are_reported() {
    let tool = Tool::start().await;
    let ran = tool.import("t", "--key id", "id,a,b\n1,x,y\n2,x,y\n2,z,\n1,,z\n").succeeded();
    assert!(ran.stdout.contains("WARNING: 2 row(s) repeat the key of an earlier row"), "{ran:?}");
    assert!(ran.stdout.contains("Line 4 is the first, and repeats line 3."), "{ran:?}");
    assert_eq!(tool.contents("t").await, ["1: a=x b=z id=1", "2: a=z b=y id=2"]);
}

#[tokio::test]
async fn a_missing_file_table_or_family_is_named() {
    let tool = Tool::start().await;
    tool.table_of([]).await;
    let import = |arguments| tool.run_with_input(&format!("import {arguments} --key id"), CLEAN);
    import("t absent.csv --family f").failed_with("cannot read absent.csv");
    import("u - --family f").failed_with("table 'u' does not exist; --create makes it");
    import("t - --family h --create").failed_with("no column family 'h'; it has: f, g");
    assert_eq!(tool.rows("t").await, []);
    tool.run("export u --format csv --start b --stop a").failed_with("table 'u' does not exist");

    import("t - --family g --create").succeeded();
    assert_eq!(tool.rows("t").await[1].value("g", "name"), Some(&b"Bo"[..]));
}

#[tokio::test]
async fn jsonl_keeps_every_version_and_byte() {
    let tool = Tool::start().await;
    let versions = Put::new("a\n\"é").cell_at("f", "q", 1, "old").cell_at("f", "q", 2, "");
    let binary = Put::new(b"\xFF\x00").cell_at("g", b"\xFE", (1 << 62) + 1, -1i16);
    tool.table_of([versions, binary]).await;
    let expected = [
        json!({"row": "a\n\"é", "cells": [
            {"family": "f", "qualifier": "q", "timestamp": 2, "value": ""},
            {"family": "f", "qualifier": "q", "timestamp": 1, "value": "old"},
        ]}),
        json!({"row": {"base64": "/wA="}, "cells": [{
            "family": "g", "qualifier": {"base64": "/g=="}, "timestamp": (1u64 << 62) + 1,
            "value": {"base64": "//8="},
        }]}),
    ];
    assert_eq!(json_lines(&tool.run("export t --format jsonl").succeeded().stdout), expected);
}

#[tokio::test]
async fn csv_tells_an_empty_cell_from_a_missing_one() {
    let tool = Tool::start().await;
    tool.table_of([Put::new("a").cell("f", "x", ""), Put::new("b").cell("f", "y", "1")]).await;
    let exported = tool.run("export t --format csv").succeeded().stdout;
    assert_eq!(exported, "row,f:x,f:y\na,\"\",\nb,,1\n");
}

#[tokio::test]
async fn csv_lines_up_sparse_rows_within_the_bounds() {
    let tool = Tool::start().await;
    tool.table_of([
        Put::new("a").cell("g", "x", "1"),
        Put::new("b1").cell_at("f", "z", 1, "old").cell_at("f", "z", 2, "say \"hi\""),
        Put::new("b2").cell("f", "y", "2\n3").cell("g", "x", 10i16 << 8),
        Put::new("c").cell("f", "y", b"\xFF"),
    ])
    .await;
    let export = |bounds| tool.run(&format!("export t --format csv {bounds}")).succeeded().stdout;
    let b_rows = "b1,,\"say \"\"hi\"\"\",\nb2,\"2\n3\",,\\x0A\\x00\n";
    assert_eq!(export(""), format!("row,f:y,f:z,g:x\na,,,1\n{b_rows}c,\\xFF,,\n"));
    assert_eq!(export("--prefix b"), format!("row,f:y,f:z,g:x\n{b_rows}"));
    assert_eq!(export("--start a --stop b1"), "row,g:x\na,1\n");
    assert_eq!(export("--start b3"), "row,f:y\nc,\\xFF\n");
}

#[tokio::test]
async fn csv_holds_no_formula() {
    let tool = Tool::start().await;
    tool.connection.admin().create_table(TableSchema::new("t").family("=f")).await.unwrap();
    let values = [
        ("=1+1", "'=1+1"),
        ("+A1", "'+A1"),
        ("-2+3", "'-2+3"),
        ("-inf", "'-inf"),
        ("@SUM(A1,A2)", "\"'@SUM(A1,A2)\""),
        (" =1", "' =1"),
        ("\t1", "\"'\t1\""),
        ("a;=1", "\"a;=1\""),
        ("-43", "-43"),
        ("-1.5e-3", "-1.5e-3"),
    ];
    let mut expected = String::from("row,'=f:q\n");
    for (index, (value, written)) in values.into_iter().enumerate() {
        let put = Put::new(format!("={index}")).cell("=f", "q", value);
        tool.connection.table("t").put(put).await.unwrap();
        expected += &format!("'={index},{written}\n");
    }
    let ran = tool.run("export t --format csv").succeeded();
    assert_eq!(ran.stdout, expected);
    assert!(ran.stderr.starts_with("18 field(s) would run as formulas"), "{}", ran.stderr);
}

#[tokio::test]
async fn a_wide_row_is_one_line_unless_it_is_too_wide_for_csv() {
    let tool = Tool::start().await;
    let wide = |key, columns| {
        (0..columns).fold(Put::new(key), |put, n| put.cell("f", format!("{n:05}"), n.to_string()))
    };
    tool.table_of([wide("a", 12_000), wide("b", 20_000), wide("c", 1)]).await;

    let rows = json_lines(&tool.run("export t --format jsonl").succeeded().stdout);
    let widths: Vec<_> = rows.iter().map(|row| row["cells"].as_array().unwrap().len()).collect();
    assert_eq!(widths, [12_000, 20_000, 1]);
    let csv = tool.run("export t --format csv --prefix a").succeeded().stdout;
    let values: String = (0..12_000).map(|n| format!(",{n}")).collect();
    assert_eq!(csv.split_once('\n').unwrap().1, format!("a{values}\n"));
    let refused =
        tool.run("export t --format csv").failed_with("too many for CSV; use --format jsonl");
    assert_eq!(refused.stdout, "");
}

/// Far more than a pipe and a fetch hold, so an export that nobody reads waits partway.
fn bulky_rows() -> impl Iterator<Item = Put> {
    (10..50).map(|n| Put::new(n.to_string()).cell("f", "q", "x".repeat(256 << 10)))
}

#[tokio::test]
async fn a_column_that_appears_during_a_csv_export_is_an_error() {
    let tool = Tool::start().await;
    let table = tool.table_of(bulky_rows()).await;
    let mut export = tool.spawn("export t --format csv");
    let mut header = String::new();
    BufReader::new(export.stdout.as_mut().unwrap()).read_line(&mut header).unwrap();
    assert_eq!(header, "row,f:q\n");
    table.put(Put::new("49").cell("g", "late", "1")).await.unwrap();
    Ran::wait_for(export).failed_with("column g:late appeared in row '49'");
}

#[tokio::test]
async fn export_ends_quietly_when_its_reader_leaves() {
    let tool = Tool::start().await;
    tool.table_of(bulky_rows().take(4)).await;
    for format in ["csv", "jsonl"] {
        let mut export = tool.spawn(&format!("export t --format {format}"));
        drop(export.stdout.take());
        assert_eq!(Ran::wait_for(export).succeeded().stderr, "");
    }
}
