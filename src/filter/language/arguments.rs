//! One argument of a filter, and what it can stand for.

use std::str::FromStr;

use bytes::Bytes;

use super::error::{Problem, Result, excerpt};
use crate::CompareOp;

pub struct Argument<'a> {
    /// The argument as written, with any quotes. If it starts with a quote, it ends with another.
    text: &'a [u8],
    at: usize,
}

impl<'a> Argument<'a> {
    pub fn new(text: &'a [u8], at: usize) -> Self {
        Self { text, at }
    }

    pub fn is_quoted(&self) -> bool {
        self.text.starts_with(b"'")
    }

    pub fn bytes(&self) -> Result<Bytes> {
        let [b'\'', inside @ .., b'\''] = self.text else {
            let curly = ["‘", "’", "“"].iter().any(|mark| self.text.starts_with(mark.as_bytes()));
            let quotes = if curly { "straight single quotes" } else { "single quotes" };
            return Err(self.is_not(&format!("a string in {quotes}")));
        };
        let (mut bytes, mut inside) = (Vec::with_capacity(inside.len()), inside.iter());
        while let Some(&byte) = inside.next() {
            bytes.push(byte);
            if byte == b'\'' {
                inside.next();
            }
        }
        Ok(bytes.into())
    }

    pub fn boolean(&self) -> Result<bool> {
        parse(&self.text.to_ascii_lowercase()).ok_or_else(|| self.is_not("true or false"))
    }

    /// A number from zero to the most that Java's `long` holds.
    pub fn long(&self) -> Result<u64> {
        self.up_to(i64::MAX as u64)
    }

    /// A number from zero to the most that Java's `int` holds.
    pub fn int(&self) -> Result<u32> {
        self.up_to(i32::MAX as u64).map(|number| number as u32)
    }

    fn up_to(&self, most: u64) -> Result<u64> {
        let number = parse(self.text).filter(|&number| number <= most);
        number.ok_or_else(|| self.is_not(&format!("a whole number from 0 to {most}")))
    }

    pub fn chance(&self) -> Result<f32> {
        let chance = parse(self.text).filter(|chance| (0.0..=1.0).contains(chance));
        chance.ok_or_else(|| self.is_not("a number from 0 to 1"))
    }

    pub fn operator(&self) -> Result<CompareOp> {
        Ok(match self.text {
            b"<" => CompareOp::Less,
            b"<=" => CompareOp::LessOrEqual,
            b"=" => CompareOp::Equal,
            b"!=" => CompareOp::NotEqual,
            b">=" => CompareOp::GreaterOrEqual,
            b">" => CompareOp::Greater,
            b"NO_OP" => CompareOp::NoOp,
            _ => return Err(self.is_not("one of <, <=, =, !=, >=, > and NO_OP")),
        })
    }

    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem::new(self.at, message)
    }

    pub fn is_not(&self, wanted: &str) -> Problem {
        self.problem(format!("expected {wanted}, found {}", excerpt(self.text)))
    }
}

pub fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}
