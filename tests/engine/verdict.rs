//! What a summary concludes: overload, throughput under load, and bounds beside timeouts.

use serde_json::{Value, json};
use servesim_reports::summary::{BoundCheck, Judgement};

use crate::support::{assert_near, row, toy, try_toy, with};

/// Whether a server of 100 requests a second is overloaded by one-token requests from this workload.
fn overloads(workload: Value) -> bool {
    let workload = with(with(workload, "input_tokens", 16), "output_tokens", 1);
    toy(json!({"workloads.main": workload, "engine.max_num_seqs": 1}), &[]).summary.is_overloaded()
}

#[test]
fn overload_is_named_however_short_the_run_and_close_to_capacity() {
    for (arrivals, requests) in [("poisson", 1), ("poisson", 300), ("poisson", 5000), ("constant", 20)] {
        let at = |rate: f64| overloads(json!({"rate": rate, "arrivals": arrivals, "requests": requests}));
        assert_eq!([50.0, 97.0, 101.5, 300.0].map(at), [false, false, true, true], "{requests} {arrivals} requests");
    }
}

#[test]
fn conversations_count_with_all_their_turns_even_if_they_outlast_the_run() {
    let at = |rate: u32| overloads(json!({"rate": rate, "duration": "2s", "turns": 5, "think_time": "20s"}));
    assert_eq!([18, 22].map(at), [false, true]);
}

#[test]
fn neither_a_second_workload_nor_lengths_from_a_file_hide_an_overload() {
    let steady = json!({"rate": 120, "requests": 20, "input_tokens": 16, "output_tokens": 1});
    for changes in [json!({"workloads.steady": steady}), json!({"workloads.main.rate": 120})] {
        assert_eq!(toy(with(changes, "engine.max_num_seqs", 1), &[row(0, 16, 1)]).warnings(), ["overloaded"]);
    }
}

#[test]
fn neither_a_queue_order_nor_a_timeout_hides_an_overload() {
    let workload = |priority: u32| json!({"rate": 70, "requests": 700, "input_tokens": 16, "output_tokens": 1, "priority": priority});
    let changes = json!({"workloads": {"a": workload(0), "b": workload(1)}, "engine.max_num_seqs": 1, "engine.scheduling_policy": "priority"});
    assert_eq!(toy(changes, &[]).warnings(), ["overloaded"]);
    assert!(overloads(json!({"rate": 120, "requests": 100, "timeout": "200ms"})));
}

#[test]
fn a_burst_that_passes_is_no_overload_and_a_trace_that_falls_behind_is() {
    let traced = |rows: Vec<Value>| toy(json!({"engine.max_num_seqs": 1}), &rows).summary.is_overloaded();
    assert!(!traced(vec![row(0, 16, 1); 200]));
    assert!(!traced((0..3000).map(|n| row(if (1000..1300).contains(&n) { 20_000 } else { n * 20 }, 16, 1)).collect()));
    assert!(traced((0..3000).map(|n| row(n * 9, 16, 1)).collect()));
    assert!(!overloads(json!({"concurrency": 500, "requests": 2000})));
}

#[test]
fn a_fleet_within_its_bounds_can_still_be_judged_overloaded() {
    let workload = json!({"rate": 120, "requests": 20, "input_tokens": 16, "output_tokens": 1});
    let summary = toy(json!({"workloads.main": workload, "engine.max_num_seqs": 1, "slo.ttft_p99": "1m"}), &[]).summary;
    assert_eq!((summary.traffic.slo.met, summary.judgement()), (true, Judgement::Overloaded));
}

#[test]
fn throughput_and_cost_per_token_leave_the_drain_out() {
    let workload =
        json!({"rate": 10, "arrivals": "constant", "duration": "20s", "input_tokens": 16, "output_tokens": 500});
    let changes = json!({"workloads.main": workload, "engine.num_gpu_blocks_override": 9000, "warmup": "10s", "price_per_gpu_hour": 3600});
    let summary = toy(changes, &[]).summary;
    assert_near(summary.traffic.throughput.requests_per_s, 10.0, 0.002);
    assert_near(summary.traffic.throughput.output_tokens_per_s, 5000.0, 0.002);
    assert_near(summary.cost.per_million_output_tokens.unwrap(), 200.0, 0.002);
    // The hundred measured requests are spread over 14.9 s.
    assert_near(summary.traffic.whole_run_throughput.unwrap().requests_per_s, 100.0 / 14.9, 1e-9);
}

#[test]
fn one_burst_has_the_throughput_of_its_whole_run() {
    let traffic = toy(json!({}), &vec![row(0, 16, 100); 20]).summary.traffic;
    assert_eq!((traffic.throughput.requests_per_s, traffic.under_load_s), (20.0, None));
}

#[test]
fn a_request_that_times_out_is_infinitely_slow() {
    // Two in a hundred would take 5 s, and have their first token when they time out after 1 s.
    let rows: Vec<_> = (0..100).map(|n| row(1000 * n, 16, if n % 50 == 0 { 500 } else { 10 })).collect();
    let value = |bound: &str| {
        let changes = json!({"workloads.main.timeout": "1s", "slo": {bound: "2s", "max_failed_share": 0.05}});
        toy(changes, &rows).summary.traffic.slo.checks[0].value
    };
    assert_eq!(
        ["e2e_p99", "e2e_max", "e2e_p98", "ttft_max"].map(value),
        [BoundCheck::NEVER, BoundCheck::NEVER, 100.0, 10.0]
    );
    assert_near(value("e2e_mean"), 118.0, 1e-9);
}

#[test]
fn a_bound_with_no_sample_is_never_met() {
    let error = try_toy(json!({"slo.itl_p99": "1s"}), &[row(0, 16, 1)]).err().unwrap();
    assert_eq!(error.blamed_key(), Some("slo.itl_p99"));
    let all_rejected = toy(json!({"slo": {"ttft_p99": "1s", "max_failed_share": 1}}), &[row(0, 99_999, 1)]);
    assert!(!all_rejected.summary.traffic.slo.met);
}

#[test]
fn flags_that_are_not_modelled_are_listed_in_a_warning() {
    let outcome = toy(json!({"not_modelled": ["--enforce-eager"]}), &[row(0, 16, 1)]);
    assert!(outcome.warnings() == ["not_modelled"] && outcome.summary.warnings[0].message.contains("--enforce-eager"));
}
