//! One client that has a table to itself, and so knows exactly what it must hold. It mixes bulk
//! loads with puts, deletes, splits, truncations and restored snapshots.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use minke::client::bulk::{BulkLoad, Start};
use minke::rpc::message::BeginPart;
use minke::{
    Connection, Delete, Error, KeyRange, Lookup, Mutation, Put, Row, Scan, Table, TableSchema,
};

use super::{
    Feature, change, delete_snapshot, disable, drop_table, take_snapshot, through_outages,
};
use crate::workload::history::History;

const TABLE: &str = "loads";
const SNAPSHOT: &str = "loads_snapshot";
const FAMILY: &str = "f";
const COLUMN: &str = "q";
const ROWS: u32 = 200;

/// The value of each row.
type Rows = BTreeMap<Bytes, Bytes>;

pub struct BulkLoads {
    connection: Connection,
    table: Table,
    history: Arc<History>,
    is_indexed: bool,
    rounds: u32,
    expected: Rows,
    snapshot: Option<Rows>,
}

fn key(row: u32) -> Bytes {
    format!("{row:03}").into()
}

fn some_rows() -> Range<u32> {
    let start = fastrand::u32(..ROWS);
    start..fastrand::u32(start + 1..=ROWS)
}

/// One row of a chunk, as `docs/wire-format.md` has it. Every length here fits in a byte.
fn encoded(key: &[u8], value: &[u8]) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    let cell = [vec![0], sized(FAMILY.as_bytes()), sized(COLUMN.as_bytes()), sized(value)].concat();
    [sized(key), sized(&cell)].concat()
}

impl BulkLoads {
    pub fn new(connection: &Connection, history: &Arc<History>, is_indexed: bool) -> Self {
        let (connection, table, history) =
            (connection.clone(), connection.table(TABLE), history.clone());
        Self {
            connection,
            table,
            history,
            is_indexed,
            rounds: 0,
            expected: Rows::new(),
            snapshot: None,
        }
    }

    async fn create(&self) -> minke::Result<()> {
        let (admin, schema) = (self.connection.admin(), TableSchema::new(TABLE).family(FAMILY));
        let splits = [key(ROWS / 3), key(ROWS / 3 * 2)];
        change(
            async || admin.create_split_table(schema.clone(), &splits).await,
            |it| matches!(it, Error::TableExists(_)),
        )
        .await?;
        if self.is_indexed {
            change(
                async || admin.create_index(TABLE, FAMILY, COLUMN).await,
                |it| matches!(it, Error::Invalid(_)),
            )
            .await?;
        }
        Ok(())
    }

    fn new_rows(&self) -> Rows {
        some_rows().map(|row| (key(row), format!("{}", self.rounds).into())).collect()
    }

    /// Sends each region its part, as `minke import --bulk` does. A repeat skips what is attached.
    async fn load(&self, rows: &Rows) -> minke::Result<()> {
        let (load, families) = (BulkLoad::to(&self.table).await?, vec![FAMILY.to_owned()]);
        let first = rows.keys().next().expect("a load has rows");
        let run = load.start_run(self.rounds.into(), &families, first).await?;
        let mut left = KeyRange::default();
        while let Some((row, _)) = rows.range(left.start.clone()..).next() {
            let begin = BeginPart {
                load: run.into(),
                families: families.clone(),
                keys: left.clone(),
                row: row.clone(),
            };
            let end = match load.begin(begin).await? {
                Start::LoadedUpTo(end) => end,
                Start::Part(mut part) => {
                    let keys = part.terms.keys.clone();
                    let own = rows.iter().filter(|(key, _)| keys.contains(key));
                    part.append(own.flat_map(|(key, value)| encoded(key, value)).collect()).await?;
                    part.attach(keys.end.clone()).await?;
                    keys.end
                }
            };
            let Some(end) = end else { break };
            left.start = end;
        }
        load.finish_run(run, first).await
    }

    async fn write(&self, writes: Vec<Mutation>) -> minke::Result<()> {
        through_outages(async || {
            self.table.batch(writes.clone()).await.into_iter().try_for_each(|it| it.map(drop))
        })
        .await
    }

    /// Takes a snapshot, or goes back to the one that it has.
    async fn snapshot_or_restore(&mut self) -> minke::Result<()> {
        let admin = self.connection.admin();
        let Some(rows) = self.snapshot.take() else {
            self.snapshot = Some(self.expected.clone());
            return take_snapshot(&admin, TABLE, SNAPSHOT).await;
        };
        self.expected = rows;
        disable(&admin, TABLE).await?;
        through_outages(async || admin.restore_snapshot(SNAPSHOT).await).await?;
        change(
            async || admin.enable_table(TABLE).await,
            |it| matches!(it, Error::TableNotDisabled(_)),
        )
        .await?;
        delete_snapshot(&admin, SNAPSHOT).await
    }

    async fn check(&self) -> Result<()> {
        let as_rows = |found: Vec<Row>| -> Rows {
            let value =
                |row: &Row| Bytes::copy_from_slice(row.value(FAMILY, COLUMN).unwrap_or_default());
            found.iter().map(|row| (Bytes::copy_from_slice(row.key()), value(row))).collect()
        };
        let called = self.history.now();
        let scanned = as_rows(
            through_outages(async || self.table.scan(Scan::new()).collect_rows().await).await?,
        );
        let may_be_stale = self.history.records().may_be_stale(&(called..self.history.now()));
        ensure!(may_be_stale || scanned == self.expected, "a scan {}", self.difference(&scanned));
        if self.is_indexed {
            let all = || self.table.lookup(Lookup::range(FAMILY, COLUMN, KeyRange::default()));
            let found = as_rows(through_outages(async || all().collect_rows().await).await?);
            ensure!(found == self.expected, "the index {}", self.difference(&found));
        }
        Ok(())
    }

    fn difference(&self, found: &Rows) -> String {
        let keys = self.expected.keys().chain(found.keys());
        let key = keys.filter(|key| self.expected.get(*key) != found.get(*key)).min();
        let (expected, found) = key.map(|key| (self.expected.get(key), found.get(key))).unzip();
        format!("after round {} gives row {key:?} as {found:?}, not {expected:?}", self.rounds)
    }
}

impl Feature for BulkLoads {
    async fn round(&mut self) -> Result<()> {
        if self.rounds == 0 {
            self.create().await?;
        }
        self.rounds += 1;
        let admin = self.connection.admin();
        match fastrand::u8(..16) {
            0..6 => {
                let rows = self.new_rows();
                through_outages(async || self.load(&rows).await).await?;
                self.expected.extend(rows);
                self.history.count("bulk loads");
            }
            6..9 => {
                let rows = self.new_rows();
                self.write(
                    rows.iter()
                        .map(|(key, value)| Put::new(key).cell(FAMILY, COLUMN, value).into())
                        .collect(),
                )
                .await?;
                self.expected.extend(rows);
            }
            9..11 => {
                let keys: Vec<_> = some_rows().map(key).collect();
                self.write(keys.iter().map(|key| Delete::row(key).into()).collect()).await?;
                self.expected.retain(|key, _| !keys.contains(key));
            }
            11..14 => self.snapshot_or_restore().await?,
            // A region may begin at that key already.
            14 => drop(admin.split_table_at(TABLE, key(fastrand::u32(1..ROWS))).await),
            _ => {
                through_outages(async || admin.truncate_table(TABLE, true).await).await?;
                self.expected.clear();
            }
        }
        self.check().await
    }

    async fn finish(self) -> Result<()> {
        self.check().await?;
        let admin = self.connection.admin();
        if self.snapshot.is_some() {
            delete_snapshot(&admin, SNAPSHOT).await?;
        }
        Ok(drop_table(&admin, TABLE).await?)
    }
}
