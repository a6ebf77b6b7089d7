//! Which store files this server may still read. On shared storage an open file is not readable
//! once it is deleted, so its deletion waits for the last view that has it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::storage::disk::{Disk, DiskExt};

pub struct OpenFiles {
    /// A local file stays readable once it is deleted, so its holders are not listed.
    lists_holders: bool,
    state: Mutex<State>,
}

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
    name: Option<Box<str>>,
}

impl OpenFiles {
    pub fn on(disk: &dyn Disk) -> Arc<Self> {
        Arc::new(Self {
            lists_holders: !disk.settings().reads_deleted_files,
            state: Mutex::default(),
        })
    }

    pub fn hold(self: &Arc<Self>, name: &str) -> Hold {
        if self.lists_holders {
            *self.state.lock().holders.entry(name.into()).or_default() += 1;
        }
        Hold { files: self.clone(), name: self.lists_holders.then(|| name.into()) }
    }

    pub fn names(&self) -> Vec<String> {
        self.state.lock().holders.keys().cloned().collect()
    }

    /// Deletes files that no manifest has, each as soon as that harms no reader.
    pub fn retire(&self, disk: &dyn Disk, names: Vec<String>) {
        if !self.lists_holders {
            disk.discard_all(&names);
        } else if !names.is_empty() {
            self.state.lock().doomed.extend(names);
            self.sweep(disk);
        }
    }

    /// Grows whenever a file may have become garbage that only the master can delete.
    pub fn returns(&self) -> u64 {
        self.state.lock().returns
    }

    pub fn note_return(&self) {
        self.state.lock().returns += 1;
    }

    pub fn has_doomed(&self) -> bool {
        !self.state.lock().doomed.is_empty()
    }

    pub fn sweep(&self, disk: &dyn Disk) {
        let due: Vec<_> = {
            let State { holders, doomed, .. } = &mut *self.state.lock();
            doomed.extract_if(|name| !holders.contains_key(name)).collect()
        };
        if !disk.discard_all(&due) {
            self.state.lock().doomed.extend(due);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let State { holders, returns, .. } = &mut *self.files.state.lock();
        let Some(name) = self.name.as_deref() else { return *returns += 1 };
        match holders.get_mut(name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => *returns += u64::from(holders.remove(name).is_some()),
        }
    }
}
