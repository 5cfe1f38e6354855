//! What no recording shows, on cases small enough to work out. A step takes 10 ms.

use serde_json::{Value, json};
use servesim_actors::protocol::{Outcome as Fate, Refusal};

use super::{fleet, picks, sent};
use crate::support::{row, toy, try_toy, with};

fn with_blocks(usable: u32) -> Value {
    json!({"engine.num_gpu_blocks_override": usable + 1})
}

fn one_slot() -> Value {
    json!({"engine.max_num_seqs": 1})
}

#[test]
fn llm_d_weighs_prefix_queue_and_kv_as_3_2_2() {
    // Replica 0 has the prompt, a queue and 42 blocks in use: 3 × share + 0 + 2 × (1 − 42 ÷ blocks). The other scores 4.
    for (shared, blocks, last) in [(32, 1000, 0), (24, 1000, 1), (40, 94, 0), (40, 76, 1)] {
        let mut rows = vec![sent(0, 640, 100, 0..40)];
        rows.extend((101..121).map(|at| sent(at, 640, 1, 0..40)));
        rows.push(sent(225, 640, 1, (0..shared).chain(100 + shared..140)));
        let found = picks(&fleet("llm_d", 2, with(with_blocks(blocks), "engine.max_num_seqs", 1), &rows));
        assert_eq!(found, [vec![0; 21], vec![last]].concat(), "{shared} shared, {blocks} blocks");
    }
}

#[test]
fn llm_d_herds_between_polls_and_for_longer_under_a_delay() {
    let rows: Vec<_> = [0].into_iter().chain(61..69).chain(111..119).chain([161]).map(|at| row(at, 160, 400)).collect();
    assert_eq!(picks(&fleet("llm_d", 2, one_slot(), &rows)), [&[0][..], &[1; 8], &[0; 8], &[1]].concat());
    let later: Vec<_> = [0].into_iter().chain(111..119).chain(161..169).map(|at| row(at, 160, 400)).collect();
    let delayed = fleet("llm_d", 2, with(one_slot(), "cluster.view_delay", "50ms"), &later);
    assert_eq!(picks(&delayed), [&[0][..], &[1; 16]].concat());
}

#[test]
fn llm_d_sheds_only_less_urgent_requests_and_only_when_saturated() {
    // All requests go to one of two replicas. Saturation is (9 ÷ 5 + 0) ÷ 2 from 50 ms, and (10 ÷ 5 + 0) ÷ 2 from 100
    // ms.
    let arrivals = (0..10).map(|at| (at, 0)).chain([(75, 1), (125, 1), (135, 0)]);
    let rows: Vec<_> = arrivals.map(|(at, priority)| with(sent(at, 64, 50, 0..4), "priority", priority)).collect();
    let outcome = fleet("llm_d", 2, one_slot(), &rows);
    let shed = outcome.each(|request| request.outcome == Fate::Rejected(Refusal::Admission));
    assert_eq!(shed, (0..13).map(|position| position == 11).collect::<Vec<_>>());
    assert!(outcome.summary.warnings[0].message.contains("by the router"));
}

#[test]
fn dynamo_learns_of_evictions_and_llm_d_does_not() {
    // Replica 0 gets the whole prompt and replica 1 half of it. Request 2 then flushes replica 0, if its pool is small.
    let rows = [sent(0, 129, 1, 0..9), sent(1, 65, 30, 0..5), sent(105, 305, 1, 100..120), sent(1000, 129, 1, 0..9)];
    assert_eq!(picks(&fleet("dynamo_kv", 2, with_blocks(1000), &rows)), [0, 1, 0, 0]);
    assert_eq!(picks(&fleet("dynamo_kv", 2, with_blocks(20), &rows)), [0, 1, 0, 1]);

    let rows = [sent(0, 129, 1, 0..9), sent(100, 305, 1, (0..4).chain(104..120)), sent(1000, 129, 1, 0..9)];
    let outcome = fleet("llm_d", 4, with_blocks(20), &rows);
    assert_eq!((picks(&outcome), outcome.cached()[2]), (vec![0; 3], 64));
}

#[test]
fn dynamos_temperature_ignores_the_size_of_the_gap() {
    // Each prompt is sent twice. Of two unequal replicas the more costly has the chance 1 ÷ (1 + e), or 27%.
    let rows: Vec<_> = (0..1000).map(|n| sent(100 * n, 321, 1, n / 2 * 21..n / 2 * 21 + 21)).collect();
    let found = picks(&fleet(json!({"dynamo_kv": {"router_temperature": 1}}), 2, json!({}), &rows));
    assert!((105..165).contains(&found.chunks(2).filter(|pair| pair[0] != pair[1]).count()));
}

#[test]
fn idle_traffic_makes_a_hot_spot_only_where_ties_are_not_drawn() {
    let rows: Vec<_> = (0..200).map(|n| row(200 * n, 16, 1)).collect();
    let on_the_last = |routing| picks(&fleet(routing, 4, json!({}), &rows)).iter().filter(|own| **own == 3).count();
    assert!(on_the_last("llm_d") > 25 && on_the_last("dynamo_kv") > 25);
    assert_eq!([on_the_last("sglang_cache_aware"), on_the_last("vllm_cache_aware")], [0, 0]);
}

#[test]
fn a_router_forgets_a_replica_that_fails() {
    let rows = [sent(0, 129, 1, 0..9), sent(1000, 129, 1, 0..9), sent(3000, 129, 1, 0..9)];
    for routing in ["llm_d", "dynamo_kv", "sglang_cache_aware", "vllm_cache_aware"] {
        let first = fleet(routing, 2, json!({}), &rows).replicas()[0];
        let events = json!({"events": [{"at": "500ms", "fail": first}, {"at": "2s", "recover": first}]});
        assert_eq!(picks(&fleet(routing, 2, events, &rows)), [0, 1, 1], "{routing}");
    }
}

#[test]
fn dynamo_follows_the_cache_on_prefill_replicas_and_only_load_on_decode_replicas() {
    // Without disaggregation, the blocks that the two requests share count once, which draws the second to the first
    // one's replica.
    let rows = [sent(0, 641, 100, 0..41), sent(100, 641, 100, 0..41)];
    assert_eq!(picks(&fleet("dynamo_kv", 2, json!({}), &rows)), [0, 0]);
    let disaggregated = fleet("dynamo_kv", 2, json!({"cluster.prefill_replicas": 8}), &rows);
    assert_eq!((picks(&disaggregated), disaggregated.cached()), (vec![0, 1], vec![0, 640]));
}

#[test]
fn each_router_finds_the_prefill_replica_that_has_a_prompt() {
    let rows: Vec<_> = (0..12).map(|n| sent(1000 * n, 129, 2, n % 2 * 9..n % 2 * 9 + 9)).collect();
    for routing in ["llm_d", "dynamo_kv", "sglang_cache_aware", "vllm_cache_aware"] {
        let outcome = toy(json!({"cluster": {"prefill_replicas": 5, "prefill": {"routing": routing}}}), &rows);
        assert_eq!(outcome.cached()[2..], [128; 10], "{routing}");
    }
}

#[test]
fn a_policy_that_has_no_effect_gives_a_warning() {
    let plain = [row(0, 16, 1), row(100, 16, 1)];
    let says =
        |routing: &str, changes: Value, rows: &[Value]| fleet(routing, 2, changes, rows).warnings() == ["no_effect"];
    assert!(says("session_affinity", json!({}), &plain));
    assert!(!says("session_affinity", json!({}), &plain.clone().map(|row| with(row, "session_id", 1))));
    let chat = |turns: u32| json!({"workloads.main": {"rate": 1, "requests": 4, "input_tokens": 9, "output_tokens": 2, "turns": turns}});
    assert!(says("session_affinity", chat(1), &[]) && !says("session_affinity", chat(2), &[]));
    assert!(says("llm_d", json!({"engine.enable_prefix_caching": false}), &plain));
    assert!(says("round_robin", json!({"cluster.view_delay": "1s"}), &plain));
    assert!(!says("least_loaded", json!({"cluster.view_delay": "1s"}), &plain));
    let by_priority = json!({"cluster.admission.shed": [{"priority": 1, "queue": 9}]});
    assert!(says("random", by_priority.clone(), &plain));
    assert!(!says("random", by_priority, &[row(0, 16, 1), with(row(9, 16, 1), "priority", 1)]));
}

#[test]
fn a_setting_that_a_router_would_refuse_or_ignore_is_an_error() {
    let cases = [
        (json!({"llm_d": {"blockSizeTokens": 128}}), "llm_d.blockSizeTokens"),
        (json!({"llm_d": {"scorers": {"lora-affinity-scorer": 1}}}), "lora-affinity-scorer"),
        (json!({"llm_d": {"refresh_metrics_interval": "0s"}}), "llm_d.refresh_metrics_interval"),
        (json!({"sglang_cache_aware": {"cache_threshold": 1.5}}), "sglang_cache_aware.cache_threshold"),
        (json!({"sglang_cache_aware": {"eviction_interval_secs": 0}}), "eviction_interval_secs"),
        (json!({"vllm_cache_aware": {"chars_per_token": 4}}), "vllm_cache_aware.chars_per_token"),
        (json!({"dynamo_kv": {"router_temperature": -1}}), "dynamo_kv.router_temperature"),
    ];
    for (routing, key) in cases {
        let error = try_toy(json!({"cluster.routing": routing}), &[]).err().unwrap().to_string();
        assert!(error.contains(key) && error.contains("scenario.yaml:1"), "{error}");
    }
}
