//! Names to ask for. They vary in length as real ones do, and are the same in every run.

use std::sync::atomic::{AtomicU64, Ordering};

#[rustfmt::skip]
const WORDS: [&str; 16] = [
    "s3", "eu", "api", "cdn", "www", "auth", "edge", "login", "static", "storage", "registry",
    "us-east-1", "telemetry", "production", "eu-central-1", "load-balancer",
];
const DOMAINS: [&str; 3] = ["example.com", "example.net", "example.org"];
/// How many labels lie between the host and its domain.
const DEPTHS: [usize; 8] = [0, 0, 0, 1, 1, 1, 2, 3];

/// A name in wire format.
#[derive(Clone, Copy)]
pub struct Name {
    buffer: [u8; Self::MAX_LEN],
    /// Without the root's zero, which always follows.
    len: usize,
}

impl Name {
    pub const MAX_LEN: usize = 112;
    const ROOT: Self = Self { buffer: [0; Self::MAX_LEN], len: 0 };

    pub fn new(dotted: &str) -> Self {
        Self::ROOT.under(dotted)
    }

    /// A different name for each number, of 16 to about 70 characters.
    pub fn numbered(number: u64) -> Self {
        let choices = mix(number).to_le_bytes().map(usize::from);
        let word = |choice: usize| WORDS[choice % WORDS.len()];

        let mut name = Self::ROOT;
        name.push(word(choices[0]).as_bytes());
        let mut extend_label = |byte| {
            name.buffer[name.len] = byte;
            name.buffer[0] += 1;
            name.len += 1;
        };
        extend_label(b'-');
        let mut rest = number;
        loop {
            extend_label(b"0123456789abcdefghijklmnopqrstuv"[rest as usize % 32]);
            rest /= 32;
            if rest == 0 {
                break;
            }
        }
        for &choice in &choices[3..][..DEPTHS[choices[1] % DEPTHS.len()]] {
            name.push(word(choice).as_bytes());
        }
        name.under(DOMAINS[choices[2] % DOMAINS.len()])
    }

    /// A name that this process has not used before.
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1 << 24);
        Self::numbered(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub fn under(mut self, dotted: &str) -> Self {
        for label in dotted.as_bytes().split(|&byte| byte == b'.') {
            self.push(label);
        }
        self
    }

    pub fn labels(&self) -> usize {
        let next = |&at: &usize| Some(at + 1 + usize::from(self.buffer[at]));
        std::iter::successors(Some(0), next).take_while(|&at| at < self.len).count()
    }

    pub fn wire(&self) -> &[u8] {
        &self.buffer[..=self.len]
    }

    fn push(&mut self, label: &[u8]) {
        self.buffer[self.len] = label.len() as u8;
        self.buffer[self.len + 1..][..label.len()].copy_from_slice(label);
        self.len += 1 + label.len();
    }
}

/// Scrambles a number. Applied to a counter, it is a fast and repeatable source of randomness.
pub fn mix(number: u64) -> u64 {
    let product = u128::from(number ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    let folded = (product >> 64) as u64 ^ product as u64;
    (folded ^ folded >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(32)
}
