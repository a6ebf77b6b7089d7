//! What a hook can reach. A filter has only [`log`] and [`arguments`].
//!
//! A hook that passes on the error of a request unchanged, as `?` does, lets the client retry if it
//! was an outage.

use std::collections::BTreeMap;

use crate::wire::{Wire, take_bytes};
use crate::{Get, Mutation, Outcome, Result, Row, Scan, host};

const LOG: i32 = 0;
const ARGUMENTS: i32 = 1;
const PLACE: i32 = 2;
const GET: i32 = 3;
const SCAN: i32 = 4;
const MUTATE: i32 = 5;
const NEXT_ROWS: i32 = 6;

/// What the module was given when it was attached.
pub type Arguments = BTreeMap<String, String>;

/// Writes a line to the server's log.
pub fn log(line: impl AsRef<str>) {
    let _ = host::request(LOG, line.as_ref().as_bytes());
}

/// The module's arguments. They never change, so a `LazyLock` can keep what is made of them.
pub fn arguments() -> Arguments {
    let bytes = host::request(ARGUMENTS, &[]).unwrap_or_default();
    let mut texts = Vec::<String>::take(&mut &bytes[..]).into_iter();
    std::iter::from_fn(|| texts.next().zip(texts.next())).collect()
}

/// Where a call is made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// The table, unless the call is about the whole server.
    pub table: Option<String>,
    /// The region, if the call is about one.
    pub region: Option<Region>,
}

/// A range of the keys of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    /// It is never used for another.
    pub id: u64,
    /// The first key inside.
    pub start: Vec<u8>,
    /// The first key outside. Empty is no bound.
    pub end: Vec<u8>,
}

/// Where this call is made.
pub fn place() -> Result<Place> {
    let input = &mut &host::request(PLACE, &[])?[..];
    let table = Some(String::take(input)).filter(|name| !name.is_empty());
    let region = (!input.is_empty()).then(|| Region {
        id: Wire::take(input),
        start: take_bytes(input).into(),
        end: take_bytes(input).into(),
    });
    Ok(Place { table, region })
}

/// A table as a client has it, or the region of the call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table(String);

impl Table {
    /// Any table. Its own hooks run, to a depth of four.
    pub fn named(name: impl Into<String>) -> Self {
        Self(name.into())
    }

    /// The call's own: reads see only its region and run no hook, and writes go to its table.
    pub fn here() -> Self {
        Self(String::new())
    }

    /// Reads a row.
    pub fn get(&self, get: &Get) -> Result<Option<Row>> {
        self.request(GET, get)
    }

    /// Reads all the rows of a scan, which must fit in the module's memory twice.
    pub fn scan(&self, scan: &Scan) -> Result<Vec<Row>> {
        self.request(SCAN, scan)
    }

    /// Writes a row. If the call holds that row, this waits until the call times out.
    pub fn mutate(&self, mutation: &Mutation) -> Result<Outcome> {
        self.request(MUTATE, mutation)
    }

    fn request<T: Wire>(&self, kind: i32, what: &impl Wire) -> Result<T> {
        let mut request = self.0.encode();
        what.put(&mut request);
        Ok(T::take(&mut &host::request(kind, &request)?[..]))
    }
}

/// One call of an endpoint.
#[derive(Debug)]
pub struct Call {
    /// What the client asks for.
    pub method: String,
    /// Whatever else the client says.
    pub argument: Vec<u8>,
    pub(crate) rows: std::vec::IntoIter<Row>,
}

impl Call {
    /// The next row that the client's scan finds here, or `None` when this call has had its share.
    /// An endpoint that returns before that has done with the region.
    pub fn next_row(&mut self) -> Result<Option<Row>> {
        if self.rows.len() == 0 {
            self.rows = Vec::take(&mut &host::request(NEXT_ROWS, &[])?[..]).into_iter();
        }
        Ok(self.rows.next())
    }
}
