//! Files that are appended to under a lease, as in HDFS.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;

use super::{Content, Operation, Shared, SimulatedDisk};
use crate::storage::disk::Disk;
use crate::storage::disk::append::{AppendFile, Appendable, CHUNK, Health};

/// The bytes of a file that is open. Until it is closed, an ordinary read finds only its head.
pub(super) struct Replica {
    bytes: Vec<u8>,
    synced: usize,
    takes_appends: bool,
}

impl SimulatedDisk {
    /// A cluster's root whose files can be appended to.
    pub fn with_appends() -> Self {
        Self(Arc::new(Shared { is_shared: true, has_appends: true, ..Shared::default() }))
    }

    /// Such a root that begins with these files, all closed.
    pub fn with_appends_and(files: BTreeMap<String, Vec<u8>>) -> Self {
        let state = Self::from_files(files).0.state.clone();
        Self(Arc::new(Shared { state, is_shared: true, has_appends: true, ..Shared::default() }))
    }

    /// Breaks every open file, and takes a random part of what it has not synced.
    pub fn cut_power_to_open_files(&self, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        for replica in self.0.state.lock().open.values() {
            let Replica { bytes, synced, takes_appends } = &mut *replica.lock();
            *synced = random.usize(*synced / CHUNK..=bytes.len() / CHUNK) * CHUNK;
            bytes.truncate(*synced);
            *takes_appends = false;
        }
    }

    fn close_file(&self, name: &str) -> io::Result<()> {
        let mut state = self.powered()?;
        let replica = state.open.remove(name);
        let file = state.files.get_mut(name).ok_or(ErrorKind::NotFound)?;
        if let Some(replica) = replica {
            replica.lock().takes_appends = false;
            *file = Content::synced(replica.lock().bytes.clone());
        }
        Ok(())
    }
}

impl Appendable for SimulatedDisk {
    fn create_open(
        &self,
        name: &str,
        head: Vec<u8>,
    ) -> BoxFuture<'static, io::Result<Box<dyn AppendFile>>> {
        let replica = Replica { synced: head.len(), bytes: head.clone(), takes_appends: true };
        let replica = Arc::new(Mutex::new(replica));
        // The file must never seem to be closed.
        self.0.state.lock().open.entry(name.into()).or_insert_with(|| replica.clone());
        let file = OpenFile { disk: self.clone(), name: name.into(), replica };
        ready(self.create(name, head).map(|()| Box::new(file) as _)).boxed()
    }

    fn recover_lease(&self, name: &str) -> io::Result<bool> {
        self.run_hook(Operation::RecoverLease, name)?;
        self.close_file(name).map(|()| true)
    }

    fn is_closed(&self, name: &str) -> io::Result<bool> {
        self.open(name)?;
        Ok(!self.powered()?.open.contains_key(name))
    }

    fn read_start(&self, name: &str, len: u64) -> io::Result<Vec<u8>> {
        let replica = self.powered()?.open.get(name).cloned();
        let stored = self.get(name)?;
        let mut bytes = replica.map_or(stored, |replica| replica.lock().bytes.clone());
        bytes.truncate(len as usize);
        Ok(bytes)
    }
}

/// As in HDFS, appends go on succeeding when the file is deleted.
struct OpenFile {
    disk: SimulatedDisk,
    name: String,
    replica: Arc<Mutex<Replica>>,
}

impl OpenFile {
    /// An error from the hook of `Write` tears the append, and one from that of `Sync` leaves it whole.
    fn write(&self, bytes: &[u8], must_sync: bool) -> io::Result<()> {
        let written = self.disk.run_hook(Operation::Write, &self.name);
        let synced =
            if must_sync { self.disk.run_hook(Operation::Sync, &self.name) } else { Ok(()) };
        self.disk.powered()?.make_room(bytes.len())?;
        let replica = &mut *self.replica.lock();
        if !replica.takes_appends {
            return Err(io::Error::other("the file is broken or closed"));
        }
        let len = if written.is_ok() { bytes.len() } else { bytes.len() / 2 / CHUNK * CHUNK };
        replica.bytes.extend(&bytes[..len]);
        written.and(synced)?;
        if must_sync {
            replica.synced = replica.bytes.len();
        }
        Ok(())
    }
}

impl AppendFile for OpenFile {
    fn append(&mut self, bytes: Vec<u8>, must_sync: bool) -> BoxFuture<'static, io::Result<()>> {
        assert!(bytes.len().is_multiple_of(CHUNK), "an append fills whole chunks");
        let written = self.write(&bytes, must_sync);
        self.replica.lock().takes_appends &= written.is_ok();
        ready(written).boxed()
    }

    fn health(&self) -> Health {
        if self.replica.lock().takes_appends { Health::Sound } else { Health::Broken }
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, io::Result<()>> {
        let may_close = self.disk.run_hook(Operation::Close, &self.name);
        ready(may_close.and_then(|()| self.disk.close_file(&self.name))).boxed()
    }
}
