//! What no recording shows: the front end, the defaults, attention ranks and the refusals.

use serde_json::{Value, json};
use servesim_actors::protocol::{Outcome as Fate, Refusal};
use servesim_reports::Summary;
use servesim_scenarios::spec::SglangSettings;

use crate::support::{Watch, row, toy, toy_scenario, try_resolve, try_run, with};

fn sglang(mut flags: Value) -> Value {
    flags["kind"] = "sglang".into();
    flags
}

fn on(model: &str, gpu: &str, flags: Value) -> Value {
    toy_scenario(json!({"model": model, "gpu": gpu, "engine": sglang(flags)}))
}

fn settings(model: &str, gpu: &str, flags: Value) -> SglangSettings {
    try_resolve(&on(model, gpu, flags)).unwrap().serve.settings.sglang.unwrap()
}

#[test]
fn a_request_on_which_sglang_would_hang_is_rejected_with_a_warning() {
    // The pool leaves a prompt of 50 a limit of 48, and a request of known length needs one token more.
    let rows = [row(0, 50, 48), row(1000, 50, 47), with(row(2000, 50, 60), "ignore_eos", false), row(3000, 95, 1)];
    let outcome = toy(json!({"engine": sglang(json!({"max_total_tokens": 100}))}), &rows);
    let [hangs, too_long] = [Refusal::PoolTooSmall, Refusal::TooLong].map(Fate::Rejected);
    let expected = [(hangs, 0), (Fate::Completed, 47), (Fate::Completed, 48), (too_long, 0)];
    assert_eq!(outcome.each(|request| (request.outcome, request.output_tokens)), expected);
    assert!(outcome.summary.warnings.iter().any(|warning| warning.message.contains("SGLang itself would hang")));
}

#[test]
fn the_defaults_follow_the_gpu() {
    let expected = [
        ("rtx-4090", 4096, 1, 0.697),
        ("h100-sxm", 8192, 1, 0.83),
        ("h200-sxm", 8192, 1, 0.903),
        ("b200", 16384, 64, 0.854),
    ];
    for (gpu, chunk, page, fraction) in expected {
        let own = settings("llama-3.1-8b", gpu, json!({}));
        assert_eq!(
            (own.chunked_prefill_size, own.page_size, own.mem_fraction_static),
            (chunk, page, Some(fraction)),
            "{gpu}"
        );
    }
    // 0.83 of 78.6 GiB, less 14.96 GiB of weights, at 128 KiB a token.
    let own = settings("llama-3.1-8b", "h100-sxm", json!({"max_total_tokens": 1_000_000}));
    assert!((410_000..414_000).contains(&own.max_total_tokens), "{own:?}");
    assert_eq!(own.max_running_requests, 2048);
}

#[test]
fn hybrid_models_get_their_second_pool() {
    let windows = settings("gpt-oss-20b", "h100-sxm", json!({}));
    assert_eq!(windows.swa_tokens, Some((f64::from(windows.max_total_tokens) * 0.8) as u32));
    assert_eq!(settings("gemma-3-27b", "h200-sxm", json!({})).swa_tokens, None);
    let [wide, narrow] =
        ["float32", "bfloat16"].map(|dtype| settings("qwen3.5-27b", "h200-sxm", json!({"mamba_ssm_dtype": dtype})));
    assert_eq!(wide.max_running_requests, wide.max_mamba_cache_size.unwrap() / 5);
    assert!(narrow.max_running_requests > wide.max_running_requests * 18 / 10);
}

#[test]
fn attention_ranks_take_turns_share_the_limits_and_with_drafts_never_decode_beside_a_prefill() {
    let layout =
        json!({"tp_size": 2, "dp_size": 2, "enable_dp_attention": true, "ep_size": 2, "chunked_prefill_size": 128});
    let drafts =
        json!({"speculative_algorithm": "EAGLE3", "speculative_num_steps": 2, "speculative_acceptance_length": 1});
    let mut drafting = layout.clone();
    drafting.as_object_mut().unwrap().extend(drafts.as_object().unwrap().clone());
    for (flags, expected) in [(layout, 0), (drafting, 5)] {
        let scenario = on("qwen3-30b-a3b", "h100-sxm", flags);
        let outcome = try_run(&scenario, &[row(0, 10, 30), row(55, 320, 1)], Watch::Steps).unwrap();
        let of_second = outcome.logs.steps.iter().filter(|step| step.rank == 1).map(|step| step.scheduled.clone());
        assert_eq!(of_second.collect::<Vec<_>>(), [[(1, 64)]; 5]);
        assert_eq!(outcome.finishes_ms()[0], f64::from(30 + expected) * 10.0);
        assert_eq!(outcome.run.scenario.gpus(), 2);
    }
}

#[test]
fn copies_of_a_model_share_nothing() {
    let [one, two] = [1, 2]
        .map(|copies| try_resolve(&on("qwen3-30b-a3b", "h200-sxm", json!({"data_parallel_size": copies}))).unwrap());
    assert_eq!((two.gpus(), two.serve.engine.blocks), (2, one.serve.engine.blocks));
    assert!(two.serve.engine.data_parallel.lockstep.is_none());
}

#[test]
fn a_summary_has_sglangs_own_names_and_reads_back() {
    let summary =
        toy(json!({"engine": sglang(json!({"max_total_tokens": 4096, "page_size": 16}))}), &[row(0, 9, 2)]).summary;
    let stored = json!(summary);
    assert_eq!(stored["deployment"]["engine"]["max_running_requests"], 2048);
    assert!(stored["deployment"]["engine"].get("max_num_seqs").is_none());
    assert_eq!(serde_json::from_value::<Summary>(stored).unwrap(), summary);
}

#[test]
fn what_is_not_modelled_is_refused_by_name() {
    let drafts = |key: &str, value: u32| json!({"speculative_algorithm": "EAGLE3", "speculative_num_steps": 3, "speculative_acceptance_length": 2, key: value});
    let cases = [
        (json!({"max_num_seqs": 8}), "max_running_requests"),
        (json!({"pp_size": 2}), "pipeline"),
        (json!({"tp_size": 2, "tensor_parallel_size": 4}), "another name"),
        (json!({"tp_size": 3}), "engine.tp_size"),
        (json!({"tp_size": 4, "ep_size": 2}), "engine.ep_size"),
        (json!({"tp_size": 2, "attn_dp_size": 2}), "a model with experts"),
        (json!({"page_size": 48}), "multiple of 48"),
        (json!({"schedule_policy": "dfs-weight"}), "lpm"),
        (json!({"speculative_num_steps": 2}), "without `speculative_algorithm`"),
        (
            json!({"speculative_algorithm": "EAGLE", "speculative_acceptance_length": 2}),
            "MTP layer of its own that SGLang",
        ),
        (drafts("speculative_eagle_topk", 4), "tree"),
        (drafts("speculative_num_draft_tokens", 8), "makes it 4"),
        (json!({"mamba_ssm_dtype": "bfloat16"}), "without state layers"),
    ];
    let refusal = |scenario: &Value| try_resolve(scenario).err().unwrap_or_else(|| panic!("{scenario}")).to_string();
    for (flags, expected) in cases {
        let error = refusal(&on("llama-3.1-8b", "h100-sxm", flags));
        assert!(error.contains(expected), "{error}");
    }
    assert!(refusal(&on("llama-3.1-70b", "h100-sxm", json!({}))).contains("`engine.tp_size: 4`"));
    assert!(refusal(&toy_scenario(json!({"engine.context_length": 99}))).contains("use `max_model_len`"));
    let mut disaggregated = on("llama-3.1-8b", "h100-sxm", json!({}));
    disaggregated["cluster"] = json!({"prefill_replicas": 1});
    assert!(refusal(&disaggregated).contains("disaggregation"));
}
