//! The log of a process that hosts a server, on standard error.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::meters::log_limit::AUDIT;
use crate::{LogFormat, LogLevel, LogLimit};

pub fn start(level: LogLevel, format: LogFormat) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // Libraries log only their errors, since at other levels they may show credentials.
    let targets = Targets::new()
        .with_default(Level::ERROR)
        .with_target("minke", level)
        .with_target(AUDIT, Level::INFO);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let registry = tracing_subscriber::registry().with(targets).with(LogLimit::start());
    match format {
        LogFormat::Text => registry.with(lines).init(),
        LogFormat::Json => {
            registry.with(lines.json().flatten_event(true)).init();
            std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a thread panicked")));
        }
    }
}
