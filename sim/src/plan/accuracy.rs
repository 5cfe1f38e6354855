//! How far a plan's timing can be trusted: its class, and the errors that measured runs of that class showed.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Plan;
use super::bounded::Name;
use super::catalog::SGLANG;
use super::forward::GROUPED_OUTPUT;
use super::graph::Operation;

/// The errors of plain roofline timing on the same measured runs: the larger of those for dense and for MoE models.
const ROOFLINES: ErrorBars = ErrorBars { tpot: 0.31, ttft: 1.6 };

/// In nine of ten benchmarks, the real mean was within this share of the simulated one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ErrorBars {
    pub tpot: f64,
    pub ttft: f64,
}

impl ErrorBars {
    pub fn max(self, other: Self) -> Self {
        Self { tpot: self.tpot.max(other.tpot), ttft: self.ttft.max(other.ttft) }
    }

    pub fn check(&self) -> Result<(), String> {
        let is_share = |error: f64| (0.001..=10.0).contains(&error);
        if is_share(self.tpot) && is_share(self.ttft) {
            Ok(())
        } else {
            Err("`tpot` and `ttft` errors must be from 0.001 to 10".into())
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layers {
    Dense,
    Experts,
}

/// A class of deployments for which whole runs were measured on one GPU generation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MeasuredClass {
    pub layers: Layers,
    pub weight_bits: u32,
    pub engine: Name,
    pub speculation: bool,
    pub errors: ErrorBars,
}

/// Deployments whose timing errors are similar.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Class {
    pub layers: Layers,
    /// The bits per weight in the largest matrices.
    pub weight_bits: u32,
    /// None if the plan is timed by rooflines.
    pub generation: Option<String>,
    pub engine: String,
    pub speculation: bool,
}

/// `8-bit mixtures of experts on hopper under vllm`.
impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layers = if self.layers == Layers::Dense { "dense models" } else { "mixtures of experts" };
        write!(f, "{}-bit {layers}", self.weight_bits)?;
        self.generation.iter().try_for_each(|generation| write!(f, " on {generation} GPUs"))?;
        write!(f, " under {}{}", self.engine, if self.speculation { " with speculation" } else { "" })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Accuracy {
    pub class: Class,
    /// None if no run of this class was measured.
    pub measured: Option<ErrorBars>,
    /// The plan's features that no measured run had.
    pub untested: Vec<&'static str>,
    /// The errors to expect without `measured`, or with anything `untested`.
    pub estimated: ErrorBars,
}

impl Plan {
    /// Before any calibration.
    pub fn accuracy(&self) -> Accuracy {
        let (plan, fitted) = (&self.0, self.0.fitted.as_ref());
        let products = plan.graph.resolved().filter(|(node, _)| node.operation.is_product());
        let in_layers = products.filter(|(node, _)| node.is_of_a_stack()).map(|(_, inputs)| inputs[1]);
        let class = Class {
            layers: if self.has_experts() { Layers::Experts } else { Layers::Dense },
            weight_bits: in_layers.max_by_key(|weights| weights.elements()).map_or(16, |own| own.element.bits() as u32),
            generation: fitted.map(|fitted| fitted.generation.to_string()),
            engine: if plan.sglang.is_some() { SGLANG } else { &plan.engine.name }.into(),
            speculation: plan.drafting.is_some(),
        };
        let is_own = |own: &&MeasuredClass| {
            (own.layers, own.weight_bits, &*own.engine, own.speculation)
                == (class.layers, class.weight_bits, &class.engine, class.speculation)
        };
        let measured = fitted.and_then(|fitted| fitted.measured.iter().find(is_own)).map(|own| own.errors);
        let estimated = fitted.map_or(ROOFLINES, |fitted| fitted.unmeasured);
        Accuracy { class, measured, untested: self.untested(), estimated: estimated.max(measured.unwrap_or(estimated)) }
    }

    fn untested(&self) -> Vec<&'static str> {
        let nodes = || self.0.graph.nodes.iter().zip(&self.0.kernels);
        let picks = |(node, _): (&super::graph::Node, _)| {
            matches!(node.operation, Operation::Index { .. }) || node.label() == GROUPED_OUTPUT
        };
        let mut products = nodes().filter(|(node, _)| node.operation.is_product());
        let borrows = products.any(|(_, own)| own.fitted.as_ref().is_none_or(|fitted| fitted.name != own.provider));
        let features = [
            ("a pipeline", self.parallelism().pipeline > 1),
            ("several nodes", self.nodes() > 1),
            ("transfers over PCIe", nodes().any(|(_, own)| own.provider.starts_with("pcie-"))),
            ("indexed or compressed attention", nodes().any(picks)),
            ("states other than a gated delta net's", self.has_states() && !self.has_gated_delta()),
            ("matrix kernels that were not timed", borrows && self.0.fitted.is_some()),
        ];
        features.into_iter().filter_map(|(name, has)| has.then_some(name)).collect()
    }
}
