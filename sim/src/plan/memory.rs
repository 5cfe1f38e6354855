//! Where one GPU's memory goes, and how many KV blocks are left.
//!
//! At start-up vLLM runs its largest batch, then samples for as many sequences as it allows, and keeps the higher peak
//! free. Here both peaks come from the graph. CUDA graphs and workspaces are the engine provider's fixed reserve.

use serde::{Deserialize, Serialize};

use super::graph::{Extent, Graph};
use super::{Plan, QuantizationFormat, TENSOR_PARALLEL_SIZE};
use crate::{Error, Result};

/// The null block, and one that a request can have.
const FEWEST_BLOCKS: u64 = 2;

/// The sampler holds the logits in 16 bits, and in 32 a copy, the probabilities and their logarithms.
const LOGIT_COPIES: f64 = 3.5;

/// The engine settings that decide the size of the KV pool, under vLLM's names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemorySettings {
    pub block_size: u32,
    pub gpu_memory_utilization: f64,
    pub max_num_batched_tokens: u32,
    pub max_num_seqs: u32,
}

/// What each GPU holds at one tensor-parallel size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Footprint {
    gpus: u32,
    weight_bytes: u64,
    kv_bytes_per_token: u64,
}

impl Footprint {
    pub fn of(graph: &Graph, gpus: u32) -> Self {
        Self { gpus, weight_bytes: graph.weight_bytes(), kv_bytes_per_token: graph.kv_bytes_per_token() }
    }

    fn blocks_in(&self, room: u64, block_size: u32) -> u64 {
        let block = self.kv_bytes_per_token.saturating_mul(u64::from(block_size));
        room.saturating_sub(self.weight_bytes).checked_div(block).unwrap_or(0)
    }
}

/// One GPU's memory. The four parts add up to `gpu_bytes`, unless an override asks for more than there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Memory {
    pub gpu_bytes: u64,
    pub weight_bytes: u64,
    /// Activations, CUDA graphs and the libraries' workspaces.
    pub reserved_bytes: u64,
    pub kv_cache_bytes: u64,
    pub unused_bytes: u64,
    pub kv_bytes_per_token: u64,
    pub block_size: u32,
    /// The null block included, as vLLM counts them.
    pub kv_blocks: u64,
    /// What requests can hold between them.
    pub kv_tokens: u64,
}

impl Plan {
    /// On each GPU.
    pub fn kv_bytes_per_token(&self) -> u64 {
        self.0.graph.kv_bytes_per_token()
    }

    /// The size of the block pool, the null block included. An error if the model doesn't fit.
    pub fn kv_blocks(&self, settings: MemorySettings) -> Result<u64> {
        let MemorySettings { block_size, gpu_memory_utilization, .. } = settings;
        let (plan, reserved_bytes) = (&self.0, self.reserved_bytes(settings));
        let allowed = (plan.gpu_bytes as f64 * gpu_memory_utilization) as u64;
        let room = allowed.saturating_sub(reserved_bytes);
        let own = Footprint::of(&plan.graph, plan.tensor_parallel_size);
        let blocks = own.blocks_in(room, block_size);
        if blocks >= FEWEST_BLOCKS {
            return Ok(blocks);
        }
        let fitting = plan.wider.iter().find(|wider| wider.blocks_in(room, block_size) >= FEWEST_BLOCKS);
        let fits_in =
            |memory: u64, reserved| own.blocks_in(memory.saturating_sub(reserved), block_size) >= FEWEST_BLOCKS;
        let remedies = [
            fitting.map(|wider| format!("set `{TENSOR_PARALLEL_SIZE}: {}`", wider.gpus)),
            (plan.weight_format == QuantizationFormat::Unquantized).then(|| "set `engine.quantization`".to_owned()),
            fits_in(plan.gpu_bytes, reserved_bytes).then(|| "raise `engine.gpu_memory_utilization`".to_owned()),
            fits_in(allowed, plan.engine.reserved_bytes)
                .then(|| "lower `engine.max_num_seqs` and `engine.max_num_batched_tokens`".to_owned()),
            Some("choose a GPU with more memory".to_owned()),
        ];
        let gib = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
        let problem = format!(
            "{} does not fit on {} × {}: each GPU needs {} for weights and {} for activations before any KV cache, \
             and may use {} of its {}",
            plan.model_name,
            plan.tensor_parallel_size,
            plan.gpu_name,
            gib(own.weight_bytes),
            gib(reserved_bytes),
            gib(allowed),
            gib(plan.gpu_bytes),
        );
        let remedies: Vec<String> = remedies.into_iter().flatten().collect();
        Err(Error::new(problem).key("model").remedy(remedies.join(", or ")))
    }

    fn reserved_bytes(&self, settings: MemorySettings) -> u64 {
        let peak = |rows, most: u32| self.0.graph.activation_bytes(rows) as f64 * f64::from(most);
        let forward = peak(Extent::Tokens, settings.max_num_batched_tokens);
        let sampling = peak(Extent::Sequences, settings.max_num_seqs) * LOGIT_COPIES;
        self.0.engine.reserved_bytes.saturating_add(forward.max(sampling) as u64)
    }

    pub(super) fn memory(&self, settings: MemorySettings, kv_blocks: u64) -> Memory {
        let (plan, block_size) = (&self.0, settings.block_size);
        let (weight_bytes, reserved_bytes) = (plan.graph.weight_bytes(), self.reserved_bytes(settings));
        let kv_bytes_per_token = self.kv_bytes_per_token();
        let kv_cache_bytes = kv_blocks.saturating_mul(u64::from(block_size)).saturating_mul(kv_bytes_per_token);
        let taken = [weight_bytes, reserved_bytes, kv_cache_bytes];
        Memory {
            gpu_bytes: plan.gpu_bytes,
            weight_bytes,
            reserved_bytes,
            kv_cache_bytes,
            unused_bytes: taken.into_iter().fold(plan.gpu_bytes, u64::saturating_sub),
            kv_bytes_per_token,
            block_size,
            kv_blocks,
            kv_tokens: kv_blocks.saturating_sub(1).saturating_mul(u64::from(block_size)),
        }
    }
}
