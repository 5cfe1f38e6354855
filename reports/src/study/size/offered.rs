//! The rate of requests that a scenario offers. A stated rate is used wherever there is one, because a measured rate
//! depends on the seed.

use servesim_scenarios::spec::ScalarOr;
use servesim_scenarios::traffic::{expected_starts, mean_turns};
use servesim_scenarios::{Run, Workload};
use servesim_sim::SimTime;

/// Beside a sustained load, other traffic is spread over at least this many seconds, however short the scenario.
const SHORTEST_BESIDE_SUSTAINED: f64 = 60.0;

/// The requests in one of a workload's conversations, on average.
pub fn turns(run: &Run, position: usize) -> f64 {
    let spec = &run.scenario.workloads[position].spec;
    if spec.trace.is_some() { run.turns[position] } else { mean_turns(spec) }
}

/// A workload's requests, including those of the warm-up.
pub fn requests(run: &Run, position: usize) -> u64 {
    run.tallies[position].arrived() + run.tallies[position].warm_up
}

/// The sum of the sustained rates, plus the mean rate of the varying traffic over the time of all arrivals. None if
/// that time is zero and no rate is sustained.
pub fn rate(run: &Run) -> Option<f64> {
    let workloads = &run.scenario.workloads;
    let (mut sustained, mut varying, mut end) = (0.0, 0.0, SimTime::ZERO);
    for (position, workload @ Workload { spec, .. }) in workloads.iter().enumerate() {
        let stated = spec.duration.filter(|_| spec.rate.is_some() && spec.requests.is_none() && spec.trace.is_none());
        let own_end = stated.map_or(run.tallies[position].last_arrival, |duration| workload.time_at(duration));
        end = end.max(own_end);
        match (workload.last_rate().filter(|_| workload.lasts_at_its_peak()), &spec.rate) {
            (Some((rate, _)), _) => sustained += rate * turns(run, position),
            // A limited period at a constant rate adds nothing to the sustained load.
            (None, Some(ScalarOr::Scalar(_))) => {}
            (None, _) if workload.client.closed_loop => sustained += closed_loop_rate(run, position),
            (None, _) => {
                let expected = stated.map(|duration| expected_starts(spec, duration) * turns(run, position));
                varying += expected.unwrap_or(requests(run, position) as f64);
            }
        }
    }
    let start = workloads.iter().map(|workload| SimTime::ZERO + workload.spec.start).min()?;
    let seconds = (end.max(start) - start).seconds().max(if sustained > 0.0 { SHORTEST_BESIDE_SUSTAINED } else { 0.0 });
    let rate = sustained + if seconds > 0.0 { varying / seconds } else { 0.0 };
    (rate > 0.0).then_some(rate)
}

/// A closed loop's rate is measured, since its clients send a request whenever one completes.
fn closed_loop_rate(run: &Run, position: usize) -> f64 {
    let whole = (run.tallies[position].completed, run.duration());
    let (completed, time) =
        run.each_under_load[position].as_ref().map_or(whole, |output| (output.served.completed, output.time));
    if completed == 0 || time.0 == 0 { 0.0 } else { completed as f64 / time.seconds() }
}
