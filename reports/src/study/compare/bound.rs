//! The statistics that the SLO bounds, each against the baseline's.

use serde::Serialize;

use super::figure::Measurement;
use super::paired::Scale;
use super::seed_result::SeedResult;
use crate::summary::BoundCheck;

/// One latency bound of one variant.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Bounded {
    /// As in the scenario: `ttft_p90`.
    pub name: String,
    /// None if the bound is on all traffic.
    pub workload: Option<String>,
    pub limit_ms: f64,
    pub met_seeds: usize,
    /// In milliseconds. None if on some seed it falls among requests that got no answer.
    #[serde(flatten)]
    pub measured: Option<Measurement>,
}

impl Bounded {
    pub(super) fn all(results: &[SeedResult], baseline: Option<&[SeedResult]>) -> Vec<Self> {
        let bounded = |bound: &BoundCheck| {
            let value = |run: &SeedResult| Some(same_in(run, bound)?.value).filter(|value| *value != BoundCheck::NEVER);
            Self {
                name: bound.name.clone(),
                workload: bound.workload.clone(),
                limit_ms: bound.limit,
                met_seeds: results.iter().filter(|run| same_in(run, bound).is_some_and(|own| own.met)).count(),
                measured: Measurement::of(results, baseline, Scale::Relative, value),
            }
        };
        results[0].checks.iter().filter(|check| check.is_latency()).map(bounded).collect()
    }

    /// The dotted key that sets it.
    pub fn key(&self) -> String {
        let owner: String = self.workload.iter().map(|workload| format!("workloads.{workload}.")).collect();
        format!("{owner}slo.{}", self.name)
    }
}

fn same_in<'a>(run: &'a SeedResult, bound: &BoundCheck) -> Option<&'a BoundCheck> {
    run.checks.iter().find(|check| check.name == bound.name && check.workload == bound.workload)
}
