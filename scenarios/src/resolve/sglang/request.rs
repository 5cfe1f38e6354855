//! The parallel layout and the speculative decoding that SGLang's flags select. Refuses what is not modelled for
//! SGLang.

use servesim_sim::plan::{Drafting, EngineKind, Parallelism};
use servesim_sim::{Error, Result};

use crate::resolve::check::{maybe_within, require, unused, within};
use crate::spec::{EngineSpec, EvictionName, Spec, SpeculativeAlgorithm, SpeculativeConfig, counterpart};

/// SGLang's default for a model's own MTP layer.
const MTP_STEPS: u32 = 3;

pub struct Request<'a> {
    pub flags: &'a EngineSpec,
    /// The flags that the plan depends on, under vLLM's names.
    pub planned: EngineSpec,
    /// Whole copies of the model in a replica.
    pub copies: u32,
}

impl<'a> Request<'a> {
    pub fn of(flags: &'a EngineSpec, spec: &Spec) -> Result<Self> {
        let not_modelled = [
            ("cluster.prefill_replicas", spec.cluster.prefill_replicas > Some(0), "disaggregation"),
            ("cache.host_size", spec.cache.host_size.0 > 0, "the hierarchical cache"),
            ("cache.shared", spec.cache.shared().is_some(), "the hierarchical cache"),
            ("cache.eviction", spec.cache.eviction != EvictionName::Lru, "eviction other than `lru`"),
        ];
        for (key, is_set, what) in not_modelled {
            require(!is_set, key, format!("{what} is not modelled for SGLang"), "remove this setting")?;
        }
        let (layout, copies) = layout(flags)?;
        let speculative_config = speculation(flags)?;
        // A saved plan has a layout of its own.
        let layout = Some(layout)
            .filter(|own| *own != Parallelism::default() || flags.tp_size.or(flags.tensor_parallel_size).is_some());
        let planned = EngineSpec {
            kind: flags.kind,
            tensor_parallel_size: layout.map(|layout| layout.tensor),
            data_parallel_size: layout.map(|layout| layout.data),
            enable_expert_parallel: layout.map(|layout| layout.expert),
            dtype: flags.dtype,
            quantization: flags.quantization,
            kv_cache_dtype: flags.kv_cache_dtype,
            gpu_memory_utilization: flags.mem_fraction_static,
            max_model_len: flags.context_length,
            speculative_config,
            language_model_only: flags.language_model_only,
            mamba_ssm_dtype: flags.mamba_ssm_dtype,
            ..EngineSpec::default()
        };
        Ok(Self { flags, planned, copies })
    }
}

/// Translates an error from compiling the plan, which uses vLLM's names, to SGLang's names.
pub fn reword(error: Error, flags: &EngineSpec) -> Error {
    let tensor = if flags.tensor_parallel_size.is_some() { "tensor_parallel_size" } else { "tp_size" };
    let ranks = if flags.enable_dp_attention.is_some() { "dp_size" } else { "attn_dp_size" };
    let phrases = [
        ("vLLM", "SGLang"),
        ("`engine.enable_expert_parallel: true`", "`engine.ep_size` to `tp_size`"),
        ("speculative_config.model", "speculative_draft_model_path"),
        ("speculative_config.method", "speculative_algorithm"),
        ("speculative_config.num_speculative_tokens", "speculative_num_steps"),
        ("tensor_parallel_size", tensor),
        ("data_parallel_size", ranks),
    ];
    let keys = ["enable_expert_parallel", "speculative_config", "gpu_memory_utilization", "max_model_len"];
    let keys = keys.map(|key| (key, counterpart(key, EngineKind::Sglang).expect("it is in the table")));
    error.reworded(|text| phrases.iter().chain(&keys).fold(text.into(), |text, (old, new)| text.replace(old, new)))
}

/// A size that SGLang spells in two ways.
fn size((short, value): (&str, Option<u32>), (long, alias): (&str, Option<u32>)) -> Result<u32> {
    let key = format!("engine.{}", if value.is_some() { short } else { long });
    let agree = value.zip(alias).is_none_or(|(value, alias)| value == alias);
    require(
        agree,
        &key,
        format!("`{long}` is another name for this setting, and has a different value"),
        "keep one of the two",
    )?;
    within(&key, value.or(alias).unwrap_or(1), 1..=Parallelism::MOST_GPUS)
}

/// The layout of one copy of the model, and the number of copies.
fn layout(flags: &EngineSpec) -> Result<(Parallelism, u32)> {
    let gpus = size(("tp_size", flags.tp_size), ("tensor_parallel_size", flags.tensor_parallel_size))?;
    let data = size(("dp_size", flags.dp_size), ("data_parallel_size", flags.data_parallel_size))?;
    let stages = size(("pp_size", flags.pp_size), ("pipeline_parallel_size", flags.pipeline_parallel_size))?;
    let key = if flags.pp_size.is_some() { "engine.pp_size" } else { "engine.pipeline_parallel_size" };
    require(
        stages == 1,
        key,
        "pipeline parallelism is not modelled for SGLang",
        "remove this setting, and raise `tp_size`",
    )?;

    let own_ranks = maybe_within("engine.attn_dp_size", flags.attn_dp_size, 1..=gpus)?.unwrap_or(1);
    let problem = "`attn_dp_size` together with a `dp_size` is not modelled";
    require(
        own_ranks == 1 || data == 1,
        "engine.attn_dp_size",
        problem,
        "keep one of the two, and use `cluster.replicas` for more copies",
    )?;
    let (ranks, copies) =
        if flags.enable_dp_attention == Some(true) { (data * own_ranks, 1) } else { (own_ranks, data) };
    let ineffective = [("enable_dp_attention", flags.enable_dp_attention == Some(true) && ranks == 1)];
    unused("engine.", &ineffective, "without a `dp_size`")?;
    let key = if own_ranks > 1 { "engine.attn_dp_size" } else { "engine.dp_size" };
    let problem = format!("SGLang refuses {ranks} attention ranks on a `tp_size` of {gpus}");
    require(
        gpus.is_multiple_of(ranks),
        key,
        problem,
        "set `tp_size` to the total GPUs of all ranks, which is a multiple of their number",
    )?;
    within("engine.dp_size", copies, 1..=Parallelism::MOST_GPUS / gpus)?;
    let experts = flags.ep_size.unwrap_or(1);
    let problem = "expert parallelism over only some of the GPUs is not modelled";
    require([1, gpus].contains(&experts), "engine.ep_size", problem, format!("set it to 1 or to `tp_size`, {gpus}"))?;
    Ok((Parallelism { tensor: gpus / ranks, data: ranks, pipeline: 1, expert: experts > 1 }, copies))
}

fn speculation(flags: &EngineSpec) -> Result<Option<SpeculativeConfig>> {
    let Some(algorithm) = flags.speculative_algorithm else {
        let [_, given] = flags.given();
        let ineffective: Vec<_> = given.into_iter().map(|key| (key, key.starts_with("speculative_"))).collect();
        return unused("engine.", &ineffective, "without `speculative_algorithm`").map(|()| None);
    };
    let (drafter, key) = (flags.speculative_draft_model_path.clone(), "engine.speculative_num_steps");
    let is_mtp = drafter.is_none() && algorithm != SpeculativeAlgorithm::Eagle3;
    let problem = "SGLang's default depends on the model, and for Llama is a tree of drafts, which is not modelled";
    require(is_mtp || flags.speculative_num_steps.is_some(), key, problem, "set the number of draft steps, such as 3")?;
    let steps = within(key, flags.speculative_num_steps.unwrap_or(MTP_STEPS), 1..=Drafting::MOST_TOKENS)?;
    let is_chain = flags.speculative_eagle_topk.is_none_or(|branches| branches == 1);
    require(is_chain, "engine.speculative_eagle_topk", "a tree of drafts is not modelled", "set it to 1")?;
    require(
        flags.speculative_num_draft_tokens.is_none_or(|tokens| tokens == steps + 1),
        "engine.speculative_num_draft_tokens",
        format!("with a `speculative_eagle_topk` of 1, SGLang makes it {}", steps + 1),
        "remove this setting, or change `speculative_num_steps`",
    )?;
    let (length, key) = (flags.speculative_acceptance_length, "engine.speculative_acceptance_length");
    let problem = "the acceptance length is missing: how often drafts are accepted depends on your traffic";
    require(length.is_some(), key, problem, "set it to the \"accept len\" in SGLang's log")?;
    maybe_within(key, length, 1.0..=f64::from(steps + 1))?;
    Ok(Some(algorithm.config(drafter, steps, length)))
}
