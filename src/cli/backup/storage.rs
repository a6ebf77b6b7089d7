//! The `--storage` option, with which a command opens the directory or bucket that it names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use crate::backup::{Archive, roots};

#[derive(clap::Args)]
pub struct Storage {
    /// Options for S3 or HDFS in TOML, as under [cluster.storage]. S3 also reads AWS_* variables
    #[arg(long, value_name = "FILE")]
    storage: Option<PathBuf>,
}

impl Storage {
    pub fn open(&self, location: &str) -> Result<Archive> {
        Ok(roots::open_archive(location, &self.options()?)?)
    }

    /// Refuses a directory that does not exist, so that a mistyped name creates none.
    pub fn open_existing(&self, location: &str) -> Result<Archive> {
        let path = location.strip_prefix("file://").unwrap_or(location);
        ensure!(path.contains(':') || Path::new(path).is_dir(), "{path} is not a directory");
        self.open(location)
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
