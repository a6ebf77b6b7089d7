//! What a server writes to standard error.

use std::time::Duration;

use serde::Deserialize;

/// The section `[logging]`. A program that embeds a server has its own `tracing` subscriber, so
/// only `minke serve` heeds the level and the format.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LoggingConfig {
    /// The least severe level that is logged.
    pub level: LogLevel,
    /// The format of each line.
    pub format: LogFormat,
    /// A request that takes this long is logged. Zero turns that off.
    #[serde(with = "humantime_serde")]
    pub slow_request: Duration,
}

/// How much a line of the log matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    /// Something has failed.
    #[serde(alias = "ERROR")]
    Error,
    /// Something is slow, or is being recovered from.
    #[serde(alias = "WARN", alias = "warning")]
    Warn,
    /// A start, a stop, or a change of the cluster.
    #[serde(alias = "INFO")]
    Info,
    /// Each flush and compaction, and each retry.
    #[serde(alias = "DEBUG")]
    Debug,
}

/// The form of a line of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    /// The time, the level, a message, and `name=value` for each field.
    Text,
    /// One JSON object for each line.
    #[serde(alias = "JSON")]
    Json,
}

impl Default for LoggingConfig {
    fn default() -> Self {
        let slow_request = Duration::from_secs(1);
        Self { level: LogLevel::Info, format: LogFormat::Text, slow_request }
    }
}
