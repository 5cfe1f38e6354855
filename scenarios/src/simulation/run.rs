//! Everything that one run measured.

use std::sync::Arc;

use servesim_actors::engine::Role;
use servesim_actors::scheduler::Gauges;
use servesim_actors::trace_event::Metric;
use servesim_actors::trace_window::{Reading, Slowest, Tally};
use servesim_actors::window_device::Windows;
use servesim_sim::{Fingerprint, Span};

use crate::traffic::TraceFacts;
use crate::{Pool, Scenario};

/// The use of a resource above which queues may be near. Steps 5% slower raise a use by about 10%.
const NEARLY_FULL: f64 = 0.7;
/// The share of mean TTFT that shows queues which those means hide: on one replica, or in short bursts.
const MUCH_QUEUEING: f64 = 0.4;

pub struct Run {
    pub scenario: Arc<Scenario>,
    /// The grid and the latency histograms.
    pub windows: Windows,
    /// One at the start of each of the grid's windows, and one at the run's end.
    pub readings: Vec<Reading>,
    /// The reading at the end of the warm-up.
    pub baseline: Reading,
    /// By workload.
    pub tallies: Vec<Tally>,
    pub traces: Vec<Vec<TraceFacts>>,
    /// By replica.
    pub roles: Vec<Role>,
    /// The most KV blocks that any replica of each role held after the warm-up.
    pub peak_blocks: [u32; 2],
    pub steps: u64,
    pub slowest_to_first_token: Slowest,
    pub slowest_to_finish: Slowest,
    /// If the backlog grew throughout: its mean in the first and the last quarter of the arrivals.
    pub backlog_growth: Option<(f64, f64)>,
    /// Events that came too late, or found their replica in no state for them.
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

    /// Requests per second while they arrived. Unlike the throughput, it is not diluted by the drain.
    pub fn offered_rate(&self) -> Option<f64> {
        let tally: Tally = self.tallies.iter().sum();
        let seconds = (tally.last_arrival - self.baseline.at).seconds();
        (seconds > 0.0).then(|| tally.arrived() as f64 / seconds)
    }

    /// Of the content of all traces.
    pub fn traces_fingerprint(&self) -> Fingerprint {
        combine(self.traces.iter().flatten().map(|trace| trace.fingerprint))
    }

    /// Of the resolved scenario, its plans and its traces' content.
    pub fn fingerprint(&self) -> Fingerprint {
        combine([self.scenario.fingerprint(), self.traces_fingerprint()])
    }

    /// A gauge's mean after the warm-up, on one replica of a pool while it was up.
    pub fn mean(&self, pool: &Pool, gauge: impl Fn(&Gauges) -> u128) -> f64 {
        self.mean_between(&self.baseline, self.last_reading(), pool, gauge)
    }

    /// The same between any two readings.
    pub fn mean_between(&self, first: &Reading, last: &Reading, pool: &Pool, gauge: impl Fn(&Gauges) -> u128) -> f64 {
        let role = pool.engine.role;
        let total = |reading: &Reading| -> u128 {
            reading
                .replicas
                .iter()
                .zip(&self.roles)
                .filter(|(_, own)| **own == role)
                .map(|(gauges, _)| gauge(gauges))
                .sum()
        };
        let up = last.fleet.up[role as usize] - first.fleet.up[role as usize];
        (total(last) - total(first)) as f64 / up.max(1) as f64
    }

    /// Whether a second, slower run is worth its time: whether a pool's blocks, its seats or its time for prefill were
    /// mostly used up in any tenth of the run, or else much of TTFT was spent in queues.
    pub(crate) fn looks_saturated(&self) -> bool {
        let edges: Vec<_> =
            self.readings.iter().step_by(self.readings.len().div_ceil(10)).chain([self.last_reading()]).collect();
        let [queued, ttft] = [Metric::Queue, Metric::Ttft].map(|metric| self.windows.latency(metric, None).mean_ms());
        queued > MUCH_QUEUEING * ttft
            || self.scenario.pools().any(|pool| {
                let limits = [f64::from(pool.engine.usable_blocks()), f64::from(pool.settings.max_num_seqs), 1.0];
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
