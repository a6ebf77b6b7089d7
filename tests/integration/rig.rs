//! A real server on a simulated disk and a clock that the test moves.

use std::sync::Arc;
use std::time::Duration;

use minke::runtime::activity;
use minke::runtime::clock::ManualClock;
use minke::storage::disk::SimulatedDisk;
use minke::{Admin, Config, Connection, FamilySchema, Get, Put, Row, Server, Table, TableSchema};

/// Where the clock starts.
pub const EPOCH: u64 = 1_700_000_000_000;
/// How often a server does its upkeep, unless a test sets another period.
pub const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Clean,
    Killed,
    PowerCut(u64),
}

pub struct Rig {
    pub disk: SimulatedDisk,
    pub clock: Arc<ManualClock>,
    pub config: Config,
    pub connection: Connection,
    server: Option<Server>,
}

pub fn config() -> Config {
    let mut config = Config::embedded("unused");
    config.memory = 256 << 20;
    config.flush_size = 256 << 10;
    config.tick = TICK;
    config
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(adjust: impl FnOnce(&mut Config)) -> Self {
        let mut config = config();
        adjust(&mut config);
        Self::on(SimulatedDisk::default(), config).await.unwrap()
    }

    pub async fn on(disk: SimulatedDisk, config: Config) -> minke::Result<Self> {
        activity::watch();
        let clock = Arc::new(ManualClock::default());
        clock.set(EPOCH);
        let server = Server::start_on(config.clone(), Arc::new(disk.clone()), clock.clone())?;
        Ok(Self { disk, clock, config, connection: server.connect().await?, server: Some(server) })
    }

    pub fn server(&self) -> &Server {
        self.server.as_ref().unwrap()
    }

    pub fn take_server(&mut self) -> Server {
        self.server.take().unwrap()
    }

    /// Leaves in `disk` what the next start finds.
    pub fn stop(&mut self, ending: Ending) {
        match ending {
            Ending::Clean => self.take_server().shutdown().unwrap(),
            Ending::Killed => self.disk = self.disk.kill_process(),
            Ending::PowerCut(seed) => self.disk = self.disk.cut_power(seed),
        }
        self.server = None;
    }

    /// Handles from before point at the old port.
    pub async fn start(&mut self) {
        let disk = Arc::new(self.disk.clone());
        self.server =
            Some(Server::start_on(self.config.clone(), disk, self.clock.clone()).unwrap());
        self.connection = self.server().connect().await.unwrap();
    }

    pub async fn restart(&mut self, ending: Ending) {
        self.stop(ending);
        self.start().await;
    }

    pub fn admin(&self) -> Admin {
        self.connection.admin()
    }

    /// The table `t`.
    pub fn table(&self) -> Table {
        self.connection.table("t")
    }

    /// Creates `t` with one family.
    pub async fn create(&self, family: impl Into<FamilySchema>) -> Table {
        self.admin().create_table(TableSchema::new("t").family(family)).await.unwrap();
        self.table()
    }

    pub async fn flush(&self) {
        self.admin().flush("t").await.unwrap();
    }

    /// Runs a check in the memstore, after a flush and after a major compaction.
    pub async fn at_each_stage(&self, check: impl AsyncFn(&str)) {
        check("unflushed").await;
        self.flush().await;
        check("flushed").await;
        self.admin().major_compact("t").await.unwrap();
        check("compacted").await;
    }

    /// The names of the files with this extension.
    pub fn files(&self, extension: &str) -> Vec<String> {
        self.disk.files().into_keys().filter(|name| name.ends_with(extension)).collect()
    }

    pub fn advance(&self, milliseconds: u64) {
        self.clock.advance(Duration::from_millis(milliseconds));
    }
}

/// Sets `f:q` of a row.
pub fn put(row: impl minke::ToBytes, value: impl minke::ToBytes) -> Put {
    Put::new(row).cell("f", "q", value)
}

/// `f:q` of a row, as text.
pub async fn text(table: &Table, row: &str) -> Option<String> {
    table.get(Get::new(row)).await.unwrap().and_then(|row| row.get("f", "q").unwrap())
}

/// Every version in a row, as `value@timestamp`.
pub async fn versions(table: &Table, row: &str) -> Vec<String> {
    let row = table.get(Get::new(row).all_versions()).await.unwrap();
    let show = |cell: minke::Cell| format!("{}@{}", minke::Escaped(cell.value), cell.timestamp);
    row.iter().flat_map(Row::cells).map(show).collect()
}

pub async fn keys(table: &Table, scan: minke::Scan) -> Vec<String> {
    let rows = table.scan(scan).collect_rows().await.unwrap();
    rows.iter().map(|row| minke::Escaped(row.key()).to_string()).collect()
}

/// Bytes that do not compress.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Waits for background work. The limit only keeps a failing test from hanging.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(tokio::time::Instant::now() < deadline, "it never came true that {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
