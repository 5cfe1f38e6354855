//! Reasons why vLLM 0.33 would refuse a command, although a scenario can still be made from it.
//!
//! The value of a flag that is not modelled may be a secret, so no reason quotes one.

use crate::Pool;
use servesim_sim::plan::WeightSource;

use super::flags::Flag;
use super::names::{CACHE_DTYPES, QUANTIZATIONS, is_in};

const CHOICES: [(&str, &str); 4] = [
    ("dtype", "auto bfloat16 float float16 float32 half"),
    ("kv-cache-dtype", CACHE_DTYPES),
    ("quantization", QUANTIZATIONS),
    ("scheduling-policy", "fcfs priority"),
];
/// Modelled flags that take no `k` or `M`.
const PLAIN_NUMBERS: &str = "\
    block-size data-parallel-size long-prefill-token-threshold max-num-seqs num-gpu-blocks-override
    pipeline-parallel-size tensor-parallel-size";
const POSITIVE_NUMBERS: &str = "\
    block-size data-parallel-size device-memory-utilization gpu-memory-utilization max-model-len
    max-num-batched-tokens max-num-seqs pipeline-parallel-size tensor-parallel-size";
/// Pairs of a flag and another flag that it needs.
const DEPENDENT: [(&str, &str); 2] =
    [("enable-auto-tool-choice", "tool-call-parser"), ("enable-log-outputs", "enable-log-requests")];
/// No CUDA attention kernel takes a block size that is not a multiple of this.
const KERNEL_BLOCK_SIZE: u32 = 16;

/// The reasons that follow from the flags alone.
pub fn of_flags(flags: &[Flag]) -> Vec<String> {
    let is_on = |name: &str| flags.iter().rfind(|flag| flag.name == name).is_some_and(|flag| flag.on);
    let lacking = DEPENDENT.into_iter().filter(|(name, needed)| is_on(name) && !is_on(needed));
    let own = flags.iter().filter_map(|flag| Some(format!("`{}` {}", flag.spelling, of_flag(flag)?)));
    own.chain(lacking.map(|(name, needed)| format!("`--{name}` needs `--{needed}`"))).collect()
}

fn of_flag(flag: &Flag) -> Option<String> {
    let (name, value) = (flag.name, flag.values.first().map(String::as_str));
    let number = value.and_then(|value| value.parse::<f64>().ok());
    let choices = CHOICES.iter().find(|(chosen, _)| *chosen == name).map(|(_, choices)| *choices);
    let problem = match value {
        _ if name.is_empty() => "is not a vLLM flag, or is a prefix of several flags",
        Some(_) if flag.is_switch() => "takes no value",
        _ if flag.has_stray_word() => "is followed by a word that belongs to no flag",
        None if !flag.is_switch() && name != "hf-token" => "needs a value",
        None => return None,
        Some(value) if value.contains('$') || (value == "None" && is_optional(name)) => return None,
        Some(value) if choices.is_some_and(|choices| !is_in(choices, value)) => {
            let choices: Vec<_> = choices?.split_whitespace().collect();
            let meant = servesim_sim::nearest(value, choices).map(|near| format!("; did you mean {near}?"));
            return Some(format!("has no choice `{value}`{}", meant.unwrap_or_default()));
        }
        Some(_) if is_in(PLAIN_NUMBERS, name) && number.is_none() => "takes a plain number, with no unit",
        Some(_) if is_in(POSITIVE_NUMBERS, name) && number == Some(0.0) => "must be more than 0",
        Some(_)
            if name.ends_with("memory-utilization") && number.is_some_and(|share| !(0.0..=1.0).contains(&share)) =>
        {
            "must be a share between 0 and 1"
        }
        Some(_)
            if is_in("override-generation-config kv-transfer-config speculative-config", name)
                && flag.object().is_none() =>
        {
            "takes a JSON object"
        }
        Some(_) => return None,
    };
    Some(problem.to_owned())
}

fn is_optional(name: &str) -> bool {
    is_in("kv-transfer-config num-gpu-blocks-override quantization speculative-config", name)
}

/// The reasons that follow from the settings, however they are written as a command.
pub fn of_settings(pool: &Pool) -> Vec<String> {
    let is_on_cuda = pool.plan.as_ref().is_some_and(|plan| plan.is_on_cuda());
    let odd_blocks = is_on_cuda && !pool.settings.block_size.is_multiple_of(KERNEL_BLOCK_SIZE);
    let reason = || format!("its attention kernels need a `--block-size` that is a multiple of {KERNEL_BLOCK_SIZE}");
    odd_blocks.then(reason).into_iter().collect()
}

/// Unless a command asks for the longest length that fits, vLLM wants room for the model's whole length.
pub fn of_length(pool: &Pool, is_all_modelled: bool) -> Option<String> {
    let whole = pool.plan.as_ref().filter(|_| pool.length_limited_by_pool)?.max_model_len();
    let (room, doubt) =
        (pool.settings.max_model_len, if is_all_modelled { "" } else { " (ignoring the flags that are not modelled)" });
    Some(format!(
        "the model's length is {whole} tokens, but the KV pool has room for about {room}{doubt}. Add \
         `--max-model-len auto`, which the scenario assumes"
    ))
}

/// The reasons that depend on the model and the GPU, except the one from `of_length`.
pub fn of_deployment(pool: &Pool) -> Vec<String> {
    let mut reasons = of_settings(pool);
    let Some(plan) = &pool.plan else { return reasons };
    if plan.weight_source() == WeightSource::OtherCheckpoint {
        reasons.push(format!(
            "it cannot make {} from 16-bit weights. Serve a checkpoint that is quantized already, which the scenario \
             assumes",
            plan.weight_format(),
        ));
    }
    reasons
}
