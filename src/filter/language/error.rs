//! Errors that point into the text.

use crate::{Error, Escaped};

/// Bytes shown on each side of a mistake, and of any one word.
const CONTEXT: usize = 40;

/// Why a text is not a filter.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("column {column} of the filter: {problem}")]
pub struct ParseFilterError {
    column: usize,
    problem: String,
    pointer: String,
}

impl ParseFilterError {
    pub(super) fn new(text: &[u8], Problem { at, message }: Problem) -> Self {
        let (before, after) = text.split_at(at);
        let column = String::from_utf8_lossy(before).chars().count() + 1;
        let shown = before.len().saturating_sub(CONTEXT);
        let before = format!("{}{}", if shown > 0 { "..." } else { "" }, Escaped(&before[shown..]));
        let pointer = format!("  {before}{}\n  {}^", excerpt(after), " ".repeat(before.len()));
        Self { column, problem: message, pointer }
    }

    /// Where the mistake is, in characters from the start of the text. The first is 1.
    pub fn column(&self) -> usize {
        self.column
    }

    /// Two lines of ASCII: the text around the mistake, and a caret beneath it.
    pub fn pointer(&self) -> &str {
        &self.pointer
    }
}

impl From<ParseFilterError> for Error {
    fn from(error: ParseFilterError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// A mistake at a byte offset.
pub(super) struct Problem {
    at: usize,
    message: String,
}

impl Problem {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }
}

pub(super) type Result<T> = std::result::Result<T, Problem>;

/// The start of some input, short and safe to print.
pub(super) fn excerpt(text: &[u8]) -> String {
    match text.split_at_checked(CONTEXT) {
        Some((start, [_, ..])) => format!("{}...", Escaped(start)),
        _ => Escaped(text).to_string(),
    }
}
