//! A run's outcome in figures. It contains no wall-clock time, path, device or thread count, so equal scenarios give
//! equal bytes. docs/metrics.md defines every key.

mod accuracy;
mod advice;
mod bound;
mod cause;
mod cost;
mod deployment;
mod diagnosis;
mod judgement;

pub(crate) mod remedies;
mod traffic;
mod verdict;
mod warnings;
mod worst_window;

use std::collections::BTreeMap;

pub use accuracy::{Accuracy, Basis, TimingSource};
pub(crate) use accuracy::{own_part, work_of};
pub(crate) use bound::statistic_of;
pub use cost::Cost;
pub use deployment::{Assumed, Deployment, Replicas};
pub use diagnosis::{Diagnosis, SlowTail, stage_key, stage_label};
pub use judgement::Judgement;
use serde::{Deserialize, Serialize};
use servesim_scenarios::{Pool, Run, Scenario};
pub use servesim_sim::Warning;
pub use traffic::{LatencyStats, Requests, Throughput, Tokens, Traffic};
pub use verdict::{BoundCheck, Verdict};
pub(crate) use warnings::OVERLOADED;
pub use worst_window::{Period, WorstWindow};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub format: u32,
    pub fingerprint: String,
    pub fingerprints: Fingerprints,
    pub deployment: Deployment,
    pub timing: TimingSource,
    pub sensitivity: Sensitivity,
    pub duration_s: f64,
    pub steps: u64,
    /// All workloads together.
    #[serde(flatten)]
    pub traffic: Traffic,
    pub kv: KvUse,
    pub cost: Cost,
    pub readback: Option<Readback>,
    /// None if no request completed.
    pub diagnosis: Option<Diagnosis>,
    pub workloads: BTreeMap<String, Traffic>,
    pub warnings: Vec<Warning>,
}

/// The two halves of the fingerprint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprints {
    pub scenario: String,
    pub traces: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sensitivity {
    pub near_saturation: bool,
    /// With steps 5% slower. None if the fleet was too far from saturation to need that second run.
    pub mean_ttft_factor: Option<f64>,
    pub p99_ttft_factor: Option<f64>,
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KvUse {
    #[serde(flatten)]
    pub serve: PoolUse,
    pub prefill: Option<PoolUse>,
}

/// The KV pool of one replica.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolUse {
    /// The null block included.
    pub blocks: u32,
    pub tokens: u64,
    pub host_tokens: u64,
    pub mean_use: f64,
    pub peak_use: f64,
    pub mean_running: f64,
    pub mean_waiting: f64,
}

/// What a step of the mean batch size reads back, if it contains a request with the largest `logprobs`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Readback {
    pub sequences: u32,
    pub groups: Vec<String>,
    pub bytes: u64,
    pub time_ms: f64,
    pub fingerprint: String,
}

impl Summary {
    pub fn of(run: &Run) -> Self {
        let scenario = &run.scenario;
        let workloads: Vec<_> =
            (0..scenario.workloads.len()).map(|position| Traffic::of_workload(run, position)).collect();
        let traffic = Traffic::of_all(run, &workloads);
        let kv = KvUse {
            serve: PoolUse::of(run, &scenario.serve),
            prefill: scenario.prefill.as_ref().map(|pool| PoolUse::of(run, pool)),
        };
        Self {
            format: FORMAT,
            fingerprint: run.fingerprint().to_string(),
            fingerprints: Fingerprints {
                scenario: scenario.fingerprint().to_string(),
                traces: run.traces_fingerprint().to_string(),
            },
            deployment: Deployment::of(scenario),
            timing: TimingSource::of(run),
            sensitivity: Sensitivity::of(run),
            duration_s: run.duration().seconds(),
            steps: run.steps,
            cost: Cost::of(run),
            readback: Readback::of(scenario, kv.serve.mean_running),
            diagnosis: Diagnosis::of(run, &traffic),
            workloads: scenario.workloads.iter().map(|workload| workload.name.clone()).zip(workloads).collect(),
            warnings: warnings::of(run),
            traffic,
            kv,
        }
    }
}

impl Sensitivity {
    /// TTFT grows by 50%, ten times as much as the steps.
    const STEEP: f64 = 1.5;

    fn of(run: &Run) -> Self {
        let (mean, p99) = run.sensitivity.map(|found| (found.mean_ttft_factor, found.p99_ttft_factor)).unzip();
        let note = mean.zip(p99).filter(|(mean, p99)| mean.max(*p99) >= Self::STEEP).map(|(mean, p99)| {
            format!(
                "The fleet is near saturation: if steps are 5% slower, mean TTFT is {mean:.1} times as long and TTFT \
                 p99 {p99:.1} times. Add capacity, or run `servesim calibrate`, before you rely on TTFT."
            )
        });
        Self { near_saturation: note.is_some(), mean_ttft_factor: mean, p99_ttft_factor: p99, note }
    }
}

impl PoolUse {
    fn of(run: &Run, pool: &Pool) -> Self {
        let (engine, usable) = (&pool.engine, f64::from(pool.engine.usable_blocks()));
        let slots = engine.kv.tokens_in(engine.usable_blocks());
        Self {
            blocks: engine.blocks.saturating_mul(engine.data_parallel.ranks),
            tokens: pool.memory().map_or(slots, |memory| memory.kv_tokens * u64::from(engine.data_parallel.ranks)),
            host_tokens: engine.kv.tokens_in(engine.host_blocks) * u64::from(engine.data_parallel.ranks),
            mean_use: run.mean(pool, |gauges| gauges.used_blocks) / usable,
            peak_use: f64::from(run.peak_blocks[pool.id.index()]) / usable,
            mean_running: run.mean(pool, |gauges| gauges.running),
            mean_waiting: run.mean(pool, |gauges| gauges.waiting),
        }
    }
}

impl Readback {
    fn of(scenario: &Scenario, mean_running: f64) -> Option<Self> {
        let plan = scenario.serve.plan.as_ref().filter(|_| scenario.spec.timing.linear.is_none())?;
        let sequences = (mean_running.round() as u32).max(1);
        let receipt = plan.receipt(sequences, scenario.logprobs());
        Some(Self {
            sequences,
            groups: receipt.groups.iter().map(|group| group.resource.clone()).collect(),
            bytes: receipt.bytes,
            time_ms: receipt.time_ms,
            fingerprint: receipt.fingerprint,
        })
    }
}
