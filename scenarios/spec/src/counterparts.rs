//! Which engine has which key, and what the other engine calls it.

use serde_json::{Value, json};
use servesim_sim::plan::{EngineKind, Parallelism};
use servesim_sim::{Error, Result};

use super::EngineSpec;

/// The keys that both engines have.
pub const SHARED: [&str; 7] = [
    "tensor_parallel_size",
    "data_parallel_size",
    "pipeline_parallel_size",
    "dtype",
    "quantization",
    "kv_cache_dtype",
    "language_model_only",
];

/// Pairs of a vLLM key and its SGLang counterpart. Where a key has several counterparts, the first is suggested.
const COUNTERPARTS: [(&str, &str); 23] = [
    ("tensor_parallel_size", "tp_size"),
    ("data_parallel_size", "dp_size"),
    ("data_parallel_size", "attn_dp_size"),
    ("data_parallel_size", "enable_dp_attention"),
    ("pipeline_parallel_size", "pp_size"),
    ("enable_expert_parallel", "ep_size"),
    ("block_size", "page_size"),
    ("gpu_memory_utilization", "mem_fraction_static"),
    ("num_gpu_blocks_override", "max_total_tokens"),
    ("kv_cache_memory_bytes", "max_total_tokens"),
    ("max_model_len", "context_length"),
    ("max_num_seqs", "max_running_requests"),
    ("max_num_batched_tokens", "chunked_prefill_size"),
    ("max_num_batched_tokens", "max_prefill_tokens"),
    ("enable_chunked_prefill", "chunked_prefill_size"),
    ("enable_chunked_prefill", "enable_mixed_chunk"),
    ("enable_prefix_caching", "disable_radix_cache"),
    ("async_scheduling", "disable_overlap_schedule"),
    ("scheduling_policy", "schedule_policy"),
    ("watermark", "schedule_conservativeness"),
    ("reserve_max_tokens", "schedule_conservativeness"),
    ("disable_hybrid_kv_cache_manager", "disable_hybrid_swa_memory"),
    ("speculative_config", "speculative_algorithm"),
];

/// What the engine `of` has in place of the other engine's key.
pub fn counterpart(key: &str, of: EngineKind) -> Option<&'static str> {
    match of {
        EngineKind::Sglang => COUNTERPARTS.iter().find(|(vllm, _)| *vllm == key).map(|(_, sglang)| *sglang),
        EngineKind::Vllm if key.starts_with("speculative_") => Some("speculative_config"),
        EngineKind::Vllm => COUNTERPARTS.iter().find(|(_, sglang)| *sglang == key).map(|(vllm, _)| *vllm),
    }
}

/// The engine settings that select this layout.
pub fn layout_flags(layout: Parallelism, kind: EngineKind) -> [(&'static str, Value); 4] {
    let Parallelism { tensor, data, pipeline, expert } = layout;
    match kind {
        EngineKind::Vllm => [
            ("tensor_parallel_size", json!(tensor)),
            ("data_parallel_size", json!(data)),
            ("pipeline_parallel_size", json!(pipeline)),
            ("enable_expert_parallel", json!(expert)),
        ],
        EngineKind::Sglang => [
            ("tp_size", json!(tensor * data)),
            ("attn_dp_size", json!(data)),
            ("pp_size", json!(pipeline)),
            ("ep_size", json!(if expert { tensor * data } else { 1 })),
        ],
    }
}

impl EngineSpec {
    /// Refuses the other engine's keys.
    pub fn check_kind(&self) -> Result<()> {
        let ([of_vllm, of_sglang], own) = (self.given(), self.kind());
        let (foreign, other) = match own {
            EngineKind::Vllm => (of_sglang.into_iter().next(), EngineKind::Sglang),
            EngineKind::Sglang => (of_vllm.into_iter().find(|key| !SHARED.contains(key)), EngineKind::Vllm),
        };
        let Some(key) = foreign else { return Ok(()) };
        let instead =
            counterpart(key, own).map_or("remove this setting".into(), |name| format!("use `{name}` instead"));
        Err(Error::new(format!("this is a {} flag, but the engine is {}", other.name(), own.name()))
            .key(format!("engine.{key}"))
            .remedy(format!("{instead}, or set `engine.kind: {}`", other.name().to_lowercase())))
    }
}
