//! The ids by which regions recognize a retried write.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use super::connection::lock;
use crate::rpc::message::Sender;
use crate::runtime::time::Age;

pub struct WriteNumbers {
    client: u128,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    next: u64,
    /// The lowest number that each reservation still holds.
    unanswered: BTreeSet<u64>,
}

/// Consecutive write numbers that may still be retried. Regions keep the outcome of every later
/// write of this client until it is dropped.
pub struct Reservation<'a> {
    write_numbers: &'a WriteNumbers,
    pub first: u64,
    lowest_held: u64,
    age: Age,
}

impl WriteNumbers {
    pub fn new(client: u128) -> Self {
        Self { client, state: Mutex::default() }
    }

    pub fn reserve(&self, count: usize) -> Reservation<'_> {
        let mut state = lock(&self.state);
        let first = state.next;
        state.next += count.max(1) as u64;
        state.unanswered.insert(first);
        Reservation { write_numbers: self, first, lowest_held: first, age: Age::start() }
    }
}

impl Reservation<'_> {
    /// Lets go of this many numbers, counted from the first.
    pub fn release(&mut self, count: usize) {
        let unanswered = &mut lock(&self.write_numbers.state).unanswered;
        unanswered.remove(&self.lowest_held);
        self.lowest_held = self.first + count as u64;
        unanswered.insert(self.lowest_held);
    }

    pub fn sender(&self, patience: Duration) -> Sender {
        let lowest = lock(&self.write_numbers.state).unanswered.first().copied();
        Sender {
            client: self.write_numbers.client,
            lowest_unanswered: lowest.unwrap_or(self.lowest_held),
            age_ms: self.age.elapsed().as_millis() as u64,
            patience_ms: patience.as_millis() as u64,
            ..Sender::default()
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        lock(&self.write_numbers.state).unanswered.remove(&self.lowest_held);
    }
}
