//! What `minke serve` writes to standard error.

use std::fs::{self, File};
use std::path::PathBuf;

use minke::{Error, Get, Lookup, TableSchema};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::Scrape;
use crate::process::{Process, serve};
use crate::rig::{eventually, noise, put};

const ALL_AS_JSON: &str = "format = 'json'\nslow_request = '1ns'";

fn start(home: &TempDir, logging: &str) -> Process {
    let config = home.path().join("minke.toml");
    fs::write(&config, format!("[logging]\n{logging}")).unwrap();
    let log = File::create(home.path().join("log")).unwrap();
    Process::spawn(serve(&home.path().join("data")).arg("--config").arg(config).stderr(log))
}

fn log(home: &TempDir) -> String {
    fs::read_to_string(home.path().join("log")).unwrap()
}

fn events(home: &TempDir, message: &str) -> Vec<Value> {
    let log = log(home);
    let events = log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line));
    events.filter(|event| event["message"] == message).collect()
}

#[tokio::test]
async fn a_slow_request_names_its_client_table_and_row_and_no_value() {
    let home = TempDir::new().unwrap();
    let server = start(&home, ALL_AS_JSON);
    let connection = server.connect().await;
    connection.admin().create_table(TableSchema::new("t").family("f")).await.unwrap();
    connection.table("t").put(put(b"a\n\"\xFF", "secret")).await.unwrap();
    let slow = events(&home, "slow request");
    let operations: Vec<_> = slow.iter().map(|event| &event["operation"]).collect();
    assert_eq!(operations, ["admin", "locate", "put"]);
    assert!(slow.iter().all(|event| event["table"] == "t" && event["level"] == "WARN"));
    assert_eq!(slow[2]["row"], r#"a\x0A"\xFF"#);
    assert!(slow[2]["client"].as_str().unwrap().starts_with("127.0.0.1:"));
    assert!(slow[2]["seconds"].is_f64() && slow[2]["region"].is_u64());

    // The keys of an index hold values.
    connection.admin().create_index("t", "f", "q").await.unwrap();
    let is_of_index = |it: &Value| it["operation"] == "scan" && it["table"] != "t";
    let of_index = || events(&home, "slow request").into_iter().filter(is_of_index).count();
    let earlier = of_index();
    let lookup = Lookup::value("f", "q", "secret");
    connection.table("t").lookup(lookup).collect_rows().await.unwrap();
    assert!(of_index() > earlier);
    assert!(!log(&home).contains("secret"));
}

/// The lines with this message that were written, and those that were reported as suppressed.
fn written_and_suppressed(home: &TempDir, message: &str) -> (u64, u64) {
    let reports = events(home, "log lines were suppressed");
    let counts = reports.iter().filter(|it| it["like"] == message).map(|it| &it["count"]);
    (events(home, message).len() as u64, counts.map(|it| it.as_u64().unwrap()).sum())
}

#[tokio::test]
async fn repeated_lines_are_bounded_and_the_rest_are_counted() {
    const ASKED: u64 = 500;
    let home = TempDir::new().unwrap();
    let mut server = start(&home, ALL_AS_JSON);
    let admin = server.connect().await.admin();
    let flood = async || {
        for _ in 0..ASKED {
            admin.list_namespaces().await.unwrap();
        }
    };
    let lines = || written_and_suppressed(&home, "slow request");
    flood().await;
    eventually("all are accounted for", async || lines().0 + lines().1 == ASKED).await;
    let (scrape, (written, suppressed)) = (Scrape::at(&server.http), lines());
    assert!(written < ASKED / 2, "{written}");
    assert_eq!(scrape.get("slow_requests_total"), ASKED as f64);
    assert_eq!(scrape.get("suppressed_log_lines_total"), suppressed as f64);

    // What has not been reported yet is reported at the exit.
    flood().await;
    kill_process(Pid::from_child(&server.child), Signal::TERM).unwrap();
    server.child.wait().unwrap();
    assert_eq!(lines().0 + lines().1, 2 * ASKED);
}

#[tokio::test]
async fn the_audit_log_loses_no_line_at_any_rate_or_level() {
    let home = TempDir::new().unwrap();
    let server = start(&home, "level = 'error'\n[[coprocessors.master]]\nname = 'audit'");
    let admin = server.connect().await.admin();
    for value in 0..100 {
        admin.alter_namespace("default", &[("key", Some(&value.to_string()))]).await.unwrap();
    }
    assert_eq!(log(&home).matches("audit: alter namespace").count(), 100);
}

#[tokio::test]
async fn the_level_and_the_threshold_decide_what_is_written() {
    for (logging, is_serving, is_slow) in [
        ("slow_request = '1h'", true, false),
        ("slow_request = '0s'", true, false),
        ("slow_request = '1ns'\nlevel = 'warn'", false, true),
        ("slow_request = '1ns'\nlevel = 'error'", false, false),
    ] {
        let home = TempDir::new().unwrap();
        let server = start(&home, logging);
        server.connect().await.admin().status().await.unwrap();
        let written = ["INFO serving", "WARN slow request operation=\"admin\""];
        assert_eq!(written.map(|it| log(&home).contains(it)), [is_serving, is_slow], "{logging}");
    }
}

fn store_file(home: &TempDir) -> PathBuf {
    let entries = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let mut files = entries(home.path().join("data/regions")).flat_map(entries);
    files.find(|path| path.extension().is_some_and(|it| it == "store")).unwrap()
}

#[tokio::test]
async fn damage_is_counted_and_named_whoever_meets_it() {
    let home = TempDir::new().unwrap();
    let server = start(&home, "");
    let connection = server.connect().await;
    connection.admin().create_table(TableSchema::new("t").family("f")).await.unwrap();
    connection.table("t").put(put("r", noise(0, 1000))).await.unwrap();
    connection.admin().flush("t").await.unwrap();
    assert_eq!(Scrape::at(&server.http).get("damaged_files"), 0.0);
    drop(server);
    let file = store_file(&home);
    let mut bytes = fs::read(&file).unwrap();
    bytes[100] ^= 1;

    for meeting in ["read", "compaction", "opening"] {
        fs::write(&file, if meeting == "opening" { &bytes[1..] } else { &bytes }).unwrap();
        let server = start(&home, "format = 'json'");
        let connection = server.connect().await;
        for _ in 0..2 {
            let failed = match meeting {
                "read" => connection.table("t").get(Get::new("r")).await.map(drop),
                "compaction" => connection.admin().major_compact("t").await,
                _ => continue,
            };
            assert!(matches!(failed, Err(Error::Damaged { .. })), "{failed:?}");
        }
        let (scrape, lines) = (Scrape::at(&server.http), events(&home, "a file is damaged"));
        assert_eq!((scrape.get("damaged_files"), lines.len()), (1.0, 1), "{meeting}");
        assert_eq!(lines[0]["file"], file.to_str().unwrap());
        let (series, count) = match meeting {
            "read" => ("damage_errors_total", 2.0),
            "compaction" => ("compaction_failures_total", 2.0),
            _ => ("damage_errors_total", 1.0),
        };
        assert_eq!(scrape.get(series), count, "{meeting}");
    }
}
