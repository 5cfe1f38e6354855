//! The fingerprints that calibrations, plans and catalogs of format 1 contain.
//!
//! Those files have a digest and not what it was made from, so the digest cannot be migrated. Whatever format 1 could
//! describe therefore keeps the digest that it had, and only what it could not is hashed by name.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Map, Value};

use super::positional;
use crate::Fingerprint;
use crate::plan::bounded::Name;
use crate::plan::device::Datasheet;
use crate::plan::model::{self, MixerKind};
use crate::plan::named;

#[derive(Serialize)]
struct Shape {
    layers: u32,
    hidden: u32,
    vocabulary: u32,
    tied_embeddings: bool,
    heads: u32,
    attention: Attention,
    intermediate: u32,
    mlp_matrices: u32,
    experts: Option<Experts>,
    attention_vectors: u32,
    mlp_vectors: u32,
}

#[derive(Clone, Copy, Serialize)]
enum Attention {
    Grouped { kv_heads: u32, head_dim: u32 },
    Latent { query_rank: u32, kv_rank: u32, nope_dim: u32, rope_dim: u32, value_dim: u32 },
}

#[derive(Serialize)]
struct Experts {
    count: u32,
    active: u32,
    intermediate: u32,
    shared_intermediate: u32,
    in_layer: Vec<bool>,
}

impl Shape {
    /// The nearest that format 1 comes, which is the same model only if `expand` gives it back.
    fn nearest(shape: &model::Shape) -> Option<Self> {
        let first = shape.layers.first()?;
        let (mixer, part) = (first.mixers.first()?, first.feed_forward?);
        let (heads, attention) = match mixer.kind {
            MixerKind::Attention(model::Attention { heads, kv_heads, head_dim, .. }) => {
                (heads, Attention::Grouped { kv_heads, head_dim })
            }
            MixerKind::Latent(model::Latent { heads, query_rank, kv_rank, nope_dim, rope_dim, value_dim, .. }) => {
                (heads, Attention::Latent { query_rank, kv_rank, nope_dim, rope_dim, value_dim })
            }
            _ => return None,
        };
        let experts = shape.feed_forwards().find_map(|part| part.experts).map(|own| Experts {
            count: own.count,
            active: own.active,
            intermediate: own.intermediate,
            shared_intermediate: own.shared_intermediate,
            in_layer: shape
                .layers
                .iter()
                .map(|layer| layer.feed_forward.is_some_and(|part| part.experts.is_some()))
                .collect(),
        });
        Some(Self {
            layers: shape.layers.len() as u32,
            hidden: shape.hidden,
            vocabulary: shape.vocabulary,
            tied_embeddings: shape.tied_embeddings,
            heads,
            attention,
            intermediate: shape.feed_forwards().map(|part| part.intermediate).max()?,
            mlp_matrices: part.matrices,
            experts,
            attention_vectors: mixer.vectors,
            mlp_vectors: part.vectors,
        })
    }

    fn expand(&self) -> model::Shape {
        let Self { hidden, vocabulary, tied_embeddings, heads, .. } = *self;
        let kind = match self.attention {
            Attention::Grouped { kv_heads, head_dim } => MixerKind::Attention(model::Attention {
                heads,
                kv_heads,
                head_dim,
                value_dim: head_dim,
                ..Default::default()
            }),
            Attention::Latent { query_rank, kv_rank, nope_dim, rope_dim, value_dim } => {
                MixerKind::Latent(model::Latent {
                    heads,
                    query_rank,
                    kv_rank,
                    nope_dim,
                    rope_dim,
                    value_dim,
                    ..Default::default()
                })
            }
        };
        let layer = |number: usize| {
            let experts = self.experts.as_ref().filter(|experts| experts.in_layer[number]).map(|own| {
                let Experts { count, active, intermediate, shared_intermediate, .. } = *own;
                model::Experts { count, active, intermediate, shared_intermediate, latent: 0 }
            });
            let intermediate = if experts.is_some() { 0 } else { self.intermediate };
            let part =
                model::FeedForward { matrices: self.mlp_matrices, intermediate, experts, vectors: self.mlp_vectors };
            model::Layer {
                mixers: vec![model::Mixer { kind, vectors: self.attention_vectors }],
                feed_forward: Some(part),
            }
        };
        let layers = (0..self.layers as usize).map(layer).collect();
        model::Shape { hidden, vocabulary, tied_embeddings, layers, ..Default::default() }
    }
}

/// Whether it has the same full attention in every layer, and at most one kind of MLP and one of experts.
pub fn describes(shape: &model::Shape) -> bool {
    model_fingerprint(shape).is_some()
}

/// None for a model that format 1 could not describe.
pub fn model_fingerprint(shape: &model::Shape) -> Option<Fingerprint> {
    Shape::nearest(shape).filter(|first| first.expand() == *shape).map(|first| Fingerprint::of(positional(&first)))
}

/// None for a datasheet that sets a field which format 1 lacked. The GPU's name does not count.
pub fn gpu_fingerprint(datasheet: &Datasheet) -> Option<Fingerprint> {
    const FIELDS: [&str; 11] = [
        "memory_gib",
        "memory_bandwidth",
        "bf16_tflops",
        "fp8_tflops",
        "fp4_tflops",
        "pcie",
        "gpu_link",
        "topology",
        "gpus_per_node",
        "platform",
        "capabilities",
    ];
    let Value::Object(mut fields) = named::tree(datasheet) else { return None };
    fields.retain(|key, value| key != "name" && !named::is_blank(value));
    let ordered: Map<String, Value> = FIELDS.into_iter().filter_map(|key| fields.remove_entry(key)).collect();
    fields.is_empty().then(|| Fingerprint::of(Value::Object(ordered).to_string()))
}

/// None for a form of `cost` that format 1 lacked.
pub fn contract_fingerprint(
    name: &Name,
    (inputs, outputs): (&[Name], &[Name]),
    attributes: &BTreeSet<Name>,
    cost: &Value,
) -> Option<Fingerprint> {
    let form = ["roofline", "streaming", "collective", "per_sequence"].iter().position(|form| cost == form)?;
    Some(Fingerprint::of(positional(&(name, inputs, outputs, attributes, form))))
}
