//! The page that Prometheus scrapes, in the classic text format that CoreDNS serves.

use std::fmt;

use prometheus_client::collector::Collector;
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, prometheus_text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;

use super::family::{Registry, Snapshot};
use super::process::Process;
use super::series::Sample;

/// Every series in use, as it stands now.
pub fn render(metrics: &Registry) -> String {
    let mut registry = prometheus_client::registry::Registry::default();
    metrics.snapshot().into_iter().for_each(|family| registry.register_collector(Box::new(family)));
    registry.register_collector(Box::new(Process));
    let mut page = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_text::encode(&mut page, &registry);
    page
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (name, kind) = match self.samples.first() {
            None => return Ok(()),
            // The encoder puts `_total` back.
            Some((_, Sample::Counter(_))) => {
                (self.name.trim_end_matches("_total"), MetricType::Counter)
            }
            Some((_, Sample::Gauge(_))) => (self.name, MetricType::Gauge),
            Some((_, Sample::Histogram { .. })) => (self.name, MetricType::Histogram),
        };
        let mut encoder = encoder.encode_descriptor(name, self.help, None, kind)?;
        for (values, sample) in &self.samples {
            // Sorted as Go's client sorts them, for scripts that match whole lines.
            let mut labels: Vec<_> = self.labels.iter().copied().zip(values).collect();
            labels.sort_unstable();
            encode_sample(sample, encoder.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

fn encode_sample(sample: &Sample, mut encoder: MetricEncoder<'_>) -> fmt::Result {
    match sample {
        Sample::Counter(count) => ConstCounter::new(*count).encode(encoder),
        Sample::Gauge(value) => encode_gauge(*value, encoder),
        Sample::Histogram { sum, buckets } => {
            let count = buckets.iter().map(|(_, count)| count).sum();
            encoder.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
        }
    }
}

/// Writes a whole number as `1`, like Go, rather than `1.0`.
pub(super) fn encode_gauge(value: f64, mut encoder: MetricEncoder<'_>) -> fmt::Result {
    let whole = value as i64;
    if whole as f64 == value { encoder.encode_gauge(&whole) } else { encoder.encode_gauge(&value) }
}

#[cfg(test)]
mod tests {
    use super::render;
    use crate::support::metrics::{Buckets, Counter, Family, Gauge, Histogram, Registry};

    fn lines_of(registry: &Registry, name: &str) -> Vec<String> {
        render(registry).lines().filter(|line| line.contains(name)).map(str::to_owned).collect()
    }

    #[test]
    fn labels_are_sorted_and_escaped_and_unused_series_hidden() {
        static SEEN: Family<Counter> = Family::counter("test_seen_total", "Seen.", &["z", "a"]);
        let registry = &Registry::default();
        SEEN.with(registry, &["\"\\\n", ""]).add(2);
        SEEN.with(registry, &["un", "used"]);
        assert_eq!(
            lines_of(registry, "test_seen"),
            [
                "# HELP test_seen_total Seen.",
                "# TYPE test_seen_total counter",
                r#"test_seen_total{a="",z="\"\\\n"} 2"#
            ]
        );
    }

    #[test]
    fn whole_gauges_have_no_fraction() {
        static LEVEL: Family<Gauge> = Family::gauge("test_level", "Level.", &[]);
        let registry = &Registry::default();
        for (value, line) in [(1.0, "test_level 1"), (0.5, "test_level 0.5")] {
            LEVEL.with(registry, &[]).set(value);
            assert_eq!(lines_of(registry, "test_level")[2], line);
        }
    }

    #[test]
    fn buckets_are_cumulative() {
        static BOUNDS: Buckets = Buckets::nanoseconds(&[250_000, 1_000_000_000]);
        static WAIT: Family<Histogram> = Family::histogram("test_wait", "Wait.", &[], &BOUNDS);
        let registry = &Registry::default();
        [250_000, 250_001, 1_999_499_999]
            .into_iter()
            .for_each(|ns| WAIT.with(registry, &[]).observe(ns));
        assert_eq!(
            lines_of(registry, "test_wait")[2..],
            [
                r#"test_wait_bucket{le="0.00025"} 1"#,
                r#"test_wait_bucket{le="1"} 2"#,
                r#"test_wait_bucket{le="+Inf"} 3"#,
                "test_wait_sum 2.0",
                "test_wait_count 3",
            ]
        );
    }
}
