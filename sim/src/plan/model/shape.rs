//! The sizes of a whole language model, before it is split over GPUs. A size of zero means that the part is absent.

use serde::Serialize;

use crate::plan::{Parallelism, format_1, named};
use crate::{Fingerprint, Reach};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Shape {
    pub hidden: u32,
    pub vocabulary: u32,
    pub tied_embeddings: bool,
    /// The rows of a table of learned positions.
    pub learned_positions: u32,
    /// The width of the embedding that each layer looks up for itself.
    pub per_layer_input: u32,
    /// Parallel residual streams, which every layer mixes.
    pub streams: u32,
    pub layers: Vec<Layer>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Layer {
    pub mixers: Vec<Mixer>,
    pub feed_forward: Option<FeedForward>,
}

/// The part of a layer through which tokens see each other.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Mixer {
    pub kind: MixerKind,
    /// The parameters in its norms and biases.
    pub vectors: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum MixerKind {
    Attention(Attention),
    Latent(Latent),
    Compressed(Compressed),
    State(State),
}

/// Multi-head, grouped-query and multi-query attention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Attention {
    pub heads: u32,
    pub kv_heads: u32,
    pub head_dim: u32,
    pub value_dim: u32,
    /// The width of each head's output gate.
    pub gate: u32,
    pub reach: Option<Reach>,
    /// It reads the cache of an earlier layer with the same reach, and has no keys or values of its own.
    pub borrowed: bool,
    pub selection: Selection,
}

/// Multi-head latent attention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Latent {
    pub heads: u32,
    pub query_rank: u32,
    pub kv_rank: u32,
    pub nope_dim: u32,
    pub rope_dim: u32,
    pub value_dim: u32,
    pub gate: u32,
    pub selection: Selection,
}

/// One head serves as key and value, in a window of tokens and in an entry for every `ratio` tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Compressed {
    pub heads: u32,
    pub head_dim: u32,
    pub rope_dim: u32,
    pub query_rank: u32,
    pub output_rank: u32,
    pub output_groups: u32,
    pub window: u32,
    pub ratio: u32,
    pub selection: Selection,
}

/// A query sees only the `top` tokens or entries that an indexer picks. With no `heads`, an earlier layer picked them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Selection {
    pub top: u32,
    pub heads: u32,
    pub head_dim: u32,
}

/// A short convolution and a recurrence, whose memory does not grow with the context.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct State {
    pub kind: StateKind,
    pub heads: u32,
    pub head_dim: u32,
    /// Mamba-2's groups, or a delta net's key heads.
    pub groups: u32,
    /// Mamba's state size, or a delta net's key width.
    pub size: u32,
    pub kernel: u32,
    pub fp32: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum StateKind {
    Mamba { step_rank: u32 },
    Mamba2,
    GatedDelta,
    KimiDelta { full_rank_gate: bool, bounded_gate: bool },
    Convolution,
}

/// A dense MLP, experts, or both side by side.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct FeedForward {
    /// Three with a gate, two without.
    pub matrices: u32,
    pub intermediate: u32,
    pub experts: Option<Experts>,
    pub vectors: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Experts {
    pub count: u32,
    pub active: u32,
    pub intermediate: u32,
    /// The shared experts' widths together.
    pub shared_intermediate: u32,
    /// The width at which the routed experts work, in place of the hidden size.
    pub latent: u32,
}

impl Shape {
    pub fn fingerprint(&self) -> Fingerprint {
        format_1::model_fingerprint(self).unwrap_or_else(|| named::fingerprint(self))
    }

    pub fn mixers(&self) -> impl Iterator<Item = MixerKind> {
        self.layers.iter().flat_map(|layer| &layer.mixers).map(|mixer| mixer.kind)
    }

    pub fn feed_forwards(&self) -> impl Iterator<Item = FeedForward> {
        self.layers.iter().filter_map(|layer| layer.feed_forward)
    }
}

impl Layer {
    /// Checks that vLLM can split this layer in `layout`. The error says why not.
    pub fn split(&self, layout: Parallelism) -> Result<(), String> {
        let gpus = layout.tensor;
        let among = |size: u32, what, gpus| match size.is_multiple_of(gpus) {
            true => Ok(()),
            false => Err(format!("the model's {size} {what} do not divide among {gpus} GPUs")),
        };
        let divide = |size, what| among(size, what, gpus);
        // With more GPUs than heads, each GPU keeps a copy of one.
        let share = |size, what| if gpus.is_multiple_of(size) { Ok(()) } else { divide(size, what) };
        for mixer in &self.mixers {
            match mixer.kind {
                MixerKind::Attention(Attention { heads, kv_heads, selection, .. }) => {
                    divide(heads, "attention heads")?;
                    share(kv_heads, "KV heads")?;
                    share(selection.heads, "indexer heads")?;
                }
                MixerKind::Latent(Latent { heads, .. }) => divide(heads, "attention heads")?,
                MixerKind::Compressed(Compressed { heads, output_groups, .. }) => {
                    divide(heads, "attention heads")?;
                    divide(output_groups, "output groups")?;
                }
                MixerKind::State(State { kind, heads, groups, .. }) => {
                    divide(heads, "state heads")?;
                    if (kind, groups) != (StateKind::Mamba2, 1) {
                        divide(groups, "groups of state heads")?;
                    }
                }
            }
        }
        let Some(part) = self.feed_forward else { return Ok(()) };
        if let Some(Experts { count, intermediate, shared_intermediate, .. }) = part.experts {
            if !layout.expert {
                among(intermediate, "MLP columns", layout.expert_gpus())?;
            } else if count < layout.expert_gpus() {
                return Err(format!("the model's {count} experts are too few for {} GPUs", layout.expert_gpus()));
            }
            divide(shared_intermediate, "MLP columns")?;
        }
        divide(part.intermediate, "MLP columns")
    }
}
