//! How vLLM lays out its one pool of blocks for layers that keep different things: the groups, the size of a block,
//! and how many blocks a request needs.

mod grouping;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{EngineDefaults, Plan};
use crate::{Error, Result};

/// The engine settings that decide the layout, under vLLM's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvSettings {
    /// As asked for. `KvLayout::block_size` may be larger.
    pub block_size: u32,
    pub enable_prefix_caching: bool,
    pub disable_hybrid_kv_cache_manager: bool,
    pub gdn_prefill_backend: GdnPrefillBackend,
    pub max_num_batched_tokens: u32,
    /// The model's own limit takes its place if that is less.
    pub max_model_len: u32,
    /// `pipeline_parallel_size`, plus 1 with async scheduling.
    pub batches_in_flight: u32,
}

/// vLLM's defaults on an H100.
impl Default for KvSettings {
    fn default() -> Self {
        Self {
            block_size: 16,
            enable_prefix_caching: true,
            disable_hybrid_kv_cache_manager: false,
            gdn_prefill_backend: GdnPrefillBackend::Auto,
            max_num_batched_tokens: EngineDefaults::default().max_num_batched_tokens,
            max_model_len: u32::MAX,
            batches_in_flight: 2,
        }
    }
}

/// The kernel for a gated delta net's prefill. Only FlashInfer's can save a state within a chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GdnPrefillBackend {
    /// FlashInfer on Hopper and Blackwell, and otherwise Triton.
    #[default]
    Auto,
    /// Falls back to Triton where `auto` does.
    Flashinfer,
    Triton,
    Cutedsl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum KvKind {
    Full,
    Sliding {
        window: u32,
    },
    Chunked {
        chunk: u32,
    },
    /// `checkpoints` is never set without prefix caching.
    State {
        checkpoints: bool,
    },
}

impl fmt::Display for KvKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.write_str("full"),
            Self::Sliding { window } => write!(f, "sliding, window {window}"),
            Self::Chunked { chunk } => write!(f, "chunked by {chunk}"),
            Self::State { checkpoints: false } => f.write_str("state"),
            Self::State { checkpoints: true } => f.write_str("state, with checkpoints"),
        }
    }
}

/// Layers that share one table of blocks in every request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct KvGroup {
    #[serde(flatten)]
    pub kind: KvKind,
    /// As vLLM counts them: an indexer's or a compressor's cache is a layer of its own, and a borrowed one is none.
    pub layers: u32,
    /// The tokens in one of its blocks.
    pub block_size: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KvLayout {
    /// The block size in use, which may be larger than the one asked for. A group has its own only if page sizes
    /// differ.
    pub block_size: u32,
    /// Of one block on one GPU, whichever group it serves. In a pipeline, on the stage where it is largest.
    pub block_bytes: u64,
    /// The same on each stage. Zero on one whose layers keep nothing.
    pub stage_block_bytes: Vec<u64>,
    /// The blocks that a request uses in each state group for the states after its drafts.
    pub scratch_blocks: u32,
    /// In vLLM's order.
    pub groups: Vec<KvGroup>,
    /// The bytes of one block in the host cache, which stores the share of every GPU of a rank.
    pub host_block_bytes: u64,
    pub max_model_len: u32,
    /// The most tokens of one request in batches that are planned and not delivered.
    pub in_flight_tokens: u64,
    pub enable_prefix_caching: bool,
}

impl Plan {
    /// An error where vLLM would not start.
    pub fn kv_layout(&self, settings: KvSettings) -> Result<KvLayout> {
        if settings.block_size == 0 {
            return Err(Error::new("a block must have at least one token")
                .key("engine.block_size")
                .remedy("remove this setting"));
        }
        if settings.disable_hybrid_kv_cache_manager && self.has_states() {
            return Err(Error::new("vLLM cannot start a model with state layers without its hybrid KV cache manager")
                .key("engine.disable_hybrid_kv_cache_manager")
                .remedy("remove this setting"));
        }
        let block_size = grouping::raised_block_size(self, settings);
        let is_forced = self.0.drafting.is_some_and(|drafting| drafting.stores_all_as_full);
        let disable_hybrid_kv_cache_manager = settings.disable_hybrid_kv_cache_manager || is_forced;
        let (groups, stage_block_bytes) =
            grouping::groups(&self.0.graph, block_size, KvSettings { disable_hybrid_kv_cache_manager, ..settings });
        let all_stages = stage_block_bytes.iter().copied().fold(0, u64::saturating_add);
        Ok(KvLayout {
            block_size,
            block_bytes: stage_block_bytes.iter().copied().fold(0, u64::max),
            stage_block_bytes,
            scratch_blocks: if self.has_states() { self.draft_tokens() } else { 0 },
            groups,
            host_block_bytes: all_stages.saturating_mul(self.host_shares().into()),
            max_model_len: settings.max_model_len.min(self.0.max_model_len),
            in_flight_tokens: u64::from(settings.batches_in_flight) * u64::from(settings.max_num_batched_tokens),
            enable_prefix_caching: settings.enable_prefix_caching,
        })
    }

    /// The kernels of an indexer and of compressed attention need blocks of a multiple of this. For others it is 1.
    pub fn block_size_multiple(&self) -> u32 {
        self.0.graph.caches().map(|(_, retention)| retention.block_multiple).fold(1, u32::max)
    }
}

impl KvLayout {
    /// Where there is no model: one group that keeps every token, in blocks that weigh nothing.
    pub fn weightless(block_size: u32, max_model_len: u32, enable_prefix_caching: bool) -> Self {
        let (groups, (block_bytes, host_block_bytes, in_flight_tokens)) =
            (vec![KvGroup { kind: KvKind::Full, layers: 1, block_size }], Default::default());
        Self {
            block_size,
            block_bytes,
            stage_block_bytes: Vec::new(),
            scratch_blocks: 0,
            groups,
            host_block_bytes,
            max_model_len,
            in_flight_tokens,
            enable_prefix_caching,
        }
    }

    /// Whether it is anything but one group that keeps every token.
    pub fn is_hybrid(&self) -> bool {
        !matches!(self.groups[..], [KvGroup { kind: KvKind::Full, .. }])
    }

    /// Prefix-cache hits end on multiples of this: the least common multiple of the groups' block sizes.
    pub fn hit_alignment(&self) -> u32 {
        self.groups.iter().fold(1, |multiple, group| grouping::common_multiple(multiple, group.block_size))
    }

    /// Tokens get their identity in blocks of this: the greatest common divisor of the groups' block sizes.
    pub fn hash_block_size(&self) -> u32 {
        self.groups.iter().fold(0, |divisor, group| grouping::common_divisor(divisor, group.block_size))
    }

    /// The tokens of long sequences that fit in `blocks`. Only the full-attention groups count, if there are any.
    pub fn tokens_in(&self, blocks: u32) -> u64 {
        let (alignment, has_full) = (self.hit_alignment(), self.groups.iter().any(|group| group.kind == KvKind::Full));
        let growing = self.groups.iter().filter(|group| group.kind == KvKind::Full || !has_full);
        u64::from(blocks) * u64::from(alignment)
            / growing.map(|group| u64::from(alignment / group.block_size)).sum::<u64>()
    }

    /// The most blocks that one request of `max_model_len` uses in `group` at any moment.
    pub fn peak_blocks(&self, group: &KvGroup) -> u64 {
        self.peak_at(group, self.max_model_len)
    }

    /// vLLM refuses to start unless the pool has this many blocks beside the null block.
    pub fn total_peak_blocks(&self) -> u64 {
        self.total_peak_at(self.max_model_len)
    }

    /// The longest `max_model_len` that a pool of `blocks`, the null block included, can start with, whatever the
    /// model's limit. Zero if none can.
    pub fn longest_model_len(&self, blocks: u64) -> u32 {
        let (mut fits, mut most) = (0, u32::MAX);
        while fits < most {
            let middle = fits + (most - fits).div_ceil(2);
            if self.total_peak_at(middle) < blocks { fits = middle } else { most = middle - 1 }
        }
        fits
    }

    /// The blocks that a decoding sequence of `tokens` uses, with its windows at their worst alignment. A prefill
    /// briefly uses more, and so does a state as it crosses the end of a block.
    pub fn sequence_blocks(&self, tokens: u32) -> u64 {
        let held = |group: &KvGroup| {
            let blocks = |tokens: u32| u64::from(tokens.div_ceil(group.block_size));
            match group.kind {
                KvKind::Full => blocks(tokens),
                KvKind::Sliding { window } => blocks(tokens).min(blocks(window - 1) + 1),
                KvKind::Chunked { chunk } => {
                    blocks(tokens).min(blocks(chunk) + u64::from(chunk % group.block_size > 0))
                }
                KvKind::State { .. } => 1 + u64::from(self.scratch_blocks),
            }
        };
        self.groups.iter().map(held).sum()
    }

    /// How many decoding sequences of `tokens` that share no prefix fit in `blocks`, the null block included.
    pub fn sequences_that_fit(&self, blocks: u64, tokens: u32) -> u64 {
        blocks.saturating_sub(1) / self.sequence_blocks(tokens.max(1))
    }

    /// vLLM's "GPU KV cache size": the requests of `max_model_len` that fit in `blocks` (including the null block) at
    /// their peak use, times `max_model_len`.
    pub fn logged_kv_tokens(&self, blocks: u64) -> u64 {
        (blocks as f64 / self.total_peak_blocks().max(1) as f64 * f64::from(self.max_model_len)) as u64
    }

    pub(super) fn total_peak_at(&self, length: u32) -> u64 {
        self.groups.iter().map(|group| self.peak_at(group, length)).sum()
    }

    fn peak_at(&self, group: &KvGroup, length: u32) -> u64 {
        let blocks = |tokens: u64| tokens.min(length.into()).div_ceil(group.block_size.into());
        let beside_flight = |tokens: u32| self.in_flight_tokens.saturating_add(tokens.into());
        match group.kind {
            KvKind::Full => blocks(u64::MAX),
            KvKind::Sliding { window } => blocks(beside_flight(window - 1)) + 1,
            KvKind::Chunked { chunk } => blocks(beside_flight(chunk)),
            KvKind::State { checkpoints } => {
                1 + u64::from(self.scratch_blocks) + u64::from(self.enable_prefix_caching) + u64::from(checkpoints)
            }
        }
    }
}
