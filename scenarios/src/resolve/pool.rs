//! One kind of replica: its plan, its engine's settings, and the engine that they make.

use std::path::Path;
use std::sync::Arc;

use servesim_actors::engine::{DataParallel, Engine, Lockstep, Reservation, Role};
use servesim_actors::fleet::Factory;
use servesim_actors::policy::routing::Routing;
use servesim_actors::policy::{eviction, queueing};
use servesim_actors::protocol::PoolId;
use servesim_actors::speculation::{HitRule, Speculation};
use servesim_actors::timing::Timing;
use servesim_sim::plan::{
    Catalog, EngineDefaults, EngineKind, Explanation, Gpu, KvLayout, Memory, Parallelism, Plan, SequencesThatFit,
    SglangPools,
};
use servesim_sim::{Error, Result};

use super::check::{maybe_within, require, unused, within};
use super::planning::{self, Source};
use super::{routing, sglang, speculation, tiers, vllm};
use crate::spec::tree::same_name;
use crate::spec::{EngineSettings, EngineSpec, EvictionName, RoutingSpec, ScalarOr, SchedulingPolicy, Spec};

pub const MOST_BLOCKS: u32 = 1 << 30;

/// The longest `max_model_len` or `context_length`, in tokens.
pub const LONGEST_SEQUENCE: u32 = 1 << 27;
pub const SERVE: PoolId = PoolId(0);
pub const PREFILL: PoolId = PoolId(1);

/// Replicas of one kind.
#[derive(Clone)]
pub struct Pool {
    pub id: PoolId,
    /// The replicas at the start of the run.
    pub replicas: u32,
    pub routing: RoutingSpec,
    pub(super) make_routing: Factory<dyn Routing>,
    /// None with linear timing and no model.
    pub plan: Option<Arc<Plan>>,
    /// Why the calibration may not be valid here.
    pub calibration_caveat: Option<String>,
    pub settings: EngineSettings,
    /// None without a model, where the pool is one group that keeps every token.
    pub kv_layout: Option<KvLayout>,
    /// Set for SGLang. `kv_layout` then describes only the pages of the full-attention layers.
    pub sglang_pools: Option<SglangPools>,
    /// Whether it is the KV pool, and not the model or the scenario, that sets `max_model_len`.
    pub length_limited_by_pool: bool,
    pub price_per_gpu_hour: Option<f64>,
    pub engine: Arc<Engine>,
}

/// An engine's settings with their defaults filled in, and the pools that they give, as in a [`Pool`].
pub struct ResolvedEngine {
    pub settings: EngineSettings,
    pub kv_layout: Option<KvLayout>,
    pub sglang_pools: Option<SglangPools>,
    pub length_limited_by_pool: bool,
}

/// What may differ between the pools.
pub struct PoolSpec<'a> {
    pub id: PoolId,
    pub role: Role,
    pub replicas: u32,
    pub routing: &'a RoutingSpec,
    pub gpu: Option<&'a Gpu>,
    pub plan: Option<&'a Path>,
    pub engine: &'a EngineSpec,
    /// Whether these replicas prefill, and so have a use for the host tier.
    pub prefills: bool,
}

impl Pool {
    pub(super) fn resolve(own: &PoolSpec, spec: &Spec, catalog: Option<&Catalog>, folder: &Path) -> Result<Self> {
        own.engine.check_kind()?;
        let is_sglang = own.engine.kind() == EngineKind::Sglang;
        let request = is_sglang.then(|| sglang::Request::of(own.engine, spec)).transpose()?;
        let in_own_terms = |error| if is_sglang { sglang::reword(error, own.engine) } else { error };
        let own = &PoolSpec { engine: request.as_ref().map_or(own.engine, |request| &request.planned), ..*own };
        own.engine.speculative_config.iter().try_for_each(speculation::check)?;
        own.engine.parallelism(Parallelism::default()).validate()?;
        let source = Source::of(own, spec, catalog, folder);
        let (plan, calibration_caveat) =
            planning::calibrated_plan(own, spec, source.as_ref(), folder).map_err(in_own_terms)?;
        let ResolvedEngine { settings, kv_layout, sglang_pools, length_limited_by_pool } = match &request {
            Some(request) => request.resolve(plan.as_ref(), source.as_ref())?,
            None => vllm::resolve(own.engine, spec, plan.as_ref(), source.as_ref())?,
        };
        let price_per_gpu_hour = price(spec, own.gpu, plan.as_ref())?;
        let engine = Arc::new(engine(own, spec, &settings, plan.as_ref(), kv_layout.as_ref(), sglang_pools.as_ref())?);
        Ok(Self {
            id: own.id,
            replicas: own.replicas,
            routing: own.routing.clone(),
            make_routing: routing::resolve(own.routing, &engine, own.prefills)?,
            price_per_gpu_hour,
            engine,
            plan: plan.map(Arc::new),
            calibration_caveat,
            settings,
            kv_layout,
            sglang_pools,
            length_limited_by_pool,
        })
    }

    /// The GPUs at the start of the run.
    pub fn gpus(&self) -> u32 {
        self.replicas * self.settings.gpus()
    }

    /// How each GPU's memory is used. None without a model.
    pub fn memory(&self) -> Option<Memory> {
        let (settings, (plan, layout)) = (&self.settings, self.plan.as_ref().zip(self.kv_layout.as_ref())?);
        Some(match &self.sglang_pools {
            Some(pools) => plan.sglang_memory(pools),
            None => plan.memory_in(layout, settings.memory(), settings.num_gpu_blocks.into()),
        })
    }

    /// None without a model. It counts the sequences that fit at `lengths`, or at the usual ones if there are none.
    pub fn explain(&self, logprobs: u32, lengths: &[u32]) -> Option<Explanation> {
        let (blocks, (plan, layout)) =
            (self.settings.num_gpu_blocks.into(), self.plan.as_ref().zip(self.kv_layout.as_ref())?);
        let mut shown = plan.explain_in(layout, self.settings.memory(), blocks, logprobs);
        let usual: Vec<_> = shown.sequences_that_fit.iter().map(|row| row.tokens).collect();
        let fitting = |&tokens: &u32| {
            let of_sglang = self.sglang_pools.map(|pools| pools.sequences_that_fit(tokens));
            SequencesThatFit {
                tokens,
                sequences: of_sglang.unwrap_or_else(|| layout.sequences_that_fit(blocks, tokens)),
            }
        };
        shown.sequences_that_fit = (if lengths.is_empty() { &usual } else { lengths }).iter().map(fitting).collect();
        if self.sglang_pools.is_some() {
            let &EngineSettings { max_num_batched_tokens, max_num_seqs, .. } = &self.settings;
            shown.engine_defaults = EngineDefaults { max_num_batched_tokens, max_num_seqs };
            (shown.memory, shown.cache_groups, shown.sglang_pools) = (self.memory()?, Vec::new(), self.sglang_pools);
        }
        Some(shown)
    }
}

fn engine(
    own: &PoolSpec,
    spec: &Spec,
    settings: &EngineSettings,
    plan: Option<&Plan>,
    layout: Option<&KvLayout>,
    sglang_pools: Option<&SglangPools>,
) -> Result<Engine> {
    let of_a_cache = [
        ("host_size", spec.cache.host_size.0 > 0),
        ("shared", spec.cache.shared().is_some()),
        ("eviction", spec.cache.eviction != EvictionName::default()),
    ];
    if own.prefills && !settings.enable_prefix_caching {
        unused("cache.", &of_a_cache, "without prefix caching")?;
    }
    let offload_prompt_only = spec.cache.offload_prompt_only.unwrap_or(true);
    let ineffective = [("offload_prompt_only", !offload_prompt_only && !spec.cache.offloads())];
    unused("cache.", &ineffective, "without a `host_size` or a `shared` cache")?;
    if own.role == Role::Prefill {
        let own_cap = settings.override_generation_config != spec.engine.override_generation_config;
        let of_answers =
            [("engine.override_generation_config", own_cap), ("cache.offload_prompt_only", !offload_prompt_only)];
        unused("", &of_answers, "on replicas that only prefill")?;
    }
    let reserves_beside_drafts = settings.reserve_max_tokens && settings.speculative_config.is_some();
    require(
        !reserves_beside_drafts,
        "engine.reserve_max_tokens",
        "this setting is not modelled with speculative decoding",
        "remove this setting",
    )?;
    let ranks = settings.data_parallel_size;
    let host_blocks = layout.map_or(0, |layout| spec.cache.host_size.0 / u64::from(ranks) / layout.host_block_bytes);
    require(
        spec.cache.host_size.0 == 0 || host_blocks > 0,
        "cache.host_size",
        "the size is less than one block of KV cache",
        "raise this value",
    )?;
    Ok(Engine {
        sglang: settings.sglang.as_ref().map(|own| sglang::rules(own, sglang_pools)),
        role: own.role,
        gpus: settings.gpus(),
        stages: within("engine.pipeline_parallel_size", settings.pipeline_parallel_size, 1..=Engine::MOST_STAGES)?,
        data_parallel: DataParallel {
            ranks,
            api_servers: settings.api_server_count,
            lockstep: plan.is_some_and(|plan| plan.parallelism().data > 1 && plan.has_experts()).then_some(Lockstep {
                sync_interval: settings.dp_sync_interval,
                prefill_interval: settings.prefill_schedule_interval,
            }),
        },
        speculation: settings.speculative_config.as_ref().map(|config| {
            // For a model with states, SGLang hashes pages without the next token.
            let looks_ahead = config.has_drafter() && sglang_pools.is_none_or(|pools| pools.states.is_none());
            let hit_rule = match (looks_ahead, config.disable_lookahead_block_hashes) {
                (false, _) => HitRule::Usual,
                (true, false) => HitRule::NextToken,
                (true, true) => HitRule::DropLastBlock,
            };
            Speculation::new(&config.acceptance_rates(), hit_rule)
        }),
        kv: layout.cloned().unwrap_or_else(|| {
            KvLayout::weightless(settings.block_size, settings.max_model_len, settings.enable_prefix_caching)
        }),
        retention_interval: settings.prefix_cache_retention_interval,
        blocks: settings.num_gpu_blocks,
        host_blocks: if own.prefills { host_blocks.min(MOST_BLOCKS.into()) as u32 } else { 0 },
        shared_cache: tiers::shared(&spec.cache, layout.filter(|_| own.prefills))?,
        offload_prompt_only,
        max_new_tokens: settings.override_generation_config.map(|config| config.max_new_tokens),
        max_num_seqs: settings.max_num_seqs,
        max_num_batched_tokens: settings.max_num_batched_tokens,
        long_prefill_token_threshold: Some(settings.long_prefill_token_threshold).filter(|tokens| *tokens > 0),
        watermark_blocks: (settings.watermark * f64::from(settings.num_gpu_blocks)) as u32,
        chunked_prefill: settings.enable_chunked_prefill,
        async_scheduling: settings.async_scheduling,
        reservation: match (settings.reserve_max_tokens, settings.scheduler_reserve_full_isl) {
            (true, _) => Reservation::MaxTokens,
            (false, true) => Reservation::Prompt,
            (false, false) => Reservation::FirstChunk,
        },
        queueing: match settings.scheduling_policy {
            SchedulingPolicy::Fcfs => &queueing::Fcfs,
            SchedulingPolicy::Priority => &queueing::Priority,
            SchedulingPolicy::ShortestPrompt => &queueing::ShortestPrompt,
        },
        eviction: match spec.cache.eviction {
            EvictionName::Lru => &eviction::Lru,
            EvictionName::Fifo => &eviction::Fifo,
            EvictionName::Lfu => &eviction::Lfu,
            EvictionName::Lru2 => &eviction::Lru2,
        },
        timing: match spec.timing.linear {
            Some(linear) => Timing::Linear(linear),
            None => Timing::Plan(
                plan.expect("only linear timing does without a plan").stage_costs(settings.async_scheduling),
            ),
        },
        step_scale: maybe_within("timing.step_scale", spec.timing.step_scale, 0.001..=1000.0)?,
        host_link: plan.map(Plan::host_link),
    })
}

/// A table of prices may name the GPU as the scenario does, or as the catalog does.
fn price(spec: &Spec, gpu: Option<&Gpu>, plan: Option<&Plan>) -> Result<Option<f64>> {
    let key = "price_per_gpu_hour";
    let price = match &spec.price_per_gpu_hour {
        None => return Ok(None),
        Some(ScalarOr::Scalar(price)) => price,
        Some(ScalarOr::Mapping(prices)) => {
            let name = plan.map_or("", Plan::gpu_name);
            let names_it = |known: &str| {
                same_name(known, name) || matches!(gpu, Some(Gpu::Named(given)) if same_name(known, given))
            };
            let missing = || {
                Error::new(format!("there is no price for the GPU `{name}`"))
                    .key(key)
                    .remedy("add a price for this GPU, or give a single price for all")
            };
            prices.iter().find(|(known, _)| names_it(known)).ok_or_else(missing)?.1
        }
    };
    within(key, *price, 0.0..=1e9).map(Some)
}
