//! The ids by which regions recognize a retried write.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use super::connection::lock;
use crate::rpc::message::Sender;

pub struct Sequences {
    client: u128,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next: u64,
    /// The first number of each reservation that is still held.
    unanswered: BTreeSet<u64>,
}

/// Consecutive sequence numbers that may still be retried.
pub struct Reservation<'a> {
    sequences: &'a Sequences,
    pub first: u64,
}

impl Sequences {
    pub fn new(client: u128) -> Self {
        Self { client, state: Mutex::default() }
    }

    pub fn reserve(&self, count: usize) -> Reservation<'_> {
        let mut state = lock(&self.state);
        let first = state.next;
        state.next += count.max(1) as u64;
        state.unanswered.insert(first);
        Reservation { sequences: self, first }
    }

    pub fn sender(&self, age: Duration) -> Sender {
        let state = lock(&self.state);
        Sender {
            client: self.client,
            lowest_unanswered: state.unanswered.first().copied().unwrap_or(state.next),
            age_ms: age.as_millis() as u64,
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        lock(&self.sequences.state).unanswered.remove(&self.first);
    }
}
