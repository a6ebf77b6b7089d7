//! Alters the workload's table while it is in use, in ways that must change none of its answers.

use anyhow::{Result, ensure};
use minke::{Admin, BloomFilter, Compression, Error, FamilySchema};

use super::{Feature, change, read_catalog, through_outages};
use crate::workload::rows::{FAMILIES, TABLE};

/// A family that comes and goes, and that nothing is written to.
const SPARE: &str = "spare";

pub struct Alterations(pub Admin);

impl Alterations {
    async fn family(&self, name: &str) -> minke::Result<Option<FamilySchema>> {
        let table = read_catalog(async || self.0.describe_table(TABLE).await).await?;
        Ok(table.schema.families.into_iter().find(|family| family.name == name))
    }
}

impl Feature for Alterations {
    async fn round(&mut self) -> Result<()> {
        let admin = &self.0;
        if fastrand::bool() {
            let compression =
                if fastrand::bool() { Compression::Snappy } else { Compression::None };
            let bloom_filter = if fastrand::bool() { BloomFilter::Row } else { BloomFilter::None };
            let family = FamilySchema::new(FAMILIES[0]).versions(fastrand::u32(1..4));
            let family = family
                .compression(compression)
                .bloom_filter(bloom_filter)
                .block_size(1 << fastrand::u32(10..17));
            through_outages(async || admin.modify_family(TABLE, family.clone()).await).await?;
            // Each node answers from its own copy of the catalog, which must have the change by now.
            let found = self.family(FAMILIES[0]).await?;
            ensure!(found.as_ref() == Some(&family), "{found:?} should be {family:?}");
        } else if self.family(SPARE).await?.is_some() {
            change(
                async || admin.drop_family(TABLE, SPARE).await,
                |it| matches!(it, Error::NoSuchFamily { .. }),
            )
            .await?;
        } else {
            change(
                async || admin.add_family(TABLE, SPARE).await,
                |it| matches!(it, Error::Invalid(_)),
            )
            .await?;
        }
        Ok(())
    }

    async fn finish(self) -> Result<()> {
        Ok(())
    }
}
