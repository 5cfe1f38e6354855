//! A run window by window, from the grid and the gauges.

use std::ops::Range;

use serde::Serialize;
use servesim_actors::protocol::Metric;
use servesim_actors::trace_window::Reading;
use servesim_actors::window_device::Entity;
use servesim_scenarios::Run;
use servesim_sim::Span;

/// The whole fleet in one window. Latencies fall in the window in which they end, and leave out the warm-up.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TimelineRow {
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
    /// This and the other percentiles are at most 1.6% too high.
    pub ttft_p50_ms: Option<f64>,
    pub ttft_p90_ms: Option<f64>,
    pub ttft_p99_ms: Option<f64>,
    pub itl_p50_ms: Option<f64>,
    pub itl_p90_ms: Option<f64>,
    pub itl_p99_ms: Option<f64>,
    pub tpot_p50_ms: Option<f64>,
    pub tpot_p90_ms: Option<f64>,
    pub tpot_p99_ms: Option<f64>,
    pub e2e_p50_ms: Option<f64>,
    pub e2e_p90_ms: Option<f64>,
    pub e2e_p99_ms: Option<f64>,
    pub queue_p50_ms: Option<f64>,
    pub queue_p90_ms: Option<f64>,
    pub queue_p99_ms: Option<f64>,
}

pub fn windows(run: &Run) -> Vec<TimelineRow> {
    (0..run.windows.grid.windows()).map(|number| TimelineRow::over(run, number..number + 1)).collect()
}

/// The grid's windows as about `most` groups of neighbours. The run ends somewhere within its last window, so a
/// short remainder, which may be empty, joins the group before it.
pub fn group_windows(run: &Run, most: usize) -> Vec<Range<usize>> {
    let (grid, end) = (&run.windows.grid, run.last_reading().at);
    let length = grid.windows().div_ceil(most);
    let is_long =
        |start: &usize| *start == 0 || end - run.readings[*start].at >= Span(grid.width.0 * length as u64 / 2);
    let edges: Vec<_> = (0..grid.windows()).step_by(length).filter(is_long).chain([grid.windows()]).collect();
    edges.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// The mean latency in milliseconds of some entities during some windows, if they have a sample.
pub fn mean_latency(
    run: &Run,
    entities: impl IntoIterator<Item = Entity>,
    metric: Metric,
    windows: &Range<usize>,
) -> Option<f64> {
    let cell = run.windows.grid.total(entities, metric, windows);
    (cell.events > cell.errors).then(|| cell.mean().millis())
}

impl TimelineRow {
    /// Neighbouring windows of the grid as one.
    pub fn over(run: &Run, windows: Range<usize>) -> Self {
        let (grid, serve) = (&run.windows.grid, &run.scenario.serve);
        let (first, last) = (&run.readings[windows.start], &run.readings[windows.end]);
        let rate = |count: u64| count as f64 / (grid.width * windows.len() as u64).seconds();
        let mean = |gauge: &dyn Fn(&Reading) -> u128| {
            (gauge(last) - gauge(first)) as f64 / (last.at - first.at).0.max(1) as f64
        };
        let latency = |metric| mean_latency(run, (0..grid.bands()).map(Entity::Band), metric, &windows);
        let bands = run.windows.bands(None);
        let [ttft, itl, tpot, e2e, queue] = Metric::ALL.map(|metric| {
            let latency = run.windows.during(metric, &bands, &windows);
            [0.5, 0.9, 0.99].map(|share| (latency.count() > 0).then(|| latency.quantile(share).millis()))
        });
        let input = last.flow.input_tokens - first.flow.input_tokens;
        Self {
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
            replicas_up: mean(&|at| at.fleet.pools.iter().map(|pool| pool.up).sum()),
            replicas_billed: mean(&|at| at.fleet.pools.iter().map(|pool| pool.billed).sum()),
            ttft_p50_ms: ttft[0],
            ttft_p90_ms: ttft[1],
            ttft_p99_ms: ttft[2],
            itl_p50_ms: itl[0],
            itl_p90_ms: itl[1],
            itl_p99_ms: itl[2],
            tpot_p50_ms: tpot[0],
            tpot_p90_ms: tpot[1],
            tpot_p99_ms: tpot[2],
            e2e_p50_ms: e2e[0],
            e2e_p90_ms: e2e[1],
            e2e_p99_ms: e2e[2],
            queue_p50_ms: queue[0],
            queue_p90_ms: queue[1],
            queue_p99_ms: queue[2],
        }
    }
}
