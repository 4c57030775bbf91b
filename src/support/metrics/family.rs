//! Named groups of series, and the process-wide list of them.

use std::collections::BTreeMap;
use std::sync::{Arc, Once};

use parking_lot::Mutex;

use super::series::{Buckets, Counter, Gauge, Histogram, Sample, Series};

static FAMILIES: Mutex<Vec<&'static dyn Collect>> = Mutex::new(Vec::new());

/// All the series of one metric. They outlive reloads, as in CoreDNS.
pub struct Family<S: Series> {
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    shape: S::Shape,
    series: Mutex<BTreeMap<Vec<String>, Arc<S>>>,
    listed: Once,
}

/// A family's used series at one moment, each with its label values.
pub struct Snapshot {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: &'static [&'static str],
    pub samples: Vec<(Vec<String>, Sample)>,
}

impl Family<Counter> {
    /// `name` is the exported one, ending in `_total`.
    pub const fn counter(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
    ) -> Self {
        Self::new(name, help, labels, ())
    }

    /// The sum of all its series.
    pub fn total(&self) -> u64 {
        self.series.lock().values().map(|counter| counter.get()).sum()
    }
}

impl Family<Gauge> {
    pub const fn gauge(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
    ) -> Self {
        Self::new(name, help, labels, ())
    }
}

impl Family<Histogram> {
    pub const fn histogram(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
        buckets: &'static Buckets,
    ) -> Self {
        Self::new(name, help, labels, buckets)
    }
}

impl<S: Series> Family<S> {
    const fn new(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
        shape: S::Shape,
    ) -> Self {
        Self { name, help, labels, shape, series: Mutex::new(BTreeMap::new()), listed: Once::new() }
    }

    /// The series with these label values, given in the order of the family's labels.
    pub fn with(&'static self, values: &[&str]) -> Arc<S> {
        debug_assert_eq!(values.len(), self.labels.len(), "labels of {}", self.name);
        self.listed.call_once(|| FAMILIES.lock().push(self));
        self.series
            .lock()
            .entry(owned(values))
            .or_insert_with(|| Arc::new(S::new(self.shape)))
            .clone()
    }

    /// Stops exporting a series.
    pub fn remove(&self, values: &[&str]) {
        self.series.lock().remove(&owned(values));
    }

    /// Stops exporting the series whose value for `label` is not kept.
    pub fn retain(&self, label: &str, is_kept: impl Fn(&str) -> bool) {
        if let Some(position) = self.labels.iter().position(|name| *name == label) {
            self.series.lock().retain(|values, _| is_kept(&values[position]));
        }
    }
}

/// A family of gauges that are always 1, whose meaning is in their labels. It stores no series:
/// they are listed at each scrape.
pub struct Info {
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    list: Mutex<Option<Listing>>,
}

type Listing = Box<dyn Fn(&mut dyn FnMut(&[&str])) + Send>;

impl Info {
    pub const fn new(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
    ) -> Self {
        Self { name, help, labels, list: Mutex::new(None) }
    }

    /// Replaces the series with those whose label values `list` passes to its argument.
    pub fn follow(&'static self, list: impl Fn(&mut dyn FnMut(&[&str])) + Send + 'static) {
        let is_first = self.list.lock().replace(Box::new(list)).is_none();
        if is_first {
            FAMILIES.lock().push(self);
        }
    }
}

impl Collect for Info {
    fn collect(&self) -> Snapshot {
        let mut samples = Vec::new();
        if let Some(list) = &*self.list.lock() {
            list(&mut |values| samples.push((owned(values), Sample::Gauge(1.0))));
        }
        Snapshot { name: self.name, help: self.help, labels: self.labels, samples }
    }
}

fn owned(values: &[&str]) -> Vec<String> {
    values.iter().map(|&value| value.to_owned()).collect()
}

trait Collect: Sync {
    fn collect(&self) -> Snapshot;
}

impl<S: Series> Collect for Family<S> {
    fn collect(&self) -> Snapshot {
        let series = self.series.lock();
        let samples = series
            .iter()
            .filter_map(|(values, series)| series.sample().map(|sample| (values.clone(), sample)));
        Snapshot {
            name: self.name,
            help: self.help,
            labels: self.labels,
            samples: samples.collect(),
        }
    }
}

/// Every family that has a used series, by name.
pub fn snapshot() -> Vec<Snapshot> {
    let families = FAMILIES.lock().clone();
    let mut all: Vec<_> = families.iter().map(|family| family.collect()).collect();
    all.retain(|family| !family.samples.is_empty());
    all.sort_by_key(|family| family.name);
    all
}
