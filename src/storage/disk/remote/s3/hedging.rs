//! *Hedges* a creation that is slow to answer: the same request is sent again while the first is
//! under way, and the first answer counts. A log's objects are acknowledged in order, so one stalled
//! request would otherwise hold up every write until it times out.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::future::{BoxFuture, select_all};

use crate::meters::s3::HEDGES;
use crate::runtime::time::{Instant, timeout_at};

/// A creation is hedged after this many times the usual time, within the bounds below.
const HEDGE_FACTOR: u32 = 4;
const EARLIEST_HEDGE: Duration = Duration::from_millis(200);
/// What Amazon advises for small requests whose usual time is not known.
const LATEST_HEDGE: Duration = Duration::from_secs(2);
const SLOW_BYTES_PER_SECOND: f64 = (8 << 20) as f64;

#[derive(Default)]
pub struct Hedger {
    /// A moving average of the time that creations take. It is 0 before the first.
    usual_micros: AtomicU64,
}

impl Hedger {
    /// Sends a request of this size, and hedges it at doubling intervals. Also says whether it did,
    /// since a refusal may then be due to another of its own requests.
    pub async fn run<'a>(
        &self,
        bytes: usize,
        send: impl Fn() -> BoxFuture<'a, io::Result<()>>,
    ) -> (io::Result<()>, bool) {
        let (started, mut wait) = (Instant::now(), self.first_wait(bytes));
        let (mut under_way, mut hedges, mut hedge_at) = (vec![(0, send())], 0, started + wait);
        loop {
            let first_answer = select_all(under_way.iter_mut().map(|(_, request)| request));
            match timeout_at(hedge_at, first_answer).await.map(|(result, at, _)| (result, at)) {
                // S3 may fail one of two requests that meet, with 409. The other can still succeed.
                Ok((Err(error), at))
                    if error.kind() != ErrorKind::AlreadyExists && under_way.len() > 1 =>
                {
                    drop(under_way.remove(at));
                }
                Ok((result, _)) => {
                    return (result.inspect(|()| self.record(started.elapsed())), hedges > 0);
                }
                Err(_) => {
                    (hedges, wait) = (hedges + 1, wait * 2);
                    hedge_at = Instant::now() + wait;
                    // A request that stalls halfway can hold a lock on its name until it is
                    // abandoned. The hedges all stay, in case the storage has only become slow.
                    under_way.retain(|(number, _)| *number > 0 || hedges < 2);
                    under_way.push((hedges, send()));
                    HEDGES.add(1);
                }
            }
        }
    }

    fn record(&self, time: Duration) {
        let (old, new) = (self.usual_micros.load(Relaxed), time.as_micros() as u64);
        self.usual_micros.store(if old == 0 { new } else { (old * 7 + new) / 8 }, Relaxed);
    }

    fn first_wait(&self, bytes: usize) -> Duration {
        let usual = Duration::from_micros(self.usual_micros.load(Relaxed));
        let wait = if usual.is_zero() { LATEST_HEDGE } else { usual * HEDGE_FACTOR };
        wait.clamp(EARLIEST_HEDGE, LATEST_HEDGE)
            + Duration::from_secs_f64(bytes as f64 / SLOW_BYTES_PER_SECOND)
    }
}
