//! Scheduling policies, reservation and eviction.

use serde_json::{Value, json};

use crate::support::{prompt_of, row, toy, try_toy, with};

#[test]
fn each_scheduling_policy_admits_in_its_own_order() {
    let rows = [
        row(0, 16, 1),
        with(row(1, 64, 1), "priority", 2),
        with(row(2, 48, 1), "priority", 0),
        with(row(3, 32, 1), "priority", 1),
    ];
    let finishes =
        |policy: &str| toy(json!({"engine.max_num_seqs": 1, "engine.scheduling_policy": policy}), &rows).finishes_ms();
    assert_eq!(finishes("fcfs"), [10.0, 20.0, 30.0, 40.0]);
    assert_eq!(finishes("priority"), [10.0, 40.0, 20.0, 30.0]);
    assert_eq!(finishes("shortest_prompt"), [10.0, 40.0, 30.0, 20.0]);
}

#[test]
fn reserving_trades_preemption_for_waiting() {
    let run = |reserve: bool, max_tokens: Value, blocks: u32| {
        let changes = json!({
            "engine.num_gpu_blocks_override": blocks + 1,
            "engine.reserve_max_tokens": reserve,
            "workloads.main.max_tokens": max_tokens,
        });
        let outcome = toy(changes, &[row(0, 16, 4), row(0, 16, 4)]);
        (outcome.first_tokens_ms()[1], outcome.summary.traffic.preemptions)
    };
    assert_eq!(run(false, Value::Null, 3), (10.0, 1));
    assert_eq!(run(true, 4.into(), 3), (50.0, 0));
    // Four blocks are enough for both true lengths, but the server knows only that each may take three.
    assert_eq!((run(true, 4.into(), 4), run(true, 30.into(), 4)), ((10.0, 0), (50.0, 0)));
    let undeclared = try_toy(json!({"engine.reserve_max_tokens": true}), &[]).err().unwrap();
    assert_eq!(undeclared.blamed_key(), Some("workloads.main.max_tokens"));
}

/// Which of three cached blocks a fourth evicts, after the uses given.
fn evicted(policy: &str, uses: &[u64]) -> Vec<u64> {
    let lost = |probe: &u64| {
        let rows: Vec<_> =
            (0..).zip(uses.iter().chain(&[4, *probe])).map(|(n, id)| prompt_of(n * 100, &[*id], 1)).collect();
        toy(json!({"engine.num_gpu_blocks_override": 5, "cache.eviction": policy}), &rows).cached().pop() == Some(0)
    };
    [1, 2, 3].into_iter().filter(lost).collect()
}

#[test]
fn each_eviction_policy_picks_its_own_victim() {
    // Block 1 is the oldest, 2 the longest unused, and 3 the least used.
    let uses = [1, 2, 2, 3, 1];
    assert_eq!(["fifo", "lru", "lfu", "lru2"].map(|policy| evicted(policy, &uses)), [[1], [2], [3], [3]]);
    // Block 1 was popular once, which LFU never forgets.
    let uses = [1, 1, 1, 2, 3, 2, 3];
    assert_eq!(["lfu", "lru2"].map(|policy| evicted(policy, &uses)), [[2], [1]]);
}

#[test]
fn a_scan_flushes_lru_but_not_lru2() {
    let rows: Vec<_> =
        (0..).zip([1, 1].into_iter().chain(10..30).chain([1])).map(|(n, id)| prompt_of(n * 100, &[id], 1)).collect();
    let hit =
        |policy: &str| toy(json!({"engine.num_gpu_blocks_override": 5, "cache.eviction": policy}), &rows).cached()[22];
    assert_eq!((hit("lru"), hit("lru2")), (0, 16));
}
