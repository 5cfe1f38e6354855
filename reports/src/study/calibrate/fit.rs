//! Damped Gauss-Newton over the logarithms of the multipliers, with the simulator as the model.
//!
//! The loss is soft-L1, so that a stall in the measured run cannot steer the fit. A prior keeps each multiplier near
//! the *pace*, the weighted mean of all the multipliers of a step. A term that the run says little about then follows
//! the server's overall speed. The candidates of a round never depend on the number of threads, so neither does the
//! result.

use std::array::from_fn;
use std::sync::Arc;

use serde::Serialize;
use servesim_scenarios::Runners;
use servesim_sim::Result;
use servesim_sim::plan::Calibration;

use super::errors::{Groups, Latency, median};
use super::matrix::{Normal, Vector, dot};
use super::measured::{self, Measurements, Multipliers};

/// The unknowns are the terms of each of the `Multipliers` in turn.
const KINDS: usize = Calibration::NAMES.len();
const COUNT: usize = 2 * KINDS;
type Logs = Vector<COUNT>;
/// For each target and group, how its residual moves with each logarithm.
type Slopes = [Vec<Logs>; 2];

/// What is believed of one multiplier's logarithm before the run is seen.
struct Term {
    /// Its standard deviation around the general pace.
    spread: f64,
    /// How far it is moved to find a slope: further for a smaller term, to rise above the scatter.
    probe: f64,
}

/// In the order of `Calibration::NAMES`. Overheads depend on the host and the engine's version, and vary the most.
const TERMS: [Term; KINDS] = [
    Term { spread: 0.4, probe: 0.35 },
    Term { spread: 0.5, probe: 0.6 },
    Term { spread: 0.15, probe: 0.1 },
    Term { spread: 0.2, probe: 0.12 },
    Term { spread: 0.2, probe: 0.15 },
    Term { spread: 0.3, probe: 0.6 },
    Term { spread: 0.4, probe: 0.25 },
    Term { spread: 1.0, probe: 0.7 },
    Term { spread: 0.25, probe: 0.12 },
    Term { spread: 0.6, probe: 0.3 },
];
/// The index of the front end's multiplier, which all pools share.
const FRONT_END: usize = 7;
/// The standard deviation of the logarithm of the general pace.
const PACE_SPREAD: f64 = 0.3;
/// The paces that are tried for a start. Queues make the loss far from quadratic, so the search must start close.
const PACES: [f64; 10] = [1.0, 0.5, 0.7, 0.85, 1.15, 1.35, 1.6, 2.0, 3.0, 5.0];
/// The front end's multipliers that are tried next. In a closed loop that delay acts in whole steps, so its slope is
/// often flat.
const FRONT_ENDS: [f64; 5] = [1.0, 0.3, 2.0, 4.0, 10.0];

/// The latencies that are fitted, each with the least scatter that its residuals are taken to have.
const TARGETS: [(Latency, f64); 2] = [(Latency::Ttft, 0.01), (Latency::Tpot, 0.003)];
/// A table's least scatter is this many times as large. A fit could match a few benchmarks exactly, but a benchmark
/// varies from day to day.
const TABLE_SCATTER: f64 = 4.0;

const MOST_ROUNDS: usize = 8;
/// Each round tries these: a share of the step, and its damping.
const TRIALS: [(f64, f64); 4] = [(1.0, 0.0), (0.4, 0.0), (1.0, 300.0), (0.5, 3000.0)];
const LONGEST_STEP: f64 = 1.0;
/// A gain in log-likelihood below which the search has settled.
const SETTLED: f64 = 0.1;
/// A term is determined once the run has narrowed it to this share of its `spread`.
const NARROWED: f64 = 0.5;
/// For that test, each latency counts as this many independent readings.
const READINGS: f64 = 8.0;
/// The smallest relative change that such a reading can show.
const NOTICEABLE: f64 = 0.015;

/// How well the run determines a multiplier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Determination {
    /// Nothing in this deployment takes that time.
    Unused,
    Determined,
    /// The run says little about it, or cannot tell it from another.
    Undetermined,
}

pub(super) struct Fitted {
    logs: Logs,
    standings: [Determination; COUNT],
}

impl Fitted {
    /// Rounded as they are written.
    pub fn multipliers(&self) -> Multipliers {
        multipliers(self.logs.map(|log| (libm::exp(log) * 1e3).round() / 1e3))
    }

    /// For one of the `Multipliers`.
    pub fn standings(&self, place: usize) -> [Determination; KINDS] {
        from_fn(|kind| self.standings[place * KINDS + kind])
    }
}

fn multipliers(values: [f64; COUNT]) -> Multipliers {
    from_fn(|place| {
        Calibration::from_array(from_fn(|kind| values[kind + if kind == FRONT_END { 0 } else { place * KINDS }]))
    })
}

/// A candidate, and its residuals for each of `TARGETS`.
struct Estimate {
    logs: Logs,
    residuals: [Vec<f64>; 2],
    least_scatter: [f64; 2],
}

impl Estimate {
    /// The scatter of each target's residuals, from their median size.
    fn scales(&self) -> [f64; 2] {
        let scatter = |target: usize| median(self.residuals[target].iter().map(|residual| 1.48 * residual.abs()));
        from_fn(|target| scatter(target).unwrap_or(0.0).max(self.least_scatter[target]))
    }
}

pub(super) struct Fit<'a> {
    runners: &'a Runners,
    measurements: &'a Arc<dyn Measurements>,
    groups: [Groups; 2],
    used: [bool; COUNT],
}

impl<'a> Fit<'a> {
    /// Fits to the first `shown` of the samples.
    pub fn new(runners: &'a Runners, measurements: &'a Arc<dyn Measurements>, shown: usize) -> Self {
        let mut used = [false; COUNT];
        for (scenario, pool) in measurements.scenarios().iter().flat_map(|own| own.pools().map(move |pool| (own, pool)))
        {
            let own = used.iter_mut().skip(measured::place(scenario, pool) * KINDS);
            own.zip(measured::plan(pool).uses_multipliers()).for_each(|(used, uses)| *used |= uses);
        }
        used[KINDS + FRONT_END] = false;
        let group = if measurements.is_table() { Groups::of_one } else { Groups::of };
        let groups = TARGETS.map(|(latency, _)| group(latency, &measurements.samples()[..shown]));
        Self { runners, measurements, groups, used }
    }

    pub fn search(&self) -> Result<Fitted> {
        let starts = PACES.map(|pace| from_fn(|term| if self.is_paced(term) { libm::log(pace) } else { 0.0 }));
        let starts = self.evaluate(starts.into())?;
        let least_scatter = |target: usize| starts.iter().map(|start| start.scales()[target]).fold(f64::MAX, f64::min);
        let scales = from_fn(least_scatter);
        let mut paced = self.best(starts, scales).logs;
        if self.used[KINDS..].contains(&true) {
            let is_own = |term: usize| term >= KINDS && self.is_paced(term);
            let starts = PACES.map(|pace| from_fn(|term| if is_own(term) { libm::log(pace) } else { paced[term] }));
            paced = self.best(self.evaluate(starts.into())?, scales).logs;
        }
        let starts = FRONT_ENDS.map(|own| from_fn(|term| if term == FRONT_END { libm::log(own) } else { paced[term] }));
        self.descend(self.best(self.evaluate(starts.into())?, scales), MOST_ROUNDS)
    }

    /// Goes on from a fit to fewer samples.
    pub fn refine(&self, earlier: &Fitted) -> Result<Fitted> {
        self.descend(self.evaluate(vec![earlier.logs])?.remove(0), MOST_ROUNDS / 2)
    }

    fn descend(&self, mut point: Estimate, rounds: usize) -> Result<Fitted> {
        let mut standings = [Determination::Undetermined; COUNT];
        // A table's means change smoothly, and each trial of it takes a run for every row.
        for _ in 0..if self.measurements.is_table() { rounds / 2 } else { rounds } {
            let scales = point.scales();
            let (slopes, roughness) = self.slopes(&point)?;
            standings = self.standings(&point, &slopes, roughness);
            let normal = self.equations(&point, &slopes, |target, residual| {
                1.0 / (scales[target] * scales[target] * softened(residual / scales[target]))
            });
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
        Ok(Fitted { logs: point.logs, standings })
    }

    /// A term is undetermined if the other terms could cancel a change in it, leaving no noticeable difference.
    ///
    /// The fit's own weights would claim far too much: errors of the model's form do not average out over the groups,
    /// and scatter in the slopes would pass for information.
    fn standings(&self, point: &Estimate, slopes: &Slopes, roughness: [f64; 2]) -> [Determination; COUNT] {
        let noticeable: [f64; 2] =
            from_fn(|target| (2.0 * point.scales()[target]).max(1.5 * roughness[target]).max(NOTICEABLE));
        let weight =
            |target: usize, _| READINGS / slopes[target].len() as f64 / noticeable[target] / noticeable[target];
        let deviations = self.equations(point, slopes, weight).deviations();
        from_fn(|term| match (self.used[term], deviations[term] < NARROWED * TERMS[term % KINDS].spread) {
            (false, _) => Determination::Unused,
            (true, true) => Determination::Determined,
            (true, false) => Determination::Undetermined,
        })
    }

    /// By central differences, and for a table by one short step forward. Also returns each target's roughness: how far
    /// its residuals stray from those lines as requests catch or miss a step.
    fn slopes(&self, point: &Estimate) -> Result<(Slopes, [f64; 2])> {
        let used: Vec<usize> = (0..COUNT).filter(|term| self.used[*term]).collect();
        let directions: &[f64] = if self.measurements.is_table() { &[0.5] } else { &[1.0, -1.0] };
        let moved = |term: usize, direction: f64| {
            let mut logs = point.logs;
            logs[term] += direction * TERMS[term % KINDS].probe;
            logs
        };
        let probes = used.iter().flat_map(|term| directions.iter().map(|direction| moved(*term, *direction)));
        let probes = self.evaluate(probes.collect())?;
        let of_group = |target: usize, group: usize| {
            let mut slopes = [0.0; COUNT];
            for (term, own) in used.iter().zip(probes.chunks(directions.len())) {
                let (ahead, behind) = (&own[0], own.get(1).unwrap_or(point));
                let rise = ahead.residuals[target][group] - behind.residuals[target][group];
                slopes[*term] = rise / (ahead.logs[*term] - behind.logs[*term]);
            }
            slopes
        };
        let roughness = |target: usize| {
            let (here, pairs) =
                (&point.residuals[target], probes.chunks(directions.len()).filter(|own| own.len() == 2));
            let bend = |own: &[Estimate], group: usize| {
                own[0].residuals[target][group] + own[1].residuals[target][group] - 2.0 * here[group]
            };
            let bends: Vec<f64> = pairs.flat_map(|own| (0..here.len()).map(move |group| bend(own, group))).collect();
            (bends.iter().map(|bend| bend * bend).sum::<f64>() / bends.len().max(1) as f64).sqrt()
        };
        let slopes =
            from_fn(|target| (0..point.residuals[target].len()).map(|group| of_group(target, group)).collect());
        Ok((slopes, from_fn(roughness)))
    }

    /// The residuals and the prior, as if they were linear. `weight` is given a target and one of its residuals.
    fn equations(&self, point: &Estimate, slopes: &Slopes, weight: impl Fn(usize, f64) -> f64) -> Normal<COUNT> {
        let mut normal = Normal::new();
        for (target, (residuals, slopes)) in point.residuals.iter().zip(slopes).enumerate() {
            for (residual, slopes) in residuals.iter().zip(slopes) {
                normal.add(slopes, *residual, weight(target, *residual));
            }
        }
        self.prior().for_each(|belief| normal.add(&belief, dot(&belief, &point.logs), 1.0));
        normal
    }

    /// Whether the term is part of a step, and so shares the general pace.
    fn is_paced(&self, term: usize) -> bool {
        self.used[term] && term != FRONT_END
    }

    /// Sums of the logarithms, each believed to be zero with a standard deviation of 1.
    fn prior(&self) -> impl Iterator<Item = Logs> {
        let paces: [Logs; 2] = from_fn(|place| {
            let counts = |term: usize| f64::from(u8::from(self.is_paced(term) && term / KINDS == place));
            let weights: Logs = from_fn(|term| counts(term) / TERMS[term % KINDS].spread / TERMS[term % KINDS].spread);
            weights.map(|weight| if weight > 0.0 { weight / weights.iter().sum::<f64>() } else { 0.0 })
        });
        let own = move |term: usize| {
            let shared = |other: usize| if self.is_paced(term) { paces[term / KINDS][other] } else { 0.0 };
            from_fn(|other| (f64::from(u8::from(other == term)) - shared(other)) / TERMS[term % KINDS].spread)
        };
        (0..COUNT).map(own).chain(paces.map(|pace| pace.map(|share| share / PACE_SPREAD)))
    }

    /// The negative log-likelihood, up to a constant.
    fn loss(&self, point: &Estimate, scales: [f64; 2]) -> f64 {
        let scaled = point.residuals.iter().zip(scales).flat_map(|(own, scale)| own.iter().map(move |r| r / scale));
        let strain = self.prior().map(|belief| dot(&belief, &point.logs));
        scaled.map(softened).sum::<f64>() + strain.map(|strain| strain * strain / 2.0).sum::<f64>()
    }

    /// The first of those with the least loss.
    fn best(&self, points: Vec<Estimate>, scales: [f64; 2]) -> Estimate {
        let least = points.into_iter().min_by(|a, b| self.loss(a, scales).total_cmp(&self.loss(b, scales)));
        least.expect("there is a candidate")
    }

    fn evaluate(&self, candidates: Vec<Logs>) -> Result<Vec<Estimate>> {
        let all = candidates.iter().map(|logs| multipliers(logs.map(libm::exp))).collect();
        let runs = measured::simulate(self.runners, self.measurements, all)?;
        let scatter = if self.measurements.is_table() { TABLE_SCATTER } else { 1.0 };
        let point = |(logs, run): (Logs, Vec<_>)| Estimate {
            logs,
            residuals: self.groups.each_ref().map(|groups| groups.residuals(self.measurements.samples(), &run)),
            least_scatter: TARGETS.map(|(_, least)| least * scatter),
        };
        Ok(candidates.into_iter().zip(runs).map(point).collect())
    }
}

/// Quadratic near zero, and linear far from it.
fn softened(scaled: f64) -> f64 {
    (1.0 + scaled * scaled).sqrt()
}
