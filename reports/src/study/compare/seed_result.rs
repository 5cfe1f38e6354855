//! The little that a comparison keeps of each run, so that many seeds take little memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use servesim_scenarios::{Runners, Scenario};
use servesim_sim::Result;

use super::{Entrant, Figure};
use crate::Summary;
use crate::summary::{BoundCheck, Requests, Warning};

type Figures = [Option<f64>; Figure::ALL.len()];

#[derive(Clone, Debug)]
pub(super) struct SeedResult {
    seed: u64,
    figures: Figures,
    /// Empty with a single workload.
    workloads: BTreeMap<String, Figures>,
    pub checks: Vec<BoundCheck>,
    pub requests: Requests,
    pub output_tokens: u64,
    pub slo_met: bool,
    pub is_overloaded: bool,
    /// The largest share of its limit that any latency bound reaches.
    pub tightest_bound: Option<f64>,
    pub mean_gpus: f64,
    warnings: Vec<Warning>,
}

impl SeedResult {
    fn of(summary: &Summary, seed: u64) -> Self {
        let traffic = &summary.traffic;
        let shares = traffic.slo.checks.iter().filter(|check| check.is_latency()).map(BoundCheck::strain);
        let workloads = summary.workloads.iter().filter(|_| summary.workloads.len() > 1);
        Self {
            seed,
            figures: Figure::ALL.map(|figure| figure.read(traffic, Some(&summary.cost))),
            workloads: workloads.map(|(name, own)| (name.clone(), Figure::ALL.map(|it| it.read(own, None)))).collect(),
            checks: traffic.slo.checks.clone(),
            requests: traffic.requests,
            output_tokens: traffic.tokens.output,
            slo_met: traffic.slo.met,
            is_overloaded: summary.is_overloaded(),
            tightest_bound: shares.reduce(f64::max).filter(|share| share.is_finite()),
            mean_gpus: summary.cost.mean_gpus,
            warnings: summary.warnings.clone(),
        }
    }

    /// The requests that were rejected, aborted or cut short.
    pub fn unserved(&self) -> u64 {
        self.requests.rejected + self.requests.aborted + self.requests.truncated
    }

    pub fn figure(&self, figure: Figure) -> Option<f64> {
        self.figures[figure as usize]
    }

    pub fn workloads(&self) -> impl Iterator<Item = &String> {
        self.workloads.keys()
    }

    pub fn figure_of(&self, workload: &str, figure: Figure) -> Option<f64> {
        self.workloads.get(workload)?[figure as usize]
    }
}

/// For each entrant, `seeds` results: that of the summary it has already, and then those of the following seeds.
pub(super) fn of_seeds<'a>(
    runners: &Runners,
    entrants: &[Entrant],
    firsts: impl Iterator<Item = &'a Summary>,
    seeds: usize,
) -> Result<Vec<Vec<SeedResult>>> {
    let random = entrants.iter().map(|entrant| &entrant.scenario).filter(|scenario| scenario.is_random());
    let tasks = random.flat_map(|scenario| (1..seeds as u64).map(|step| (Arc::clone(scenario), step)));
    let later = runners.map(tasks, |host, (scenario, step)| {
        let mut scenario = Scenario::clone(&scenario);
        scenario.seed = scenario.seed.wrapping_add(step);
        let run = host.run_once(&Arc::new(scenario), Vec::new())?;
        Ok(SeedResult::of(&Summary::of(&run), run.scenario.seed))
    });
    let mut later = later.into_iter();
    let results = entrants.iter().zip(firsts).map(|(entrant, summary)| {
        let first = SeedResult::of(summary, entrant.scenario.seed);
        match entrant.scenario.is_random() {
            true => [Ok(first)].into_iter().chain(later.by_ref().take(seeds - 1)).collect(),
            false => Ok(vec![first; seeds]),
        }
    });
    results.collect()
}

/// One value for each seed, or None if any seed has none.
pub(super) fn series(results: &[SeedResult], value: impl Fn(&SeedResult) -> Option<f64>) -> Option<Vec<f64>> {
    results.iter().map(value).collect()
}

/// The first seed's warnings, and for each other code the first that any seed gave.
pub(super) fn warnings(results: &[SeedResult]) -> Vec<Warning> {
    let mut warnings = results[0].warnings.clone();
    for sample in results {
        for Warning { code, message } in &sample.warnings {
            if warnings.iter().all(|known| known.code != *code) {
                warnings.push(Warning { code: code.clone(), message: format!("With seed {}: {message}", sample.seed) });
            }
        }
    }
    warnings
}
