//! The outcomes of a region's recent writes, by which it answers a retry without applying it.
//!
//! An outcome is kept until its client says that it has the answer, or has long been quiet. An id
//! whose outcome is forgotten is refused, so forgetting never applies a write twice.
//!
//! Removing a client's whole entry would make an old retry look new, so that waits until no retry can
//! come. The wait is timed by counting sweeps, so that neither a jump of the clock nor a pause of the
//! process hurries it. The date can only *retire* a client: its outcomes go, since they hold users'
//! keys and values, but its entry stays, in the manifest too, and refuses their retries.

mod charged;
mod nonces;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use aws_lc_rs::digest;

pub use charged::ChargedLedger;
use nonces::Nonces;

use crate::model::ids::{HBASE_CLIENT_ID, NO_NONCE};
use crate::model::packed::Packed;
use crate::model::{Error, KeyRange, Mutation, Outcome, Result, Row, Timestamp, codec, varint};
use crate::storage::memstore::RowKey;

/// An outcome is kept for at least this long, however short memory is.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// How long a quiet client is kept, which is twice as long as it may retry.
const RETENTION: Duration = Duration::from_secs(20 * 60);
/// When memory is short, a client with few outcomes keeps them until it has been quiet this long.
const SHORT_RETENTION: Duration = Duration::from_secs(60);
const FEW_OUTCOMES: usize = 16 << 10;

const OUTCOME_OVERHEAD: usize = 192;
const CLIENT_OVERHEAD: usize = 160;

/// Names a write across its retries.
#[derive(Clone, Copy)]
pub struct WriteId {
    pub client: u128,
    pub write_number: u64,
}

impl WriteId {
    /// Whether the write came without a nonce, so that a retry of it cannot be recognized.
    pub fn is_nameless(self) -> bool {
        self.client == HBASE_CLIENT_ID && self.write_number == NO_NONCE
    }
}

/// A hash of a mutation, which tells a retry from a different write under the same id. Observers have
/// the server's rights, and must not be told that the different write was applied.
pub type Fingerprint = [u8; 16];

pub fn fingerprint(mutation: &Mutation) -> Fingerprint {
    let mut bytes = Vec::with_capacity(mutation.size() + 32);
    codec::encode(mutation, &mut bytes);
    *digest::digest(&digest::SHA256, &bytes).as_ref().first_chunk().expect("SHA-256 has 32 bytes")
}

/// Records when a client was heard from, and which of its outcomes it still needed then.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Contact {
    pub client: u128,
    pub lowest_unanswered: u64,
    pub at: Timestamp,
}

struct KeptOutcome {
    /// Lets a region that splits give each half its own outcomes.
    row: RowKey,
    result: Result<Outcome>,
    /// The mutation's fingerprint, if "after" hooks are due. They are due for its retries too.
    observed: Option<Fingerprint>,
    /// The group of writes that it was part of.
    group: u64,
}

impl KeptOutcome {
    fn memory(&self) -> usize {
        let returned = self.result.as_ref().ok().and_then(|outcome| outcome.row.as_ref());
        OUTCOME_OVERHEAD + self.row.len() + returned.map_or(0, Row::size)
    }
}

#[derive(Default)]
struct Client {
    /// Lower write numbers are refused.
    forgotten_below: u64,
    outcomes: BTreeMap<u64, Box<KeptOutcome>>,
    memory: usize,
    /// When the client was last heard from. `None` once it is retired.
    heard_at: Option<Timestamp>,
    quiet_sweeps: u32,
    /// The write number after the client's last outcome, as of the previous sweep.
    next_at_last_sweep: u64,
}

impl Client {
    /// The least write number above all that are known to have been used.
    fn next_write_number(&self) -> u64 {
        let last = self.outcomes.last_key_value();
        last.map_or(self.forgotten_below, |(number, _)| {
            number.saturating_add(1).max(self.forgotten_below)
        })
    }

    /// Forgets the outcomes below a write number, and gives the memory that this frees.
    fn forget_below(&mut self, write_number: u64) -> usize {
        self.forgotten_below = self.forgotten_below.max(write_number);
        let mut freed = 0;
        while let Some(first) =
            self.outcomes.first_entry().filter(|it| *it.key() < self.forgotten_below)
        {
            freed += first.remove().memory();
        }
        self.memory -= freed;
        freed
    }
}

#[derive(Default)]
pub struct Ledger {
    clients: HashMap<u128, Client>,
    nonces: Nonces,
    outcome_memory: usize,
    swept_at: Option<Duration>,
}

impl Ledger {
    pub fn memory(&self) -> usize {
        self.outcome_memory + self.clients.len() * CLIENT_OVERHEAD + self.nonces.memory()
    }

    /// The memory of nonces whose outcomes are forgotten. It is counted apart from the rest, since a
    /// shortage cannot free it early.
    pub fn spent_memory(&self) -> usize {
        self.nonces.spent_memory()
    }

    /// Forgets the outcomes that a client no longer needs.
    pub fn hear_from(&mut self, contact: Contact) {
        if contact.client == HBASE_CLIENT_ID {
            return;
        }
        let client = self.clients.entry(contact.client).or_default();
        (client.heard_at, client.quiet_sweeps) = (client.heard_at.max(Some(contact.at)), 0);
        self.outcome_memory -= client.forget_below(contact.lowest_unanswered);
    }

    /// The answer to a write that must not be applied, since it has been seen before.
    pub fn earlier_answer(&self, id: WriteId) -> Option<Result<Outcome>> {
        if id.client == HBASE_CLIENT_ID {
            return self.nonces.earlier_answer(id.write_number);
        }
        let client = self.clients.get(&id.client)?;
        if id.write_number < client.forgotten_below {
            let cause = "the region no longer remembers the outcome of its earlier attempts";
            return Some(Err(Error::OutcomeUnknown(cause.into())));
        }
        Some(client.outcomes.get(&id.write_number)?.result.clone())
    }

    /// The fingerprint of the write with this id, if its "after" hooks were due.
    pub fn observed(&self, id: WriteId) -> Option<Fingerprint> {
        if id.client == HBASE_CLIENT_ID {
            return self.nonces.get(id.write_number)?.observed;
        }
        self.clients.get(&id.client)?.outcomes.get(&id.write_number)?.observed
    }

    pub fn remember(
        &mut self,
        id: WriteId,
        row: &[u8],
        (result, observed): (Result<Outcome>, Option<Fingerprint>),
        group: u64,
    ) {
        if id.is_nameless() {
            return;
        }
        let kept = KeptOutcome { row: RowKey::from_slice(row), result, observed, group };
        if id.client == HBASE_CLIENT_ID {
            return self.nonces.remember(id.write_number, kept);
        }
        let client = self.clients.entry(id.client).or_default();
        client.outcomes.entry(id.write_number).or_insert_with(|| {
            client.memory += kept.memory();
            self.outcome_memory += kept.memory();
            Box::new(kept)
        });
    }

    /// Forgets old outcomes, and says whether the region should flush: the manifest then holds row
    /// keys and values of a forgotten client, which must leave the disk too. `fullness` is the used
    /// share of the memory for ledgers.
    pub fn sweep(&mut self, uptime: Duration, now: Timestamp, fullness: f64) -> bool {
        if self.swept_at.is_some_and(|at| uptime < at + SWEEP_INTERVAL) {
            return false;
        }
        self.swept_at = Some(uptime);
        // Nonces give way early, since a steady stream of them would always fill the memory.
        let (mut has_retired, memory_is_short) =
            (self.nonces.sweep(fullness >= 0.5), fullness >= 1.0);
        self.clients.retain(|_, client| {
            let quiet = SWEEP_INTERVAL * client.quiet_sweeps;
            client.quiet_sweeps += 1;
            let is_old = |at: &mut Timestamp| {
                quiet.max(Duration::from_millis(now.saturating_sub(*at))) > RETENTION
            };
            has_retired |= client.heard_at.take_if(is_old).is_some();

            let next = client.next_write_number();
            let seen = std::mem::replace(&mut client.next_at_last_sweep, next);
            if client.heard_at.is_none() {
                self.outcome_memory -= client.forget_below(next);
            } else if memory_is_short && (client.memory > FEW_OUTCOMES || quiet > SHORT_RETENTION) {
                self.outcome_memory -= client.forget_below(seen);
            }
            if client.outcomes.is_empty() {
                // An emptied map keeps its last node.
                client.outcomes = BTreeMap::new();
            }
            if quiet > RETENTION {
                self.outcome_memory -= client.memory;
            }
            quiet <= RETENTION
        });
        has_retired
    }

    /// What must be stored with a flush of the groups up to this one.
    pub fn encode(&self, last_group: u64) -> Vec<u8> {
        self.encode_if(|outcome| outcome.group <= last_group)
    }

    /// What a region inherits that takes over these keys.
    pub fn encode_range(&self, range: &KeyRange) -> Vec<u8> {
        self.encode_if(|outcome| range.contains(&outcome.row))
    }

    fn encode_if(&self, is_wanted: impl Fn(&KeptOutcome) -> bool) -> Vec<u8> {
        let mut out = Vec::new();
        for (&id, client) in &self.clients {
            let Some(at) = client.heard_at else {
                // A write that was under way may have added an outcome since the client retired.
                let numbers = [client.next_write_number(), client.quiet_sweeps.into()];
                encode_client(RETIRED, id, numbers, &mut out);
                continue;
            };
            let lowest_unanswered = client.forgotten_below;
            encode_contact(Contact { client: id, lowest_unanswered, at }, &mut out);
            for (&write_number, it) in client.outcomes.iter().filter(|(_, it)| is_wanted(it)) {
                encode_outcome(write_number, &it.row, (&it.result, it.observed), &mut out);
            }
        }
        for (index, (nonce, it)) in
            self.nonces.outcomes().filter(|(_, it)| is_wanted(it)).enumerate()
        {
            if index == 0 {
                encode_contact(
                    Contact { client: HBASE_CLIENT_ID, lowest_unanswered: 0, at: 0 },
                    &mut out,
                );
            }
            encode_outcome(nonce, &it.row, (&it.result, it.observed), &mut out);
        }
        self.nonces.encode_spent(SPENT, &mut out);
        out
    }

    /// Takes in what a manifest or a log record holds. `None` if that is malformed.
    pub fn absorb(&mut self, mut bytes: &[u8]) -> Option<()> {
        let mut current = None;
        while let Some(&tag) = bytes.split_off_first() {
            if tag == CONTACT {
                let (client, [lowest_unanswered, at]) = take_client(&mut bytes)?;
                self.hear_from(Contact { client, lowest_unanswered, at });
                current = Some(client);
                continue;
            } else if tag == RETIRED {
                let (client, [forgotten_below, quiet_sweeps]) = take_client(&mut bytes)?;
                self.absorb_retired(
                    client,
                    forgotten_below,
                    u16::try_from(quiet_sweeps).ok()?.into(),
                );
                continue;
            } else if tag == SPENT {
                self.nonces.absorb_spent(&mut bytes)?;
                continue;
            }
            let id = WriteId { client: current?, write_number: varint::take(&mut bytes)? };
            let (key, detail) = (varint::take_bytes(&mut bytes)?, varint::take_bytes(&mut bytes)?);
            let result = match tag {
                // An error that this build does not know still says that nothing was applied.
                FAILED => Err(serde_json::from_slice(detail)
                    .unwrap_or_else(|_| Error::Invalid(String::from_utf8_lossy(detail).into()))),
                _ => {
                    let row = (!detail.is_empty()).then(|| Row {
                        key: key.to_vec().into(),
                        cells: Packed::from_written(detail.to_vec()),
                        partial: false,
                    });
                    Ok(Outcome { applied: tag & !OBSERVED == APPLIED, row })
                }
            };
            let observed = match tag & OBSERVED {
                0 => None,
                _ => Some(bytes.split_off(..size_of::<Fingerprint>())?.try_into().ok()?),
            };
            self.remember(id, key, (result, observed), 0);
        }
        Some(())
    }

    /// The other region of a merge may have heard from the client more recently.
    fn absorb_retired(&mut self, id: u128, forgotten_below: u64, quiet_sweeps: u32) {
        let client = self.clients.entry(id).or_insert(Client { quiet_sweeps, ..Client::default() });
        client.quiet_sweeps = client.quiet_sweeps.min(quiet_sweeps);
        self.outcome_memory -= client.forget_below(forgotten_below);
    }
}

const CONTACT: u8 = 0;
const APPLIED: u8 = 1;
const NOT_APPLIED: u8 = 2;
const FAILED: u8 = 3;
const OBSERVED: u8 = 4;
const SPENT: u8 = 8;
const RETIRED: u8 = 9;

/// Encodes which client the outcomes that follow belong to.
pub fn encode_contact(contact: Contact, out: &mut Vec<u8>) {
    encode_client(CONTACT, contact.client, [contact.lowest_unanswered, contact.at], out);
}

fn encode_client(tag: u8, client: u128, numbers: [u64; 2], out: &mut Vec<u8>) {
    out.push(tag);
    out.extend_from_slice(&client.to_le_bytes());
    numbers.into_iter().for_each(|number| varint::put(out, number));
}

fn take_client(bytes: &mut &[u8]) -> Option<(u128, [u64; 2])> {
    let client = u128::from_le_bytes(bytes.split_off(..16)?.try_into().ok()?);
    Some((client, [varint::take(bytes)?, varint::take(bytes)?]))
}

pub fn encode_outcome(
    write_number: u64,
    row: &[u8],
    (result, observed): (&Result<Outcome>, Option<Fingerprint>),
    out: &mut Vec<u8>,
) {
    let tag = result.as_ref().map_or(FAILED, |it| if it.applied { APPLIED } else { NOT_APPLIED });
    out.push(if observed.is_some() { tag | OBSERVED } else { tag });
    varint::put(out, write_number);
    varint::put_bytes(out, row);
    match result {
        Ok(Outcome { row, .. }) => {
            varint::put_bytes(out, row.as_ref().map_or(&[], |row| row.cells.as_bytes()));
        }
        Err(error) => {
            varint::put_bytes(out, &serde_json::to_vec(error).expect("plain data is JSON"))
        }
    }
    out.extend(observed.iter().flatten());
}

#[cfg(test)]
mod tests {
    use super::*;

    const DONE: Result<Outcome> = Ok(Outcome { applied: true, row: None });

    fn with_outcomes(ledger: &mut Ledger, client: u128, count: u64) -> WriteId {
        ledger.hear_from(Contact { client, lowest_unanswered: 0, at: 0 });
        (0..count).for_each(|write_number| {
            ledger.remember(WriteId { client, write_number }, b"r", (DONE, None), 1)
        });
        WriteId { client, write_number: 0 }
    }

    #[test]
    fn a_jump_in_time_refuses_a_retry_and_only_real_waiting_forgets_the_client() {
        let mut ledger = Ledger::default();
        let id = with_outcomes(&mut ledger, 1, 1);
        let later = 100 * RETENTION;
        assert!(ledger.sweep(later, later.as_millis() as u64, 0.0));
        assert!(matches!(ledger.earlier_answer(id), Some(Err(Error::OutcomeUnknown(_)))));
        assert!(!ledger.encode(1).contains(&b'r'), "the row key is still stored");
        for sweep in 1..=601 {
            assert!(ledger.earlier_answer(id).is_some(), "forgotten after {sweep} sweeps");
            ledger.sweep(later + sweep * SWEEP_INTERVAL, 0, 0.0);
        }
        assert_eq!(ledger.memory(), 0);
    }

    #[test]
    fn a_retired_client_is_refused_after_every_reopening_until_the_waits_add_up() {
        let mut ledger = Ledger::default();
        let id = with_outcomes(&mut ledger, 1, 1);
        let later = 100 * RETENTION.as_millis() as u64;
        assert!(ledger.sweep(Duration::ZERO, later, 0.0));
        for sweep in 1..=601 {
            let stored = ledger.encode(1);
            ledger = Ledger::default();
            ledger.absorb(&stored).unwrap();
            let answer = ledger.earlier_answer(id);
            assert!(matches!(answer, Some(Err(Error::OutcomeUnknown(_)))), "{sweep}: {answer:?}");
            assert!(!ledger.sweep(Duration::ZERO, later, 0.0), "it asks for a needless flush");
        }
        assert_eq!((ledger.memory(), ledger.encode(1)), (0, Vec::new()));
    }

    #[test]
    fn a_write_that_ends_after_its_client_was_retired_is_not_applied_again() {
        let mut ledger = Ledger::default();
        let id = with_outcomes(&mut ledger, 1, 0);
        assert!(ledger.sweep(Duration::ZERO, u64::MAX, 0.0));
        ledger.remember(id, b"r", (DONE, None), 1);
        let mut reopened = Ledger::default();
        reopened.absorb(&ledger.encode(1)).unwrap();
        assert!(matches!(reopened.earlier_answer(id), Some(Err(Error::OutcomeUnknown(_)))));
    }

    #[test]
    fn a_merge_keeps_what_either_region_knows_of_a_client_that_one_has_retired() {
        let (mut retired, mut current) = (Ledger::default(), Ledger::default());
        let forgotten = with_outcomes(&mut retired, 1, 1);
        retired.sweep(Duration::ZERO, u64::MAX, 0.0);
        let kept = WriteId { write_number: 1, ..forgotten };
        current.hear_from(Contact { client: 1, lowest_unanswered: 0, at: 0 });
        current.remember(kept, b"s", (DONE, None), 1);
        for parents in [[&retired, &current], [&current, &retired]] {
            let mut merged = Ledger::default();
            merged.absorb(&parents.map(|parent| parent.encode(1)).concat()).unwrap();
            merged.sweep(Duration::ZERO, 0, 0.0);
            assert!(matches!(
                merged.earlier_answer(forgotten),
                Some(Err(Error::OutcomeUnknown(_)))
            ));
            assert_eq!(merged.earlier_answer(kept), Some(DONE));
        }
    }

    #[test]
    fn a_nonce_outlasts_its_outcome_and_storage_and_ends_with_the_window_for_retries() {
        let (mut ledger, id) =
            (Ledger::default(), |write_number| WriteId { client: HBASE_CLIENT_ID, write_number });
        (0..1000).rev().for_each(|nonce| ledger.remember(id(nonce), b"r", (DONE, None), 1));
        (0..20).for_each(|sweep| _ = ledger.sweep(sweep * SWEEP_INTERVAL, 0, 0.5));
        assert!(ledger.memory() < 20_000 && ledger.spent_memory() < 8000);
        let mut heir = Ledger::default();
        heir.absorb(&ledger.encode_range(&KeyRange::default())).unwrap();
        for mut ledger in [ledger, heir] {
            (20..600).for_each(|sweep| _ = ledger.sweep(sweep * SWEEP_INTERVAL, 0, 0.0));
            assert_eq!(
                [0, 1, 1000].map(|it| ledger.earlier_answer(id(it))),
                [None, Some(DONE), None]
            );
            assert!(matches!(ledger.earlier_answer(id(999)), Some(Err(Error::OutcomeUnknown(_)))));
            assert_eq!(
                (600..700).filter(|sweep| ledger.sweep(*sweep * SWEEP_INTERVAL, 0, 0.0)).count(),
                1
            );
            assert_eq!((ledger.memory(), ledger.encode(1)), (0, Vec::new()));
        }
    }

    #[test]
    fn a_shortage_takes_from_large_holders_first() {
        let mut ledger = Ledger::default();
        let (small, large) = (with_outcomes(&mut ledger, 1, 1), with_outcomes(&mut ledger, 2, 500));
        assert!((0..3).all(|sweep| !ledger.sweep(sweep * SWEEP_INTERVAL, 0, 1.0)));
        assert_eq!(ledger.earlier_answer(small), Some(DONE));
        assert!(matches!(ledger.earlier_answer(large), Some(Err(Error::OutcomeUnknown(_)))));
    }
}
