//! The warnings for a policy that has no effect on this traffic, and for one that is modelled only in part.

use servesim_actors::trace_window::Tally;
use servesim_scenarios::spec::RoutingName;
use servesim_scenarios::{Pool, Run, Scenario};
use servesim_sim::Span;

pub(super) fn without_effect(run: &Run) -> Vec<String> {
    let (scenario, tally): (&Scenario, Tally) = (&run.scenario, run.tallies.iter().sum());
    let routers = || scenario.pools().filter(|pool| scenario.has_choice(pool)).map(|pool| scenario.routing_of(pool));
    let is_uncached = |pool: &&Pool| !pool.settings.enable_prefix_caching && scenario.has_choice(pool);
    let prefilling = Some(scenario.prefill.as_ref().unwrap_or(&scenario.serve));
    let uncached_router = prefilling.filter(is_uncached).and_then(|pool| scenario.routing_of(pool));
    let ignores_reports = |pool| scenario.routing_of(pool).is_some_and(|name| !name.reads_reports());
    let shed = &scenario.spec.cluster.admission.shed;
    let idle = [
        (
            routers().any(|name| name == Some(RoutingName::SessionAffinity)) && !has_sessions(run),
            "`session_affinity` has no effect, as the traffic has no sessions of several turns. Set `turns` on a \
             workload, or use a trace with session ids.",
        ),
        (
            uncached_router.is_some_and(RoutingName::follows_prefixes),
            "The router is cache-aware, but without `enable_prefix_caching` no replica caches a prefix.",
        ),
        (
            scenario.spec.cluster.view_delay > Span::ZERO && scenario.pools().all(ignores_reports),
            "`cluster.view_delay` has no effect, as this router reads nothing that replicas report.",
        ),
        (
            tally.prioritised == 0 && !shed.is_empty() && shed.iter().all(|rule| rule.priority > 0),
            "`cluster.admission.shed` has no effect, as no request has a `priority`.",
        ),
    ];
    let around_zero = scenario.idle_keda_settings().into_iter().map(|key| {
        format!("`{key}` has no effect unless `minReplicaCount` is 0. Above zero, `sync_period` and `behavior` decide.")
    });
    idle.into_iter().filter(|(applies, _)| *applies).map(|(_, message)| message.to_owned()).chain(around_zero).collect()
}

fn has_sessions(run: &Run) -> bool {
    let mut workloads = run.scenario.workloads.iter().zip(&run.tallies).zip(&run.turns);
    workloads.any(|((own, tally), turns)| *turns > 1.0 || (own.spec.trace.is_some() && tally.in_sessions > 0))
}

pub(super) fn ignores_ranks(scenario: &Scenario) -> Option<String> {
    let is_blind =
        |pool: &Pool| pool.engine.data_parallel.ranks > 1 && scenario.routing_of(pool) == Some(RoutingName::DynamoKv);
    scenario.pools().any(is_blind).then(|| {
        "The real Dynamo picks a data-parallel rank. Here Dynamo picks only the replica, and vLLM picks the rank, so \
         a real fleet may get more cache hits."
            .into()
    })
}
