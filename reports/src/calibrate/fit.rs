//! Damped Gauss-Newton over the logarithms of the multipliers, with the simulator as the model.
//!
//! The loss is soft-L1, so that a stall in the measured run cannot steer the fit. A prior holds each multiplier near
//! the others: a term that the run says little about then follows the server's general pace.
//! The candidates of a round never depend on the number of threads, so neither does the result.

use std::array::from_fn;
use std::sync::Arc;

use serde::Serialize;
use servesim_scenarios::Runners;
use servesim_sim::Result;
use servesim_sim::plan::Calibration;

use super::errors::{Groups, Latency, median};
use super::matrix::{Normal, Vector, dot};
use super::replay::Replay;

const COUNT: usize = Calibration::NAMES.len();
type Logs = Vector<COUNT>;

/// What is believed of one multiplier's logarithm before the run is seen.
struct Term {
    /// Its standard deviation around the general pace.
    spread: f64,
    /// How far it is moved to find a slope: further for a smaller term, to rise above the scatter.
    probe: f64,
}

/// In the order of `Calibration::NAMES`. Overheads depend on the host and the engine's version, and vary the most.
const TERMS: [Term; COUNT] = [
    Term { spread: 0.4, probe: 0.15 },
    Term { spread: 0.5, probe: 0.25 },
    Term { spread: 0.15, probe: 0.04 },
    Term { spread: 0.2, probe: 0.05 },
    Term { spread: 0.2, probe: 0.06 },
    Term { spread: 0.3, probe: 0.25 },
    Term { spread: 0.4, probe: 0.1 },
    Term { spread: 1.0, probe: 0.3 },
];
const COMMUNICATION: usize = 6;
const FRONT_END: usize = 7;
/// The standard deviation of the logarithm of the general pace.
const PACE_SPREAD: f64 = 0.3;
/// The paces that are tried for a start. Queues make the loss far from quadratic, so the search must start close.
const PACES: [f64; 10] = [1.0, 0.5, 0.7, 0.85, 1.15, 1.35, 1.6, 2.0, 3.0, 5.0];

/// The latencies that are fitted, each with the least scatter that its residuals are taken to have.
const TARGETS: [(Latency, f64); 2] = [(Latency::Ttft, 0.02), (Latency::Tpot, 0.005)];
/// What one residual counts for. Each request is in two groups, and neighbours in time share their steps.
const INDEPENDENCE: f64 = 0.25;

const MOST_ROUNDS: usize = 6;
/// Each round tries these multiples of its step, undamped and damped.
const TRIALS: [(f64, f64); 4] = [(1.0, 0.0), (0.4, 0.0), (1.0, 300.0), (0.5, 3000.0)];
const LONGEST_STEP: f64 = 1.0;
/// A gain in log-likelihood below which the search has settled.
const SETTLED: f64 = 0.3;

/// How well the run determines a multiplier.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "standing", rename_all = "snake_case")]
pub enum Standing {
    /// Nothing in this deployment takes that time.
    Unused,
    /// The run narrowed it to this share of its value: a standard deviation.
    Determined { deviation: f64 },
    /// The run says little about it, or cannot tell it from another.
    Undetermined,
}

pub(super) struct Fitted {
    logs: Logs,
    pub standings: [Standing; COUNT],
}

impl Fitted {
    /// Rounded as they are written.
    pub fn multipliers(&self) -> Calibration {
        Calibration::from_array(self.logs.map(|log| (libm::exp(log) * 1e3).round() / 1e3))
    }
}

/// A candidate, and its residuals for each of `TARGETS`.
struct Point {
    logs: Logs,
    residuals: [Vec<f64>; 2],
}

impl Point {
    /// The scatter of each target's residuals, from their median size.
    fn scales(&self) -> [f64; 2] {
        let scatter = |target: usize| median(self.residuals[target].iter().map(|residual| 1.48 * residual.abs()));
        from_fn(|target| scatter(target).unwrap_or(0.0).max(TARGETS[target].1))
    }
}

pub(super) struct Fit<'a> {
    runners: &'a Runners,
    replay: &'a Arc<Replay>,
    groups: [Groups; 2],
    used: [bool; COUNT],
}

impl<'a> Fit<'a> {
    /// Fits to the first `shown` of the replay's samples.
    pub fn new(runners: &'a Runners, replay: &'a Arc<Replay>, shown: usize) -> Self {
        let communicates = replay.scenario.pools().any(|pool| pool.settings.tensor_parallel_size > 1);
        let groups = TARGETS.map(|(latency, _)| Groups::of(latency, &replay.samples[..shown]));
        Self { runners, replay, groups, used: from_fn(|term| term != COMMUNICATION || communicates) }
    }

    pub fn search(&self) -> Result<Fitted> {
        let starts = PACES.map(|pace| from_fn(|term| if self.is_paced(term) { libm::log(pace) } else { 0.0 }));
        let starts = self.evaluate(starts.into())?;
        let least_scatter = |target: usize| starts.iter().map(|start| start.scales()[target]).fold(f64::MAX, f64::min);
        let scales = from_fn(least_scatter);
        self.descend(self.best(starts, scales), MOST_ROUNDS)
    }

    /// Goes on from a fit to fewer samples.
    pub fn refine(&self, earlier: &Fitted) -> Result<Fitted> {
        self.descend(self.evaluate(vec![earlier.logs])?.remove(0), MOST_ROUNDS / 2)
    }

    fn descend(&self, mut point: Point, rounds: usize) -> Result<Fitted> {
        let mut deviations = [0.0; COUNT];
        for _ in 0..rounds {
            let scales = point.scales();
            let normal = self.linearize(&point, scales)?;
            deviations = normal.deviations();
            let trials = TRIALS.map(|(share, damping)| {
                let step = normal.step(damping);
                let longest = step.iter().fold(LONGEST_STEP, |longest, part| longest.max(part.abs()));
                from_fn(|term| point.logs[term] + share * step[term] * LONGEST_STEP / longest)
            });
            let (before, mut points) = (self.loss(&point, scales), self.evaluate(trials.into())?);
            points.insert(0, point);
            point = self.best(points, scales);
            if before - self.loss(&point, scales) < SETTLED {
                break;
            }
        }
        let standings = from_fn(|term| match self.used[term] {
            false => Standing::Unused,
            true if deviations[term] < TERMS[term].spread / 2.0 => Standing::Determined { deviation: deviations[term] },
            true => Standing::Undetermined,
        });
        Ok(Fitted { logs: point.logs, standings })
    }

    /// Slopes by central differences, with each residual weighted as the soft-L1 loss weights it here.
    fn linearize(&self, point: &Point, scales: [f64; 2]) -> Result<Normal<COUNT>> {
        let used: Vec<usize> = (0..COUNT).filter(|term| self.used[*term]).collect();
        let moved = |term: usize, direction: f64| {
            let mut logs = point.logs;
            logs[term] += direction * TERMS[term].probe;
            logs
        };
        let probes = self.evaluate(used.iter().flat_map(|term| [moved(*term, 1.0), moved(*term, -1.0)]).collect())?;

        let mut normal = Normal::new();
        for (target, scale) in scales.into_iter().enumerate() {
            for (group, residual) in point.residuals[target].iter().enumerate() {
                let mut slopes = [0.0; COUNT];
                for (term, pair) in used.iter().zip(probes.chunks(2)) {
                    let rise = pair[0].residuals[target][group] - pair[1].residuals[target][group];
                    slopes[*term] = rise / (2.0 * TERMS[*term].probe);
                }
                normal.add(&slopes, *residual, INDEPENDENCE / (scale * scale * softened(residual / scale)));
            }
        }
        self.prior().for_each(|belief| normal.add(&belief, dot(&belief, &point.logs), 1.0));
        Ok(normal)
    }

    /// Whether the term is part of a step, and so shares the general pace.
    fn is_paced(&self, term: usize) -> bool {
        self.used[term] && term != FRONT_END
    }

    /// Sums of the logarithms, each believed to be zero with a standard deviation of 1.
    fn prior(&self) -> impl Iterator<Item = Logs> {
        let weights: Logs = from_fn(|term| f64::from(u8::from(self.is_paced(term))) / TERMS[term].spread / TERMS[term].spread);
        let pace = weights.map(|weight| weight / weights.iter().sum::<f64>());
        let own = move |term: usize| {
            let shared = |other: usize| if self.is_paced(term) { pace[other] } else { 0.0 };
            from_fn(|other| (f64::from(u8::from(other == term)) - shared(other)) / TERMS[term].spread)
        };
        (0..COUNT).map(own).chain([pace.map(|share| share / PACE_SPREAD)])
    }

    /// The negative log-likelihood, but for a constant.
    fn loss(&self, point: &Point, scales: [f64; 2]) -> f64 {
        let scaled = point.residuals.iter().zip(scales).flat_map(|(own, scale)| own.iter().map(move |r| r / scale));
        let strain = self.prior().map(|belief| dot(&belief, &point.logs));
        INDEPENDENCE * scaled.map(softened).sum::<f64>() + strain.map(|strain| strain * strain / 2.0).sum::<f64>()
    }

    /// The first of those with the least loss.
    fn best(&self, points: Vec<Point>, scales: [f64; 2]) -> Point {
        let least = points.into_iter().min_by(|a, b| self.loss(a, scales).total_cmp(&self.loss(b, scales)));
        least.expect("there is a candidate")
    }

    fn evaluate(&self, candidates: Vec<Logs>) -> Result<Vec<Point>> {
        let multipliers = candidates.iter().map(|logs| Calibration::from_array(logs.map(libm::exp))).collect();
        let runs = self.replay.simulate(self.runners, multipliers)?;
        let point = |(logs, run): (Logs, Vec<_>)| Point {
            logs,
            residuals: self.groups.each_ref().map(|groups| groups.residuals(&self.replay.samples, &run)),
        };
        Ok(candidates.into_iter().zip(runs).map(point).collect())
    }
}

/// Quadratic near zero, and linear far from it.
fn softened(scaled: f64) -> f64 {
    (1.0 + scaled * scaled).sqrt()
}
