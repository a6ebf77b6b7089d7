//! `minke bench`.

use std::process::Command;

use minke::{Delete, Put, TableSchema};
use serde_json::Value;

use crate::tool::Tool;

/// The key of the first row of a load.
const FIRST_KEY: &str = "user6284781860667377211";

impl Tool {
    fn bench(&self, options: &str) -> Vec<Value> {
        let ran = self.run(&format!("bench --format json --connections 4 {options}")).succeeded();
        ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The lengths of the values of each row that the benchmark has inserted.
    async fn value_lengths(&self) -> Vec<Vec<usize>> {
        let rows = self.rows("usertable").await;
        let inserted = rows.iter().filter(|row| row.key().starts_with(b"user"));
        inserted.map(|row| row.cells().map(|cell| cell.value.len()).collect()).collect()
    }
}

fn count(phase: &Value, operation: &str) -> u64 {
    phase["latency_us"][operation]["count"].as_u64().unwrap_or(0)
}

#[tokio::test]
async fn the_default_run_has_the_mixes_of_ycsb() {
    let tool = Tool::start().await;
    let phases = tool.bench("--records 400 --operations 400 --durability sync_wal --in-flight 3");
    let mixes = [
        ("load", "insert", 400..=400, "none"),
        ("a", "read", 170..=230, "update"),
        ("b", "read", 365..=392, "update"),
        ("c", "read", 400..=400, "none"),
        ("f", "read", 170..=230, "read_modify_write"),
        ("d", "read", 360..=398, "insert"),
        ("e", "scan", 360..=398, "insert"),
    ];
    assert_eq!(phases.len(), mixes.len());
    for (phase, (workload, main, expected, other)) in phases.iter().zip(mixes) {
        assert_eq!(phase["workload"], workload);
        assert_eq!([&phase["operations"], &phase["errors"]], [400, 0], "{phase}");
        assert!(expected.contains(&count(phase, main)), "{phase}");
        assert_eq!(count(phase, main) + count(phase, other), 400, "{phase}");
    }
    let inserts: u64 = phases.iter().map(|phase| count(phase, "insert")).sum();
    assert_eq!(tool.value_lengths().await, vec![vec![100; 10]; inserts as usize]);
}

#[tokio::test]
async fn a_load_can_extend_an_earlier_one() {
    let tool = Tool::start().await;
    tool.run("bench --workload load --extend").failed_with("run --workload load first");
    tool.bench("--workload load --records 5 --fields 2 --field-length 7");
    assert_eq!(tool.bench("--workload load --extend --records 20")[0]["operations"], 20);
    assert_eq!(tool.value_lengths().await, [[7, 7]; 25]);
    assert_eq!(tool.bench("--workload c --records 25 --operations 100")[0]["errors"], 0);
    tool.run("bench --workload load --extend --fields 3").failed_with("was loaded with 2");
}

#[tokio::test]
async fn later_runs_use_the_table_as_it_was_loaded() {
    let tool = Tool::start().await;
    tool.run("bench --workload c").failed_with("run --workload load first");
    let load = tool.bench("--workload load --records 25 --batch 10 --fields 2 --field-length 7");
    assert_eq!((load[0]["operations"].as_u64(), count(&load[0], "insert")), (Some(25), 3));
    assert_eq!(tool.value_lengths().await, [[7, 7]; 25]);

    let phases = tool.bench("--workload a,d,c,d --operations 200 --distribution uniform");
    let inserts = count(&phases[1], "insert") + count(&phases[3], "insert");
    assert_eq!(tool.value_lengths().await, vec![[7, 7]; 25 + inserts as usize]);
    assert_eq!(tool.bench("--workload c --seconds 0.05")[0]["errors"], 0);
    tool.run("bench --workload c --records 999").failed_with("--records is 999, but table");
    tool.run("bench --workload a --fields 3").failed_with("was loaded with 2");

    tool.bench("--workload load --records 3 --fields 1");
    assert_eq!(tool.value_lengths().await, [[100]; 3]);
}

#[tokio::test]
async fn a_seed_fixes_what_is_written() {
    let tool = Tool::start().await;
    let mut written = Vec::new();
    for seed in [1, 1, 2] {
        tool.bench(&format!("--workload load --records 20 --seed {seed}"));
        let rows = tool.rows("usertable").await;
        let cells = rows.iter().flat_map(|row| row.cells());
        written.push(cells.flat_map(|cell| cell.value.to_vec()).collect::<Vec<_>>());
    }
    assert!(written[0] == written[1] && written[1] != written[2]);
}

#[tokio::test]
async fn someone_elses_table_is_left_alone() {
    let tool = Tool::start().await;
    tool.connection.admin().create_table(TableSchema::new("mine").family("f")).await.unwrap();
    tool.connection.table("mine").put(Put::new(FIRST_KEY).cell("f", "field0", "x")).await.unwrap();
    let before = tool.rows("mine").await;
    for workload in ["load", "a", "d"] {
        tool.run(&format!("bench --table mine --records 1 --workload {workload}"))
            .failed_with("table 'mine' was not made by `minke bench`");
    }
    assert_eq!(tool.rows("mine").await, before);
}

#[tokio::test]
async fn a_lost_row_or_a_refused_write_fails_the_run() {
    let tool = Tool::start().await;
    tool.bench("--workload load --records 3");
    tool.connection.table("usertable").delete(Delete::row(FIRST_KEY)).await.unwrap();
    for workload in ["c", "e", "f"] {
        let ran = tool.run(&format!("bench --workload {workload} --connections 1 --format json"));
        let ran = ran.failed_with(&format!("workload {workload}: row '{FIRST_KEY}' was written"));
        assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap()["errors"], 1);
    }

    let too_large = "--records 2 --batch 2 --fields 1 --field-length 10500000";
    tool.run(&format!("bench --workload load {too_large}")).failed_with("too large");
    tool.run("bench --workload c").failed_with("did not finish");
}

#[test]
fn a_hosted_server_is_measured_and_reported_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_minke"));
    command.args("bench --workload load,c --records 5 --operations 9 --data".split(' '));
    let output = command.arg(folder.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let (_, reads) = text.split_once("Workload c: ").unwrap();
    let words: Vec<Vec<_>> = reads.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(words[1][3..], ["count", "mean", "p50", "p95", "p99", "p999", "max"]);
    assert_eq!((&words[2][..2], words[2].len()), (&["read", "9"][..], 8));
}
