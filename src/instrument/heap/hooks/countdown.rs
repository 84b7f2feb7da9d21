//! Picks the blocks to sample: every byte has the same chance, whatever came before it.

use core::cell::Cell;

/// While no profiler wants samples, a thread looks for one each time that it has allocated this much.
const IDLE_GAP: u64 = 16 << 10;

/// One thread's. Zeros are its first value.
#[repr(C)]
pub struct Countdown {
    /// The bytes up to the next that is sampled.
    left: Cell<u64>,
    /// The mean that those were drawn with, or 0 if they were not drawn.
    interval: Cell<u64>,
    dice: Cell<u64>,
}

impl Countdown {
    pub const fn new() -> Self {
        Self { left: Cell::new(0), interval: Cell::new(0), dice: Cell::new(0) }
    }

    /// A number that changes with each allocation that is counted, even if the countdown begins again where it was.
    #[inline(always)]
    pub fn state(&self) -> u64 {
        self.left.get() ^ self.dice.get()
    }

    /// Counts a block, unless the countdown ends within it.
    #[inline(always)]
    pub fn passes(&self, size: u64) -> bool {
        let left = self.left.get();
        if size >= left {
            return false;
        }
        self.left.set(left - size);
        true
    }

    /// The next block looks for a profiler.
    #[allow(dead_code, reason = "only the preloaded library needs it")]
    pub fn expire(&self) {
        self.interval.set(0);
        self.left.set(0);
    }

    /// No block is sampled until [`Countdown::restart`].
    pub fn pause(&self) {
        self.left.set(u64::MAX);
    }

    /// For a block that did not pass: the interval at which it was picked, if it was. `wanted` is the present one.
    pub(super) fn picked_at(&self, size: u64, wanted: u64) -> Option<u64> {
        match self.interval.get() {
            _ if wanted == 0 => None,
            0 => (self.draw(wanted) <= size).then_some(wanted),
            drawn_with => Some(drawn_with),
        }
    }

    pub(super) fn restart(&self, interval: u64) {
        self.interval.set(interval);
        self.left.set(if interval == 0 { IDLE_GAP } else { self.draw(interval) });
    }

    /// Does nothing after the first call.
    pub(super) fn seed(&self, seed: impl FnOnce() -> u64) {
        if self.dice.get() == 0 {
            self.dice.set(seed());
        }
    }

    /// From an exponential distribution with that mean, rounded up.
    fn draw(&self, mean: u64) -> u64 {
        const PRECISION: u32 = f64::MANTISSA_DIGITS;
        let uniform = ((self.roll() >> (u64::BITS - PRECISION)) + 1) as f64 / (1_u64 << PRECISION) as f64;
        ((-logarithm(uniform) * mean as f64) as u64).saturating_add(1)
    }

    /// SplitMix64, by Steele, Lea and Flood.
    fn roll(&self) -> u64 {
        let mut bits = self.dice.get().wrapping_add(0x9e37_79b9_7f4a_7c15);
        self.dice.set(bits);
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    }
}

/// The natural logarithm of a positive number, to five decimals. A target need not have the maths library.
fn logarithm(number: f64) -> f64 {
    const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;
    const ONE: u64 = 1_f64.to_bits();
    let exponent = (number.to_bits() >> FRACTION_BITS) as i64 - (ONE >> FRACTION_BITS) as i64;
    let mantissa = f64::from_bits(number.to_bits() & ((1 << FRACTION_BITS) - 1) | ONE);
    // The series of 2 artanh(x), for an x below a third.
    let x = (mantissa - 1.0) / (mantissa + 1.0);
    let square = x * x;
    let series = 1.0 + square * (1.0 / 3.0 + square * (1.0 / 5.0 + square * (1.0 / 7.0 + square / 9.0)));
    exponent as f64 * core::f64::consts::LN_2 + 2.0 * x * series
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_logarithm_is_that_of_the_maths_library() {
        let mut dice = fastrand::Rng::with_seed(1);
        for number in std::iter::repeat_with(|| dice.f64().powi(8)).take(10_000).chain([1.0, 0.5]) {
            assert!((logarithm(number) - number.ln()).abs() < 1e-5, "{number}");
        }
    }

    #[test]
    fn a_block_of_any_size_is_picked_as_often_as_its_weight_assumes() {
        const INTERVAL: u64 = 1000;
        for size in [1, 24, 600, 1000, 3000, 100_000] {
            let countdown = Countdown::new();
            countdown.seed(|| size);
            let chance = 1.0 - (-(size as f64) / INTERVAL as f64).exp();
            let blocks = (10_000.0 / chance) as u64;
            let mut picked = 0;
            for _ in 0..blocks {
                if !countdown.passes(size) {
                    picked += u64::from(countdown.picked_at(size, INTERVAL).is_some());
                    countdown.restart(INTERVAL);
                }
            }
            // One standard deviation is at most 100.
            assert!(picked.abs_diff(10_000) < 350, "{picked} blocks of {size} bytes");
        }
    }
}
