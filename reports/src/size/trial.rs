//! One deployment under one load, and how it fared.

use std::cmp::Ordering;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use servesim_scenarios::spec::Spec;
use servesim_scenarios::{Document, Run, Scenario};

use super::tester::Point;
use crate::summary::{BoundCheck, Deployment, Summary};
use crate::text;

/// Dotted keys, and values that `--set` takes.
pub type Settings = serde_json::Map<String, Value>;

pub(super) const REPLICAS: &str = "cluster.replicas";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Trial {
    /// At the start, prefill replicas included.
    pub gpus: u32,
    /// What turns the scenario into this point. `cluster.replicas` is always among them.
    pub settings: Settings,
    pub replicas: u32,
    /// Over the run, where the fleet changes size; otherwise `gpus`.
    pub mean_gpus: f64,
    /// None without `price_per_gpu_hour`.
    pub cost_per_hour: Option<f64>,
    pub load: Load,
    pub outcome: Outcome,
    /// Of the run on the scenario's seed, or of a confirming run that missed at its end. Empty if stopped early.
    pub checks: Vec<BoundCheck>,
    /// As in `llama-3.1-8b on 8 replicas of 1 × h100-sxm, routed by round_robin`.
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Load {
    /// How many times the scenario's traffic.
    pub factor: f64,
    /// While they arrived. None if it was stopped early, or all came at once.
    pub requests_per_s: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Holds,
    /// It ran to its end and missed a bound.
    Missed,
    /// It was given up when it could no longer meet the SLO.
    StoppedEarly,
    /// It met the bounds, but its backlog kept growing.
    Overloaded,
    /// It met the bounds, but the traffic came so fast that it was one burst, which proves nothing of a lasting load.
    Burst,
    /// It held on the scenario's seed only.
    MissedOnAnotherSeed,
    /// It held only as long as the run was short.
    MissedWhenLonger,
}

impl Outcome {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Holds => "holds",
            Self::Missed => "misses",
            Self::StoppedEarly => "stopped early",
            Self::Overloaded => "falls further and further behind",
            Self::Burst => "is over too soon to count as a lasting load",
            Self::MissedOnAnotherSeed => "fails on another seed",
            Self::MissedWhenLonger => "fails when the same traffic lasts longer",
        }
    }
}

impl Trial {
    pub fn holds(&self) -> bool {
        self.outcome == Outcome::Holds
    }

    /// What deployments are ranked by: money per hour, or GPUs where there is no price.
    pub fn cost(&self) -> f64 {
        self.cost_per_hour.unwrap_or(self.mean_gpus)
    }

    /// The check that is nearest to its limit, or furthest past it.
    pub fn tightest(&self) -> Option<&BoundCheck> {
        self.checks.iter().rev().max_by(|a, b| strain(a).total_cmp(&strain(b)))
    }

    /// That check's value over its limit: above 1 is a miss.
    pub fn strain(&self) -> f64 {
        self.tightest().map_or(f64::INFINITY, strain)
    }

    /// The settings other than the number of replicas, as in `engine.tensor_parallel_size=2 gpu=h200-sxm`.
    pub fn combination(&self) -> String {
        assignments(&self.settings).filter(|setting| !setting.starts_with(REPLICAS)).collect::<Vec<_>>().join(" ")
    }

    /// The cheaper first; at one cost the fewer GPUs, and then the wider margin.
    pub(super) fn rank(&self, other: &Self) -> Ordering {
        let keys = |trial: &Self| [trial.cost(), trial.mean_gpus, trial.strain()];
        keys(self).partial_cmp(&keys(other)).expect("costs and strains are numbers")
    }

    pub(super) fn point(&self, document: &Arc<Document>) -> Point {
        Point { load_factor: Some(self.load.factor), ..Point::new(document, self.settings.clone()) }
    }

    pub(super) fn stopped(point: &Point, scenario: &Scenario) -> Self {
        Self {
            gpus: scenario.gpus(),
            settings: point.settings.clone(),
            replicas: scenario.serve.replicas,
            mean_gpus: scenario.gpus().into(),
            cost_per_hour: hourly_price(scenario, scenario.serve.replicas),
            load: Load { factor: point.load_factor.unwrap_or(1.0), requests_per_s: None },
            outcome: Outcome::StoppedEarly,
            checks: Vec::new(),
            description: Deployment::of(scenario).describe(),
        }
    }

    pub(super) fn of(point: &Point, run: &Run) -> Self {
        let Summary { traffic, cost, .. } = Summary::of(run);
        let mut trial = Self::stopped(point, &run.scenario);
        if is_elastic(&run.scenario.spec) {
            (trial.mean_gpus, trial.cost_per_hour) = (cost.mean_gpus, cost.per_hour);
        }
        trial.load.requests_per_s = run.offered_rate();
        trial.checks = traffic.slo.checks;
        trial.outcome = match (traffic.slo.met, run.backlog_growth) {
            (false, _) => Outcome::Missed,
            (true, Some(_)) => Outcome::Overloaded,
            (true, None) => Outcome::Holds,
        };
        trial
    }
}

fn strain(check: &BoundCheck) -> f64 {
    if check.value == 0.0 { 0.0 } else { check.value / check.limit }
}

/// Each setting as `--set` takes it.
pub(super) fn assignments(settings: &Settings) -> impl Iterator<Item = String> {
    settings.iter().map(|(key, value)| format!("{key}={}", text::setting(value)))
}

/// Of the scenario's fleet with this many serving replicas.
pub(super) fn hourly_price(scenario: &Scenario, replicas: u32) -> Option<f64> {
    let serving = scenario.serve.price_per_gpu_hour? * f64::from(replicas * scenario.serve.engine.gpus);
    let prefilling = scenario.prefill.iter().map(|pool| Some(pool.price_per_gpu_hour? * f64::from(pool.gpus())));
    Some(serving + prefilling.sum::<Option<f64>>()?)
}

/// Whether the fleet changes size, so that only a run can say what it costs.
pub(super) fn is_elastic(spec: &Spec) -> bool {
    spec.cluster.autoscale.is_some() || spec.events.iter().any(|event| event.resize.or(event.resize_prefill).is_some())
}
