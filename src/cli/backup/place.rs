//! Opens the directory or bucket that a command names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use crate::backup::Archive;
use crate::runtime::clock::SystemClock;
use crate::storage::disk::Remote;

#[derive(clap::Args)]
pub struct Storage {
    /// Options for S3 or HDFS in TOML, as under [cluster.storage]. S3 also reads AWS_* variables
    #[arg(long, value_name = "FILE")]
    storage: Option<PathBuf>,
}

impl Storage {
    pub fn open(&self, place: &str) -> Result<Archive> {
        let disk = Arc::new(Remote::open(place, &self.options()?)?);
        Ok(Archive { disk, clock: Arc::new(SystemClock::default()) })
    }

    /// Creates no directory under a name that was mistyped.
    pub fn existing(&self, place: &str) -> Result<Archive> {
        let path = place.strip_prefix("file://").unwrap_or(place);
        ensure!(path.contains(':') || Path::new(path).is_dir(), "{path} is not a directory");
        self.open(place)
    }

    /// No message quotes the file, which holds keys.
    fn options(&self) -> Result<BTreeMap<String, String>> {
        let Some(path) = &self.storage else { return Ok(BTreeMap::new()) };
        let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
        toml::from_str(&text).map_err(|error| {
            let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
            let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
            anyhow!("{}, line {line}: expected name = \"value\", and no [section]", path.display())
        })
    }
}

pub fn directory(path: &Path) -> Result<Remote> {
    let path = std::path::absolute(path)?;
    let text = path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?;
    Ok(Remote::open(text, &BTreeMap::new())?)
}
