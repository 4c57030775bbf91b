//! The three kinds of series. Each is exported from its first use on.

use std::time::Duration;

use parking_lot::Mutex;

use super::cells::Cells;

/// What a series holds at one moment.
#[derive(Debug, PartialEq)]
pub enum Sample {
    Counter(u64),
    Gauge(f64),
    /// Each bucket is an upper bound with its own count, not a running total. The last is infinite.
    Histogram {
        sum: f64,
        buckets: Vec<(f64, u64)>,
    },
}

pub trait Series: Send + Sync + 'static {
    /// What all the series of one family have in common.
    type Shape: Copy + Send + Sync;

    fn new(shape: Self::Shape) -> Self;

    /// `None` until the series is first used.
    fn sample(&self) -> Option<Sample>;
}

pub struct Counter(Cells);

impl Counter {
    #[inline]
    pub fn inc(&self) {
        self.add(1);
    }

    /// Adding 0 makes the series appear.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.add([(0, amount)]);
    }

    pub fn get(&self) -> u64 {
        self.0.sums().map_or(0, |sums| sums[0])
    }
}

impl Series for Counter {
    type Shape = ();

    fn new((): ()) -> Self {
        Self(Cells::new(1))
    }

    fn sample(&self) -> Option<Sample> {
        self.0.sums().map(|sums| Sample::Counter(sums[0]))
    }
}

type Reading = Box<dyn Fn() -> Option<f64> + Send>;

/// A value that is set off the hot path, or read at each scrape.
pub struct Gauge(Mutex<Option<Reading>>);

impl Gauge {
    pub fn set(&self, value: f64) {
        self.follow(move || Some(value));
    }

    /// Reads the value at each scrape. `None` hides the series.
    pub fn follow(&self, read: impl Fn() -> Option<f64> + Send + 'static) {
        *self.0.lock() = Some(Box::new(read));
    }
}

impl Series for Gauge {
    type Shape = ();

    fn new((): ()) -> Self {
        Self(Mutex::new(None))
    }

    fn sample(&self) -> Option<Sample> {
        self.0.lock().as_ref()?().map(Sample::Gauge)
    }
}

/// The upper bounds of a histogram, in whole units such as nanoseconds or bytes.
pub struct Buckets {
    pub bounds: &'static [u64],
    /// How many of those units make the exported one.
    pub per_unit: f64,
}

impl Buckets {
    pub const fn nanoseconds(bounds: &'static [u64]) -> Self {
        Self { bounds, per_unit: 1e9 }
    }

    /// `N` bounds, each twice the one before.
    pub const fn doubling<const N: usize>(first: u64) -> [u64; N] {
        let mut bounds = [first; N];
        let mut index = 1;
        while index < N {
            bounds[index] = bounds[index - 1] * 2;
            index += 1;
        }
        bounds
    }
}

pub static TIME_BUCKETS: Buckets = Buckets::nanoseconds(&Buckets::doubling::<16>(250_000));

/// CoreDNS's bounds, including its 8291.
pub static SIZE_BUCKETS: Buckets = Buckets {
    bounds: &[0, 100, 200, 300, 400, 511, 1023, 2047, 4095, 8291, 16_000, 32_000, 48_000, 64_000],
    per_unit: 1.0,
};

/// The cells are the sum, then a count for each bound, then one for all that is larger.
pub struct Histogram {
    buckets: &'static Buckets,
    cells: Cells,
}

impl Histogram {
    #[inline]
    pub fn observe(&self, value: u64) {
        let below = self.buckets.bounds.iter().take_while(|&&bound| bound < value).count();
        self.cells.add([(0, value), (1 + below, 1)]);
    }

    #[inline]
    pub fn observe_duration(&self, duration: Duration) {
        self.observe(duration.as_nanos() as u64);
    }
}

impl Series for Histogram {
    type Shape = &'static Buckets;

    fn new(buckets: &'static Buckets) -> Self {
        Self { buckets, cells: Cells::new(buckets.bounds.len() + 2) }
    }

    fn sample(&self) -> Option<Sample> {
        let sums = self.cells.sums()?;
        let scale = |value: u64| value as f64 / self.buckets.per_unit;
        let bounds = self.buckets.bounds.iter().copied().map(scale).chain([f64::INFINITY]);
        Some(Sample::Histogram {
            sum: scale(sums[0]),
            buckets: bounds.zip(sums[1..].iter().copied()).collect(),
        })
    }
}
