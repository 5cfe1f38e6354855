//! Facts about the model and the GPU that a plan file has no field for.
//!
//! Each is derived from what the file does contain, so that a saved plan gives the same answers as a compiled one.

use super::forward::{GROUPED_OUTPUT, KV_EXPANSION};
use super::graph::Operation;
use super::retention::{Checkpoints, Keeps};
use super::{Plan, Platform};

/// Between the H200 and the B200.
const BLACKWELL_BYTES: u64 = 160 << 30;

impl Plan {
    pub fn has_experts(&self) -> bool {
        self.0.graph.nodes.iter().any(|node| matches!(node.operation, Operation::Experts { .. }))
    }

    /// Whether a step sends anything between GPUs.
    pub fn communicates(&self) -> bool {
        self.0.graph.nodes.iter().any(|node| node.operation.peers().is_some())
    }

    /// Whether the cache contains MLA's latents or compressed entries, which every GPU stores in full.
    pub fn has_latent_cache(&self) -> bool {
        self.0.graph.nodes.iter().any(|node| [KV_EXPANSION, GROUPED_OUTPUT].contains(&node.label()))
    }

    /// Whether any layer keeps a state in place of tokens.
    pub fn has_states(&self) -> bool {
        self.0.graph.caches().any(|(_, retention)| retention.keeps.is_state())
    }

    pub fn has_gated_delta(&self) -> bool {
        let is_gated_delta =
            |keeps| matches!(keeps, Keeps::State { checkpoints: Checkpoints::FlashInfer | Checkpoints::Triton });
        self.0.graph.caches().any(|(_, retention)| is_gated_delta(retention.keeps))
    }

    /// Whether any layer keeps only a window or a chunk of its tokens.
    pub fn has_local_layers(&self) -> bool {
        self.0.graph.caches().any(|(_, retention)| matches!(retention.keeps, Keeps::Window(_) | Keeps::Chunk(_)))
    }

    pub fn is_on_cuda(&self) -> bool {
        self.0.platform == Platform::Cuda
    }

    /// No earlier CUDA GPU has so much memory.
    pub(super) fn is_on_data_centre_blackwell(&self) -> bool {
        self.0.gpu_bytes >= BLACKWELL_BYTES && self.is_on_cuda()
    }
}
