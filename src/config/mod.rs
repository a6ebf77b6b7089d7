//! A server's settings. `config/standalone.toml` explains each.

mod budget;
mod coprocessors;
mod environment;
mod hbase;
mod logging;
mod security;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use budget::Footprint;
use bytesize::ByteSize;
pub use coprocessors::{ConfiguredCoprocessor, CoprocessorConfig};
use environment::Variables;
pub use hbase::HBaseConfig;
pub use logging::{LogFormat, LogLevel, LoggingConfig};
pub use security::{AccessConfig, TlsConfig};
use serde::{Deserialize, Deserializer};

use crate::model::limits::{MIN_FLUSH_SIZE, MIN_REGION_SIZE};
use crate::model::spec::TableSpec;
use crate::model::version::Versions;
use crate::model::{Error, Result};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7440";

/// The settings of a [`Server`](crate::Server). Sizes are in bytes.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The directory that holds everything, or in a cluster the cache of files.
    pub data: PathBuf,
    /// Where clients connect. Port 0 takes a free port.
    pub listen: String,
    /// Where the status page, metrics and health checks are served, if anywhere.
    pub http: Option<String>,
    /// Allows addresses other than loopback without both `tls` and `access`.
    pub insecure: bool,
    /// Encrypts every connection.
    pub tls: Option<TlsConfig>,
    /// Makes clients log in, and checks their rights.
    pub access: Option<AccessConfig>,
    /// The budget for caches, memstores, requests and open regions together.
    #[serde(deserialize_with = "size")]
    pub memory: usize,
    /// The block cache's share of `memory`.
    pub cache_share: f64,
    /// A region flushes when its memstore reaches this size.
    #[serde(deserialize_with = "size")]
    pub flush_size: usize,
    /// A region flushes when its oldest unflushed write reaches this age.
    #[serde(with = "humantime_serde")]
    pub flush_age: Duration,
    /// A family compacts when it has this many files of similar size.
    pub compaction_threshold: usize,
    /// The longest that deleted or expired data waits for a compaction, however little of it there
    /// is.
    #[serde(with = "humantime_serde")]
    pub reclaim_after: Duration,
    /// `VERSIONS` of a family that is created without it.
    pub default_versions: u32,
    /// The size of the largest value that a cell may have.
    #[serde(deserialize_with = "size")]
    pub max_cell_size: usize,
    /// A region splits when its store files reach this size.
    #[serde(deserialize_with = "size")]
    pub max_file_size: usize,
    /// A region splits when it has had this many requests a second for a while. 0 turns that off.
    pub split_load: u64,
    /// Makes the server a node of a cluster.
    pub cluster: Option<ClusterConfig>,
    /// Lets HBase's own clients connect.
    pub hbase: Option<HBaseConfig>,
    /// The server-wide coprocessors, and the limits that apply to every coprocessor.
    pub coprocessors: CoprocessorConfig,
    /// Whether the server keeps metrics, and serves them if it has HTTP.
    pub metrics: bool,
    /// What the server logs, and in which format.
    pub logging: LoggingConfig,
    /// How often the actors do their periodic work, such as flushing by age.
    #[doc(hidden)]
    #[serde(skip)]
    pub tick: Duration,
    /// The protocol versions that the server claims, so that tests can stand in for other releases.
    #[doc(hidden)]
    #[serde(skip)]
    pub versions: Versions,
}

/// What makes a server a node of a cluster. `config/cluster.toml` explains each setting.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ClusterConfig {
    /// ZooKeeper's servers and the cluster's path in it: `host:2181,host:2181/minke`.
    pub zookeeper: String,
    /// Where everything is stored: `s3://bucket/path`, `hdfs://namenode/path` or a directory that
    /// all nodes share.
    pub root: String,
    /// Where the write-ahead logs are stored, if not in `root`.
    pub log_root: Option<String>,
    /// Options for the client of the root's storage.
    pub storage: BTreeMap<String, String>,
    /// Options for the client of the log root's storage, if they differ from `storage`.
    pub log_storage: Option<BTreeMap<String, String>>,
    /// The address that clients and other nodes use for this node, if it differs from `listen`.
    pub advertise: Option<String>,
    /// How long a node may be silent before it counts as dead.
    #[serde(with = "humantime_serde")]
    pub session_timeout: Duration,
    /// The most that the local cache of store files takes on disk.
    #[serde(deserialize_with = "size")]
    pub file_cache: usize,
    /// The US dollars a month that this node's PUTs and listings may cost at Amazon's prices, or 0
    /// for no limit. `None` is 250 on Amazon's S3, and no limit on other stores.
    pub s3_budget: Option<u32>,
}

impl ClusterConfig {
    /// A cluster with this ZooKeeper and this root, and default settings otherwise.
    pub fn new(zookeeper: impl Into<String>, root: impl Into<String>) -> Self {
        Self { zookeeper: zookeeper.into(), root: root.into(), ..Self::default() }
    }

    fn uses_s3(&self) -> bool {
        let mut roots = self.log_root.iter().chain([&self.root]);
        roots.any(|root| root.trim().to_ascii_lowercase().starts_with("s3://"))
    }
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            zookeeper: String::new(),
            root: String::new(),
            log_root: None,
            storage: BTreeMap::new(),
            log_storage: None,
            advertise: None,
            session_timeout: Duration::from_secs(4),
            file_cache: 10 << 30,
            s3_budget: None,
        }
    }
}

/// Leaves out the storage options, which hold credentials.
impl std::fmt::Debug for ClusterConfig {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut out = out.debug_struct("ClusterConfig");
        out.field("zookeeper", &self.zookeeper).field("root", &self.root).finish_non_exhaustive()
    }
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let bytes = ByteSize::deserialize(deserializer)?.as_u64();
    usize::try_from(bytes).map_err(serde::de::Error::custom)
}

fn read_file(path: &Path) -> Result<toml::Table> {
    let invalid = |cause: &str| Error::Invalid(format!("{}: {}", path.display(), cause.trim_end()));
    let text = std::fs::read_to_string(path).map_err(|error| invalid(&error.to_string()))?;
    // The text is checked by itself, since only then does an error have a line number.
    let settings = fault_of_part(toml::from_str(&text)).map_or_else(|| text.parse(), Err);
    settings.map_err(|error| invalid(&describe_toml_error(&error, &text)))
}

/// What is wrong with the settings from one source. Another source may give those that are missing.
fn fault_of_part(parsed: Result<Config, toml::de::Error>) -> Option<toml::de::Error> {
    parsed.err().filter(|error| !error.message().starts_with("missing field"))
}

/// Describes a TOML error by its line number and key. The parser's own message quotes the whole
/// line, whose value may be a credential.
fn describe_toml_error(error: &toml::de::Error, text: &str) -> String {
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
        return error.message().into();
    };
    let line = before.rsplit('\n').next().unwrap_or_default();
    let key = line.split_once('=').map_or(String::new(), |(key, _)| format!(", {}", key.trim()));
    format!("line {}{key}: {}", 1 + before.matches('\n').count(), error.message())
}

fn is_address(text: &str) -> bool {
    let is_host = |host: &str| !host.is_empty() && !host.contains([' ', ',', '/']);
    let is_port = |port: &str| port.parse::<u16>().is_ok_and(|port| port > 0);
    text.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && is_port(port))
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data: "minke-data".into(),
            listen: DEFAULT_ADDRESS.into(),
            http: Some("127.0.0.1:7441".into()),
            insecure: false,
            tls: None,
            access: None,
            memory: 1 << 30,
            cache_share: 0.4,
            flush_size: 128 << 20,
            flush_age: Duration::from_secs(3600),
            compaction_threshold: 3,
            reclaim_after: Duration::from_secs(7 * 24 * 3600),
            default_versions: 1,
            max_cell_size: 10 << 20,
            max_file_size: 10 << 30,
            split_load: 20_000,
            cluster: None,
            hbase: None,
            coprocessors: CoprocessorConfig::default(),
            metrics: true,
            logging: LoggingConfig::default(),
            tick: Duration::from_secs(1),
            versions: Versions::CURRENT,
        }
    }
}

impl Config {
    /// For a server inside another program: on a free loopback port, and without HTTP.
    pub fn embedded(data: impl Into<PathBuf>) -> Self {
        Self { data: data.into(), listen: "127.0.0.1:0".into(), http: None, ..Self::default() }
    }

    /// Reads a TOML file. What it leaves out keeps its default.
    pub fn from_file(path: &Path) -> Result<Self> {
        Self::load(Some(path), [])
    }

    /// Reads a TOML file, if one is given, and then the `MINKE_` variables of an environment such
    /// as [`std::env::vars_os`], which override it. One that names no setting is an error.
    pub fn load(
        file: Option<&Path>,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self> {
        let variables = Variables::among(environment)?;
        let mut settings = file.map(read_file).transpose()?.unwrap_or_default();
        variables.apply(&mut settings)?;

        let mut sources: Vec<_> = file.iter().map(|path| path.display().to_string()).collect();
        sources.extend((!variables.is_empty()).then(|| "the environment".into()));
        let invalid = |cause: &str| Error::Invalid(format!("{}: {cause}", sources.join(" and ")));
        // The error's second line names the section.
        let config = Self::deserialize(settings)
            .map_err(|error| invalid(error.to_string().replace('\n', " ").trim_end()))?;
        config
            .validate()
            .and_then(|()| config.validate_budget())
            .map_err(|error| invalid(&error.to_string()))?;
        Ok(config)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let second = Duration::from_secs(1);
        let cluster = |holds: fn(&ClusterConfig) -> bool| self.cluster.as_ref().is_none_or(holds);
        let rules = [
            (!self.data.as_os_str().is_empty(), "data cannot be empty"),
            (!self.data.starts_with("~"), "data cannot start with ~: give the full path"),
            (!self.data.to_string_lossy().contains("://"), "data must be a local directory"),
            ((0.0..=0.7).contains(&self.cache_share), "cache_share must be from 0 to 0.7"),
            (self.flush_size as u64 >= MIN_FLUSH_SIZE, "flush_size must be at least 4 KiB"),
            (self.max_file_size as u64 >= MIN_REGION_SIZE, "max_file_size must be at least 64 KiB"),
            (cluster(|it| !it.zookeeper.is_empty()), "[cluster] needs zookeeper"),
            (cluster(|it| !it.root.is_empty()), "[cluster] needs a root"),
            (cluster(|it| it.log_root.as_deref() != Some("")), "log_root cannot be empty"),
            (
                cluster(|it| it.log_root.is_some() || it.log_storage.is_none()),
                "log_storage needs a log_root",
            ),
            (
                cluster(|it| it.advertise.as_deref().is_none_or(is_address)),
                "advertise must be HOST:PORT",
            ),
            (
                cluster(|it| (1..=600).contains(&it.session_timeout.as_secs())),
                "session_timeout must be from 1s to 10m",
            ),
            (
                cluster(|it| it.s3_budget.is_none_or(|dollars| dollars == 0 || dollars >= 50)),
                "s3_budget must be at least 50, or 0 for no limit",
            ),
            (
                cluster(|it| it.s3_budget.is_none() || it.uses_s3()),
                "s3_budget needs a root or log_root on S3",
            ),
            (self.flush_age >= second, "flush_age must be at least 1s"),
            (
                (2..=64).contains(&self.compaction_threshold),
                "compaction_threshold must be from 2 to 64",
            ),
            (self.reclaim_after >= second, "reclaim_after must be at least 1s"),
            (self.default_versions >= 1, "default_versions must be at least 1"),
            (
                (1 << 10..=60 << 20).contains(&self.max_cell_size),
                "max_cell_size must be from 1 KiB to 60 MiB",
            ),
        ];
        self.coprocessors.validate()?;
        self.validate_security()?;
        self.validate_hbase()?;
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |it| Err(Error::Invalid(it.1.into())))
    }

    pub(crate) fn flush_size_of(&self, table: &TableSpec) -> usize {
        table.memstore_flush_size.map_or(self.flush_size, |bytes| bytes as usize)
    }

    /// The number of files at which a family compacts whatever their sizes. Writes stall at twice
    /// as many.
    pub(crate) fn forced_compaction_files(&self) -> usize {
        16.max(2 * self.compaction_threshold)
    }

    /// How long a node waits for storage before it leaves its regions to others.
    pub(crate) fn storage_timeout(&self) -> Duration {
        self.cluster.as_ref().map_or(Duration::MAX, |cluster| 2 * cluster.session_timeout)
    }

    pub(crate) fn log_file_size(&self) -> u64 {
        (self.flush_size as u64 / 4).min(32 << 20)
    }

    /// The size of the log beyond which the regions that hold its oldest file flush. This bounds
    /// the time of a recovery. The size of the memstores does not, when the same cells are written
    /// over and over.
    pub(crate) fn most_log_bytes(&self) -> u64 {
        2 * self.shares().memstores as u64
    }
}
