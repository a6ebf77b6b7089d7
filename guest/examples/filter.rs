//! Passes the cells whose value is a number, as text, that is a multiple of the filter's argument.

use minke_guest::{Cell, Result};

struct MultipleOf(i64);

impl MultipleOf {
    fn new(argument: &[u8]) -> Result<Self> {
        Ok(Self(str::from_utf8(argument)?.parse()?))
    }

    /// An argument of 0 makes it panic, which fails the read and nothing else.
    fn passes_cell(&mut self, cell: &Cell) -> Result<bool> {
        let number = str::from_utf8(cell.value).ok().and_then(|text| text.parse::<i64>().ok());
        Ok(number.is_some_and(|number| number % self.0 == 0))
    }
}

minke_guest::export_filter!(MultipleOf: passes_cell);
