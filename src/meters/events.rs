//! The counters that are incremented by name. Each is declared at 0, so that Prometheus's
//! `increase` sees its first event.

use metrics::{counter, describe_counter};

use super::actors::ActorKind;

const COUNTERS: &[(&str, &str)] = &[
    ("minke_slow_requests_total", "Requests that took longer than the setting slow_request."),
    ("minke_suppressed_log_lines_total", "Log lines that were left out as too frequent."),
    ("minke_refused_logins_total", "Tokens and proofs that were not accepted."),
    ("minke_busy_total", "Writes and reads turned away for lack of memory or compactions."),
    ("minke_flushes_total", "Flushes of one family of one region."),
    ("minke_flush_failures_total", "Flushes that could not write their file."),
    ("minke_compactions_total", "Compactions of one family of one region."),
    ("minke_compaction_failures_total", "Compactions that could not read or write a file."),
    ("minke_storage_errors_total", "Calls of the disk or of shared storage that failed."),
    ("minke_hdfs_data_node_failures_total", "Times that a data node has begun to be avoided."),
    ("minke_damage_errors_total", "Times that a file was found damaged or missing."),
    ("minke_splits_total", "Regions that this server split as master."),
    ("minke_merges_total", "Merges of regions that this server made as master."),
    ("minke_moves_total", "Regions that this server moved as master."),
    ("minke_failovers_total", "Servers that left the cluster while this one was master."),
    ("minke_rejoins_total", "Times that this node gave up its regions and joined again."),
    ("minke_region_restarts_total", "Regions opened again after a panic."),
    ("minke_coprocessor_failures_total", "Calls that any coprocessor refused or failed."),
];

pub fn declare() {
    for &(name, help) in COUNTERS {
        describe_counter!(name, help);
        counter!(name).increment(0);
    }
    describe_counter!("minke_actor_restarts_total", "Actors that failed and were replaced.");
    ActorKind::ALL.iter().for_each(|kind| kind.restarts().increment(0));
}
