//! Coprocessors that are WebAssembly modules, here in text form.

mod environment;
mod examples;
mod hooks;
mod isolation;
mod loading;
pub mod wat;

use std::fmt::Debug;
use std::io::Write;

use minke::{
    ConfiguredCoprocessor, Connection, CoprocessorSpec, Error, Get, Put, Scan, Table, TableChange,
    TableSchema,
};
use tempfile::NamedTempFile;

use crate::rig::{Rig, eventually};

const SUFFIX: &str = include_str!("../../modules/suffix.wat");

fn spec(code: impl Into<Vec<u8>>) -> CoprocessorSpec {
    CoprocessorSpec::module("m", code.into())
}

async fn create(rig: &Rig, name: &str) -> Table {
    rig.admin().create_table(TableSchema::new(name).family("f")).await.unwrap();
    rig.connection.table(name)
}

async fn attach(rig: &Rig, spec: CoprocessorSpec) -> minke::Result<()> {
    rig.admin().alter_table("t", [TableChange::AddCoprocessor(spec)]).await
}

async fn detach(rig: &Rig) {
    rig.admin().alter_table("t", [TableChange::DropCoprocessor("m".into())]).await.unwrap();
}

/// The tables `seen` and `t`, which has a module named `m`.
async fn rig_with(code: impl Into<Vec<u8>>) -> (Rig, Table) {
    let rig = Rig::new().await;
    create(&rig, "seen").await;
    let schema = TableSchema::new("t").family("f").coprocessor(spec(code));
    rig.admin().create_table(schema).await.unwrap();
    let table = rig.table();
    (rig, table)
}

/// An entry for a list of the config file, which is good while the file is kept.
pub fn configured(code: &impl AsRef<[u8]>) -> (ConfiguredCoprocessor, NamedTempFile) {
    let (mut entry, mut file) = (ConfiguredCoprocessor::named("m"), NamedTempFile::new().unwrap());
    file.write_all(code.as_ref()).unwrap();
    entry.path = Some(file.path().into());
    (entry, file)
}

/// Sets `f:q` as [`wat::row`] has it.
fn put_at_7(row: &str, value: &str) -> Put {
    Put::new(row).cell_at("f", "q", 7, value)
}

/// The input of a hook of [`wat::recording`], once it has run.
pub async fn seen(connection: &Connection, hook: &str) -> Vec<u8> {
    let read = async || connection.table("seen").get(Get::new(hook)).await.unwrap();
    eventually(&format!("{hook} ran"), async || read().await.is_some()).await;
    read().await.unwrap().value("f", "q").unwrap().into()
}

/// The parts of the answer of `m`, joined.
async fn call(table: &Table, method: &str) -> minke::Result<Vec<u8>> {
    Ok(table.call("m", method, "", Scan::new()).await?.concat())
}

#[track_caller]
pub fn assert_fails(result: minke::Result<impl Debug>, wanted: &str) {
    match result {
        Err(Error::Coprocessor { name, cause }) if name == "m" && cause.contains(wanted) => {}
        other => panic!("wanted a failure of 'm' with: {wanted}\ngot: {other:?}"),
    }
}
