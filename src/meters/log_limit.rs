//! Bounds how often each line of the log is written, so that an outage cannot flood it.
//!
//! Each call site in the code has a token bucket. The lines that it suppresses are counted, and the
//! count is logged a few seconds later.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{LazyLock, Once};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

use crate::runtime::threads;
use crate::runtime::time::Instant;

/// The target of the lines that record who changed what. None of them is ever held back.
pub const AUDIT: &str = "minke::audit";
/// The target of the reports, which are not held back either.
const REPORT: &str = module_path!();
const BURST: f64 = 50.0;
const LINES_PER_SECOND: f64 = 1.0;
const REPORT_EVERY: Duration = Duration::from_secs(5);

static BUCKETS: LazyLock<Mutex<HashMap<Identifier, Bucket>>> = LazyLock::new(Mutex::default);

struct Bucket {
    tokens: f64,
    filled_at: Instant,
    suppressed: Option<Suppressed>,
}

struct Suppressed {
    count: u64,
    is_error: bool,
    /// The message of the first line that was suppressed.
    message: String,
}

/// A `tracing` layer that bounds the rate of repeated log lines, and reports how many it left out.
///
/// `minke serve` has it. A program that embeds a server adds it to its own subscriber:
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// let lines = tracing_subscriber::fmt::layer();
/// tracing_subscriber::registry().with(minke::LogLimit::start()).with(lines).init();
/// ```
pub struct LogLimit(());

impl LogLimit {
    /// Also starts the thread that reports the counts to the global subscriber.
    pub fn start() -> Self {
        static REPORTER: Once = Once::new();
        REPORTER.call_once(|| {
            let report = || {
                loop {
                    threads::sleep(REPORT_EVERY);
                    report_suppressed();
                }
            };
            threads::Thread::<()>::spawn("minke-log-limit", report)
                .expect("a thread can be started");
        });
        Self(())
    }
}

impl<S: Subscriber> Layer<S> for LogLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        if [AUDIT, REPORT].contains(&metadata.target()) {
            return true;
        }
        let mut buckets = BUCKETS.lock();
        let full = || Bucket { tokens: BURST, filled_at: Instant::now(), suppressed: None };
        let bucket = buckets.entry(metadata.callsite()).or_insert_with(full);
        if bucket.take_token() {
            return true;
        }
        bucket.suppressed.get_or_insert_with(|| Suppressed::like(event)).count += 1;
        drop(buckets);
        metrics::counter!("minke_suppressed_log_lines_total").increment(1);
        false
    }
}

impl Bucket {
    fn take_token(&mut self) -> bool {
        let now = Instant::now();
        let idle = now - std::mem::replace(&mut self.filled_at, now);
        self.tokens = BURST.min(self.tokens + idle.as_secs_f64() * LINES_PER_SECOND);
        let has_token = self.tokens >= 1.0;
        self.tokens -= f64::from(has_token);
        has_token
    }
}

impl Suppressed {
    fn like(event: &Event<'_>) -> Self {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                message = format!("{value:?}");
            }
        });
        Self { count: 0, is_error: *event.metadata().level() == Level::ERROR, message }
    }
}

/// Logs the counts of the lines that were held back since the last report.
pub fn report_suppressed() {
    // Held throughout, so that a server that exits waits for a report that is being written.
    let mut buckets = BUCKETS.lock();
    for suppressed in buckets.values_mut().filter_map(|bucket| bucket.suppressed.take()) {
        let Suppressed { count, is_error, message: like } = suppressed;
        if is_error {
            tracing::error!(count, like, "log lines were suppressed");
        } else {
            tracing::warn!(count, like, "log lines were suppressed");
        }
    }
}
