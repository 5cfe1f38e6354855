//! What a reader must know before trusting the figures. A stable, fully served run has no warning.

use servesim_actors::trace_window::Tally;
use servesim_scenarios::Run;
use servesim_sim::Warning;

use crate::text::{count, counted};

pub(super) fn of(run: &Run) -> Vec<Warning> {
    let (scenario, tally): (_, Tally) = (&run.scenario, run.tallies.iter().sum());
    let mut warnings = Vec::new();
    let mut warn = |code, message| warnings.push(Warning::new(code, message));

    let pool = scenario.tightest_pool();
    let longest = count(pool.settings.max_model_len.into());
    let length_limit = match pool.length_limited_by_pool {
        true => format!("the {longest} tokens that the KV pool holds; make room for more KV"),
        false => format!("the `max_model_len` of {longest} tokens"),
    };
    let fates = [
        ("rejected", tally.too_long, format!("rejected, for a prompt that reaches {length_limit}")),
        ("rejected", tally.not_admitted, "rejected by `cluster.admission`; the latencies leave them out".into()),
        ("rejected", tally.without_replica, "rejected, because no replica was up or would ever be".into()),
        ("aborted", tally.aborted, "aborted at the client's `timeout`; E2E and TPOT leave them out".into()),
        ("truncated", tally.truncated, format!("cut short at {length_limit}")),
    ];
    for (code, requests, fate) in fates.into_iter().filter(|(_, requests, _)| *requests > 0) {
        warn(code, format!("{} of {} {fate}.", count(requests), counted(tally.arrived(), "request")));
    }
    for (workload, traces) in scenario.workloads.iter().zip(&run.traces) {
        for trace in traces {
            if trace.skipped > 0 {
                let rows = counted(trace.skipped, "row");
                warn(
                    "skipped",
                    format!("{rows} in the trace of `{}` skipped: no prompt, no output, or a failure.", workload.name),
                );
            }
            trace
                .caveats
                .iter()
                .for_each(|caveat| warn("trace", format!("The trace of `{}`: {caveat}", workload.name)));
        }
    }
    if let Some((first, last)) = run.backlog_growth {
        let (first, last) = (count(first.round() as u64), count(last.round() as u64));
        warn(
            "overloaded",
            format!(
                "The backlog grows for as long as requests arrive: a mean of {first} wait for their first token in the \
                 first quarter, and {last} in the last. These latencies depend on the run's length; add capacity."
            ),
        );
    }
    if run.ignored_events > 0 {
        let events = counted(run.ignored_events.into(), "event");
        warn(
            "event_ignored",
            format!("{events} did nothing: the run had ended, or the replica was not in a state to fail or recover."),
        );
    }
    if let Some(asked) = scenario.spec.window.filter(|asked| *asked != run.windows.grid.width) {
        warn(
            "window_widened",
            format!("Windows of {asked} would be too many, so they are {} wide.", run.windows.grid.width),
        );
    }
    warnings
}
