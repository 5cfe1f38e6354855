//! Everything that one run measured.

use std::sync::Arc;

use servesim_actors::fleet::History;
use servesim_actors::protocol::{Gauges, Metric, PoolId};
use servesim_actors::scheduler::Effort;
use servesim_actors::trace_window::{Reading, Slowest, Tally};
use servesim_actors::window_device::Windows;
use servesim_sim::{Error, Fingerprint, Result, Span};

use super::Output;
use crate::spec::Clause;
use crate::traffic::TraceFacts;
use crate::{Outlook, Pool, Scenario};

/// Above this utilisation of a resource, queues may be close to forming. Steps that are 5% slower raise it by about
/// 10%.
const NEARLY_FULL: f64 = 0.7;
/// If this share of mean TTFT is queueing, there are queues that mean utilisation hides: on one replica, or in bursts.
const MUCH_QUEUEING: f64 = 0.4;

pub struct Run {
    pub scenario: Arc<Scenario>,
    /// The grid and the latency histograms.
    pub windows: Windows,
    /// One at the start of each of the grid's windows, and one at the run's end.
    pub readings: Vec<Reading>,
    /// The reading at the end of the warm-up.
    pub baseline: Reading,
    /// Of all workloads together. None where the time under load is too short to mean anything.
    pub under_load: Option<Output>,
    /// By workload, as are the next three.
    pub each_under_load: Vec<Option<Output>>,
    pub tallies: Vec<Tally>,
    /// The requests in a conversation, on average.
    pub turns: Vec<f64>,
    pub traces: Vec<Vec<TraceFacts>>,
    /// By replica.
    pub pools: Vec<PoolId>,
    /// The fewest and the most GPUs that were paid for after the warm-up.
    pub gpu_range: (u32, u32),
    /// One for each autoscaler.
    pub scaling: Vec<History>,
    /// For each pool, the most KV blocks that any replica used after the warm-up.
    pub peak_blocks: Vec<u32>,
    pub steps: u64,
    pub effort: Effort,
    pub slowest_to_first_token: Slowest,
    pub slowest_to_finish: Slowest,
    /// Whether the fleet keeps up.
    pub outlook: Outlook,
    /// Events that came after the run's end, or that did not apply to their replica's state.
    pub ignored_events: u32,
    /// None unless the run looked close to saturation.
    pub sensitivity: Option<Sensitivity>,
}

/// What the same run gave with slower steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sensitivity {
    /// How many times as long the mean and the 99th percentile of TTFT were.
    pub mean_ttft_factor: f64,
    pub p99_ttft_factor: f64,
}

impl Sensitivity {
    pub const SLOWDOWN: f64 = 1.05;

    pub(crate) fn between(run: &Run, slower: &Run) -> Self {
        let [before, after] = [run, slower].map(|run| run.windows.latency(Metric::Ttft, None));
        let factor = |before: f64, after: f64| if before > 0.0 { after / before } else { 1.0 };
        Self {
            mean_ttft_factor: factor(before.mean_ms(), after.mean_ms()),
            p99_ttft_factor: factor(before.quantile(0.99).millis(), after.quantile(0.99).millis()),
        }
    }
}

impl Run {
    pub fn last_reading(&self) -> &Reading {
        self.readings.last().expect("a run ends with a reading")
    }

    /// From the end of the warm-up to the end of the last request.
    pub fn duration(&self) -> Span {
        self.last_reading().at - self.baseline.at
    }

    /// The longest that a replica took to finish its requests once an autoscaler had removed it.
    pub fn longest_drain(&self) -> Span {
        self.scaling.iter().map(|history| history.longest_drain).max().unwrap_or_default()
    }

    /// Refuses a run in which an SLO has no samples to check, unless the reason is that requests failed.
    pub(super) fn check_measured(&self) -> Result<()> {
        let all: Tally = self.tallies.iter().sum();
        if all.arrived() == 0 {
            return Err(Error::new("every request arrives during the warm-up")
                .key("warmup")
                .remedy("shorten `warmup`"));
        }
        let own = self.scenario.workloads.iter().zip(&self.tallies).enumerate().map(|(position, (workload, tally))| {
            (format!("workloads.{}.slo", workload.name), &workload.spec.slo, Some(position), tally)
        });
        for (key, slo, workload, tally) in own.chain([("slo".to_owned(), &self.scenario.spec.slo, None, &all)]) {
            let Some(slo) = slo else { continue };
            if tally.arrived() == 0 {
                let error = Error::new("the SLO cannot be checked: all its requests arrive during the warm-up");
                return Err(error.key(key).remedy("shorten `warmup`, or remove this SLO"));
            }
            if slo.window.is_some_and(|window| !window.0.is_multiple_of(self.windows.grid.width.0)) {
                let error = Error::new("the run has too many of these windows to measure each one");
                return Err(error
                    .key(format!("{key}.window"))
                    .remedy("widen this window and the scenario's `window` if it has one, or shorten the run"));
            }
            let is_whole = tally.completed == tally.arrived() && tally.truncated == 0;
            for Clause { bound, lengths } in slo.clauses().into_iter().filter(|_| is_whole) {
                let bands = self.scenario.bands.within(workload, &lengths);
                let samples = |metric| self.windows.pooled(metric, &bands).count();
                if matches!(bound.metric, Metric::Itl | Metric::Tpot)
                    && samples(bound.metric) == 0
                    && samples(Metric::E2e) > 0
                {
                    let name = if lengths == Clause::ANY_LENGTH { bound.name() } else { "by_input_tokens".into() };
                    let error = Error::new("this bound cannot be checked: no answer has a second token");
                    return Err(error
                        .key(format!("{key}.{name}"))
                        .remedy("remove this bound, or put one on ttft or e2e instead"));
                }
            }
        }
        Ok(())
    }

    /// A digest of the content of all traces.
    pub fn traces_fingerprint(&self) -> Fingerprint {
        combine(self.traces.iter().flatten().map(|trace| trace.fingerprint))
    }

    /// A digest of the resolved scenario, its plans and its traces' content.
    pub fn fingerprint(&self) -> Fingerprint {
        combine([self.scenario.fingerprint(), self.traces_fingerprint()])
    }

    /// A gauge's mean after the warm-up, on one replica of a pool while it was up or draining.
    pub fn mean(&self, pool: &Pool, gauge: impl Fn(&Gauges) -> u128) -> f64 {
        self.mean_between(&self.baseline, self.last_reading(), pool, gauge)
    }

    /// The same between any two readings.
    pub fn mean_between(&self, first: &Reading, last: &Reading, pool: &Pool, gauge: impl Fn(&Gauges) -> u128) -> f64 {
        let total = |reading: &Reading| -> u128 {
            let replicas = reading.replicas.iter().zip(&self.pools);
            replicas.filter(|(_, own)| **own == pool.id).map(|(gauges, _)| gauge(gauges)).sum()
        };
        let serving = last.fleet.pool(pool.id).serving - first.fleet.pool(pool.id).serving;
        (total(last) - total(first)) as f64 / serving.max(1) as f64
    }

    /// Whether a second, slower run is worth its time: whether a pool's blocks, its slots or its time for prefill were
    /// mostly used up in any tenth of the run, or else much of TTFT was spent in queues.
    pub(crate) fn looks_saturated(&self) -> bool {
        let edges: Vec<_> =
            self.readings.iter().step_by(self.readings.len().div_ceil(10)).chain([self.last_reading()]).collect();
        let [queued, ttft] = [Metric::Queue, Metric::Ttft].map(|metric| self.windows.latency(metric, None).mean_ms());
        queued > MUCH_QUEUEING * ttft
            || self.scenario.pools().any(|pool| {
                let limits = [f64::from(pool.engine.usable_blocks()), f64::from(pool.engine.slots()), 1.0];
                let gauges: [fn(&Gauges) -> u128; 3] = [|all| all.used_blocks, |all| all.running, |all| all.prefilling];
                let mut uses = gauges.into_iter().zip(limits);
                uses.any(|(gauge, limit)| {
                    edges.windows(2).any(|pair| self.mean_between(pair[0], pair[1], pool, gauge) > NEARLY_FULL * limit)
                })
            })
    }
}

pub(crate) fn combine(parts: impl IntoIterator<Item = Fingerprint>) -> Fingerprint {
    Fingerprint::of(parts.into_iter().flat_map(|part| part.0).collect::<Vec<u8>>())
}
