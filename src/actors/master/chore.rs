//! Background work that must not overlap with itself.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::Hash;
use std::rc::Rc;

use crate::model::Result;
use crate::runtime;

/// Runs at most one task at a time, or one for each key. A failure is only logged: whatever made
/// the work due is still so at a later tick, which starts it again.
#[derive(Default)]
pub struct Chore<K = ()> {
    running: Rc<RefCell<HashSet<K>>>,
}

/// Lets the chore run again however its task ends, by a panic too.
struct Running<K: Eq + Hash> {
    running: Rc<RefCell<HashSet<K>>>,
    key: K,
}

impl<K: Eq + Hash> Drop for Running<K> {
    fn drop(&mut self) {
        self.running.borrow_mut().remove(&self.key);
    }
}

impl Chore {
    /// Does nothing if the chore is running already.
    pub fn start(&self, work: impl Future<Output = Result<()>> + 'static) {
        self.start_for((), work);
    }
}

impl<K: Copy + Eq + Hash + 'static> Chore<K> {
    /// Does nothing if the chore is running already for this key.
    pub fn start_for(&self, key: K, work: impl Future<Output = Result<()>> + 'static) {
        if !self.running.borrow_mut().insert(key) {
            return;
        }
        let running = Running { running: self.running.clone(), key };
        runtime::spawn_local(async move {
            match work.await {
                Err(error) if error.is_transient() => {
                    tracing::debug!("the master will try again: {error}")
                }
                Err(error) => tracing::error!("the master will try again: {error}"),
                Ok(()) => {}
            }
            drop(running);
        });
    }

    pub fn running_count(&self) -> usize {
        self.running.borrow().len()
    }
}
