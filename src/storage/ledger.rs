//! The outcomes of a region's recent writes, by which it answers a retry without applying it.
//!
//! An outcome is kept until its client says that it has the answer. An id whose outcome has been
//! forgotten is refused, so that forgetting can never apply a write twice.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::memstore::RowKey;
use crate::model::packed::Packed;
use crate::model::{Error, Outcome, Result, Row, varint};

/// So an outcome is kept for at least this long, however short memory is.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const OUTCOME_OVERHEAD: usize = 224;
const CLIENT_OVERHEAD: usize = 1024;

/// Names a write across its retries.
#[derive(Clone, Copy)]
pub struct WriteId {
    pub client: u128,
    pub sequence: u64,
}

struct Remembered {
    /// Lets a region that splits give each half its own outcomes.
    row: RowKey,
    result: Result<Outcome, Box<Error>>,
    /// The group of writes that it was part of.
    group: u64,
}

impl Remembered {
    fn memory(&self) -> usize {
        let returned = self.result.as_ref().ok().and_then(|outcome| outcome.row.as_ref());
        OUTCOME_OVERHEAD + self.row.len() + returned.map_or(0, Row::size)
    }
}

#[derive(Default)]
struct Client {
    /// Lower sequence numbers are refused.
    floor: u64,
    outcomes: BTreeMap<u64, Remembered>,
    /// The time of the first sweep after its last write.
    quiet_since: Option<Duration>,
    next_at_last_sweep: u64,
}

impl Client {
    /// Gives the memory freed.
    fn raise_floor(&mut self, floor: u64) -> usize {
        self.floor = self.floor.max(floor);
        let mut freed = 0;
        while let Some(first) = self.outcomes.first_entry().filter(|it| *it.key() < self.floor) {
            freed += first.remove().memory();
        }
        freed
    }
}

#[derive(Default)]
pub struct Ledger {
    clients: HashMap<u128, Client>,
    outcome_memory: usize,
    swept_at: Duration,
}

impl Ledger {
    pub fn memory(&self) -> usize {
        self.outcome_memory + self.clients.len() * CLIENT_OVERHEAD
    }

    /// Forgets the outcomes that a client no longer needs.
    pub fn hear_from(&mut self, client: u128, lowest_unanswered: u64) {
        let client = self.clients.entry(client).or_default();
        client.quiet_since = None;
        self.outcome_memory -= client.raise_floor(lowest_unanswered);
    }

    /// The answer to a write that must not be applied, since it has been seen before.
    pub fn earlier_answer(&self, id: WriteId) -> Option<Result<Outcome>> {
        let client = self.clients.get(&id.client)?;
        if id.sequence < client.floor {
            let cause = "the region no longer remembers the outcome of its earlier attempts";
            return Some(Err(Error::OutcomeUnknown(cause.into())));
        }
        Some(client.outcomes.get(&id.sequence)?.result.clone().map_err(|error| *error))
    }

    pub fn remember(&mut self, id: WriteId, row: &[u8], result: Result<Outcome>, group: u64) {
        let client = self.clients.entry(id.client).or_default();
        let remembered =
            Remembered { row: RowKey::from_slice(row), result: result.map_err(Box::new), group };
        self.outcome_memory += remembered.memory();
        self.outcome_memory -=
            client.outcomes.insert(id.sequence, remembered).map_or(0, |old| old.memory());
    }

    /// Drops clients that have been quiet for longer than they may retry. If memory is short, it
    /// also forgets every outcome that the previous sweep saw.
    pub fn sweep(&mut self, uptime: Duration, retention: Duration, memory_is_short: bool) {
        if uptime < self.swept_at + SWEEP_INTERVAL {
            return;
        }
        self.swept_at = uptime;
        self.clients.retain(|_, client| {
            let expired = uptime - *client.quiet_since.get_or_insert(uptime) > retention;
            if expired || memory_is_short {
                let floor = if expired { u64::MAX } else { client.next_at_last_sweep };
                self.outcome_memory -= client.raise_floor(floor);
            }
            client.next_at_last_sweep =
                client.outcomes.last_key_value().map_or(0, |(last, _)| last.saturating_add(1));
            !expired
        });
    }

    /// What must be stored with a flush of the groups up to this one. A write that changed nothing
    /// is left out: judging it again after a restart applies it at most once.
    pub fn encode(&self, last_group: u64) -> Vec<u8> {
        let mut out = Vec::new();
        for (&id, client) in &self.clients {
            encode_client(id, client.floor, &mut out);
            for (&sequence, Remembered { row, result, group }) in &client.outcomes {
                if let Ok(outcome @ Outcome { applied: true, .. }) = result
                    && *group <= last_group
                {
                    encode_outcome(sequence, row, outcome, &mut out);
                }
            }
        }
        out
    }

    /// Takes in what a manifest or a log record holds. `None` if that is malformed.
    pub fn absorb(&mut self, mut bytes: &[u8]) -> Option<()> {
        let mut current = None;
        while let Some(&tag) = bytes.split_off_first() {
            if tag == CLIENT {
                let client = u128::from_le_bytes(bytes.split_off(..16)?.try_into().ok()?);
                self.hear_from(client, varint::take(&mut bytes)?);
                current = Some(client);
                continue;
            }
            let id = WriteId { client: current?, sequence: varint::take(&mut bytes)? };
            let key = varint::take_bytes(&mut bytes)?;
            let cells = varint::take_bytes(&mut bytes)?;
            let row = (!cells.is_empty()).then(|| Row {
                key: key.to_vec().into(),
                cells: Packed::from_written(cells.to_vec()),
                partial: false,
            });
            self.remember(id, key, Ok(Outcome { applied: true, row }), 0);
        }
        Some(())
    }
}

const CLIENT: u8 = 0;
const OUTCOME: u8 = 1;

/// Says whose outcomes follow.
pub fn encode_client(client: u128, floor: u64, out: &mut Vec<u8>) {
    out.push(CLIENT);
    out.extend_from_slice(&client.to_le_bytes());
    varint::put(out, floor);
}

pub fn encode_outcome(sequence: u64, row: &[u8], outcome: &Outcome, out: &mut Vec<u8>) {
    out.push(OUTCOME);
    varint::put(out, sequence);
    varint::put_bytes(out, row);
    varint::put_bytes(out, outcome.row.as_ref().map_or(&[], |row| row.cells.as_bytes()));
}
