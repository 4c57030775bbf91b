//! What the load benchmark and the soak share.

pub mod client;
pub mod corefile;
pub mod dns;
pub mod flood;
pub mod interrupt;
pub mod large;
pub mod launch;
pub mod loopback;
pub mod names;
pub mod process;
pub mod rough;
pub mod server;
pub mod table;
pub mod upstream;

/// The product's batched socket calls, which its library keeps private.
#[allow(dead_code, unused_imports)]
#[path = "../../src/sys/mod.rs"]
pub mod sys;

pub const MIB: f64 = 1024.0 * 1024.0;

/// The value that `share` of the values are below. Zero if there are none.
pub fn quantile<T: Copy + Default + PartialOrd>(values: &mut [T], share: f64) -> T {
    if values.is_empty() {
        return T::default();
    }
    let index = ((values.len() as f64 * share) as usize).min(values.len() - 1);
    let order = |a: &T, b: &T| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal);
    *values.select_nth_unstable_by(index, order).1
}

pub fn median<T: Copy + Default + PartialOrd>(values: impl IntoIterator<Item = T>) -> T {
    quantile(&mut values.into_iter().collect::<Vec<_>>(), 0.5)
}
