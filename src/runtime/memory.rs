//! Accounting for the shares of the memory budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

/// A charge that grows by this much at once is reported to the watcher of its pool.
const SURGE: usize = 256 << 10;

/// One share of the budget. Charging it never fails: whoever starts new work asks first whether
/// it is full.
pub struct Pool {
    capacity: AtomicUsize,
    used: AtomicUsize,
    freed: Notify,
    on_surge: Box<dyn Fn() + Send + Sync>,
}

impl Pool {
    pub fn new(capacity: usize) -> Arc<Self> {
        Self::watched(capacity, || {})
    }

    pub fn watched(capacity: usize, on_surge: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        let (capacity, used, on_surge) = (capacity.into(), 0.into(), Box::new(on_surge));
        Arc::new(Self { capacity, used, freed: Notify::new(), on_surge })
    }

    pub fn capacity(&self) -> usize {
        self.capacity.load(Ordering::SeqCst)
    }

    pub fn set_capacity(&self, capacity: usize) {
        if self.capacity.swap(capacity, Ordering::SeqCst) < capacity {
            self.freed.notify_waiters();
        }
    }

    pub fn used(&self) -> usize {
        self.used.load(Ordering::SeqCst)
    }

    pub fn is_full(&self) -> bool {
        self.used() >= self.capacity()
    }

    /// Whether the work that was let in although it was full has taken half as much again.
    pub fn is_overfull(&self) -> bool {
        self.used() / 3 * 2 >= self.capacity()
    }

    /// Waits until the pool has room, leaving `own` bytes out of the count.
    pub async fn room(&self, own: usize) {
        loop {
            let freed = self.freed.notified();
            if self.used().saturating_sub(own) < self.capacity() {
                return;
            }
            freed.await;
        }
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { pool: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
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
            if bytes - before >= SURGE {
                (self.pool.on_surge)();
            }
        } else if bytes < before
            && self.pool.used.fetch_sub(before - bytes, Ordering::SeqCst) >= self.pool.capacity()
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
