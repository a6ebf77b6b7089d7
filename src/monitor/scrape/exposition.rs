//! Writes metrics in Prometheus's text exposition format.

use std::fmt::Display;

use metrics::{Key, Label};
use metrics_exporter_prometheus::LabelSet;
use metrics_exporter_prometheus::formatting::{
    write_help_line, write_metric_line, write_type_line,
};

use crate::meters::Histogram;

pub fn labels(pairs: &[(&'static str, &str)]) -> LabelSet {
    // The exporter takes two backslashes for one that is escaped already.
    let pairs = pairs.iter().map(|(name, value)| Label::new(*name, value.replace('\\', r"\\")));
    let key = Key::from_parts("", pairs.collect::<Vec<_>>());
    LabelSet::from_key_and_global(&key, &Default::default())
}

pub struct Exposition {
    pub text: String,
}

/// A metric whose series are being written.
pub struct Metric<'a> {
    text: &'a mut String,
    name: &'static str,
}

impl Exposition {
    /// Appends to metrics that are already rendered.
    pub fn appending_to(text: String) -> Self {
        Self { text }
    }

    pub fn counter(&mut self, name: &'static str, help: &str) -> Metric<'_> {
        self.begin(name, "counter", help)
    }

    pub fn gauge(&mut self, name: &'static str, help: &str) -> Metric<'_> {
        self.begin(name, "gauge", help)
    }

    pub fn histogram(&mut self, name: &'static str, help: &str) -> Metric<'_> {
        self.begin(name, "histogram", help)
    }

    fn begin(&mut self, name: &'static str, kind: &str, help: &str) -> Metric<'_> {
        write_help_line(&mut self.text, name, None, None, help);
        write_type_line(&mut self.text, name, None, None, kind);
        Metric { text: &mut self.text, name }
    }
}

impl Metric<'_> {
    /// Writes the only series of a metric that has no labels.
    pub fn value(&mut self, value: impl Display) {
        self.series(&labels(&[]), value);
    }

    pub fn series(&mut self, labels: &LabelSet, value: impl Display) {
        self.line(None, labels, None, value);
    }

    pub fn buckets(&mut self, labels: &LabelSet, histogram: &Histogram) {
        let mut count = 0;
        for (bound, samples) in histogram.cumulative() {
            let bound = if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
            self.line(Some("bucket"), labels, Some(("le", bound)), samples);
            count = samples;
        }
        self.line(Some("sum"), labels, None, histogram.sum());
        self.line(Some("count"), labels, None, count);
    }

    fn line(
        &mut self,
        suffix: Option<&'static str>,
        labels: &LabelSet,
        bound: Option<(&'static str, String)>,
        value: impl Display,
    ) {
        write_metric_line(self.text, self.name, suffix, labels, bound, value, None);
    }
}
