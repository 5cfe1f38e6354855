//! Kubernetes' HPA and KEDA, on cases worked by hand. A replica makes one token a second.

use serde_json::{Value, json};
use servesim_actors::protocol::PoolId;
use servesim_scenarios::Document;

use crate::support::{Outcome, assert_near, row, toy, toy_scenario, try_toy, with};

const WAITING: &str = "num_requests_waiting";
const RUNNING: &str = "num_requests_running";

/// `count` requests that each take `seconds` seconds.
fn requests_of(count: usize, seconds: u32, at_ms: u64) -> Vec<Value> {
    vec![row(at_ms, 16, seconds); count]
}

fn hpa(metric: impl Into<Value>, target: f64, mut more: Value) -> Value {
    (more["maxReplicas"], more["metrics"]) = (50.into(), json!([{"metric": metric.into(), "averageValue": target}]));
    json!({"hpa": more})
}

fn scaled(replicas: u32, autoscale: Value, mut changes: Value, rows: &[Vec<Value>]) -> Outcome {
    (changes["cluster.replicas"], changes["cluster.autoscale"]) = (replicas.into(), autoscale);
    toy(with(with(changes, "timing.linear.step", "1s"), "engine.num_gpu_blocks_override", 10_001), &rows.concat())
}

/// The time in seconds and the new size of each of the first autoscaler's changes.
fn sizes(outcome: &Outcome) -> Vec<(u64, u32)> {
    outcome.run.scaling[0].resizes.iter().map(|resize| (resize.at.seconds() as u64, resize.to)).collect()
}

#[test]
fn replicas_that_are_starting_are_not_asked_for_twice() {
    // 40 requests wait at the first replica throughout, which calls for 10 replicas.
    let keda = json!({"minReplicaCount": 1, "triggers": [{"metric": WAITING, "threshold": 4}], "startup": "50s"});
    let cases = [
        (hpa(WAITING, 4.0, json!({"startup": "50s"})), vec![(15, 4), (30, 8), (45, 10)]),
        (hpa(WAITING, 4.0, json!({"startup": "50s", "behavior": {}})), vec![(15, 5), (30, 10)]),
        (json!({"keda": keda}), vec![(15, 4), (30, 8), (45, 10)]),
    ];
    for (autoscale, asked) in cases {
        let outcome =
            scaled(1, autoscale, json!({"engine.max_num_seqs": 2}), &[requests_of(2, 150, 0), requests_of(40, 1, 0)]);
        assert_eq!(sizes(&outcome), asked);
    }
}

#[test]
fn the_hpa_has_a_tolerance_of_10_percent_and_sees_only_scrapes() {
    // 21 requests are 5% over the target. From 25 s there are 23, which the scrape at 22.5 s has missed.
    let rows = [requests_of(21, 100, 0), requests_of(2, 70, 24_200)];
    let tighter = json!({"behavior": {"scaleUp": {"tolerance": "10m"}}});
    let clocks =
        [(json!({}), 45), (json!({"scrape_interval": "2s"}), 30), (json!({"sync_period": "10s"}), 40), (tighter, 15)];
    for (settings, at) in clocks {
        assert_eq!(sizes(&scaled(4, hpa(RUNNING, 5.0, settings), json!({}), &rows)), [(at, 5)]);
    }
}

#[test]
fn the_hpa_waits_five_minutes_then_shrinks_at_once_and_removed_replicas_drain() {
    // The last proposal of 8 replicas is at 105 s. Each replica has one request until 450 s.
    let rows = [requests_of(8, 450, 0), requests_of(24, 100, 0), requests_of(1, 20, 480_000)];
    let outcome = scaled(8, hpa(RUNNING, 4.0, json!({})), json!({}), &rows);
    assert_eq!((sizes(&outcome), outcome.run.longest_drain().seconds()), (vec![(405, 2)], 45.0));
    assert_near(outcome.summary.cost.gpu_hours * 3600.0, 8.0 * 450.0 + 2.0 * 50.0, 1e-9);
}

#[test]
fn behavior_limits_both_directions() {
    let policy = |kind: &str, value: u32, period: u32| json!({"type": kind, "value": value, "periodSeconds": period});
    let sizes_under = |select: &str| {
        let up = [policy("Pods", 2, 60), policy("Percent", 50, 60)];
        let behavior = json!({
            "scaleUp": {"stabilizationWindowSeconds": 30, "policies": up, "selectPolicy": select},
            "scaleDown": {"stabilizationWindowSeconds": 60, "policies": [policy("Percent", 50, 30)]},
        });
        let rows = [requests_of(13, 300, 0), requests_of(1, 20, 485_000)];
        sizes(&scaled(2, hpa(RUNNING, 1.0, json!({"behavior": behavior})), json!({}), &rows))
    };
    assert_eq!(sizes_under("Max"), [(30, 4), (90, 6), (150, 9), (210, 13), (360, 6), (390, 3), (420, 1)]);
    assert_eq!(sizes_under("Min")[..3], [(30, 3), (90, 5), (150, 7)]);
    assert_eq!(sizes_under("Disabled"), [(360, 1)]);
}

#[test]
fn a_failed_replica_is_missing_and_is_not_replaced() {
    let failure = json!({"events": [{"at": "1s", "fail": 1}]});
    assert_eq!(sizes(&scaled(2, hpa(RUNNING, 4.0, json!({})), failure, &[requests_of(8, 100, 0)])), []);
}

#[test]
fn keda_scales_to_zero_and_back_however_long_the_silence() {
    // The last active poll is at 60 s. The second request is scraped 12.5 s after it comes, and polled after 35 s.
    let keda = json!({"keda": {"triggers": [{"metric": [RUNNING, "gateway_queue"], "threshold": 10}]}});
    for second in [415, 30_000_415] {
        let outcome = scaled(1, keda.clone(), json!({}), &[requests_of(1, 70, 0), requests_of(1, 20, 1000 * second)]);
        assert_eq!(sizes(&outcome), [(360, 0), (second + 35, 1)]);
        assert_eq!(outcome.first_tokens_ms()[1], 1000.0 * (second + 96) as f64);
    }
}

#[test]
fn prefill_replicas_scale_by_their_own_metrics() {
    let prefill = json!({"autoscale": hpa(WAITING, 10.0, json!({})), "engine": {"max_num_seqs": 1}});
    let changes = json!({"cluster.prefill_replicas": 1, "cluster.prefill": prefill});
    let outcome = scaled(1, Value::Null, changes, &[requests_of(40, 1, 0)]);
    // At 7.5 s, 7 of the 40 are done.
    assert_eq!((outcome.run.scaling[0].pool, sizes(&outcome)), (PoolId(1), vec![(15, 4)]));
}

#[test]
fn a_run_ends_though_prefilled_requests_wait_for_a_decode_replica_that_never_comes() {
    for autoscale in [hpa("kv_cache_usage_perc", 0.5, json!({})), json!({"kv_use": 0.5, "max_replicas": 3})] {
        let changes = json!({
            "cluster.prefill_replicas": 1, "cluster.prefill.autoscale": autoscale, "events": [{"at": "0s", "fail": 0}],
        });
        assert_eq!(scaled(1, Value::Null, changes, &[requests_of(3, 9, 0)]).summary.traffic.requests.rejected, 3);
    }
}

#[test]
fn a_run_says_when_its_fleet_oscillates_or_has_not_settled() {
    // 40 requests are under way, and a replica has 10 slots.
    let warnings = |replicas: u32, metric: Value, target: f64, duration: &str| {
        let steady =
            json!({"rate": 2, "arrivals": "constant", "duration": duration, "input_tokens": 16, "output_tokens": 20});
        let changes = json!({"workloads.main": steady, "engine.max_num_seqs": 10, "cluster.routing": "least_loaded"});
        scaled(replicas, hpa(metric, target, json!({})), changes, &[]).summary.warnings
    };
    let swinging = warnings(5, json!(WAITING), 4.0, "30m");
    assert!(swinging.len() == 1 && swinging[0].code == "oscillating", "{swinging:?}");
    assert!(swinging[0].message.contains(RUNNING), "the remedy is another metric");

    let both = || json!([RUNNING, WAITING]);
    assert_eq!(warnings(5, both(), 8.0, "30m"), []);
    for (replicas, duration, words) in [(20, "4m", "about to shrink"), (2, "50s", "still growing"), (5, "9s", "yet to")]
    {
        let found = warnings(replicas, both(), 8.0, duration);
        assert!(found.iter().any(|own| own.code == "still_scaling" && own.message.contains(words)), "{found:?}");
    }
}

#[test]
fn what_kubernetes_would_refuse_is_an_error_and_what_keda_ignores_a_warning() {
    let keda = |more: Value| json!({"keda": with(more, "triggers", json!([{"metric": RUNNING, "threshold": 4}]))});
    let cases = [
        (keda(json!({})), "keda.minReplicaCount"),
        (hpa("gateway_queue", 1.0, json!({})), "hpa.metrics.0.metric"),
        (hpa(RUNNING, 0.0, json!({})), "hpa.metrics.0.averageValue"),
        (hpa(RUNNING, 1.0, json!({"minReplicas": 51})), "hpa.maxReplicas"),
        (hpa(RUNNING, 1.0, json!({"sync_period": "0s"})), "hpa.sync_period"),
        (hpa(RUNNING, 1.0, json!({"behavior": {"scaleUp": {"policies": []}}})), "scaleUp.policies"),
        (with(hpa(RUNNING, 1.0, json!({})), "startup", "5s"), "autoscale.startup"),
    ];
    for (autoscale, key) in cases {
        let error = try_toy(json!({"cluster.autoscale": autoscale}), &[]).err().unwrap().to_string();
        assert!(error.contains(key) && error.contains("scenario.yaml:1"), "{error}");
    }
    let idle = keda(json!({"minReplicaCount": 1, "pollingInterval": 5}));
    assert_eq!(
        scaled(1, idle, json!({}), &[requests_of(1, 1, 0), requests_of(1, 1, 20_000)]).warnings(),
        ["no_effect"]
    );
}

#[test]
fn a_variant_replaces_another_kind_of_autoscaler_and_keeps_an_empty_behavior() {
    let own = json!({"queue_depth": 2, "max_replicas": 4});
    let plain = hpa(RUNNING, 1.0, json!({}));
    let laid_over = |base: &Value, variant: &Value| {
        let changes = json!({"cluster.autoscale": base, "variants": {"v": {"cluster": {"autoscale": variant}}}});
        let document = Document::parse(&toy_scenario(changes).to_string(), "scenario.yaml").unwrap();
        document.variants().unwrap()[0].1.get("cluster.autoscale").unwrap()
    };
    assert_eq!([laid_over(&own, &plain), laid_over(&plain, &own)], [plain.clone(), own]);
    assert_eq!(laid_over(&plain, &json!({"hpa": {"behavior": {}}})), hpa(RUNNING, 1.0, json!({"behavior": {}})));
}
