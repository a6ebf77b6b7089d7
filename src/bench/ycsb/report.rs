//! The throughput and latencies of one phase.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use hdrhistogram::Histogram;
use serde_json::{Map, Value, json};

use super::workload::{Operation, Workload};

const QUANTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)];
const LONGEST_NANOS: u64 = 3_600_000_000_000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// A table per phase
    Text,
    /// An object per phase, each on one line
    Json,
}

pub struct Report {
    workload: Workload,
    connections: usize,
    /// The operations that succeeded. Each row of a batch counts as one.
    operations: u64,
    /// Nanoseconds per request that succeeded.
    latencies: BTreeMap<Operation, Histogram<u64>>,
    pub errors: u64,
    pub elapsed: Duration,
}

impl Report {
    pub fn new(workload: Workload, connections: usize) -> Self {
        let (latencies, elapsed) = Default::default();
        Self { workload, connections, operations: 0, latencies, errors: 0, elapsed }
    }

    pub fn record(&mut self, operation: Operation, rows: u64, latency: Duration) {
        self.operations += rows;
        let histogram = self.latencies.entry(operation).or_insert_with(|| {
            Histogram::new_with_max(LONGEST_NANOS, 3).expect("the bounds are valid")
        });
        histogram.saturating_record(latency.as_nanos() as u64);
    }

    pub fn write(&self, format: Format, out: &mut impl Write) -> io::Result<()> {
        match format {
            Format::Text => self.write_text(out),
            Format::Json => writeln!(out, "{}", self.to_json()),
        }
    }

    fn rate(&self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }

    fn write_text(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { workload, connections, operations, errors, .. } = self;
        let (seconds, rate) = (self.elapsed.as_secs_f64(), self.rate());
        writeln!(
            out,
            "Workload {workload}: {rate:.0} ops/s ({operations} operations in {seconds:.2} s, \
             {connections} connections, {errors} errors)"
        )?;
        let headings: String = QUANTILES.map(|(name, _)| format!(" {name:>9}")).concat();
        writeln!(out, "  {:<17} {:>9} {:>9}{headings}", "latency in µs", "count", "mean")?;
        for (operation, histogram) in &self.latencies {
            write!(out, "  {:<17} {:>9}", operation.name(), histogram.len())?;
            for (_, micros) in statistics(histogram) {
                write!(out, " {micros:>9.0}")?;
            }
            writeln!(out)?;
        }
        writeln!(out)
    }

    fn to_json(&self) -> Value {
        let latencies = self.latencies.iter().map(|(operation, histogram)| {
            let mut entry = json!({ "count": histogram.len() });
            statistics(histogram).for_each(|(name, micros)| entry[name] = micros.into());
            (operation.name().to_string(), entry)
        });
        json!({
            "workload": self.workload.to_string(),
            "connections": self.connections,
            "operations": self.operations,
            "seconds": self.elapsed.as_secs_f64(),
            "ops_per_second": self.rate(),
            "errors": self.errors,
            "latency_us": latencies.collect::<Map<_, _>>(),
        })
    }
}

/// The mean and the quantiles, in microseconds to one decimal.
fn statistics(nanos: &Histogram<u64>) -> impl Iterator<Item = (&'static str, f64)> {
    let quantiles = QUANTILES.map(|(name, at)| (name, nanos.value_at_quantile(at) as f64));
    let all = [("mean", nanos.mean())].into_iter().chain(quantiles);
    all.map(|(name, nanos)| (name, (nanos / 100.0).round() / 10.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_in_microseconds_and_count_each_row_of_a_batch() {
        let mut report = Report::new(Workload::Load, 4);
        (1..=100).for_each(|n| report.record(Operation::Insert, 5, Duration::from_nanos(n * 400)));
        report.elapsed = Duration::from_secs(2);
        let insert = json!({
            "count": 100, "mean": 20.2, "p50": 20.0, "p95": 38.0, "p99": 39.6, "p999": 40.0,
            "max": 40.0,
        });
        let expected = json!({
            "workload": "load", "connections": 4, "operations": 500, "seconds": 2.0,
            "ops_per_second": 250.0, "errors": 0, "latency_us": { "insert": insert },
        });
        assert_eq!(report.to_json(), expected);
    }
}
