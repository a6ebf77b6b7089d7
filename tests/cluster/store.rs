//! A cluster's storage, reached without going through Minke.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use hdfs_native_object_store::HdfsObjectStoreBuilder;
use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use serde::Deserialize;

/// As in a node's `[cluster]`.
#[derive(Deserialize)]
pub struct Root {
    root: String,
    storage: BTreeMap<String, String>,
}

impl Root {
    pub fn open(&self) -> Result<Box<dyn ObjectStore>> {
        let Some((scheme, rest)) = self.root.split_once("://") else {
            return Ok(Box::new(LocalFileSystem::new_with_prefix(&self.root)?.with_fsync(true)));
        };
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        if scheme == "hdfs" {
            let hdfs = HdfsObjectStoreBuilder::new().with_url(format!("hdfs://{host}")).build()?;
            return Ok(Box::new(PrefixStore::new(hdfs, path)));
        }
        // Without these, the client would turn to Amazon, or to the machine's metadata service.
        for key in ["endpoint", "access_key_id", "secret_access_key"] {
            ensure!(self.storage.contains_key(key), "{} needs the option {key}", self.root);
        }
        let mut s3 = AmazonS3Builder::new().with_bucket_name(host);
        for (key, value) in &self.storage {
            s3 = s3.with_config(key.parse()?, value);
        }
        Ok(Box::new(PrefixStore::new(s3.build()?, path)))
    }
}
