//! Memory for the large buffers of reads, flushes and compactions.
//!
//! Such a job learns only as it goes that it has met a large value. It then calls [`reserve`],
//! which blocks its thread until there is room. The reservation belongs to the thread's job and
//! not to a buffer, because a value is copied several times between its file and its socket.
//!
//! Jobs that wait while they hold memory could deadlock, so one job at a time may overdraw the
//! workspace. Its peak is therefore its capacity plus the largest job.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::model::{Error, Result};
use crate::runtime::memory::{Charge, Pool};
use crate::runtime::threads;
use crate::runtime::time::Instant;

/// A job may hold up to this many bytes without reserving them.
pub const UNRESERVED: usize = 128 << 10;
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// How often a job looks again at the unsent responses, whose sending wakes no thread.
const RECHECK: Duration = Duration::from_millis(2);

thread_local! {
    static CURRENT: Cell<Option<Reservation>> = const { Cell::new(None) };
}

pub struct Workspace {
    pool: Arc<Pool>,
    /// Where the results of the jobs wait to be sent, if anywhere.
    responses: Option<Arc<Pool>>,
    is_overdrawn: Mutex<bool>,
    released: Condvar,
}

/// What one job has reserved.
pub struct Reservation {
    workspace: Arc<Workspace>,
    charge: Charge,
    overdraws: bool,
}

impl Workspace {
    pub fn new(pool: Arc<Pool>, responses: Option<Arc<Pool>>) -> Arc<Self> {
        Arc::new(Self { pool, responses, is_overdrawn: false.into(), released: Condvar::new() })
    }

    /// Whether clients have left so much unread that no large response may be added.
    #[inline]
    pub fn is_backed_up(&self) -> bool {
        self.responses.as_ref().is_some_and(|it| it.is_overfull())
    }

    /// Runs a job on this thread. The caller keeps the reservation while it has the result.
    pub fn run<T>(self: &Arc<Self>, job: impl FnOnce() -> T) -> (T, Option<Reservation>) {
        /// Takes the reservation off the thread even if the job panics.
        struct Guard;
        impl Drop for Guard {
            fn drop(&mut self) {
                CURRENT.take();
            }
        }
        let (workspace, charge, _guard) = (self.clone(), self.pool.charge(0), Guard);
        CURRENT.set(Some(Reservation { workspace, charge, overdraws: false }));
        (job(), CURRENT.take().filter(|it| it.charge.bytes() > 0))
    }
}

/// Waits until this thread's job, if it has one, may hold this many bytes in all.
#[inline]
pub fn reserve(bytes: usize) -> Result<()> {
    if bytes <= UNRESERVED {
        return Ok(());
    }
    let mut job = CURRENT.take();
    let grown = job.as_mut().map_or(Ok(()), |it| it.grow_to(bytes));
    CURRENT.set(job);
    grown
}

impl Reservation {
    fn grow_to(&mut self, bytes: usize) -> Result<()> {
        let (workspace, held) = (&*self.workspace, self.charge.bytes());
        if bytes <= held {
            return Ok(());
        }
        // A reservation grows in steps, so that a page of small rows does not take the lock for
        // each row.
        let bytes = bytes.next_multiple_of(4 * UNRESERVED);
        let deadline = Instant::now() + LONGEST_WAIT;
        let mut is_overdrawn = workspace.is_overdrawn.lock();
        while !self.overdraws {
            let fits = workspace.pool.used() + bytes - held <= workspace.pool.capacity();
            if !workspace.is_backed_up() && (fits || !*is_overdrawn) {
                self.overdraws = !fits;
                *is_overdrawn |= !fits;
                break;
            } else if Instant::now() >= deadline {
                metrics::counter!("minke_busy_total").increment(1);
                return Err(Error::Busy("too many large reads are under way".into()));
            }
            threads::wait_for(&workspace.released, &mut is_overdrawn, RECHECK);
        }
        self.charge.set(bytes);
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.charge.bytes() > 0 {
            self.charge.set(0);
            *self.workspace.is_overdrawn.lock() &= !self.overdraws;
            self.workspace.released.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn only_one_job_overdraws_and_small_ones_never_wait() {
        let pool = Pool::new(4 * MIB);
        let workspace = Workspace::new(pool.clone(), None);
        let (fitting, _fitting) = workspace.run(|| reserve(3 * MIB));
        let (first, overdraft) = workspace.run(|| reserve(MIB).and_then(|()| reserve(20 * MIB)));
        assert_eq!((fitting, first, pool.used()), (Ok(()), Ok(()), 23 * MIB));
        assert_eq!(workspace.run(|| reserve(UNRESERVED)).0, Ok(()));
        assert!(matches!(workspace.run(|| reserve(2 * MIB)).0, Err(Error::Busy(_))));
        drop(overdraft);
        assert_eq!(workspace.run(|| reserve(2 * MIB)).0, Ok(()));
    }
}
