//! Which store files this server may still read. On shared storage an open file is not readable
//! once it is deleted, so its deletion waits for the last view that has it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::storage::disk::{Disk, DiskExt};

pub struct OpenFiles {
    /// False on a root where an open file stays readable once it is deleted.
    counts_holders: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How many holds each file has.
    holders: HashMap<String, usize>,
    /// The files that are in no manifest, and not yet deleted.
    obsolete: HashSet<String>,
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
            counts_holders: !disk.settings().reads_deleted_files,
            state: Mutex::default(),
        })
    }

    pub fn hold(self: &Arc<Self>, name: &str) -> Hold {
        if self.counts_holders {
            *self.state.lock().holders.entry(name.into()).or_default() += 1;
        }
        Hold { files: self.clone(), name: self.counts_holders.then(|| name.into()) }
    }

    pub fn names(&self) -> Vec<String> {
        self.state.lock().holders.keys().cloned().collect()
    }

    /// Deletes files that no manifest has, each as soon as that harms no reader.
    pub fn retire(&self, disk: &dyn Disk, names: Vec<String>) {
        if !self.counts_holders {
            disk.discard_all(&names);
        } else if !names.is_empty() {
            self.state.lock().obsolete.extend(names);
            self.delete_obsolete(disk);
        }
    }

    /// A count that grows whenever a file may have become garbage that only the master can delete.
    /// The master collects garbage when it sees the count change.
    pub fn returns(&self) -> u64 {
        self.state.lock().returns
    }

    pub fn note_return(&self) {
        self.state.lock().returns += 1;
    }

    pub fn has_obsolete(&self) -> bool {
        !self.state.lock().obsolete.is_empty()
    }

    /// Deletes the retired files that no longer have a hold.
    pub fn delete_obsolete(&self, disk: &dyn Disk) {
        let due: Vec<_> = {
            let State { holders, obsolete, .. } = &mut *self.state.lock();
            obsolete.extract_if(|name| !holders.contains_key(name)).collect()
        };
        if !disk.discard_all(&due) {
            self.state.lock().obsolete.extend(due);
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
