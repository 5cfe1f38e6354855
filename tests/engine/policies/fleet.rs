//! Failures, resizing and servesim's own autoscaler.

use serde_json::json;
use servesim_actors::protocol::{Outcome as Fate, Refusal};

use crate::support::{Outcome, prompt_of, row, toy};

fn gpu_seconds(outcome: &Outcome) -> f64 {
    (outcome.summary.cost.gpu_hours * 3600.0 * 1e6).round() / 1e6
}

#[test]
fn a_failure_resumes_its_requests_elsewhere_and_counts_no_token_twice() {
    // Three tokens by 30 ms; the fourth, planned, is lost. The retry at 135 ms brings the other seven.
    let changes =
        json!({"cluster.replicas": 2, "events": [{"at": "35ms", "fail": 0}], "workloads.main.retry_delay": "100ms"});
    let outcome = toy(changes, &[row(0, 16, 10)]);
    assert_eq!((outcome.replicas(), outcome.finishes_ms()), (vec![1], vec![205.0]));
    let traffic = &outcome.summary.traffic;
    assert_eq!((traffic.itl_ms.count, traffic.itl_ms.max, traffic.requests.retries), (9, 115.0, 1));
}

#[test]
fn a_replica_comes_back_cold_and_requests_wait_for_it_at_the_gateway() {
    let events = json!([{"at": "100ms", "fail": 0}, {"at": "500ms", "recover": 0}]);
    let outcome = toy(json!({"events": events}), &[prompt_of(0, &[1], 1), prompt_of(200, &[1], 1)]);
    assert_eq!((outcome.finishes_ms(), outcome.cached()), (vec![10.0, 510.0], vec![0, 0]));
    assert_eq!(outcome.summary.diagnosis.unwrap().bottleneck, "gateway");
}

#[test]
fn with_no_replica_left_requests_are_rejected_and_not_lost() {
    let events = json!([{"at": "5ms", "fail": 0}, {"at": "6ms", "fail": 0}]);
    let outcome = toy(json!({"events": events}), &[row(0, 16, 5), row(100, 16, 5)]);
    assert_eq!(outcome.each(|request| request.outcome), [Fate::Rejected(Refusal::NoReplica); 2]);
    assert_eq!(outcome.warnings(), ["rejected", "event_ignored"]);
}

#[test]
fn an_added_replica_is_billed_from_the_resize_until_it_has_drained() {
    // Replica 1 is asked for at 100 ms, serves from 300 ms, and is drained at 400 ms but busy until 850 ms.
    let events = json!([{"at": "100ms", "resize": 2, "startup": "200ms"}, {"at": "400ms", "resize": 1}]);
    let rows = [row(0, 16, 100), row(250, 16, 1), row(350, 16, 50), row(450, 16, 1)];
    let outcome = toy(json!({"events": events, "cluster.routing": "least_loaded", "price_per_gpu_hour": 3600}), &rows);
    assert_eq!((outcome.replicas(), gpu_seconds(&outcome)), (vec![0, 0, 1, 0], 1.0 + 0.75));
    assert!((outcome.summary.cost.total.unwrap() - 1.75).abs() < 1e-9);
}

#[test]
fn a_recovery_does_not_cut_a_start_up_short() {
    let events =
        json!([{"at": "0s", "resize": 2, "startup": "1s"}, {"at": "1ms", "fail": 1}, {"at": "2ms", "recover": 1}]);
    let rows = [row(0, 16, 500), row(999, 16, 1), row(1001, 16, 1)];
    assert_eq!(toy(json!({"events": events, "cluster.routing": "least_loaded"}), &rows).replicas(), [0, 0, 1]);
}

#[test]
fn the_autoscaler_adds_replicas_for_a_backlog_only_once() {
    // Three replicas carry this load, and two don't.
    let workload =
        json!({"rate": 10, "arrivals": "constant", "duration": "30m", "input_tokens": 16, "output_tokens": 100});
    let cluster =
        json!({"replicas": 3, "routing": "least_loaded", "autoscale": {"queue_depth": 4, "max_replicas": 50}});
    let cost = toy(json!({"workloads.main": workload, "cluster": cluster, "engine.max_num_seqs": 4}), &[]).summary.cost;
    assert!(cost.least_gpus == Some(2) && cost.mean_gpus < 7.0, "{cost:?}");
}

#[test]
fn the_autoscaler_grows_at_once_and_shrinks_after_the_cooldown() {
    // At 1 s, 4 requests are queued, which needs 2 replicas. No later decision needs 2, so the second is drained 3
    // s later.
    let autoscale =
        json!({"queue_depth": 2, "max_replicas": 8, "interval": "1s", "startup": "500ms", "cooldown": "3s"});
    let rows = [vec![row(0, 16, 150)], vec![row(0, 16, 1); 4], vec![row(1500, 16, 1), row(9990, 16, 1)]].concat();
    let outcome = toy(
        json!({"engine.max_num_seqs": 1, "cluster.routing": "least_loaded", "cluster.autoscale": autoscale}),
        &rows,
    );
    assert_eq!((outcome.replicas(), gpu_seconds(&outcome)), (vec![0, 0, 0, 0, 0, 1, 0], 10.0 + 3.0));
}

#[test]
fn the_autoscaler_follows_kv_use_up_to_its_ceiling() {
    // 57% of a pool is in use, which at a target of 20% calls for 3 replicas, from 1 s to the end at 2 s.
    let spent = |ceiling: u32| {
        let autoscale = json!({"kv_use": 0.2, "max_replicas": ceiling, "interval": "1s"});
        gpu_seconds(&toy(
            json!({"cluster.autoscale": autoscale, "engine.max_num_batched_tokens": 9000}),
            &[row(0, 9000, 200)],
        ))
    };
    assert_eq!((spent(8), spent(2)), (2.0 + 2.0, 2.0 + 1.0));
}
