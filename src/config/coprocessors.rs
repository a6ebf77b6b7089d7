//! The section `[coprocessors]`. `config/coprocessors.toml` explains each setting.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use crate::coprocessor::{Arguments, Registry};
use crate::model::{CoprocessorSpec, Error, Result};

/// The server-wide coprocessors, and the limits that apply to every coprocessor.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CoprocessorConfig {
    /// Region observers, endpoints and filters that every table has.
    pub region: Vec<ConfiguredCoprocessor>,
    /// Observers of the master.
    pub master: Vec<ConfiguredCoprocessor>,
    /// Observers of the log.
    pub log: Vec<ConfiguredCoprocessor>,
    /// The longest that one call of a coprocessor may take.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// The most memory that one instance of a module may have.
    #[serde(deserialize_with = "super::size")]
    pub module_memory: usize,
    /// The coprocessors that are compiled in, which these lists and tables can refer to by name.
    #[serde(skip)]
    pub registry: Registry,
}

/// A coprocessor in one of the lists of [`CoprocessorConfig`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ConfiguredCoprocessor {
    /// The name of a registered coprocessor, or a name for the module. A module is otherwise named
    /// after its file.
    pub name: Option<String>,
    /// A WebAssembly module.
    pub path: Option<PathBuf>,
    /// Lower numbers run first.
    pub priority: Option<i32>,
    /// The arguments that the coprocessor is given when it is loaded.
    pub arguments: Arguments,
}

impl Default for CoprocessorConfig {
    fn default() -> Self {
        let (region, master, log, registry) = Default::default();
        Self {
            region,
            master,
            log,
            timeout: Duration::from_secs(5),
            module_memory: 64 << 20,
            registry,
        }
    }
}

impl CoprocessorConfig {
    pub(super) fn validate(&self) -> Result<()> {
        let mut entries = [&self.region, &self.master, &self.log].into_iter().flatten();
        let problem = if entries.any(|entry| entry.name.is_none() && entry.path.is_none()) {
            "a coprocessor needs a name or a path"
        } else if !(Duration::from_millis(10)..=Duration::from_secs(15)).contains(&self.timeout) {
            "the timeout of coprocessors must be from 10ms to 15s"
        } else if !(1 << 20..=4 << 30).contains(&(self.module_memory as u64)) {
            "module_memory must be from 1 MiB to 4 GiB"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem.into()))
    }
}

impl ConfiguredCoprocessor {
    /// A coprocessor that is built in or registered.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..Self::default() }
    }

    /// Makes the coprocessor's spec, which reads the module's file if there is one.
    pub(crate) fn spec(&self) -> Result<CoprocessorSpec> {
        let stem =
            self.path.as_ref().and_then(|path| Some(path.file_stem()?.to_string_lossy().into()));
        let mut spec = CoprocessorSpec::named(self.name.clone().or(stem).unwrap_or_default());
        if let Some(path) = &self.path {
            let code = std::fs::read(path)
                .map_err(|e| Error::Invalid(format!("{}: {e}", path.display())))?;
            spec = CoprocessorSpec::module(spec.name, code);
        }
        spec.priority = self.priority.unwrap_or(spec.priority);
        spec.arguments = self.arguments.clone().into_iter().collect();
        spec.validate().map(|()| spec)
    }
}
