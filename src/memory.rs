//! Accounting for the shares of the memory budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

/// One share of the budget. Charging it never fails: whoever starts new work asks first whether
/// it is full.
pub struct Pool {
    capacity: usize,
    used: AtomicUsize,
    freed: Notify,
}

impl Pool {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, used: AtomicUsize::new(0), freed: Notify::new() })
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::SeqCst)
    }

    pub fn is_full(&self) -> bool {
        self.used() >= self.capacity
    }

    /// Waits until the pool has room, leaving `own` bytes out of the count.
    pub async fn room(&self, own: usize) {
        loop {
            let freed = self.freed.notified();
            if self.used().saturating_sub(own) < self.capacity {
                return;
            }
            freed.await;
        }
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, Ordering::SeqCst);
        Charge { pool: self.clone(), bytes }
    }
}

/// Bytes that count against a [`Pool`] until this is dropped.
pub struct Charge {
    pool: Arc<Pool>,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if bytes > before {
            self.pool.used.fetch_add(bytes - before, Ordering::SeqCst);
        } else if bytes < before
            && self.pool.used.fetch_sub(before - bytes, Ordering::SeqCst) >= self.pool.capacity
        {
            self.pool.freed.notify_waiters();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
