//! The fitted timing constants as catalog entries, and how a GPU's constants are looked up.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Catalog;
use super::entries::{Cost, Link, Provider};
use crate::plan::accuracy::{ErrorBars, MeasuredClass};
use crate::plan::bounded::Name;
use crate::plan::device::Datasheet;
use crate::plan::fitted::{Fitted, FittedKernel, Form, Overheads, Pace};
use crate::plan::graph::Operation;
use crate::{Error, Result};

/// The built-in engine, and the name of the overheads that it has when it stands for SGLang.
pub(in crate::plan) const VLLM: &str = "vllm";
pub(in crate::plan) const SGLANG: &str = "sglang";

/// A GPU with fewer flops than this for each byte of bandwidth, such as the H20, has had its tensor cores cut, and does
/// not reach its power limit.
const UNTHROTTLED_FLOPS_PER_BYTE: f64 = 100.0;

/// GPUs that run the same kernels.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GenerationEntry {
    pub name: Name,
    /// The generation from which it inherits any kernels and `pace` that it lacks.
    #[serde(default)]
    pub like: Option<Name>,
    #[serde(default)]
    pub pace: Option<Pace>,
    /// By provider.
    #[serde(default)]
    pub kernels: BTreeMap<Name, Form>,
    #[serde(default)]
    pub measured: Vec<MeasuredClass>,
    /// Unset, the largest of any generation.
    #[serde(default)]
    pub unmeasured: Option<ErrorBars>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OverheadsEntry {
    pub engine: Name,
    pub times: Overheads,
}

/// A generation, followed by those that it inherits from.
pub(super) struct Lineage<'a>(Vec<&'a GenerationEntry>);

impl<'a> Lineage<'a> {
    pub fn of(all: &'a [GenerationEntry], name: &str) -> Result<Self, String> {
        let (mut line, mut next) = (Vec::new(), Some(name));
        while let Some(name) = next {
            let entry = all.iter().find(|entry| entry.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let known: Vec<&str> = all.iter().map(|entry| &*entry.name).collect();
                format!("there is no generation `{name}`; the generations are {}", known.join(", "))
            })?;
            if line.len() == all.len() {
                return Err("its `like` leads in a circle; end it at a built-in generation".into());
            }
            line.push(entry);
            next = entry.like.as_deref();
        }
        Ok(Self(line))
    }

    pub fn pace(&self) -> Option<Pace> {
        self.0.iter().find_map(|entry| entry.pace)
    }

    /// None if the provider's roofline applies: without measurements, and for a transfer between nodes.
    pub fn kernel(&self, provider: &Provider, operation: Operation, gpu: &Datasheet) -> Option<FittedKernel> {
        let form = |name: &Name| self.0.iter().find_map(|entry| Some((name.clone(), *entry.kernels.get(name)?)));
        let (name, form) = form(&provider.name).or_else(|| form(provider.timed_as.as_ref()?))?;
        let (bytes, tflops) = match (provider.cost, operation.peers()) {
            (_, Some(peers)) if peers.further_nodes > 0 => return None,
            (Cost::Collective { link: Link::GpuLink, .. }, Some(peers)) => {
                (gpu.gpu_link_among(peers.gpus.max(2))?, gpu.bf16_tflops)
            }
            (Cost::Collective { .. }, _) => (gpu.pcie.0, gpu.bf16_tflops),
            (Cost::Roofline { math, .. }, _) => (gpu.memory_bandwidth.0, math.tflops(gpu)?),
            _ => (gpu.memory_bandwidth.0, gpu.bf16_tflops),
        };
        Some(FittedKernel { name, form, bytes, flops: tflops * 1e12 })
    }
}

impl Catalog {
    /// None for an engine without fitted overheads, which is timed by rooflines and its own overheads.
    pub(super) fn fitted(
        &self,
        engine: &str,
        gpu: &Datasheet,
        has_drafter: bool,
    ) -> Result<Option<(Fitted, Lineage<'_>)>> {
        let (all, key) = (&self.0.generations, "gpu.generation");
        let lineage = Lineage::of(all, gpu.kernel_generation()).map_err(|problem| {
            Error::new(problem).key(key).remedy("name one of those generations, or remove this setting")
        })?;
        let Some(entry) = self.0.overheads.iter().find(|entry| &*entry.engine == engine) else {
            return match gpu.generation {
                None => Ok(None),
                Some(_) => Err(Error::new(format!(
                    "this setting has no effect, since the engine `{engine}` has no `overheads`"
                ))
                .key(key)
                .remedy("add `overheads` to the catalog, or remove this setting")),
            };
        };
        let (own, mut pace) = (lineage.0[0], lineage.pace().expect("a valid catalog gives every generation a pace"));
        let is_cut = gpu.flops_per_byte() < UNTHROTTLED_FLOPS_PER_BYTE;
        if is_cut {
            pace.arithmetic = pace.arithmetic.max(1.0);
        }
        // A generation that is inferred from an unknown GPU's numbers is a guess: the GPU may be of a newer one.
        let rates = |own: &Datasheet| (own.memory_bandwidth, own.bf16_tflops);
        let mut built_in = Self::builtin().0.devices.iter();
        let is_known = gpu.generation.is_some() || built_in.any(|own| rates(&own.datasheet) == rates(gpu));
        let largest = || {
            all.iter().chain(&Self::builtin().0.generations).filter_map(|entry| entry.unmeasured).reduce(ErrorBars::max)
        };
        let unmeasured = own.unmeasured.or_else(largest).expect("the built-in generations have errors");
        // An estimated error is never smaller than a measured one: in TPOT under any engine, and in TTFT under this
        // engine.
        let widened = |errors: ErrorBars, class: &MeasuredClass| match (class.speculation, &*class.engine == engine) {
            (true, _) if !has_drafter => errors,
            (_, true) => errors.max(class.errors),
            (_, false) => ErrorBars { tpot: errors.tpot.max(class.errors.tpot), ..errors },
        };
        let fitted = Fitted {
            generation: own.name.clone(),
            pace,
            overheads: entry.times,
            measured: if is_known && !is_cut { own.measured.clone() } else { Vec::new() },
            unmeasured: all.iter().flat_map(|entry| &entry.measured).fold(unmeasured, widened),
        };
        Ok(Some((fitted, lineage)))
    }
}
