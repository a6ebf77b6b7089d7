//! HBase's filter language, with forms of Minke's own for the filters that it leaves out.
//!
//! ```
//! use minke::Filter;
//!
//! let filter: Filter = "PrefixFilter('m') AND FirstKeyOnlyFilter()".parse()?;
//! assert_eq!(filter, Filter::AllOf(vec![Filter::prefix("m"), Filter::FirstKeyOnly]));
//! # Ok::<(), minke::Error>(())
//! ```

mod arguments;
mod comparators;
mod error;
mod filters;
mod grammar;

use std::str::FromStr;

pub use self::error::ParseFilterError;
use self::error::Problem;
use crate::Filter;
use crate::limits::MAX_FILTER;

/// Parses a filter whose quoted strings may hold any bytes. For text, use [`str::parse`].
pub fn parse(text: &[u8]) -> Result<Filter, ParseFilterError> {
    let parsed = match text.len() {
        0..=MAX_FILTER => grammar::filter(text),
        size => Err(Problem::new(0, format!("it has {size} bytes, and the limit is {MAX_FILTER}"))),
    };
    parsed.map_err(|problem| ParseFilterError::new(text, problem))
}

/// The name of each filter, and the arguments that it takes.
pub fn filters() -> impl Iterator<Item = (&'static str, &'static str)> {
    filters::FORMS.iter().map(|form| (form.name, form.arguments))
}

impl FromStr for Filter {
    type Err = ParseFilterError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text.as_bytes())
    }
}

#[cfg(test)]
mod tests;
