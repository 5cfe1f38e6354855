//! The warning for traffic that does not say what its prompts share, and so cannot compare routers or cache sizes.

use servesim_scenarios::spec::RoutingName;
use servesim_scenarios::traffic::{Prefixes, TraceFacts};
use servesim_scenarios::{Scenario, Workload};

/// None for synthetic prompts, whose shared prefixes are known exactly.
fn of(Workload { spec, .. }: &Workload, traces: &[TraceFacts]) -> Option<Prefixes> {
    let recorded = || spec.trace.as_ref().and(traces.first()).map(|trace| trace.prefixes);
    spec.hit_ratio.map(|_| Prefixes::Logged).or_else(recorded)
}

pub fn replays_hits(workload: &Workload, traces: &[TraceFacts]) -> bool {
    of(workload, traces) == Some(Prefixes::Logged)
}

pub(super) fn caveat(scenario: &Scenario, workload: &Workload, traces: &[TraceFacts]) -> Option<String> {
    let (Workload { name, spec, .. }, prefixes) = (workload, of(workload, traces)?);
    let seeks_hits = scenario.spec.cache.offloads()
        || scenario.pools().any(|pool| scenario.routing_of(pool).is_some_and(RoutingName::follows_prefixes));
    let cause = match prefixes {
        _ if !scenario.pools().any(|pool| pool.settings.enable_prefix_caching) => return None,
        Prefixes::Logged => "replays the cache hits that a real server logged, on any fleet",
        Prefixes::Sessions if seeks_hits => {
            "has no hash ids or token ids, so only the turns of one session share a prefix"
        }
        Prefixes::Unknown if seeks_hits && !spec.increments => {
            "has no hash ids or token ids, so no prompts share a prefix"
        }
        _ => return None,
    };
    let limit =
        if prefixes == Prefixes::Sessions { "may understate the gain from" } else { "cannot show the gain from" };
    Some(format!("The workload `{name}` {cause}. This run {limit} another router or a larger cache."))
}
