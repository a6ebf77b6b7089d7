//! *Hedges* a creation that is slow to answer: the same request is sent again while the first is
//! under way, and the first answer counts. A log's objects are acknowledged in order, so one stalled
//! request would otherwise hold up every write until it times out.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::future::{BoxFuture, select_all};
use tokio::sync::Semaphore;

use crate::meters::s3::HEDGES;
use crate::runtime::time::{Instant, sleep_until};

/// A creation is hedged after this many times the usual time, within the bounds below.
const HEDGE_FACTOR: u32 = 4;
const EARLIEST_HEDGE: Duration = Duration::from_millis(200);
/// What Amazon advises for small requests whose usual time is not known.
const LATEST_HEDGE: Duration = Duration::from_secs(2);
/// When many creations are slow, the link is full, and copies of them all would only slow it further.
const HEDGED_AT_ONCE: usize = 2;
const SLOW_BYTES_PER_SECOND: f64 = (8 << 20) as f64;

pub struct Hedger {
    /// A creation holds one from its first hedge on.
    turns: Semaphore,
    /// A moving average of the time that creations take. It is 0 before the first.
    usual_micros: AtomicU64,
}

impl Default for Hedger {
    fn default() -> Self {
        Self { turns: Semaphore::new(HEDGED_AT_ONCE), usual_micros: AtomicU64::new(0) }
    }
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
        let mut turn = None;
        loop {
            let is_due = async {
                sleep_until(hedge_at).await;
                if turn.is_none() {
                    turn = self.turns.acquire().await.ok();
                }
            };
            let first_answer = select_all(under_way.iter_mut().map(|(_, request)| request));
            let answer = tokio::select! {
                biased;
                (result, at, _) = first_answer => Some((result, at)),
                () = is_due => None,
            };
            match answer {
                // S3 may fail one of two requests that meet, with 409. The other can still succeed.
                Some((Err(error), at))
                    if error.kind() != ErrorKind::AlreadyExists && under_way.len() > 1 =>
                {
                    drop(under_way.remove(at));
                }
                Some((result, _)) => {
                    return (result.inspect(|()| self.record(started.elapsed())), hedges > 0);
                }
                None => {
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

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn of_many_slow_creations_only_a_few_are_hedged() {
        let (hedger, done_at) = (Hedger::default(), Instant::now() + Duration::from_secs(3));
        let send = || sleep_until(done_at).map(Ok).boxed();
        let results = join_all((0..32).map(|_| hedger.run(0, send))).await;
        assert_eq!(results.iter().filter(|(_, is_hedged)| *is_hedged).count(), HEDGED_AT_ONCE);
    }
}
