//! llm-d's `EndpointPickerConfig`, with a scheduling profile for each pool.

use serde_json::{Value, json};
use servesim_scenarios::spec::{LlmDSpec, RoutingName, Scorers, TunedRouting};
use servesim_scenarios::{Pool, Scenario};

use super::engine::EngineNames;
use super::router::{ONE_SET, differ};
use super::{Config, ConfigKind, interval, number, yaml};

const PICKER: &str = "max-score-picker";
const DETECTOR: &str = "utilization-detector";
const DECIDER: &str = "always-disagg-pd-decider";

fn own_settings(pool: &Pool) -> Option<LlmDSpec> {
    match pool.routing.settings()? {
        TunedRouting::LlmD(own) => Some(own),
        _ => None,
    }
}

/// Some of servesim's plain policies are one of llm-d's scorers alone, or none.
fn scorers(pool: &Pool) -> Option<Vec<(&'static str, f64)>> {
    let scorers = match pool.routing.name() {
        RoutingName::Random => Scorers::default(),
        RoutingName::LeastLoaded => Scorers { active_request_scorer: Some(1.0), ..Scorers::default() },
        RoutingName::LeastKv => Scorers { kv_cache_utilization_scorer: Some(1.0), ..Scorers::default() },
        _ => own_settings(pool)?.scorers,
    };
    Some(scorers.weights().into_iter().filter(|(_, weight)| *weight > 0.0).collect())
}

/// `pools` has the prefill pool first. None if llm-d lacks the policy of either pool.
pub fn config(scenario: &Scenario, pools: &[&Pool]) -> Option<Config> {
    let weights = pools.iter().map(|pool| scorers(pool)).collect::<Option<Vec<_>>>()?;
    let given = pools.iter().filter_map(|pool| own_settings(pool));
    let given: Vec<_> = given.map(|own| LlmDSpec { scorers: Scorers::default(), ..own }).collect();
    let settings = given.first().copied().unwrap_or_default();
    let document = json!({
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": plugins(&settings, &weights),
        "flowControl": {"saturationDetector": {"pluginRef": DETECTOR}},
        "schedulingProfiles": match &weights[..] {
            [prefill, decode] => vec![profile("prefill", prefill), profile("decode", decode)],
            own => vec![profile("default", &own[0])],
        },
    });

    let heading = format!(
        "Route with llm-d's endpoint picker, with `--refresh-metrics-interval={}` and this file",
        interval(settings.refresh_metrics_interval)
    );
    let sheddable = scenario.workloads.iter().filter(|own| own.spec.priority > Some(0) && scenario.router_sheds());
    let sheddable: Vec<_> = sheddable.map(|own| format!("`{}`", own.name)).collect();
    let has = |name| pools.iter().any(|pool| pool.routing.name() == name);
    let engine = EngineNames::of(pools[0]);
    let config = Config::new(ConfigKind::Router, heading, yaml(&document))
        .with(engine.llm_d_label.map(|label| format!("Label each pod `{label}`.")))
        .with(engine.metrics_note())
        .note_if(
            !sheddable.is_empty(),
            format!(
                "llm-d sheds requests of {} only under an InferenceObjective with a negative `priority`.",
                sheddable.join(", ")
            ),
        )
        .note_if(pools.len() > 1, "Label each pod with its `llm-d.ai/role`, and give decode pods the routing sidecar.")
        .note_if(differ(&given), ONE_SET)
        .note_if(
            has(RoutingName::LeastKv),
            "llm-d polls KV use, but `least_kv` sees it with no delay. To be sure, simulate `llm_d` with only this \
             scorer.",
        );
    Some(config)
}

fn plugins(settings: &LlmDSpec, weights: &[Vec<(&'static str, f64)>]) -> Vec<Value> {
    let is_used = |name: &&str| weights.iter().flatten().any(|(own, _)| own == name);
    let mut plugins = Vec::from_iter(is_used(&"prefix-cache-scorer").then(|| {
        let parameters = json!({
            "autoTune": settings.auto_tune,
            "blockSizeTokens": settings.block_size_tokens,
            "lruCapacityPerServer": settings.lru_capacity_per_server,
            "maxPrefixTokensToMatch": settings.max_prefix_tokens_to_match,
        });
        json!({"type": "approx-prefix-cache-producer", "parameters": parameters})
    }));
    let scorers = Scorers::default().weights().map(|(name, _)| name).into_iter().filter(is_used);
    plugins.extend(scorers.chain([PICKER]).map(|name| json!({"type": name})));
    let thresholds = json!({
        "queueDepthThreshold": settings.queue_depth_threshold,
        "kvCacheUtilThreshold": settings.kv_cache_util_threshold,
    });
    plugins.push(json!({"type": DETECTOR, "parameters": thresholds}));
    if weights.len() > 1 {
        plugins.extend(["prefill-filter", "decode-filter", DECIDER].map(|name| json!({"type": name})));
        plugins.push(json!({"type": "disagg-profile-handler", "parameters": {"deciders": {"prefill": DECIDER}}}));
    }
    plugins
}

/// The detector is left out: in a profile it would act as a filter.
fn profile(name: &str, weights: &[(&str, f64)]) -> Value {
    let filter = (name != "default").then(|| json!({"pluginRef": format!("{name}-filter")}));
    let scorers = weights.iter().map(|(scorer, weight)| json!({"pluginRef": scorer, "weight": number(*weight)}));
    let plugins: Vec<_> = filter.into_iter().chain(scorers).chain([json!({"pluginRef": PICKER})]).collect();
    json!({"name": name, "plugins": plugins})
}
