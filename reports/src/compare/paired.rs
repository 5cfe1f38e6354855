//! The difference between two series that were measured on the same seeds, with Student's interval for its mean.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Change {
    /// The mean of the differences, in the figure's own unit.
    pub difference: f64,
    /// The same as a share of the baseline's mean. None if that is zero.
    pub relative: Option<f64>,
    /// Half the width of the 95% confidence interval of `difference`. None with one seed.
    pub margin: Option<f64>,
    /// The same for `relative`.
    pub relative_margin: Option<f64>,
    pub reading: Reading,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    /// On every seed.
    Same,
    /// The interval of the difference includes zero.
    Noise,
    Lower,
    Higher,
}

impl Change {
    pub(super) fn between(baseline: &[f64], own: &[f64]) -> Self {
        let differences: Vec<_> = own.iter().zip(baseline).map(|(own, baseline)| own - baseline).collect();
        let (difference, base) = (mean(&differences), mean(baseline));
        let relative = (base != 0.0).then(|| difference / base);
        // A ratio of means, by the delta method. Dividing the difference's margin by the baseline would overlook
        // that the two move together, and give -99% ±60%.
        let relative_margin = relative.and_then(|relative| {
            let residuals =
                differences.iter().zip(baseline).map(|(each, own_base)| (each - relative * own_base) / base);
            margin(&residuals.collect::<Vec<_>>())
        });
        let margin = margin(&differences);
        let reading = if differences.iter().all(|each| *each == 0.0) {
            Reading::Same
        } else if margin.is_some_and(|margin| difference.abs() <= margin) {
            Reading::Noise
        } else if difference < 0.0 {
            Reading::Lower
        } else {
            Reading::Higher
        };
        Self { difference, relative, margin, relative_margin, reading }
    }
}

/// Half the width of the 95% confidence interval of the mean. None for a single value.
fn margin(values: &[f64]) -> Option<f64> {
    let (seeds, centre) = (values.len() as f64, mean(values));
    let squares: f64 = values.iter().map(|value| (value - centre) * (value - centre)).sum();
    (values.len() > 1).then(|| critical_t(seeds - 1.0) * (squares / (seeds - 1.0) / seeds).sqrt())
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
    use super::*;

    #[test]
    fn critical_values_are_those_of_the_tables() {
        assert_eq!([1.0, 2.0, 4.0, 9.0, 29.0, 999.0].map(critical_t), [12.706, 4.303, 2.776, 2.262, 2.045, 1.962]);
    }

    #[test]
    fn pairing_finds_a_small_change_under_a_large_spread() {
        // The differences are -2, -3 and -4: their mean is -3 and their deviation 1.
        let change = Change::between(&[100.0, 200.0, 600.0], &[98.0, 197.0, 596.0]);
        assert_eq!((change.difference, change.relative, change.reading), (-3.0, Some(-0.01), Reading::Lower));
        assert!((change.margin.unwrap() - 4.303 / 3_f64.sqrt()).abs() < 1e-12);
    }

    #[test]
    fn a_change_that_goes_both_ways_is_noise() {
        assert_eq!(Change::between(&[10.0, 10.0, 10.0], &[14.0, 9.0, 12.0]).reading, Reading::Noise);
        assert_eq!(Change::between(&[1.0, 2.0], &[1.0, 2.0]).reading, Reading::Same);
    }

    #[test]
    fn a_steady_ratio_is_certain_though_the_difference_is_not() {
        let change = Change::between(&[80.0, 100.0, 120.0], &[20.0, 25.0, 30.0]);
        assert_eq!((change.relative, change.relative_margin), (Some(-0.75), Some(0.0)));
        assert!(change.margin.unwrap() > 37.0);
    }

    #[test]
    fn one_seed_has_no_interval() {
        let expected =
            Change { difference: 2.0, relative: None, margin: None, relative_margin: None, reading: Reading::Higher };
        assert_eq!(Change::between(&[0.0], &[2.0]), expected);
    }
}
