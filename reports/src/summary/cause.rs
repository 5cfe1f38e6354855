//! The likely cause of a bad window: an event, a burst, or a fleet that is behind or still starting.

use std::ops::Range;

use servesim_actors::trace_window::Reading;
use servesim_scenarios::{Outage, Run};
use servesim_sim::{SimTime, Span};

use crate::text::{clock, figure};

/// A burst is this many times the mean, and for arrivals this many standard deviations above it.
const BURST: f64 = 1.5;
const BEYOND_CHANCE: f64 = 4.0;

/// `latency` is that of the window's slow requests. The cause may lie that long before the window.
pub fn of(run: &Run, windows: &Range<usize>, latency: Span) -> Option<String> {
    let (start, end) = (run.readings[windows.start].at, run.readings[windows.end].at);
    let from = SimTime(start.0.saturating_sub(latency.0));
    let reach = (from.0 / run.windows.grid.width.0) as usize..windows.end;
    let behind = || run.outlook.overload().map(|_| "as the fleet falls further and further behind".to_owned());
    event(run, from, end)
        .or_else(|| burst(run, &reach, windows.len()))
        .or_else(behind)
        .or_else(|| starting(run, &reach))
        .or_else(|| long_prompts(run, windows))
}

/// The latest event that still has an effect. The backlog of an outage or a start-up may take as long again to clear.
fn event(run: &Run, from: SimTime, to: SimTime) -> Option<String> {
    let events = &run.scenario.spec.events;
    let is_written = |outage: &Outage| events.iter().any(|event| event.fail == Some(outage.replica as u32));
    let outages = run.scenario.outages().into_iter().filter(is_written).map(|Outage { replica, from, to }| {
        (from, SimTime(to.0.saturating_add(to.0 - from.0)), format!("replica {replica} failed"))
    });
    let resizes = events.iter().filter_map(|event| {
        let (at, size) = (SimTime::ZERO + event.at, event.resize.or(event.resize_prefill)?);
        let felt = event.startup.unwrap_or(servesim_scenarios::spec::STARTUP) * 2;
        Some((at, at + felt, format!("the resize to {size}")))
    });
    let (at, _, what) =
        outages.chain(resizes).filter(|(at, felt, _)| *at < to && *felt > from).max_by_key(|own| own.0)?;
    Some(format!("after {what} at {}", clock(at.millis())))
}

/// The busiest run of `length` windows within `reach`, if it stands out.
fn burst(run: &Run, reach: &Range<usize>, length: usize) -> Option<String> {
    let last_arrival = run.tallies.iter().map(|tally| tally.last_arrival).max()?;
    let mean = run.last_reading().flow.arrived as f64 / last_arrival.seconds();
    let arrivals = |edges: &[Reading]| (edges[length].flow.arrived - edges[0].flow.arrived) as f64;
    let edges =
        run.readings[reach.start..=reach.end].windows(length + 1).max_by(|a, b| arrivals(a).total_cmp(&arrivals(b)))?;
    let seconds = (edges[length].at - edges[0].at).seconds();
    let (count, expected) = (arrivals(edges), mean * seconds);
    (count > (BURST * expected).max(expected + BEYOND_CHANCE * expected.sqrt())).then(|| {
        format!("in a burst of {} requests/s, {} times the mean", figure(count / seconds), figure(count / expected))
    })
}

fn starting(run: &Run, reach: &Range<usize>) -> Option<String> {
    let started = |edge: usize| run.readings[edge].replicas.len();
    let grew = !run.scaling.is_empty() && started(reach.end) > started(reach.start.max(1));
    grew.then(|| "while the autoscaler added replicas".to_owned())
}

/// Compares the uncached prompt tokens of the requests that ended in the window with the run's mean.
fn long_prompts(run: &Run, windows: &Range<usize>) -> Option<String> {
    let each = |first: &Reading, last: &Reading| {
        let computed = |reading: &Reading| reading.flow.input_tokens - reading.flow.cached_tokens;
        (computed(last) - computed(first)) as f64 / (last.flow.completed - first.flow.completed).max(1) as f64
    };
    let own = each(&run.readings[windows.start], &run.readings[windows.end]);
    let times = own / each(&run.readings[0], run.last_reading()).max(1.0);
    (times > BURST).then(|| format!("with {} times the usual number of uncached tokens per prompt", figure(times)))
}
