//! Scaled traffic, jitter, compaction, and the pauses between turns.

use serde_json::{Value, json};

use crate::support::{Outcome, assert_near, prompt_of, row, toy, try_toy, with};

fn synthetic(mut workload: Value) -> Outcome {
    (workload["input_tokens"], workload["output_tokens"]) = (100.into(), 10.into());
    toy(json!({"workloads.main": workload}), &[])
}

/// 200 users who share a system prompt, and each come back twice.
fn returning_users() -> Vec<Value> {
    (0..600).map(|n| prompt_of(n * 100, &[0, 1, 100 + n % 200], 1)).collect()
}

#[test]
fn added_users_have_prompts_of_their_own_and_come_between_the_others() {
    let scaled = |scale: f64| {
        toy(json!({"workloads.main.scale": scale, "engine.num_gpu_blocks_override": 9000}), &returning_users())
    };
    let (plain, doubled) = (scaled(1.0).summary.traffic, scaled(2.0));
    let mut arrivals = doubled.arrivals_ms();
    arrivals.sort_by(f64::total_cmp);
    assert!(arrivals.into_iter().eq((0..1200).map(|n| f64::from(n) * 50.0)));
    assert_eq!(doubled.summary.traffic.tokens.cached, 2 * plain.tokens.cached);
    for scale in [0.3, 1.5, 2.25] {
        let traffic = scaled(scale).summary.traffic;
        assert_near(traffic.requests.arrived as f64, 600.0 * scale, 0.02);
        assert_near(traffic.hit_ratio, plain.hit_ratio, 0.01);
    }
}

#[test]
fn added_users_of_a_trace_with_token_ids_have_prompts_of_their_own() {
    let rows = [0, 9000].map(|at| with(row(at, 33, 1), "input_tok_ids", Vec::from_iter(0..33)));
    assert_eq!(toy(json!({"workloads.main.scale": 3}), &rows).cached(), [0, 32, 0, 32, 0, 32]);
}

#[test]
fn scale_multiplies_a_rate_clients_and_requests() {
    let ramp = |top| json!({"ramp": [{"at": "0s", "rate": 0}, {"at": "9s", "rate": top}]});
    let pairs = [
        (json!({"rate": 4, "requests": 20, "scale": 2.5}), json!({"rate": 10, "requests": 50})),
        (json!({"concurrency": 2, "duration": "1s", "scale": 2}), json!({"concurrency": 4, "duration": "1s"})),
        (json!({"rate": ramp(5), "duration": "9s", "scale": 2}), json!({"rate": ramp(10), "duration": "9s"})),
    ];
    for (scaled, written) in pairs {
        assert_eq!(synthetic(scaled).arrivals_ms(), synthetic(written).arrivals_ms());
    }
    let paced = toy(
        json!({"workloads.main.scale": 1.5, "workloads.main.rate": 10, "workloads.main.requests": 600}),
        &returning_users(),
    );
    assert_near(paced.summary.traffic.throughput.requests_per_s, 15.0, 0.1);
    assert_near(paced.logs.requests.len() as f64, 900.0, 0.01);
}

#[test]
fn jitter_spreads_a_tick_and_keeps_a_sessions_order() {
    let rows: Vec<_> =
        (0..300).map(|n| with(row(n / 30 * 1000, 16, 1), "session_id", format!("s{}", n % 150))).collect();
    let arrivals = toy(json!({"workloads.main.jitter": "8s"}), &rows).arrivals_ms();
    let delays: Vec<_> = arrivals.iter().enumerate().map(|(n, at)| at - (n / 30 * 1000) as f64).collect();
    assert!(delays.iter().all(|delay| (0.0..8000.0).contains(delay)));
    assert_near(delays.iter().sum::<f64>() / 300.0, 4000.0, 0.15);
    (0..150).for_each(|n| assert_near(arrivals[n + 150] - arrivals[n], 5000.0, 1e-9));
    let closed = try_toy(json!({"workloads.main.jitter": "1s", "workloads.main.concurrency": 1}), &rows);
    assert_eq!(closed.err().unwrap().blamed_key(), Some("workloads.main.jitter"));
}

#[test]
fn a_compacted_conversation_keeps_only_its_system_prompt() {
    let compaction = json!({"at": 400, "summary_tokens": 50});
    let agent = synthetic(
        json!({"concurrency": 1, "requests": 6, "turns": 6, "system_prompts": {"tokens": 32}, "compaction": compaction}),
    );
    assert_eq!(agent.each(|request| request.view.prompt_tokens), [132, 242, 352, 182, 292, 182]);
    assert_eq!(agent.cached(), [0, 128, 240, 32, 176, 32]);
}

#[test]
fn pauses_have_the_mean_of_their_distribution() {
    let buckets = json!([{"up_to": "1s", "count": 3}, {"up_to": "5s", "count": 0}, {"up_to": "8s", "count": 1}]);
    let shapes = [
        (json!({"lognormal": {"mean": "2s", "std": "2s"}}), 2000.0),
        (json!({"normal": {"mean": "2s", "std": "9s", "min": "1s", "max": "3s"}}), 2000.0),
        (json!({"histogram": {"buckets": buckets}}), 2000.0),
    ];
    for (think_time, mean) in shapes {
        let outcome = synthetic(json!({"rate": 1, "requests": 6000, "turns": 2, "think_time": think_time}));
        let pauses = outcome.logs.requests.chunks(2).map(|turns| (turns[1].arrival - turns[0].finish).millis());
        assert_near(pauses.sum::<f64>() / 3000.0, mean, 0.07);
    }
}
