//! What the table of flags in engine.rs expands to.

use servesim_sim::plan::{Dtype, GdnPrefillBackend, KvCacheDtype, Quantization, StateDtype};

use super::{ByteCount, GenerationConfig, SchedulePolicy, SchedulingPolicy, SpeculativeAlgorithm, SpeculativeConfig};

/// How a flag's value is written on a command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Count,
    Number,
    Switch,
    Choice,
    Object,
}

pub(super) trait FlagValue {
    const SYNTAX: Syntax;
}

macro_rules! syntaxes {
    ($($syntax:ident: $($type:ty),+;)*) => {
        $($(impl FlagValue for $type {
            const SYNTAX: Syntax = Syntax::$syntax;
        })+)*
    };
}

syntaxes! {
    Count: u32, ByteCount;
    Number: f64, i32;
    Switch: bool;
    Choice: Dtype, GdnPrefillBackend, KvCacheDtype, Quantization, SchedulePolicy, SchedulingPolicy, SpeculativeAlgorithm, StateDtype, String;
    Object: GenerationConfig, SpeculativeConfig;
}

/// A setting that is skipped at its default leaves stored summaries and fingerprints without it valid.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

macro_rules! engine_flags {
    (
        vllm { $($(#[$attribute:meta])* $name:ident: $type:ty $(= $default:expr)?,)* }
        sglang { $($(#[$own_attribute:meta])* $own_name:ident: $own_type:ty,)* }
    ) => {
        /// The engine's settings, with vLLM's or SGLang's own flag names and defaults. Dashes work in place of
        /// underscores.
        #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct EngineSpec {
            /// The engine to simulate: its scheduler, flags and defaults. Default vllm.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub kind: Option<EngineKind>,
            $($(#[$attribute])* pub $name: Option<$type>,)*
            $(
                #[doc = "SGLang:"]
                $(#[$own_attribute])*
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $own_name: Option<$own_type>,
            )*
        }

        impl EngineSpec {
            pub const FLAGS: &[(&str, Syntax)] = &[$((stringify!($name), <$type>::SYNTAX)),*];
            /// SGLang's flags, except those that it shares with vLLM.
            pub const SGLANG_FLAGS: &[(&str, Syntax)] = &[$((stringify!($own_name), <$own_type>::SYNTAX)),*];

            /// The names of the vLLM flags that are set, and of the SGLang flags that are set.
            pub fn given(&self) -> [Vec<&'static str>; 2] {
                let vllm = [$(self.$name.is_some().then_some(stringify!($name))),*];
                let sglang = [$(self.$own_name.is_some().then_some(stringify!($own_name))),*];
                [vllm.into_iter().flatten().collect(), sglang.into_iter().flatten().collect()]
            }

            $($(#[allow(dead_code, reason = "only the checks of some flags need them before the settings exist")]
            pub fn $name(&self) -> $type {
                self.$name.unwrap_or($default)
            })?)*
        }

        /// What the engine runs with, under vLLM's names.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(remote = "Self")]
        pub struct EngineSettings {
            /// Set for SGLang. Only this field is then stored, and the others are derived from it.
            #[serde(skip)]
            pub sglang: Option<SglangSettings>,
            pub tensor_parallel_size: u32,
            #[serde(default = "usual::<1>", skip_serializing_if = "is::<1>")]
            pub pipeline_parallel_size: u32,
            #[serde(default = "usual::<1>", skip_serializing_if = "is::<1>")]
            pub data_parallel_size: u32,
            #[serde(default, skip_serializing_if = "is_default")]
            pub enable_expert_parallel: bool,
            /// The size in use, which the model's layers may have raised.
            pub block_size: u32,
            /// Of one rank, the null block included.
            pub num_gpu_blocks: u32,
            pub gpu_memory_utilization: f64,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub kv_cache_memory_bytes: Option<u64>,
            pub max_model_len: u32,
            pub max_num_seqs: u32,
            pub max_num_batched_tokens: u32,
            $($(#[doc = concat!("`", stringify!($default), "` unless it is set.")] pub $name: $type,)?)*
            pub reserve_max_tokens: bool,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub override_generation_config: Option<GenerationConfig>,
            #[serde(default, skip_serializing_if = "is_default")]
            pub disable_hybrid_kv_cache_manager: bool,
            #[serde(default, skip_serializing_if = "is_default")]
            pub prefix_cache_retention_interval: u32,
            #[serde(default, skip_serializing_if = "is_default")]
            pub gdn_prefill_backend: GdnPrefillBackend,
            #[serde(default = "usual::<DP_SYNC_INTERVAL>", skip_serializing_if = "is::<DP_SYNC_INTERVAL>")]
            pub dp_sync_interval: u32,
            #[serde(default = "usual::<1>", skip_serializing_if = "is::<1>")]
            pub prefill_schedule_interval: u32,
            #[serde(default = "usual::<1>", skip_serializing_if = "is::<1>")]
            pub api_server_count: u32,
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub speculative_config: Option<SpeculativeConfig>,
            #[serde(default, skip_serializing_if = "is_default")]
            pub language_model_only: bool,
        }

        impl EngineSettings {
            pub fn new(spec: &EngineSpec, fitted: Fitted) -> Self {
                Self {
                    sglang: None,
                    tensor_parallel_size: fitted.parallelism.tensor,
                    pipeline_parallel_size: fitted.parallelism.pipeline,
                    data_parallel_size: fitted.parallelism.data,
                    enable_expert_parallel: fitted.parallelism.expert,
                    block_size: fitted.block_size,
                    num_gpu_blocks: fitted.num_gpu_blocks,
                    gpu_memory_utilization: spec.gpu_memory_utilization(),
                    kv_cache_memory_bytes: spec.kv_cache_memory_bytes(),
                    max_model_len: fitted.max_model_len,
                    max_num_seqs: fitted.max_num_seqs,
                    max_num_batched_tokens: fitted.max_num_batched_tokens,
                    $($($name: spec.$name.unwrap_or($default),)?)*
                    reserve_max_tokens: spec.reserve_max_tokens.unwrap_or(false),
                    override_generation_config: spec.override_generation_config,
                    disable_hybrid_kv_cache_manager: spec.disable_hybrid_kv_cache_manager.unwrap_or_default(),
                    prefix_cache_retention_interval: spec.prefix_cache_retention_interval.unwrap_or_default(),
                    gdn_prefill_backend: spec.gdn_prefill_backend.unwrap_or_default(),
                    dp_sync_interval: spec.dp_sync_interval.unwrap_or(DP_SYNC_INTERVAL),
                    prefill_schedule_interval: spec.prefill_schedule_interval.unwrap_or(1),
                    api_server_count: spec.api_server_count.unwrap_or(fitted.parallelism.data),
                    speculative_config: spec.speculative_config.clone(),
                    language_model_only: fitted.language_model_only,
                }
            }
        }
    };
}

pub(super) use engine_flags;
