//! The metrics of the whole process: what [`meters`](crate::meters) has counted, CPU and memory.

use super::exposition::{Exposition, labels};
use crate::meters::actors::ActorKind;
use crate::meters::operations::{BATCH_LATENCY, ErrorKind, Operation, RequestKind};
use crate::meters::s3::RequestClass;
use crate::meters::{coprocessors, damage, s3, work};

pub fn write(out: &mut Exposition) {
    out.gauge("minke_build_info", "Always 1, with the server's version.")
        .series(&labels(&[("version", env!("CARGO_PKG_VERSION"))]), 1);
    out.gauge("minke_damaged_files", "Files lately found damaged or missing.")
        .value(damage::files());
    let mut depth = out.gauge("minke_actor_mailbox_messages", "Messages that wait for actors.");
    for kind in ActorKind::ALL {
        depth.series(&labels(&[("actor", kind.label())]), kind.waiting());
    }
    write_operations(out);
    write_work(out);
    write_s3(out);
    write_coprocessors(out);
    write_resources(out);
}

fn write_operations(out: &mut Exposition) {
    let named = |operation: &str| labels(&[("operation", operation)]);
    let mut requests = out.counter("minke_requests_total", "Requests answered.");
    for kind in RequestKind::ALL {
        requests.series(&labels(&[("kind", kind.label())]), kind.count().get());
    }
    let help = "Operations answered, each of a batch on its own.";
    let mut answered = out.counter("minke_operations_total", help);
    for operation in Operation::ALL {
        answered.series(&named(operation.label()), operation.meters().answered.get());
    }
    let help = "Operations answered with an error, also one that clients retry.";
    let mut errors = out.counter("minke_operation_errors_total", help);
    for operation in Operation::ALL {
        for kind in ErrorKind::ALL {
            let labels = labels(&[("operation", operation.label()), ("error", kind.label())]);
            errors.series(&labels, operation.errors(*kind).get());
        }
    }
    let help = "Time from reading a request to having its answer.";
    let mut latency = out.histogram("minke_request_duration_seconds", help);
    for operation in Operation::ALL {
        latency.buckets(&named(operation.label()), &operation.meters().latency);
    }
    latency.buckets(&named("batch"), &BATCH_LATENCY);
}

fn write_work(out: &mut Exposition) {
    out.counter("minke_log_syncs_total", "Group commits.").value(work::LOG_SYNCS.get());
    for (name, help, histogram) in [
        ("minke_log_sync_duration_seconds", "Time of a group commit.", &work::LOG_SYNC_TIME),
        ("minke_log_group_bytes", "Bytes in a group commit.", &work::LOG_GROUP_BYTES),
        ("minke_log_group_records", "Records in a group commit.", &work::LOG_GROUP_RECORDS),
        ("minke_flush_duration_seconds", "Time to flush a family.", &work::FLUSH_TIME),
        ("minke_compaction_duration_seconds", "Time to merge files.", &work::COMPACTION_TIME),
    ] {
        out.histogram(name, help).buckets(&labels(&[]), histogram);
    }
    let help = "Time for which a batch of writes was held back.";
    let mut stalls = out.histogram("minke_write_stall_duration_seconds", help);
    stalls.buckets(&labels(&[("cause", "memory")]), &work::MEMORY_STALLS);
    stalls.buckets(&labels(&[("cause", "compaction")]), &work::COMPACTION_STALLS);
}

fn write_s3(out: &mut Exposition) {
    let named = |class: &RequestClass| labels(&[("class", class.label())]);
    let mut requests = out.counter("minke_s3_requests_total", "HTTP requests sent to S3.");
    RequestClass::ALL.iter().for_each(|it| requests.series(&named(it), it.requests().get()));
    let help = "What the requests to S3 cost at Amazon's list prices in us-east-1.";
    let mut cost = out.counter("minke_s3_cost_dollars_total", help);
    RequestClass::ALL.iter().for_each(|it| cost.series(&named(it), it.dollars()));
    out.counter("minke_s3_throttled_total", "Answers of S3 that asked for fewer requests.")
        .value(s3::THROTTLED.get());
    out.counter("minke_s3_hedges_total", "PUTs that were sent again since S3 was slow to answer.")
        .value(s3::HEDGES.get());
}

fn write_coprocessors(out: &mut Exposition) {
    let loaded = coprocessors::loaded().into_iter();
    let loaded: Vec<_> = loaded.map(|(name, it)| (labels(&[("coprocessor", &name)]), it)).collect();
    let help = "Time in one hook or endpoint, or in a filter during one read.";
    let mut time = out.histogram("minke_coprocessor_call_duration_seconds", help);
    loaded.iter().for_each(|(labels, calls)| time.buckets(labels, &calls.time));
    let help = "Calls that a loaded coprocessor refused or failed.";
    let mut failures = out.counter("minke_coprocessor_call_failures_total", help);
    loaded.iter().for_each(|(labels, calls)| failures.series(labels, calls.failures.get()));
}

/// Writes CPU time and resident memory under Prometheus's standard names, on Linux only.
fn write_resources(out: &mut Exposition) -> Option<()> {
    /// Linux's `USER_HZ`.
    const TICKS_PER_SECOND: f64 = 100.0;
    let read = |name| std::fs::read_to_string(format!("/proc/self/{name}")).ok();
    let (stat, status) = (read("stat")?, read("status")?);
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: u64 = user_and_system.filter_map(|it| it.parse::<u64>().ok()).sum();
    let kibibytes: u64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    out.counter("process_cpu_seconds_total", "Processor time, user and system.")
        .value(ticks as f64 / TICKS_PER_SECOND);
    out.gauge("process_resident_memory_bytes", "Resident memory.").value(kibibytes << 10);
    Some(())
}
