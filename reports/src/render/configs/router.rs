//! The gateway that routes as the scenario does. A disaggregated fleet needs one that has both its pools' policies.

use serde_json::json;
use servesim_scenarios::spec::{CacheAwareSpec, DynamoSpec, RoutingName, TunedRouting};
use servesim_scenarios::{Pool, Scenario};

use super::engine::EngineNames;
use super::{Config, ConfigKind, llm_d, yaml};

const LEAST_REQUEST: &str = "envoy.extensions.load_balancing_policies.least_request.v3.LeastRequest";

/// Empty if there is nothing to route, or the policy is the caller's own.
pub fn configs(scenario: &Scenario) -> Vec<Config> {
    if scenario.routing_of(&scenario.serve).is_none()
        || (scenario.prefill.is_none() && !scenario.has_choice(&scenario.serve))
    {
        return Vec::new();
    }
    let pools: Vec<_> = scenario.prefill.iter().chain([&scenario.serve]).collect();
    if let Some(frontend) = dynamo(&pools) {
        return vec![frontend, dynamo_workers(&pools)];
    }
    let launchers = if scenario.serve.settings.sglang.is_some() { [SGLANG, VLLM] } else { [VLLM, SGLANG] };
    let found = envoy(&pools)
        .or_else(|| launchers.iter().find_map(|own| launcher(own, scenario, &pools)))
        .or_else(|| llm_d::config(scenario, &pools));
    vec![found.unwrap_or_else(|| none_fits(&pools))]
}

/// Whether the pools' `settings` differ. A gateway takes only one set, so that calls for the note [`ONE_SET`].
pub(super) fn differ<T: PartialEq>(settings: &[T]) -> bool {
    settings.iter().any(|own| *own != settings[0])
}

pub(super) const ONE_SET: &str = "The gateway takes one set of these settings, so this config has the prefill pool's. \
                                  The simulation used different ones for the decode pool.";

fn none_fits(pools: &[&Pool]) -> Config {
    let names: Vec<_> = pools.iter().map(|pool| pool.routing.name()).collect();
    let note = match names[..] {
        [prefill, decode] if !names.contains(&RoutingName::PrefixAware) => format!(
            "None of the gateways routes prefill by `{}` and decode by `{}`. Choose both policies from one product.",
            prefill.key(),
            decode.key()
        ),
        _ => "`prefix_aware` exists only in servesim: it is an ideal router that sees every cache with no delay. \
              Simulate `dynamo_kv`, `llm_d` or `vllm_cache_aware` instead before you deploy."
            .into(),
    };
    Config::new(ConfigKind::Router, "This routing has no real equivalent", String::new()).note_if(true, note)
}

fn envoy(pools: &[&Pool]) -> Option<Config> {
    matches!(pools, [pool] if pool.routing.name() == RoutingName::LeastLoaded).then(|| {
        let policy = json!({
            "name": "envoy.load_balancing_policies.least_request",
            "typed_config": {"@type": format!("type.googleapis.com/{LEAST_REQUEST}"), "selection_method": "FULL_SCAN"},
        });
        let cluster = json!({"load_balancing_policy": {"policies": [{"typed_extension_config": policy}]}});
        Config::new(ConfigKind::Router, "Route with Envoy: add this to the replicas' cluster", yaml(&cluster))
            .note_if(true, "Envoy breaks ties at random. The simulation took the replica with the lowest number.")
    })
}

/// vllm-router is a fork of SGLang's gateway, and has most of its flags.
struct Launcher {
    product: &'static str,
    module: &'static str,
    disaggregation: &'static str,
    policies: &'static [(RoutingName, &'static str)],
}

const VLLM: Launcher = Launcher {
    product: "vllm-router",
    module: "vllm_router",
    disaggregation: "--vllm-pd-disaggregation",
    policies: &[
        (RoutingName::RoundRobin, "round_robin"),
        (RoutingName::Random, "random"),
        (RoutingName::PowerOfTwo, "power_of_two"),
        (RoutingName::SessionAffinity, "consistent_hash"),
        (RoutingName::VllmCacheAware, "cache_aware"),
    ],
};

const SGLANG: Launcher = Launcher {
    product: "SGLang's gateway",
    module: "sglang_router",
    disaggregation: "--pd-disaggregation",
    policies: &[
        (RoutingName::RoundRobin, "round_robin"),
        (RoutingName::Random, "random"),
        (RoutingName::SglangCacheAware, "cache_aware"),
    ],
};

fn launcher(launcher: &Launcher, scenario: &Scenario, pools: &[&Pool]) -> Option<Config> {
    let policy =
        |pool: &&Pool| launcher.policies.iter().find(|(name, _)| *name == pool.routing.name()).map(|own| own.1);
    let (workers, urls) = match pools.iter().map(policy).collect::<Option<Vec<_>>>()?[..] {
        [prefill, decode] => (
            format!(
                "{} --prefill PREFILL_URL --decode DECODE_URL --prefill-policy {prefill} --decode-policy {decode}",
                launcher.disaggregation
            ),
            "Repeat `--prefill` and `--decode` with the address of each replica.",
        ),
        ref own => (format!("--worker-urls URLS --policy {}", own[0]), "Replace URLS with the replicas' addresses."),
    };
    let trees: Vec<_> = pools.iter().filter_map(|pool| tree_flags(pool)).collect();
    let command =
        format!("python -m {}.launch_router {workers}{}", launcher.module, trees.first().map_or("", |own| own));
    let has = |name| pools.iter().any(|pool| pool.routing.name() == name);
    let config = Config::new(ConfigKind::Router, format!("Route with {}", launcher.product), command)
        .note_if(true, urls)
        .note_if(
            scenario.spec.is_elastic(),
            "The fleet changes size, so on Kubernetes give `--service-discovery` and selectors in place of addresses.",
        )
        .note_if(differ(&trees), ONE_SET)
        .note_if(
            has(RoutingName::SessionAffinity),
            "Clients must send an `X-Session-ID` header. The real router uses another hash than the simulation, and \
             does not send requests without a session to the least loaded replica.",
        )
        .note_if(
            has(RoutingName::SglangCacheAware) && pools.len() > 1,
            "This gateway transfers KV only between SGLang servers.",
        );
    Some(config)
}

fn tree_flags(pool: &Pool) -> Option<String> {
    let (TunedRouting::SglangCacheAware(spec) | TunedRouting::VllmCacheAware(spec)) = pool.routing.settings()? else {
        return None;
    };
    let CacheAwareSpec { cache_threshold, balance_abs_threshold, balance_rel_threshold, .. } = spec;
    let (seconds, size) = spec.eviction(pool.routing.name());
    Some(format!(
        " --cache-threshold {cache_threshold} --balance-abs-threshold {balance_abs_threshold} \
         --balance-rel-threshold {balance_rel_threshold} --eviction-interval-secs {seconds} --max-tree-size {size}"
    ))
}

fn dynamo(pools: &[&Pool]) -> Option<Config> {
    let settings = |pool: &&Pool| match pool.routing.settings()? {
        TunedRouting::DynamoKv(own) => Some(own),
        _ => None,
    };
    let all = pools.iter().map(settings).collect::<Option<Vec<_>>>()?;
    let DynamoSpec {
        overlap_score_credit,
        host_cache_hit_weight,
        prefill_load_scale,
        decode_active_request_weight,
        router_temperature,
    } = all[0];
    let command = format!(
        "python -m dynamo.frontend --router-mode kv --router-kv-overlap-score-credit {overlap_score_credit} \
         --router-host-cache-hit-weight {host_cache_hit_weight} --router-prefill-load-scale {prefill_load_scale} \
         --router-decode-active-request-weight {decode_active_request_weight} --router-temperature {router_temperature}"
    );
    Some(Config::new(ConfigKind::Router, "Route with Dynamo", command).note_if(differ(&all), ONE_SET))
}

/// Dynamo's workers publish no KV events by default.
fn dynamo_workers(pools: &[&Pool]) -> Config {
    let EngineNames { serve, dynamo_worker, kv_events, .. } = EngineNames::of(pools[0]);
    let heading = format!("For Dynamo, replace `{serve}` with `{dynamo_worker}`, and add");
    Config::new(ConfigKind::Router, heading, format!("--kv-events-config '{kv_events}'"))
        .note_if(pools.len() > 1, "Give each replica its `--disaggregation-mode`: prefill or decode.")
        .note_if(
            pools[0].engine.host_blocks > 0,
            "Dynamo sees host memory only if `kv_connector_extra_config` has `\"self_describing_kv_events\": true`.",
        )
}
