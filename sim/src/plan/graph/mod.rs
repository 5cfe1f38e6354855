//! One forward step on one GPU, as operations joined by typed values.
//!
//! Identical layers appear once, with a repeat count, and their weights and caches carry that count as a leading
//! extent. In a pipeline it is one GPU of each stage, cut where a stage ends. Memory, readback and step time are all
//! folded from this graph.

mod rules;
mod stages;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::bounded::{self, Name};
use super::named::is_default;
use super::precision::{Element, Encoding};
use super::readback::Usage;
use super::retention::{Keeps, Retention};
use crate::Reach;
pub use stages::{Cut, Part};

/// Begins the names of all that belongs to a stack of layers.
pub const STACK: &str = "stack";
/// Begins the names of all that belongs to the drafter.
pub const DRAFT: &str = "draft.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    Known(u32),
    Tokens,
    Sequences,
    Blocks,
    BlockSize,
    /// Log probabilities returned for each sequence.
    Logprobs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    ReadWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    /// Weights.
    Constant(Encoding),
    /// Activations, gone when the step ends.
    Invocation,
    /// A KV cache of every token, in the pool's usual blocks.
    Retained,
    /// Any other cache or state.
    Kept(Retention),
    /// What the host reads back.
    Output(Usage),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Value {
    pub name: Name,
    pub element: Element,
    #[serde(deserialize_with = "bounded::shape")]
    pub shape: Vec<Extent>,
    pub access: Access,
    pub lifetime: Lifetime,
    /// For a retained result: the value whose memory it takes over.
    pub succeeds: Option<Name>,
}

impl Value {
    /// The product of the known extents: the elements for one token, or one sequence, where those are symbolic.
    pub fn elements(&self) -> u64 {
        self.shape.iter().fold(1, |product: u64, extent| match extent {
            Extent::Known(size) => product.saturating_mul(u64::from(*size)),
            _ => product,
        })
    }

    /// The size of `elements`, with any quantization scales.
    pub fn bytes(&self) -> u64 {
        let elements = self.elements();
        (elements * self.element.bits() + self.encoding().map_or(0, |stored| stored.scale_bits(elements))).div_ceil(8)
    }

    /// Only constants have one.
    pub fn encoding(&self) -> Option<Encoding> {
        match self.lifetime {
            Lifetime::Constant(encoding) => Some(encoding),
            _ => None,
        }
    }

    /// Only caches have one.
    pub fn retention(&self) -> Option<Retention> {
        match self.lifetime {
            Lifetime::Retained => Some(Retention::default()),
            Lifetime::Kept(retention) => Some(retention),
            _ => None,
        }
    }

    /// For a constant or a cache: the layers that it serves.
    pub fn layers(&self) -> u32 {
        if let Some(Extent::Known(layers)) = self.shape.first() { *layers } else { 1 }
    }

    pub fn grows_with(&self, extent: Extent) -> bool {
        self.shape.contains(&extent)
    }
}

/// The GPUs that take part in a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peers {
    pub gpus: u32,
    /// The number of machines that the GPUs are on, minus one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub further_nodes: u32,
}

/// What a node computes, with its attributes. Each has a contract of the same name in the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Operation {
    Embedding,
    /// A norm with the residual add, rotary embedding and activation function around it.
    Norm,
    Linear,
    /// The widths are the multiply-adds of one head for one (query, key) pair.
    Attention {
        heads: u32,
        prefill_width: u32,
        decode_width: u32,
    },
    /// Scores every key of a cache for each query, to pick those that attention then sees.
    Index {
        heads: u32,
        width: u32,
    },
    /// A few taps along the tokens of each channel.
    Convolution,
    /// Reads and writes a state for each sequence, and updates `values` of it for each token.
    Recurrence {
        values: u32,
    },
    Experts {
        experts: u32,
        active: u32,
    },
    AllReduce(Peers),
    /// Gathers the tokens of all data-parallel ranks before a layer of experts, and scatters the sums after it.
    Exchange(Peers),
    /// To the next stage of a pipeline. Each GPU sends a slice, and those that receive them gather the whole.
    Send(Peers),
    Sample,
    Logprobs,
}

impl Operation {
    pub fn contract(self) -> &'static str {
        match self {
            Self::Embedding => "embedding",
            Self::Norm => "norm",
            Self::Linear => "linear",
            Self::Attention { .. } => "attention",
            Self::Index { .. } => "index",
            Self::Convolution => "convolution",
            Self::Recurrence { .. } => "recurrence",
            Self::Experts { .. } => "experts",
            Self::AllReduce(_) => "all_reduce",
            Self::Exchange(_) => "exchange",
            Self::Send(_) => "send",
            Self::Sample => "sample",
            Self::Logprobs => "logprobs",
        }
    }

    /// Whether it multiplies by weights.
    pub fn is_product(self) -> bool {
        matches!(self, Self::Linear | Self::Experts { .. })
    }

    /// Whether it reads a cache of tokens.
    pub fn attends(self) -> bool {
        matches!(self, Self::Attention { .. } | Self::Index { .. })
    }

    /// The GPUs that take part. None unless the operation is a transfer between GPUs.
    pub fn peers(self) -> Option<Peers> {
        match self {
            Self::AllReduce(peers) | Self::Exchange(peers) | Self::Send(peers) => Some(peers),
            _ => None,
        }
    }

    /// How many values it takes and gives.
    pub fn arity(self) -> (usize, usize) {
        match self {
            Self::Embedding | Self::Norm | Self::Linear | Self::Convolution => (2, 1),
            Self::Attention { .. } | Self::Index { .. } | Self::Recurrence { .. } => (2, 2),
            Self::Experts { .. } => (3, 1),
            Self::AllReduce(_) | Self::Exchange(_) | Self::Send(_) | Self::Sample => (1, 1),
            Self::Logprobs => (2, 3),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub name: Name,
    pub operation: Operation,
    /// The layers that run it.
    pub repeats: u32,
    /// For attention whose queries see only part of the context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reach: Option<Reach>,
    /// Activations first, then any weights or cache.
    #[serde(deserialize_with = "bounded::list")]
    pub inputs: Vec<Name>,
    #[serde(deserialize_with = "bounded::list")]
    pub outputs: Vec<Value>,
}

impl Node {
    pub fn is_of_the_drafter(&self) -> bool {
        self.name.starts_with(DRAFT)
    }

    pub fn is_of_a_stack(&self) -> bool {
        self.name.starts_with(STACK)
    }

    /// Whether it is attention whose keys and values are one vector, which is then narrower than a pair's arithmetic.
    pub fn reads_latents(&self, inputs: &[&Value]) -> bool {
        let Operation::Attention { decode_width, .. } = self.operation else { return false };
        matches!(inputs[1].shape.last(), Some(Extent::Known(cached)) if *cached < decode_width)
    }

    /// Whether an indexer picks what each query sees of a cache that `keeps` more.
    pub fn picks_from(&self, keeps: Keeps) -> bool {
        self.reach.is_some() && matches!(keeps, Keeps::AllTokens | Keeps::Entries(_))
    }

    /// Its name without its stack of layers, under which reports add up the stacks.
    pub fn label(&self) -> &str {
        self.name.rsplit_once('.').map_or(&self.name, |(_, label)| label)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Graph {
    /// What exists before the step: token ids, weights and caches.
    #[serde(deserialize_with = "bounded::list")]
    pub inputs: Vec<Value>,
    #[serde(deserialize_with = "bounded::list")]
    pub nodes: Vec<Node>,
    /// The prefix of the one stack whose activations make the peak. Unset, those of all stacks add up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub busiest_stack: Option<Name>,
    /// Where each stage of a pipeline begins, but for the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "bounded::list")]
    pub cuts: Vec<Cut>,
}

impl Graph {
    fn values(&self) -> impl Iterator<Item = &Value> {
        self.inputs.iter().chain(self.nodes.iter().flat_map(|node| &node.outputs))
    }

    /// Each node with the values that it takes.
    pub fn resolved(&self) -> impl Iterator<Item = (&Node, Vec<&Value>)> {
        let values: BTreeMap<&Name, &Value> = self.values().map(|value| (&value.name, value)).collect();
        self.nodes.iter().map(move |node| (node, node.inputs.iter().map(|name| values[name]).collect()))
    }

    fn constants(&self) -> impl Iterator<Item = &Value> {
        self.inputs.iter().filter(|value| value.encoding().is_some())
    }

    pub fn parameters(&self) -> u64 {
        self.constants().map(Value::elements).sum()
    }

    pub fn weight_bytes(&self) -> u64 {
        self.constants().map(Value::bytes).sum()
    }

    /// In the order of the layers.
    pub fn caches(&self) -> impl Iterator<Item = (&Value, Retention)> {
        self.inputs.iter().filter_map(|value| Some((value, value.retention()?)))
    }

    /// The first that attention reads, and so not an indexer's or a state.
    pub fn attention_cache(&self) -> Option<&Value> {
        let mut nodes = self.resolved().filter(|(node, _)| matches!(node.operation, Operation::Attention { .. }));
        nodes.next().map(|(_, inputs)| inputs[1])
    }

    /// The KV bytes of a token that is still within every sliding window. States are not counted.
    pub fn kv_bytes_per_token(&self) -> u64 {
        self.all_stages().kv_bytes_per_token()
    }

    /// The most cache bytes that one sequence of `tokens` uses, before rounding to blocks.
    pub fn cache_bytes(&self, tokens: u32) -> u64 {
        let bytes = |value: &Value, keeps: Keeps| value.bytes().saturating_mul(keeps.rows(tokens).into());
        self.caches().map(|(value, retention)| bytes(value, retention.keeps)).fold(0, u64::saturating_add)
    }

    /// The parameters without the routed experts that a token does not use.
    pub fn active_parameters(&self) -> u64 {
        let idle = self.resolved().map(|(node, inputs)| match node.operation {
            Operation::Experts { experts, active } => {
                inputs[1].elements() / u64::from(experts) * u64::from(experts - active)
            }
            _ => 0,
        });
        idle.fold(self.parameters(), u64::saturating_sub)
    }

    /// The activations for each of `rows` that are held at once: those of a layer, and those around the layers.
    pub fn activation_bytes(&self, rows: Extent) -> u64 {
        let counts = |name: &str| {
            let is_busiest = |stack: &Name| name.starts_with(&**stack) || !name.starts_with(STACK);
            self.busiest_stack.as_ref().is_none_or(is_busiest) && !name.starts_with(DRAFT)
        };
        let held =
            |value: &&Value| value.lifetime == Lifetime::Invocation && value.grows_with(rows) && counts(&value.name);
        self.values().filter(held).map(Value::bytes).sum()
    }
}
