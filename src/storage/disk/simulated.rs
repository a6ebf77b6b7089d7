//! A root in memory that forgets what was not synced, fills up and fails on request.

mod appends;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};

use super::append::Appendable;
use super::{Disk, LogFile, ReadAt, RootSettings, Upload};
use crate::meters::s3::Bill;

const SECTOR: usize = 512;

/// A call that a test can make fail, block or panic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Create,
    /// Just after a create has taken effect, which an error here does not undo.
    Created,
    Delete,
    /// With the name of the folder.
    List,
    Rename,
    Read,
    /// A read that must not wait. An error here says that it would.
    TryRead,
    Write,
    Sync,
    /// The closing of a file that has been appended to, by its writer.
    Close,
    RecoverLease,
}

type Hook = dyn Fn(Operation, &str) -> io::Result<()> + Send + Sync;

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Arc<Mutex<State>>,
    is_shared: bool,
    has_appends: bool,
    bill: Option<Arc<Bill>>,
    hook: RwLock<Option<Arc<Hook>>>,
    off: AtomicBool,
}

#[derive(Default)]
struct State {
    files: BTreeMap<String, Arc<Mutex<Content>>>,
    /// Deleted, but not durably.
    deleted: BTreeMap<String, Vec<u8>>,
    /// The files that are being appended to.
    open: BTreeMap<String, Arc<Mutex<appends::Replica>>>,
    capacity: Option<usize>,
}

#[derive(Clone, Default)]
struct Content {
    /// What reads see.
    cached: Vec<u8>,
    /// What a power cut leaves for certain.
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
}

impl Content {
    fn synced(bytes: Vec<u8>) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { cached: bytes.clone(), durable: bytes, ..Self::default() }))
    }

    fn write_back(&mut self, mut chosen: impl FnMut() -> bool) {
        for sector in std::mem::take(&mut self.dirty_sectors).into_iter().filter(|_| chosen()) {
            let range = sector * SECTOR..self.cached.len().min((sector + 1) * SECTOR);
            self.durable.resize(self.durable.len().max(range.end), 0);
            self.durable[range.clone()].copy_from_slice(&self.cached[range]);
        }
    }
}

impl State {
    fn make_room(&self, bytes: usize) -> io::Result<()> {
        let used = || self.files.values().map(|file| file.lock().cached.len()).sum::<usize>();
        match self.capacity {
            Some(capacity) if bytes > 0 && used() + bytes > capacity => {
                Err(io::Error::new(io::ErrorKind::StorageFull, "No space left on device"))
            }
            _ => Ok(()),
        }
    }

    fn sync_folder_of(&mut self, name: &str) {
        let folder = |name: &str| name.rsplit_once('/').map(|(folder, _)| folder.to_owned());
        self.deleted.retain(|deleted, _| folder(deleted) != folder(name));
    }
}

impl SimulatedDisk {
    /// Calls `hook` with the name of the file before each operation. Its error fails the call.
    pub fn intercept(
        &self,
        hook: impl Fn(Operation, &str) -> io::Result<()> + Send + Sync + 'static,
    ) {
        *self.0.hook.write() = Some(Arc::new(hook));
    }

    /// The same files as one node of a cluster has them: with a hook and a switch of its own.
    pub fn share(&self) -> Self {
        let (state, has_appends) = (self.0.state.clone(), self.0.has_appends);
        Self(Arc::new(Shared { state, is_shared: true, has_appends, ..Shared::default() }))
    }

    /// As [`Self::share`], for a root that has prices. No call adds to its bill.
    pub fn share_billed(&self, bill: Bill) -> Self {
        let (state, bill) = (self.0.state.clone(), Some(Arc::new(bill)));
        Self(Arc::new(Shared { state, is_shared: true, bill, ..Shared::default() }))
    }

    /// While it is off, every call fails.
    pub fn switch(&self, is_on: bool) {
        self.0.off.store(!is_on, Ordering::SeqCst);
    }

    pub fn stop_intercepting(&self) {
        *self.0.hook.write() = None;
    }

    /// Limits the bytes that all files hold together.
    pub fn set_capacity(&self, capacity: Option<usize>) {
        self.0.state.lock().capacity = capacity;
    }

    /// Turns this disk off, and gives what a new start finds: everything synced, and a random
    /// share of the rest.
    pub fn cut_power(&self, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let share = [0.0, 0.5, 0.9][random.usize(..3)];
        let survivor = self.kill_process();
        let mut state = survivor.0.state.lock();
        for file in state.files.values_mut() {
            let mut content = file.lock().clone();
            content.write_back(|| random.f64() < share);
            *file = Content::synced(content.durable);
        }
        for (name, bytes) in std::mem::take(&mut state.deleted) {
            if random.bool() {
                state.files.entry(name).or_insert_with(|| Content::synced(bytes));
            }
        }
        drop(state);
        survivor
    }

    /// Cuts off whoever uses this disk, and gives it as a new process finds it: with every write,
    /// synced or not.
    pub fn kill_process(&self) -> Self {
        let state = self.0.state.lock();
        self.0.off.store(true, Ordering::SeqCst);
        let copy = |(name, file): (&String, &Arc<Mutex<Content>>)| {
            (name.clone(), Arc::new(Mutex::new(file.lock().clone())))
        };
        let files = state.files.iter().map(copy).collect();
        let (deleted, capacity) = (state.deleted.clone(), state.capacity);
        let state = State { files, deleted, capacity, ..State::default() };
        Self(Arc::new(Shared { state: Arc::new(state.into()), ..Shared::default() }))
    }

    /// Every file and its bytes.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.0.state.lock();
        state.files.iter().map(|(name, file)| (name.clone(), file.lock().cached.clone())).collect()
    }

    pub fn from_files(files: BTreeMap<String, Vec<u8>>) -> Self {
        let disk = Self::default();
        disk.0.state.lock().files =
            files.into_iter().map(|(name, bytes)| (name, Content::synced(bytes))).collect();
        disk
    }

    fn run_hook(&self, operation: Operation, name: &str) -> io::Result<()> {
        let hook = self.0.hook.read().clone();
        hook.map_or(Ok(()), |hook| hook(operation, name))
    }

    fn powered(&self) -> io::Result<parking_lot::MutexGuard<'_, State>> {
        let state = self.0.state.lock();
        match self.0.off.load(Ordering::SeqCst) {
            true => Err(io::Error::other("the disk is off")),
            false => Ok(state),
        }
    }

    fn handle(&self, name: &str, content: Arc<Mutex<Content>>) -> Handle {
        Handle { disk: self.clone(), name: name.into(), content }
    }
}

impl Disk for SimulatedDisk {
    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.run_hook(Operation::Create, name)?;
        let mut state = self.powered()?;
        if state.files.contains_key(name) {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        state.make_room(bytes.len())?;
        state.files.insert(name.into(), Content::synced(bytes));
        state.sync_folder_of(name);
        drop(state);
        self.run_hook(Operation::Created, name)
    }

    fn upload(&self, name: &str) -> io::Result<Box<dyn Upload>> {
        Ok(Box::new(self.handle(name, Arc::default())))
    }

    fn open(&self, name: &str) -> io::Result<Arc<dyn ReadAt>> {
        let content = self.powered()?.files.get(name).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok(Arc::new(self.handle(name, content)))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.run_hook(Operation::List, folder)?;
        let prefix = format!("{folder}/");
        Ok(self.powered()?.files.keys().filter(|name| name.starts_with(&prefix)).cloned().collect())
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        self.run_hook(Operation::Delete, name)?;
        let mut state = self.powered()?;
        let content = state.files.remove(name).ok_or(io::ErrorKind::NotFound)?;
        state.open.remove(name);
        // No power cut undoes a deletion on shared storage.
        if !self.0.is_shared {
            state.deleted.insert(name.into(), content.lock().durable.clone());
        }
        Ok(())
    }

    fn open_log(&self, name: &str) -> io::Result<Box<dyn LogFile>> {
        let content = self.powered()?.files.entry(name.into()).or_default().clone();
        Ok(Box::new(self.handle(name, content)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.run_hook(Operation::Rename, from)?;
        let mut state = self.powered()?;
        let content = state.files.remove(from).ok_or(io::ErrorKind::NotFound)?;
        state.files.insert(to.into(), content);
        state.sync_folder_of(to);
        Ok(())
    }

    fn appendable(&self) -> Option<Arc<dyn Appendable>> {
        self.0.has_appends.then(|| Arc::new(self.clone()) as _)
    }

    fn bill(&self) -> Option<Arc<Bill>> {
        self.0.bill.clone()
    }

    fn describe(&self, name: &str) -> String {
        name.into()
    }

    fn settings(&self) -> &'static RootSettings {
        if self.0.is_shared { &RootSettings::SHARED } else { &RootSettings::LOCAL }
    }
}

struct Handle {
    disk: SimulatedDisk,
    name: String,
    content: Arc<Mutex<Content>>,
}

impl Handle {
    fn copy_out(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if !self.disk.settings().reads_deleted_files
            && !self.disk.powered()?.files.contains_key(&self.name)
        {
            return Err(io::ErrorKind::NotFound.into());
        }
        let content = self.content.lock();
        let bytes = content.cached.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }
}

impl Upload for Handle {
    fn write(&mut self, part: Vec<u8>) -> io::Result<()> {
        self.content.lock().cached.extend(part);
        Ok(())
    }

    fn finish(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.content.lock().cached);
        self.disk.create(&self.name, bytes)
    }
}

impl ReadAt for Handle {
    fn size(&self) -> u64 {
        self.content.lock().cached.len() as u64
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.disk.run_hook(Operation::Read, &self.name)?;
        self.copy_out(buffer, offset)
    }

    fn try_read_at(&self, buffer: &mut [u8], offset: u64) -> bool {
        self.disk.run_hook(Operation::TryRead, &self.name).is_ok()
            && self.copy_out(buffer, offset).is_ok()
    }
}

impl LogFile for Handle {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.disk.run_hook(Operation::Write, &self.name)?;
        let state = self.disk.powered()?;
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        let len = self.content.lock().cached.len();
        state.make_room(end.saturating_sub(len))?;
        let mut content = self.content.lock();
        content.cached.resize(len.max(end), 0);
        content.cached[start..end].copy_from_slice(bytes);
        content.dirty_sectors.extend(start / SECTOR..end.div_ceil(SECTOR));
        Ok(())
    }

    /// As on Linux, a failed sync leaves the pages readable and clean, but never writes them.
    fn sync(&mut self) -> io::Result<()> {
        let result = self.disk.run_hook(Operation::Sync, &self.name);
        let _state = self.disk.powered()?;
        self.content.lock().write_back(|| result.is_ok());
        result
    }
}
