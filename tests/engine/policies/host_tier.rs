//! KV offloading to host memory.

use serde_json::json;
use servesim_actors::protocol::Stage;

use crate::support::{Outcome, on_llama, prompt_of, row, toy, with};

/// A prompt of ten blocks, another that evicts it from the GPU, and the first again.
fn returning(host_size: &str, at_ms: u64) -> Outcome {
    let (first, other): (Vec<_>, Vec<_>) = ((0..10).collect(), (10..20).collect());
    let rows = [prompt_of(0, &first, 1), prompt_of(100, &other, 1), prompt_of(at_ms, &first, 1)];
    toy(on_llama(json!({"engine.num_gpu_blocks_override": 12, "cache.host_size": host_size})), &rows)
}

#[test]
fn a_hit_costs_its_bytes_on_the_link() {
    let outcome = returning("1GiB", 1000);
    let (request, link) = (&outcome.logs.requests[2], outcome.run.scenario.serve.engine.host_link.unwrap());
    assert_eq!((request.cached.tokens, request.cached.on_host), (160, 160));
    assert_eq!(request.stages[Stage::Transfer], link.copy_time(20 << 20));
    assert_eq!(request.ttft().unwrap().0, link.copy_time(20 << 20).0 + 10_000_000);
}

#[test]
fn a_reload_queues_behind_an_offload() {
    // The request arrives just as the other prompt, done at 110 ms, starts to be copied to the host.
    let [alone, behind] = [1000, 110].map(|at| returning("1GiB", at).logs.requests[2].stages[Stage::Transfer]);
    assert_eq!(behind, alone * 2);
}

#[test]
fn answers_are_kept_only_if_asked_for() {
    let second_turn = |prompt_only: bool| {
        let turn = |row| with(row, "session_id", 1);
        let rows = [turn(row(0, 32, 65)), row(1000, 170, 1), turn(row(2000, 16, 1))];
        let cache = json!({"host_size": "1GiB", "offload_prompt_only": prompt_only});
        let changes = json!({"engine.num_gpu_blocks_override": 12, "cache": cache, "workloads.main.increments": true});
        toy(on_llama(changes), &rows).cached()[2]
    };
    assert_eq!([true, false].map(second_turn), [32, 96]);
}

#[test]
fn a_small_tier_keeps_only_the_start_of_the_older_prompt() {
    assert_eq!((returning("28MiB", 1000).cached()[2], returning("0", 1000).cached()[2]), (64, 0));
}
