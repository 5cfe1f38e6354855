//! How SGLang 1.0.1 sizes its pools, from its `mem_cache/kv_cache_configurator.py` and
//! `model_executor/pool_configurator.py`.

use serde::Serialize;

use crate::plan::retention::Keeps;
use crate::plan::{KvLayout, Memory, MemorySettings, Plan, Reserve};
use crate::{Error, Result};

/// Estimates of what is taken before the weights load: CUDA's context, and the buffers of collectives.
const CONTEXT_BYTES: u64 = 600 << 20;
const COMMUNICATION_BYTES: u64 = 1200 << 20;
/// A decode retires its windows in steps of so many tokens.
const RETIREMENT_INTERVAL: u64 = 128;

/// Under SGLang's names. The counts are of one rank.
#[derive(Clone, Copy, Debug)]
pub struct SglangMemorySettings {
    pub page_size: u32,
    pub mem_fraction_static: f64,
    pub max_total_tokens: Option<u32>,
    /// Only if it is given, or speculation sets it.
    pub max_running_requests: Option<u32>,
    /// None without chunking.
    pub chunk: Option<u32>,
    pub shares_prefixes: bool,
    pub overlaps: bool,
    /// None with `disable_hybrid_swa_memory`.
    pub swa_full_tokens_ratio: Option<f64>,
    pub max_mamba_cache_size: Option<u32>,
    pub mamba_full_memory_ratio: f64,
}

/// One rank's pools. The bytes are of each of its GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct SglangPools {
    pub mem_fraction_static: f64,
    pub page_size: u32,
    pub max_total_tokens: u32,
    pub token_bytes: u64,
    pub windows: Option<WindowPool>,
    pub states: Option<StatePool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct WindowPool {
    /// The tokens before it that a token attends to.
    pub window: u32,
    pub tokens: u32,
    pub token_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct StatePool {
    pub slots: u32,
    /// The slots that a request uses besides its own state.
    pub tracking: u32,
    /// The slots that SGLang budgets for each request in all.
    pub slots_per_request: u32,
    /// The pool's size, including the states after drafts.
    pub bytes: u64,
}

/// What the layers of each kind keep on one GPU.
#[derive(Default)]
struct Caches {
    token_bytes: u64,
    window: u32,
    window_bytes: u64,
    state_bytes: u64,
}

impl Plan {
    /// None if the model does not fit.
    pub fn sglang_pools(&self, settings: SglangMemorySettings) -> Result<Option<SglangPools>> {
        let SglangMemorySettings { page_size, mem_fraction_static, .. } = settings;
        let caches = self.sglang_caches(settings.swa_full_tokens_ratio.is_some())?;
        let room = (self.free_before_loading() as f64 * mem_fraction_static) as u64;
        let room = room.saturating_sub(self.0.graph.weight_bytes());
        let states = (caches.state_bytes > 0).then(|| self.state_pool(room, caches.state_bytes, settings));
        let room = room.saturating_sub(states.map_or(0, |states| states.bytes));

        let pages = |tokens: u64| (tokens.min(1 << 30) as u32) / page_size * page_size;
        let capped = |tokens: u64| pages(tokens.min(settings.max_total_tokens.map_or(u64::MAX, u64::from)));
        let (tokens, window_tokens) = match self.window_tokens_for_requests(caches.window, settings) {
            Some(fixed) if caches.window_bytes > 0 => {
                let tokens = capped(room.saturating_sub(fixed * caches.window_bytes) / caches.token_bytes);
                (tokens, capped(fixed))
            }
            _ => {
                let ratio = settings.swa_full_tokens_ratio.unwrap_or_default();
                let tokens =
                    capped((room as f64 / (caches.token_bytes as f64 + ratio * caches.window_bytes as f64)) as u64);
                (tokens, pages((f64::from(tokens) * ratio) as u64))
            }
        };
        let windows = (caches.window_bytes > 0).then_some(WindowPool {
            window: caches.window,
            tokens: window_tokens,
            token_bytes: caches.window_bytes,
        });
        let pools = SglangPools {
            mem_fraction_static,
            page_size,
            max_total_tokens: tokens,
            token_bytes: caches.token_bytes,
            windows,
            states,
        };
        Ok((room > caches.token_bytes * u64::from(page_size) && tokens > 0).then_some(pools))
    }

    /// SGLang does not measure its reserve, so all that lies outside the static fraction counts as that.
    pub fn sglang_memory(&self, pools: &SglangPools) -> Memory {
        let (layout, gpu_bytes) = (pools.layout(self.0.max_model_len, true), self.0.gpu_bytes);
        let (block_size, kv_tokens) = (pools.page_size, u64::from(pools.max_total_tokens));
        let settings =
            MemorySettings { block_size, gpu_memory_utilization: 1.0, max_num_batched_tokens: 1, max_num_seqs: 1 };
        let memory = self.memory_in(&layout, settings, kv_tokens / u64::from(block_size));
        let free = self.free_before_loading();
        let communication_bytes = if self.has_collectives() { COMMUNICATION_BYTES } else { 0 };
        let reserve = Reserve {
            runtime_bytes: CONTEXT_BYTES,
            activation_bytes: free - (free as f64 * pools.mem_fraction_static) as u64,
            expert_workspace_bytes: 0,
            cuda_graph_bytes: 0,
            communication_bytes,
        };
        let kv_cache_bytes = kv_tokens * pools.token_bytes
            + pools.windows.map_or(0, |windows| u64::from(windows.tokens) * windows.token_bytes)
            + pools.states.map_or(0, |states| states.bytes);
        let unused_bytes = gpu_bytes.saturating_sub(memory.weight_bytes + reserve.bytes() + kv_cache_bytes);
        let reserved_bytes = reserve.bytes();
        Memory {
            reserve,
            reserved_bytes,
            kv_cache_bytes,
            unused_bytes,
            kv_tokens,
            logged_kv_tokens: kv_tokens,
            ..memory
        }
    }

    fn free_before_loading(&self) -> u64 {
        self.0.gpu_bytes.saturating_sub(CONTEXT_BYTES + if self.has_collectives() { COMMUNICATION_BYTES } else { 0 })
    }

    fn sglang_caches(&self, may_part_windows: bool) -> Result<Caches> {
        let mut caches = Caches::default();
        for (cache, retention) in self.0.graph.caches() {
            let (bytes, window) = match retention.keeps {
                Keeps::AllTokens => (&mut caches.token_bytes, 0),
                Keeps::Window(tokens) => (&mut caches.window_bytes, (tokens - 1).max(1)),
                Keeps::Chunk(tokens) => (&mut caches.window_bytes, tokens),
                Keeps::State { .. } => (&mut caches.state_bytes, 0),
                Keeps::Entries(_) => return Err(not_modelled("compressed attention")),
            };
            *bytes += cache.bytes();
            caches.window = caches.window.max(window);
        }
        if !may_part_windows || caches.token_bytes == 0 || self.0.sglang.is_some_and(|own| own.stores_all_as_full) {
            caches.token_bytes += std::mem::take(&mut caches.window_bytes);
        }
        match caches {
            Caches { token_bytes: 0, .. } => Err(not_modelled("a model without attention")),
            Caches { window_bytes: 1.., state_bytes: 1.., .. } => {
                Err(not_modelled("a model with both windows and states"))
            }
            _ => Ok(caches),
        }
    }

    /// Without a cache, the windows' pool is only as large as a known number of requests can fill.
    fn window_tokens_for_requests(&self, window: u32, settings: SglangMemorySettings) -> Option<u64> {
        let requests = settings.max_running_requests.filter(|_| !settings.shares_prefixes)?;
        let (page, width) = (u64::from(settings.page_size), u64::from(1 + self.draft_tokens()));
        let ahead = if width > 1 { 2 * width + page - 1 } else { 1 };
        let each = u64::from(window) + RETIREMENT_INTERVAL * width + page + ahead;
        let chunks = u64::from(settings.chunk?) * if settings.overlaps { 2 } else { 1 };
        Some((each * u64::from(requests) + chunks + page).next_multiple_of(page))
    }

    fn state_pool(&self, room: u64, each: u64, settings: SglangMemorySettings) -> StatePool {
        let tracking = match settings {
            SglangMemorySettings { shares_prefixes: false, .. } => 0,
            SglangMemorySettings { overlaps: true, .. } => 2,
            _ => u32::from(settings.page_size > 1),
        };
        let slots_per_request = if settings.shares_prefixes { 3 + tracking } else { 1 };
        // Each request that verifies drafts keeps the state after every one of its tokens.
        let verified = if self.draft_tokens() > 0 { u64::from(1 + self.draft_tokens()) } else { 0 };
        let of_requests = settings.max_running_requests.filter(|_| !settings.shares_prefixes);
        let slots = settings.max_mamba_cache_size.or(of_requests).unwrap_or_else(|| {
            let states = room as f64 / (1.0 + 1.0 / settings.mamba_full_memory_ratio) / each as f64;
            ((states - 1.0 - verified as f64) / (1.0 + verified as f64 / f64::from(slots_per_request))) as u32
        });
        let requests = (slots / slots_per_request).min(settings.max_running_requests.unwrap_or(u32::MAX));
        let bytes = each.saturating_mul(u64::from(slots) + 1 + verified * (u64::from(requests) + 1));
        StatePool { slots, tracking, slots_per_request, bytes }
    }
}

impl SglangPools {
    /// Of the full layers' pages, which are all that a router sees.
    pub fn layout(&self, max_model_len: u32, enable_prefix_caching: bool) -> KvLayout {
        let block_bytes = self.token_bytes * u64::from(self.page_size);
        KvLayout {
            block_bytes,
            stage_block_bytes: vec![block_bytes],
            host_block_bytes: block_bytes,
            ..KvLayout::weightless(self.page_size, max_model_len, enable_prefix_caching)
        }
    }

    /// How many decoding sequences of `tokens` that share no prefix fit in the pools.
    pub fn sequences_that_fit(&self, tokens: u32) -> u64 {
        let up = |tokens: u32| tokens.next_multiple_of(self.page_size);
        let of_windows = self.windows.map(|own| own.tokens / up(tokens.min(own.window + RETIREMENT_INTERVAL as u32)));
        let of_states = self.states.map(|own| own.slots / own.slots_per_request);
        of_windows.into_iter().chain(of_states).fold(self.max_total_tokens / up(tokens), u32::min).into()
    }
}

fn not_modelled(what: &str) -> Error {
    Error::new(format!("{what} is not modelled for SGLang")).key("engine.kind").remedy("use `engine.kind: vllm`")
}
