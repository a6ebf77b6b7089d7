//! The built-in endpoint `aggregation`, which every table has.

use async_trait::async_trait;

use super::{Call, Coprocessor, Endpoint, Environment};
use crate::model::{Aggregate, Error, Escaped, Result, codec};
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
        let mut part = Vec::new();
        let Aggregation::Column { family, qualifier, format } =
            codec::decode(&call.argument).map_err(Error::Invalid)?
        else {
            let mut count = 0u64;
            while let Some(rows) = call.next_rows().await? {
                count += rows.len() as u64;
            }
            codec::encode(&count, &mut part);
            return Ok(part);
        };
        let mut aggregate = Aggregate::default();
        while let Some(rows) = call.next_rows().await? {
            for row in &rows {
                let Some(value) = row.value(&family, &qualifier[..]) else { continue };
                aggregate.add(format.parse(value).ok_or_else(|| {
                    let [key, qualifier, value] =
                        [row.key(), &qualifier, value].map(Escaped::brief);
                    Error::WrongType(format!(
                        "{family}:{qualifier} of row '{key}' is not a number: it holds '{value}'"
                    ))
                })?);
            }
        }
        codec::encode(&aggregate, &mut part);
        Ok(part)
    }
}
