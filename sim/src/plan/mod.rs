//! The deployment plan: a model, a GPU and the engine's settings, compiled once.
//!
//! A config.json becomes a `model`, which `forward` unfolds into a `graph` for one GPU. The `catalog` binds a kernel
//! to each operation. `memory`, `readback` and `cost` are folds of that graph, so they cannot disagree.

mod accuracy;
mod binding;
mod bounded;
mod calibration;
mod catalog;
mod codec;
mod compile;
mod cost;
mod device;
mod evidence;
mod explain;
mod fitted;
mod format_1;
mod forward;
mod graph;
pub mod hub_cache;
mod inferred;
mod kv_layout;
mod memory;
mod model;
mod named;
mod parallelism;
mod precision;
mod readback;
mod reserve;
mod retention;
mod sglang;
mod speculation;
mod splitting;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use accuracy::{Accuracy, Class, ErrorBars, Layers};
pub use binding::{EngineDefaults, Reason, Rejection};
pub use calibration::Calibration;
pub use catalog::Catalog;
pub use compile::Deployment;
pub use cost::StepCost;
pub use device::{Datasheet, Gpu, HostLink, Platform, Topology};
pub use evidence::{Coverage, Evidence, Excursion, Interval};
pub use explain::{CacheGroup, Explanation, KernelChoice, OperationTime, SequencesThatFit, StepTime};
pub use kv_layout::{GdnPrefillBackend, KvGroup, KvKind, KvLayout, KvSettings};
pub use memory::{Memory, MemorySettings};
pub use parallelism::Parallelism;
pub use precision::{Dtype, Element, KvCacheDtype, Quantization, QuantizationFormat, WeightSource};
pub use readback::{Collection, Group, Read, Receipt, ReceiptLine, Usage};
pub use reserve::Reserve;
pub use sglang::{
    EngineKind, ForSglang, SglangMemorySettings, SglangPools, SglangReserve, StateDtype, StatePool, WindowPool,
};
pub use speculation::{DraftMethod, Drafting, Speculation};

use crate::Fingerprint;
use binding::{Engine, Kernel};
use bounded::Name;
use explain::Totals;
use fitted::Fitted;
use graph::Graph;
use memory::Footprint;
use named::is_default;

/// A compiled deployment. It needs neither the catalog nor the model's files again.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan(Contents);

/// Apart from `Plan`, so that nothing but `decode`, which validates, can deserialize one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    model_name: Name,
    model_fingerprint: [u8; 32],
    parameters: u64,
    max_model_len: u32,
    gpu_name: Name,
    gpu_fingerprint: [u8; 32],
    gpu_bytes: u64,
    platform: Platform,
    tensor_parallel_size: u32,
    dtype: Dtype,
    quantization: Option<Quantization>,
    kv_cache_dtype: KvCacheDtype,
    weight_format: QuantizationFormat,
    materializer: Name,
    engine: Engine,
    graph: Graph,
    /// One for each node of the graph.
    #[serde(deserialize_with = "bounded::list")]
    kernels: Vec<Kernel>,
    /// The same model on more GPUs of one node.
    #[serde(deserialize_with = "bounded::list")]
    wider: Vec<Footprint>,
    calibration: Option<Calibration>,
    /// Format 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    totals: Option<Totals>,
    /// None with nothing but tensor parallelism.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parallelism: Option<Parallelism>,
    /// The GPUs in one machine. Zero where the replica fits in one.
    #[serde(default, skip_serializing_if = "is_default")]
    gpus_per_node: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    drafting: Option<Drafting>,
    /// None for vLLM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sglang: Option<ForSglang>,
    #[serde(default, skip_serializing_if = "is_default")]
    language_model_only: bool,
    /// None where the providers' rooflines time it, as in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fitted: Option<Fitted>,
    /// Where the calibration is valid, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    evidence: Option<Evidence>,
}

impl Plan {
    /// The catalog's name, or for a config.json its family and size. Never a path.
    pub fn model_name(&self) -> &str {
        &self.0.model_name
    }

    pub fn gpu_name(&self) -> &str {
        &self.0.gpu_name
    }

    /// A digest of the model's shape alone: a catalog model, its config.json and its fine-tunes all have the same one.
    pub fn model_fingerprint(&self) -> Fingerprint {
        Fingerprint(self.0.model_fingerprint)
    }

    /// A digest of the GPU's numbers alone, whatever its name.
    pub fn gpu_fingerprint(&self) -> Fingerprint {
        Fingerprint(self.0.gpu_fingerprint)
    }

    /// The parameters of the whole language model, on all its GPUs.
    pub fn parameters(&self) -> u64 {
        self.0.parameters
    }

    pub fn parallelism(&self) -> Parallelism {
        self.0.parallelism.unwrap_or(Parallelism::tensor(self.0.tensor_parallel_size))
    }

    /// The machines that one replica takes.
    pub fn nodes(&self) -> u32 {
        if self.0.gpus_per_node == 0 { 1 } else { self.parallelism().gpus().div_ceil(self.0.gpus_per_node) }
    }

    pub fn drafting(&self) -> Option<Drafting> {
        self.0.drafting
    }

    /// `num_speculative_tokens`, or 0.
    fn draft_tokens(&self) -> u32 {
        self.0.drafting.map_or(0, |drafting| drafting.tokens)
    }

    pub fn is_language_model_only(&self) -> bool {
        self.0.language_model_only
    }

    /// Whether the model could be split over more GPUs of one node.
    pub fn can_widen(&self) -> bool {
        !self.0.wider.is_empty()
    }

    pub fn dtype(&self) -> Dtype {
        self.0.dtype
    }

    pub fn quantization(&self) -> Option<Quantization> {
        self.0.quantization
    }

    pub fn kv_cache_dtype(&self) -> KvCacheDtype {
        self.0.kv_cache_dtype
    }

    /// How the weights are stored on the GPU, whether a flag or the checkpoint said so.
    pub fn weight_format(&self) -> QuantizationFormat {
        self.0.weight_format
    }

    pub fn weight_source(&self) -> WeightSource {
        match &*self.0.materializer {
            catalog::IDENTITY => WeightSource::Checkpoint,
            catalog::FP8_ON_LOAD => WeightSource::QuantizedOnLoad,
            _ => WeightSource::OtherCheckpoint,
        }
    }

    /// How the KV cache is stored, whether a flag or the checkpoint said so.
    pub fn kv_cache_element(&self) -> Element {
        self.0.graph.attention_cache().expect("a valid graph has a KV cache").element
    }

    /// The model's own limit, as vLLM derives it.
    pub fn max_model_len(&self) -> u32 {
        self.0.max_model_len
    }

    /// The link between one GPU and the host. Each GPU has its own.
    pub fn host_link(&self) -> HostLink {
        self.0.engine.host_link()
    }

    pub fn engine_defaults(&self) -> EngineDefaults {
        self.0.engine.defaults
    }

    pub fn calibration(&self) -> Option<&Calibration> {
        self.0.calibration.as_ref()
    }

    /// Replaces any calibration that the plan had.
    pub fn calibrated(mut self, calibration: Calibration) -> Self {
        (self.0.calibration, self.0.evidence) = (Some(calibration), None);
        self
    }

    pub fn evidence(&self) -> Option<&Evidence> {
        self.0.evidence.as_ref()
    }

    /// Records where the plan's calibration is valid.
    pub fn backed_by(mut self, evidence: Option<Evidence>) -> Self {
        self.0.evidence = evidence;
        self
    }

    /// The readback of a step of `sequences` (at least one) that decode, with `logprobs` counted as in `BatchShape`.
    pub fn receipt(&self, sequences: u32, logprobs: u32) -> Receipt {
        let collection = Collection::of_step(&self.0.graph, sequences.max(1), 1 + self.draft_tokens(), logprobs);
        collection.expect("the collection's shape was validated with the plan").receipt(self.host_link())
    }
}
