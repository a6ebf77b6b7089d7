//! The clients of `scripts/bench/cluster`. Times are in seconds.

mod keys;
mod load;
mod writes;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use minke::{Admin, Connection, Get, Scan, Table, TableSchema};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::store::Root;
use keys::{BULK, FAMILY, SLOTS, TABLE, slot_key, slots_of};
use load::Load;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// The requests that follow go to this cluster.
    Connect {
        seeds: String,
    },
    /// Makes the table, and gives the time until every region has served a read.
    Create {
        regions: u32,
    },
    /// Returns once every region has served a read.
    AwaitRegions {},
    SetBalancer {
        is_on: bool,
    },
    /// Writes to the regions of one server, or to all. Gives the number of rows.
    Fill {
        server: Option<String>,
        bytes: usize,
    },
    Flush {},
    /// Counts the rows that `Fill` wrote.
    CountRows {},
    /// Splits at a point of the key space, from 0 to 1, and gives the time that it took.
    Split {
        at: f64,
    },
    /// Moves the region at such a point to another server.
    Move {
        at: f64,
    },
    StartLoad {
        writers: u32,
        pause_ms: u64,
    },
    SampleLoad {},
    StopLoad {},
    Latency {
        bare: Root,
        count: usize,
    },
    Rate {
        writers: usize,
        batch_rows: usize,
        seconds: f64,
    },
    /// Gives the latency of puts that come at this rate.
    Steady {
        per_second: f64,
        seconds: f64,
    },
}

#[derive(Default)]
pub struct Session {
    /// The table is that of a client with default settings.
    clients: Option<(Admin, Table)>,
    load: Option<Load>,
}

fn key_at(point: f64) -> String {
    slot_key((point * f64::from(SLOTS)) as u32)
}

async fn await_regions(admin: &Admin, table: &Table) -> Result<()> {
    let started = Instant::now();
    while !admin.is_table_available(TABLE).await? {
        ensure!(started.elapsed() < Duration::from_secs(600), "the table is not available");
        sleep(Duration::from_millis(100)).await;
    }
    let regions = admin.list_regions(TABLE).await?;
    let gets = regions.iter().map(|it| Get::new(slot_key(slots_of(&it.range).start)));
    Ok(table.batch(gets).await.into_iter().try_for_each(|it| it.map(drop))?)
}

impl Session {
    pub async fn answer(&mut self, request: Request) -> Result<Value> {
        if let Request::Connect { seeds } = &request {
            let options = crate::patient().request_timeout(Duration::from_secs(300));
            let admin = Connection::connect_with(seeds, options).await?.admin();
            self.clients = Some((admin, Connection::connect(seeds).await?.table(TABLE)));
        }
        let (admin, table) = self.clients.as_ref().context("no cluster is connected")?;
        let started = Instant::now();
        Ok(match request {
            Request::Connect { .. } => Value::Null,
            Request::Create { regions } => {
                let keys: Vec<_> = (1..regions).map(|it| slot_key(it * SLOTS / regions)).collect();
                admin.create_split_table(TableSchema::new(TABLE).family(FAMILY), &keys).await?;
                await_regions(admin, table).await?;
                json!(started.elapsed().as_secs_f64())
            }
            Request::AwaitRegions {} => json!(await_regions(admin, table).await?),
            Request::SetBalancer { is_on } => json!(admin.set_balancer(is_on).await?),
            Request::Fill { server, bytes } => {
                let mut regions = admin.list_regions(TABLE).await?;
                regions.retain(|it| server.is_none() || it.server == server);
                ensure!(!regions.is_empty(), "{server:?} has no region");
                let ranges: Vec<_> = regions.iter().map(|it| slots_of(&it.range)).collect();
                json!(writes::fill(table, &ranges, bytes).await?)
            }
            Request::Flush {} => json!(admin.flush(TABLE).await?),
            Request::CountRows {} => {
                let (mut rows, mut count) =
                    (table.scan(Scan::new().column(FAMILY, BULK).keys_only()), 0u64);
                while rows.next_row().await?.is_some() {
                    count += 1;
                }
                json!(count)
            }
            Request::Split { at } => {
                admin.split_table_at(TABLE, key_at(at)).await?;
                json!(started.elapsed().as_secs_f64())
            }
            Request::Move { at } => {
                let before = admin.locate_region(TABLE, key_at(at)).await?;
                admin.move_region(before.id, None).await?;
                let after = admin.locate_region(TABLE, key_at(at)).await?;
                ensure!(after.server != before.server, "region {} has not moved", before.id);
                Value::Null
            }
            Request::StartLoad { writers, pause_ms } => {
                self.load = Some(Load::start(table, writers, Duration::from_millis(pause_ms)));
                Value::Null
            }
            Request::SampleLoad {} => json!(self.load.as_ref().context("no load")?.sample().await),
            Request::StopLoad {} => json!(self.load.take().context("no load")?.sample().await),
            Request::Latency { bare, count } => {
                writes::latency(table, &bare.open()?, count).await?
            }
            Request::Rate { writers, batch_rows, seconds } => {
                let span = Duration::from_secs_f64(seconds);
                json!(writes::rate(table, writers, batch_rows, span).await?)
            }
            Request::Steady { per_second, seconds } => {
                writes::steady(table, per_second, Duration::from_secs_f64(seconds)).await?
            }
        })
    }
}
