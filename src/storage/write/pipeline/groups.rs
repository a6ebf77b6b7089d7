//! Writes that are ordered but not yet visible.
//!
//! Writes gather in the open group, which becomes one log record. Groups complete in order, and a
//! reply leaves with the group that was open when its last write was answered. So a reply, even
//! that of a failed check, never reveals a write that could still be lost.

use std::collections::VecDeque;

use super::batches::BatchId;
use super::driver::LogRecord;
use crate::model::spec::TableSpec;
use crate::model::{Durability, Outcome, Result, Timestamp};
use crate::runtime::memory::Charge;
use crate::storage::Engine;
use crate::storage::log::record;
use crate::storage::memstore::{RowKey, RowMap, RowState};
use crate::storage::write::evaluate::Unpublished;
use crate::storage::write::ledger::{self, Contact};

const GROUP_BYTES: usize = 2 << 20;
/// This many groups keep the log busy. While they are on their way, the open group grows instead.
const MOST_SUBMITTED: usize = 4;
/// A log that pays for each request makes few. A write that stayed in the open group would miss the
/// next of them, so such a log takes this many groups, as long as each is small.
const MOST_SUBMITTED_IF_BILLED: usize = 256;
const SMALL_GROUP_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Group {
    pub number: u64,
    /// The group's log record, or the last record before it if it needs none.
    pub sequence: u64,
    pub rows: RowMap,
    pub replies: Vec<BatchId>,
    /// The strongest durability that any of its writes asks for. `None` if it has only replies.
    pub durability: Option<Durability>,
    /// The encoded outcomes of its writes, in runs that each start with their client's contact.
    outcomes: Vec<u8>,
    last_contact: Option<Contact>,
}

impl Group {
    fn is_empty(&self) -> bool {
        self.durability.is_none() && self.replies.is_empty()
    }
}

pub struct Groups {
    open: Group,
    submitted: VecDeque<Group>,
    /// The last record that was sent to the log.
    sequence: u64,
    /// The last record that the log has confirmed.
    logged: u64,
    charge: Charge,
    most_submitted_if_small: usize,
    most_submitted_if_full: usize,
}

impl Groups {
    /// Goes on after log record `sequence`. Group 0 stands for all that came before.
    pub fn after(sequence: u64, engine: &Engine) -> Self {
        Self {
            open: Group { number: 1, ..Group::default() },
            submitted: VecDeque::new(),
            sequence,
            logged: sequence,
            charge: engine.memstores.charge(0),
            most_submitted_if_small: match engine.log_disk.bill() {
                Some(_) => MOST_SUBMITTED_IF_BILLED,
                None => MOST_SUBMITTED,
            },
            most_submitted_if_full: engine.log_disk.settings().full_groups_at_once,
        }
    }

    pub fn open_number(&self) -> u64 {
        self.open.number
    }

    /// The last group that is visible.
    pub fn completed_number(&self) -> u64 {
        self.submitted.front().unwrap_or(&self.open).number - 1
    }

    pub fn is_full(&self) -> bool {
        self.open_bytes() >= GROUP_BYTES
    }

    fn open_bytes(&self) -> usize {
        self.open.rows.memory() + self.open.outcomes.len()
    }

    /// The states of a row that are not yet visible, newest first.
    pub fn unpublished(&self, key: &[u8]) -> Unpublished {
        let groups = [&self.open].into_iter().chain(self.submitted.iter().rev());
        groups.filter_map(|group| group.rows.get(key).cloned()).collect()
    }

    pub fn add_changes(&mut self, key: &[u8], changes: RowState, table: &TableSpec) {
        if !changes.is_empty() {
            self.open.rows.add(RowKey::from_slice(key), changes, table);
        }
    }

    pub fn add_outcome(
        &mut self,
        contact: Contact,
        write_number: u64,
        key: &[u8],
        result: (&Result<Outcome>, Option<ledger::Fingerprint>),
        durability: Durability,
    ) {
        let group = &mut self.open;
        group.durability = group.durability.max(Some(durability));
        if (ledger::WriteId { client: contact.client, write_number }).is_nameless() {
            return;
        }
        if group.last_contact.replace(contact) != Some(contact) {
            ledger::encode_contact(contact, &mut group.outcomes);
        }
        ledger::encode_outcome(write_number, key, result, &mut group.outcomes);
    }

    pub fn reply_with_open_group(&mut self, batch: BatchId) {
        self.open.replies.push(batch);
    }

    pub fn can_submit(&self) -> bool {
        let most = match self.open_bytes() {
            ..SMALL_GROUP_BYTES => self.most_submitted_if_small,
            GROUP_BYTES.. => self.most_submitted_if_full,
            _ => MOST_SUBMITTED,
        };
        !self.open.is_empty()
            && self.submitted.len() < most
            && self.sequence - self.logged < most as u64
    }

    /// Closes the open group, and gives its record if it needs one.
    pub fn submit(&mut self, timestamp_floor: Timestamp) -> Option<LogRecord> {
        let next = Group { number: self.open.number + 1, ..Group::default() };
        let mut group = std::mem::replace(&mut self.open, next);
        let outcomes = std::mem::take(&mut group.outcomes);
        let record = group.durability.filter(|it| *it > Durability::SkipWal).map(|durability| {
            self.sequence += 1;
            let payload = record::encode(timestamp_floor, &outcomes, &group.rows);
            LogRecord { sequence: self.sequence, payload, durability }
        });
        group.sequence = self.sequence;
        self.submitted.push_back(group);
        record
    }

    /// Whether the log has yet to confirm a record.
    pub fn awaits_log(&self) -> bool {
        self.sequence > self.logged
    }

    pub fn confirm(&mut self, sequence: u64) {
        self.logged = self.logged.max(sequence);
    }

    /// The next group that is as durable as it asked to be.
    pub fn take_completed(&mut self) -> Option<Group> {
        let group = self.submitted.front()?;
        if group.durability > Some(Durability::AsyncWal) && group.sequence > self.logged {
            return None;
        }
        let group = self.submitted.pop_front();
        // Thousands of idle regions must not each keep room for groups.
        if self.submitted.is_empty() {
            self.submitted = VecDeque::new();
        }
        group
    }

    /// Counts the groups against the memstores' budget.
    pub fn recharge(&mut self) {
        self.charge.set(self.submitted.iter().chain([&self.open]).map(|it| it.rows.memory()).sum());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::meters::s3::{Bill, Prices};
    use crate::runtime::clock::ManualClock;
    use crate::storage::disk::SimulatedDisk;

    #[test]
    fn a_billed_log_takes_many_groups_if_they_are_small() {
        let submitted = |disk: SimulatedDisk, bytes| {
            let engine = Engine::new(Arc::new(disk), Arc::new(ManualClock::default()), 0, 0);
            let mut groups = Groups::after(0, &engine);
            let submit = || {
                groups.open.durability = Some(Durability::FsyncWal);
                groups.open.outcomes = vec![0; bytes];
                groups.can_submit().then(|| groups.submit(0))
            };
            std::iter::from_fn(submit).count()
        };
        let billed = SimulatedDisk::default().share_billed(Bill::new(true, Prices::STANDARD));
        assert_eq!(submitted(billed.share(), 100), MOST_SUBMITTED);
        assert_eq!(submitted(billed.clone(), 100), MOST_SUBMITTED_IF_BILLED);
        assert_eq!(submitted(billed, SMALL_GROUP_BYTES), MOST_SUBMITTED);
    }
}
