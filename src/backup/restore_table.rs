//! Restores one table of a backup into a running database, by way of its protocol.

use std::collections::BTreeMap;

use super::copy::{Progress, counted, for_each_file};
use super::record::{Record, file_object};
use super::{Archive, Source};
use crate::catalog::table_upload::TableImage;
use crate::model::{CoprocessorSpec, Error, Module, Result};
use crate::rpc::message::{PIN_LEASE, StorageRequest, TableRestore};
use crate::runtime::{random, time};
use crate::storage::disk::{DiskExt, format};
use crate::storage::file::{self, Digest, FileInfo};

pub struct TableToRestore<'a> {
    /// The number of the backup.
    pub backup: u64,
    /// The table's name in the backup, and the name that it gets.
    pub table: &'a str,
    pub new_name: &'a str,
    /// Whether it may replace a table that has the new name.
    pub replace: bool,
}

pub fn restore_table(
    archive: &Archive,
    choice: &TableToRestore,
    database: &Source,
    progress: Progress,
) -> Result<Record> {
    let record = archive.record(choice.backup)?;
    let image = image_of(&record, choice)?;
    // Observers of the master see the pin's id in JSON, whose readers may round a larger number.
    let pin = random::rng().u64(..1 << 53);
    let (table, replace) = (choice.new_name.to_owned(), choice.replace);
    database.ask(StorageRequest::BeginRestore(TableRestore {
        pin,
        table: table.clone(),
        replace,
        coprocessors: with_code(archive, &record, &image.snapshot.spec().coprocessors)?,
        image: serde_json::to_vec(&image).expect("plain data is JSON").into(),
    }))?;

    let admin = database.admin.clone();
    #[expect(clippy::disallowed_methods, reason = "a restore is a tool, which no simulation runs")]
    let renewing = database.runtime.spawn(async move {
        loop {
            time::sleep(PIN_LEASE / 15).await;
            // A pin that has ended is noticed by the next request that needs it.
            let _ = admin.storage(StorageRequest::RenewPin(pin)).await;
        }
    });
    let restored = send_files(archive, &image, pin, database, progress)
        .and_then(|()| database.ask(StorageRequest::FinishRestore { pin, table, replace }));
    renewing.abort();
    restored.map(|_| record).inspect_err(|_| database.unpin(pin))
}

/// Replaces the id of each stored module with its code, which the running database may lack.
fn with_code(
    archive: &Archive,
    record: &Record,
    specs: &[CoprocessorSpec],
) -> Result<Vec<CoprocessorSpec>> {
    let mut specs = specs.to_vec();
    for spec in &mut specs {
        if let Some(Module::Stored(id)) = spec.module {
            let lacking = || Error::Invalid(format!("the backup lacks module {id}"));
            let code = archive.module(id, record.modules.get(&id).ok_or_else(lacking)?)?;
            spec.module = Some(Module::Code(code.into()));
        }
    }
    Ok(specs)
}

fn send_files(
    archive: &Archive,
    image: &TableImage,
    pin: u64,
    database: &Source,
    progress: Progress,
) -> Result<()> {
    let listed = |(file, info)| Ok((file_object(info)?, (file, info)));
    let files = (0..).zip(image.files()).map(listed).collect::<Result<_>>()?;
    for_each_file(files, progress, |object, file, info: &FileInfo, advance| {
        let failure = |error| archive.disk.read_failure(object, &error);
        let stored = archive.disk.open(object).map_err(failure)?;
        let (mut digest, mut parts) = (Digest::default(), 0);
        for bytes in counted(file::parts(&*stored).map(|it| it.map_err(failure)), advance) {
            let bytes = bytes?;
            digest.add(&bytes);
            let (part, bytes) = (parts, bytes.into());
            database.ask(StorageRequest::RestorePart { pin, file, part, bytes })?;
            parts += 1;
        }
        // The server checks the digest too, but its error would not name the file in the archive.
        let digest = Some(digest.finish()).filter(|it| info.digest.as_ref() == Some(it));
        let damaged = || format::damaged(&archive.disk.describe(object), "it fails its checksum");
        let digest = digest.ok_or_else(damaged)?;
        database.ask(StorageRequest::RestoreFile { pin, file, parts, digest }).map(drop)
    })
}

fn image_of(
    record: &Record,
    TableToRestore { backup, table, .. }: &TableToRestore,
) -> Result<TableImage> {
    let snapshot = record.catalog.as_snapshot(table).map_err(|error| match error {
        Error::TableNotFound(name) => {
            Error::Invalid(format!("backup {backup} has no table '{name}'"))
        }
        error => error,
    })?;
    let mut manifests = BTreeMap::new();
    for region in snapshot.tables.iter().flat_map(|table| table.entries()) {
        manifests.insert(region.id, record.listing(region.id)?.clone());
    }
    Ok(TableImage { snapshot, manifests })
}
