//! Compiled comparisons.

use std::cmp::Ordering;

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use regex::{Regex, RegexBuilder};

use crate::model::{BitOp, Comparator, CompareOp, Comparison, Error, FromBytes, Result};

/// The most that one regular expression may compile to.
pub const REGEX_MEMORY: usize = 256 << 10;
/// The most bytes in a decimal number, whose arithmetic takes quadratic time.
const MOST_DECIMAL: usize = 4096;

pub struct Test {
    op: CompareOp,
    operand: Operand,
}

enum Operand {
    Decimal(BigDecimal),
    Regex(Regex),
    /// In lower case.
    Substring(String),
    Plain(Comparator),
}

impl Test {
    pub fn new(Comparison { op, comparator }: &Comparison) -> Result<Self> {
        use Comparator::*;
        let only_matches = matches!(comparator, Null | Bit { .. } | RegexString(_) | Substring(_));
        if only_matches && !matches!(op, CompareOp::Equal | CompareOp::NotEqual | CompareOp::NoOp) {
            return Err(Error::Invalid(
                "null, bit, regexstring and substring comparators take only = and !=".into(),
            ));
        }
        let operand = match comparator {
            BigDecimal(text) => {
                let number =
                    Some(text).filter(|it| it.len() <= MOST_DECIMAL).and_then(|it| it.parse().ok());
                let invalid =
                    || Error::Invalid(format!("'{}' is not a decimal number", shown(text)));
                Operand::Decimal(number.ok_or_else(invalid)?)
            }
            RegexString(pattern) => Operand::Regex(compile(pattern)?),
            Substring(text) => Operand::Substring(text.to_lowercase()),
            plain => Operand::Plain(plain.clone()),
        };
        Ok(Self { op: *op, operand })
    }

    /// Whether the test searches all of the stored bytes, so that its time grows with their length.
    pub fn searches(&self) -> bool {
        matches!(self.operand, Operand::Regex(_) | Operand::Substring(_))
    }

    /// Fails if the operand is a number and the stored bytes are not.
    #[inline]
    pub fn holds(&self, stored: &[u8]) -> Result<bool> {
        if self.op == CompareOp::NoOp {
            return Ok(false);
        }
        let equal_if = |matches| if matches { Ordering::Equal } else { Ordering::Less };
        let from = |offset: usize, len: usize| {
            let rest = stored.get(offset..).unwrap_or_default();
            &rest[..len.min(rest.len())]
        };
        let ordering = match &self.operand {
            Operand::Plain(Comparator::Binary(value)) => stored.cmp(value),
            Operand::Plain(Comparator::BinaryPrefix(value)) => from(0, value.len()).cmp(value),
            Operand::Plain(Comparator::BinaryComponent { value, offset }) => {
                from(*offset as usize, value.len()).cmp(value)
            }
            Operand::Plain(Comparator::Long(number)) => i64::from_bytes(stored)?.cmp(number),
            Operand::Plain(Comparator::Bit { value, op }) => {
                let leaves_a_bit = |(one, other): (&u8, &u8)| match op {
                    BitOp::And => one & other != 0,
                    BitOp::Or => one | other != 0,
                    BitOp::Xor => one != other,
                };
                equal_if(stored.len() == value.len() && stored.iter().zip(value).any(leaves_a_bit))
            }
            Operand::Plain(_) => equal_if(false),
            Operand::Decimal(number) => decimal(stored)?.cmp(number),
            Operand::Regex(regex) => equal_if(regex.is_match(&String::from_utf8_lossy(stored))),
            Operand::Substring(text) => {
                equal_if(String::from_utf8_lossy(stored).to_lowercase().contains(text))
            }
        };
        Ok(self.op.accepts(ordering))
    }
}

fn decimal(stored: &[u8]) -> Result<BigDecimal> {
    match stored.split_first_chunk() {
        Some((scale, digits)) if (1..=MOST_DECIMAL).contains(&digits.len()) => Ok(BigDecimal::new(
            BigInt::from_signed_bytes_be(digits),
            i32::from_be_bytes(*scale).into(),
        )),
        _ => Err(Error::WrongType(format!(
            "a BigDecimal takes 5 to {} bytes, but the value has {}",
            MOST_DECIMAL + 4,
            stored.len()
        ))),
    }
}

/// The start of a user's text, safe to print.
fn shown(text: &str) -> String {
    text.chars()
        .take(60)
        .map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}

fn compile(pattern: &str) -> Result<Regex> {
    let mut builder = RegexBuilder::new(&from_java(pattern));
    builder.dot_matches_new_line(true).size_limit(REGEX_MEMORY).dfa_size_limit(REGEX_MEMORY);
    builder.build().map_err(|error| {
        // The rest of the message repeats the pattern.
        let cause = error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
        Error::Invalid(format!("cannot use the regular expression '{}': {cause}", shown(pattern)))
    })
}

/// Translates a Java pattern where the syntaxes differ: Java's character classes are ASCII only,
/// and it quotes with `\Q` and `\E`.
fn from_java(mut pattern: &str) -> String {
    let mut out = String::new();
    while let Some((before, after)) = pattern.split_once('\\') {
        out.push_str(before);
        let mut letters = after.chars();
        let letter = letters.next();
        pattern = letters.as_str();
        match letter {
            Some('d') => out.push_str("[[:digit:]]"),
            Some('D') => out.push_str("[[:^digit:]]"),
            Some('w') => out.push_str("[[:word:]]"),
            Some('W') => out.push_str("[[:^word:]]"),
            Some('s') => out.push_str("[[:space:]]"),
            Some('S') => out.push_str("[[:^space:]]"),
            Some(literal @ ('<' | '>')) => out.push(literal),
            Some('Q') => {
                let (quoted, rest) = pattern.split_once("\\E").unwrap_or((pattern, ""));
                out.push_str(&regex::escape(quoted));
                pattern = rest;
            }
            other => out.extend(['\\'].into_iter().chain(other)),
        }
    }
    out + pattern
}
