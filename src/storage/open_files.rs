//! Which store files this server may still read. On shared storage an open file is not readable
//! once it is deleted, so its deletion waits for the last view that has it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use super::disk::{Disk, DiskExt};

#[derive(Default)]
pub struct OpenFiles(Mutex<State>);

#[derive(Default)]
struct State {
    holders: HashMap<String, usize>,
    /// In no manifest, and not yet deleted.
    doomed: HashSet<String>,
    returns: u64,
}

/// Keeps a file from being deleted.
pub struct Hold {
    files: Arc<OpenFiles>,
    name: String,
}

impl OpenFiles {
    pub fn hold(self: &Arc<Self>, name: &str) -> Hold {
        *self.0.lock().holders.entry(name.into()).or_default() += 1;
        Hold { files: self.clone(), name: name.into() }
    }

    pub fn names(&self) -> Vec<String> {
        self.0.lock().holders.keys().cloned().collect()
    }

    /// Deletes files that no manifest has, each as soon as that harms no reader.
    pub fn retire(&self, disk: &dyn Disk, names: Vec<String>) {
        if !disk.is_shared() {
            disk.discard_all(&names);
        } else if !names.is_empty() {
            self.0.lock().doomed.extend(names);
            self.sweep(disk);
        }
    }

    /// Grows whenever a file may have become garbage that only the master can delete.
    pub fn returns(&self) -> u64 {
        self.0.lock().returns
    }

    pub fn note_return(&self) {
        self.0.lock().returns += 1;
    }

    pub fn has_doomed(&self) -> bool {
        !self.0.lock().doomed.is_empty()
    }

    pub fn sweep(&self, disk: &dyn Disk) {
        let due: Vec<_> = {
            let State { holders, doomed, .. } = &mut *self.0.lock();
            doomed.extract_if(|name| !holders.contains_key(name)).collect()
        };
        if !disk.discard_all(&due) {
            self.0.lock().doomed.extend(due);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let State { holders, returns, .. } = &mut *self.files.0.lock();
        match holders.get_mut(&self.name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => *returns += u64::from(holders.remove(&self.name).is_some()),
        }
    }
}
