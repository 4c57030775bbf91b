//! Counters with a copy (a stripe) for each worker, so that no two workers write to one cache line.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The stripe that every thread without one of its own shares.
const SHARED: usize = 0;
/// Unused cells after each stripe: a cache line between it and the next allocation.
const PADDING: usize = 8;

static STRIPES: AtomicUsize = AtomicUsize::new(1);

thread_local! {
    static STRIPE: Cell<usize> = const { Cell::new(SHARED) };
}

/// Gives the calling thread a stripe of its own in every series that is first used from now on.
pub fn claim_stripe() {
    STRIPE.set(STRIPES.fetch_add(1, Relaxed));
}

type Stripe = OnceLock<Box<[AtomicU64]>>;

/// A row of counters. It takes no memory until it is used.
pub(super) struct Cells {
    len: usize,
    stripes: OnceLock<Box<[Stripe]>>,
}

impl Cells {
    pub const fn new(len: usize) -> Self {
        Self { len, stripes: OnceLock::new() }
    }

    /// Adds each amount to the cell at its position.
    #[inline]
    pub fn add<const N: usize>(&self, amounts: [(usize, u64); N]) {
        let stripes = self
            .stripes
            .get_or_init(|| (0..STRIPES.load(Relaxed)).map(|_| Stripe::new()).collect());
        let index = Some(STRIPE.get()).filter(|&index| index < stripes.len()).unwrap_or(SHARED);
        let cells = stripes[index]
            .get_or_init(|| (0..self.len + PADDING).map(|_| AtomicU64::new(0)).collect());
        for (position, amount) in amounts {
            let cell = &cells[position];
            if index == SHARED {
                cell.fetch_add(amount, Relaxed);
            } else {
                // The only writer needs no locked instruction.
                cell.store(cell.load(Relaxed).wrapping_add(amount), Relaxed);
            }
        }
    }

    /// The row summed over all threads, or `None` if it was never written.
    pub fn sums(&self) -> Option<Vec<u64>> {
        let stripes = self.stripes.get()?;
        let sum = |index: usize| {
            let cells = stripes.iter().filter_map(OnceLock::get);
            cells.fold(0, |sum: u64, cells| sum.wrapping_add(cells[index].load(Relaxed)))
        };
        Some((0..self.len).map(sum).collect())
    }
}
