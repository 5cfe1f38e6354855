//! Advice must be possible, and about the real cause.

use serde_json::{Value, json};

use crate::support::{on_llama, prompt_of, row, toy, with};

fn advice(changes: Value, rows: &[Value]) -> String {
    toy(changes, rows).summary.diagnosis.unwrap().sentence
}

fn steady(rate: u32) -> Value {
    json!({"rate": rate, "duration": "20s", "input_tokens": 16, "output_tokens": 1})
}

#[test]
fn advice_tells_a_long_prompt_from_a_crowded_step_and_from_failures() {
    let by_token = json!({"timing.linear": {"prefill_token": "1ms"}});
    assert!(advice(by_token.clone(), &[row(0, 100, 1)]).contains("own prompts"));
    assert!(
        advice(by_token, &vec![row(0, 100, 1); 8])
            .contains("share with other requests. To improve this, raise `cluster.replicas`")
    );
    assert!(advice(json!({}), &[row(0, 16, 1), row(0, 99_999, 1)]).starts_with("50.0% of requests fail"));
}

#[test]
fn only_the_uncached_part_of_a_prompt_is_its_prefill() {
    let changes = json!({"timing.linear": {"prefill_token": "1ms"}, "warmup": "1s"});
    let sentence = advice(changes, &[prompt_of(0, &[1, 2], 1), prompt_of(2000, &[1, 2, 3], 1)]);
    assert!(sentence.contains("17 uncached tokens"), "{sentence}");
}

#[test]
fn advice_suggests_only_a_gpu_or_tensor_parallel_size_that_exists() {
    let on = |gpu: &str, width: u32, timing: Value| {
        let changes = with(on_llama(json!({"engine.tensor_parallel_size": width, "timing": timing})), "gpu", gpu);
        let sentence = advice(changes, &[row(0, 15_000, 1)]);
        (sentence.contains("faster GPU"), sentence.contains("tensor_parallel_size"))
    };
    assert_eq!(on("h100-sxm", 1, Value::Null), (true, true));
    assert_eq!(on("gb300-nvl72", 1, Value::Null), (false, true));
    assert_eq!(on("a100-80gb", 8, Value::Null), (true, false));
    assert_eq!(on("h100-sxm", 1, json!({"linear": {"step": "1s"}})), (false, false));
}

#[test]
fn advice_blames_routing_for_idle_replicas_and_names_a_failed_replica() {
    let one_session: Vec<_> = (0..50).map(|n| with(row(n, 16, 5), "session_id", 1)).collect();
    let changes = json!({"engine.max_num_seqs": 1, "cluster": {"replicas": 4, "routing": "session_affinity"}});
    let idle = advice(changes, &one_session);
    let events = json!([{"at": "5s", "fail": 1}, {"at": "10s", "recover": 1}]);
    let changes =
        json!({"engine.max_num_seqs": 1, "cluster.replicas": 2, "events": events, "workloads.main": steady(130)});
    let failed = advice(changes, &[]);
    assert!(idle.contains("`cluster.routing`") && !idle.contains("`cluster.replicas`"), "{idle}");
    assert!(failed.contains("failed replica") && !failed.contains("`cluster.replicas`"), "{failed}");
}

#[test]
fn advice_under_an_autoscaler_names_the_autoscalers_settings() {
    let autoscale = json!({"queue_depth": 1, "max_replicas": 2, "interval": "1s", "startup": "1s"});
    let sentence =
        advice(json!({"engine.max_num_seqs": 1, "cluster.autoscale": autoscale, "workloads.main": steady(300)}), &[]);
    assert!(sentence.contains("autoscale.max_replicas"), "{sentence}");
}
