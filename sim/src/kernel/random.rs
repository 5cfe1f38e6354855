//! Named random streams, and the few samplers that workloads need.
//!
//! The samplers are written over libm because the platform's own `ln` and `cos` differ in their last bit.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Fingerprint;

/// Random numbers that can be read in any order, so that the time of reading changes nothing. This is SplitMix64.
#[derive(Clone, Copy, Debug)]
pub struct Draws(u64);

impl Draws {
    /// The numbers of one `owner`, such as a request, for the purpose called `name`.
    #[inline]
    pub fn new(seed: u64, name: &str, owner: u64) -> Self {
        let name = name.bytes().fold(0u64, |hash, byte| hash.rotate_left(7) ^ u64::from(byte));
        Self(Self(Self(seed).nth(name)).nth(owner))
    }

    #[inline]
    pub fn nth(self, number: u64) -> u64 {
        let state = self.0.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let state = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let state = (state ^ state >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        state ^ state >> 31
    }
}

/// One source of randomness. Each has its own name, so that drawing more from one leaves the others as they were.
#[derive(Clone, Debug)]
pub struct Stream(ChaCha8Rng);

impl Stream {
    pub fn new(seed: u64, name: &str) -> Self {
        Self(ChaCha8Rng::from_seed(Fingerprint::of(format!("{seed}/{name}")).0))
    }

    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Uniform on `0..bound`, to within `bound / 2^64`.
    #[inline]
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.bits()) * u128::from(bound)) >> 64) as u64
    }

    /// Uniform between 0 and 1, and never either.
    #[inline]
    pub fn unit(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// Mean 1.
    #[inline]
    pub fn exponential(&mut self) -> f64 {
        -libm::log(self.unit())
    }

    /// Mean 0 and deviation 1, by Box and Muller.
    #[inline]
    pub fn normal(&mut self) -> f64 {
        (2.0 * self.exponential()).sqrt() * libm::cos(std::f64::consts::TAU * self.unit())
    }

    /// Mean and variance `shape`, by Marsaglia and Tsang.
    #[inline]
    pub fn gamma(&mut self, shape: f64) -> f64 {
        if shape < 1.0 {
            return self.gamma(shape + 1.0) * libm::pow(self.unit(), 1.0 / shape);
        }
        let d = shape - 1.0 / 3.0;
        loop {
            let x = self.normal();
            let root = 1.0 + x / (9.0 * d).sqrt();
            let v = root * root * root;
            if v > 0.0 && -self.exponential() < x * x / 2.0 + d * (1.0 - v + libm::log(v)) {
                return d * v;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_moments(mut draw: impl FnMut(&mut Stream) -> f64, mean: f64, variance: f64) {
        let mut stream = Stream::new(1, "test");
        let samples: Vec<f64> = (0..40_000).map(|_| draw(&mut stream)).collect();
        let found = samples.iter().sum::<f64>() / 4e4;
        let spread = samples.iter().map(|x| (x - found) * (x - found)).sum::<f64>() / 4e4;
        assert!((found - mean).abs() < 0.02 * variance.sqrt(), "mean {found}");
        assert!((spread / variance - 1.0).abs() < 0.08, "variance {spread}");
    }

    #[test]
    fn samplers_have_their_moments() {
        assert_moments(|stream| stream.below(10) as f64, 4.5, 8.25);
        assert_moments(Stream::exponential, 1.0, 1.0);
        assert_moments(Stream::normal, 0.0, 1.0);
        assert_moments(|stream| stream.gamma(0.25), 0.25, 0.25);
        assert_moments(|stream| stream.gamma(6.0), 6.0, 6.0);
    }

    #[test]
    fn streams_differ_by_seed_and_by_name() {
        let first = |seed, name| Stream::new(seed, name).bits();
        assert_eq!(first(1, "a"), 10_028_414_415_499_255_299, "stored results depend on this stream");
        assert!(first(1, "a") != first(2, "a") && first(1, "a") != first(1, "b"));
    }
}
