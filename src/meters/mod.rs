//! What a process counts and times for `/metrics`.
//!
//! Rare events go to the `metrics` recorder by name. What happens in every request goes to the
//! atomics here instead, since that recorder looks labels up on each call, never forgets a series,
//! and keeps each sample of a histogram until it is drained.

pub mod actors;
pub mod coprocessors;
pub mod damage;
mod events;
pub mod heat;
mod histogram;
pub mod log_limit;
pub mod operations;
pub mod s3;
pub mod traffic;
pub mod usage;
pub mod work;

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

pub use histogram::{Histogram, Scale};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

/// Holds `None` if the program has a recorder of its own.
static RECORDER: OnceLock<Option<PrometheusHandle>> = OnceLock::new();

/// Starts counting, for the whole process.
pub fn start() {
    RECORDER.get_or_init(|| {
        let recorder = PrometheusBuilder::new().install_recorder().ok();
        events::declare();
        recorder
    });
}

#[inline]
pub fn is_on() -> bool {
    RECORDER.get().is_some()
}

pub fn recorder() -> Option<&'static PrometheusHandle> {
    RECORDER.get()?.as_ref()
}

/// A counter that stays at zero until [`start`] is called.
#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    #[inline]
    pub fn add(&self, amount: u64) {
        if is_on() {
            self.0.fetch_add(amount, Ordering::Relaxed);
        }
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Defines an enum whose variants index an array of meters, each with its value for a metric's
/// label.
macro_rules! labels {
    ($(#[$meta:meta])* $name:ident { $($variant:ident = $label:literal),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn label(self) -> &'static str {
                match self { $(Self::$variant => $label),* }
            }
        }
    };
}
use labels;
