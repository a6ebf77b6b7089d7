//! The clients that run throughout the test. Each kind meets a fault in another way.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use minke::{Admin, ClientOptions, Connection};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::client::Client;
use super::history::History;
use super::rows::{HOT_SPACING, ROWS, TAGS, is_counter, is_exact_counter, is_hot};
use super::{Pace, index};

const RESIDENTS: usize = 6;
const VISITORS: usize = 4;

#[derive(Clone)]
struct Shared {
    seeds: String,
    history: Arc<History>,
    is_stopping: Arc<AtomicBool>,
    pace: Pace,
}

pub struct Clients {
    shared: Shared,
    tasks: JoinSet<()>,
    /// The clients that keep one connection, and so must come through every fault.
    pub lasting: Vec<u64>,
}

impl Clients {
    pub async fn start(
        seeds: &str,
        history: &Arc<History>,
        random: &mut Rng,
        pace: Pace,
    ) -> Result<Self> {
        let (seeds, history) = (seeds.to_owned(), history.clone());
        let shared = Shared { seeds, history, is_stopping: Arc::default(), pace };
        let mut clients = Self { shared: shared.clone(), tasks: JoinSet::new(), lasting: vec![] };

        // In pairs, since the calls on one connection share its record of what is unanswered.
        for _ in 0..RESIDENTS / 2 {
            let connection = shared.patient_connection().await?;
            for _ in 0..2 {
                let client = clients.lasting_client(&connection);
                clients.tasks.spawn(shared.clone().resident(client, random.fork()));
            }
        }
        let client = clients.lasting_client(&shared.patient_connection().await?);
        clients.tasks.spawn(shared.clone().filler(client, random.fork()));
        let client = clients.lasting_client(&shared.patient_connection().await?);
        clients.tasks.spawn(shared.clone().scanner(client, random.fork()));
        for _ in 0..VISITORS {
            clients.tasks.spawn(shared.clone().visitor(random.fork()));
        }
        clients.tasks.spawn(shared.sleepers(random.fork()));
        Ok(clients)
    }

    /// Has the index built, read and cleaned, without waiting for any of it.
    pub async fn start_index(&mut self, random: &mut Rng) -> Result<()> {
        let connection = self.shared.patient_connection().await?;
        let client = self.lasting_client(&connection);
        self.tasks.spawn(self.shared.clone().indexer(connection.admin(), random.fork()));
        self.tasks.spawn(self.shared.clone().looker(connection.admin(), client, random.fork()));
        Ok(())
    }

    fn lasting_client(&mut self, connection: &Connection) -> Client {
        let client = Client::new(connection, self.shared.history.clone(), true);
        self.lasting.push(client.id);
        client
    }

    /// Lets each call end, so that the history has them all.
    pub async fn stop(&mut self) {
        self.shared.is_stopping.store(true, Ordering::Relaxed);
        std::mem::take(&mut self.tasks).join_all().await;
    }
}

impl Shared {
    async fn pause(&self, random: &mut Rng, milliseconds: std::ops::Range<u64>) {
        sleep(Duration::from_millis(random.u64(milliseconds) * self.pace.slowdown)).await;
    }

    fn goes_on(&self) -> bool {
        !self.is_stopping.load(Ordering::Relaxed)
    }

    async fn patient_connection(&self) -> minke::Result<Connection> {
        Connection::connect_with(&self.seeds, self.pace.patient()).await
    }

    /// A new connection through one node, by a client that gives up after so long.
    async fn hasty_client(&self, random: &mut Rng, milliseconds: u64) -> Option<Client> {
        let timeout = Duration::from_millis(milliseconds);
        let options = ClientOptions::default().operation_timeout(timeout);
        let options = options.request_timeout(timeout / random.u32(1..4));
        let seed = random.choice(self.seeds.split(',').collect::<Vec<_>>())?;
        let connection = Connection::connect_with(seed, options).await.ok()?;
        Some(Client::new(&connection, self.history.clone(), false))
    }

    /// Half of the time, it is the one row that all clients favour during this second.
    fn hot_row(&self, random: &mut Rng) -> u32 {
        let mut favourite = Rng::with_seed(self.history.now().as_secs());
        let chooser = if random.bool() { &mut favourite } else { random };
        chooser.u32(..ROWS / HOT_SPACING) * HOT_SPACING
    }

    async fn resident(self, mut client: Client, mut random: Rng) {
        while self.goes_on() {
            any_call(&mut client, self.hot_row(&mut random), &mut random).await;
            self.pause(&mut random, 0..60).await;
        }
    }

    /// Keeps reconnecting, so it soon finds a region's new server, and leaves outcomes unknown.
    async fn visitor(self, mut random: Rng) {
        while self.goes_on() {
            let timeout = random.u64(100..1500);
            let until = self.history.now() + Duration::from_secs(1);
            let Some(mut client) = self.hasty_client(&mut random, timeout).await else {
                self.pause(&mut random, 20..100).await;
                continue;
            };
            while self.history.now() < until {
                any_call(&mut client, self.hot_row(&mut random), &mut random).await;
                self.pause(&mut random, 0..60).await;
            }
        }
    }

    async fn filler(self, client: Client, mut random: Rng) {
        while self.goes_on() {
            let cold = std::iter::repeat_with(|| random.u32(..ROWS)).filter(|&it| !is_hot(it));
            let rows: Vec<_> = cold.take(8).collect();
            client.put(&rows).await;
            self.pause(&mut random, 50..250).await;
        }
    }

    async fn scanner(self, mut client: Client, mut random: Rng) {
        while self.goes_on() {
            let start = random.u32(..ROWS);
            let end = ROWS.min(start + random.u32(1..300));
            client.scan(start..end, random.bool(), random.u32(2..40)).await;
            self.pause(&mut random, 100..400).await;
        }
    }

    async fn indexer(self, admin: Admin, mut random: Rng) {
        index::create(&admin, &self.history, &mut random).await;
        index::clean(&admin, &self.history).await;
        while self.goes_on() {
            self.pause(&mut random, 200..2000).await;
            index::clean(&admin, &self.history).await;
        }
    }

    /// Begins while the index is being built, when a lookup must wait and not give a part.
    async fn looker(self, admin: Admin, mut client: Client, mut random: Rng) {
        while self.goes_on() && !matches!(index::table(&admin).await, Ok(Some(_))) {
            self.pause(&mut random, 5..20).await;
        }
        while self.goes_on() {
            let first = random.u64(..TAGS);
            let last = if random.u8(..4) == 0 { random.u64(first..TAGS) } else { first };
            client.look_up(first..last + 1).await;
            self.pause(&mut random, 50..300).await;
        }
    }

    async fn sleepers(self, mut random: Rng) {
        let mut sleepers = JoinSet::new();
        while self.goes_on() {
            sleepers.spawn(self.clone().sleeper(random.fork()));
            self.pause(&mut random, 50..150).await;
            while let Some(ended) = sleepers.try_join_next() {
                ended.expect("a sleeper panicked");
            }
        }
        sleepers.join_all().await;
    }

    /// Learns where a row is, and sleeps for about as long as a takeover takes. Nothing tells it
    /// that the row has moved, so it goes back to a server that may have been cut off meanwhile,
    /// while a new client goes to the row's present server. One writes, and the other reads.
    /// This is what shows a server that is not fenced.
    async fn sleeper(self, mut random: Rng) {
        let row = self.hot_row(&mut random);
        let Some(mut stale) = self.hasty_client(&mut random, 6000).await else { return };
        stale.get(row).await;
        for _ in 0..random.u32(30..90) {
            if !self.goes_on() {
                return;
            }
            sleep(self.pace.session_timeout / 40).await;
        }
        let Some(fresh) = self.hasty_client(&mut random, 1000).await else { return };
        let (writer, mut reader) = if random.u8(..3) > 0 { (fresh, stale) } else { (stale, fresh) };
        match row {
            _ if is_exact_counter(row) => {}
            _ if is_counter(row) => writer.increment(row).await,
            _ => writer.put(&[row]).await,
        }
        reader.get(row).await;
    }
}

async fn any_call(client: &mut Client, row: u32, random: &mut Rng) {
    let may_write = client.is_patient || !is_exact_counter(row);
    match random.u8(..10) {
        choice if choice < 3 || !may_write => client.get(row).await,
        _ if is_counter(row) => client.increment(row).await,
        3 => client.delete(row).await,
        4..7 => client.put(&[row]).await,
        choice => {
            if choice > 7 {
                client.get(row).await;
            }
            client.check_and_put(row, random.bool()).await;
        }
    }
}
