//! Decides whether the history of one row is linearizable.
//!
//! It goes through the history in order of time, and keeps every state that the row could be in.
//! A call is applied no sooner than some call's return forces it (Lowe's just-in-time algorithm).
//!
//! Writes of unknown outcome never return, and each would double the number of states for good.
//! So one whose value was read counts as having returned with that read. The rest are *ghosts*:
//! those of a kind are interchangeable, so they are only counted, and one is spent only where a
//! call cannot be explained without it. A ghost check-and-put counts as a put, which is the one
//! way in which this is more lenient than the definition: it can excuse one failed check.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::history::{Event, Op, Value};

/// What a ghost put leaves, and no read has seen.
const UNSEEN: Value = Some(u64::MAX);

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Ghosts {
    puts: u64,
    deletes: u64,
    increments: u64,
}

impl Ghosts {
    fn is_within(self, other: Self) -> bool {
        self.puts <= other.puts
            && self.deletes <= other.deletes
            && self.increments <= other.increments
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    value: Value,
    /// The calls that have taken effect and have yet to return.
    applied: BTreeSet<usize>,
    spent: Ghosts,
}

/// The value after `op`, if it could have had its outcome on `value`.
fn step(value: Value, op: Op) -> Option<Value> {
    match op {
        Op::Read(seen) => (seen == value).then_some(value),
        Op::Put(new) => Some(Some(new)),
        Op::Delete => Some(None),
        Op::Swap { expected, new } => (expected == value).then_some(Some(new)),
        Op::Mismatch { expected } => (expected != value).then_some(value),
        Op::Increment(result) => (result == value.unwrap_or(0).checked_add(1)).then_some(result),
    }
}

/// What ghosts could have made of a state just before `op`, with all that is spent by then.
fn haunted(state: &State, op: Op) -> Vec<(Value, Ghosts)> {
    let spent = state.spent;
    let counted_to = |count: u64| {
        let missing = count.checked_sub(state.value.unwrap_or(0))?;
        Some((Some(count), Ghosts { increments: spent.increments + missing, ..spent }))
    };
    let counted = match op {
        Op::Read(Some(count)) => counted_to(count),
        Op::Increment(Some(count)) => count.checked_sub(1).and_then(counted_to),
        _ => None,
    };
    let put = (UNSEEN, Ghosts { puts: spent.puts + 1, ..spent });
    let deleted = (None, Ghosts { deletes: spent.deletes + 1, ..spent });
    [put, deleted].into_iter().chain(counted).collect()
}

/// When each event counts as having returned. `None` for a ghost.
fn returns(events: &[Event]) -> Vec<Option<Duration>> {
    let mut first_read = HashMap::new();
    for event in events {
        if let (Op::Read(Some(value)) | Op::Swap { expected: Some(value), .. }, Some(at)) =
            (event.op, event.returned)
        {
            first_read.entry(value).and_modify(|it| *it = at.min(*it)).or_insert(at);
        }
    }
    let of = |event: &Event| match (event.returned, event.op) {
        (None, Op::Put(new) | Op::Swap { new, .. }) => {
            first_read.get(&new).map(|&at| event.called.max(at))
        }
        (returned, _) => returned,
    };
    events.iter().map(of).collect()
}

struct Search<'a> {
    events: &'a [Event],
    pending: BTreeSet<usize>,
    ghosts: Ghosts,
}

impl Search<'_> {
    fn unapplied(&self, state: &State) -> Vec<(usize, Op)> {
        self.pending.difference(&state.applied).map(|&it| (it, self.events[it].op)).collect()
    }

    /// The states that follow from these once the call `returning` has taken effect.
    fn force(&self, mut open: Vec<State>, returning: usize) -> Vec<State> {
        let mut seen = HashSet::new();
        let mut reached: HashMap<_, Vec<Ghosts>> = HashMap::new();
        while let Some(mut state) = open.pop() {
            // A call that changes nothing loses nothing by taking effect as soon as it can.
            for (index, op) in self.unapplied(&state) {
                if matches!(op, Op::Read(_) | Op::Mismatch { .. })
                    && step(state.value, op).is_some()
                {
                    state.applied.insert(index);
                }
            }
            if state.applied.remove(&returning) {
                // Of two states that differ only in this, the one with more ghosts left is enough.
                let spendings = reached.entry((state.value, state.applied)).or_default();
                if !spendings.iter().any(|it| it.is_within(state.spent)) {
                    spendings.retain(|&it| !state.spent.is_within(it));
                    spendings.push(state.spent);
                }
            } else if seen.insert(state.clone()) {
                self.branch(&state, &mut open);
            }
        }
        let states = reached.into_iter().flat_map(|((value, applied), spendings)| {
            spendings.into_iter().map(move |spent| State { value, applied: applied.clone(), spent })
        });
        states.collect()
    }

    fn branch(&self, state: &State, open: &mut Vec<State>) {
        for (index, op) in self.unapplied(state) {
            let starts = match step(state.value, op) {
                Some(_) => vec![(state.value, state.spent)],
                None => haunted(state, op),
            };
            for (before, spent) in starts.into_iter().filter(|it| it.1.is_within(self.ghosts)) {
                if let Some(value) = step(before, op) {
                    let mut applied = state.applied.clone();
                    applied.insert(index);
                    open.push(State { value, applied, spent });
                }
            }
        }
    }
}

/// The first call to return with an outcome that no order explains. The row starts absent.
pub fn first_anomaly(events: &[Event]) -> Option<&Event> {
    let returns = returns(events);
    // Calls sort before returns of the same instant, and so count as concurrent with them.
    let mut moments = Vec::new();
    for (index, event) in events.iter().enumerate() {
        moments.push((event.called, false, index));
        moments.extend(returns[index].map(|at| (at, true, index)));
    }
    moments.sort_unstable();

    let mut search = Search { events, pending: BTreeSet::new(), ghosts: Ghosts::default() };
    let mut states = vec![State::default()];
    for (_, is_return, index) in moments {
        if is_return {
            states = search.force(states, index);
            search.pending.remove(&index);
            if states.is_empty() {
                return Some(&events[index]);
            }
        } else if returns[index].is_some() {
            search.pending.insert(index);
        } else {
            match events[index].op {
                Op::Put(_) | Op::Swap { .. } => search.ghosts.puts += 1,
                Op::Delete => search.ghosts.deletes += 1,
                Op::Increment(_) => search.ghosts.increments += 1,
                Op::Read(_) | Op::Mismatch { .. } => {}
            }
        }
    }
    None
}
