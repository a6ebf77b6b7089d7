//! The part of `scripts/fault-test` and the benchmark scripts that needs the Rust client: the
//! workload and its checks, the relays, and the measurements. The scripts own the processes.
//!
//! It reads a request in JSON from each line of standard input, and answers each with a line:
//! `{"ok": ...}` or `{"error": "..."}`.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod cold_reads;
mod faults;
mod flights;
mod measure;
mod range_server;
mod relay;
mod restart;
mod store;
#[path = "../workload/mod.rs"]
#[allow(dead_code, reason = "a part of it is only for the simulation")]
mod workload;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use minke::Connection;
use serde::Deserialize;
use serde_json::{Value, json};

use range_server::RangeServer;
use relay::{Mode, Relay};
use workload::patient;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    /// Gives the address of a new relay.
    Relay {
        target: String,
        delay_ms: u64,
    },
    SetRelay {
        address: String,
        mode: Mode,
    },
    /// Gives the number of HTTP requests to change something that a relay has passed on.
    RelayWrites {
        address: String,
    },
    /// Gives the address of a new range server.
    RangeServer(range_server::Settings),
    /// Gives the number of HTTP requests for a range of an object that relays have passed on, or
    /// range servers have answered.
    RangeReads {},
    /// Gives the live servers.
    Members {
        seeds: String,
    },
    ColdReads(cold_reads::Request),
    Faults(faults::Request),
    Flights(flights::Request),
    Measure(measure::Request),
    Restart(restart::Request),
}

#[derive(Default)]
struct Driver {
    relays: HashMap<String, Relay>,
    range_servers: Vec<Arc<RangeServer>>,
    faults: faults::Session,
    measure: measure::Session,
    restart: restart::Session,
}

impl Driver {
    fn relay(&self, address: &str) -> Result<&Relay> {
        self.relays.get(address).with_context(|| format!("no relay is on {address}"))
    }

    async fn answer(&mut self, line: &str) -> Result<Value> {
        match serde_json::from_str(line)? {
            Request::Relay { target, delay_ms } => {
                let (address, relay) =
                    Relay::start(target, Duration::from_millis(delay_ms)).await?;
                self.relays.insert(address.clone(), relay);
                Ok(json!(address))
            }
            Request::SetRelay { address, mode } => {
                self.relay(&address)?.set(mode);
                Ok(Value::Null)
            }
            Request::RelayWrites { address } => Ok(json!(self.relay(&address)?.http_writes())),
            Request::RangeServer(settings) => {
                let (address, server) = RangeServer::start(settings).await?;
                self.range_servers.push(server);
                Ok(json!(address))
            }
            Request::RangeReads {} => {
                let passed = self.relays.values().map(Relay::http_range_reads);
                Ok(json!(
                    passed.chain(self.range_servers.iter().map(|it| it.answered())).sum::<u64>()
                ))
            }
            Request::Members { seeds } => {
                Ok(json!(Connection::connect(seeds).await?.admin().status().await?.members))
            }
            Request::ColdReads(request) => request.answer().await,
            Request::Faults(request) => self.faults.answer(request).await,
            Request::Flights(request) => request.answer().await,
            Request::Measure(request) => self.measure.answer(request).await,
            Request::Restart(request) => self.restart.answer(request).await,
        }
    }
}

fn main() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let mut driver = Driver::default();
    for line in std::io::stdin().lines() {
        match runtime.block_on(driver.answer(&line?)) {
            Ok(value) => println!("{}", json!({ "ok": value })),
            Err(error) => println!("{}", json!({ "error": format!("{error:#}") })),
        }
    }
    Ok(())
}
