//! ImportTsv's list of columns, such as `HBASE_ROW_KEY,f:a,f:b`.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};

use crate::model::suggest::hint;

const ROW_KEY: &str = "HBASE_ROW_KEY";
const TIMESTAMP: &str = "HBASE_TS_KEY";
const TTL: &str = "HBASE_CELL_TTL";

#[derive(Clone)]
pub struct ColumnList {
    /// The number of fields in a record.
    pub width: usize,
    /// The indexes of the fields that hold the row key, the timestamp and the TTL.
    pub key: usize,
    pub timestamp: Option<usize>,
    pub ttl: Option<usize>,
    pub columns: Vec<Column>,
}

#[derive(Clone)]
pub struct Column {
    pub field: usize,
    pub family: String,
    pub qualifier: String,
}

impl ColumnList {
    pub fn parse(text: &str) -> Result<Self> {
        let (mut key, mut timestamp, mut ttl, mut columns) = (None, None, None, Vec::new());
        let mut seen = HashSet::new();
        for (field, entry) in text.split(',').map(str::trim).enumerate() {
            // A family without a colon stands for its empty qualifier.
            let (family, qualifier) = entry.split_once(':').unwrap_or((entry, ""));
            ensure!(!family.is_empty(), "column {} has no family", field + 1);
            ensure!(seen.insert((family, qualifier)), "{entry} is given twice");
            match entry {
                ROW_KEY => key = Some(field),
                TIMESTAMP => timestamp = Some(field),
                TTL => ttl = Some(field),
                _ if entry.to_uppercase().starts_with("HBASE_") && !entry.contains(':') => {
                    let help = hint(entry, [ROW_KEY, TIMESTAMP, TTL])
                        .unwrap_or(format!("there are {ROW_KEY}, {TIMESTAMP} and {TTL}"));
                    bail!("{entry} is not supported; {help}");
                }
                _ => {
                    let (family, qualifier) = (family.into(), qualifier.into());
                    columns.push(Column { field, family, qualifier });
                }
            }
        }
        let key = key.with_context(|| format!("one column must be {ROW_KEY}"))?;
        ensure!(!columns.is_empty(), "at least one column must be family:qualifier");
        // In the order of a store file, which spares sorting the cells of each row.
        columns.sort_by(|a, b| (&a.family, &a.qualifier).cmp(&(&b.family, &b.qualifier)));
        Ok(Self { width: seen.len(), key, timestamp, ttl, columns })
    }
}
