//! Limits on what a namespace may use. Each is stored as a property of the namespace.

use serde::{Deserialize, Serialize};

use super::{Error, Escaped, Namespace, Result};

/// A resource that a namespace can have a limit on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quota {
    /// Tables, not counting indexes.
    Tables,
    /// Regions, including those of indexes.
    Regions,
    /// Bytes of store files. Beyond it, the namespace takes deletes and no other write.
    Space,
    /// Gets, writes, pages of scans and calls in a second, on each server.
    Requests,
}

impl Quota {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Tables, Self::Regions, Self::Space, Self::Requests];

    /// The property of a namespace that holds the limit. Those for tables and regions have HBase's
    /// names.
    pub const fn property(self) -> &'static str {
        match self {
            Self::Tables => "hbase.namespace.quota.maxtables",
            Self::Regions => "hbase.namespace.quota.maxregions",
            Self::Space => "minke.namespace.quota.maxbytes",
            Self::Requests => "minke.namespace.quota.maxrequests",
        }
    }

    pub(crate) fn parse(self, value: &str) -> Result<u64> {
        value.trim().parse().ok().filter(|limit| *limit > 0).ok_or_else(|| {
            let (property, value) = (self.property(), Escaped::brief(value.as_bytes()));
            Error::Invalid(format!("{property} must be a whole number above 0, and is '{value}'"))
        })
    }
}

impl Namespace {
    /// The namespace's limit of this kind, if it has one.
    pub fn quota(&self, quota: Quota) -> Option<u64> {
        quota.parse(self.properties.get(quota.property())?).ok()
    }
}

/// A limit, and how much of it is taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QuotaUse {
    /// The namespace that has the limit.
    pub namespace: String,
    /// The resource that is limited.
    pub quota: Quota,
    /// The most that is allowed.
    pub limit: u64,
    /// How much is in use now. For requests, this is the rate on the busiest server.
    pub used: u64,
}
