//! Parses a module's output and requests, none of which is trusted.

use std::cmp::Reverse;

use bytes::{Buf, Bytes};

use super::{COMPARISONS, DURABILITIES, IF_ABSENT, NO_CONDITION, SAME_CONDITION};
use crate::coprocessor::wasm::abi::{fault, message};
use crate::filter::language;
use crate::model::limits::{self, MAX_FILTER, MAX_TIMESTAMP, MAX_WHOLE_ROW};
use crate::model::packed::Packed;
use crate::model::{
    Condition, Durability, EncodedFilter, Escaped, Filter, Get, KeyRange, Mutation, Outcome, Query,
    Result, Row, Scan, varint,
};

/// Fields that are left off the end keep what they have in the `old` value.
pub struct Reader(Bytes);

impl Reader {
    pub fn whole<T>(
        what: &str,
        bytes: Bytes,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut reader = Self(bytes);
        let parsed = parse(&mut reader).and_then(|value| match reader.0.len() {
            0 => Ok(value),
            len => Err(fault(format!("{len} byte(s) follow its end"))),
        });
        let invalid =
            |cause: String| format!("its {what} is invalid: {}", message(cause.as_bytes()));
        parsed.map_err(|error| fault(invalid(error.to_string())))
    }

    fn or<T>(&mut self, old: T, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.0.is_empty() { Ok(old) } else { parse(self) }
    }

    fn number(&mut self) -> Result<u64> {
        let mut rest = &self.0[..];
        let number = varint::take(&mut rest).ok_or_else(|| fault("it ends too soon"))?;
        self.0.advance(self.0.len() - rest.len());
        Ok(number)
    }

    fn flag(&mut self) -> Result<bool> {
        Ok(self.number()? != 0)
    }

    fn bytes(&mut self) -> Result<Bytes> {
        let len = usize::try_from(self.number()?).ok().filter(|len| *len <= self.0.len());
        Ok(self.0.split_to(len.ok_or_else(|| fault("it ends too soon"))?))
    }

    pub fn rest(&mut self) -> Bytes {
        std::mem::take(&mut self.0)
    }

    pub fn text(&mut self) -> Result<String> {
        String::from_utf8(self.bytes()?.into()).map_err(|_| fault("a name is not UTF-8"))
    }

    fn packed(&mut self) -> Result<Packed> {
        self.bytes()?.try_into().map_err(fault)
    }

    fn row(&mut self) -> Result<Row> {
        let row = Row { key: self.bytes()?, cells: self.packed()?, partial: false };
        limits::check_row_key(&row.key)?;
        let is_stamped = |timestamp: Option<u64>| timestamp.is_some_and(|it| it <= MAX_TIMESTAMP);
        if !row.cells.iter().all(|it| it.tag == 0 && it.ttl.is_none() && is_stamped(it.timestamp)) {
            return Err(fault("a cell must have the tag 0x80, and a valid timestamp"));
        }
        if !row.cells().is_sorted_by_key(|it| (it.family, it.qualifier, Reverse(it.timestamp))) {
            return Err(fault("the cells of a row are out of order"));
        }
        Ok(row)
    }

    /// Reads at most one row, which must have this key.
    pub fn row_of(&mut self, key: &[u8]) -> Result<Option<Row>> {
        match self.or(None, |it| it.row().map(Some))? {
            Some(row) if row.key != key => Err(stray(&row)),
            row => Ok(row),
        }
    }

    /// Reads rows, which must be ones that this scan could have found.
    pub fn rows_of(&mut self, scan: &Scan) -> Result<Vec<Row>> {
        let (mut rows, mut size, mut keys) = (Vec::new(), 0, scan.range());
        while !self.0.is_empty() {
            let row = self.row()?;
            if !keys.contains(&row.key) {
                return Err(stray(&row));
            }
            keys.skip_past(&row.key, scan.reverse);
            size += row.size() + size_of::<Row>();
            limits::check_size("the list of rows", size, MAX_WHOLE_ROW)?;
            rows.push(row);
        }
        Ok(rows)
    }

    fn query(&mut self, old: &Query) -> Result<Query> {
        let mut query =
            Query { columns: self.or(old.columns.clone(), Self::packed)?, ..old.clone() };
        if query.columns.iter().any(|column| column.tag > 1) {
            return Err(fault("a column must have the tag 0 or 1"));
        }
        let text = self.or(Bytes::new(), Self::bytes)?;
        if !text.is_empty() {
            limits::check_size("the filter", text.len(), MAX_FILTER)?;
            let added = language::parse(&text).map_err(|error| fault(error.to_string()))?;
            let filter = match &old.filter {
                Some(filter) => Filter::AllOf(vec![filter.decode()?, added]),
                None => added,
            };
            query.filter = Some(Box::new(EncodedFilter::new(&filter)));
        }
        query.versions = self.or(old.versions.into(), Self::number)?.try_into().unwrap_or(u32::MAX);
        query.time.start = self.or(old.time.start, Self::number)?;
        query.time.end = self.or(old.time.end, Self::number)?;
        Ok(query)
    }

    pub fn get(&mut self, old: &Get) -> Result<Get> {
        Ok(Get { row: self.bytes()?, query: self.query(&old.query)? })
    }

    pub fn scan(&mut self, old: &Scan) -> Result<Scan> {
        let KeyRange { start, end } = old.range();
        let start = self.or(start, Self::bytes)?;
        let end = self.or(end, |it| Ok(Some(it.bytes()?).filter(|end| !end.is_empty())))?;
        let mut scan = Scan::new().within(KeyRange { start, end });
        scan.limit = self.or(old.limit, |it| Ok(Some(it.number()?).filter(|rows| *rows > 0)))?;
        scan.reverse = self.or(old.reverse, Self::flag)?;
        Ok(scan.with_query(self.query(&old.query)?))
    }

    pub fn durability(&mut self) -> Result<Option<Durability>> {
        let number = self.number()?;
        let known = usize::try_from(number).ok().and_then(|it| DURABILITIES.get(it));
        known.copied().ok_or_else(|| fault(format!("{number} is not a durability")))
    }

    fn condition(&mut self, old: &Mutation) -> Result<Option<Box<Condition>>> {
        let condition = match self.or(SAME_CONDITION, Self::number)? {
            NO_CONDITION => return Ok(None),
            SAME_CONDITION => return Ok(old.condition.clone()),
            IF_ABSENT => Condition::absent(&self.text()?, self.bytes()?),
            number => {
                let op = usize::try_from(number - IF_ABSENT - 1).ok();
                let op = op.and_then(|op| COMPARISONS.get(op));
                let op = op.ok_or_else(|| fault(format!("{number} is not a condition")))?;
                Condition::compare(&self.text()?, self.bytes()?, *op, self.bytes()?)
            }
        };
        Ok(Some(Box::new(condition)))
    }

    pub fn mutation(&mut self, old: &Mutation) -> Result<Mutation> {
        Ok(Mutation {
            row: self.bytes()?,
            edits: self.packed()?,
            durability: self.or(old.durability, Self::durability)?,
            condition: self.condition(old)?,
        })
    }

    pub fn outcome_of(&mut self, key: &[u8]) -> Result<Outcome> {
        Ok(Outcome { applied: self.or(true, Self::flag)?, row: self.row_of(key)? })
    }
}

fn stray(row: &Row) -> crate::Error {
    fault(format!("row '{}' was not asked for, or is out of order", Escaped::brief(&row.key)))
}
