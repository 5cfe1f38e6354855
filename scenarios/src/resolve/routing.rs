//! Checks a pool's routing policy, and turns it into what makes that policy for each run.

use std::sync::Arc;

use servesim_actors::engine::{Engine, Role};
use servesim_actors::fleet::Factory;
use servesim_actors::policy::routing::{self, CacheAwareConfig, DynamoConfig, LlmDConfig, OnHit, Routing};
use servesim_sim::{Result, Span, Stream};

use super::check::{require, unused, within};
use crate::spec::{CacheAwareSpec, DynamoSpec, LlmDSpec, RoutingName, RoutingSpec, TunedRouting};

const MOST_WEIGHT: f64 = 1e6;
/// llm-d makes no smaller blocks.
const SMALLEST_PICKER_BLOCK: u32 = 64;

/// `prefills` is false for the decode pool of a disaggregated fleet.
pub fn resolve(spec: &RoutingSpec, engine: &Engine, prefills: bool) -> Result<Factory<dyn Routing>> {
    let stream = if engine.role == Role::Prefill { "cluster.prefill.routing" } else { "cluster.routing" };
    let (name, key) = (spec.name(), format!("{stream}.{}.", spec.name().key()));
    Ok(match spec.settings() {
        None => Arc::new(move |seed| match name {
            RoutingName::Random => Box::new(routing::Random(Stream::new(seed, stream))),
            RoutingName::LeastLoaded => Box::new(routing::LeastLoaded),
            RoutingName::PowerOfTwo => Box::new(routing::PowerOfTwo(Stream::new(seed, stream))),
            RoutingName::LeastKv => Box::new(routing::LeastKv),
            RoutingName::SessionAffinity => Box::new(routing::SessionAffinity),
            RoutingName::RoundRobin => Box::new(routing::RoundRobin::default()),
            _ => unreachable!("the others have settings"),
        }),
        Some(TunedRouting::PrefixAware { cache_weight }) => {
            within(&format!("{key}cache_weight"), cache_weight, 0.0..=MOST_WEIGHT)?;
            let (max_num_seqs, kv_tokens) = (engine.slots(), engine.kv.tokens_in(engine.usable_blocks()));
            let has_host_tier = engine.host_blocks > 0;
            let config = routing::PrefixAwareConfig { cache_weight, max_num_seqs, kv_tokens, has_host_tier };
            Arc::new(move |_| Box::new(routing::PrefixAware::new(config)))
        }
        Some(TunedRouting::LlmD(own)) => {
            let config = llm_d(&own, &key, engine)?;
            Arc::new(move |seed| Box::new(routing::LlmD::new(config, Stream::new(seed, stream))))
        }
        Some(TunedRouting::SglangCacheAware(own) | TunedRouting::VllmCacheAware(own)) => {
            let config = cache_aware(&own, &key, name)?;
            Arc::new(move |_| Box::new(routing::CacheAware::new(config)))
        }
        Some(TunedRouting::DynamoKv(own)) => {
            let config = dynamo(&own, &key, engine, prefills)?;
            Arc::new(move |seed| Box::new(routing::DynamoKv::new(config, Stream::new(seed, stream))))
        }
    })
}

/// `key` is the prefix of its settings' keys, here and below.
fn llm_d(spec: &LlmDSpec, key: &str, engine: &Engine) -> Result<LlmDConfig> {
    let (at, usual) = (|name: &str| format!("{key}{name}"), LlmDSpec::default());
    for (name, weight) in spec.scorers.weights() {
        within(&at(&format!("scorers.{name}")), weight, 0.0..=MOST_WEIGHT)?;
    }
    let [prefix_weight, queue_weight, kv_weight, active_request_weight] = spec.scorers.weights().map(|own| own.1);
    let of_the_index = [
        ("blockSizeTokens", spec.block_size_tokens != usual.block_size_tokens),
        ("lruCapacityPerServer", spec.lru_capacity_per_server != usual.lru_capacity_per_server),
        ("autoTune", !spec.auto_tune),
        ("maxPrefixTokensToMatch", spec.max_prefix_tokens_to_match != usual.max_prefix_tokens_to_match),
    ];
    if prefix_weight == 0.0 {
        unused(key, &of_the_index, "without the `prefix-cache-scorer`")?;
    } else if spec.auto_tune {
        unused(key, &of_the_index[..2], "unless `autoTune` is false")?;
    }
    let (block_size, capacity) = match spec.auto_tune {
        true => (engine.kv.block_size, engine.blocks.saturating_mul(engine.data_parallel.ranks).min(1 << 30)),
        false => (
            within(&at("blockSizeTokens"), spec.block_size_tokens, 1..=1 << 20)?,
            within(&at("lruCapacityPerServer"), spec.lru_capacity_per_server, 1..=1 << 30)?,
        ),
    };
    let (block_size, interval) = (block_size.max(SMALLEST_PICKER_BLOCK), spec.refresh_metrics_interval);
    let most_tokens = within(&at("maxPrefixTokensToMatch"), spec.max_prefix_tokens_to_match, block_size..=1 << 30)?;
    Ok(LlmDConfig {
        prefix_weight,
        queue_weight,
        kv_weight,
        active_request_weight,
        refresh_interval: within(&at("refresh_metrics_interval"), interval, Span::MILLISECOND..=Span::SECOND * 3600)?,
        block_size,
        capacity,
        most_blocks: most_tokens / block_size,
        queue_threshold: within(&at("queueDepthThreshold"), spec.queue_depth_threshold, 1..=u32::MAX)?.into(),
        kv_threshold: within(&at("kvCacheUtilThreshold"), spec.kv_cache_util_threshold, 0.001..=1.0)?,
    })
}

fn cache_aware(spec: &CacheAwareSpec, key: &str, name: RoutingName) -> Result<CacheAwareConfig> {
    let (at, (seconds, characters)) = (|name: &str| format!("{key}{name}"), spec.eviction(name));
    let (on_hit, chars_per_token) = if name == RoutingName::VllmCacheAware {
        let problem = "vllm-router has prompts tokenised, and counts 8 characters for each token";
        require(spec.chars_per_token.is_none(), &at("chars_per_token"), problem, "take it out")?;
        (OnHit::LeastLoadedHolder, 8.0)
    } else {
        (OnHit::Owner, within(&at("chars_per_token"), spec.chars_per_token.unwrap_or(4.0), 0.1..=100.0)?)
    };
    Ok(CacheAwareConfig {
        on_hit,
        cache_threshold: within(&at("cache_threshold"), spec.cache_threshold, 0.0..=1.0)?,
        balance_abs_threshold: spec.balance_abs_threshold,
        balance_rel_threshold: within(&at("balance_rel_threshold"), spec.balance_rel_threshold, 1.0..=MOST_WEIGHT)?,
        eviction_interval: Span::SECOND * within(&at("eviction_interval_secs"), seconds, 1..=u32::MAX)?.into(),
        most_tokens: (within(&at("max_tree_size"), characters, 1..=1 << 50)? as f64 / chars_per_token) as u64,
    })
}

fn dynamo(spec: &DynamoSpec, key: &str, engine: &Engine, prefills: bool) -> Result<DynamoConfig> {
    let checked = |name: &str, value: f64, most: f64| within(&format!("{key}{name}"), value, 0.0..=most);
    Ok(DynamoConfig {
        block_size: engine.kv.block_size,
        prefills,
        decodes: engine.role == Role::Serve,
        overlap_score_credit: checked("overlap_score_credit", spec.overlap_score_credit, MOST_WEIGHT)?,
        host_cache_hit_weight: checked("host_cache_hit_weight", spec.host_cache_hit_weight, 1.0)?,
        prefill_load_scale: checked("prefill_load_scale", spec.prefill_load_scale, MOST_WEIGHT)?,
        decode_active_request_weight: checked(
            "decode_active_request_weight",
            spec.decode_active_request_weight,
            MOST_WEIGHT,
        )?,
        temperature: checked("router_temperature", spec.router_temperature, MOST_WEIGHT)?,
    })
}
