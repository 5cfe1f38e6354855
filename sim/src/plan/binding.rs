//! The catalog's providers once they are bound to one GPU: plain rates in bytes, flops and seconds.
//!
//! A plan keeps these and not the catalog, so a saved plan means the same whatever the catalog later says.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::bounded::{self, Name};
use super::catalog::{Specialty, Version};
use super::device::HostLink;
use super::fitted::FittedKernel;
use super::graph::Operation;
use super::precision::{Element, QuantizationFormat};
use crate::{Bandwidth, Span};

/// The provider chosen for one node of the graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    pub provider: Name,
    pub speed: Speed,
    /// If present, this times the node instead of `speed`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fitted: Option<FittedKernel>,
    #[serde(deserialize_with = "bounded::list")]
    pub rejected: Vec<Rejection>,
}

/// Rates are per second, with the provider's efficiency applied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Speed {
    Roofline { bytes: f64, flops: f64 },
    Streaming { bytes: f64 },
    Collective { bytes: f64, hop_seconds: f64 },
    PerSequence { seconds: f64 },
}

impl Speed {
    /// Whether it is the form that `operation` is timed by, with usable numbers.
    pub fn suits(self, operation: Operation) -> bool {
        use Operation::*;
        match (self, operation) {
            (
                Self::Roofline { bytes, flops },
                Linear | Experts { .. } | Attention { .. } | Index { .. } | Recurrence { .. },
            ) => is_rate(bytes) && is_rate(flops),
            (Self::Streaming { bytes }, Embedding | Norm | Convolution | Logprobs) => is_rate(bytes),
            (Self::Collective { bytes, hop_seconds }, AllReduce(_) | Exchange(_) | Send(_)) => {
                is_rate(bytes) && is_delay(hop_seconds)
            }
            (Self::PerSequence { seconds }, Sample) => is_delay(seconds),
            _ => false,
        }
    }
}

fn is_rate(rate: f64) -> bool {
    rate.is_finite() && rate >= 1.0
}

fn is_delay(seconds: f64) -> bool {
    seconds.is_finite() && seconds >= 0.0
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rejection {
    pub provider: Name,
    #[serde(deserialize_with = "bounded::list")]
    pub reasons: Vec<Reason>,
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reasons: Vec<String> = self.reasons.iter().map(Reason::to_string).collect();
        write!(f, "{}: {}", self.provider, reasons.join("; "))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    OperationVersion {
        implements: Version,
        needed: Version,
    },
    ProviderVersion {
        is: Version,
        needed: Version,
    },
    MissingCapability(Name),
    WeightFormat(Element),
    QuantizationFormat(QuantizationFormat),
    Determinism,
    /// The provider could run, but the named one has a higher priority.
    OutrankedBy(Name),
    CacheFormat(Element),
    Only(Specialty),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OperationVersion { implements, needed } => {
                write!(f, "implements version {implements} of the operation, not {needed}")
            }
            Self::ProviderVersion { is, needed } => write!(f, "is version {is}, and the engine needs {needed}"),
            Self::MissingCapability(capability) => write!(f, "the GPU lacks {capability}"),
            Self::WeightFormat(element) => write!(f, "takes no {element} weights"),
            Self::QuantizationFormat(format) => write!(f, "does not read the {format} format"),
            Self::CacheFormat(element) => write!(f, "reads no {element} cache"),
            Self::Only(Specialty::BlockScales) => f.write_str("is only for weights with a scale for each block"),
            Self::Only(Specialty::Latents) => f.write_str("is only for latent attention"),
            Self::Determinism => f.write_str("is not deterministic"),
            Self::OutrankedBy(provider) => write!(f, "ranks below {provider}"),
        }
    }
}

/// The batch limits that vLLM's server takes when none are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EngineDefaults {
    pub max_num_batched_tokens: u32,
    pub max_num_seqs: u32,
}

/// The defaults on an H100.
impl Default for EngineDefaults {
    fn default() -> Self {
        Self { max_num_batched_tokens: 8192, max_num_seqs: 1024 }
    }
}

/// The engine provider chosen for a GPU. Times are in nanoseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Engine {
    pub name: Name,
    pub step_overhead: u64,
    pub layer_overhead: u64,
    pub request_delay: u64,
    pub prompt_token_delay: u64,
    pub copy_latency: u64,
    pub host_bytes_per_second: f64,
    pub reserved_bytes: u64,
    pub defaults: EngineDefaults,
}

impl Engine {
    pub fn host_link(&self) -> HostLink {
        HostLink { latency: Span(self.copy_latency), bandwidth: Bandwidth(self.host_bytes_per_second) }
    }

    pub fn is_sound(&self) -> bool {
        is_rate(self.host_bytes_per_second) && self.defaults.max_num_batched_tokens.min(self.defaults.max_num_seqs) > 0
    }
}
