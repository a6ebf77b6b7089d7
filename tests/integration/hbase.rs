//! Minke gives the answers that Apache HBase gave, which are kept in `tests/hbase/`.

use std::path::Path;

use tempfile::tempdir;

use crate::shell::{run_with_epoch, transcript};

/// Without padding, and without the wording of an error, as `scripts/check/compare-hbase` compares.
fn normalized(printed: &str) -> Vec<String> {
    let lines = printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    let mut lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    if let Some(error) = lines.iter().position(|line| line.starts_with("ERROR: ")) {
        lines.splice(error.., ["ERROR".to_owned()]);
    }
    lines
}

fn check(name: &str) {
    let dir = tempdir().unwrap();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/hbase").join(name);
    for (script, expected) in transcript(&path) {
        assert_eq!(normalized(&run_with_epoch(&dir, &script)), normalized(&expected), "{script}");
    }
}

#[test]
fn filters() {
    check("filters.txt");
}

#[test]
fn numbers() {
    check("numbers.txt");
}

#[test]
fn writes() {
    check("writes.txt");
}

#[test]
fn edges() {
    check("edges.txt");
}
