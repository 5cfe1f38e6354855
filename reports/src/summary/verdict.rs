//! Whether the SLOs hold.
//!
//! The scenario's bounds are on all traffic together, and a workload's own on its requests alone. A workload with an
//! SLO of its own answers for its failed requests; those of all others count against the scenario's share.

use serde::{Deserialize, Serialize};
use servesim_actors::trace_window::Tally;
use servesim_scenarios::Run;
use servesim_scenarios::spec::Slo;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub met: bool,
    /// False if the scenario states no SLO. `met` then only says that no request failed.
    pub declared: bool,
    /// For all traffic together, the workloads' own checks too.
    pub checks: Vec<BoundCheck>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundCheck {
    /// As in the scenario: `ttft_p99`, or `max_failed_share`.
    pub name: String,
    /// Whose requests it is about, unless it is about all.
    pub workload: Option<String>,
    /// Milliseconds, or a share.
    pub limit: f64,
    pub value: f64,
    pub met: bool,
}

impl BoundCheck {
    pub const FAILED_SHARE: &str = "max_failed_share";

    /// `ttft_p99 1.20 s ≤ 2.00 s`.
    pub fn describe(&self) -> String {
        let (name, show): (_, fn(f64) -> String) = match self.name.as_str() {
            Self::FAILED_SHARE => ("failed", crate::text::percent),
            name => (name, crate::text::duration),
        };
        let owner: String = self.workload.iter().map(|workload| format!("{workload}: ")).collect();
        let (value, limit) = (show(self.value), show(self.limit));
        // A miss too narrow for three digits must not read as `100 ms > 100 ms`.
        match self.met {
            false if value == limit => format!("{owner}{name} just over {limit}"),
            met => format!("{owner}{name} {value} {} {limit}", if met { "≤" } else { ">" }),
        }
    }
}

impl Verdict {
    pub(super) fn of_workload(run: &Run, position: usize) -> Self {
        let slo = run.scenario.slo_of(&run.scenario.workloads[position]);
        let checks = bounds(run, slo, Some(position)).chain([failures(run, slo, &run.tallies[position])]);
        Self::new(slo.is_some(), checks.collect())
    }

    pub(super) fn of_all(run: &Run) -> Self {
        let (workloads, slo) = (&run.scenario.workloads, run.scenario.spec.slo.as_ref());
        let (own, sharing): (Vec<_>, Vec<_>) = (0..workloads.len()).partition(|at| workloads[*at].spec.slo.is_some());
        let about = |positions: &[usize], check| {
            let names: Vec<_> = positions.iter().map(|at| workloads[*at].name.as_str()).collect();
            BoundCheck { workload: (!own.is_empty()).then(|| names.join(", ")), ..check }
        };
        let mut checks: Vec<_> = bounds(run, slo, None).collect();
        if !sharing.is_empty() {
            checks.push(about(&sharing, failures(run, slo, &sharing.iter().map(|at| &run.tallies[*at]).sum())));
        }
        for &position in &own {
            checks.extend(Self::of_workload(run, position).checks.into_iter().map(|check| about(&[position], check)));
        }
        Self::new(slo.is_some() || !own.is_empty(), checks)
    }

    /// The checks worth showing: every bound, and the failed share where any request failed.
    pub fn notable(&self) -> impl Iterator<Item = &BoundCheck> {
        self.checks.iter().filter(|check| check.name != BoundCheck::FAILED_SHARE || check.value > 0.0)
    }

    fn new(declared: bool, checks: Vec<BoundCheck>) -> Self {
        Self { met: checks.iter().all(|check| check.met), declared, checks }
    }
}

fn check(name: String, limit: f64, value: f64) -> BoundCheck {
    BoundCheck { name, workload: None, limit, value, met: value <= limit }
}

fn bounds(run: &Run, slo: Option<&Slo>, workload: Option<usize>) -> impl Iterator<Item = BoundCheck> {
    slo.into_iter().flat_map(|slo| &slo.bounds).map(move |bound| {
        check(bound.name(), bound.limit.millis(), bound.statistic.millis(&run.windows.latency(bound.metric, workload)))
    })
}

fn failures(run: &Run, slo: Option<&Slo>, tally: &Tally) -> BoundCheck {
    let cut_by_pool = if run.scenario.tightest_pool().length_limited_by_pool { tally.truncated } else { 0 };
    let failed = (tally.rejected() + tally.aborted + cut_by_pool) as f64 / tally.arrived().max(1) as f64;
    check(BoundCheck::FAILED_SHARE.into(), slo.map_or(0.0, |slo| slo.max_failed_share), failed)
}
