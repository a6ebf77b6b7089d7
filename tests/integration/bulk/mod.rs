//! `minke import --bulk`, and the requests that it makes.

mod equality;
mod parts;
mod reruns;

use std::io::{Seek, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use minke::storage::disk::{Operation, SimulatedDisk};
use minke::{FamilySchema, KeyRange, Lookup, Row, Scan, Table, TableSchema};

use crate::faults::Gate;
use crate::rig::Rig;
use crate::tool::Ran;

/// The options for what [`lines`] gives.
pub const BULK: &str = "--bulk --columns HBASE_ROW_KEY,g:q,f:q";

pub fn command(address: impl ToString, options: &str, input: &str) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_minke"));
    command.args(["import", "t", "-", "--connect", &address.to_string()]);
    command.args(options.split_whitespace());
    command.stdin(file).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn spawn(rig: &Rig, options: &str, input: &str) -> Child {
    command(rig.server().address(), options, input).spawn().unwrap()
}

fn import(rig: &Rig, options: &str, input: &str) -> Ran {
    Ran::wait_for(spawn(rig, options, input))
}

/// Holds up the manifests that come after a store file, and so not the one that starts a run.
pub fn hold_attaching(disk: &SimulatedDisk) -> Gate {
    let ((gate, state), has_file) = (Gate::new(), AtomicBool::new(false));
    disk.intercept(move |operation, name| {
        let is_new = |extension| operation == Operation::Create && name.ends_with(extension);
        if has_file.fetch_or(is_new("store"), SeqCst) && is_new("manifest") {
            state.pass();
        }
        Ok(())
    });
    gate
}

pub fn schema() -> TableSchema {
    TableSchema::new("t").family(FamilySchema::new("f").versions(3)).family("g")
}

async fn with_table(splits: &[&str]) -> (Rig, Table) {
    let rig = Rig::new().await;
    rig.admin().create_split_table(schema(), splits).await.unwrap();
    let table = rig.table();
    (rig, table)
}

pub fn key(number: usize) -> String {
    format!("{number:05}")
}

/// So many rows, out of order, each with its key as both its values.
pub fn lines(count: usize) -> String {
    let mut keys: Vec<_> = (0..count).map(key).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut keys);
    keys.iter().map(|key| format!("{key},{key},{key}\n")).collect()
}

pub fn report(rows: usize) -> String {
    format!("Loaded {rows} row(s) and {} cell(s) into 't'.\n", 2 * rows)
}

fn key_of(row: &Row) -> String {
    String::from_utf8(row.key().into()).unwrap()
}

/// The keys of those rows, each of which must be whole and have one version.
pub async fn loaded(table: &Table) -> Vec<String> {
    let rows = table.scan(Scan::new().stop("a").all_versions()).collect_rows().await.unwrap();
    for row in &rows {
        let cells: Vec<_> = row.cells().map(|cell| (cell.family, cell.value)).collect();
        assert_eq!(cells, [("f", row.key()), ("g", row.key())]);
    }
    rows.iter().map(key_of).collect()
}

/// The keys of the rows that the index of `f:q` finds.
pub async fn indexed(table: &Table) -> Vec<String> {
    let rows = table.lookup(Lookup::range("f", "q", KeyRange::default())).collect_rows().await;
    rows.unwrap().iter().map(key_of).collect()
}
