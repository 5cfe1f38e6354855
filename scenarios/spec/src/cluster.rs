//! `cluster` and `events`: the fleet, and the policies in front of it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use servesim_sim::plan::Gpu;
use servesim_sim::{Bandwidth, Span};

use super::{AutoscaleSpec, EngineSpec, RoutingSpec};

/// The default time that a new replica takes to become ready.
pub const STARTUP: Span = Span::from_millis(60_000);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterSpec {
    /// The number of replicas at the start. With `prefill_replicas`, these are the decode replicas.
    pub replicas: u32,
    /// This many replicas of each pool are paid for but are down for the whole run. `size --spare` sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas_down: Option<u32>,
    /// How the router picks a replica for each request.
    pub routing: RoutingSpec,
    /// The delay with which the router learns of the replicas' load and cache contents.
    pub view_delay: Span,
    /// When the gateway rejects requests. By default it rejects none.
    pub admission: AdmissionSpec,
    /// The number of replicas that only prefill, for disaggregated serving.
    #[serde(skip_serializing)]
    pub prefill_replicas: Option<u32>,
    /// The settings in which the prefill replicas differ from the decode replicas.
    #[serde(skip_serializing)]
    pub prefill: Option<PrefillSpec>,
    /// The network link that carries KV cache from prefill replicas to decode replicas.
    pub kv_link: Option<LinkSpec>,
    /// An autoscaler for `replicas`.
    pub autoscale: Option<AutoscaleSpec>,
}

impl Default for ClusterSpec {
    fn default() -> Self {
        Self {
            replicas: 1,
            replicas_down: None,
            routing: RoutingSpec::default(),
            view_delay: Span::ZERO,
            admission: AdmissionSpec::default(),
            prefill_replicas: None,
            prefill: None,
            kv_link: None,
            autoscale: None,
        }
    }
}

impl AdmissionSpec {
    /// Whether it rejects nothing.
    pub fn is_open(&self) -> bool {
        self.max_queue.is_none() && self.shed.is_empty() && self.rate_limits.is_empty()
    }
}

impl ClusterSpec {
    /// None without a prefill pool, even if an autoscaler is written for one.
    pub fn prefill_autoscale(&self) -> Option<&AutoscaleSpec> {
        self.prefill.as_ref().filter(|_| self.prefill_replicas > Some(0))?.autoscale.as_ref()
    }
}

/// When the gateway rejects requests. The queue is all the accepted requests that no replica has started yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AdmissionSpec {
    /// Reject every request while the queue is this long.
    pub max_queue: Option<u64>,
    /// Reject low-priority requests earlier, at shorter queues.
    pub shed: Vec<ShedSpec>,
    /// Rate limits (token buckets), by the name of the workload.
    pub rate_limits: BTreeMap<String, RateLimitSpec>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShedSpec {
    /// The rule applies to requests with this priority value or a larger one. Larger is less urgent.
    pub priority: i32,
    /// Reject those requests while the queue is at least this long.
    pub queue: u64,
}

/// A token bucket. Give either `requests_per_second` or `tokens_per_second`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RateLimitSpec {
    /// The limit in requests per second.
    pub requests_per_second: Option<f64>,
    /// The limit in tokens per second. A request counts as its prompt tokens plus its `max_tokens`.
    pub tokens_per_second: Option<f64>,
    /// The size of the bucket, in requests or in tokens like the rate.
    pub burst: f64,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PrefillSpec {
    /// The prefill replicas' GPU. Default: the scenario's `gpu`.
    pub gpu: Option<Gpu>,
    /// A saved plan, in place of `gpu`.
    pub plan: Option<PathBuf>,
    /// Engine settings that override the scenario's `engine` on the prefill replicas.
    pub engine: EngineSpec,
    /// How the router picks a prefill replica. Default: `cluster.routing`.
    pub routing: Option<RoutingSpec>,
    /// An autoscaler for `prefill_replicas`.
    pub autoscale: Option<AutoscaleSpec>,
}

/// The network link that carries KV cache from a prefill replica to a decode replica. Each GPU has one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LinkSpec {
    /// The speed of one GPU's link. Default 400Gb/s.
    pub bandwidth: Option<Bandwidth>,
    /// The fixed delay of each transfer.
    pub latency: Span,
}

impl Default for LinkSpec {
    fn default() -> Self {
        Self { bandwidth: None, latency: Span::MILLISECOND }
    }
}

/// A change to the fleet. Give `at` and one action, such as `fail`. Replicas are numbered from 0, with the prefill
/// replicas last. A number still means the same replica when `--set`, a variant or a search changes the replica counts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventSpec {
    /// When the event happens, counted from the start of the run.
    pub at: Span,
    /// The number of a replica that fails. It loses its caches, and its requests are retried.
    pub fail: Option<u32>,
    /// The number of a failed replica that comes back, with empty caches.
    pub recover: Option<u32>,
    /// Like `fail`, for a prefill replica. The first prefill replica is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fail_prefill: Option<u32>,
    /// Like `recover`, for a prefill replica. The first prefill replica is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recover_prefill: Option<u32>,
    /// The new number of `replicas`.
    pub resize: Option<u32>,
    /// The new number of `prefill_replicas`.
    pub resize_prefill: Option<u32>,
    /// With a resize: the time that a new replica takes to become ready. Default 60s.
    pub startup: Option<Span>,
}
