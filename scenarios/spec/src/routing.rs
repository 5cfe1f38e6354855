//! `cluster.routing`. Each router's settings are spelled as in its own YAML, and its flags with underscores.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use servesim_sim::Span;

use super::ScalarOr;

pub type RoutingSpec = ScalarOr<RoutingName, TunedRouting>;

/// Which replica gets a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RoutingName {
    #[default]
    RoundRobin,
    Random,
    /// The fewest unfinished requests.
    LeastLoaded,
    /// The less loaded of two drawn at random.
    PowerOfTwo,
    /// The fewest KV blocks in use.
    LeastKv,
    /// The same replica for every turn of a conversation.
    SessionAffinity,
    /// Weighs cached tokens against load.
    PrefixAware,
    /// llm-d's endpoint picker.
    LlmD,
    /// `cache_aware` in SGLang's model gateway.
    SglangCacheAware,
    /// `cache_aware` in vllm-router.
    VllmCacheAware,
    /// NVIDIA Dynamo's KV router.
    DynamoKv,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum TunedRouting {
    PrefixAware {
        /// How many tokens of load one cached prompt token outweighs. `prefix_aware` without settings uses 2.
        cache_weight: f64,
    },
    LlmD(LlmDSpec),
    SglangCacheAware(CacheAwareSpec),
    VllmCacheAware(CacheAwareSpec),
    DynamoKv(DynamoSpec),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LlmDSpec {
    /// The scorers to use, each with its weight. This replaces the whole default set.
    pub scorers: Scorers,
    /// How often the replicas' metrics are polled.
    #[serde(rename = "refresh_metrics_interval")]
    pub refresh_metrics_interval: Span,
    /// Take `blockSizeTokens` and `lruCapacityPerServer` from the engine.
    pub auto_tune: bool,
    /// The tokens per block of the router's prefix index. llm-d raises it to at least 64.
    pub block_size_tokens: u32,
    /// The blocks that the router's prefix index remembers for each replica.
    pub lru_capacity_per_server: u32,
    /// Only this many tokens at the start of a prompt are compared.
    pub max_prefix_tokens_to_match: u32,
    /// A replica counts as saturated at this many waiting requests.
    pub queue_depth_threshold: u32,
    /// A replica counts as saturated at this share of its KV cache in use.
    pub kv_cache_util_threshold: f64,
}

/// The weight of each scorer. A scorer that is left out is not used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Scorers {
    pub prefix_cache_scorer: Option<f64>,
    pub queue_scorer: Option<f64>,
    pub kv_cache_utilization_scorer: Option<f64>,
    pub active_request_scorer: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CacheAwareSpec {
    /// A request goes to a replica that has its prefix only if more than this share of the prompt matches.
    pub cache_threshold: f64,
    /// The router ignores the cache and balances load while the highest load exceeds the lowest by more than this many
    /// requests, and also by more than `balance_rel_threshold`.
    pub balance_abs_threshold: u32,
    /// The ratio of the highest load to the lowest. See `balance_abs_threshold`.
    pub balance_rel_threshold: f64,
    /// How often the router trims its prefix tree, in seconds. Default 60 in SGLang's gateway, and 120 in vllm-router.
    pub eviction_interval_secs: Option<u32>,
    /// The size to which the prefix tree is trimmed, in characters per replica. Default 67108864 in SGLang's gateway,
    /// and 33554432 in vllm-router.
    pub max_tree_size: Option<u64>,
    /// The mean characters per token in your traffic. Only for SGLang's gateway, and not one of its flags. Default 4.
    pub chars_per_token: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DynamoSpec {
    /// How much one block that is cached on the GPU reduces the count of blocks to prefill.
    pub overlap_score_credit: f64,
    /// How much one block that is cached in host memory reduces the count of blocks to prefill.
    pub host_cache_hit_weight: f64,
    /// The cost of a block to prefill, relative to a block that running requests use.
    pub prefill_load_scale: f64,
    /// The cost of each unfinished request on a replica.
    pub decode_active_request_weight: f64,
    /// The randomness of the choice. At 0, the replica with the lowest cost always wins.
    pub router_temperature: f64,
}

impl Default for LlmDSpec {
    fn default() -> Self {
        let [prefix_cache_scorer, queue_scorer, kv_cache_utilization_scorer] = [3.0, 2.0, 2.0].map(Some);
        Self {
            scorers: Scorers {
                prefix_cache_scorer,
                queue_scorer,
                kv_cache_utilization_scorer,
                active_request_scorer: None,
            },
            refresh_metrics_interval: Span::from_millis(50),
            auto_tune: true,
            block_size_tokens: 16,
            lru_capacity_per_server: 31_250,
            max_prefix_tokens_to_match: 131_072,
            queue_depth_threshold: 5,
            kv_cache_util_threshold: 0.8,
        }
    }
}

impl Default for CacheAwareSpec {
    fn default() -> Self {
        Self {
            cache_threshold: 0.3,
            balance_abs_threshold: 64,
            balance_rel_threshold: 1.5,
            eviction_interval_secs: None,
            max_tree_size: None,
            chars_per_token: None,
        }
    }
}

impl Default for DynamoSpec {
    fn default() -> Self {
        Self {
            overlap_score_credit: 1.0,
            host_cache_hit_weight: 0.75,
            prefill_load_scale: 1.0,
            decode_active_request_weight: 0.0,
            router_temperature: 0.0,
        }
    }
}

impl Scorers {
    /// Each one's name and weight, which is 0 if it is off.
    pub fn weights(&self) -> [(&'static str, f64); 4] {
        let named = [
            ("prefix-cache-scorer", self.prefix_cache_scorer),
            ("queue-scorer", self.queue_scorer),
            ("kv-cache-utilization-scorer", self.kv_cache_utilization_scorer),
            ("active-request-scorer", self.active_request_scorer),
        ];
        named.map(|(name, weight)| (name, weight.unwrap_or(0.0)))
    }
}

impl CacheAwareSpec {
    /// `eviction_interval_secs` and `max_tree_size`, with the defaults of the router called `name`.
    pub fn eviction(&self, name: RoutingName) -> (u32, u64) {
        let (seconds, size) = if name == RoutingName::VllmCacheAware { (120, 1 << 25) } else { (60, 1 << 26) };
        (self.eviction_interval_secs.unwrap_or(seconds), self.max_tree_size.unwrap_or(size))
    }
}

impl RoutingSpec {
    pub fn name(&self) -> RoutingName {
        match self {
            Self::Scalar(name) => *name,
            Self::Mapping(TunedRouting::PrefixAware { .. }) => RoutingName::PrefixAware,
            Self::Mapping(TunedRouting::LlmD(_)) => RoutingName::LlmD,
            Self::Mapping(TunedRouting::SglangCacheAware(_)) => RoutingName::SglangCacheAware,
            Self::Mapping(TunedRouting::VllmCacheAware(_)) => RoutingName::VllmCacheAware,
            Self::Mapping(TunedRouting::DynamoKv(_)) => RoutingName::DynamoKv,
        }
    }

    /// With the defaults for a bare name. None for a policy that has no settings.
    pub fn settings(&self) -> Option<TunedRouting> {
        match self {
            Self::Mapping(own) => Some(*own),
            Self::Scalar(RoutingName::PrefixAware) => Some(TunedRouting::PrefixAware { cache_weight: 2.0 }),
            Self::Scalar(RoutingName::LlmD) => Some(TunedRouting::LlmD(LlmDSpec::default())),
            Self::Scalar(RoutingName::SglangCacheAware) => {
                Some(TunedRouting::SglangCacheAware(CacheAwareSpec::default()))
            }
            Self::Scalar(RoutingName::VllmCacheAware) => Some(TunedRouting::VllmCacheAware(CacheAwareSpec::default())),
            Self::Scalar(RoutingName::DynamoKv) => Some(TunedRouting::DynamoKv(DynamoSpec::default())),
            Self::Scalar(_) => None,
        }
    }
}

impl RoutingName {
    /// The name as a scenario spells it.
    pub fn key(self) -> String {
        serde_json::json!(self).as_str().expect("a name is text").to_owned()
    }

    /// Whether the router looks at prompt prefixes.
    pub fn follows_prefixes(self) -> bool {
        matches!(self, Self::PrefixAware | Self::LlmD | Self::SglangCacheAware | Self::VllmCacheAware | Self::DynamoKv)
    }

    /// Whether it looks at anything that `view_delay` delays.
    pub fn reads_reports(self) -> bool {
        !matches!(self, Self::RoundRobin | Self::Random | Self::SglangCacheAware | Self::VllmCacheAware)
    }

    /// Whether some of the router's choices are random.
    pub fn is_random(self) -> bool {
        matches!(self, Self::Random | Self::PowerOfTwo | Self::LlmD | Self::DynamoKv)
    }
}
