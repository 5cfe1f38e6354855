//! What vLLM refuses of `engine.speculative_config`, and what is not modelled.

use servesim_sim::Result;
use servesim_sim::plan::{DraftMethod, Drafting, KvKind, KvLayout};

use super::check::{maybe_within, require, unused, within};
use crate::spec::{EngineSettings, SpeculativeConfig};

const PREFIX: &str = "engine.speculative_config.";

fn key(name: &str) -> String {
    format!("{PREFIX}{name}")
}

/// The checks that depend on no other setting.
pub fn check(config: &SpeculativeConfig) -> Result<()> {
    let drafts = within(&key("num_speculative_tokens"), config.num_speculative_tokens, 1..=Drafting::MOST_TOKENS)?;
    let (length, rates) = (config.synthetic_acceptance_length, &config.synthetic_acceptance_rates);
    require(
        length.is_some() || rates.is_some(),
        "engine.speculative_config",
        "the acceptance length is missing: how often drafts are accepted depends on your traffic",
        "add `synthetic_acceptance_length`: the \"Mean acceptance length\" in vLLM's log",
    )?;
    maybe_within(&key("synthetic_acceptance_length"), length, 1.0..=f64::from(drafts + 1))?;
    if let Some(rates) = rates {
        let key = key("synthetic_acceptance_rates");
        require(
            length.is_none(),
            &key,
            "vLLM refuses these rates together with `synthetic_acceptance_length`",
            "keep one of the two",
        )?;
        let problem = format!("there are {} rates for {drafts} drafts", rates.len());
        require(rates.len() == drafts as usize, &key, problem, "give one rate for each of `num_speculative_tokens`")?;
        rates.iter().try_for_each(|rate| within(&key, *rate, 0.0..=1.0).map(drop))?;
        let remedy = "give for each draft the chance that it and all before it are accepted";
        require(rates.is_sorted_by(|a, b| a >= b), &key, "vLLM refuses rates that increase", remedy)?;
    }
    let is_eagle = matches!(config.method, DraftMethod::Eagle | DraftMethod::Eagle3);
    let ineffective = [
        ("model", config.model.is_some() && !is_eagle),
        ("disable_lookahead_block_hashes", config.disable_lookahead_block_hashes && !config.has_drafter()),
        ("prompt_lookup_max", config.prompt_lookup_max.is_some() && config.has_drafter()),
        ("prompt_lookup_min", config.prompt_lookup_min.is_some() && config.has_drafter()),
    ];
    unused(PREFIX, &ineffective, &format!("with the method {}", config.method))?;
    let longest = maybe_within(&key("prompt_lookup_max"), config.prompt_lookup_max, 1..=u32::MAX)?;
    maybe_within(&key("prompt_lookup_min"), config.prompt_lookup_min, 1..=longest.unwrap_or(u32::MAX)).map(drop)
}

/// Checks speculative decoding against the other settings. With a KV connector, it also turns on
/// `disable_lookahead_block_hashes`, as vLLM does.
pub fn settle(settings: &mut EngineSettings, layout: Option<&KvLayout>, has_connector: bool) -> Result<()> {
    let Some(config) = &mut settings.speculative_config else { return Ok(()) };
    config.disable_lookahead_block_hashes |= has_connector && config.has_drafter();
    let (drafts, block) = (config.num_speculative_tokens, settings.block_size);
    let problem = format!("as many drafts as a block of {block} tokens, or more, are not modelled");
    require(drafts < block, &key("num_speculative_tokens"), problem, "lower this value, or raise `block_size`")?;
    let problem = format!("the token budget is too small for one token and its {drafts} drafts");
    require(settings.max_num_batched_tokens > drafts, "engine.max_num_batched_tokens", problem, "raise this value")?;
    require(
        !(1..=drafts).contains(&settings.long_prefill_token_threshold),
        "engine.long_prefill_token_threshold",
        format!("a threshold too small for one token and its {drafts} drafts is not modelled"),
        "raise this value, or remove it",
    )?;
    require(
        settings.async_scheduling || settings.pipeline_parallel_size == 1,
        "engine.async_scheduling",
        "speculative decoding in a pipeline without async scheduling is not modelled",
        "turn `async_scheduling` on",
    )?;
    let all_slide = |layout: &KvLayout| layout.groups.iter().all(|group| matches!(group.kind, KvKind::Sliding { .. }));
    require(
        !(config.disable_lookahead_block_hashes && settings.enable_prefix_caching && layout.is_some_and(all_slide)),
        "engine.speculative_config",
        "if all layers use a sliding window, a drafter is not modelled together with \
         `disable_lookahead_block_hashes`, a host cache or prefill replicas",
        "remove those settings, or set `enable_prefix_caching: false`",
    )
}
