//! What one workload's clients saw, or all of them together.

use serde::{Deserialize, Serialize};
use servesim_actors::protocol::Metric;
use servesim_actors::trace_window::{Served, Tally};
use servesim_actors::window_device::Latency;
use servesim_scenarios::Run;
use servesim_sim::{SimTime, Span};

use super::Verdict;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub requests: Requests,
    pub tokens: Tokens,
    pub ttft_ms: LatencyStats,
    pub itl_ms: LatencyStats,
    pub tpot_ms: LatencyStats,
    pub e2e_ms: LatencyStats,
    pub queue_ms: LatencyStats,
    /// Over the time under load, or over the whole run if `under_load_s` is None.
    pub throughput: Throughput,
    pub under_load_s: Option<f64>,
    /// None only in a summary that release 0.1.0 stored.
    pub whole_run_throughput: Option<Throughput>,
    pub hit_ratio: f64,
    pub preemptions: u64,
    pub slo: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requests {
    pub arrived: u64,
    pub completed: u64,
    pub rejected: u64,
    pub aborted: u64,
    pub truncated: u64,
    pub skipped: u64,
    pub warm_up: u64,
    pub retries: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cached: u64,
    /// Those of `cached` that were reloaded from the host tier.
    pub cached_on_host: u64,
    /// Those of `cached` that came from the shared cache, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached_in_shared: Option<u64>,
}

/// All zero where there is no sample.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LatencyStats {
    pub count: u64,
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throughput {
    pub requests_per_s: f64,
    pub goodput_per_s: f64,
    pub input_tokens_per_s: f64,
    pub output_tokens_per_s: f64,
}

impl LatencyStats {
    pub fn of(latency: &Latency) -> Self {
        let [p50, p90, p95, p99] = [0.5, 0.9, 0.95, 0.99].map(|share| latency.quantile(share).millis());
        Self { count: latency.count(), mean: latency.mean_ms(), p50, p90, p95, p99, max: latency.max().millis() }
    }
}

impl Throughput {
    fn of(served: Served, time: Span) -> Self {
        let rate = |count: u64| if time > Span::ZERO { count as f64 / time.seconds() } else { 0.0 };
        Self {
            requests_per_s: rate(served.completed),
            goodput_per_s: rate(served.good),
            input_tokens_per_s: rate(served.input_tokens),
            output_tokens_per_s: rate(served.output_tokens),
        }
    }
}

impl Requests {
    pub fn truncated_share(&self) -> f64 {
        self.truncated as f64 / self.arrived.max(1) as f64
    }

    /// The share that was rejected or aborted.
    pub fn dropped_share(&self) -> f64 {
        (self.rejected + self.aborted) as f64 / self.arrived.max(1) as f64
    }
}

impl Traffic {
    pub fn latency(&self, metric: Metric) -> &LatencyStats {
        [&self.ttft_ms, &self.itl_ms, &self.tpot_ms, &self.e2e_ms, &self.queue_ms][metric as usize]
    }

    pub(super) fn of_workload(run: &Run, position: usize) -> Self {
        let skipped = run.traces[position].iter().map(|trace| trace.skipped).sum();
        Self::new(run, Some(position), &run.tallies[position], skipped, Verdict::of_workload(run, position))
    }

    pub(super) fn of_all(run: &Run, workloads: &[Self]) -> Self {
        let skipped = workloads.iter().map(|workload| workload.requests.skipped).sum();
        Self::new(run, None, &run.tallies.iter().sum(), skipped, Verdict::of_all(run))
    }

    fn new(run: &Run, workload: Option<usize>, tally: &Tally, skipped: u64, slo: Verdict) -> Self {
        let [ttft_ms, itl_ms, tpot_ms, e2e_ms, queue_ms] =
            Metric::ALL.map(|metric| LatencyStats::of(&run.windows.latency(metric, workload)));
        // A workload's rates are over its own time, which may be a small part of the run.
        let own = |position: usize| {
            let start = run.baseline.at.max(SimTime::ZERO + run.scenario.workloads[position].spec.start);
            tally.last_end.max(start) - start
        };
        let &Tally { completed, good, input_tokens, output_tokens, .. } = tally;
        let served = Served { completed, good, input_tokens, output_tokens };
        let whole_run = Throughput::of(served, workload.map_or(run.duration(), own));
        let under_load = workload.map_or(&run.under_load, |position| &run.each_under_load[position]).as_ref();
        Self {
            requests: Requests {
                arrived: tally.arrived(),
                completed: tally.completed,
                rejected: tally.rejected(),
                aborted: tally.aborted,
                truncated: tally.truncated,
                skipped,
                warm_up: tally.warm_up,
                retries: tally.retries,
            },
            tokens: Tokens {
                input: tally.input_tokens,
                output: tally.output_tokens,
                cached: tally.cached_tokens,
                cached_on_host: tally.host_cached_tokens,
                cached_in_shared: run.scenario.spec.cache.shared().map(|_| tally.shared_cached_tokens),
            },
            ttft_ms,
            itl_ms,
            tpot_ms,
            e2e_ms,
            queue_ms,
            throughput: under_load.map_or(whole_run, |output| Throughput::of(output.served, output.time)),
            under_load_s: under_load.map(|output| output.time.seconds()),
            whole_run_throughput: Some(whole_run),
            hit_ratio: tally.cached_tokens as f64 / tally.input_tokens.max(1) as f64,
            preemptions: tally.preemptions,
            slo,
        }
    }
}
