//! What a reader must know before trusting the figures. A stable, fully served run has no warning.

mod policies;
mod prefixes;
mod scaling;

pub(super) use prefixes::replays_hits;
use servesim_actors::trace_window::Tally;
use servesim_scenarios::{Overload, Run};
use servesim_sim::Warning;

use super::remedies::Remedies;
use crate::text::{clock, count, counted, duration, figure};

pub const OVERLOADED: &str = "overloaded";

pub(super) fn of(run: &Run) -> Vec<Warning> {
    let (scenario, tally): (_, Tally) = (&run.scenario, run.tallies.iter().sum());
    let mut warnings = Vec::new();
    let mut warn = |code, message| warnings.push(Warning::new(code, message));

    let pool = scenario.tightest_pool();
    let longest = count(pool.settings.max_model_len.into());
    let length_limit = match pool.length_limited_by_pool {
        true => format!("the {longest} tokens that fit in the KV pool; make the pool larger"),
        false if pool.engine.sglang.is_some() => {
            format!("the `context_length` of {longest} tokens, or the KV pool's size")
        }
        false => format!("the `max_model_len` of {longest} tokens"),
    };
    let cap = scenario
        .serve
        .engine
        .max_new_tokens
        .map(|cap| format!("the `max_new_tokens` of {}, or at ", count(cap.into())));
    let rejecter = match (scenario.router_sheds(), scenario.spec.cluster.admission.is_open()) {
        (true, true) => "the router, which sheds load",
        (true, false) => "the router or by `cluster.admission`",
        (false, _) => "`cluster.admission`",
    };
    let outcomes = [
        ("rejected", tally.too_long, format!("rejected, because the prompt reaches {length_limit}")),
        ("rejected", tally.asked_too_much, format!("rejected, because `max_tokens` exceeds {length_limit}")),
        ("rejected", tally.not_admitted, format!("rejected by {rejecter}; the latencies leave them out")),
        ("rejected", tally.without_replica, "rejected, because no replica was up or due to start".into()),
        (
            "rejected",
            tally.too_large_for_pool,
            "rejected as too large for the KV pool, where SGLang itself would hang".into(),
        ),
        (
            "aborted",
            tally.out_of_memory,
            "aborted by SGLang, because the KV pool was full and no other request could be retracted".into(),
        ),
        (
            "aborted",
            tally.aborted - tally.out_of_memory,
            "aborted at the client's `timeout`; E2E and TPOT leave them out".into(),
        ),
        ("truncated", tally.truncated, format!("cut short at {}{length_limit}", cap.unwrap_or_default())),
    ];
    for (code, requests, outcome) in outcomes.into_iter().filter(|(_, requests, _)| *requests > 0) {
        warn(code, format!("{} of {} {outcome}.", count(requests), counted(tally.arrived(), "request")));
    }
    for (workload, traces) in scenario.workloads.iter().zip(&run.traces) {
        for trace in traces {
            if trace.skipped > 0 {
                let rows = counted(trace.skipped, "row");
                warn(
                    "skipped",
                    format!(
                        "Skipped {rows} in the trace of `{}`, with no prompt, no output or a failure.",
                        workload.name
                    ),
                );
            }
            trace
                .caveats
                .iter()
                .for_each(|caveat| warn("trace", format!("The trace of `{}`: {caveat}", workload.name)));
        }
        prefixes::caveat(scenario, workload, traces).into_iter().for_each(|caveat| warn("prefixes", caveat));
    }
    if let Some(overload) = run.outlook.overload() {
        warn(OVERLOADED, format!("{} To keep up, {}.", describe(overload), Remedies::of_the_fullest(run).capacity()));
    }
    if let Some(settling) = run.outlook.settling().filter(|settling| !settling.is_steady) {
        let looked = duration(settling.shown_by.millis());
        warn(
            "unsettled",
            format!("The load is still rising after {looked}, so it is not known whether the fleet can keep up."),
        );
    }
    for history in &run.scaling {
        match (scaling::oscillation(scenario, history), scaling::unfinished(scenario, history)) {
            (Some(message), _) => warn("oscillating", message),
            (None, Some(message)) => warn("still_scaling", message),
            (None, None) => {}
        }
    }
    policies::without_effect(run).into_iter().for_each(|message| warn("no_effect", message));
    policies::ignores_ranks(scenario).into_iter().for_each(|message| warn("not_modelled", message));
    if !scenario.spec.not_modelled.is_empty() {
        let names = scenario.spec.not_modelled.join(", ");
        warn("not_modelled", format!("The real server uses {names}, which these figures leave out."));
    }
    if run.ignored_events > 0 {
        let events = counted(run.ignored_events.into(), "event");
        warn(
            "event_ignored",
            format!("{events} had no effect: the run had ended, or the replica could not fail or recover then."),
        );
    }
    if let Some(asked) = scenario.spec.window.filter(|asked| *asked != run.windows.grid.width) {
        warn(
            "window_widened",
            format!("A `window` of {asked} would give too many windows, so they are {} wide.", run.windows.grid.width),
        );
    }
    warnings
}

fn describe(overload: &Overload) -> String {
    let Overload { from, to, growth, lasts, is_shed } = *overload;
    let growth = figure(100.0 * growth);
    let gain = format!("the queue grows by {growth} requests for every 100 arrivals (a conversation counts once)");
    match (lasts, is_shed) {
        (_, true) => {
            format!("The fleet keeps up with this load only by dropping requests. If none is dropped, {gain}.")
        }
        (true, _) => format!("The fleet cannot keep up if this load continues: {gain}, so latencies keep rising."),
        (false, _) => {
            format!("The fleet falls behind from {} to {}: {gain}.", clock(from.millis()), clock(to.millis()))
        }
    }
}

#[cfg(test)]
mod tests {
    use servesim_sim::{SimTime, Span};

    use super::*;

    #[test]
    fn an_overload_is_timed_as_the_worst_window_is() {
        let to = SimTime::ZERO + Span::from_seconds(1344.0);
        let overload = Overload { from: SimTime::ZERO, to, growth: 0.1, lasts: false, is_shed: false };
        assert!(describe(&overload).starts_with("The fleet falls behind from 0 s to 0:22:24: "));
    }
}
