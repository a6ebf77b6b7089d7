//! The built-in endpoint `aggregation`, which every table has.

use async_trait::async_trait;

use super::{Call, Coprocessor, Endpoint, Environment};
use crate::model::{Aggregate, Cell, Error, Escaped, Result, codec};
use crate::rpc::message::Aggregation;

pub struct Aggregator;

impl Coprocessor for Aggregator {
    fn endpoint(&self) -> Option<&dyn Endpoint> {
        Some(self)
    }
}

#[async_trait]
impl Endpoint for Aggregator {
    async fn call(&self, _: &Environment, call: &mut Call) -> Result<Vec<u8>> {
        let mut total = Accumulator::new(&call.argument)?;
        while let Some(rows) = call.next_rows().await? {
            for row in &rows {
                total.rows += 1;
                for cell in row.cells() {
                    if total.offer(&cell).map_err(|value| total.not_a_number(row.key(), &value))? {
                        break;
                    }
                }
            }
        }
        Ok(total.encode())
    }
}

/// The count or aggregate of the rows so far.
pub struct Accumulator {
    asked: Aggregation,
    pub rows: u64,
    aggregate: Aggregate,
}

impl Accumulator {
    pub fn new(argument: &[u8]) -> Result<Self> {
        let asked = codec::decode(argument).map_err(Error::Invalid)?;
        Ok(Self { asked, rows: 0, aggregate: Aggregate::default() })
    }

    /// Takes the cells of a row in order, and returns true when it needs no more of them. The error
    /// is the text of a value that is not a number.
    #[inline]
    pub fn offer(&mut self, cell: &Cell) -> Result<bool, String> {
        let Aggregation::Column { family, qualifier, format } = &self.asked else {
            return Ok(true);
        };
        let is_wanted = cell.family == family && cell.qualifier == qualifier;
        if is_wanted {
            let number = format.parse(cell.value);
            self.aggregate.add(number.ok_or_else(|| Escaped::brief(cell.value).to_string())?);
        }
        Ok(is_wanted)
    }

    pub fn not_a_number(&self, row: &[u8], value: &str) -> Error {
        let column = match &self.asked {
            Aggregation::Rows => String::new(),
            Aggregation::Column { family, qualifier, .. } => {
                format!("{family}:{}", Escaped::brief(qualifier))
            }
        };
        let row = Escaped::brief(row);
        Error::WrongType(format!("{column} of row '{row}' is not a number: it holds '{value}'"))
    }

    /// Encodes the result as one part of the answer.
    pub fn encode(&self) -> Vec<u8> {
        let mut part = Vec::new();
        match self.asked {
            Aggregation::Rows => codec::encode(&self.rows, &mut part),
            Aggregation::Column { .. } => codec::encode(&self.aggregate, &mut part),
        }
        part
    }
}
