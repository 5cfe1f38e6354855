//! The simple routing policies, and a delayed view.

use serde_json::{Value, json};

use crate::support::{Outcome, prompt_of, row, toy, with};

fn routed(routing: impl Into<Value>, replicas: u32, rows: &[Value]) -> Outcome {
    toy(json!({"cluster": {"replicas": replicas, "routing": routing.into()}}), rows)
}

/// One long request, then three that each end before the next arrives.
fn long_then_short() -> [Value; 4] {
    [row(0, 16, 100), row(100, 16, 1), row(200, 16, 1), row(300, 16, 1)]
}

#[test]
fn round_robin_ignores_load_and_least_loaded_avoids_it() {
    assert_eq!(routed("round_robin", 2, &long_then_short()).replicas(), [0, 1, 0, 1]);
    assert_eq!(routed("least_loaded", 2, &long_then_short()).replicas(), [0, 1, 1, 1]);
}

#[test]
fn of_two_replicas_power_of_two_always_takes_the_less_loaded() {
    let replicas = routed("power_of_two", 2, &long_then_short()).replicas();
    assert_eq!(replicas[1..], [1 - replicas[0]; 3]);
}

#[test]
fn random_spreads_evenly_and_follows_the_seed() {
    let rows: Vec<_> = (0..600).map(|n| row(n, 16, 1)).collect();
    let drawn =
        |seed: u32| toy(json!({"seed": seed, "cluster": {"replicas": 3, "routing": "random"}}), &rows).replicas();
    let first = drawn(1);
    assert!((0..3).all(|replica| (160..240).contains(&first.iter().filter(|r| **r == replica).count())));
    assert!(first == drawn(1) && first != drawn(2));
}

#[test]
fn least_kv_counts_blocks_and_not_requests() {
    let rows = [row(0, 800, 50), row(20, 16, 50), row(40, 16, 50), row(60, 16, 50)];
    assert_eq!(routed("least_kv", 2, &rows).replicas(), [0, 1, 1, 1]);
    assert_eq!(routed("least_loaded", 2, &rows).replicas(), [0, 1, 0, 1]);
}

#[test]
fn session_affinity_moves_only_the_sessions_of_a_failed_replica() {
    let rows: Vec<_> = (0..60).map(|n| with(row(n * 100, 16, 1), "session_id", n % 20)).collect();
    let changes =
        json!({"cluster": {"replicas": 3, "routing": "session_affinity"}, "events": [{"at": "3950ms", "fail": 0}]});
    let replicas = toy(changes, &rows).replicas();
    assert_eq!(replicas[..20], replicas[20..40]);
    assert!((0..3).all(|replica| replicas[..20].contains(&replica)));
    assert!((0..20).all(|n| replicas[40 + n] != 0 && (replicas[n] == 0 || replicas[40 + n] == replicas[n])));
}

#[test]
fn prefix_aware_follows_the_cache_until_load_outweighs_it() {
    // 64 cached tokens at a weight of 2 are worth 128 of load, and each copy sent adds 1 + 6.5: the 19th goes to
    // the other replica.
    let rows: Vec<_> = [0].into_iter().chain([100; 19]).map(|at| prompt_of(at, &[1, 2, 3, 4], 1)).collect();
    let replicas = routed("prefix_aware", 2, &rows).replicas();
    assert_eq!((&replicas[..19], replicas[19]), (&[0; 19][..], 1));
    assert_eq!(routed(json!({"prefix_aware": {"cache_weight": 0}}), 2, &rows).replicas()[..3], [0, 0, 1]);
}

#[test]
fn prefix_aware_leaves_a_cache_that_has_no_slot_free() {
    let rows: Vec<_> = (0..4).map(|n| prompt_of(n * 20, &(0..60).collect::<Vec<_>>(), 100)).collect();
    let changes = json!({"cluster": {"replicas": 2, "routing": "prefix_aware"}, "engine.max_num_seqs": 2});
    assert_eq!(toy(changes, &rows).replicas(), [0, 0, 1, 1]);
}

#[test]
fn a_stale_view_knows_what_it_sent_and_learns_late_what_has_ended() {
    // The second request ends at 20 ms, which the router learns at 70 ms.
    let third = |at| {
        let changes = json!({"cluster": {"replicas": 2, "routing": "least_loaded", "view_delay": "50ms"}});
        toy(changes, &[row(0, 16, 100), row(10, 16, 1), row(at, 16, 1)]).replicas()
    };
    assert_eq!([69, 70].map(third), [[0, 1, 0], [0, 1, 1]]);
}

#[test]
fn a_stale_view_finds_a_cache_only_after_the_delay() {
    // Only replica 1 is up for the first prompt. For the second, replica 0 wins any tie.
    let cached_at = |at| {
        let changes = json!({
            "cluster": {"replicas": 2, "routing": "prefix_aware", "view_delay": "500ms"},
            "events": [{"at": "0s", "fail": 0}, {"at": "100ms", "recover": 0}],
        });
        toy(changes, &[prompt_of(0, &[1, 2, 3], 1), prompt_of(at, &[1, 2, 3], 1)]).cached()[1]
    };
    assert_eq!((cached_at(499), cached_at(501)), (0, 48));
}
