//! Where a value falls along a chart's side, and the round values that label it.

use super::page;
use crate::text;

/// The characters of text that fit across the narrowest chart.
pub const CHARACTERS_ACROSS: usize = 38;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Number,
    Share,
    Millis,
}

#[derive(Clone)]
pub struct ChartAxis {
    low: f64,
    high: f64,
    spacing: Spacing,
    pub ticks: Vec<(f64, String)>,
}

#[derive(Clone, Copy)]
enum Spacing {
    Linear,
    Logarithmic,
}

impl ChartAxis {
    /// From zero to a round value that covers all the `values`.
    pub fn from_zero(unit: Unit, values: impl IntoIterator<Item = f64>) -> Self {
        let top = values.into_iter().fold(0.0, f64::max);
        let top = if top > 0.0 { top } else { 1.0 };
        let (size, suffix) = unit.suiting(top);
        let step = round_above(top / size / 5.0);
        let steps = (top / size / step - 1e-9).ceil() as u32;
        let ticks = (0..=steps).map(|tick| f64::from(tick) * step).map(|value| (value * size, label(value, suffix)));
        Self { low: 0.0, high: f64::from(steps) * step * size, spacing: Spacing::Linear, ticks: ticks.collect() }
    }

    /// From zero to exactly `end` milliseconds.
    pub fn time(end: f64) -> Self {
        let mut axis = Self::from_zero(Unit::Millis, [end]);
        if end > 0.0 {
            axis.high = end;
            axis.ticks.retain(|(at, _)| *at <= end);
        }
        axis
    }

    /// Covers the `values` down to a millionth of the largest. Smaller ones, and zero, lie on its lower end.
    pub fn logarithmic(unit: Unit, values: impl IntoIterator<Item = f64>) -> Self {
        let positive = values.into_iter().filter(|value| *value > 0.0);
        let (least, most) = positive.fold((f64::MAX, 0.0), |(least, most), value| (value.min(least), value.max(most)));
        let (least, most) = if most > 0.0 { (least.max(most / 1e6), most) } else { (1.0, 1.0) };
        let multiples: &[f64] = match most / least {
            ..=30.0 => &[1.0, 2.0, 5.0],
            ..=300.0 => &[1.0, 3.0],
            _ => &[1.0],
        };
        let powers = libm::log10(least).floor() as i32 - 1..=libm::log10(most).ceil() as i32 + 1;
        let round = powers.flat_map(|power| multiples.iter().map(move |multiple| multiple * libm::exp10(power.into())));
        let round: Vec<_> = round.collect();
        // Strictly outside the values, so that no line runs along the frame.
        let round = &round[round.partition_point(|tick| *tick < least * 0.999) - 1..];
        let round = &round[..=round.partition_point(|tick| *tick <= most * 1.001)];
        let tick = |value: &f64| {
            // Powers of ten are not round in minutes or hours.
            let (size, suffix) = unit.suiting(value.min(1e3));
            (*value, label(value / size, suffix))
        };
        let (low, high) = (round[0], round[round.len() - 1]);
        Self { low, high, spacing: Spacing::Logarithmic, ticks: round.iter().map(tick).collect() }
    }

    /// Percentiles, counted in nines: 1 is p90, and 2 is p99.
    pub fn nines(most: u32) -> Self {
        let nines = (1..=most).map(|nines| {
            let label =
                format!("p{:.*}", nines.saturating_sub(2) as usize, 100.0 - libm::exp10(2.0 - f64::from(nines)));
            (f64::from(nines), label)
        });
        let ticks = [(std::f64::consts::LOG10_2, "p50".into())].into_iter().chain(nines).collect();
        Self { low: 0.0, high: most.into(), spacing: Spacing::Linear, ticks }
    }

    /// Evenly spaced: the first of `names` at 0, the next at 1, and so on. Only a few get a label.
    pub fn categories(names: &[String]) -> Self {
        let names: Vec<_> = names.iter().map(|name| page::shortened(name, 14)).collect();
        let widest = names.iter().map(|name| name.chars().count() + 2).max().unwrap_or(1);
        let stride = (names.len() * widest).div_ceil(CHARACTERS_ACROSS).max(1);
        let high = names.len() as f64 - 0.5;
        let ticks = (0..).map(f64::from).zip(names).step_by(stride).collect();
        Self { low: -0.5, high, spacing: Spacing::Linear, ticks }
    }

    /// From 0 at the lower end to 1 at the upper.
    pub fn place(&self, value: f64) -> f64 {
        let value = value.clamp(self.low, self.high);
        match self.spacing {
            Spacing::Linear => (value - self.low) / (self.high - self.low),
            Spacing::Logarithmic => libm::log(value / self.low) / libm::log(self.high / self.low),
        }
    }

    /// As an SVG length from the left.
    pub fn across(&self, value: &f64) -> String {
        format!("{:.2}%", self.place(*value) * 100.0)
    }

    /// As an SVG length from the top.
    pub fn down(&self, value: &f64) -> String {
        format!("{:.2}%", 100.0 - self.place(*value) * 100.0)
    }
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Number if value.fract() == 0.0 => text::count(value as u64),
            Self::Number => text::figure(value),
            Self::Share => text::percent(value),
            Self::Millis => text::duration(value),
        }
    }

    /// The size and the suffix of the unit in which to write values up to `top`.
    fn suiting(self, top: f64) -> (f64, &'static str) {
        match (self, top) {
            (Self::Share, _) => (0.01, "%"),
            (Self::Number, 1e6..) => (1e6, "M"),
            (Self::Number, 1e4..) => (1e3, "k"),
            (Self::Number, _) => (1.0, ""),
            (Self::Millis, 1.08e7..) => (3.6e6, " h"),
            (Self::Millis, 3e5..) => (6e4, " min"),
            (Self::Millis, 1e3..) => (1e3, " s"),
            (Self::Millis, 0.1..) => (1.0, " ms"),
            (Self::Millis, _) => (1e-3, " µs"),
        }
    }
}

/// The least of 1, 2 or 5 times a power of ten that is not below `value`.
fn round_above(value: f64) -> f64 {
    let power = libm::exp10(libm::log10(value).floor());
    power * [1.0, 2.0, 5.0].into_iter().find(|multiple| multiple * power >= value * (1.0 - 1e-9)).unwrap_or(10.0)
}

/// A round value, with no trailing zeros.
fn label(value: f64, suffix: &str) -> String {
    match text::figure(value) {
        digits if value == 0.0 => digits,
        digits if digits.contains('.') => format!("{}{suffix}", digits.trim_end_matches('0').trim_end_matches('.')),
        digits => digits + suffix,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: ChartAxis) -> String {
        axis.ticks.into_iter().map(|(_, label)| label).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn ticks_are_round_in_their_unit() {
        assert_eq!(labels(ChartAxis::from_zero(Unit::Share, [1.0])), "0|20%|40%|60%|80%|100%");
        assert_eq!(labels(ChartAxis::from_zero(Unit::Number, [14_200.0])), "0|5k|10k|15k");
        assert_eq!(labels(ChartAxis::time(3.54e6)), "0|20 min|40 min");
        assert_eq!(labels(ChartAxis::logarithmic(Unit::Millis, [0.0, 250.0, 1_000.0])), "200 ms|500 ms|1 s|2 s");
        assert_eq!(labels(ChartAxis::nines(4)), "p50|p90|p99|p99.9|p99.99");
    }

    #[test]
    fn every_range_gets_a_few_distinct_ticks_that_cover_it() {
        let values = (-12..26).map(|step| libm::pow(3.1, step.into())).chain([0.0, 1.0, 1e3]);
        for (low, high) in values.clone().flat_map(|low| values.clone().map(move |high| (low.min(high), high))) {
            for axis in
                [ChartAxis::from_zero(Unit::Millis, [low, high]), ChartAxis::logarithmic(Unit::Millis, [low, high])]
            {
                assert!((2..=9).contains(&axis.ticks.len()), "{low} to {high}: {}", labels(axis));
                assert!(axis.ticks.windows(2).all(|pair| pair[0].0 < pair[1].0) && axis.high >= high * (1.0 - 1e-6));
                assert!(axis.place(low) <= axis.place(high) && (low == 0.0 || axis.low <= low.max(high / 1e6)));
            }
        }
    }
}
