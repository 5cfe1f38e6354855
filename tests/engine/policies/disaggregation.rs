//! Prefill and decode on separate replicas.

use serde_json::{Value, json};
use servesim_actors::protocol::Stage;
use servesim_scenarios::Document;

use crate::support::{Outcome, on_llama, prompt_of, row, toy, toy_scenario, with};

/// A block takes 10 ms on the link.
fn disaggregated(mut changes: Value, rows: &[Value]) -> Outcome {
    changes["cluster.prefill_replicas"] = 1.into();
    changes["cluster.kv_link"] = json!({"latency": "5ms", "bandwidth": "200MiB/s"});
    toy(on_llama(changes), rows)
}

#[test]
fn the_first_token_follows_prefill_transfer_and_one_decode_step() {
    let outcome = disaggregated(json!({}), &[row(0, 32, 3)]);
    assert_eq!((outcome.first_tokens_ms(), outcome.finishes_ms()), (vec![10.0 + 25.0 + 10.0], vec![65.0]));
    assert_eq!(outcome.logs.requests[0].stages[Stage::Transfer].millis(), 25.0);
}

#[test]
fn transfers_share_the_link_and_skip_blocks_that_the_decoder_has() {
    assert_eq!(disaggregated(json!({}), &[row(0, 32, 1), row(0, 32, 1)]).first_tokens_ms(), [45.0, 65.0]);
    let rows = [prompt_of(0, &[1, 2], 1), prompt_of(1000, &[1, 2], 1)];
    assert_eq!(disaggregated(json!({}), &rows).first_tokens_ms(), [55.0, 1035.0]);
}

#[test]
fn a_link_does_not_idle_while_the_other_end_of_a_transfer_is_busy() {
    // Links that are half used, between replicas paired at random. If one end stayed reserved while the other is
    // busy, the waits would spread through the fleet and never clear.
    let link = json!({"latency": "0s", "bandwidth": "200MiB/s"});
    let changes = json!({
        "cluster": {"replicas": 12, "prefill_replicas": 12, "routing": "random", "kv_link": link},
        "workloads.main": {"rate": 60, "requests": 3000, "input_tokens": 160, "output_tokens": 1},
    });
    let summary = toy(on_llama(changes), &[]).summary;
    assert!(summary.traffic.ttft_ms.mean < 3.0 * 100.0 && summary.warnings.is_empty(), "{:?}", summary.traffic.ttft_ms);
}

#[test]
fn a_jammed_link_is_blamed_for_the_blocks_that_wait_on_it() {
    let rows: Vec<_> = (0..200).map(|n| row(n * 5, 32, 1)).collect();
    let diagnosis = disaggregated(json!({"engine.num_gpu_blocks_override": 21}), &rows).summary.diagnosis.unwrap();
    assert!(diagnosis.bottleneck == "kv_blocks" && diagnosis.sentence.contains("kv_link"), "{}", diagnosis.sentence);
}

#[test]
fn prefill_blocks_are_held_until_the_decoder_has_fetched_them() {
    // The decoder has one slot, taken until 135 ms. So the second request pins the prefill pool until its own
    // transfer ends at 160 ms, and only then can the third be prefilled.
    let changes = json!({"engine.max_num_seqs": 1, "cluster.prefill.engine.num_gpu_blocks_override": 4});
    let outcome = disaggregated(changes, &[row(0, 32, 10), row(40, 32, 1), row(40, 32, 1)]);
    assert_eq!(outcome.first_tokens_ms(), [45.0, 170.0, 205.0]);
}

#[test]
fn a_request_that_waits_for_its_kv_takes_no_slot() {
    // Both transfers are under way from 10 ms, so the second need not wait for the first request to end.
    let changes = json!({"engine.max_num_seqs": 1, "cluster.prefill.engine.max_num_seqs": 2});
    assert_eq!(disaggregated(changes, &[row(0, 32, 1), row(0, 32, 1)]).first_tokens_ms(), [45.0, 65.0]);
}

#[test]
fn a_wide_replica_uses_all_its_links() {
    // Four prompts leave four GPUs, and a quarter of each enters each GPU of the decoder.
    let changes = json!({
        "engine.tensor_parallel_size": 4,
        "cluster": {"prefill_replicas": 4, "prefill": {"engine": {"tensor_parallel_size": 1}}},
        "cluster.kv_link": {"latency": "0s", "bandwidth": "200MiB/s"},
    });
    assert_eq!(toy(on_llama(changes), &vec![row(0, 32, 1); 4]).first_tokens_ms(), [40.0; 4]);
}

#[test]
fn priority_may_matter_in_the_prefill_pool_alone() {
    let urgent = json!({"rate": 1, "arrivals": "constant", "requests": 1, "input_tokens": 32, "output_tokens": 1, "priority": -1});
    let engine = json!({"scheduling_policy": "priority", "max_num_seqs": 1});
    let outcome =
        disaggregated(json!({"cluster.prefill.engine": engine, "workloads.urgent": urgent}), &[row(0, 32, 1)]);
    assert_eq!(outcome.first_tokens_ms(), [65.0, 45.0]);
}

#[test]
fn an_event_stays_with_its_replica_when_the_counts_change() {
    let failed = |event: Value, settings: &[&str]| {
        let changes = json!({"cluster": {"replicas": 2, "prefill_replicas": 2}, "events": [with(event, "at", "1s")]});
        let mut document = Document::parse(&toy_scenario(changes).to_string(), "toy.yaml").unwrap();
        settings.iter().for_each(|setting| document.set(setting).unwrap());
        document.resolve().ok().and_then(|scenario| scenario.spec.events[0].fail)
    };
    assert_eq!(failed(json!({"fail": 3}), &["cluster.replicas=5"]), Some(6));
    assert_eq!(failed(json!({"fail_prefill": 1}), &["cluster.replicas=5"]), Some(6));
    assert_eq!(failed(json!({"fail": 1}), &["cluster.replicas=5"]), Some(1));
    assert_eq!(failed(json!({"fail": 1}), &["cluster.replicas=1"]), None);
    assert_eq!(failed(json!({"fail": 3}), &["cluster.prefill_replicas=1"]), None);
    assert_eq!(failed(json!({"fail": 3}), &["cluster.replicas=5", "events.0.fail=3"]), Some(3));
}

#[test]
fn a_prefill_replica_that_fails_mid_transfer_makes_the_request_start_again() {
    let changes = json!({"events": [{"at": "20ms", "fail": 1}, {"at": "30ms", "recover": 1}], "workloads.main.retry_delay": "0s"});
    let outcome = disaggregated(changes, &[row(0, 32, 1)]);
    assert_eq!((outcome.first_tokens_ms(), outcome.summary.traffic.requests.retries), (vec![35.0 + 45.0], 1));
}
