//! The simulated time, and the digest of everything that has happened.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Display};
use std::time::Duration;

use tracing_subscriber::fmt::format::Writer;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static DIGEST: RefCell<Xxh3> = const { RefCell::new(Xxh3::new()) };
    static IS_PRINTED: Cell<bool> = const { Cell::new(false) };
}

/// The time since the run began, as it is on no machine in particular.
pub fn now() -> Duration {
    NOW.get()
}

pub fn advance_to(now: Duration) {
    NOW.set(now);
}

/// Prints every event from now on, among the servers' logs.
pub fn print_all() {
    IS_PRINTED.set(true);
    let time: fn(&mut Writer<'_>) -> fmt::Result = |out| write!(out, "{:9.3}", now().as_secs_f64());
    tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_timer(time).init();
}

/// Adds an event, and the bytes that it has moved, to the digest.
pub fn note(event: impl Display, bytes: &[u8]) {
    let line = format!("{:9.3} {event} {} {:x}", now().as_secs_f64(), bytes.len(), xxh3_64(bytes));
    DIGEST.with_borrow_mut(|digest| digest.update(line.as_bytes()));
    if IS_PRINTED.get() {
        println!("{line}");
    }
}

/// Adds an event to the digest, and prints it in any case.
pub fn announce(event: impl Display) {
    let line = format!("{:9.3} {event}", now().as_secs_f64());
    DIGEST.with_borrow_mut(|digest| digest.update(line.as_bytes()));
    println!("{line}");
}

pub fn digest() -> u64 {
    DIGEST.with_borrow(Xxh3::digest)
}
