//! What the fleet has done for a workload so far. Work counts when it is done, even if its request arrived in the
//! warm-up.

use std::ops::{Add, Sub};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Served {
    pub completed: u64,
    /// The completed requests that met their bounds.
    pub good: u64,
    /// A prompt is counted when its first token is delivered.
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl Served {
    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            completed: with(self.completed, other.completed),
            good: with(self.good, other.good),
            input_tokens: with(self.input_tokens, other.input_tokens),
            output_tokens: with(self.output_tokens, other.output_tokens),
        }
    }
}

impl Sub for Served {
    type Output = Self;
    fn sub(self, earlier: Self) -> Self {
        self.combine(earlier, u64::sub)
    }
}

impl<'a> std::iter::Sum<&'a Served> for Served {
    fn sum<I: Iterator<Item = &'a Served>>(all: I) -> Self {
        all.fold(Self::default(), |total, own| total.combine(*own, u64::add))
    }
}
