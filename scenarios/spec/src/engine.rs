//! `engine`: vLLM's flags and SGLang's, each declared once.
//!
//! A line in the table is a key of the scenario, an entry of the JSON Schema, and a flag that the importer reads and
//! the deploy command prints. With `= default` it is a field of [`EngineSettings`] too, and so in the summary. Most
//! flags without one go into the plan or depend on it, and resolve/pool.rs works them out. Reordering the lines changes
//! fingerprints.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use servesim_sim::plan::{
    Dtype, EngineKind, GdnPrefillBackend, KvCacheDtype, MemorySettings, Parallelism, Quantization, StateDtype,
};

use super::flag_table::{FlagValue, Syntax, engine_flags, is_default};
use super::{ByteCount, SchedulePolicy, SglangSettings, SpeculativeAlgorithm, SpeculativeConfig};

engine_flags! {
    vllm {
        /// The number of GPUs that each layer is split over. Default 1.
        tensor_parallel_size: u32,
        /// The number of pipeline stages that the layers are divided among. Default 1.
        pipeline_parallel_size: u32,
        /// The number format of activations and of unquantized weights. Default auto.
        dtype: Dtype,
        /// How the weights are quantized. Default: as in the checkpoint.
        quantization: Quantization,
        /// The number format of the KV cache. Default auto.
        kv_cache_dtype: KvCacheDtype,
        /// Tokens per KV block. Default 16, or what the model's kernels need. Models with state (Mamba-like) layers
        /// raise it.
        block_size: u32,
        /// KV blocks per data-parallel rank, including vLLM's reserved null block. Default: as many as fit in GPU
        /// memory.
        num_gpu_blocks_override: u32,
        /// The size of the KV cache on each GPU. It overrides `gpu_memory_utilization`.
        #[serde(skip_serializing_if = "Option::is_none")]
        kv_cache_memory_bytes: ByteCount,
        /// The share of GPU memory that vLLM may use. Default 0.92.
        gpu_memory_utilization: f64,
        /// The most tokens in a request, prompt plus output. Default: the model's limit, or less if the KV cache is too
        /// small.
        max_model_len: u32,
        /// The most requests that run at once. The default depends on the GPU.
        max_num_seqs: u32,
        /// The most tokens in one step. The default depends on the GPU.
        max_num_batched_tokens: u32,
        /// Reuse the KV cache of prompt prefixes that were seen before. Default true.
        enable_prefix_caching: bool = true,
        /// Split long prompts over several steps. Default true.
        enable_chunked_prefill: bool = true,
        /// The most prompt tokens of one request in a step that it shares with other requests. Default 0: no limit.
        long_prefill_token_threshold: u32 = 0,
        /// The order of the waiting queue. Default fcfs.
        scheduling_policy: SchedulingPolicy = SchedulingPolicy::Fcfs,
        /// Schedule each step while the previous one runs. Default true.
        async_scheduling: bool = true,
        /// The share of KV blocks that must stay free when a new request is admitted. Default 0.
        watermark: f64 = 0.0,
        /// Admit a request only if its whole prompt fits. Default true.
        scheduler_reserve_full_isl: bool = true,
        /// The server's own limit on output tokens.
        #[serde(skip_serializing_if = "Option::is_none")]
        override_generation_config: GenerationConfig,
        /// Keep the KV of every token in sliding-window and chunked-attention layers too. Default false.
        #[serde(skip_serializing_if = "Option::is_none")]
        disable_hybrid_kv_cache_manager: bool,
        /// Keep sliding windows and states in the prefix cache at every multiple of this many tokens. Default 0: none.
        #[serde(skip_serializing_if = "Option::is_none")]
        prefix_cache_retention_interval: u32,
        /// The prefill kernel for gated delta net layers. Default auto.
        #[serde(skip_serializing_if = "Option::is_none")]
        gdn_prefill_backend: GdnPrefillBackend,
        /// The number of data-parallel ranks in a replica, each with its own scheduler and KV cache. Default 1.
        #[serde(skip_serializing_if = "Option::is_none")]
        data_parallel_size: u32,
        /// Give each GPU whole experts, instead of a slice of every expert. Default false.
        #[serde(skip_serializing_if = "Option::is_none")]
        enable_expert_parallel: bool,
        /// The steps between two checks of whether any data-parallel rank of an MoE model has work. Default 16.
        #[serde(skip_serializing_if = "Option::is_none")]
        dp_sync_interval: u32,
        /// While they decode, the data-parallel ranks of an MoE model prefill only once in this many steps. Default 1.
        #[serde(skip_serializing_if = "Option::is_none")]
        prefill_schedule_interval: u32,
        /// The number of API servers, each of which picks ranks on its own. Default: `data_parallel_size`.
        #[serde(skip_serializing_if = "Option::is_none")]
        api_server_count: u32,
        /// Turns on speculative decoding.
        #[serde(skip_serializing_if = "Option::is_none")]
        speculative_config: SpeculativeConfig,
        /// Do not load the vision or audio encoder. Default false.
        #[serde(skip_serializing_if = "Option::is_none")]
        language_model_only: bool,
        /// Not a vLLM flag: reserve blocks for the prompt and `max_tokens` at admission, so that no request is
        /// preempted. Default false.
        reserve_max_tokens: bool,
    }
    sglang {
        /// The number of GPUs that the model is split over, summed over all attention ranks. Default 1.
        tp_size: u32,
        /// The number of copies of the model in a replica. With `enable_dp_attention`, the number of attention ranks
        /// within `tp_size`. Default 1.
        dp_size: u32,
        /// Run attention data-parallel, in `dp_size` ranks. Default false.
        enable_dp_attention: bool,
        /// The number of attention ranks within `tp_size`. It replaces `dp_size` with `enable_dp_attention`. Default 1.
        attn_dp_size: u32,
        /// Set it to `tp_size` to give each GPU whole experts. Default 1.
        ep_size: u32,
        /// The number of pipeline stages. Only 1 is modelled.
        pp_size: u32,
        /// Tokens per KV page. Default 1, or 64 where the kernels need it.
        page_size: u32,
        /// The share of GPU memory for weights and KV cache. The default depends on the GPU and the batch limits.
        mem_fraction_static: f64,
        /// An upper limit on each rank's KV cache, in tokens.
        max_total_tokens: u32,
        /// The most tokens in a request, prompt plus output. Default: the model's limit.
        context_length: u32,
        /// The most requests that run at once, summed over all attention ranks. The default depends on the KV cache's
        /// size, and is 48 with speculative decoding.
        max_running_requests: u32,
        /// The most tokens in a prefill batch, summed over all attention ranks. -1 turns chunked prefill off. The
        /// default depends on the GPU.
        chunked_prefill_size: i32,
        /// Without chunked prefill, a prefill batch takes no more requests once it has this many tokens. Default 16384.
        max_prefill_tokens: u32,
        /// The order of the waiting queue. Default fcfs.
        schedule_policy: SchedulePolicy,
        /// Multiplies the KV memory that admission sets aside for future output tokens. Default 1.
        schedule_conservativeness: f64,
        /// Put decodes and prefills in the same batch. Default false.
        enable_mixed_chunk: bool,
        /// Turn prefix caching off. Default false.
        disable_radix_cache: bool,
        /// Do not schedule a step while the previous one runs. Default false.
        disable_overlap_schedule: bool,
        /// The KV tokens of sliding-window layers, as a share of those of full-attention layers. Default 0.8.
        swa_full_tokens_ratio: f64,
        /// Keep the KV of every token in sliding-window layers too. Default false.
        disable_hybrid_swa_memory: bool,
        /// The number of state slots, summed over all attention ranks. By default `mamba_full_memory_ratio` decides.
        max_mamba_cache_size: u32,
        /// The memory for states, as a share of the KV cache's memory. Default 0.9.
        mamba_full_memory_ratio: f64,
        /// The number format of the states. Default float32.
        mamba_ssm_dtype: StateDtype,
        /// Turns on speculative decoding.
        speculative_algorithm: SpeculativeAlgorithm,
        /// An EAGLE checkpoint. Without one, EAGLE drafts with the model's own MTP layer.
        speculative_draft_model_path: String,
        /// The draft tokens per request and step. Default 3 with MTP.
        speculative_num_steps: u32,
        /// The branches at each draft step. Only 1 is modelled.
        speculative_eagle_topk: u32,
        /// If given, it must be `speculative_num_steps` + 1.
        speculative_num_draft_tokens: u32,
        /// Not an SGLang flag: the mean tokens that a request gets from one step. The server logs it as "accept len".
        speculative_acceptance_length: f64,
    }
}

/// The server's limit on every request. Sampling parameters are not modelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GenerationConfig {
    /// The most output tokens of a request.
    pub max_new_tokens: u32,
}

/// The order of a replica's queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SchedulingPolicy {
    #[default]
    Fcfs,
    Priority,
    /// The shortest prompt first. vLLM has no such policy.
    ShortestPrompt,
}

/// The settings that depend on the model and the GPU.
pub struct Fitted {
    pub parallelism: Parallelism,
    pub language_model_only: bool,
    pub block_size: u32,
    pub num_gpu_blocks: u32,
    pub max_model_len: u32,
    pub max_num_seqs: u32,
    pub max_num_batched_tokens: u32,
}

const DP_SYNC_INTERVAL: u32 = 16;

fn is<const USUAL: u32>(value: &u32) -> bool {
    *value == USUAL
}

fn usual<const USUAL: u32>() -> u32 {
    USUAL
}

impl Serialize for EngineSettings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.sglang {
            Some(own) => own.serialize(serializer),
            None => Self::serialize(self, serializer),
        }
    }
}

impl<'de> Deserialize<'de> for EngineSettings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = serde_json::Value::deserialize(deserializer)?;
        match stored.get("kind") {
            Some(_) => SglangSettings::deserialize(stored).map(Self::from),
            None => Self::deserialize(stored),
        }
        .map_err(serde::de::Error::custom)
    }
}

impl EngineSettings {
    pub fn memory(&self) -> MemorySettings {
        let &Self { block_size, gpu_memory_utilization, max_num_batched_tokens, max_num_seqs, .. } = self;
        MemorySettings { block_size, gpu_memory_utilization, max_num_batched_tokens, max_num_seqs }
    }

    pub fn kind(&self) -> EngineKind {
        if self.sglang.is_some() { EngineKind::Sglang } else { EngineKind::Vllm }
    }

    /// This engine's name and value for `max_num_seqs`.
    pub fn slots_flag(&self) -> (&'static str, u32) {
        self.sglang
            .as_ref()
            .map_or(("max_num_seqs", self.max_num_seqs), |own| ("max_running_requests", own.max_running_requests))
    }

    /// This engine's name and value for `max_num_batched_tokens`.
    pub fn budget_flag(&self) -> (&'static str, u32) {
        match &self.sglang {
            None => ("max_num_batched_tokens", self.max_num_batched_tokens),
            Some(own) if self.enable_chunked_prefill => ("chunked_prefill_size", own.chunked_prefill_size as u32),
            Some(own) => ("max_prefill_tokens", own.max_prefill_tokens),
        }
    }

    pub fn parallelism(&self) -> Parallelism {
        Parallelism {
            tensor: self.tensor_parallel_size,
            data: self.data_parallel_size,
            pipeline: self.pipeline_parallel_size,
            expert: self.enable_expert_parallel,
        }
    }

    /// The GPUs of one replica.
    pub fn gpus(&self) -> u32 {
        self.parallelism().gpus()
    }
}

impl EngineSpec {
    /// The flags that are servesim's own.
    pub const NOT_IN_VLLM: [&str; 1] = ["reserve_max_tokens"];

    pub fn kind(&self) -> EngineKind {
        self.kind.unwrap_or_default()
    }

    /// Sizes that are not given come from `unset`. Only vLLM's keys count.
    pub fn parallelism(&self, unset: Parallelism) -> Parallelism {
        Parallelism {
            tensor: self.tensor_parallel_size.unwrap_or(unset.tensor),
            data: self.data_parallel_size.unwrap_or(unset.data),
            pipeline: self.pipeline_parallel_size.unwrap_or(unset.pipeline),
            expert: self.enable_expert_parallel.unwrap_or(unset.expert),
        }
    }

    pub fn has_own_sync_interval(&self) -> bool {
        self.dp_sync_interval.is_some_and(|steps| steps != DP_SYNC_INTERVAL)
    }

    pub fn block_size(&self) -> u32 {
        self.block_size.unwrap_or(16)
    }

    pub fn gpu_memory_utilization(&self) -> f64 {
        self.gpu_memory_utilization.unwrap_or(0.92)
    }

    /// In vLLM, zero means unset.
    pub fn kv_cache_memory_bytes(&self) -> Option<u64> {
        self.kv_cache_memory_bytes.map(|size| size.0).filter(|bytes| *bytes > 0)
    }

    /// These settings where they are given, and otherwise those of `base`.
    pub fn over(&self, base: &Self) -> Self {
        let [mut merged, own] = [base, self].map(|spec| serde_json::to_value(spec).expect("settings are plain data"));
        for (key, value) in own.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            merged[key] = value.clone();
        }
        serde_json::from_value(merged).expect("settings read back as they were written")
    }
}
