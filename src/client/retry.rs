//! When to try again, and what to report on giving up.

use std::time::Duration;

use super::ClientOptions;
use crate::model::Error;
use crate::runtime::random;
use crate::runtime::time::{Instant, sleep_until};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// The factor by which pauses grow. It is small, so that
/// the retries themselves add little to the pause of a split or a move.
const GROWTH: f64 = 1.25;
/// A pause this long may be added to a failover.
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// The least time that a last attempt is given.
const LAST_CHANCE: Duration = Duration::from_secs(1);
/// How late a writer may notice that a row lock has ended.
const LONGEST_LOCK_PAUSE: Duration = Duration::from_millis(50);
/// Stands for "no timeout" without overflowing an `Instant`.
const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

/// The deadline of one operation, and the pauses between its attempts.
pub struct Retry {
    deadline: Instant,
    /// No attempt starts after this. One with almost no time left could only turn a clear refusal
    /// into an unknown outcome.
    last_start: Instant,
    request_timeout: Duration,
    pause: Duration,
}

impl Retry {
    pub fn new(options: &ClientOptions) -> Self {
        Self::within(options.request_timeout, options.operation_timeout)
    }

    /// For a call that no timeout applies to.
    pub fn unhurried() -> Self {
        Self::within(FOREVER, FOREVER)
    }

    pub fn is_unhurried(&self) -> bool {
        self.request_timeout == FOREVER
    }

    pub fn within(request_timeout: Duration, operation_timeout: Duration) -> Self {
        let deadline = Instant::now() + operation_timeout.min(FOREVER);
        Self {
            deadline,
            last_start: deadline - (operation_timeout / 5).min(LAST_CHANCE),
            request_timeout: request_timeout.min(FOREVER),
            pause: FIRST_PAUSE,
        }
    }

    /// Gives the operation its whole time again.
    pub fn extend(&mut self, options: &ClientOptions) {
        *self = Self { pause: self.pause, ..Self::new(options) };
    }

    /// How long an attempt that starts now may take.
    pub fn patience(&self) -> Duration {
        self.attempt_deadline() - Instant::now()
    }

    pub fn attempt_deadline(&self) -> Instant {
        self.deadline.min(Instant::now() + self.request_timeout)
    }

    /// As [`Self::pause`], but briefly if the attempt met a row lock.
    pub async fn pause_after(&mut self, error: &Error) -> bool {
        if matches!(error, Error::RowLocked(_)) {
            self.pause = self.pause.min(LONGEST_LOCK_PAUSE);
        }
        self.pause().await
    }

    /// Waits before the next attempt. False if there is no time for one.
    pub async fn pause(&mut self) -> bool {
        let wake = Instant::now() + self.pause.mul_f64(0.5 + random::rng().f64());
        self.pause = self.pause.mul_f64(GROWTH).min(LONGEST_PAUSE);
        if wake >= self.last_start {
            return false;
        }
        sleep_until(wake).await;
        true
    }
}

/// Whether some attempt at a write may have been applied without the client hearing of it.
#[derive(Clone, Copy, Default)]
pub struct Doubt(bool);

impl Doubt {
    pub const RAISED: Self = Self(true);

    /// Takes note of how an attempt that carried the write failed.
    pub fn note(&mut self, error: &Error) {
        self.0 |= matches!(error, Error::Interrupted(_) | Error::Timeout(_));
    }

    pub fn exists(self) -> bool {
        self.0
    }

    /// The error to give up with. A server looks for an earlier outcome before it checks the write
    /// itself, so an error about the write proves that no attempt was applied. Other errors do not.
    pub fn final_error(self, error: Error) -> Error {
        use Error::*;
        match error {
            Invalid(_) | TooLarge { .. } | NoSuchFamily { .. } | NotACounter { .. } => error,
            Overflow { .. } | TableExists(_) | TableNotDisabled(_) | OutcomeUnknown(_) => error,
            LockLost(_) | NamespaceExists(_) | NamespaceNotEmpty { .. } => error,
            RegionNotFound(_) | Unsplittable(_) => error,
            SnapshotNotFound(_) | SnapshotExists(_) => error,
            _ if self.0 => OutcomeUnknown(error.to_string()),
            // Only a request that carried no write can have failed like this.
            Timeout(cause) | Interrupted(cause) => Unavailable(cause),
            _ => error,
        }
    }
}
