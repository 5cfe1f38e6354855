//! How far simulated latencies are from measured ones: as residuals for the fit, and as figures for the reader.

use std::ops::Range;

use serde::Serialize;
use servesim_scenarios::trace::Measured;

use super::measured::Sample;

/// The most groups that one ordering of the requests is cut into.
const GROUPS: usize = 24;
/// Keeps the logarithm of a latency finite, in milliseconds.
const SHORTEST: f64 = 1e-3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Latency {
    Ttft,
    Tpot,
    E2e,
}

impl Latency {
    /// In milliseconds. An answer of one token has no TPOT.
    fn of(self, sample: &Sample, seen: Measured) -> Option<f64> {
        let millis = match self {
            Self::Ttft => seen.ttft.millis(),
            Self::E2e => seen.e2e.millis(),
            Self::Tpot if sample.output_tokens < 2 => return None,
            Self::Tpot => (seen.e2e.millis() - seen.ttft.millis()) / f64::from(sample.output_tokens - 1),
        };
        Some(millis.max(SHORTEST))
    }

    /// The simulated and the measured value.
    fn pair(self, sample: &Sample, simulated: Measured) -> Option<(f64, f64)> {
        self.of(sample, simulated).zip(self.of(sample, sample.real))
    }
}

/// Requests that are alike in their time of arrival or in their prompt's length, and share one residual.
///
/// Which step a request just misses, and whose prefill it waits behind, change with the slightest change of timing.
/// A fit to single requests would shrink the terms that cause this scatter. In a group it averages out.
pub(super) struct Groups {
    latency: Latency,
    members: Vec<Vec<usize>>,
}

impl Groups {
    pub fn of(latency: Latency, samples: &[Sample]) -> Self {
        let has_latency = |place: &usize| latency.of(&samples[*place], samples[*place].real).is_some();
        let by_arrival: Vec<usize> = (0..samples.len()).filter(has_latency).collect();
        let mut by_prompt = by_arrival.clone();
        by_prompt.sort_by_key(|place| samples[*place].input_tokens);
        let (places, groups) = (by_arrival.len(), GROUPS.min(by_arrival.len()));
        let members = [by_arrival, by_prompt].into_iter().flat_map(|order| {
            (0..groups).map(move |group| order[group * places / groups..(group + 1) * places / groups].to_vec())
        });
        Self { latency, members: members.collect() }
    }

    /// For samples that are means already.
    pub fn of_one(latency: Latency, samples: &[Sample]) -> Self {
        Self { latency, members: (0..samples.len()).map(|place| vec![place]).collect() }
    }

    /// Each group's mean of log(simulated / measured).
    pub fn residuals(&self, samples: &[Sample], simulated: &[Measured]) -> Vec<f64> {
        let residual = |members: &Vec<usize>| {
            let pairs = members.iter().filter_map(|&place| self.latency.pair(&samples[place], simulated[place]));
            pairs.map(|(ours, real)| libm::log(ours / real)).sum::<f64>() / members.len() as f64
        };
        self.members.iter().map(residual).collect()
    }
}

/// One latency over a set of requests. Errors are shares of the measured value; positive is too slow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct LatencyError {
    pub measured_mean_ms: f64,
    pub error_of_mean: f64,
    /// How far that would move on another draw of as many requests: a standard error.
    pub standard_error: f64,
    /// The median size of a single sample's error, and the size that nine of ten stay within.
    pub typical_error: f64,
    pub ninth_decile_error: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Errors {
    pub ttft: LatencyError,
    /// None if every answer is one token long.
    pub tpot: Option<LatencyError>,
    pub e2e: LatencyError,
}

impl Errors {
    pub(super) fn over(places: Range<usize>, samples: &[Sample], simulated: &[Measured]) -> Self {
        let miss = |latency: Latency| {
            let pairs: Vec<_> =
                places.clone().filter_map(|place| latency.pair(&samples[place], simulated[place])).collect();
            let sizes = || pairs.iter().map(|(ours, real)| (ours / real - 1.0).abs());
            let (typical_error, ninth_decile_error) = median(sizes()).zip(quantile(sizes(), 0.9))?;
            let (ours, real) = pairs.iter().fold((0.0, 0.0), |sums, pair| (sums.0 + pair.0, sums.1 + pair.1));
            let departures = pairs.iter().map(|pair| pair.0 - pair.1 * ours / real);
            Some(LatencyError {
                measured_mean_ms: real / pairs.len() as f64,
                error_of_mean: ours / real - 1.0,
                standard_error: departures.map(|departure| departure * departure).sum::<f64>().sqrt() / real,
                typical_error,
                ninth_decile_error,
            })
        };
        let always = |latency| miss(latency).expect("some requests are held out");
        Self { ttft: always(Latency::Ttft), tpot: miss(Latency::Tpot), e2e: always(Latency::E2e) }
    }

    pub fn labelled(&self) -> impl Iterator<Item = (&'static str, LatencyError)> {
        let misses = [("TTFT", Some(self.ttft)), ("TPOT", self.tpot), ("E2E", Some(self.e2e))];
        misses.into_iter().filter_map(|(label, miss)| Some((label, miss?)))
    }
}

pub(super) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    quantile(values, 0.5)
}

fn quantile(values: impl Iterator<Item = f64>, share: f64) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get((values.len() as f64 * share) as usize).copied()
}
