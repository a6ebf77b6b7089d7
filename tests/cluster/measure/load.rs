//! Steady load from a default client, while something is done to the cluster.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use minke::{Get, Put, Table};
use serde::Serialize;
use tokio::sync::RwLock;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::keys::{FAMILY, SLOTS, new_key, random_value};

#[derive(Default, Serialize)]
pub struct Sample {
    requests: u64,
    failed: u64,
    first_failure: Option<String>,
    longest_put_seconds: f64,
    longest_get_seconds: f64,
}

#[derive(Default)]
struct Shared {
    sample: Mutex<Sample>,
    /// Held for reading during each round, so that a sample can wait for those under way.
    rounds: RwLock<()>,
}

/// It stops when dropped.
pub struct Load {
    shared: Arc<Shared>,
    _writers: JoinSet<()>,
}

impl Load {
    /// Each writer has an equal part of the keys. It puts a new row, reads it back, and pauses.
    pub fn start(table: &Table, writers: u32, pause: Duration) -> Self {
        let shared = Arc::new(Shared::default());
        let mut tasks = JoinSet::new();
        for writer in 0..writers {
            let slots = writer * SLOTS / writers..(writer + 1) * SLOTS / writers;
            let (table, shared, mut random) = (table.clone(), shared.clone(), Rng::new());
            tasks.spawn(async move {
                loop {
                    let key = new_key(slots.clone(), &mut random);
                    shared.round(&table, key, random_value(&mut random)).await;
                    sleep(pause).await;
                }
            });
        }
        Self { shared, _writers: tasks }
    }

    /// What has happened since the last sample, the requests that are under way included.
    pub async fn sample(&self) -> Sample {
        let _between_rounds = self.shared.rounds.write().await;
        std::mem::take(&mut self.shared.sample.lock().expect("no writer panics"))
    }
}

impl Shared {
    async fn round(&self, table: &Table, key: String, value: Vec<u8>) {
        let _round = self.rounds.read().await;
        let put = async { Ok(table.put(Put::new(&key).cell(FAMILY, "v", &value)).await?) };
        self.time(put, |it| &mut it.longest_put_seconds).await;
        let get = async {
            let row = table.get(Get::new(&key)).await?;
            ensure!(row.is_some_and(|it| it.value(FAMILY, "v") == Some(&value)), "{key} is lost");
            Ok(())
        };
        self.time(get, |it| &mut it.longest_get_seconds).await;
    }

    async fn time(
        &self,
        request: impl Future<Output = Result<()>>,
        longest: fn(&mut Sample) -> &mut f64,
    ) {
        let started = Instant::now();
        let result = request.await;
        let mut sample = self.sample.lock().expect("no writer panics");
        let longest = longest(&mut sample);
        *longest = longest.max(started.elapsed().as_secs_f64());
        sample.requests += 1;
        if let Err(error) = result {
            sample.failed += 1;
            sample.first_failure.get_or_insert(error.to_string());
        }
    }
}
