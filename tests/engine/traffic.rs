//! Workloads: what arrives and when, and how it is counted.

use serde_json::{Value, json};
use servesim_actors::protocol::Stage;
use servesim_actors::protocol::{Outcome as Fate, Refusal};

use crate::support::{Outcome, assert_near, prompt_of, row, toy, with};

/// One-token requests of 16 tokens, unless `workload` says otherwise.
fn synthetic(workload: Value) -> Outcome {
    let mut full = json!({"input_tokens": 16, "output_tokens": 1});
    full.as_object_mut().unwrap().extend(workload.as_object().unwrap().clone());
    toy(json!({"workloads.main": full}), &[])
}

/// The mean and the standard deviation.
fn moments(values: &[f64]) -> (f64, f64) {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    (mean, (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / values.len() as f64).sqrt())
}

fn arrivals_between(outcome: &Outcome, from_s: f64, to_s: f64) -> f64 {
    outcome.arrivals_ms().iter().filter(|at| (from_s..to_s).contains(&(**at / 1e3))).count() as f64
}

#[test]
fn spacings_have_their_rate_and_burstiness() {
    for (arrivals, cv) in [(json!("constant"), 0.0), (json!("poisson"), 1.0), (json!({"gamma": {"cv": 2}}), 2.0)] {
        let times = synthetic(json!({"rate": 500, "requests": 10_000, "arrivals": arrivals})).arrivals_ms();
        let (mean, deviation) = moments(&times.windows(2).map(|pair| pair[1] - pair[0]).collect::<Vec<_>>());
        assert_near(mean, 2.0, 0.05);
        assert!((deviation / mean - cv).abs() < 0.08, "{arrivals}: {}", deviation / mean);
    }
}

#[test]
fn schedules_give_the_area_under_their_rate() {
    let scheduled = |rate: Value| synthetic(json!({"rate": rate, "arrivals": "constant", "duration": "40s"}));
    let points = json!([{"at": "0s", "rate": 10}, {"at": "10s", "rate": 0}, {"at": "20s", "rate": 30}]);
    let tens = |outcome: Outcome| [0.0, 10.0, 20.0, 30.0].map(|from| arrivals_between(&outcome, from, from + 10.0));
    assert_eq!(tens(scheduled(json!({"steps": points}))), [100.0, 0.0, 300.0, 300.0]);
    assert_eq!(tens(scheduled(json!({"ramp": points}))), [50.0, 150.0, 300.0, 300.0]);
    // Each half of a cosine's period has the mean rate, plus or minus 2/π of its amplitude.
    let daily = tens(scheduled(json!({"daily": {"min": 10, "max": 50, "period": "20s", "peak_at": "5s"}})));
    daily
        .into_iter()
        .zip([427.3, 172.7, 427.3, 172.7])
        .for_each(|(found, expected)| assert_near(found, expected, 0.01));
}

#[test]
fn a_schedule_that_falls_to_zero_ends_the_workload() {
    let rate = json!({"steps": [{"at": "0s", "rate": 2}, {"at": "1s", "rate": 0}]});
    assert_eq!(
        synthetic(json!({"rate": rate, "arrivals": "constant", "requests": 9, "start": "1s"})).arrivals_ms(),
        [1000.0, 1500.0]
    );
}

#[test]
fn lengths_have_their_moments_and_bounds() {
    let drawn = |lengths: Value| {
        synthetic(json!({"rate": 100, "requests": 5000, "input_tokens": lengths}))
            .each(|r| f64::from(r.view.prompt_tokens))
    };
    for (lengths, deviation) in [
        (json!({"uniform": {"min": 200, "max": 400}}), 58.0),
        (json!({"normal": {"mean": 300, "std": 50}}), 50.0),
        (json!({"lognormal": {"mean": 300, "std": 200}}), 200.0),
    ] {
        let found = moments(&drawn(lengths));
        assert_near(found.0, 300.0, 0.03);
        assert_near(found.1, deviation, 0.06);
    }
    let bounded = drawn(json!({"normal": {"mean": 300, "std": 300, "min": 100, "max": 350}}));
    assert!(bounded.iter().all(|length| (100.0..=350.0).contains(length)) && bounded.contains(&100.0));
}

#[test]
fn lengths_from_one_trace_come_from_one_row() {
    let from = json!({"trace": "trace.jsonl"});
    let workload = json!({"rate": 10, "requests": 50, "input_tokens": from, "output_tokens": from});
    let mut pairs = toy(json!({"workloads.main": workload}), &[row(0, 10, 1), row(0, 20, 2)])
        .each(|r| (r.view.prompt_tokens, r.output_tokens));
    pairs.sort_unstable();
    pairs.dedup();
    assert_eq!(pairs, [(10, 1), (20, 2)]);
}

#[test]
fn system_prompts_are_shared_and_skewed() {
    assert!(synthetic(json!({"rate": 10, "requests": 50})).cached().iter().all(|cached| *cached == 0));
    let shared = json!({"count": 3, "tokens": {"uniform": {"min": 32, "max": 999}}, "skew": 1});
    let outcome = synthetic(json!({"rate": 10, "requests": 2200, "system_prompts": shared}));
    assert_eq!(outcome.cached().iter().filter(|cached| **cached == 0).count(), 3);
    let mut lengths = outcome.each(|request| request.view.prompt_tokens);
    lengths.sort_unstable();
    let mut uses: Vec<_> = lengths.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
    uses.sort_unstable();
    uses.into_iter().zip([400.0, 600.0, 1200.0]).for_each(|(found, expected)| assert_near(found as f64, expected, 0.1));
}

#[test]
fn a_next_turn_comes_after_the_think_time_and_hits_the_previous_answer() {
    let outcome = synthetic(
        json!({"concurrency": 1, "requests": 4, "turns": 3, "think_time": "1s", "input_tokens": 20, "output_tokens": 30}),
    );
    assert_eq!(outcome.arrivals_ms(), [0.0, 1300.0, 2600.0, 2900.0]);
    assert_eq!(outcome.each(|request| request.view.prompt_tokens), [20, 70, 120, 20]);
    // All but an answer's last token has been computed: 49 and 99 tokens, in whole blocks.
    assert_eq!(outcome.cached(), [0, 48, 96, 0]);
}

#[test]
fn increments_build_on_the_session_so_far() {
    let turn = |row| with(row, "session_id", "a");
    let rows = [turn(row(0, 20, 30)), with(turn(row(0, 20, 30)), "delay", 1000), turn(row(5000, 20, 1))];
    let outcome = toy(json!({"workloads.main.increments": true}), &rows);
    assert_eq!((outcome.arrivals_ms(), outcome.cached()), (vec![0.0, 1300.0, 5000.0], vec![0, 48, 96]));
    assert_eq!(toy(json!({}), &rows).each(|request| request.view.prompt_tokens), [20, 20, 20]);
}

#[test]
fn token_ids_match_whether_they_came_as_prompt_or_as_output() {
    let ids: Vec<u32> = (0..50).collect();
    let first = with(with(row(0, 10, 30), "input_tok_ids", &ids[..10]), "output_tok_ids", &ids[10..40]);
    // At 95 ms the answer has filled one block; by the end, two.
    let again = |at| with(row(at, 50, 1), "input_tok_ids", ids.clone());
    assert_eq!([95, 1000].map(|at| toy(json!({}), &[first.clone(), again(at)]).cached()[1]), [16, 32]);
}

#[test]
fn a_trace_can_be_sliced_sped_up_and_paced() {
    let rows = [3000, 1000, 5000, 2000, 4000].map(|at| row(at, 16, 1));
    let arrivals = |changes: Value| toy(changes, &rows).each(|request| (request.index, request.arrival.millis()));
    let sliced = arrivals(json!({"workloads.main.slice": {"from": "500ms", "to": "3s"}, "workloads.main.speedup": 2}));
    assert_eq!(sliced, [(0, 750.0), (3, 250.0)]);
    assert_eq!(
        arrivals(json!({"workloads.main.concurrency": 1, "workloads.main.requests": 3})),
        [(0, 20.0), (1, 0.0), (3, 10.0)]
    );
}

#[test]
fn a_client_that_gives_up_frees_its_blocks_for_the_next() {
    let changes = json!({"workloads.main.timeout": "55ms", "engine.num_gpu_blocks_override": 5});
    let outcome = toy(changes, &[row(0, 40, 20), row(30, 40, 1)]);
    assert_eq!(
        outcome.each(|request| (request.outcome, request.output_tokens)),
        [(Fate::Aborted, 5), (Fate::Completed, 1)]
    );
    assert_eq!((outcome.finishes_ms(), outcome.warnings()), (vec![55.0, 70.0], vec!["aborted"]));
}

#[test]
fn a_closed_loop_of_rejected_requests_still_reaches_its_duration() {
    assert_eq!(
        synthetic(json!({"concurrency": 2, "duration": "1s", "input_tokens": 99_999}))
            .summary
            .traffic
            .requests
            .rejected,
        20
    );
}

#[test]
fn the_warm_up_fills_the_cache_and_stays_out_of_the_figures() {
    let traffic = toy(json!({"warmup": "1s"}), &[prompt_of(0, &[1], 50), prompt_of(1980, &[1], 2)]).summary.traffic;
    assert_eq!(
        (traffic.requests.arrived, traffic.requests.warm_up, traffic.itl_ms.count, traffic.tokens.cached),
        (1, 1, 1, 16)
    );
    assert_eq!(traffic.throughput.requests_per_s, 1.0);
}

#[test]
fn neither_another_workload_nor_a_policy_changes_a_workloads_traffic() {
    let lengths = json!({"uniform": {"min": 1, "max": 99}});
    let workload = json!({"rate": 20, "requests": 30, "input_tokens": lengths, "output_tokens": lengths});
    let traffic = |outcome: Outcome, workload| -> Vec<_> {
        let own = outcome.logs.requests.iter().filter(|request| request.view.workload == workload);
        own.map(|request| (request.arrival, request.view.prompt_tokens, request.output_tokens)).collect()
    };
    let crowded = || {
        toy(
            json!({"workloads": {"other": workload, "main": workload}, "cluster": {"replicas": 3, "routing": "random"}}),
            &[],
        )
    };
    assert_eq!(traffic(toy(json!({"workloads.main": workload}), &[]), 0), traffic(crowded(), 1));
    assert_ne!(traffic(crowded(), 0), traffic(crowded(), 1));
}

#[test]
fn a_workload_is_judged_by_its_own_slo() {
    let workload = |output: u32, slo: Value| json!({"concurrency": 1, "requests": 2, "input_tokens": 16, "output_tokens": output, "slo": slo});
    let summary = |limit: &str| {
        let workloads = json!({"chat": workload(5, Value::Null), "batch": workload(50, json!({"e2e_max": limit}))});
        toy(json!({"workloads": workloads, "slo": {"ttft_p99": "10ms"}}), &[]).summary
    };
    let (met, missed) = (summary("500ms"), summary("499ms"));
    assert!(met.traffic.slo.met && !missed.traffic.slo.met && missed.workloads["chat"].slo.met);
    assert_eq!([met, missed].map(|summary| summary.traffic.throughput.goodput_per_s), [4.0, 2.0]);
}

#[test]
fn answers_cut_by_a_small_pool_fail_the_slo_unless_a_share_is_allowed() {
    let met = |changes: Value| toy(changes, &[row(0, 32, 100), row(5000, 32, 1)]).summary.traffic.slo.met;
    assert!(!met(json!({"engine.num_gpu_blocks_override": 5})));
    assert!(met(json!({"engine.num_gpu_blocks_override": 5, "slo.max_failed_share": 0.5})));
    assert!(met(json!({"engine.max_model_len": 64})));
}

#[test]
fn a_single_server_matches_queueing_theory() {
    // M/D/1 at load 0.5 waits half a service time.
    let workload = json!({"rate": 50, "requests": 20_000, "input_tokens": 16, "output_tokens": 1});
    let stable = toy(json!({"workloads.main": workload, "engine.max_num_seqs": 1}), &[]);
    assert_near(stable.summary.traffic.queue_ms.mean, 5.0, 0.05);
}

#[test]
fn waiting_time_is_attributed_to_the_resource_that_ran_out() {
    let waited = |changes: Value, first: Value, stage: Stage| {
        let outcome = toy(changes, &[first, row(5, 32, 1)]);
        let times = outcome.logs.requests[1].stages;
        (times[stage].millis(), times.queued().millis(), outcome.summary.diagnosis.unwrap().bottleneck)
    };
    assert_eq!(waited(json!({"engine.max_num_seqs": 1}), row(0, 16, 9), Stage::Slot), (80.0, 85.0, "seat".into()));
    assert_eq!(
        waited(json!({"engine.num_gpu_blocks_override": 4}), row(0, 32, 9), Stage::Blocks),
        (80.0, 85.0, "kv_blocks".into())
    );
    assert_eq!(
        waited(json!({"engine.max_num_batched_tokens": 32}), row(0, 288, 1), Stage::Budget),
        (80.0, 85.0, "token_budget".into())
    );
}

#[test]
fn a_sessions_turns_follow_their_times_in_an_unsorted_file() {
    let rows = [1000, 0].map(|at| with(row(at, 10, 2), "session_id", "a"));
    assert_eq!(
        toy(json!({"workloads.main.increments": true}), &rows).each(|request| request.view.prompt_tokens),
        [22, 10]
    );
}

#[test]
fn a_short_workloads_throughput_is_over_its_own_time() {
    let workload = |requests: u32, start: &str| json!({"concurrency": 1, "requests": requests, "start": start, "input_tokens": 16, "output_tokens": 10});
    let summary = toy(json!({"workloads": {"long": workload(50, "0s"), "short": workload(5, "1s")}}), &[]).summary;
    assert_eq!(
        (summary.workloads["short"].throughput.requests_per_s, summary.traffic.throughput.requests_per_s),
        (10.0, 11.0)
    );
}

#[test]
fn a_repeated_trace_comes_again_as_other_users() {
    let changes = json!({"workloads.main.concurrency": 1, "workloads.main.requests": 5, "workloads.main.repeat": true});
    let outcome = toy(changes, &[prompt_of(0, &[1, 2], 1), prompt_of(0, &[1], 1)]);
    assert_eq!(
        (outcome.each(|request| request.view.prompt_tokens), outcome.cached()),
        (vec![33, 17, 33, 17, 33], vec![0, 16, 0, 16, 0])
    );
}

#[test]
fn a_declared_limit_is_clamped_beside_the_prompt_and_rejected_above_the_model() {
    let served = |max_tokens: Value| {
        let outcome =
            toy(json!({"engine.max_model_len": 64, "workloads.main.max_tokens": max_tokens}), &[row(0, 40, 99)]);
        outcome.each(|request| (request.outcome, request.output_tokens, request.truncated))[0]
    };
    assert_eq!([Value::Null, 64.into()].map(served), [(Fate::Completed, 24, true); 2]);
    assert_eq!(served(65.into()), (Fate::Rejected(Refusal::MaxTokens), 0, false));
}

#[test]
fn the_servers_own_cap_cuts_every_answer() {
    let outcome = toy(json!({"engine.override_generation_config.max_new_tokens": 5}), &[row(0, 16, 9), row(0, 16, 5)]);
    assert_eq!(outcome.each(|request| (request.output_tokens, request.truncated)), [(5, true), (5, false)]);
    assert!(outcome.summary.warnings[0].message.contains("`max_new_tokens` of 5"));
}
