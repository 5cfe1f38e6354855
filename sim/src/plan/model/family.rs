//! The model families whose layers are known, and what a config.json leaves unsaid about each.
//!
//! A config gives sizes, but only the modelling code says whether an MLP has a gate or what a missing key means. So a
//! `model_type` that is not listed here is refused, not guessed. Defaults are those of Transformers 5.27.

#[derive(Clone, Copy, Debug)]
pub struct Family {
    pub model_type: &'static str,
    pub mlp_matrices: u32,
    pub qk_norm: QkNorm,
    /// Biases on queries, keys and values that no key of the config announces.
    pub qkv_bias: bool,
    pub window: Window,
    /// Keys whose default in the library is one model's figure, which would be a guess for any other.
    pub must_state: &'static [&'static str],
    // What other missing keys mean.
    pub tied_embeddings: bool,
    pub positions: u32,
    /// None for as many as there are heads.
    pub kv_heads: Option<u32>,
    /// None for a head's share of the hidden size.
    pub head_dim: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QkNorm {
    None,
    /// One gain vector that all heads share.
    PerHead,
    AcrossHeads,
}

/// When the family's attention has a sliding window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    WhenSized,
    /// Unless `sliding_window` is null.
    ByDefault,
    /// Only with `use_sliding_window`.
    WhenSwitchedOn,
}

const KV_HEADS: &str = "num_key_value_heads";
const EXPERT_WIDTH: &str = "moe_intermediate_size";
const ACTIVE_EXPERTS: &str = "num_experts_per_tok";
const SHARED_EXPERTS: &str = "n_shared_experts";
const DENSE_LAYERS: &str = "first_k_dense_replace";

const LLAMA: Family = Family {
    model_type: "llama",
    mlp_matrices: 3,
    qk_norm: QkNorm::None,
    qkv_bias: false,
    window: Window::WhenSized,
    must_state: &[],
    tied_embeddings: false,
    positions: 2048,
    kv_heads: None,
    head_dim: None,
};
const GROUPED: Family = Family { must_state: &[KV_HEADS], ..LLAMA };
const UNGATED: Family = Family { mlp_matrices: 2, ..LLAMA };
const GLM: Family = Family { positions: 131_072, head_dim: Some(128), ..GROUPED };
const MISTRAL: Family = Family { positions: 131_072, kv_heads: Some(8), ..LLAMA };
const MIXTRAL: Family = Family { must_state: &[ACTIVE_EXPERTS], ..MISTRAL };
const OLMO2: Family = Family { qk_norm: QkNorm::AcrossHeads, ..LLAMA };
const QWEN: Family = Family { window: Window::WhenSwitchedOn, positions: 32_768, ..GROUPED };
const QWEN2: Family = Family { qkv_bias: true, ..QWEN };
const QWEN3: Family = Family { qk_norm: QkNorm::PerHead, head_dim: Some(128), ..QWEN };
const QWEN3_MOE: Family = Family { must_state: &[KV_HEADS, ACTIVE_EXPERTS, EXPERT_WIDTH], head_dim: None, ..QWEN3 };
const DEEPSEEK: Family = Family {
    must_state: &["kv_lora_rank", "q_lora_rank", ACTIVE_EXPERTS, EXPERT_WIDTH, SHARED_EXPERTS, DENSE_LAYERS],
    positions: 4096,
    ..LLAMA
};

pub const FAMILIES: &[Family] = &[
    Family { model_type: "cohere", tied_embeddings: true, positions: 8192, ..LLAMA },
    Family { model_type: "deepseek_v2", positions: 2048, ..DEEPSEEK },
    Family { model_type: "deepseek_v3", ..DEEPSEEK },
    Family { model_type: "gemma", tied_embeddings: true, positions: 8192, head_dim: Some(256), ..GROUPED },
    Family { model_type: "glm", ..GLM },
    Family { model_type: "glm4", ..GLM },
    Family {
        model_type: "glm4_moe",
        must_state: &[KV_HEADS, ACTIVE_EXPERTS, EXPERT_WIDTH, SHARED_EXPERTS, DENSE_LAYERS],
        head_dim: None,
        ..GLM
    },
    Family { model_type: "gpt_neox", ..UNGATED },
    Family { model_type: "granite", ..LLAMA },
    Family { model_type: "granitemoe", must_state: &[ACTIVE_EXPERTS], ..LLAMA },
    Family { model_type: "internlm2", ..LLAMA },
    Family { model_type: "kimi_k2", ..DEEPSEEK },
    LLAMA,
    Family { model_type: "mimo", ..QWEN2 },
    Family {
        model_type: "minimax_m2",
        qk_norm: QkNorm::AcrossHeads,
        positions: 196_608,
        head_dim: Some(128),
        ..MIXTRAL
    },
    Family { model_type: "ministral3", positions: 262_144, head_dim: Some(128), ..MISTRAL },
    Family { model_type: "mistral", window: Window::ByDefault, ..MISTRAL },
    Family { model_type: "mixtral", ..MIXTRAL },
    Family { model_type: "nemotron", positions: 4096, ..UNGATED },
    Family { model_type: "olmo", ..LLAMA },
    Family { model_type: "olmo2", ..OLMO2 },
    Family { model_type: "olmoe", must_state: &[ACTIVE_EXPERTS], positions: 4096, ..OLMO2 },
    Family { model_type: "phi", ..UNGATED },
    Family { model_type: "phi3", positions: 4096, ..LLAMA },
    Family { model_type: "phimoe", ..MIXTRAL },
    Family { model_type: "qwen2", ..QWEN2 },
    Family { model_type: "qwen2_5_vl", ..QWEN2 },
    Family {
        model_type: "qwen2_moe",
        must_state: &[KV_HEADS, ACTIVE_EXPERTS, EXPERT_WIDTH, "shared_expert_intermediate_size"],
        ..QWEN2
    },
    Family { model_type: "qwen2_vl", ..QWEN2 },
    Family { model_type: "qwen3", ..QWEN3 },
    Family { model_type: "qwen3_moe", ..QWEN3_MOE },
    Family { model_type: "qwen3_vl", positions: 128_000, ..QWEN3 },
    Family { model_type: "qwen3_vl_moe", positions: 128_000, ..QWEN3_MOE },
    Family { model_type: "seed_oss", positions: 524_288, head_dim: Some(128), ..GROUPED },
    Family { model_type: "smollm3", tied_embeddings: true, ..QWEN },
    Family { model_type: "stablelm", positions: 4096, ..GROUPED },
    Family { model_type: "starcoder2", must_state: &[KV_HEADS], tied_embeddings: true, positions: 4096, ..UNGATED },
];

impl Family {
    /// The language half of a multimodal model has `_text` after its family's name.
    pub fn of_type(model_type: &str) -> Option<&'static Self> {
        let model_type = model_type.strip_suffix("_text").unwrap_or(model_type);
        FAMILIES.iter().find(|family| family.model_type.eq_ignore_ascii_case(model_type))
    }

    /// `Qwen3MoeForCausalLM` is of the family `qwen3_moe`.
    pub fn of_class(class: &str) -> Option<&'static Self> {
        let stem = class.strip_suffix("ForCausalLM")?;
        FAMILIES.iter().find(|family| family.model_type.replace('_', "").eq_ignore_ascii_case(stem))
    }
}
