//! `engine.speculative_config`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use servesim_sim::plan::{DraftMethod, Speculation};

use super::flag_table::is_default;

/// Speculative decoding. Give either `synthetic_acceptance_length` or `synthetic_acceptance_rates`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SpeculativeConfig {
    /// Where the draft tokens come from.
    pub method: DraftMethod,
    /// The draft tokens per request and step.
    pub num_speculative_tokens: u32,
    /// An EAGLE checkpoint. The drafter's sizes are read from a config.json or its folder. A repository name is only
    /// copied into deploy commands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The mean tokens that a request gets from one step, from 1 to `num_speculative_tokens` + 1. vLLM logs it as "Mean
    /// acceptance length".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub synthetic_acceptance_length: Option<f64>,
    /// For each draft position, the chance that this token and all before it are accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub synthetic_acceptance_rates: Option<Vec<f64>>,
    /// Drop the last block of a prefix cache hit, instead of including the next token in each block's hash. Default
    /// false, but any KV connector turns it on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disable_lookahead_block_hashes: bool,
    /// The longest n-gram to match. It is only copied into deploy commands: the acceptance length decides the gain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_lookup_max: Option<u32>,
    /// The shortest n-gram to match. It is only copied into deploy commands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_lookup_min: Option<u32>,
}

impl SpeculativeConfig {
    pub fn has_drafter(&self) -> bool {
        self.method.has_drafter()
    }

    /// For each draft position, the chance that this token and all before it are accepted. As in vLLM, a length of 2.4
    /// gives the rates [1, 0.4, 0, …].
    pub fn acceptance_rates(&self) -> Vec<f64> {
        self.synthetic_acceptance_rates.clone().unwrap_or_else(|| {
            let drafts = self.synthetic_acceptance_length.unwrap_or(1.0) - 1.0;
            (0..self.num_speculative_tokens).map(|before| (drafts - f64::from(before)).clamp(0.0, 1.0)).collect()
        })
    }

    /// The mean tokens that a request gets from a step.
    pub fn acceptance_length(&self) -> f64 {
        self.synthetic_acceptance_length.unwrap_or_else(|| 1.0 + self.acceptance_rates().iter().sum::<f64>())
    }

    pub fn speculation(&self) -> Speculation<'_> {
        Speculation { method: self.method, tokens: self.num_speculative_tokens, model: self.model.as_deref() }
    }
}
