//! The benchmark's table. A marker row says what it holds, and that the benchmark made it: a
//! table without one is never written to or dropped.

use anyhow::{Result, bail, ensure};

use crate::{Connection, Error, Get, Put, Table, TableSchema};

pub const FAMILY: &str = "f";
/// Sorts before every `user…` key, so that no scan of a workload meets it.
const MARKER_ROW: &str = "minke-bench";

#[derive(Clone, Copy)]
pub struct Dataset {
    /// The rows numbered below this all exist.
    pub records: u64,
    pub fields: u64,
    pub field_length: u64,
}

impl Dataset {
    /// Makes the table, in place of any that an earlier load made.
    pub async fn create(self, connection: &Connection, name: &str) -> Result<()> {
        let (admin, table) = (connection.admin(), connection.table(name));
        if Self::read(&table).await?.is_some() {
            admin.disable_table(name).await?;
            admin.drop_table(name).await?;
        }
        admin.create_table(TableSchema::new(name).family(FAMILY)).await?;
        self.save(&table).await
    }

    /// Reads the marker that a finished load has left.
    pub async fn open(connection: &Connection, name: &str) -> Result<Self> {
        let Some(dataset) = Self::read(&connection.table(name)).await? else {
            bail!("table '{name}' does not exist; run --workload load first");
        };
        ensure!(
            dataset.records > 0,
            "the load of table '{name}' did not finish; run --workload load again"
        );
        Ok(dataset)
    }

    pub async fn save(self, table: &Table) -> Result<()> {
        let marker = Put::new(MARKER_ROW)
            .cell(FAMILY, "records", self.records)
            .cell(FAMILY, "fields", self.fields)
            .cell(FAMILY, "field_length", self.field_length);
        Ok(table.put(marker).await?)
    }

    /// Reads the marker. Returns `None` if there is no table, and an error if the table has no
    /// marker.
    async fn read(table: &Table) -> Result<Option<Self>> {
        let marker = match table.get(Get::new(MARKER_ROW)).await {
            Err(Error::TableNotFound(_)) => return Ok(None),
            marker => marker?,
        };
        let number = |column| marker.as_ref()?.get::<u64>(FAMILY, column).ok()?;
        match ["records", "fields", "field_length"].map(number) {
            [Some(records), Some(fields @ 1..), Some(field_length @ 1..)] => {
                Ok(Some(Self { records, fields, field_length }))
            }
            _ => bail!(
                "table '{}' was not made by `minke bench`, which leaves it alone; name another \
                 with --table",
                table.name()
            ),
        }
    }
}

/// Has a connection locate the table, so that no timed operation does.
pub async fn warm_up(table: &Table) -> Result<()> {
    table.exists(Get::new(MARKER_ROW)).await?;
    Ok(())
}
