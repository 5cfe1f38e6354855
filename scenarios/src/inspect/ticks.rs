//! Detects coarse timestamps, which turn requests that came one after another into bursts.

use std::collections::BTreeMap;

use servesim_sim::Span;

/// Only the earliest distinct times are examined, up to this many.
const SAMPLE: usize = 4096;
/// Times within this many nanoseconds belong to one tick, since timestamps are often rounded to a millisecond.
const ROUNDING: i64 = 2_000_000;
/// In nanoseconds. A shorter tick does not matter next to the length of a step.
const SHORTEST: i64 = 100_000_000;
const FEWEST_TICKS: usize = 8;
const FEWEST_IN_A_TICK: f64 = 1.5;
/// At least `REGULAR` of the gaps must be a whole number of ticks, to within `SLACK` of a tick.
const REGULAR: f64 = 0.8;
const SLACK: f64 = 0.03;

/// The requests at each time.
#[derive(Default)]
pub struct Ticks(BTreeMap<i64, u64>);

impl Ticks {
    pub fn add(&mut self, arrival: i64) {
        if self.0.len() == SAMPLE && self.0.last_key_value().is_some_and(|(last, _)| arrival > *last) {
            return;
        }
        *self.0.entry(arrival).or_default() += 1;
        if self.0.len() > SAMPLE {
            self.0.pop_last();
        }
    }

    /// The tick's length, rounded to two digits, and the mean number of requests per tick that has any.
    pub fn find(&self) -> Option<(Span, f64)> {
        let times: Vec<_> = self.0.keys().collect();
        let mut gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).filter(|gap| *gap > ROUNDING).collect();
        gaps.sort_unstable();
        let tick = *gaps.get(gaps.len() / 4).filter(|tick| **tick >= SHORTEST && gaps.len() >= FEWEST_TICKS)?;
        let whole = gaps.iter().map(|gap| *gap as f64 / tick as f64).filter(|own| (own - own.round()).abs() <= SLACK);
        let each = self.0.values().sum::<u64>() as f64 / (gaps.len() + 1) as f64;
        let unit = 10u64.pow(tick.ilog10() - 1);
        (whole.count() as f64 >= REGULAR * gaps.len() as f64 && each >= FEWEST_IN_A_TICK)
            .then_some((Span((tick as u64 + unit / 2) / unit * unit), each))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tick(millis: impl Iterator<Item = i64>) -> Option<String> {
        let mut ticks = Ticks::default();
        millis.for_each(|time| ticks.add(time * 1_000_000));
        ticks.find().map(|(tick, _)| tick.to_string())
    }

    #[test]
    fn only_regular_clumps_are_ticks() {
        assert_eq!(tick((0..90_000).rev().map(|n| n / 9 * 3000 + n % 2)).as_deref(), Some("3s"));
        assert_eq!(tick((0..900).map(|n| n * 3000)), None, "one request at a time");
        assert_eq!(tick((0..9000).map(|n| n / 9 * 10)), None, "too short to matter");
        assert_eq!(tick((0..900).map(|n| n / 9 * 3000 + (n / 9 * (n / 9) * 7919) % 2000)), None, "bursts at any time");
    }
}
