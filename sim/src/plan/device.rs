//! A GPU as its datasheet describes it. Clocks, power limits and caches are left out: the kernels' efficiencies
//! stand for them.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::bounded::Name;
use super::{format_1, named};
use crate::{Bandwidth, Error, Fingerprint, Result, Span};

/// A catalog name such as `h100-sxm`, or a mapping of datasheet numbers.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Gpu {
    Named(String),
    Datasheet(Box<Datasheet>),
}

/// By hand, because an untagged enum would hide which field of a mapping is wrong.
impl<'de> Deserialize<'de> for Gpu {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct NameOrNumbers;

        impl<'de> de::Visitor<'de> for NameOrNumbers {
            type Value = Gpu;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a GPU's name, such as h100-sxm, or a mapping of datasheet numbers")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<Gpu, E> {
                Ok(Gpu::Named(name.to_owned()))
            }

            /// `gpu: 4090`.
            fn visit_u64<E: de::Error>(self, name: u64) -> Result<Gpu, E> {
                Ok(Gpu::Named(name.to_string()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Gpu, A::Error> {
                Deserialize::deserialize(de::value::MapAccessDeserializer::new(map)).map(Gpu::Datasheet)
            }
        }

        deserializer.deserialize_any(NameOrNumbers)
    }
}

/// One GPU's datasheet. TFLOPS are dense (without sparsity), and link speeds are for one direction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Datasheet {
    /// The GPU's name in reports.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The memory that a program sees, in GiB: vLLM's "total GPU memory", a little under the marketed size.
    pub memory_gib: f64,
    /// The bandwidth of the GPU's memory, as in 3350GB/s.
    pub memory_bandwidth: Bandwidth,
    /// The peak BF16 rate, in TFLOPS.
    pub bf16_tflops: f64,
    /// The peak FP8 rate, in TFLOPS. Leave it out if the GPU has no FP8 tensor cores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fp8_tflops: Option<f64>,
    /// The peak FP4 rate, in TFLOPS. Leave it out if the GPU has no FP4 tensor cores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fp4_tflops: Option<f64>,
    /// The link to the host: 32GB/s for PCIe 4.0 x16, 64GB/s for 5.0.
    pub pcie: Bandwidth,
    /// The total speed of one GPU's NVLink or Infinity Fabric links. Without it, GPUs communicate over PCIe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_link: Option<Bandwidth>,
    #[serde(default)]
    pub topology: Topology,
    /// The GPUs in one machine.
    #[serde(default = "usual_node")]
    pub gpus_per_node: u32,
    /// The GPUs that `gpu_link` joins, where that is not one machine: 72 in an NVL72 rack, 2 or 4 with bridges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvlink_domain: Option<u32>,
    /// Each GPU's own link to other nodes: 50GB/s for a 400 Gb/s adapter. Without it, a replica must fit in one node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<Bandwidth>,
    /// The GPU's software platform.
    #[serde(default)]
    pub platform: Platform,
    /// The generation whose kernel timings apply: ampere, ada, hopper, blackwell, rtx-blackwell, geforce, cdna, or one
    /// from your catalog. By default it is inferred from the other numbers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<String>,
    /// Further capabilities, for the providers of your own catalog to require.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub capabilities: BTreeSet<String>,
}

fn usual_node() -> u32 {
    8
}

/// How `gpu_link` joins the GPUs of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Topology {
    /// Any two GPUs can use the full `gpu_link` speed.
    #[default]
    Switch,
    /// Each pair has an equal share, so a group smaller than the node leaves links idle.
    Mesh,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Platform {
    #[default]
    Cuda,
    Rocm,
}

/// The GPU generations that matter where vLLM's choice of kernel changes how a cache is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Generation {
    /// Ampere, Ada and all that is not CUDA.
    Other,
    Hopper,
    Blackwell,
    WorkstationBlackwell,
}

const HBM_BYTES_PER_SECOND: f64 = 1.5e12;

impl Datasheet {
    /// The name of its entry among the catalog's generations. A GeForce card accumulates in FP32 at half the
    /// rate, and so has few flops for its bandwidth.
    pub(super) fn kernel_generation(&self) -> &str {
        const GEFORCE_FLOPS_PER_BYTE: f64 = 200.0;
        let has_gddr = self.memory_bandwidth.0 < HBM_BYTES_PER_SECOND || self.has("fp4");
        let is_geforce =
            has_gddr && self.has("fp8") && !self.has("gpu_link") && self.flops_per_byte() < GEFORCE_FLOPS_PER_BYTE;
        self.generation.as_deref().unwrap_or(match self.generation() {
            _ if self.has("rocm") => "cdna",
            _ if is_geforce => "geforce",
            Generation::Blackwell => "blackwell",
            Generation::WorkstationBlackwell => "rtx-blackwell",
            Generation::Hopper => "hopper",
            Generation::Other if self.has("fp8") => "ada",
            Generation::Other => "ampere",
        })
    }

    pub(super) fn flops_per_byte(&self) -> f64 {
        self.bf16_tflops * 1e12 / self.memory_bandwidth.0
    }

    /// Read from the numbers: FP4 came with Blackwell, whose workstation cards have no NVLink, and Hopper differs from
    /// Ada by its HBM.
    pub(super) fn generation(&self) -> Generation {
        match (self.has("cuda"), self.has("fp4"), self.has("gpu_link")) {
            (true, true, true) => Generation::Blackwell,
            (true, true, false) => Generation::WorkstationBlackwell,
            (true, false, _) if self.has("fp8") && self.memory_bandwidth.0 >= HBM_BYTES_PER_SECOND => {
                Generation::Hopper
            }
            _ => Generation::Other,
        }
    }

    /// Errors blame the field, as `gpu.<field>`. The ranges are far beyond any GPU, and catch a wrong unit.
    pub(super) fn validate(&self) -> Result<()> {
        let in_gb_s = |link: Bandwidth| link.0 / 1e9;
        let numbers = [
            ("memory_gib", Some(self.memory_gib), 1.0, 1e4, "GiB"),
            ("memory_bandwidth", Some(in_gb_s(self.memory_bandwidth)), 10.0, 1e6, "GB/s"),
            ("bf16_tflops", Some(self.bf16_tflops), 1.0, 1e6, "TFLOPS"),
            ("fp8_tflops", self.fp8_tflops, 1.0, 1e6, "TFLOPS"),
            ("fp4_tflops", self.fp4_tflops, 1.0, 1e6, "TFLOPS"),
            ("pcie", Some(in_gb_s(self.pcie)), 0.1, 1e6, "GB/s"),
            ("gpu_link", self.gpu_link.map(in_gb_s), 1.0, 1e6, "GB/s"),
            ("gpus_per_node", Some(f64::from(self.gpus_per_node)), 1.0, 1024.0, "GPUs"),
            ("nvlink_domain", self.nvlink_domain.map(f64::from), 2.0, 1024.0, "GPUs"),
            ("network", self.network.map(in_gb_s), 0.1, 1e6, "GB/s"),
        ];
        for (field, value, least, most, unit) in numbers {
            if let Some(value) = value.filter(|value| !(least..=most).contains(value)) {
                return Err(Error::new(format!("{value} {unit} is outside the range of {least} to {most} {unit}"))
                    .key(format!("gpu.{field}"))
                    .remedy("check the number and its unit against the datasheet"));
            }
        }
        if self.topology == Topology::Mesh && self.gpu_link.is_none() {
            return Err(Error::new("a mesh needs `gpu_link`")
                .key("gpu.topology")
                .remedy("add `gpu_link`, or remove `topology`"));
        }
        if self.nvlink_domain.is_some() && (self.gpu_link.is_none() || self.topology == Topology::Mesh) {
            return Err(Error::new("an NVLink domain needs `gpu_link` and a switch")
                .key("gpu.nvlink_domain")
                .remedy("set `gpu_link` and `topology: switch`, or remove `nvlink_domain`"));
        }
        let name = self.name.as_deref().map(Name::checked).transpose();
        name.map(drop).map_err(|problem| Error::new(problem).key("gpu.name").remedy("give a short name, or none"))
    }

    pub(super) fn memory_bytes(&self) -> u64 {
        (self.memory_gib * f64::from(1 << 30)) as u64
    }

    pub(super) fn has(&self, capability: &str) -> bool {
        match capability {
            "bf16" | "pcie" => true,
            "fp8" => self.fp8_tflops.is_some(),
            "fp4" => self.fp4_tflops.is_some(),
            "gpu_link" => self.gpu_link.is_some(),
            "cuda" => self.platform == Platform::Cuda,
            "rocm" => self.platform == Platform::Rocm,
            _ => self.capabilities.contains(capability),
        }
    }

    /// The GPUs that talk to each other without the network.
    pub(super) fn linked_gpus(&self) -> u32 {
        self.nvlink_domain.unwrap_or(0).max(self.gpus_per_node)
    }

    /// The datasheet for a group of `gpus`. A group that is larger than an NVLink bridge communicates over PCIe.
    pub(super) fn among(&self, gpus: u32) -> Self {
        let is_bridged = self.nvlink_domain.is_none_or(|domain| domain >= gpus.min(self.gpus_per_node));
        Self { gpu_link: self.gpu_link.filter(|_| is_bridged), ..self.clone() }
    }

    /// What each of a group of `gpus` can send over the direct links.
    pub(super) fn gpu_link_among(&self, gpus: u32) -> Option<f64> {
        let share = match self.topology {
            Topology::Switch => 1.0,
            Topology::Mesh => f64::from(gpus - 1) / f64::from(self.gpus_per_node.max(2) - 1),
        };
        self.gpu_link.map(|link| link.0 * share)
    }

    /// A digest of the numbers alone, so that a GPU is the same under any name and on any network.
    pub(super) fn fingerprint(&self) -> Fingerprint {
        let own = Self { name: None, network: None, generation: None, ..self.clone() };
        format_1::gpu_fingerprint(&own).unwrap_or_else(|| named::fingerprint(&own))
    }
}

/// The path between one GPU and host memory, which readback and KV offload share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HostLink {
    pub latency: Span,
    pub bandwidth: Bandwidth,
}

impl HostLink {
    pub fn copy_time(&self, bytes: u64) -> Span {
        self.latency + self.bandwidth.time_for(bytes)
    }
}
