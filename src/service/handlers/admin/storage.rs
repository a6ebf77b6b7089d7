//! Requests about stored files, for backups, restores, verification and repair. Any node can answer
//! them from the storage root.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::Serialize;

use crate::actors::off_thread;
use crate::catalog::table_upload::RestoreFolder;
use crate::catalog::verify::Root;
use crate::catalog::{Catalog, modules};
use crate::model::ids::RegionId;
use crate::model::{Error, Result};
use crate::rpc::message::{Response, StorageRequest};
use crate::storage::disk::{Disk, DiskExt, format};
use crate::storage::manifest::Listing;
use crate::storage::{Engine, file, repair};

/// Sets its flag when dropped, which ends the work of a request that nobody waits for any more.
struct Cancellation(Arc<AtomicBool>);

impl Drop for Cancellation {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub struct StorageHandler {
    engine: Engine,
}

impl StorageHandler {
    pub fn new(engine: Engine) -> Self {
        Self { engine }
    }

    pub async fn handle(&self, catalog: Arc<Catalog>, request: StorageRequest) -> Result<Response> {
        let (engine, cancelled) = (self.engine.clone(), Arc::<AtomicBool>::default());
        let _cancellation = Cancellation(cancelled.clone());
        off_thread(move || answer(&engine, &catalog, request, &cancelled)).await
    }
}

fn answer(
    engine: &Engine,
    catalog: &Catalog,
    request: StorageRequest,
    cancelled: &AtomicBool,
) -> Result<Response> {
    let disk = &*engine.disk;
    Ok(match request {
        StorageRequest::PinnedCatalog(pin) => json(&catalog.as_pinned(pin)?),
        StorageRequest::PinnedManifest { pin, region } => {
            let mut listing = pinned_listing(disk, catalog, pin, region)?;
            for info in listing.files_mut().filter(|info| info.digest.is_none()) {
                let damaged =
                    |it: file::Flaw| format::damaged(&disk.describe(&info.name), it.detail);
                info.digest = Some(file::check(disk, &info.name, info)?.map_err(damaged)?);
            }
            json(&listing)
        }
        StorageRequest::PinnedFile { pin, region, file, part } => {
            if !pinned_listing(disk, catalog, pin, region)?.files().any(|it| it.1.name == file) {
                return Err(not_pinned("file"));
            }
            let read = disk.open(&file).and_then(|opened| file::part(&*opened, part));
            Response::Stored(read.map_err(|error| disk.read_failure(&file, &error))?.into())
        }
        StorageRequest::PinnedModule { pin, module } => {
            if !catalog.pinned_contents(pin)?.modules.contains(&module) {
                return Err(not_pinned("module"));
            }
            Response::Stored(modules::read(disk, module)?.into())
        }
        StorageRequest::Verify(only) => {
            let (log_disk, only) = (&*engine.log_disk, only.as_deref());
            let root = Root { disk, log_disk, is_log_in_use: true, only, cancelled };
            Response::Verified(root.verify()?)
        }
        StorageRequest::Stage { file, part, bytes } => {
            repair::stage(disk, &file, part, bytes.into()).map(|()| Response::Done)?
        }
        StorageRequest::RestorePart { pin, file, part, bytes } => {
            let folder = RestoreFolder::of(catalog, pin)?;
            folder.add_part(disk, file, part, bytes.into()).map(|()| Response::Done)?
        }
        StorageRequest::RestoreFile { pin, file, parts, digest } => {
            let folder = RestoreFolder::of(catalog, pin)?;
            folder.join(disk, file, parts, digest).map(|()| Response::Done)?
        }
        _ => return Err(Error::Invalid("the request is for the master".into())),
    })
}

fn pinned_listing(disk: &dyn Disk, catalog: &Catalog, pin: u64, id: RegionId) -> Result<Listing> {
    let table =
        catalog.pinned_contents(pin)?.regions.get(&id).ok_or_else(|| not_pinned("region"))?;
    Ok(Listing::read(disk, id)?.of_table(table))
}

fn not_pinned(what: &str) -> Error {
    Error::Invalid(format!("the backup has no such {what}"))
}

fn json(value: &impl Serialize) -> Response {
    Response::Stored(serde_json::to_vec(value).expect("plain data is JSON").into())
}
