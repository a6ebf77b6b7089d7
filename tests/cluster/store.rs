//! A cluster's storage, reached without going through a server.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use minke::storage::disk::Remote;
use serde::Deserialize;

/// As in a node's `[cluster]`.
#[derive(Deserialize)]
pub struct Root {
    root: String,
    storage: BTreeMap<String, String>,
}

impl Root {
    pub fn open(&self) -> Result<Remote> {
        // Without these, the client would turn to Amazon, or to the machine's metadata service.
        for key in ["endpoint", "access_key_id", "secret_access_key"] {
            let is_safe = !self.root.starts_with("s3://") || self.storage.contains_key(key);
            ensure!(is_safe, "{} needs the option {key}", self.root);
        }
        Ok(Remote::open(&self.root, &self.storage)?)
    }
}
