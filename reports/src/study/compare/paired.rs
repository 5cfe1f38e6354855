//! The change between two series that were measured on the same seeds, with Student's 95% interval for it.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Change {
    /// Of the means, in the figure's own unit.
    pub difference: f64,
    /// The same as a share of the baseline's mean. None if that is zero.
    pub relative: Option<f64>,
    /// None with one seed.
    pub interval: Option<Interval>,
    pub reading: Direction,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Interval {
    pub scale: Scale,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    /// In the figure's own unit.
    Difference,
    /// As a share of the baseline, found from the logarithms of the ratios. Queues multiply latencies, and the plain
    /// differences of a variant that is 5 to 50 times slower are so spread that they would pass for noise.
    Relative,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// On every seed.
    Same,
    /// The interval includes zero.
    Noise,
    Lower,
    Higher,
}

impl Change {
    /// A zero has no ratio, so series that contain one are compared by difference whatever the `scale`.
    pub(super) fn between(baseline: &[f64], own: &[f64], scale: Scale) -> Self {
        let (base, difference) = (mean(baseline), mean(own) - mean(baseline));
        let scale = if own.iter().chain(baseline).all(|value| *value > 0.0) { scale } else { Scale::Difference };
        let interval = (own.len() > 1).then(|| Interval::of(baseline, own, scale));
        let (low, high) = interval.map_or((difference, difference), |interval| (interval.low, interval.high));
        let reading = if own == baseline {
            Direction::Same
        } else if high < 0.0 {
            Direction::Lower
        } else if low > 0.0 {
            Direction::Higher
        } else {
            Direction::Noise
        };
        Self { difference, relative: (base != 0.0).then(|| difference / base), interval, reading }
    }
}

impl Interval {
    fn of(baseline: &[f64], own: &[f64], scale: Scale) -> Self {
        let change = |(baseline, own): (&f64, &f64)| match scale {
            Scale::Difference => own - baseline,
            Scale::Relative => libm::log(own / baseline),
        };
        let changes: Vec<_> = baseline.iter().zip(own).map(change).collect();
        let (seeds, centre) = (changes.len() as f64, mean(&changes));
        let squares: f64 = changes.iter().map(|change| (change - centre) * (change - centre)).sum();
        let margin = critical_t(seeds - 1.0) * (squares / (seeds - 1.0) / seeds).sqrt();
        let [low, high] =
            [centre - margin, centre + margin].map(|end| if scale == Scale::Relative { libm::expm1(end) } else { end });
        Self { scale, low, high }
    }
}

pub(super) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Rounded as in a printed table, because statrs uses the platform's logarithms, whose last digits differ.
fn critical_t(degrees_of_freedom: f64) -> f64 {
    let student = StudentsT::new(0.0, 1.0, degrees_of_freedom).expect("there are at least two seeds");
    (student.inverse_cdf(0.975) * 1e3).round() / 1e3
}

#[cfg(test)]
mod tests {
    use servesim_sim::Stream;

    use super::*;

    #[test]
    fn critical_values_are_those_of_the_tables() {
        assert_eq!([1.0, 2.0, 4.0, 9.0, 29.0, 999.0].map(critical_t), [12.706, 4.303, 2.776, 2.262, 2.045, 1.962]);
    }

    #[test]
    fn pairing_finds_a_small_change_under_a_large_spread() {
        // The differences are -2, -3 and -4: their mean is -3 and their deviation 1.
        let change = Change::between(&[100.0, 200.0, 600.0], &[98.0, 197.0, 596.0], Scale::Difference);
        assert_eq!((change.difference, change.relative, change.reading), (-3.0, Some(-0.01), Direction::Lower));
        assert!((change.interval.unwrap().high - (4.303 / 3_f64.sqrt() - 3.0)).abs() < 1e-12);
    }

    #[test]
    fn a_slowdown_of_uncertain_size_is_no_noise() {
        let reading = |scale| Change::between(&[1.0; 4], &[5.0, 8.0, 12.0, 50.0], scale).reading;
        assert_eq!([Scale::Difference, Scale::Relative].map(reading), [Direction::Noise, Direction::Higher]);
    }

    #[test]
    fn equal_variants_are_told_apart_one_time_in_twenty() {
        let mut stream = Stream::new(1, "test");
        let mut series = || [(); 5].map(|()| libm::exp(stream.normal()));
        let readings = (0..2000).map(|_| Change::between(&series(), &series(), Scale::Relative).reading);
        let mistakes = readings.filter(|reading| *reading != Direction::Noise).count();
        assert!((70..130).contains(&mistakes), "{mistakes}");
    }

    #[test]
    fn a_zero_is_compared_by_difference() {
        let interval = Change::between(&[0.0, 1.0], &[2.0, 3.0], Scale::Relative).interval;
        assert_eq!(interval, Some(Interval { scale: Scale::Difference, low: 2.0, high: 2.0 }));
    }

    #[test]
    fn one_seed_has_no_interval() {
        let expected = Change { difference: 2.0, relative: None, interval: None, reading: Direction::Higher };
        assert_eq!(Change::between(&[0.0], &[2.0], Scale::Relative), expected);
    }
}
