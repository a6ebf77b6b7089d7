//! Encodes a module's input.

use super::{DURABILITIES, NO_CONDITION, SAME_CONDITION};
use crate::model::{Durability, Get, KeyRange, Mutation, Outcome, Query, Row, Scan, varint};

#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn with(write: impl FnOnce(&mut Self)) -> Vec<u8> {
        let mut writer = Self::default();
        write(&mut writer);
        writer.0
    }

    pub fn number(&mut self, number: impl Into<u64>) {
        varint::put(&mut self.0, number.into());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        varint::put_bytes(&mut self.0, bytes);
    }

    /// Writes the last field, which needs no length.
    pub fn rest(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub fn row(&mut self, row: &Row) {
        self.bytes(&row.key);
        // The cells of the ABI have no TTL.
        let plain = row.has_ttls().then(|| Row::new("", row.cells()));
        self.bytes(plain.as_ref().unwrap_or(row).cells.as_bytes());
    }

    pub fn rows<'a>(&mut self, rows: impl IntoIterator<Item = &'a Row>) {
        rows.into_iter().for_each(|row| self.row(row));
    }

    pub fn keys(&mut self, keys: &KeyRange) {
        // In the ABI an empty end means unbounded, so an empty range is written another way.
        let (start, end) = match keys.end.as_deref() {
            Some([]) => (&[0][..], &[0][..]),
            end => (&keys.start[..], end.unwrap_or_default()),
        };
        self.bytes(start);
        self.bytes(end);
    }

    fn query(&mut self, query: &Query) {
        self.bytes(query.columns.as_bytes());
        // This field is for a filter that the module adds, so it starts empty.
        self.bytes(&[]);
        self.number(query.versions);
        self.number(query.time.start);
        self.number(query.time.end);
    }

    pub fn get(&mut self, get: &Get) {
        self.bytes(&get.row);
        self.query(&get.query);
    }

    pub fn scan(&mut self, scan: &Scan) {
        self.keys(&scan.range());
        self.number(scan.limit.unwrap_or(0));
        self.number(scan.reverse);
        self.query(&scan.query);
    }

    pub fn durability(&mut self, durability: Option<Durability>) {
        self.number(DURABILITIES.iter().position(|it| *it == durability).unwrap_or(0) as u64);
    }

    pub fn mutation(&mut self, mutation: &Mutation) {
        self.bytes(&mutation.row);
        self.bytes(mutation.edits.as_bytes());
        self.durability(mutation.durability);
        self.number(if mutation.condition.is_some() { SAME_CONDITION } else { NO_CONDITION });
    }

    pub fn outcome(&mut self, outcome: &Outcome) {
        self.number(outcome.applied);
        self.rows(&outcome.row);
    }
}
