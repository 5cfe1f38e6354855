//! The model families whose layers are known, and what a config.json leaves unsaid about each.
//!
//! A config gives sizes, but only the modelling code says whether an MLP has a gate or what a missing key means. So a
//! `model_type` that is not listed here is refused, not guessed. Defaults are those of Hugging Face Transformers.

#[derive(Clone, Copy, Debug)]
pub struct Family {
    pub model_type: &'static str,
    pub mlp_matrices: u32,
    pub qk_norm: QkNorm,
    /// Biases on queries, keys and values that no key of the config announces.
    pub qkv_bias: bool,
    // What a missing key means.
    pub tied_embeddings: bool,
    pub kv_heads: Missing,
    pub head_dim: Missing,
    pub sliding_window: Option<u32>,
    pub layers: Layers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QkNorm {
    None,
    /// One gain vector that all heads share.
    PerHead,
    AcrossHeads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// As many KV heads as heads; a head as wide as its share of the hidden size.
    Derived,
    Is(u32),
    /// The library's default is one model's figure, which would be a guess for any other.
    Refused,
}

/// The keys that a config of this family cannot do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layers {
    Dense,
    Experts,
    LatentAttention,
}

const LLAMA: Family = Family {
    model_type: "llama",
    mlp_matrices: 3,
    qk_norm: QkNorm::None,
    qkv_bias: false,
    tied_embeddings: false,
    kv_heads: Missing::Derived,
    head_dim: Missing::Derived,
    sliding_window: None,
    layers: Layers::Dense,
};
const GROUPED: Family = Family { kv_heads: Missing::Refused, ..LLAMA };
const MISTRAL: Family = Family { kv_heads: Missing::Is(8), ..LLAMA };
const QWEN2: Family = Family { qkv_bias: true, ..GROUPED };
const QWEN3: Family = Family { qk_norm: QkNorm::PerHead, head_dim: Missing::Is(128), ..GROUPED };
const QWEN3_MOE: Family = Family { head_dim: Missing::Derived, layers: Layers::Experts, ..QWEN3 };
const DEEPSEEK: Family = Family { layers: Layers::LatentAttention, ..LLAMA };
const UNGATED: Family = Family { mlp_matrices: 2, ..LLAMA };

pub const FAMILIES: &[Family] = &[
    LLAMA,
    Family { model_type: "cohere", tied_embeddings: true, ..LLAMA },
    Family { model_type: "deepseek_v2", ..DEEPSEEK },
    Family { model_type: "deepseek_v3", ..DEEPSEEK },
    Family { model_type: "gemma", tied_embeddings: true, head_dim: Missing::Is(256), ..GROUPED },
    Family { model_type: "glm", head_dim: Missing::Is(128), ..GROUPED },
    Family { model_type: "glm4", head_dim: Missing::Is(128), ..GROUPED },
    Family { model_type: "glm4_moe", layers: Layers::Experts, ..GROUPED },
    Family { model_type: "gpt_neox", ..UNGATED },
    Family { model_type: "granite", ..LLAMA },
    Family { model_type: "granitemoe", layers: Layers::Experts, ..LLAMA },
    Family { model_type: "internlm2", ..LLAMA },
    Family { model_type: "kimi_k2", ..DEEPSEEK },
    Family { model_type: "mimo", ..QWEN2 },
    Family { model_type: "minimax_m2", qk_norm: QkNorm::AcrossHeads, head_dim: Missing::Is(128), ..QWEN3_MOE },
    Family { model_type: "ministral3", head_dim: Missing::Is(128), ..MISTRAL },
    Family { model_type: "mistral", sliding_window: Some(4096), ..MISTRAL },
    Family { model_type: "mixtral", layers: Layers::Experts, ..MISTRAL },
    Family { model_type: "nemotron", kv_heads: Missing::Refused, ..UNGATED },
    Family { model_type: "olmo", ..LLAMA },
    Family { model_type: "olmo2", qk_norm: QkNorm::AcrossHeads, ..LLAMA },
    Family { model_type: "olmoe", qk_norm: QkNorm::AcrossHeads, layers: Layers::Experts, ..LLAMA },
    Family { model_type: "phi", ..UNGATED },
    Family { model_type: "phi3", ..LLAMA },
    Family { model_type: "phimoe", layers: Layers::Experts, ..MISTRAL },
    Family { model_type: "qwen2", ..QWEN2 },
    Family { model_type: "qwen2_5_vl", ..QWEN2 },
    Family { model_type: "qwen2_moe", layers: Layers::Experts, ..QWEN2 },
    Family { model_type: "qwen2_vl", ..QWEN2 },
    Family { model_type: "qwen3", ..QWEN3 },
    Family { model_type: "qwen3_moe", ..QWEN3_MOE },
    Family { model_type: "qwen3_vl", ..QWEN3 },
    Family { model_type: "qwen3_vl_moe", ..QWEN3_MOE },
    Family { model_type: "seed_oss", head_dim: Missing::Is(128), ..GROUPED },
    Family { model_type: "smollm3", tied_embeddings: true, ..GROUPED },
    Family { model_type: "stablelm", ..GROUPED },
    Family { model_type: "starcoder2", tied_embeddings: true, kv_heads: Missing::Refused, ..UNGATED },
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
