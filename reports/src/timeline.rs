//! A run window by window, from the grid and the gauges.

use serde::Serialize;
use servesim_actors::trace_event::Metric;
use servesim_actors::trace_window::Reading;
use servesim_actors::window_device::{Cell, Entity};
use servesim_scenarios::Run;

/// The whole fleet in one window. Latencies fall in the window in which they end, and leave out the warm-up.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Window {
    pub start_s: f64,
    pub arrived_per_s: f64,
    pub completed_per_s: f64,
    /// Rejected or aborted.
    pub failed_per_s: f64,
    /// Of the requests that completed, like the hit ratio and the preemptions.
    pub output_tokens_per_s: f64,
    pub hit_ratio: Option<f64>,
    pub preemptions: u64,
    pub ttft_mean_ms: Option<f64>,
    pub itl_mean_ms: Option<f64>,
    pub e2e_mean_ms: Option<f64>,
    /// Means over the window. Those waiting include the gateway's.
    pub running: f64,
    pub waiting: f64,
    /// Of the serving replicas that were up.
    pub kv_use: f64,
    pub replicas_up: f64,
    pub replicas_billed: f64,
}

pub fn windows(run: &Run) -> Vec<Window> {
    let (grid, serve) = (&run.windows.grid, &run.scenario.serve);
    let window = |(number, pair): (usize, &[Reading])| {
        let (first, last) = (&pair[0], &pair[1]);
        let rate = |count: u64| count as f64 / grid.width.seconds();
        let mean = |gauge: &dyn Fn(&Reading) -> u128| {
            (gauge(last) - gauge(first)) as f64 / (last.at - first.at).0.max(1) as f64
        };
        let latency = |metric| {
            let cell: Cell =
                (0..grid.workloads()).map(|workload| &grid.row(Entity::Workload(workload), metric)[number]).sum();
            (cell.events > cell.errors).then(|| cell.mean().millis())
        };
        let input = last.flow.input_tokens - first.flow.input_tokens;
        Window {
            start_s: first.at.seconds(),
            arrived_per_s: rate(last.flow.arrived - first.flow.arrived),
            completed_per_s: rate(last.flow.completed - first.flow.completed),
            failed_per_s: rate(last.flow.failed - first.flow.failed),
            output_tokens_per_s: rate(last.flow.output_tokens - first.flow.output_tokens),
            hit_ratio: (input > 0).then(|| (last.flow.cached_tokens - first.flow.cached_tokens) as f64 / input as f64),
            preemptions: last.flow.preemptions - first.flow.preemptions,
            ttft_mean_ms: latency(Metric::Ttft),
            itl_mean_ms: latency(Metric::Itl),
            e2e_mean_ms: latency(Metric::E2e),
            running: mean(&|at| at.replicas.iter().map(|gauges| gauges.running).sum()),
            waiting: mean(&|at| at.fleet.gateway + at.replicas.iter().map(|gauges| gauges.waiting).sum::<u128>()),
            kv_use: run.mean_between(first, last, serve, |gauges| gauges.used_blocks)
                / f64::from(serve.engine.usable_blocks()),
            replicas_up: mean(&|at| at.fleet.up.iter().sum()),
            replicas_billed: mean(&|at| at.fleet.billed.iter().sum()),
        }
    };
    run.readings.windows(2).enumerate().map(window).collect()
}
