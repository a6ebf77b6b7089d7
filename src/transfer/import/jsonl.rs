//! Reads the JSON Lines that `export` writes, a cell at a time, so that no row need fit in memory.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::messages::excerpt;
use super::row_reader::{RowReader, SourceRow};
use super::timestamp;
use crate::limits::{MAX_FAMILIES, MAX_FRAME};
use crate::transfer::json::{JsonBytes, Retention};
use crate::{Escaped, Put, Timestamp};

/// A row of more bytes is sent as several puts.
const PIECE_BYTES: usize = 1 << 20;
/// The bytes that each cell is counted as, beyond its names and value.
const CELL_OVERHEAD: usize = 32;
/// The length of the largest cell, if every byte of it is written as `\u00NN`.
const MAX_CELL_TEXT: u64 = 6 * MAX_FRAME as u64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a cell")]
struct Cell {
    family: String,
    qualifier: JsonBytes<Vec<u8>>,
    #[serde(default, deserialize_with = "timestamp::from_json")]
    timestamp: Option<Timestamp>,
    #[serde(default, deserialize_with = "timestamp::ttl_from_json")]
    ttl_ms: Option<u64>,
    value: JsonBytes<Vec<u8>>,
}

impl Cell {
    fn size(&self) -> usize {
        CELL_OVERHEAD + self.family.len() + self.qualifier.0.len() + self.value.0.len()
    }
}

/// What the parser is about to read.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    BetweenRows,
    BeforeField,
    BeforeCell,
}

#[derive(Default)]
struct Row {
    line: u64,
    key: Option<Vec<u8>>,
    has_cells: bool,
    /// The cells that are read and not yet sent. If they come before the row's key, they all wait
    /// here.
    pending: VecDeque<Cell>,
    pending_bytes: usize,
    partly_sent: bool,
}

pub struct JsonLines {
    text: Scanner,
    state: State,
    row: Row,
    /// The settings of the exported families that had a TTL, from the rows read so far.
    pub families: BTreeMap<String, Retention>,
}

impl JsonLines {
    pub fn new(text: Box<dyn Read>) -> Self {
        let text = Scanner { input: BufReader::with_capacity(64 << 10, text), line: 1 };
        Self { text, state: State::default(), row: Row::default(), families: BTreeMap::new() }
    }

    /// Reads the start of a row, a field or a cell. False at the end of the input.
    fn advance(&mut self) -> Result<bool> {
        let Self { text, state, row, families } = self;
        match state {
            State::BetweenRows => {
                match text.peek()? {
                    None => return Ok(false),
                    Some(b'[') => bail!("this is one JSON array; put each row on its own line"),
                    Some(_) => {}
                }
                text.expect(b"{", r#"a row such as {"row": …, "cells": […]}"#)?;
                (*row, *state) = (Row { line: text.line, ..Row::default() }, State::BeforeField);
            }
            State::BeforeField => {
                let name: String = text.value()?;
                text.expect(b":", "':'")?;
                match name.as_str() {
                    "row" if row.key.is_none() => {
                        row.key = Some(text.value::<JsonBytes<Vec<u8>>>()?.0);
                        self.end_field()?;
                    }
                    "cells" if !row.has_cells => {
                        text.expect(b"[", "a list of cells")?;
                        ensure!(text.peek()? != Some(b']'), "the row has no cells");
                        (row.has_cells, *state) = (true, State::BeforeCell);
                    }
                    "families" => {
                        for (name, retention) in text.value::<BTreeMap<String, Retention>>()? {
                            let earlier = families.insert(name.clone(), retention);
                            ensure!(
                                earlier.is_none_or(|earlier| earlier == retention),
                                "an earlier line gives family {:?} other settings",
                                excerpt(&name)
                            );
                        }
                        ensure!(families.len() <= MAX_FAMILIES, "over {MAX_FAMILIES} families");
                        self.end_field()?;
                    }
                    "row" | "cells" => bail!("the row has {name:?} twice"),
                    _ => {
                        bail!(r#"unknown field {:?}; a row has "row" and "cells""#, excerpt(&name))
                    }
                }
            }
            State::BeforeCell => {
                let cell: Cell = text.value()?;
                row.pending_bytes += cell.size();
                row.pending.push_back(cell);
                if text.expect(b",]", "',' or ']'")? == b']' {
                    self.end_field()?;
                }
            }
        }
        Ok(true)
    }

    fn end_field(&mut self) -> Result<()> {
        if self.text.expect(b",}", "',' or '}'")? == b',' {
            self.state = State::BeforeField;
            return Ok(());
        }
        ensure!(self.row.key.is_some(), r#"the row has no "row", which is its key"#);
        ensure!(self.row.has_cells, r#"the row has no "cells""#);
        self.state = State::BetweenRows;
        Ok(())
    }

    fn take_piece(&mut self) -> Option<SourceRow> {
        let row = &mut self.row;
        let is_due = self.state == State::BetweenRows || row.pending_bytes >= PIECE_BYTES;
        let key = row.key.as_ref().filter(|_| is_due && !row.pending.is_empty())?;
        let (mut put, mut cells, mut bytes) = (Put::new(key), 0, 0);
        while bytes < PIECE_BYTES
            && let Some(cell) = row.pending.pop_front()
        {
            (cells, bytes) = (cells + 1, bytes + cell.size());
            let Cell { family, qualifier, timestamp, ttl_ms, value } = cell;
            put.add_expiring(&family, &qualifier.0, timestamp, ttl_ms, &value.0);
        }
        row.pending_bytes -= bytes;
        let continues = std::mem::replace(&mut row.partly_sent, true);
        Some(SourceRow { line: row.line, put, cells, continues })
    }
}

impl RowReader for JsonLines {
    fn next_row(&mut self) -> Result<Option<SourceRow>> {
        loop {
            if let Some(piece) = self.take_piece() {
                return Ok(Some(piece));
            }
            let advanced = self.advance().with_context(|| match self.state {
                State::BetweenRows => format!("line {}", self.text.line),
                _ => format!("line {}", self.row.line),
            });
            if !advanced? {
                return Ok(None);
            }
        }
    }
}

/// The input, and the line of its next byte.
struct Scanner {
    input: BufReader<Box<dyn Read>>,
    line: u64,
}

impl Scanner {
    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.input.fill_buf().context("cannot read")?.first().copied() {
                Some(byte) if byte.is_ascii_whitespace() => self.read_exact(&mut [0])?,
                next => return Ok(next),
            }
        }
    }

    fn expect(&mut self, marks: &[u8], wanted: &str) -> Result<u8> {
        match self.peek()? {
            Some(mark) if marks.contains(&mark) => {
                self.input.consume(1);
                Ok(mark)
            }
            Some(0 | 0xFE | 0xFF) => bail!("this is not UTF-8 text; save the file as UTF-8"),
            Some(other) => bail!("expected {wanted}, found '{}'", Escaped(&[other])),
            None => bail!("the file ends inside this row"),
        }
    }

    /// Reads a string or an object. After those, unlike a number, the parser reads no further byte.
    fn value<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut json = serde_json::Deserializer::from_reader(self.by_ref().take(MAX_CELL_TEXT));
        T::deserialize(&mut json).map_err(|error| {
            if error.is_eof() {
                return anyhow!("the file ends inside this row");
            }
            // The error's position is dropped, since it counts from the start of the value.
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&message[..], |(cause, _)| cause);
            anyhow!("{}", Escaped(&cause.as_bytes()[..cause.len().min(200)]))
        })
    }
}

impl Read for Scanner {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.line += buffer[..count].iter().filter(|&&byte| byte == b'\n').count() as u64;
        Ok(count)
    }
}
