//! The state of one server.

use std::sync::atomic::Ordering;

use super::sheet::Sheet;
use crate::actors::Node;
use crate::monitor::health::{check_health, check_readiness};

pub fn show(sheet: &mut Sheet, node: &Node) {
    let Node { engine, config, .. } = node;
    let (regions, members) = (node.regions.all(), node.membership.members.borrow().clone());
    let is_master = node.membership.is_master.load(Ordering::Relaxed);
    let stalled = regions.iter().filter(|region| region.is_stalled).count();
    let compaction = node.catalog.load().servers.compaction;
    let mut gauge = |name, help, value: u64| sheet.gauge(name, help).is(value);

    gauge("minke_healthy", "1 if /healthz is 200.", check_health(node).is_ok().into());
    gauge("minke_ready", "1 if /readyz is 200.", check_readiness(node).is_ok().into());
    gauge("minke_master", "1 if this server is the master.", is_master.into());
    gauge("minke_members", "Live servers that this one knows of.", members.len() as u64);
    gauge("minke_regions", "Open regions.", regions.len() as u64);
    gauge("minke_stalled_regions", "Regions whose writes wait for compactions.", stalled as u64);

    let (memstores, log_bytes) =
        (&engine.memstores, node.log_status.unflushed_bytes.load(Ordering::Relaxed));
    gauge("minke_memory_budget_bytes", "The setting memory.", config.memory as u64);
    gauge("minke_memstore_bytes", "Memory taken by unflushed writes.", memstores.used() as u64);
    gauge("minke_memstore_capacity_bytes", "At this, writes wait.", memstores.capacity() as u64);
    gauge("minke_block_cache_bytes", "Memory taken by cached blocks.", engine.cache.memory());
    let cache = config.shares().cache as u64;
    gauge("minke_block_cache_capacity_bytes", "The block cache's share of the budget.", cache);
    gauge("minke_log_bytes", "The log that is not yet flushed.", log_bytes);

    gauge("minke_compaction_paused", "1 if compactions are off.", compaction.is_off.into());
    let help = "The most that this server's compactions read in a second; 0 is no limit.";
    gauge("minke_compaction_throttle_bytes_per_second", help, compaction.bytes_per_second);
}
