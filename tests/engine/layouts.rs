//! Cache groups, speculation, pipelines and ranks, worked by hand where no recording covers them.

use serde_json::{Value, json};

use crate::support::{Outcome, assert_near, on_llama, row, toy, try_toy, with};

fn on(model: &str, mut changes: Value) -> Value {
    (changes["model"], changes["gpu"]) = (model.into(), "h200-sxm".into());
    changes
}

fn drafts(rates: &[f64]) -> Value {
    json!({"method": "ngram", "num_speculative_tokens": rates.len(), "synthetic_acceptance_rates": rates})
}

#[test]
fn a_window_stops_a_decodes_time_from_growing_with_the_context() {
    let tpot = |model: &str, prompt| {
        let changes = on(model, json!({"engine": {}, "timing": {}}));
        toy(changes, &[row(0, prompt, 20)]).summary.traffic.tpot_ms.mean
    };
    let growth = |model: &str| tpot(model, 30_000) - tpot(model, 5_000);
    // Half of gpt-oss's 24 layers store 2 KiB for each token, and all 32 of Llama's store 4 KiB.
    assert_near(growth("gpt-oss-20b") / growth("llama-3.1-8b"), 24.0 / 128.0, 0.25);
}

#[test]
fn a_handoff_moves_a_window_and_not_the_whole_prompt() {
    let transfer_ms = |is_disabled: bool| {
        let changes = json!({
            "engine": {"async_scheduling": false, "disable_hybrid_kv_cache_manager": is_disabled},
            "cluster": {"prefill_replicas": 1, "kv_link": {"bandwidth": "1GB/s", "latency": "0ms"}},
        });
        toy(on("gpt-oss-20b", changes), &[row(0, 4096, 1)]).first_tokens_ms()[0] - 20.0
    };
    let block_ms = 16.0 * 12.0 * 2048.0 / 1e6;
    assert_near(transfer_ms(false), (256.0 + 8.0) * block_ms, 1e-6);
    assert_near(transfer_ms(true), 2.0 * 256.0 * block_ms, 1e-6);
}

#[test]
fn a_turn_hits_up_to_the_last_whole_trace_block_unless_ids_are_literal() {
    let rows = [with(row(0, 3000, 2), "hash_ids", [1, 2]), with(row(500, 5000, 2), "hash_ids", [1, 3, 4])];
    for (model, hit) in [("gpt-oss-20b", 2048), ("qwen3.5-27b", 1664)] {
        let cached = |is_literal: bool| {
            let workload = json!({"trace": "trace.jsonl", "trace_block_size": 2048, "literal_hash_ids": is_literal});
            let outcome = toy(on(model, json!({"engine": {}, "workloads.main": workload})), &rows);
            assert_eq!(hit, 2048 - 2048 % outcome.run.scenario.serve.settings.block_size);
            outcome.cached()[1]
        };
        assert_eq!([cached(false), cached(true)], [hit, 0]);
    }
}

#[test]
fn drafts_divide_tpot_and_not_itl_and_no_batching_changes_their_acceptance() {
    let run = |max_num_seqs: u32| {
        let workload = json!({"concurrency": 8, "requests": 40, "input_tokens": 16, "output_tokens": 1000});
        let engine = [("speculative_config", drafts(&[0.8, 0.5, 0.2])), ("max_num_seqs", max_num_seqs.into())];
        let mut changes = json!({"workloads.main": workload});
        engine.into_iter().for_each(|(key, value)| changes[format!("engine.{key}")] = value);
        toy(changes, &[])
    };
    let (together, singly) = (run(8), run(1));
    assert_near(together.summary.traffic.tpot_ms.mean, 10.0 / 2.5, 0.02);
    assert_near(together.summary.traffic.itl_ms.max, 10.0, 1e-3);
    let decode_times = |outcome: &Outcome| outcome.each(|request| request.tpot());
    assert_eq!(decode_times(&together), decode_times(&singly));
}

#[test]
fn a_rows_own_counts_replace_the_rates() {
    let rows = [with(row(0, 16, 13), "accepted", [2, 0]), row(0, 16, 13)];
    assert_eq!(toy(json!({"engine.speculative_config": drafts(&[1.0, 1.0])}), &rows).finishes_ms(), [70.0, 50.0]);
}

#[test]
fn one_ranks_prefill_stalls_the_others_only_if_they_share_experts() {
    let longest_gap = |model: &str| {
        let changes = json!({
            "engine.data_parallel_size": 2,
            "engine.api_server_count": 1,
            "timing.linear.prefill_token": "25us",
        });
        toy(on(model, changes), &[row(0, 16, 50), row(105, 8000, 1)]).summary.traffic.itl_ms.max
    };
    assert_near(longest_gap("qwen3-30b-a3b"), 210.0, 1e-3);
    assert_near(longest_gap("llama-3.1-8b"), 10.0, 1e-3);
}

#[test]
fn an_arrival_waits_for_a_dummy_step_until_the_ranks_agree_to_stop() {
    let ttft_ms = |at_ms| {
        let outcome =
            toy(on("qwen3-30b-a3b", json!({"engine.data_parallel_size": 2})), &[row(0, 16, 2), row(at_ms, 16, 1)]);
        outcome.first_tokens_ms()[1] - at_ms as f64
    };
    assert_eq!([ttft_ms(153), ttft_ms(163)], [17.0, 10.0]);
}

/// The prefill ranks fill up with prompts that no replica will fetch, and then run only dummy batches.
#[test]
fn ranks_in_lockstep_do_not_step_for_ever_when_no_decode_replica_is_left() {
    let changes = json!({
        "engine.data_parallel_size": 2,
        "engine.num_gpu_blocks_override": 11,
        "engine.max_model_len": 100,
        "cluster.prefill_replicas": 1,
        "events": [{"at": "1ms", "fail": 0}],
    });
    let outcome = toy(on("qwen3-30b-a3b", changes), &vec![row(0, 64, 5); 12]);
    assert_eq!(outcome.summary.traffic.requests.rejected, 12);
    assert!(outcome.summary.duration_s < 5.0);
}

#[test]
fn api_servers_spread_a_burst_evenly_and_the_summary_counts_all_ranks() {
    let changes = on_llama(json!({"engine.data_parallel_size": 4, "engine.max_num_seqs": 110}));
    let outcome = toy(changes, &vec![row(0, 16, 5); 400]);
    assert_eq!(outcome.finishes_ms(), [50.0; 400]);
    assert_eq!((outcome.summary.kv.serve.tokens, outcome.summary.kv.serve.mean_running), (4 * 16_000, 400.0));
}

#[test]
fn a_pipeline_that_vllm_would_never_get_through_ends_with_an_error() {
    let engine = json!({
        "pipeline_parallel_size": 4,
        "max_model_len": 16_384,
        "max_num_batched_tokens": 2048,
        "max_num_seqs": 8,
        "num_gpu_blocks_override": 100,
    });
    let fits = |blocks: u64| {
        let mut changes = on("qwen3.5-27b", json!({"engine": engine}));
        changes["engine"]["num_gpu_blocks_override"] = blocks.into();
        try_toy(changes, &vec![row(0, 16_000, 2); 4])
    };
    let least = fits(100).unwrap().run.scenario.serve.engine.kv.total_peak_blocks() + 1;
    let error = fits(least).err().expect("it cannot finish");
    assert!(crate::random::is_livelock(&error), "{error}");
}
