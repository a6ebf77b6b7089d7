//! The outcomes of writes that are named by a random number, as those of HBase's clients are.
//!
//! Such a client never says that it has its answer, so only age ends an outcome. When memory is
//! short the oldest are reduced to their nonces, and a retry of one of those is refused.

use std::collections::{HashMap, VecDeque};

use super::{KeptOutcome, RETENTION, SWEEP_INTERVAL};
use crate::model::{Error, Outcome, Result, varint};

/// How many sweeps a nonce is kept for. HBase's Java client gives a call up after the same time.
const KEPT_SWEEPS: u64 = RETENTION.as_secs() / SWEEP_INTERVAL.as_secs();
/// The nonces that are spent within this many sweeps share a list, so that a search has few.
const SWEEPS_PER_LIST: u64 = KEPT_SWEEPS / 20;
/// This many outcomes are kept whole however short memory is.
const ALWAYS_KEPT: usize = 64;

#[derive(Default)]
pub struct Nonces {
    outcomes: HashMap<u64, Box<KeptOutcome>>,
    /// For each outcome, oldest first: the sweep at which it may be forgotten, and its nonce.
    order: VecDeque<(u64, u64)>,
    /// The *spent* nonces, whose outcomes were dropped early. Each sorted list comes with the
    /// sweep at which it may be forgotten.
    spent: Vec<(u64, Vec<u64>)>,
    sweeps: u64,
    outcome_memory: usize,
}

impl Nonces {
    pub fn memory(&self) -> usize {
        self.outcome_memory
    }

    pub fn spent_memory(&self) -> usize {
        self.spent.iter().map(|(_, list)| size_of_val(&list[..])).sum()
    }

    pub fn get(&self, nonce: u64) -> Option<&KeptOutcome> {
        self.outcomes.get(&nonce).map(|it| &**it)
    }

    pub fn earlier_answer(&self, nonce: u64) -> Option<Result<Outcome>> {
        self.get(nonce).map(|it| it.result.clone()).or_else(|| {
            let cause = "the region no longer remembers the outcome of its earlier attempt";
            let is_spent = self.spent.iter().any(|(_, list)| list.binary_search(&nonce).is_ok());
            is_spent.then(|| Err(Error::OutcomeUnknown(cause.into())))
        })
    }

    pub fn remember(&mut self, nonce: u64, outcome: KeptOutcome) {
        self.outcomes.entry(nonce).or_insert_with(|| {
            self.outcome_memory += outcome.memory();
            self.order.push_back((self.sweeps + KEPT_SWEEPS + 1, nonce));
            outcome.into()
        });
    }

    /// Forgets old outcomes, and says whether the last one has just gone.
    pub fn sweep(&mut self, memory_is_short: bool) -> bool {
        let (had_outcomes, newest) = (!self.order.is_empty(), self.sweeps + KEPT_SWEEPS + 1);
        self.sweeps += 1;
        self.spent.retain(|(end, _)| *end > self.sweeps);
        let count = self.order.len();
        let keep = if memory_is_short { ALWAYS_KEPT.max(count - count / 4) } else { count };
        let mut lists = HashMap::<_, Vec<_>>::new();
        while let Some(&(end, nonce)) = self.order.front()
            && (end <= self.sweeps || (self.order.len() > keep && end < newest))
        {
            self.order.pop_front();
            self.outcome_memory -= self.outcomes.remove(&nonce).map_or(0, |it| it.memory());
            if end > self.sweeps {
                lists.entry(end).or_default().push(nonce);
            }
        }
        lists.into_iter().for_each(|(end, list)| self.spend(end, list));
        self.outcomes.shrink_to(2 * self.order.len());
        self.order.shrink_to(2 * self.order.len());
        had_outcomes && self.order.is_empty()
    }

    fn spend(&mut self, end: u64, mut nonces: Vec<u64>) {
        let end = end.next_multiple_of(SWEEPS_PER_LIST);
        if let Some(at) = self.spent.iter().position(|list| list.0 == end) {
            nonces = [self.spent.swap_remove(at).1, nonces].concat();
        }
        // The stable sort takes what is in order already as one run.
        nonces.sort();
        nonces.dedup();
        self.spent.push((end, nonces));
    }

    /// The outcomes by their nonces, oldest first.
    pub fn outcomes(&self) -> impl Iterator<Item = (u64, &KeptOutcome)> {
        self.order.iter().filter_map(|&(_, nonce)| Some((nonce, self.get(nonce)?)))
    }

    pub fn encode_spent(&self, tag: u8, out: &mut Vec<u8>) {
        for (end, list) in &self.spent {
            out.push(tag);
            varint::put(out, end - self.sweeps);
            varint::put(out, size_of_val(&list[..]) as u64);
            out.extend(list.iter().flat_map(|nonce| nonce.to_le_bytes()));
        }
    }

    pub fn absorb_spent(&mut self, bytes: &mut &[u8]) -> Option<()> {
        let sweeps_left = varint::take(bytes)?.min(KEPT_SWEEPS + 1);
        let (nonces, _) = varint::take_bytes(bytes)?.as_chunks();
        self.spend(
            self.sweeps + sweeps_left,
            nonces.iter().copied().map(u64::from_le_bytes).collect(),
        );
        Some(())
    }
}
