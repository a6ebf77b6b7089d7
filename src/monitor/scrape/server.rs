//! The gauges of one server: its health, role, memory, settings, backups and certificates.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::exposition::{Exposition, labels};
use crate::actors::node::{CatalogCache, LogStatus, Membership, OnlineRegions};
use crate::actors::{Node, Security};
use crate::config::Config;
use crate::monitor::health::Health;
use crate::storage::Engine;

pub struct ServerMetrics {
    config: Arc<Config>,
    engine: Engine,
    security: Arc<Security>,
    health: Arc<Health>,
    membership: Arc<Membership>,
    catalog: Arc<CatalogCache>,
    regions: Arc<OnlineRegions>,
    log_status: Arc<LogStatus>,
}

impl ServerMetrics {
    pub fn new(node: &Node, health: Arc<Health>) -> Self {
        Self {
            config: node.config.clone(),
            engine: node.engine.clone(),
            security: node.security.clone(),
            health,
            membership: node.membership.clone(),
            catalog: node.catalog.clone(),
            regions: node.regions.clone(),
            log_status: node.log_status.clone(),
        }
    }

    pub fn write(&self, out: &mut Exposition) {
        let Self { engine, config, health, .. } = self;
        let (regions, members) = (self.regions.all(), self.membership.members.borrow().clone());
        let is_master = self.membership.is_master.load(Ordering::Relaxed);
        let stalled = regions.iter().filter(|region| region.is_stalled).count();
        let compaction = self.catalog.load().servers.compaction;
        let mut gauge = |name, help, value: u64| out.gauge(name, help).value(value);

        gauge("minke_healthy", "1 if /healthz is 200.", health.check_health().is_ok().into());
        gauge("minke_ready", "1 if /readyz is 200.", health.check_readiness().is_ok().into());
        gauge("minke_master", "1 if this server is the master.", is_master.into());
        gauge("minke_members", "Live servers that this one knows of.", members.len() as u64);
        let help = "The protocol version to which stored files keep.";
        gauge("minke_cluster_version", help, self.membership.cluster_version.get().into());
        gauge("minke_regions", "Open regions.", regions.len() as u64);
        gauge(
            "minke_stalled_regions",
            "Regions whose writes wait for compactions.",
            stalled as u64,
        );

        let (memstores, log_bytes) =
            (&engine.memstores, self.log_status.unflushed_bytes.load(Ordering::Relaxed));
        gauge("minke_memory_budget_bytes", "The setting memory.", config.memory as u64);
        gauge("minke_memstore_bytes", "Memory taken by unflushed writes.", memstores.used() as u64);
        gauge(
            "minke_memstore_capacity_bytes",
            "At this, writes wait.",
            memstores.capacity() as u64,
        );
        gauge("minke_block_cache_bytes", "Memory taken by cached blocks.", engine.cache.memory());
        let cache = config.shares().cache as u64;
        gauge("minke_block_cache_capacity_bytes", "The block cache's share of the budget.", cache);
        gauge("minke_log_bytes", "The log that is not yet flushed.", log_bytes);

        gauge("minke_compaction_paused", "1 if compactions are off.", compaction.is_off.into());
        let help = "The most that this server's compactions read in a second; 0 is no limit.";
        gauge("minke_compaction_throttle_bytes_per_second", help, compaction.bytes_per_second);
        self.write_backup_age(out);
        self.write_certificates(out);
    }

    fn write_backup_age(&self, out: &mut Exposition) {
        let mut age =
            out.gauge("minke_last_backup_age_seconds", "Time since a backup last succeeded.");
        if let Some(at) = self.catalog.load().servers.last_backup_at {
            age.value(self.engine.clock.now().saturating_sub(at) / 1000);
        }
    }

    fn write_certificates(&self, out: &mut Exposition) {
        let certificates = self.security.certificates.as_deref();
        let help = "1 if the files of [tls] have changed to something that cannot be used.";
        out.gauge("minke_certificate_reload_failed", help)
            .value(u8::from(certificates.is_some_and(|it| it.is_refusing())));
        let help = "When the first certificate expires of those in use from a file of [tls].";
        let mut expiries = out.gauge("minke_certificate_expiry_timestamp_seconds", help);
        for expiry in certificates.iter().flat_map(|it| it.expiries()) {
            expiries.series(&labels(&[("file", expiry.setting)]), expiry.at.as_secs());
        }
    }
}
