//! The defaults of SGLang's limits and pools, and its refusals that depend on them.

use servesim_actors::sglang::{SecondPool, Sglang};
use servesim_sim::plan::{EngineKind, Parallelism, Plan, SglangMemorySettings, SglangPools, SglangReserve};
use servesim_sim::{Error, Result};

use super::Request;
use crate::resolve::check::{maybe_within, require, unused, within};
use crate::resolve::planning::Source;
use crate::resolve::pool::{LONGEST_SEQUENCE, ResolvedEngine};
use crate::spec::{EngineSpec, SchedulePolicy, SglangSettings, layout_flags};

const MOST_TOKENS: u32 = 1 << 30;
/// The shortest context in which the front end takes a prompt.
const SHORTEST_CONTEXT: u32 = 7;
/// The default `chunked_prefill_size` on an H100, for scenarios that name no GPU.
const CHUNK: u32 = 8192;
const MAX_PREFILL_TOKENS: u32 = 16384;
const RUNNING_WITH_SPECULATION: u32 = 48;
/// SGLang's factor on `schedule_conservativeness` for attention ranks.
const CONSERVATIVENESS_OF_RANKS: f64 = 0.3;

impl Request<'_> {
    pub fn resolve(&self, plan: Option<&Plan>, source: Option<&Source>) -> Result<ResolvedEngine> {
        let flags = self.flags;
        let layout = self.planned.parallelism(plan.map(Plan::parallelism).unwrap_or_default());
        let problem = "data-parallel attention is modelled only for a model with experts";
        let is_modelled = layout.data == 1 || plan.is_some_and(Plan::has_experts);
        require(
            is_modelled,
            "engine.dp_size",
            problem,
            "use whole copies of the model: `dp_size` alone, or `cluster.replicas`",
        )?;
        let memory = self.memory(plan, layout.data)?;
        let fit = |plan: &Plan| plan.sglang_pools(memory)?.ok_or_else(|| self.does_not_fit(plan, memory, source));
        let pools = plan.map(fit).transpose()?;
        let given = memory.max_total_tokens.map(|tokens| tokens / memory.page_size * memory.page_size);
        let tokens = pools.map(|pools| pools.max_total_tokens).or(given).ok_or_else(|| {
            let error = Error::new("the size of the KV pool is unknown").key("engine.max_total_tokens");
            error.remedy("set this key, or give a `model` and a `gpu`")
        })?;
        let problem = format!("a KV pool of {tokens} tokens is too small for any request");
        require(tokens >= SHORTEST_CONTEXT, "engine.max_total_tokens", problem, "give the KV cache more memory")?;
        check_second_pool(flags, pools.as_ref(), memory)?;

        let (of_model, key) = (plan.map_or(LONGEST_SEQUENCE, Plan::max_model_len), "engine.context_length");
        let context = maybe_within(key, flags.context_length, SHORTEST_CONTEXT..=LONGEST_SEQUENCE)?.unwrap_or(of_model);
        let problem =
            format!("{context} is more than the model's limit of {of_model} tokens, so SGLang would refuse it");
        require(
            context <= of_model,
            key,
            problem,
            "lower this value, or give a config.json that allows a longer context",
        )?;
        let estimate = (u64::from(tokens) * 512 / u64::from(context)).clamp(2048, 4096) as u32;
        let states = pools.and_then(|pools| pools.states);
        let of_states = states.map_or(u32::MAX, |states| states.slots / states.slots_per_request);
        let running = memory.max_running_requests.unwrap_or(estimate).min(tokens / 2).min(of_states);
        let speculation = self.planned.speculative_config.as_ref();
        let mixes_chunks = flags.enable_mixed_chunk.unwrap_or_default();
        let problem =
            "this setting is not modelled with speculative decoding, or with state layers and the radix cache";
        let tracks_states = states.is_some() && memory.shares_prefixes;
        require(
            !mixes_chunks || !(speculation.is_some() || tracks_states),
            "engine.enable_mixed_chunk",
            problem,
            "remove this setting",
        )?;
        let conservativeness = flags.schedule_conservativeness.unwrap_or(1.0);
        let settings = SglangSettings {
            kind: EngineKind::Sglang,
            tp_size: layout.gpus(),
            dp_size: self.copies,
            attn_dp_size: layout.data,
            ep_size: if layout.expert { layout.gpus() } else { 1 },
            page_size: memory.page_size,
            mem_fraction_static: pools.map(|pools| pools.mem_fraction_static),
            max_total_tokens: tokens,
            context_length: context.min(tokens),
            max_running_requests: running * layout.data,
            chunked_prefill_size: memory.chunk.map_or(-1, |chunk| (chunk * layout.data) as i32),
            max_prefill_tokens: self.max_prefill_tokens()?,
            schedule_policy: flags.schedule_policy.unwrap_or_default(),
            schedule_conservativeness: within("engine.schedule_conservativeness", conservativeness, 0.0..=1e6)?,
            enable_mixed_chunk: mixes_chunks,
            disable_radix_cache: !memory.shares_prefixes,
            disable_overlap_schedule: !memory.overlaps,
            swa_tokens: pools.and_then(|pools| pools.windows).map(|windows| windows.tokens),
            max_mamba_cache_size: states.map(|states| states.slots.saturating_mul(layout.data)),
            speculative_algorithm: flags.speculative_algorithm,
            speculative_draft_model_path: flags.speculative_draft_model_path.clone(),
            speculative_num_steps: speculation.map(|config| config.num_speculative_tokens),
            speculative_acceptance_length: flags.speculative_acceptance_length,
            language_model_only: plan.is_some_and(Plan::is_language_model_only),
        };
        let kv_layout = pools.map(|pools| pools.layout(settings.context_length, memory.shares_prefixes));
        Ok(ResolvedEngine {
            settings: settings.into(),
            kv_layout,
            sglang_pools: pools,
            length_limited_by_pool: tokens < context,
        })
    }

    fn max_prefill_tokens(&self) -> Result<u32> {
        within(
            "engine.max_prefill_tokens",
            self.flags.max_prefill_tokens.unwrap_or(MAX_PREFILL_TOKENS),
            1..=MOST_TOKENS,
        )
    }

    /// `ranks` is the number of attention ranks.
    fn memory(&self, plan: Option<&Plan>, ranks: u32) -> Result<SglangMemorySettings> {
        let flags = self.flags;
        let is_on = |disabled: Option<bool>| disabled != Some(true);
        let (shares_prefixes, overlaps) = (is_on(flags.disable_radix_cache), is_on(flags.disable_overlap_schedule));
        let speculates = flags.speculative_algorithm.is_some();
        let caches_present_states = plan.is_some_and(Plan::has_states) && shares_prefixes && !overlaps && !speculates;
        let usual_page = plan.filter(|_| !caches_present_states).map_or(1, Plan::sglang_page_size);
        let page_size = within("engine.page_size", flags.page_size.unwrap_or(usual_page), 1..=4096)?;
        let (usual_chunk, key) = (plan.map_or(CHUNK, Plan::sglang_chunk), "engine.chunked_prefill_size");
        let chunk =
            within(key, flags.chunked_prefill_size.unwrap_or(usual_chunk as i32), -1..=LONGEST_SEQUENCE as i32)?;
        let chunk = u32::try_from(chunk).ok().map(|tokens| tokens / ranks);
        require(
            chunk.is_none_or(|tokens| tokens > 0 && tokens.is_multiple_of(page_size)),
            key,
            format!(
                "SGLang refuses chunks of {} tokens per rank with a `page_size` of {page_size}",
                chunk.unwrap_or_default()
            ),
            format!("use a multiple of {}, or -1 to turn chunked prefill off", page_size * ranks),
        )?;
        let running = maybe_within("engine.max_running_requests", flags.max_running_requests, 1..=1 << 20)?;
        let running = running.or(speculates.then_some(RUNNING_WITH_SPECULATION)).map(|all| (all / ranks).max(1));
        let reserve =
            SglangReserve { chunk, max_prefill_tokens: self.max_prefill_tokens()?, max_running_requests: running };
        let fraction = maybe_within("engine.mem_fraction_static", flags.mem_fraction_static, 0.01..=1.0)?;
        let window_share =
            within("engine.swa_full_tokens_ratio", flags.swa_full_tokens_ratio.unwrap_or(0.8), 0.001..=1.0)?;
        let state_share = flags.mamba_full_memory_ratio.unwrap_or(0.9);
        let slots = maybe_within("engine.max_mamba_cache_size", flags.max_mamba_cache_size, 1..=1 << 24)?;
        Ok(SglangMemorySettings {
            page_size,
            mem_fraction_static: fraction.or(plan.map(|plan| plan.sglang_memory_fraction(reserve))).unwrap_or(1.0),
            max_total_tokens: maybe_within("engine.max_total_tokens", flags.max_total_tokens, page_size..=MOST_TOKENS)?,
            max_running_requests: running,
            chunk,
            shares_prefixes,
            overlaps,
            swa_full_tokens_ratio: is_on(flags.disable_hybrid_swa_memory).then_some(window_share),
            max_mamba_cache_size: slots.map(|all| all / ranks),
            mamba_full_memory_ratio: within("engine.mamba_full_memory_ratio", state_share, 0.001..=1000.0)?,
        })
    }

    fn does_not_fit(&self, plan: &Plan, memory: SglangMemorySettings, source: Option<&Source>) -> Error {
        let has_room = |plan: &Plan, memory| plan.sglang_pools(memory).is_ok_and(|pools| pools.is_some());
        let fits = |plan: &Plan| {
            let Parallelism { pipeline, data, .. } = plan.parallelism();
            pipeline == 1 && self.memory(Some(plan), data).is_ok_and(|memory| has_room(plan, memory))
        };
        let smallest = source.and_then(|source| source.usual_layouts().find(fits)).map(|fitting| {
            let [new, old] = [&fitting, plan].map(|plan| layout_flags(plan.parallelism(), EngineKind::Sglang));
            let changed = new.into_iter().zip(old).filter(|(new, old)| new != old);
            let changed: Vec<_> = changed.map(|((key, value), _)| format!("`engine.{key}: {value}`")).collect();
            format!("set {}", changed.join(" and "))
        });
        let remedies = [
            smallest,
            has_room(plan, SglangMemorySettings { mem_fraction_static: 0.95, ..memory })
                .then(|| "raise `engine.mem_fraction_static`".into()),
            plan.has_states().then(|| "lower `engine.max_running_requests` or `engine.max_mamba_cache_size`".into()),
            Some("choose a GPU with more memory".into()),
        ];
        let problem = format!(
            "{} does not fit on {} × {}: a `mem_fraction_static` of {} leaves no KV cache, so SGLang would not start",
            plan.model_name(),
            plan.parallelism().gpus(),
            plan.gpu_name(),
            memory.mem_fraction_static,
        );
        Error::new(problem).key("model").remedy(remedies.into_iter().flatten().collect::<Vec<_>>().join(", or "))
    }
}

fn check_second_pool(flags: &EngineSpec, pools: Option<&SglangPools>, memory: SglangMemorySettings) -> Result<()> {
    let (windows, states) = pools.map_or((None, None), |pools| (pools.windows, pools.states));
    let ineffective = [("swa_full_tokens_ratio", flags.swa_full_tokens_ratio.is_some() && windows.is_none())];
    unused("engine.", &ineffective, "without a pool for sliding layers")?;
    let of_states = [
        ("max_mamba_cache_size", flags.max_mamba_cache_size.is_some()),
        ("mamba_full_memory_ratio", flags.mamba_full_memory_ratio.is_some()),
        ("mamba_ssm_dtype", flags.mamba_ssm_dtype.is_some()),
    ];
    unused("engine.", &of_states.map(|(key, given)| (key, given && states.is_none())), "without state layers")?;
    if let Some(own) = windows {
        let problem = format!(
            "the sliding layers' pool of {} tokens is smaller than one window, so SGLang would not start",
            own.tokens
        );
        require(
            own.window + memory.page_size < own.tokens,
            "engine.swa_full_tokens_ratio",
            problem,
            "raise this value",
        )?;
    }
    if let Some(own) = states {
        let problem = format!("{} state slots are too few for one request, so SGLang would not start", own.slots);
        require(own.slots >= own.slots_per_request, "engine.max_mamba_cache_size", problem, "raise this value")?;
        let problem = "with state layers and the radix cache, SGLang refuses a page that does not divide 256 tokens";
        require(own.tracking == 0 || 256u32.is_multiple_of(memory.page_size), "engine.page_size", problem, "use 64")?;
    }
    Ok(())
}

pub fn rules(settings: &SglangSettings, pools: Option<&SglangPools>) -> Sglang {
    let windows = pools.and_then(|pools| pools.windows);
    let windows = windows.map(|own| SecondPool::Windows { pages: own.tokens / settings.page_size, tokens: own.window });
    let states = pools.and_then(|pools| pools.states);
    let factor = if settings.attn_dp_size > 1 { CONSERVATIVENESS_OF_RANKS } else { 1.0 };
    Sglang {
        longest_prefix_first: settings.schedule_policy == SchedulePolicy::Lpm && !settings.disable_radix_cache,
        conservativeness: settings.schedule_conservativeness * factor,
        mixes_chunks: settings.enable_mixed_chunk && settings.chunked_prefill_size > 0,
        second_pool: windows.or(states.map(|own| SecondPool::States { slots: own.slots, tracking: own.tracking })),
    }
}
