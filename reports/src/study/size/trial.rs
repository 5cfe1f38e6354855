//! One deployment under one load, and how it fared.

use std::cmp::Ordering;
use std::sync::Arc;

use serde::Serialize;
use servesim_scenarios::{Document, Pool, Run, Scenario};

use super::point::Point;
use crate::study::Settings;
use crate::summary::{BoundCheck, Cost, Deployment, Judgement, Verdict};
use crate::text::{self, counted, figure};

pub(crate) const REPLICAS: &str = "cluster.replicas";
pub(super) const REPLICAS_DOWN: &str = "cluster.replicas_down";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Trial {
    /// At the start, prefill replicas included.
    pub gpus: u32,
    /// The settings that turn the scenario into the run that gave `checks`. They always include `cluster.replicas`.
    pub settings: Settings,
    /// The settings that the search chose. The others lengthen the run, change its seed or slow its steps.
    #[serde(skip)]
    pub choice: Settings,
    pub replicas: u32,
    /// Measured over that run if the fleet changes size. Otherwise all three equal `gpus`.
    pub least_gpus: u32,
    pub peak_gpus: u32,
    pub mean_gpus: f64,
    /// None without `price_per_gpu_hour`.
    pub cost_per_hour: Option<f64>,
    pub load: Load,
    pub outcome: TrialResult,
    /// The checks of the longest run on the scenario's seed, or of the run that missed. Empty if that run was stopped
    /// early.
    pub checks: Vec<BoundCheck>,
    /// The checks of the run at the scenario's own length. None if `checks` come from that run.
    pub checks_as_written: Option<Vec<BoundCheck>>,
    /// As in `llama-3.1-8b on 8 replicas of 1 × h100-sxm, routed by round_robin`.
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Load {
    /// The load as a multiple of the scenario's traffic.
    pub factor: f64,
    /// The rate offered, all turns counted. None if the first run was stopped early, or all requests came at once.
    pub requests_per_s: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TrialResult {
    Holds,
    /// It ran to its end and missed a bound.
    Missed,
    /// It was stopped when it could no longer meet the SLO.
    StoppedEarly,
    /// The fleet cannot keep up with the load.
    Overloaded,
    /// It met the SLO on the scenario's seed, but missed it on another.
    MissedOnAnotherSeed,
    /// It met the SLO in the scenario as written, but missed it in a longer run.
    MissedWhenLonger,
}

impl TrialResult {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Holds => "meets the SLO",
            Self::Missed => "misses the SLO",
            Self::StoppedEarly => "stopped early",
            Self::Overloaded => "falls further and further behind",
            Self::MissedOnAnotherSeed => "misses the SLO on another seed",
            Self::MissedWhenLonger => "misses the SLO in a longer run",
        }
    }
}

impl Trial {
    pub fn holds(&self) -> bool {
        self.outcome == TrialResult::Holds
    }

    /// What deployments are ranked by: money per hour, or GPUs where there is no price.
    pub fn cost(&self) -> f64 {
        self.cost_per_hour.unwrap_or(self.mean_gpus)
    }

    /// The check that is nearest to its limit, or furthest past it.
    pub fn tightest(&self) -> Option<&BoundCheck> {
        self.checks.iter().rev().max_by(|a, b| a.strain().total_cmp(&b.strain()))
    }

    /// The tightest check's value divided by its limit: above 1 is a miss.
    pub fn strain(&self) -> f64 {
        self.tightest().map_or(f64::INFINITY, BoundCheck::strain)
    }

    /// The settings other than the number of replicas, as in `engine.tensor_parallel_size=2 gpu=h200-sxm`.
    pub fn combination(&self) -> String {
        assignments(&self.choice).filter(|setting| !setting.starts_with(REPLICAS)).collect::<Vec<_>>().join(" ")
    }

    /// The cheaper first. At equal cost, the one with fewer GPUs, and then the one with the wider margin.
    pub(super) fn rank(&self, other: &Self) -> Ordering {
        let keys = |trial: &Self| [trial.cost(), trial.mean_gpus, trial.strain()];
        keys(self).partial_cmp(&keys(other)).expect("costs and strains are numbers")
    }

    /// The point of the run that gave `checks`.
    pub(super) fn point(&self, document: &Arc<Document>) -> Point {
        let point = Point { load_factor: Some(self.load.factor), ..Point::new(document, self.choice.clone()) };
        point.with(self.settings.clone())
    }

    /// The trial of a run that was stopped early.
    pub(super) fn unfinished(point: &Point, scenario: &Scenario, outcome: TrialResult) -> Self {
        let gpus = scenario.gpus();
        let down = scenario.spec.cluster.replicas_down.map(|down| (REPLICAS_DOWN.to_owned(), down.into()));
        Self {
            gpus,
            settings: point.settings.clone().into_iter().chain(down).collect(),
            choice: point.choice.clone(),
            replicas: scenario.serve.replicas,
            least_gpus: gpus,
            peak_gpus: gpus,
            mean_gpus: gpus.into(),
            cost_per_hour: hourly_price(scenario, scenario.serve.replicas),
            load: Load { factor: point.load_factor.unwrap_or(1.0), requests_per_s: None },
            outcome,
            checks: Vec::new(),
            checks_as_written: None,
            description: Deployment::of(scenario).describe(),
        }
    }

    pub(super) fn of(point: &Point, run: &Run) -> Self {
        let slo = Verdict::of_all(run);
        let outcome = match Judgement::of(&slo, run.outlook.overload().is_some()) {
            Judgement::Holds => TrialResult::Holds,
            Judgement::Overloaded => TrialResult::Overloaded,
            _ => TrialResult::Missed,
        };
        let mut trial = Self { checks: slo.checks, ..Self::unfinished(point, &run.scenario, outcome) };
        if run.scenario.spec.is_elastic() {
            let cost = Cost::of(run);
            (trial.mean_gpus, trial.cost_per_hour) = (cost.mean_gpus, cost.per_hour);
            (trial.least_gpus, trial.peak_gpus) = run.gpu_range;
        }
        trial.load.requests_per_s = super::offered::rate(run);
        trial
    }

    /// This trial, with the figures of its run to the end.
    pub(super) fn finished_by(&self, whole: Self) -> Self {
        let outcome = if self.outcome == TrialResult::StoppedEarly { whole.outcome } else { self.outcome };
        let requests_per_s = self.load.requests_per_s.or(whole.load.requests_per_s);
        Self {
            outcome,
            load: Load { requests_per_s, ..self.load },
            checks_as_written: self.checks_as_written.clone(),
            ..whole
        }
    }
}

/// Each setting as `--set` takes it.
pub(crate) fn assignments(settings: &Settings) -> impl Iterator<Item = String> {
    settings.iter().map(|(key, value)| format!("{key}={}", text::setting(value)))
}

/// The price per hour of the scenario's fleet with this many serving replicas.
pub(super) fn hourly_price(scenario: &Scenario, replicas: u32) -> Option<f64> {
    let of_pool = |pool: &Pool| {
        let replicas = if pool.id == scenario.serve.id { replicas } else { pool.replicas };
        let gpus = pool.price_per_gpu_hour? * f64::from(replicas * pool.engine.gpus);
        Some(gpus + scenario.host_price_per_hour(pool) * f64::from(replicas))
    };
    Some(scenario.pools().map(of_pool).sum::<Option<f64>>()? + scenario.shared_price_per_hour())
}

/// Its GPUs and their cost, as in `8 GPUs costing 20.0 per hour`.
pub(crate) fn price(trial: &Trial) -> String {
    let gpus = match trial.least_gpus == trial.peak_gpus {
        true => counted(trial.peak_gpus.into(), "GPU"),
        false => {
            format!("{} GPUs on average (from {} to {})", figure(trial.mean_gpus), trial.least_gpus, trial.peak_gpus)
        }
    };
    gpus + &trial.cost_per_hour.map(|cost| format!(" costing {} per hour", figure(cost))).unwrap_or_default()
}
