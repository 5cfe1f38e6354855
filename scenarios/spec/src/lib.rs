//! The scenario file's schema. These comments are also what an editor shows, through the JSON Schema.
//!
//! This crate is nearly all code that serde and schemars generate. That takes long to optimise and runs once for each
//! scenario, so a release builds it unoptimised. Nothing here may run for each request.

mod autoscale;
mod byte_count;
mod calibrations;
mod cluster;
mod columns;
mod counterparts;
mod engine;
mod flag_table;
mod routing;
mod scalar_or;
mod sglang;
mod slo;
mod speculation;
pub mod tree;
mod workload;
pub mod yaml;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use autoscale::*;
pub use byte_count::{ByteCount, human_readable_int};
pub use calibrations::Calibrations;
pub use cluster::*;
pub use columns::*;
pub use counterparts::SHARED;
pub use counterparts::{counterpart, layout_flags};
pub use engine::*;
pub use flag_table::Syntax;
pub use routing::*;
pub use scalar_or::ScalarOr;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use servesim_actors::timing::LinearTiming;
use servesim_sim::plan::Gpu;
use servesim_sim::{Bandwidth, Bytes, Span};
pub use sglang::{SchedulePolicy, SglangSettings, SpeculativeAlgorithm};
pub use slo::{Bound, Clause, LengthBounds, Slo, Statistic};
pub use speculation::SpeculativeConfig;
pub use workload::*;

/// A digest of this crate's sources, by which a sweep tells builds apart.
pub const SOURCES: &str = env!("SERVESIM_SOURCES");

/// The version of the scenario format.
pub const FORMAT: u32 = 1;

/// A servesim scenario. A model, a GPU and one workload are enough. Paths are relative to the file.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "servesim scenario")]
pub struct Spec {
    /// The version of this file's format: 1.
    pub format: Option<u32>,
    /// The seed of all random draws. Default 1.
    pub seed: Option<u64>,
    /// The model: a catalog name such as llama-3.1-8b, or the path of a Hugging Face config.json or of its folder.
    pub model: Option<String>,
    /// The GPU: a catalog name such as h100-sxm, or a mapping of datasheet numbers.
    pub gpu: Option<Gpu>,
    /// A YAML file that adds GPUs, models or kernels to the built-in catalog.
    pub catalog: Option<PathBuf>,
    /// A file that `servesim plan --out` wrote, in place of `model` and `gpu`.
    pub plan: Option<PathBuf>,
    /// The flags of vLLM or SGLang.
    pub engine: EngineSpec,
    /// The replicas, and the routing, admission and autoscaling in front of them.
    pub cluster: ClusterSpec,
    /// Prefix cache eviction, and caches outside GPU memory.
    pub cache: CacheSpec,
    /// Corrections to the step times.
    pub timing: TimingSpec,
    /// The traffic: one or more workloads, by name.
    #[schemars(with = "BTreeMap<String, WorkloadSpec>")]
    #[serde(deserialize_with = "scalar_or::in_order")]
    pub workloads: Vec<(String, WorkloadSpec)>,
    /// Latency limits for all traffic together, as in `{ttft_p99: 2s, itl_p99: 100ms}`.
    pub slo: Option<Slo>,
    /// Requests that arrive before this time are simulated, but left out of the statistics.
    pub warmup: Span,
    /// The width of the report's time windows. By default it is chosen from the run's length.
    pub window: Option<Span>,
    /// Failures, recoveries and resizes at set times.
    pub events: Vec<EventSpec>,
    /// The price of one GPU for an hour, in any currency: one number, or a number for each GPU name.
    pub price_per_gpu_hour: Option<ScalarOr<f64, BTreeMap<String, f64>>>,
    /// The names of features that the real server uses and this scenario does not model. Summaries and deploy commands
    /// repeat them as a reminder.
    pub not_modelled: Vec<String>,
    /// For `compare` and `check`: named variants, each with the settings that it changes.
    pub variants: BTreeMap<String, serde_json::Value>,
    /// For `size` and `sweep`: dotted keys, each with a list of values to try. With `search: auto`, or `auto: true`
    /// among the keys, `size` also picks settings to try by itself.
    pub search: Option<ScalarOr<SearchName, BTreeMap<String, serde_json::Value>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SearchName {
    Auto,
}

impl Spec {
    /// Whether the fleet changes size, so that only a run can say what it costs.
    pub fn is_elastic(&self) -> bool {
        let resizes = |event: &EventSpec| event.resize.or(event.resize_prefill).is_some();
        self.cluster.autoscale.is_some()
            || self.cluster.prefill_autoscale().is_some()
            || self.events.iter().any(resizes)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CacheSpec {
    /// The host (CPU) memory that each replica uses for offloaded KV cache.
    pub host_size: Bytes,
    /// Which cached block is evicted when the GPU's KV cache is full.
    pub eviction: EvictionName,
    /// Offload only prompt blocks, and not output blocks. Default true, as in vLLM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offload_prompt_only: Option<bool>,
    /// The price of one GiB of `host_size` for an hour, in the currency of `price_per_gpu_hour`. Default: free.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_price_per_gib_hour: Option<f64>,
    /// A prefix cache that all replicas share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared: Option<SharedCacheSpec>,
}

/// A prefix cache that all replicas read and write, such as LMCache's or Mooncake's store.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SharedCacheSpec {
    /// The size of the cache. 0 turns it off.
    pub size: Bytes,
    /// The speed of each replica's link to the cache, in each direction.
    pub bandwidth: Bandwidth,
    /// The fixed delay of each transfer. Default 1ms.
    #[serde(default = "millisecond")]
    pub latency: Span,
    /// The price of one GiB for an hour, in the currency of `price_per_gpu_hour`. Default: free.
    pub price_per_gib_hour: Option<f64>,
}

fn millisecond() -> Span {
    Span::MILLISECOND
}

impl CacheSpec {
    /// None if there is no shared cache, or its size is 0.
    pub fn shared(&self) -> Option<&SharedCacheSpec> {
        self.shared.as_ref().filter(|shared| shared.size.0 > 0)
    }

    /// Whether any KV is kept outside the GPUs.
    pub fn offloads(&self) -> bool {
        self.host_size.0 > 0 || self.shared().is_some()
    }
}

/// Which cached block is evicted when the GPU's KV cache is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EvictionName {
    /// The least recently used block, as in vLLM.
    #[default]
    Lru,
    /// The block that was stored first.
    Fifo,
    /// The block with the fewest hits.
    Lfu,
    /// The block whose second-to-last use is oldest, so that prompts seen only once go first.
    Lru2,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TimingSpec {
    /// A file that `servesim calibrate` wrote, or a list of them for several GPUs or layouts.
    #[serde(skip_serializing)]
    pub calibration: Option<Calibrations>,
    /// A linear formula for step time, which replaces the built-in timing model.
    pub linear: Option<LinearTiming>,
    /// Multiplies every step's time: 1.1 shows what happens if steps are 10% slower.
    pub step_scale: Option<f64>,
}

/// The JSON Schema of a scenario file.
pub fn json_schema() -> serde_json::Value {
    schemars::schema_for!(Spec).to_value()
}

/// The same for `engine` alone.
pub fn engine_schema() -> serde_json::Value {
    schemars::schema_for!(EngineSpec).to_value()
}

impl Spec {
    /// Checks the names and the types of the settings, and nothing else.
    pub fn read(settings: &tree::Value) -> servesim_sim::Result<Self> {
        Self::deserialize(settings).map_err(tree::ReadError::into_error)
    }
}
