//! Descriptions of metrics, and the registry that holds their series.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::series::{Buckets, Counter, Gauge, Histogram, Sample, Series};

/// Every series of a daemon, by the name of its family. Series outlive reloads, as in CoreDNS.
#[derive(Clone, Default)]
pub struct Registry(Arc<Mutex<BTreeMap<&'static str, Arc<dyn Collect>>>>);

impl Registry {
    /// Every family that has a used series, by name.
    pub(super) fn snapshot(&self) -> Vec<Snapshot> {
        let families = self.0.lock().clone();
        families.values().map(|it| it.collect()).filter(|it| !it.samples.is_empty()).collect()
    }
}

/// The description of one metric.
pub struct Family<S: Series> {
    name: &'static str,
    help: &'static str,
    labels: &'static [&'static str],
    shape: S::Shape,
}

/// A family's series in one registry, by label values.
struct Table<S: Series> {
    family: &'static Family<S>,
    series: Mutex<BTreeMap<Vec<String>, Arc<S>>>,
}

/// A family's used series at one moment, each with its label values.
#[derive(Debug)]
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
        Self { name, help, labels, shape: () }
    }

    /// The sum of all its series.
    pub fn total(&'static self, registry: &Registry) -> u64 {
        self.table(registry).series.lock().values().map(|counter| counter.get()).sum()
    }
}

impl Family<Gauge> {
    pub const fn gauge(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
    ) -> Self {
        Self { name, help, labels, shape: () }
    }
}

impl Family<Histogram> {
    pub const fn histogram(
        name: &'static str,
        help: &'static str,
        labels: &'static [&'static str],
        buckets: &'static Buckets,
    ) -> Self {
        Self { name, help, labels, shape: buckets }
    }
}

impl<S: Series> Family<S> {
    fn table(&'static self, registry: &Registry) -> Arc<Table<S>> {
        let new = || Arc::new(Table { family: self, series: Mutex::default() }) as _;
        let table: Arc<dyn Any + Send + Sync> =
            registry.0.lock().entry(self.name).or_insert_with(new).clone();
        table.downcast().expect("no two families have the same name")
    }

    /// The series with these label values, given in the order of the family's labels.
    pub fn with(&'static self, registry: &Registry, values: &[&str]) -> Arc<S> {
        debug_assert_eq!(values.len(), self.labels.len(), "labels of {}", self.name);
        let new = || Arc::new(S::new(self.shape));
        self.table(registry).series.lock().entry(owned(values)).or_insert_with(new).clone()
    }

    /// Stops exporting a series.
    pub fn remove(&'static self, registry: &Registry, values: &[&str]) {
        self.table(registry).series.lock().remove(&owned(values));
    }

    /// Stops exporting the series whose value for `label` is not kept.
    pub fn retain(&'static self, registry: &Registry, label: &str, is_kept: impl Fn(&str) -> bool) {
        if let Some(position) = self.labels.iter().position(|name| *name == label) {
            self.table(registry).series.lock().retain(|values, _| is_kept(&values[position]));
        }
    }
}

/// A family of gauges that are always 1, whose meaning is in their labels. It stores no series:
/// they are listed at each scrape.
pub struct Info {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: &'static [&'static str],
}

struct Listing<F>(&'static Info, F);

impl Info {
    /// Replaces the series with those whose label values `list` passes to its argument.
    pub fn follow(
        &'static self,
        registry: &Registry,
        list: impl Fn(&mut dyn FnMut(&[&str])) + Send + Sync + 'static,
    ) {
        registry.0.lock().insert(self.name, Arc::new(Listing(self, list)));
    }
}

fn owned(values: &[&str]) -> Vec<String> {
    values.iter().map(|&value| value.to_owned()).collect()
}

trait Collect: Any + Send + Sync {
    fn collect(&self) -> Snapshot;
}

impl<F: Fn(&mut dyn FnMut(&[&str])) + Send + Sync + 'static> Collect for Listing<F> {
    fn collect(&self) -> Snapshot {
        let (&Info { name, help, labels }, mut samples) = (self.0, Vec::new());
        self.1(&mut |values| samples.push((owned(values), Sample::Gauge(1.0))));
        Snapshot { name, help, labels, samples }
    }
}

impl<S: Series> Collect for Table<S> {
    fn collect(&self) -> Snapshot {
        let (&Family { name, help, labels, .. }, series) = (self.family, self.series.lock());
        let samples = series.iter().filter_map(|(values, it)| Some((values.clone(), it.sample()?)));
        Snapshot { name, help, labels, samples: samples.collect() }
    }
}
