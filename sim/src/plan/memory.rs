//! Where one GPU's memory goes, and how many KV blocks are left.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::forward::TOWERS;
use super::graph::{DRAFT, Graph, Value};
use super::kv_layout::KvLayout;
use super::named::is_default;
use super::reserve::Reserve;
use super::{Parallelism, Plan, QuantizationFormat};
use crate::Error;

/// In bytes: the most by which the estimate fell short of a logged pool, on one GPU and on several.
const SHORTFALL_ON_ONE: u64 = 100 << 20;
const SHORTFALL_ON_SEVERAL: u64 = 560 << 20;

/// The engine settings that decide the size of the KV pool, under vLLM's names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemorySettings {
    pub block_size: u32,
    pub gpu_memory_utilization: f64,
    pub max_num_batched_tokens: u32,
    pub max_num_seqs: u32,
}

/// The memory that each GPU needs at one tensor-parallel size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Footprint {
    gpus: u32,
    weight_bytes: u64,
    kv_bytes_per_token: u64,
}

impl Footprint {
    pub fn of(graph: &Graph, gpus: u32) -> Self {
        Self { gpus, weight_bytes: graph.weight_bytes(), kv_bytes_per_token: graph.kv_bytes_per_token() }
    }
}

/// One GPU's memory. The four parts add up to `gpu_bytes`, unless a pool of a given size asks for more than there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Memory {
    /// In a pipeline, the stage that this GPU belongs to, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<u32>,
    pub gpu_bytes: u64,
    pub weight_bytes: u64,
    /// The part of `weight_bytes` that is vision and audio towers.
    #[serde(skip_serializing_if = "is_default")]
    pub tower_bytes: u64,
    /// The part of `weight_bytes` that is the drafter.
    #[serde(skip_serializing_if = "is_default")]
    pub drafter_bytes: u64,
    /// The sum of `reserve`.
    pub reserved_bytes: u64,
    pub reserve: Reserve,
    pub kv_cache_bytes: u64,
    pub unused_bytes: u64,
    /// While the token is within every window, and without states.
    pub kv_bytes_per_token: u64,
    /// The block size in use, which may be larger than the one asked for.
    pub block_size: u32,
    /// The null block included, as vLLM counts them.
    pub kv_blocks: u64,
    /// The tokens that all requests together can keep in the cache. With windows or states, this assumes requests of
    /// `max_model_len`.
    pub kv_tokens: u64,
    /// vLLM's "GPU KV cache size", at the layout's `max_model_len`.
    pub logged_kv_tokens: u64,
}

impl Memory {
    /// Whether the parts need more memory than the GPU has. That can happen only if the user sets the pool's size.
    pub fn is_overdrawn(&self) -> bool {
        self.weight_bytes.saturating_add(self.reserved_bytes).saturating_add(self.kv_cache_bytes) > self.gpu_bytes
    }
}

impl Plan {
    /// On one GPU of each stage together.
    pub fn kv_bytes_per_token(&self) -> u64 {
        self.0.graph.kv_bytes_per_token()
    }

    /// The size of one rank's block pool, including the null block: what fits on the stage with the least room. None if
    /// the model does not fit.
    ///
    /// The estimate has been lower than real pools by up to the `SHORTFALL` constants. If `max_model_len` fails to fit
    /// by less than that, vLLM may well start, so the pool gets room for exactly one such sequence.
    pub fn kv_blocks_in(&self, layout: &KvLayout, settings: MemorySettings, max_model_len: Option<u32>) -> Option<u64> {
        let (_, estimated) = self.tightest_stage(layout, settings);
        let needed = layout.total_peak_at(max_model_len.unwrap_or(0)) + 1;
        let doubt = if self.has_collectives() { SHORTFALL_ON_SEVERAL } else { SHORTFALL_ON_ONE };
        let is_close = needed.saturating_sub(estimated).saturating_mul(layout.block_bytes) <= doubt;
        (estimated > layout.total_peak_at(1)).then_some(if is_close { estimated.max(needed) } else { estimated })
    }

    /// Why there is no pool, and what would make room. `fitting` is the smallest layout in which the model fits.
    pub fn does_not_fit(&self, layout: &KvLayout, settings: MemorySettings, fitting: Option<Parallelism>) -> Error {
        let (plan, own) = (&self.0, self.parallelism());
        let fits = |settings| self.kv_blocks_in(layout, settings, None).is_some();
        let remedies = [
            fitting.map(|fitting| format!("set {}", fitting.changes(own))),
            (plan.weight_format == QuantizationFormat::Unquantized).then(|| "set `engine.quantization`".to_owned()),
            fits(MemorySettings { gpu_memory_utilization: 1.0, ..settings })
                .then(|| "raise `engine.gpu_memory_utilization`".to_owned()),
            fits(MemorySettings { max_num_batched_tokens: 1, max_num_seqs: 1, ..settings })
                .then(|| "lower `engine.max_num_seqs` and `engine.max_num_batched_tokens`".to_owned()),
            Some("choose a GPU with more memory".to_owned()),
        ];
        let memory = self.memory_in(layout, settings, 0);
        let problem = format!(
            "{} does not fit on {} × {}{}: {} needs {} for weights and {} in reserve before any KV cache, \
             and may use {} of its {}, so vLLM would not start",
            plan.model_name,
            own.gpus(),
            plan.gpu_name,
            if own.is_tensor_only() { String::new() } else { format!(" ({own})") },
            memory.stage.map_or("each GPU".to_owned(), |stage| format!("each GPU of stage {stage}")),
            gib(memory.weight_bytes),
            gib(memory.reserved_bytes),
            gib(self.allowed_bytes(settings)),
            gib(plan.gpu_bytes),
        );
        let remedies: Vec<String> = remedies.into_iter().flatten().collect();
        Error::new(problem).key("model").remedy(remedies.join(", or "))
    }

    fn allowed_bytes(&self, settings: MemorySettings) -> u64 {
        (self.0.gpu_bytes as f64 * settings.gpu_memory_utilization) as u64
    }

    /// The stage with room for the fewest blocks, and those blocks. Among stages with no room, the one that lacks the
    /// most.
    fn tightest_stage(&self, layout: &KvLayout, settings: MemorySettings) -> (usize, u64) {
        let stages = self.0.graph.stages().zip(&layout.stage_block_bytes).map(|(stage, block_bytes)| {
            let taken = stage.weight_bytes().saturating_add(self.reserve(&stage, settings).bytes());
            (self.allowed_bytes(settings).saturating_sub(taken) / block_bytes.max(&1), Reverse(taken))
        });
        let (stage, (blocks, _)) = stages.enumerate().min_by_key(|(_, room)| *room).expect("there is a stage");
        (stage, blocks)
    }

    /// The most bytes that a user may give the pool. vLLM does not measure its reserve for such a pool, and ours is an
    /// estimate, so only the fixed part of the reserve is subtracted.
    pub fn most_kv_bytes(&self) -> u64 {
        let weight_bytes = self.0.graph.stages().map(|stage| stage.weight_bytes()).fold(0, u64::max);
        self.0.gpu_bytes.saturating_sub(weight_bytes).saturating_sub(self.0.engine.reserved_bytes)
    }

    /// The memory of the stage with the least room, with a pool of `kv_blocks`, whether or not they fit.
    pub fn memory_in(&self, layout: &KvLayout, settings: MemorySettings, kv_blocks: u64) -> Memory {
        self.stage_memories(layout, settings, kv_blocks)[self.tightest_stage(layout, settings).0]
    }

    /// The same for every stage.
    pub(super) fn stage_memories(&self, layout: &KvLayout, settings: MemorySettings, kv_blocks: u64) -> Vec<Memory> {
        let plan = &self.0;
        let length = if layout.is_hybrid() { layout.max_model_len.max(1) } else { layout.block_size };
        let memories = plan.graph.stages().zip(&layout.stage_block_bytes).zip(0..).map(|((stage, block), number)| {
            let (weight_bytes, reserve) = (stage.weight_bytes(), self.reserve(&stage, settings));
            let (reserved_bytes, kv_cache_bytes) = (reserve.bytes(), kv_blocks.saturating_mul(*block));
            let weights = |named: fn(&str) -> bool| -> u64 {
                let constants = stage.inputs().iter().filter(|value| value.encoding().is_some());
                constants.filter(|value| named(&value.name)).map(Value::bytes).sum()
            };
            Memory {
                stage: Some(number).filter(|_| !plan.graph.cuts.is_empty()),
                gpu_bytes: plan.gpu_bytes,
                weight_bytes,
                tower_bytes: weights(|name| name.ends_with(TOWERS)),
                drafter_bytes: weights(|name| name.starts_with(DRAFT)),
                reserved_bytes,
                reserve,
                kv_cache_bytes,
                unused_bytes: [weight_bytes, reserved_bytes, kv_cache_bytes]
                    .into_iter()
                    .fold(plan.gpu_bytes, u64::saturating_sub),
                kv_bytes_per_token: stage.kv_bytes_per_token(),
                block_size: layout.block_size,
                kv_blocks,
                kv_tokens: kv_blocks.saturating_sub(1).saturating_mul(length.into()) / layout.sequence_blocks(length),
                logged_kv_tokens: layout.logged_kv_tokens(kv_blocks),
            }
        });
        memories.collect()
    }

    /// How many GPUs' shares of a block the host cache stores. Each GPU has its own, even of a replicated KV head. A
    /// pool of only latents is stored once, but only on CUDA.
    pub(super) fn host_shares(&self) -> u32 {
        if self.has_latent_cache() && !self.has_states() && self.is_on_cuda() { 1 } else { self.0.tensor_parallel_size }
    }
}

fn gib(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}
