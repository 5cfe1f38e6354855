//! Whether the SLOs are met.
//!
//! The scenario's bounds are on all traffic together, and a workload's own on its requests alone. If a workload has its
//! own SLO, its failed requests count against that. All other failures count against the scenario's `max_failed_share`.
//! With a `window`, a bound's value is that of its worst window.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use servesim_actors::protocol::Metric;
use servesim_actors::trace_window::Tally;
use servesim_actors::window_device::Entity;
use servesim_scenarios::Run;
use servesim_scenarios::spec::{Clause, Slo};
use servesim_sim::Span;

use super::bound::{self, Measure};
use super::{Period, WorstWindow, cause, worst_window};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub met: bool,
    /// False if the scenario states no SLO. `met` then only says that no request failed.
    pub declared: bool,
    /// The verdict on all traffic also lists the workloads' own checks.
    pub checks: Vec<BoundCheck>,
    /// None without an SLO.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst_window: Option<WorstWindow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundCheck {
    /// As in the scenario: `ttft_p99`, or `max_failed_share`. A bound by length reads `ttft_p99 up to 4096 tokens`.
    pub name: String,
    /// None if the check is on all traffic.
    pub workload: Option<String>,
    /// Milliseconds, or a share.
    pub limit: f64,
    /// In the unit of `limit`, or [`BoundCheck::NEVER`].
    pub value: f64,
    pub met: bool,
    /// Set if `value` is from one window and not from the whole run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Period>,
}

impl BoundCheck {
    pub const FAILED_SHARE: &str = "max_failed_share";
    /// The latency of a request that was never answered. JSON has no infinity.
    pub const NEVER: f64 = f64::MAX;

    pub fn is_latency(&self) -> bool {
        self.name != Self::FAILED_SHARE
    }

    fn new(name: String, limit: f64, value: f64) -> Self {
        Self { name, workload: None, limit, value, met: value <= limit, window: None }
    }

    /// The value divided by the limit: above 1 is a miss.
    pub fn strain(&self) -> f64 {
        match self.value {
            0.0 => 0.0,
            Self::NEVER => f64::INFINITY,
            value => value / self.limit,
        }
    }

    /// Every bound is worth showing, and the failed share where any request failed.
    pub fn is_notable(&self) -> bool {
        self.is_latency() || self.value > 0.0
    }

    /// `ttft_p99 1.20 s ≤ 2.00 s`.
    pub fn describe(&self) -> String {
        let window: String = self.window.iter().map(|window| format!(" {}", window.describe())).collect();
        self.comparison() + &window
    }

    fn comparison(&self) -> String {
        let (name, show): (_, fn(f64) -> String) = match self.name.as_str() {
            Self::FAILED_SHARE => ("failed requests", crate::text::percent),
            name => (name, crate::text::duration),
        };
        let owner: String = self.workload.iter().map(|workload| format!("{workload}: ")).collect();
        if self.value == Self::NEVER {
            return format!("{owner}{name} > {}, as too many requests get no answer", show(self.limit));
        }
        let (value, limit) = (show(self.value), show(self.limit));
        // A miss too narrow for three digits must not read as `100 ms > 100 ms`.
        match self.met {
            false if value == limit => format!("{owner}{name} just over {limit}"),
            met => format!("{owner}{name} {value} {} {limit}", if met { "≤" } else { ">" }),
        }
    }
}

/// A check, and the same check in its worst window.
struct Judged {
    check: BoundCheck,
    worst: Option<(BoundCheck, Range<usize>)>,
}

impl Verdict {
    pub(super) fn of_workload(run: &Run, position: usize) -> Self {
        let slo = run.scenario.slo_of(&run.scenario.workloads[position]);
        Self::new(run, slo.is_some(), own_checks(run, position))
    }

    pub fn of_all(run: &Run) -> Self {
        let (workloads, slo) = (&run.scenario.workloads, run.scenario.spec.slo.as_ref());
        let (own, sharing): (Vec<_>, Vec<_>) = (0..workloads.len()).partition(|at| workloads[*at].spec.slo.is_some());
        let about = |positions: &[usize], mut judged: Judged| {
            let names: Vec<_> = positions.iter().map(|at| workloads[*at].name.as_str()).collect();
            judged.check.workload = (!own.is_empty()).then(|| names.join(", "));
            judged
        };
        let mut checks = bounds(run, slo, None);
        if !sharing.is_empty() {
            checks.push(about(&sharing, failures(run, slo, &sharing)));
        }
        for &position in &own {
            checks.extend(own_checks(run, position).into_iter().map(|judged| about(&[position], judged)));
        }
        Self::new(run, slo.is_some() || !own.is_empty(), checks)
    }

    pub fn notable(&self) -> impl Iterator<Item = &BoundCheck> {
        self.checks.iter().filter(|check| check.is_notable())
    }

    fn new(run: &Run, declared: bool, all: Vec<Judged>) -> Self {
        let worst = all.iter().rev().filter_map(|judged| Some((judged.worst.as_ref()?, &judged.check)));
        // A window of a bound that is missed says more than a worse one of a bound that is met.
        let rank = |((own, _), whole): &(&(BoundCheck, _), &BoundCheck)| (!whole.met, own.strain());
        let worst = worst.max_by(|a, b| rank(a).partial_cmp(&rank(b)).expect("strains are numbers"));
        let worst_window = worst.map(|((check, windows), whole)| {
            let is_measured = check.is_latency() && check.value < BoundCheck::NEVER;
            let latency = Span::from_seconds(if is_measured { check.value / 1e3 } else { 0.0 });
            WorstWindow {
                period: Period::of(run, windows),
                check: BoundCheck { workload: whole.workload.clone(), ..check.clone() },
                cause: cause::of(run, windows, latency),
            }
        });
        let checks: Vec<_> = all.into_iter().map(|judged| judged.check).collect();
        Self { met: checks.iter().all(|check| check.met), declared, checks, worst_window }
    }
}

impl Judged {
    /// Finds the worst window of `whole_run`. That window decides the check if the SLO sets a `window`.
    fn new(run: &Run, slo: Option<&Slo>, whole_run: BoundCheck, measure: Measure, bands: &[usize]) -> Self {
        let worst =
            slo.and_then(|slo| worst_window::highest(run, &measure, bands, &worst_window::windows(run, slo.window)));
        let worst =
            worst.map(|(value, windows)| (BoundCheck::new(whole_run.name.clone(), whole_run.limit, value), windows));
        let check = match &worst {
            Some((worst, windows)) if worst.value > whole_run.value && slo.is_some_and(|slo| slo.window.is_some()) => {
                BoundCheck { window: Some(Period::of(run, windows)), ..worst.clone() }
            }
            _ => whole_run,
        };
        Self { check, worst }
    }
}

fn own_checks(run: &Run, position: usize) -> Vec<Judged> {
    let slo = run.scenario.slo_of(&run.scenario.workloads[position]);
    bounds(run, slo, Some(position)).into_iter().chain([failures(run, slo, &[position])]).collect()
}

fn bounds(run: &Run, slo: Option<&Slo>, workload: Option<usize>) -> Vec<Judged> {
    let judge = |clause: Clause| {
        let bands = run.scenario.bands.within(workload, &clause.lengths);
        let value =
            bound::over_the_run(run, &clause.bound, &bands).unwrap_or_else(|| unmeasured(run, workload, &bands));
        let whole_run = BoundCheck::new(clause.name(), clause.bound.limit.millis(), value);
        Judged::new(run, slo, whole_run, Measure::Latency(clause.bound), &bands)
    };
    slo.into_iter().flat_map(Slo::clauses).map(judge).collect()
}

/// The value of a bound with no sample. It is missed, with two exceptions: no prompt has the bound's lengths, or a
/// workload with one-token answers inherits the bound from the scenario.
fn unmeasured(run: &Run, workload: Option<usize>, bands: &[usize]) -> f64 {
    let is_inherited = workload.is_some_and(|position| run.scenario.workloads[position].spec.slo.is_none());
    let all_time = 0..run.windows.grid.windows();
    let ends = run.windows.grid.total(bands.iter().copied().map(Entity::Band), Metric::E2e, &all_time);
    if ends.events == 0 || is_inherited && ends.errors == 0 { 0.0 } else { BoundCheck::NEVER }
}

fn failures(run: &Run, slo: Option<&Slo>, workloads: &[usize]) -> Judged {
    let tally: Tally = workloads.iter().map(|position| &run.tallies[*position]).sum();
    let cut_by_pool = if run.scenario.tightest_pool().length_limited_by_pool { tally.truncated } else { 0 };
    let failed = (tally.rejected() + tally.aborted + cut_by_pool) as f64 / tally.arrived().max(1) as f64;
    let bands: Vec<_> = workloads.iter().flat_map(|position| run.windows.bands(Some(*position))).collect();
    let limit = slo.map_or(0.0, |slo| slo.max_failed_share);
    Judged::new(run, slo, BoundCheck::new(BoundCheck::FAILED_SHARE.into(), limit, failed), Measure::FailedShare, &bands)
}
