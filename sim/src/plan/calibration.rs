//! Corrections to a plan's timing, fitted to a measured run.

use std::ops::RangeInclusive;

use serde::{Deserialize, Deserializer, Serialize, de};

/// Multipliers on the times that a plan predicts: 1.2 means that the term takes 20% longer.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Calibration {
    /// The part of a step's time that does not depend on the batch.
    #[serde(deserialize_with = "multiplier")]
    pub fixed_overhead: f64,
    /// Sampling, logprobs and the other work on each sequence.
    #[serde(deserialize_with = "multiplier")]
    pub sequence_overhead: f64,
    #[serde(deserialize_with = "multiplier")]
    pub weight_reading: f64,
    /// Matrix arithmetic, and the elementwise work that also grows with the tokens.
    #[serde(deserialize_with = "multiplier")]
    pub gemm_compute: f64,
    #[serde(deserialize_with = "multiplier")]
    pub kv_reading: f64,
    #[serde(deserialize_with = "multiplier")]
    pub prefill_attention: f64,
    /// All-reduces between the GPUs of a replica.
    #[serde(deserialize_with = "multiplier")]
    pub communication: f64,
    /// The delay before a request reaches the scheduler.
    #[serde(deserialize_with = "multiplier")]
    pub front_end: f64,
    /// Reading the routed experts. How many a batch uses depends on its text. Roofline timing has no such term.
    #[serde(deserialize_with = "multiplier", skip_serializing_if = "is_one")]
    pub expert_reading: f64,
    /// The host's time to launch a step with a prefill. Rooflines have none.
    #[serde(deserialize_with = "multiplier", skip_serializing_if = "is_one")]
    pub launching: f64,
}

fn is_one(multiplier: &f64) -> bool {
    *multiplier == 1.0
}

impl Calibration {
    /// The fields, in the order of `to_array`.
    pub const NAMES: [&'static str; 10] = [
        "fixed_overhead",
        "sequence_overhead",
        "weight_reading",
        "gemm_compute",
        "kv_reading",
        "prefill_attention",
        "communication",
        "front_end",
        "expert_reading",
        "launching",
    ];
    /// The allowed range of a multiplier.
    pub const RANGE: RangeInclusive<f64> = 0.001..=1000.0;

    pub fn to_array(&self) -> [f64; 10] {
        [
            self.fixed_overhead,
            self.sequence_overhead,
            self.weight_reading,
            self.gemm_compute,
            self.kv_reading,
            self.prefill_attention,
            self.communication,
            self.front_end,
            self.expert_reading,
            self.launching,
        ]
    }

    /// Clamps to `RANGE`, so that whatever a fitter tries can be saved and read back.
    pub fn from_array(multipliers: [f64; 10]) -> Self {
        let [
            fixed_overhead,
            sequence_overhead,
            weight_reading,
            gemm_compute,
            kv_reading,
            prefill_attention,
            communication,
            front_end,
            expert_reading,
            launching,
        ] = multipliers.map(|value| value.clamp(*Self::RANGE.start(), *Self::RANGE.end()));
        Self {
            fixed_overhead,
            sequence_overhead,
            weight_reading,
            gemm_compute,
            kv_reading,
            prefill_attention,
            communication,
            front_end,
            expert_reading,
            launching,
        }
    }
}

impl Default for Calibration {
    fn default() -> Self {
        Self::from_array([1.0; 10])
    }
}

fn multiplier<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let (value, range) = (f64::deserialize(deserializer)?, Calibration::RANGE);
    if !range.contains(&value) {
        return Err(de::Error::custom(format!(
            "a multiplier must be from {} to {}, not {value}",
            range.start(),
            range.end()
        )));
    }
    Ok(value)
}
