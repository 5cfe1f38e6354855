//! What a refactoring must not change: the engine's results on the random fleets, and the work that its shortcuts save.
//! The other tests compare two ways of running one build, which could drift together.

use std::fmt::{Debug, Write};

use serde_json::{Value, json};
use servesim_actors::protocol::{CacheChange, RankId};
use servesim_sim::Fingerprint;

use crate::random::{self, Dice};
use crate::support::{Outcome, Watch, on_llama, toy_scenario, try_run};

fn digest<T: Debug>(items: impl IntoIterator<Item = T>) -> String {
    let text = format!("{:?}", Vec::from_iter(items));
    Fingerprint::of(text).to_string()[..12].to_owned()
}

/// Blanks every sentence in a summary.
fn drop_prose(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(' ') => text.clear(),
        Value::Array(items) => items.iter_mut().for_each(drop_prose),
        Value::Object(entries) => entries.values_mut().for_each(drop_prose),
        _ => {}
    }
}

/// Digests of the steps, the requests, the caches and the summary. The logs' field names and the summary's sentences are
/// left out, so that they can be reworded.
fn digests(Outcome { logs, summary, .. }: &Outcome) -> [String; 4] {
    let steps = logs.steps.iter().map(|step| {
        let times = (step.replica.0, step.step, step.start.0, step.end.0);
        (times, &step.scheduled, &step.preempted, &step.finished, step.free_blocks)
    });
    let requests = logs.requests.iter().map(|request| {
        let times = (request.arrival.0, request.first_token.map(|at| at.0), request.finish.0, request.queued.0);
        let tokens = (request.output_tokens, request.truncated, request.cached.tokens, request.cached.on_host);
        let fate = (request.outcome, request.replica.map(|replica| replica.0), request.preemptions, request.retries);
        (request.index, times, tokens, fate, request.stages.0.map(|time| time.0))
    });
    let caches = logs.cache.iter().map(|(RankId { replica, .. }, change)| match change {
        CacheChange::Stored { key, blocks, .. } => (replica.0, true, key, blocks),
        CacheChange::Removed { key, blocks, .. } => (replica.0, false, key, blocks),
    });
    let mut summary = json!(summary);
    summary.as_object_mut().unwrap().retain(|key, _| !key.starts_with("fingerprint"));
    summary["readback"].as_object_mut().map(|readback| readback.remove("fingerprint"));
    drop_prose(&mut summary);
    [digest(steps), digest(requests), digest(caches), digest([summary.to_string()])]
}

fn digests_of(draw: fn(&mut Dice) -> (Value, Vec<Value>)) -> String {
    let mut table = "seed steps requests caches summary\n".to_owned();
    for seed in 0..300 {
        random::with_seed(seed, |dice| {
            let (scenario, rows) = draw(dice);
            if let Ok(outcome) = try_run(&scenario, &rows, Watch::StepsAndCaches) {
                writeln!(table, "{seed} {}", digests(&outcome).join(" ")).unwrap();
            }
        });
    }
    table
}

#[test]
fn random_fleets_give_their_saved_results() {
    insta::assert_snapshot!("digests", digests_of(Dice::fleet));
}

#[test]
fn random_fleets_of_any_layout_give_their_saved_results() {
    insta::assert_snapshot!("layout_digests", digests_of(Dice::fleet_of_any_layout));
}

#[test]
fn random_sglang_fleets_give_their_saved_results() {
    insta::assert_snapshot!("sglang_digests", digests_of(Dice::sglang_fleet));
}

#[test]
fn random_fleets_with_deployable_policies_give_their_saved_results() {
    insta::assert_snapshot!("policy_digests", digests_of(Dice::deployable_fleet));
}

#[test]
fn the_shortcuts_save_the_recorded_amount_of_work() {
    let lengths = |most: u32| json!({"uniform": {"min": most / 10, "max": most}});
    let chat = json!({"rate": 20, "requests": 1000, "input_tokens": lengths(2000), "output_tokens": lengths(500)});
    let batch =
        json!({"concurrency": 100, "requests": 400, "input_tokens": lengths(200), "output_tokens": lengths(900)});
    let drafts = json!({"method": "eagle3", "num_speculative_tokens": 3, "synthetic_acceptance_length": 2.5});
    let sglang_drafts = json!({"kind": "sglang", "speculative_algorithm": "EAGLE3", "speculative_num_steps": 3, "speculative_acceptance_length": 2.5});
    let routed = |cluster| json!({"cluster": cluster, "engine.num_gpu_blocks_override": 9000, "workloads.main": batch});
    let scenarios = [
        ("chat", on_llama(json!({"engine": {}, "timing": {}, "cluster.replicas": 2, "workloads.main": chat}))),
        ("large batches", json!({"engine.num_gpu_blocks_override": 9000, "workloads.main": batch})),
        ("a window", json!({"model": "gpt-oss-20b", "gpu": "h100-sxm", "engine": {}, "workloads.main": chat})),
        ("states", json!({"model": "qwen3.5-27b", "gpu": "h200-sxm", "engine": {}, "workloads.main": chat})),
        ("drafts", on_llama(json!({"engine": {"speculative_config": drafts}, "workloads.main": chat}))),
        ("a pipeline", on_llama(json!({"engine": {"pipeline_parallel_size": 2}, "workloads.main": chat}))),
        (
            "lockstep",
            json!({"model": "qwen3-30b-a3b", "gpu": "h100-sxm", "engine": {"data_parallel_size": 4}, "workloads.main": chat}),
        ),
        ("SGLang", on_llama(json!({"engine": {"kind": "sglang"}, "workloads.main": chat}))),
        ("SGLang with drafts", on_llama(json!({"engine": sglang_drafts, "workloads.main": chat}))),
        (
            "SGLang with a window",
            json!({"model": "gpt-oss-20b", "gpu": "h100-sxm", "engine": {"kind": "sglang"}, "workloads.main": chat}),
        ),
        ("a stale view", routed(json!({"replicas": 2, "routing": "least_kv", "view_delay": "50ms"}))),
        ("llm-d", routed(json!({"replicas": 2, "routing": "llm_d"}))),
        ("dynamo", routed(json!({"replicas": 2, "routing": "dynamo_kv"}))),
        ("a full pool", json!({"engine.async_scheduling": true, "workloads.main": batch})),
        (
            "a full pool with a window",
            json!({"model": "gpt-oss-20b", "gpu": "h100-sxm", "engine.num_gpu_blocks_override": 2000, "engine.max_model_len": 4096, "workloads.main": batch}),
        ),
    ];
    let counts = scenarios.map(|(name, changes)| {
        let [fast, stepwise] = [Watch::Requests, Watch::Steps]
            .map(|watch| try_run(&toy_scenario(changes.clone()), &[], watch).unwrap().run.effort);
        format!(
            "{name}: {} of {} deliveries, {} of {} visits",
            fast.deliveries, stepwise.deliveries, fast.visits, stepwise.visits
        )
    });
    insta::assert_snapshot!("effort", counts.join("\n"));
}
