//! The entries of a catalog file, as they are written.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::generations::{GenerationEntry, OverheadsEntry};
use crate::plan::bounded::Name;
use crate::plan::device::Datasheet;
use crate::plan::model::FamilyEntry;
use crate::plan::precision::{Element, QuantizationFormat};
use crate::plan::{format_1, named};
use crate::{Bytes, Span};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entries {
    pub format: u32,
    #[serde(default)]
    pub devices: Vec<Device>,
    #[serde(default)]
    pub families: Vec<FamilyEntry>,
    #[serde(default)]
    pub models: Vec<Model>,
    #[serde(default)]
    pub operations: Vec<Contract>,
    #[serde(default)]
    pub providers: Vec<Provider>,
    #[serde(default)]
    pub engines: Vec<EngineProvider>,
    #[serde(default)]
    pub materializers: Vec<Materializer>,
    #[serde(default)]
    pub generations: Vec<GenerationEntry>,
    #[serde(default)]
    pub overheads: Vec<OverheadsEntry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    pub name: Name,
    #[serde(default)]
    pub aliases: BTreeSet<Name>,
    pub datasheet: Datasheet,
    /// The datasheet before it was corrected. Calibrations identify the GPU by these numbers, so they still apply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_datasheet: Option<Datasheet>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    pub name: Name,
    #[serde(default)]
    pub aliases: BTreeSet<Name>,
    /// The keys of its config.json.
    pub config: serde_json::Value,
}

/// `major.minor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Name", into = "String")]
pub struct Version(u16, u16);

impl Version {
    pub fn satisfies(self, needed: Self) -> bool {
        self.0 == needed.0 && self.1 >= needed.1
    }
}

impl TryFrom<Name> for Version {
    type Error = String;

    fn try_from(text: Name) -> Result<Self, String> {
        let parts = text.split_once('.').and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
        parts.map(|(major, minor)| Self(major, minor)).ok_or_else(|| format!("`{text}` is not a version such as 1.0"))
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// What every provider of an operation must do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contract {
    pub name: Name,
    pub version: Version,
    pub inputs: Vec<Name>,
    pub outputs: Vec<Name>,
    #[serde(default)]
    pub attributes: BTreeSet<Name>,
    pub cost: CostForm,
    /// Capabilities that all its providers must declare.
    #[serde(default)]
    pub requires: BTreeSet<Name>,
    /// Whether equal inputs must give equal bits.
    #[serde(default)]
    pub deterministic: bool,
    /// The plain operation that this is a special form of. Its providers compete for that one's nodes.
    #[serde(default)]
    pub reference: Option<Name>,
}

impl Contract {
    /// What a reference must have in common with it.
    pub fn signature(&self) -> impl PartialEq {
        (&self.inputs, &self.outputs, &self.attributes, self.cost)
    }

    /// The first 12 digits of the SHA-256 of its name and signature. A provider quotes it, so that a changed
    /// contract cannot keep its old providers unnoticed.
    pub fn fingerprint(&self) -> String {
        let Self { name, inputs, outputs, attributes, cost, .. } = self;
        let fields =
            json!({"name": name, "inputs": inputs, "outputs": outputs, "attributes": attributes, "cost": cost});
        let first = format_1::contract_fingerprint(name, (inputs, outputs), attributes, &fields["cost"]);
        first.unwrap_or_else(|| named::fingerprint(&fields)).to_string()[..12].to_owned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CostForm {
    Roofline,
    Streaming,
    Collective,
    PerSequence,
}

/// A kernel, or a family of kernels that perform alike.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    pub name: Name,
    pub version: Version,
    pub operation: Name,
    pub operation_version: Version,
    pub operation_fingerprint: Name,
    /// Of the providers that can run, the highest is chosen, and among equals the first by name.
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub capabilities: BTreeSet<Name>,
    #[serde(default)]
    pub weight_formats: BTreeSet<Element>,
    #[serde(default)]
    pub quantization_formats: BTreeSet<QuantizationFormat>,
    /// The KV caches that an attention kernel or an indexer reads.
    #[serde(default)]
    pub cache_formats: BTreeSet<Element>,
    #[serde(default)]
    pub deterministic: bool,
    #[serde(default)]
    pub only: Option<Specialty>,
    /// Used if the GPU's generation has no fitted form for this provider.
    pub cost: Cost,
    /// The provider whose fitted form is used if this one has none.
    #[serde(default)]
    pub timed_as: Option<Name>,
}

/// The only nodes that a provider runs, among those whose formats it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Specialty {
    BlockScales,
    Latents,
}

/// Efficiencies are shares of a datasheet rate.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Cost {
    Roofline { memory_efficiency: f64, compute_efficiency: f64, math: Math },
    Streaming { memory_efficiency: f64 },
    Collective { link: Link, link_efficiency: f64, hop_latency: Span },
    PerSequence(Span),
}

/// The tensor cores that do the arithmetic, whatever the weights are stored in.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Math {
    Bf16,
    Fp8,
    Fp4,
    /// At twice the 16-bit rate.
    Int8,
}

impl Math {
    pub fn tflops(self, gpu: &Datasheet) -> Option<f64> {
        match self {
            Self::Bf16 => Some(gpu.bf16_tflops),
            Self::Fp8 => gpu.fp8_tflops,
            Self::Int8 => Some(2.0 * gpu.bf16_tflops),
            Self::Fp4 => gpu.fp4_tflops,
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Link {
    GpuLink,
    Pcie,
}

impl Cost {
    pub fn form(&self) -> CostForm {
        match self {
            Self::Roofline { .. } => CostForm::Roofline,
            Self::Streaming { .. } => CostForm::Streaming,
            Self::Collective { .. } => CostForm::Collective,
            Self::PerSequence(_) => CostForm::PerSequence,
        }
    }

    pub fn efficiencies(&self) -> Vec<f64> {
        match *self {
            Self::Roofline { memory_efficiency, compute_efficiency, .. } => vec![memory_efficiency, compute_efficiency],
            Self::Streaming { memory_efficiency } => vec![memory_efficiency],
            Self::Collective { link_efficiency, .. } => vec![link_efficiency],
            Self::PerSequence(_) => Vec::new(),
        }
    }

    /// The capability behind a rate that not every datasheet has.
    pub fn capability(&self) -> Option<&'static str> {
        match self {
            Self::Roofline { math: Math::Fp8, .. } => Some("fp8"),
            Self::Roofline { math: Math::Fp4, .. } => Some("fp4"),
            Self::Collective { link: Link::GpuLink, .. } => Some("gpu_link"),
            _ => None,
        }
    }
}

/// What the serving engine adds around the kernels.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EngineProvider {
    pub name: Name,
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub capabilities: BTreeSet<Name>,
    /// The version that a provider's own must satisfy.
    pub provider_version: Version,
    pub step_overhead: Span,
    pub layer_overhead: Span,
    pub request_delay: Span,
    pub prompt_token_delay: Span,
    pub copy_latency: Span,
    pub pcie_efficiency: f64,
    /// Of a transfer between nodes: the share of the network's rate that it gets, and the time of each hop.
    #[serde(default = "usual_network_efficiency")]
    pub network_efficiency: f64,
    #[serde(default = "usual_network_latency")]
    pub network_latency: Span,
    pub reserved_memory: Bytes,
    /// The first that applies is taken. The last must apply to every GPU.
    pub batch_defaults: Vec<BatchDefaults>,
}

/// This and the default latency are estimates for NCCL over RDMA.
fn usual_network_efficiency() -> f64 {
    0.8
}

fn usual_network_latency() -> Span {
    Span(20_000)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BatchDefaults {
    #[serde(default)]
    pub min_memory: Bytes,
    /// GPUs with any of these in their name are passed over.
    #[serde(default)]
    pub except: BTreeSet<Name>,
    pub max_num_batched_tokens: u32,
    pub max_num_seqs: u32,
}

/// A way to get weights in one format from a checkpoint in another.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Materializer {
    pub name: Name,
    pub from: QuantizationFormat,
    pub to: QuantizationFormat,
    /// The weights that share a scale. Unset, a scale covers a row or more.
    #[serde(default)]
    pub group_size: u32,
}
