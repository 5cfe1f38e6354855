//! Latency against percentile, on an axis where p90, p99 and p99.9 are evenly spaced.

use servesim_actors::protocol::Metric;
use servesim_actors::window_device::Latency;
use servesim_scenarios::Scenario;
use servesim_scenarios::spec::{Bound, Slo, Statistic};

use super::axis::{ChartAxis, Unit};
use super::chart::{Chart, Limit, Series};
use crate::text;

pub const INTRODUCTION: &str = "Latency by percentile, on log scales. A diamond marks a limit of the SLO, which is \
                                met if the curve passes below the diamond.";

pub const USUAL: [Metric; 3] = [Metric::Ttft, Metric::Itl, Metric::E2e];
const MOST_NINES: u32 = 4;
const POINTS_PER_NINE: u32 = 30;

fn title(metric: Metric) -> &'static str {
    [
        "Time to first token (TTFT)",
        "Inter-token latency (ITL)",
        "Time per output token (TPOT)",
        "End-to-end latency (E2E)",
        "Time in queues",
    ][metric as usize]
}

/// The bounds on all traffic together. With a single workload, they include that workload's own.
pub fn overall_slo(scenario: &Scenario) -> Option<Slo> {
    let own = scenario.workloads[0].spec.slo.as_ref().filter(|_| scenario.workloads.len() == 1);
    scenario.spec.slo.iter().chain(own).cloned().reduce(|mut all, own| {
        all.bounds.extend(own.bounds);
        all
    })
}

/// The usual metrics, and any other that the SLO bounds.
pub fn metrics(usual: &[Metric], slo: Option<&Slo>) -> Vec<Metric> {
    Metric::ALL.into_iter().filter(|metric| usual.contains(metric) || bounds(slo, *metric).next().is_some()).collect()
}

/// One curve for each distribution. None if they are all empty.
pub fn chart(metric: Metric, latencies: &[Latency], slo: Option<&Slo>) -> Option<Chart> {
    let samples = latencies.iter().map(Latency::count).max().filter(|samples| *samples > 0)?;
    let limits: Vec<_> = bounds(slo, metric).map(|bound| limit(bound, latencies)).collect();
    let rarest = limits.iter().filter_map(|limit| limit.until).fold(libm::log10(samples as f64), f64::max);
    let nines = (rarest.ceil() as u32).clamp(2, MOST_NINES);
    let series: Vec<_> =
        latencies.iter().map(|latency| Series { name: String::new(), points: curve(latency, nines) }).collect();
    let y = ChartAxis::logarithmic(Unit::Millis, Series::values(&series).chain(limits.iter().map(|limit| limit.y)));
    let caption = if latencies.len() == 1 { text::counted(samples, "sample") } else { String::new() };
    let mut chart = Chart::new(title(metric), &caption, ChartAxis::nines(nines), y, &series);
    chart.limits = limits;
    Some(chart)
}

pub fn bounds(slo: Option<&Slo>, metric: Metric) -> impl Iterator<Item = &Bound> {
    slo.into_iter().flat_map(|slo| &slo.bounds).filter(move |bound| bound.metric == metric)
}

fn limit(bound: &Bound, latencies: &[Latency]) -> Limit {
    let until = match bound.statistic {
        Statistic::Percentile(percent) => Some(libm::log10(100.0 / (100.0 - percent))),
        Statistic::Mean | Statistic::Max => None,
    };
    let until = until.filter(|nines| *nines <= f64::from(MOST_NINES) + 1e-6);
    let is_passed = latencies.iter().all(|latency| latency.quantile(0.99) > bound.limit);
    Limit { is_passed, ..Limit::on(&bound.name(), bound.limit.millis(), until) }
}

/// The quantiles of [`Latency::quantile`], in one pass over the bins.
fn curve(latency: &Latency, nines: u32) -> Vec<(f64, Option<f64>)> {
    let (mut bins, mut seen, mut value) = (latency.bins(), 0, None);
    let point = |step: u32| {
        let nines = f64::from(step) / f64::from(POINTS_PER_NINE);
        let rank = ((1.0 - libm::exp10(-nines)) * latency.count() as f64).ceil() as u64;
        while let Some((edge, count)) = (seen < rank).then(|| bins.next()).flatten() {
            (seen, value) = (seen + count, Some(edge.millis()));
        }
        (nines, value)
    };
    (1..=nines * POINTS_PER_NINE).map(point).collect()
}
