//! What a fit needs from the measurements, whether they are a log of requests or a table of benchmarks.

use std::sync::Arc;

use servesim_actors::engine::Engine;
use servesim_actors::timing::Timing;
use servesim_scenarios::calibration_file::FittedOn;
use servesim_scenarios::trace::Measured;
use servesim_scenarios::{Host, Pool, Runners, Scenario};
use servesim_sim::plan::{Calibration, Coverage, Plan};
use servesim_sim::{Result, SimTime};

use crate::summary::Warning;

/// A request with measured latencies, or the mean request of a benchmark.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub row: u64,
    pub arrival: SimTime,
    pub input_tokens: u32,
    pub output_tokens: u32,
    pub real: Measured,
}

/// Each sample's simulated latencies.
pub(super) type Latencies = Vec<Measured>;

/// One set for the replicas that decode, and one for prefill replicas that differ from them.
pub(super) type Multipliers = [Calibration; 2];

pub(super) trait Measurements: Send + Sync {
    /// What was measured, with its traffic. The first stands for them all.
    fn scenarios(&self) -> &[Scenario];

    /// The held-out samples come last.
    fn samples(&self) -> &[Sample];

    /// Whether each sample is a whole benchmark.
    fn is_table(&self) -> bool;

    fn latencies(&self, host: &Host, multipliers: &Multipliers) -> Result<Latencies>;

    /// The work that each pool of each scenario was measured with.
    fn ranges(&self, host: &Host, multipliers: &Multipliers) -> Result<Vec<Vec<Coverage>>>;

    /// The warnings that do not depend on the fit.
    fn warnings(&self) -> Vec<Warning>;
}

/// All the samples under each of `candidates`, side by side.
pub(super) fn simulate(
    runners: &Runners,
    measurements: &Arc<dyn Measurements>,
    candidates: Vec<Multipliers>,
) -> Result<Vec<Latencies>> {
    let measurements = Arc::clone(measurements);
    runners.map(candidates, move |host, multipliers| measurements.latencies(host, &multipliers)).into_iter().collect()
}

pub(super) fn plan(pool: &Pool) -> &Plan {
    pool.plan.as_ref().expect("only linear timing does without a plan, and a replay has none")
}

/// A pool's place among the `Multipliers`.
pub(super) fn place(scenario: &Scenario, pool: &Pool) -> usize {
    usize::from(pool.id != scenario.serve.id && FittedOn::of(plan(pool)) != FittedOn::of(plan(&scenario.serve)))
}

pub(super) fn calibrated(measured: &Scenario, multipliers: &Multipliers) -> Scenario {
    let mut scenario = measured.clone();
    for pool in std::iter::once(&mut scenario.serve).chain(&mut scenario.prefill) {
        let plan = plan(pool).clone().calibrated(multipliers[place(measured, pool)]);
        let timing = Timing::Plan(plan.stage_costs(pool.engine.async_scheduling));
        pool.engine = Arc::new(Engine { timing, ..Engine::clone(&pool.engine) });
    }
    scenario
}
