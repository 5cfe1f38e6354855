//! Host memory as routers see it, the shared cache, and their prices. A step takes 10 ms.

use serde_json::{Value, json};

use crate::support::{Outcome, assert_near, on_llama, prompt_of, toy, with};

const GIB: f64 = (1u64 << 30) as f64;

/// Each of `sent` is a time and a prompt's number. A prompt has 1 GiB of KV, and a GPU's pool has room for one.
fn long_prompts(changes: Value, sent: &[(u64, u64)]) -> Outcome {
    let prompt = |(at, number): &(u64, u64)| prompt_of(*at, &Vec::from_iter(1000 * number..1000 * number + 512), 1);
    let changes = with(with(changes, "engine.num_gpu_blocks_override", 520), "engine.max_num_batched_tokens", 9000);
    toy(on_llama(changes), &sent.iter().map(prompt).collect::<Vec<_>>())
}

fn shared(size: &str, more: Value) -> Value {
    let cache = json!({"size": size, "bandwidth": "10GB/s", "latency": "5ms"});
    with(with(more, "cache.shared", cache), "cluster.replicas", 2)
}

#[test]
fn routers_that_can_index_host_memory_follow_it() {
    let first = (0..10).map(|n| (2000 * (n / 2) + n % 2, n));
    let again = [0, 2, 1, 3, 5, 4, 6, 7].into_iter().zip(10..).map(|(number, n)| (2000 * n, number));
    let sent: Vec<_> = first.chain(again).collect();
    let hits = |routing: Value, delay: &str| {
        let changes =
            json!({"cluster": {"replicas": 2, "routing": routing, "view_delay": delay}, "cache.host_size": "16GiB"});
        long_prompts(changes, &sent).cached()[10..].iter().filter(|tokens| **tokens == 8192).count()
    };
    for delay in ["0s", "100ms"] {
        assert_eq!([hits(json!("prefix_aware"), delay), hits(json!("dynamo_kv"), delay)], [8, 8]);
    }
    assert!(hits(json!({"dynamo_kv": {"host_cache_hit_weight": 0}}), "0s") < 8);
}

#[test]
fn the_shared_cache_serves_another_replica_at_its_bandwidth_and_latency() {
    let outcome = long_prompts(shared("1TiB", json!({})), &[(0, 0), (2000, 0)]);
    assert_eq!((outcome.replicas(), outcome.cached()), (vec![0, 1], vec![0, 8192]));
    assert_near(outcome.first_tokens_ms()[1] - 2000.0, GIB / 1e7 + 5.0 + 10.0, 1e-6);
    let tokens = outcome.summary.traffic.tokens;
    assert_eq!((tokens.cached_on_host, tokens.cached_in_shared), (0, Some(8192)));
}

#[test]
fn the_shared_cache_has_blocks_only_between_their_upload_and_their_eviction() {
    // The upload arrives after 10 + 107.4 + 5 ms.
    let second_hit = |at| long_prompts(shared("1TiB", json!({})), &[(0, 0), (at, 0)]).cached()[1];
    assert_eq!([second_hit(122), second_hit(123)], [0, 8192]);
    let last_hit = |size| long_prompts(shared(size, json!({})), &[(0, 0), (1000, 1), (2000, 2), (3000, 0)]).cached()[3];
    assert_eq!([last_hit("2GiB"), last_hit("3GiB")], [0, 8192]);
}

#[test]
fn the_shared_cache_outlives_a_replica_but_an_upload_under_way_does_not() {
    let hit_after_failure = |at: &str| {
        long_prompts(shared("1TiB", json!({"events": [{"at": at, "fail": 0}]})), &[(0, 0), (2000, 0)]).cached()[1]
    };
    assert_eq!([hit_after_failure("100ms"), hit_after_failure("200ms")], [0, 8192]);
}

#[test]
fn host_memory_is_read_before_the_shared_cache() {
    let sent = [(0, 0), (1000, 1), (2000, 2), (3000, 3), (4000, 0), (5000, 2)];
    let tokens = long_prompts(shared("1TiB", json!({"cache.host_size": "4GiB"})), &sent).summary.traffic.tokens;
    // The last prompt's first 6 blocks are still on its GPU.
    assert_eq!((tokens.cached_on_host, tokens.cached_in_shared), (8192 - 6 * 16, Some(8192)));
}

#[test]
fn each_replica_pays_for_its_host_memory_and_the_fleet_for_the_shared_cache() {
    let cache = json!({
        "host_size": "100GiB", "host_price_per_gib_hour": 0.01,
        "shared": {"size": "1000GiB", "bandwidth": "10GB/s", "price_per_gib_hour": 0.003},
    });
    let changes = json!({"cache": cache, "price_per_gpu_hour": 2, "cluster.replicas": 4});
    let cost = long_prompts(changes, &[(0, 0), (2000, 0)]).summary.cost;
    assert_near(cost.memory_per_hour.unwrap(), 4.0 + 3.0, 1e-9);
    assert_near(cost.per_hour.unwrap(), 8.0 + 7.0, 1e-9);
}
