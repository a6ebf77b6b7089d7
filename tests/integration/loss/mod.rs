//! What happens to acknowledged writes when files are lost or the disk is full.

mod commands;
mod documents;
mod full_disk;
mod log;

use minke::catalog::verify::Root;
use minke::model::verification::Fault;
use minke::storage::disk::{Disk, SimulatedDisk};
use minke::{Error, Scan, Table};

/// Replaces a file with what `spoil` makes of it. `None` is no file.
pub fn spoil(disk: &SimulatedDisk, name: &str, spoil: impl FnOnce(Vec<u8>) -> Option<Vec<u8>>) {
    let bytes = disk.files().remove(name).unwrap();
    disk.delete(name).unwrap();
    spoil(bytes).into_iter().for_each(|bytes| disk.create(name, bytes).unwrap());
}

/// The number of rows, or the file that keeps them from being read.
pub async fn rows_or_damage(table: &Table) -> Result<usize, String> {
    match table.scan(Scan::new()).collect_rows().await {
        Ok(rows) => Ok(rows.len()),
        Err(Error::Damaged { file, .. }) => Err(file),
        Err(error) => panic!("{error}"),
    }
}

pub fn faults_when_stopped(disk: &SimulatedDisk) -> Vec<Fault> {
    let cancelled = &Default::default();
    let root = Root { disk, log_disk: disk, is_log_in_use: false, only: None, cancelled };
    root.verify().unwrap().faults
}

/// Each damaged file, with the tables that lose rows by it.
pub fn summary(faults: Vec<Fault>) -> Vec<(String, Vec<String>)> {
    let summarize = |Fault { file, holders, .. }| {
        (file, holders.into_iter().filter(|it| !it.keys.is_empty()).map(|it| it.table).collect())
    };
    faults.into_iter().map(summarize).collect()
}
