//! Speculative decoding, as far as it changes the plan. How often drafts are accepted does not.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::named::is_default;

/// Where the drafts come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DraftMethod {
    Eagle,
    Eagle3,
    /// The checkpoint's own layer for multi-token prediction.
    Mtp,
    /// Matches in the request's earlier tokens.
    Ngram,
}

impl DraftMethod {
    pub fn has_drafter(self) -> bool {
        self != Self::Ngram
    }
}

impl std::fmt::Display for DraftMethod {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Speculation<'a> {
    pub method: DraftMethod,
    /// `num_speculative_tokens`.
    pub tokens: u32,
    /// An EAGLE checkpoint. Its sizes are read if it is a config.json or its folder, and are otherwise assumed.
    pub model: Option<&'a str>,
}

/// What a plan stores about speculative decoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drafting {
    pub method: DraftMethod,
    pub tokens: u32,
    /// Whether the drafter's sizes were copied from the target, because its own config.json was not given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_assumed: bool,
    /// vLLM turns its hybrid KV cache manager off for a drafter if the config names an attention chunk.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stores_all_as_full: bool,
}

impl Drafting {
    pub const MOST_TOKENS: u32 = 64;
}
