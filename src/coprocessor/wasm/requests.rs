//! What a module asks of its environment.

use bytes::Bytes;

use super::abi::{GET, MUTATE, NEXT_ROWS, PLACE, SCAN, fault};
use super::fields::{Reader, Writer};
use crate::coprocessor::{Call, Environment};
use crate::model::limits::check_size;
use crate::model::{Get, Mutation, Put, Result, Row, Scan};

/// An empty name of a table stands for the call's own region.
pub enum Request {
    /// Asks for the call's table and region.
    Place,
    Get(String, Get),
    Scan(String, Scan),
    Mutate(String, Mutation),
    NextRows,
}

impl Request {
    pub fn parse(kind: i32, bytes: Bytes) -> Result<Self> {
        Reader::whole("request", bytes, |it| {
            Ok(match kind {
                PLACE => Self::Place,
                GET => Self::Get(it.text()?, it.get(&Get::new(""))?),
                SCAN => Self::Scan(it.text()?, it.scan(&Scan::new())?),
                MUTATE => Self::Mutate(it.text()?, it.mutation(&Put::new("").into())?),
                NEXT_ROWS => Self::NextRows,
                _ => return Err(fault(format!("{kind} is not a kind of request"))),
            })
        })
    }

    /// The rows of a scan take up to `limit` bytes. An error is for the module to deal with.
    pub async fn serve(
        self,
        at: &Environment,
        call: Option<&mut Call>,
        limit: usize,
    ) -> Result<Vec<u8>> {
        let mut out = Writer::default();
        let mut add = |row: &Row| {
            out.row(row);
            check_size("the result of a module's scan", out.0.len(), limit)
        };
        match self {
            Self::Place => {
                out.bytes(at.table_name().unwrap_or_default().as_bytes());
                if let Some((id, keys)) = at.region() {
                    out.number(id);
                    out.keys(keys);
                }
            }
            Self::Get(table, get) if table.is_empty() => out.rows(&at.get(get).await?),
            Self::Get(table, get) => out.rows(&at.table(&table).get(get).await?),
            Self::Scan(table, scan) if table.is_empty() => {
                at.scan(scan).await?.iter().try_for_each(add)?
            }
            Self::Scan(table, scan) => {
                let mut rows = at.table(&table).scan(scan);
                while let Some(row) = rows.next_row().await? {
                    add(&row)?;
                }
            }
            Self::Mutate(table, mutation) => {
                let table = Some(&table[..]).filter(|it| !it.is_empty()).or(at.table_name());
                let table = table.ok_or_else(|| fault("this call is not about a table"))?;
                out.outcome(&at.table(table).mutate(mutation).await?);
            }
            Self::NextRows => {
                let call = call.ok_or_else(|| fault("only an endpoint is given rows"))?;
                // A page can be empty, which the module would take for the end.
                while out.0.is_empty()
                    && let Some(rows) = call.next_rows().await?
                {
                    out.rows(&rows);
                }
            }
        }
        Ok(out.0)
    }
}
