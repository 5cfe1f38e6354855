//! A plan, for a terminal.

use servesim_sim::plan::{
    CacheGroup, Explanation, KernelChoice, KvGroup, KvKind, Memory, Receipt, SglangPools, StepTime,
};

use super::layout::table;
use crate::text::{bytes, count, counted, figure, layout, percent, printable};

pub fn render(plan: &Explanation, with_rejected: bool) -> String {
    let kernels = kernels(&plan.kernels) + &if with_rejected { rejected(&plan.kernels) } else { String::new() };
    [heading(plan), memory(plan), cache(plan), kernels, steps(plan), readback(&plan.readback)].join("\n")
}

fn heading(plan: &Explanation) -> String {
    let kernels = plan.generation.as_ref().map_or("rooflines".into(), |own| format!("{} kernels", printable(own)));
    let timing =
        format!("from {kernels}, {}", if plan.calibration.is_some() { "calibrated" } else { "not calibrated" });
    let active = plan.active_parameters.filter(|active| *active < plan.parameters);
    let active = active.map_or_else(String::new, |active| format!(" ({} active)", figure(active as f64 / 1e9)));
    let conversion = match plan.materializer.as_str() {
        "identity" => String::new(),
        name => format!(" (converted by {})", printable(name)),
    };
    let drafting = plan.speculation.map_or_else(String::new, |own| {
        let assumed = if own.is_assumed { ", from a drafter assumed to be one layer like the model's" } else { "" };
        format!("  {} by {} for each decode{assumed}\n", counted(own.tokens.into(), "draft token"), own.method)
    });
    format!(
        "{} on {} × {}{}\n  {} billion parameters{active} in {} layers, for up to {} tokens per request\n  \
         weights {}{conversion}, KV cache {}\n{drafting}  step times for {}, {timing}\n",
        printable(&plan.model),
        plan.parallelism.gpus(),
        printable(&plan.gpu),
        layout(plan.parallelism, plan.nodes),
        figure(plan.parameters as f64 / 1e9),
        plan.layers,
        count(plan.max_model_len.into()),
        plan.quantization,
        plan.kv_cache_element,
        printable(&plan.engine),
    )
}

fn memory(plan: &Explanation) -> String {
    const BAR: f64 = 30.0;
    let Memory { gpu_bytes, weight_bytes, tower_bytes, drafter_bytes, reserve, kv_cache_bytes, unused_bytes, .. } =
        plan.memory;
    let parts = [
        ("weights", weight_bytes - tower_bytes - drafter_bytes),
        ("drafter", drafter_bytes),
        ("vision and audio towers", tower_bytes),
        (
            if plan.sglang_pools.is_some() { "activations and CUDA graphs" } else { "activations" },
            reserve.activation_bytes,
        ),
        ("expert workspace", reserve.expert_workspace_bytes),
        ("CUDA graphs", reserve.cuda_graph_bytes),
        ("communication", reserve.communication_bytes),
        ("runtime", reserve.runtime_bytes),
        ("KV cache", kv_cache_bytes),
        ("unused", unused_bytes),
    ];
    let rows = parts.into_iter().filter(|(_, size)| *size > 0).map(|(name, size)| {
        let share = size as f64 / gpu_bytes as f64;
        vec![name.to_owned(), bytes(size), percent(share), "█".repeat((share.min(1.0) * BAR).round() as usize)]
    });
    let stage =
        plan.memory.stage.map_or_else(String::new, |stage| format!(" of stage {stage}, which has the least room"));
    let mut text =
        format!("Memory of each GPU{stage}\n{}", table(&["total", &bytes(gpu_bytes), "", ""], &[0, 3], rows));
    let (blocks, block_size) = (count(plan.memory.kv_blocks), plan.memory.block_size);
    let whose = if plan.parallelism.data > 1 { "Each rank's" } else { "The" };
    text += &match plan.cache_groups[..] {
        [] => format!(
            "  {whose} KV cache has room for {} tokens, in pages of {block_size}.\n",
            count(plan.memory.kv_tokens)
        ),
        [CacheGroup { group: KvGroup { kind: KvKind::Full, .. }, .. }] => format!(
            "  {whose} KV cache has room for {} tokens: {blocks} blocks of {block_size}, at {} per token on each \
             GPU.\n",
            count(plan.memory.kv_tokens),
            bytes(plan.memory.kv_bytes_per_token),
        ),
        _ => format!(
            "  {whose} KV cache has {blocks} blocks of {} on each GPU, shared by all cache groups.\n",
            bytes(plan.memory.kv_cache_bytes / plan.memory.kv_blocks)
        ),
    };
    if plan.memory.is_overdrawn() {
        text += "  That is more than the GPU has: lower `num_gpu_blocks_override` or `kv_cache_memory_bytes`.\n";
    }
    if !plan.stages.is_empty() {
        let rows = plan.stages.iter().enumerate().map(|(stage, own)| {
            let sizes = [own.weight_bytes, own.reserved_bytes, own.kv_cache_bytes, own.unused_bytes];
            [stage.to_string()].into_iter().chain(sizes.map(bytes)).collect()
        });
        text += &format!("\n{}", table(&["stage", "weights", "reserve", "KV cache", "unused"], &[0], rows));
    }
    text
}

fn cache(plan: &Explanation) -> String {
    // Groups that are alike follow each other.
    let rows = plan.cache_groups.chunk_by(|a, b| a == b).map(|alike| {
        let CacheGroup { group, peak_blocks } = alike[0];
        let numbers = [alike.len() as u64, group.layers.into(), group.block_size.into(), peak_blocks];
        [group.kind.to_string()].into_iter().chain(numbers.map(count)).collect()
    });
    let header = ["kind", "groups", "layers per group", "tokens per block", "most blocks per request and group"];
    let fitting = plan
        .sequences_that_fit
        .iter()
        .map(|row| format!("{} of {} tokens", count(row.sequences), count(row.tokens.into())));
    if let Some(pools) = &plan.sglang_pools {
        return format!(
            "{}  Sequences that fit at once: {}.\n",
            sglang_pools(pools),
            fitting.collect::<Vec<_>>().join("; ")
        );
    }
    format!(
        "Cache groups\n{}  Sequences that fit at once: {}.\n  vLLM would log \"GPU KV cache size: {} tokens\".\n",
        table(&header, &[0], rows),
        fitting.collect::<Vec<_>>().join("; "),
        count(plan.memory.logged_kv_tokens),
    )
}

fn sglang_pools(pools: &SglangPools) -> String {
    let of_tokens = |name: &str, tokens: u32, each: u64| {
        vec![name.to_owned(), counted(tokens.into(), "token"), bytes(u64::from(tokens) * each)]
    };
    let rows = [
        Some(of_tokens("full layers", pools.max_total_tokens, pools.token_bytes)),
        pools.windows.map(|own| of_tokens("sliding layers", own.tokens, own.token_bytes)),
        pools.states.map(|own| vec!["states".into(), counted(own.slots.into(), "slot"), bytes(own.bytes)]),
    ];
    let table = table(&["pool", "size", "on each GPU"], &[0], rows.into_iter().flatten());
    format!("SGLang's pools, at a mem_fraction_static of {}\n{table}", pools.mem_fraction_static)
}

fn kernels(choices: &[KernelChoice]) -> String {
    let rows = choices.iter().map(|choice| {
        let format = choice.weights.map_or_else(String::new, |element| element.to_string());
        let size = if choice.weight_bytes > 0 { bytes(choice.weight_bytes) } else { String::new() };
        vec![choice.operation.clone(), choice.provider.clone(), format, size]
    });
    format!("Kernels\n{}", table(&["operation", "kernel", "weights", "size"], &[0, 1, 2], rows))
}

fn rejected(choices: &[KernelChoice]) -> String {
    let mut text = String::new();
    // Most projections make the same choice for the same reasons, which are worth reading once.
    let mut shown: Vec<&KernelChoice> = Vec::new();
    for choice in choices.iter().filter(|choice| !choice.rejected.is_empty()) {
        if shown.iter().any(|earlier| (&earlier.provider, &earlier.rejected) == (&choice.provider, &choice.rejected)) {
            continue;
        }
        shown.push(choice);
        let weights = choice.weights.map_or_else(String::new, |element| format!(" on {element} weights"));
        text += &format!("\n  Rejected in favour of {}{weights}\n", printable(&choice.provider));
        let lines = textwrap::Options::new(120).initial_indent("    ").subsequent_indent("      ");
        text.extend(choice.rejected.iter().map(|own| textwrap::fill(&printable(&own.to_string()), &lines) + "\n"));
    }
    text
}

fn steps(plan: &Explanation) -> String {
    let steps = &plan.steps;
    let Some(first) = steps.first() else { return String::new() };
    let titles: Vec<String> = steps
        .iter()
        .map(|step| match (step.prefill_tokens, step.decode_sequences) {
            (0, 1) => "1 decode".to_owned(),
            (0, decodes) => format!("{decodes} decodes"),
            (_, 0) => "1 prefill".to_owned(),
            (_, decodes) => format!("1 prefill + {decodes} decodes"),
        })
        .collect();
    let header: Vec<&str> = ["operation"].into_iter().chain(titles.iter().map(String::as_str)).collect();
    let row = |name: &str, time: &dyn Fn(&StepTime) -> f64| -> Vec<String> {
        [name.to_owned()].into_iter().chain(steps.iter().map(|step| format!("{:.3}", time(step)))).collect()
    };
    let operations = first.operations.iter().enumerate().filter(|(_, part)| part.ms > 0.0);
    let rows = operations
        .map(|(index, part)| row(&part.operation, &|step| step.operations[index].ms))
        .chain([row("whole step", &|step| step.total_ms)])
        .chain(
            (0..first.stages_ms.len()).map(|stage| row(&format!("  in stage {stage}"), &|step| step.stages_ms[stage])),
        );
    format!(
        "Step time in ms, with {} tokens in each sequence{}\n{}",
        count(first.context_tokens.into()),
        if plan.parallelism.data > 1 { " and the same batch on every rank" } else { "" },
        table(&header, &[0], rows)
    )
}

fn readback(receipt: &Receipt) -> String {
    let rows = receipt.groups.iter().map(|group| {
        vec![group.resource.clone(), group.element.to_string(), count(group.elements), bytes(group.bytes)]
    });
    format!(
        "Readback from GPU to host for {} sequences: {} in {} ms\n{}",
        receipt.groups.first().map_or(0, |group| group.participants),
        bytes(receipt.bytes),
        figure(receipt.time_ms),
        table(&["group", "type", "elements", "size"], &[0, 1], rows),
    )
}

#[cfg(test)]
mod tests {
    use servesim_sim::plan::{Catalog, Deployment, Gpu, MemorySettings, Parallelism, Plan, Quantization};

    use super::*;

    fn explanation(blocks: Option<u64>) -> Explanation {
        let gpu = Gpu::Named("a100-80gb".into());
        let deployment = Deployment {
            parallelism: Parallelism::tensor(2),
            quantization: Some(Quantization::ModeloptFp4),
            ..Deployment::new("llama-3.1-70b", "".as_ref(), &gpu)
        };
        let memory = MemorySettings {
            block_size: 16,
            gpu_memory_utilization: 0.9,
            max_num_batched_tokens: 2048,
            max_num_seqs: 256,
        };
        let plan = Plan::compile(Catalog::builtin(), &deployment).unwrap();
        let layout = plan.kv_layout(Default::default()).unwrap();
        plan.explain_in(&layout, memory, blocks.or(plan.kv_blocks_in(&layout, memory, None)).unwrap(), 6)
    }

    #[test]
    fn a_plan_fits_a_terminal_and_says_why_a_kernel_was_rejected() {
        let text = render(&explanation(None), true);
        assert!(text.lines().all(|line| line.chars().count() <= 120), "{text}");
        assert_eq!(text.matches("gemm-nvfp4: the GPU lacks fp4\n").count(), 1, "{text}");
        for part in [
            "llama-3.1-70b on 2 × a100-80gb",
            "not calibrated",
            "CUDA graphs",
            "communication",
            "mlp_all_reduce",
            "sampled_token_ranks",
        ] {
            assert!(text.contains(part), "{part} is missing from\n{text}");
        }
        assert!(!text.contains("more than the GPU has"));
    }

    #[test]
    fn an_override_beyond_the_gpu_is_pointed_out() {
        assert!(render(&explanation(Some(1_000_000)), false).contains("more than the GPU has"));
    }

    #[test]
    fn names_cannot_drive_the_terminal() {
        let mut plan = explanation(None);
        (plan.gpu, plan.kernels[2].provider) = ("\x1b[2J".into(), "\x1b[2J".into());
        assert!(!render(&plan, true).contains('\x1b'));
    }
}
