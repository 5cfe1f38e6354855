//! `servesim plan`, and what the plan gives a run.

use serde_json::json;

use crate::support::Folder;

const TRAFFIC: &str = "workloads: {main: {concurrency: 8, requests: 32, input_tokens: 500, output_tokens: 20}}\n";

fn folder() -> Folder {
    Folder::with_scenario(&format!("model: qwen3-32b\ngpu: h200\nengine: {{tensor_parallel_size: 2}}\n{TRAFFIC}"))
}

#[test]
fn a_saved_plan_stands_in_for_the_model_and_the_gpu() {
    let folder = folder();
    let explained = folder.succeed(&["plan", "scenario.yaml", "--out", "qwen.plan"]);
    folder.write("saved.yaml", format!("plan: qwen.plan\n{TRAFFIC}"));
    assert_eq!(folder.json(&["run", "saved.yaml"]), folder.json(&["run", "scenario.yaml"]));
    assert_eq!(folder.succeed(&["plan", "saved.yaml"]), explained);
    folder.refuse(&["run", "saved.yaml", "--set", "engine.tensor_parallel_size=4"], &["saved plan"]);
    folder.refuse(&["run", "saved.yaml", "--set", "plan=saved.yaml"], &["saved.yaml"]);
}

#[test]
fn logprobs_add_groups_to_the_readback_and_time_to_each_step() {
    let folder = folder();
    let plain = folder.json(&["run", "scenario.yaml"]);
    let asked = folder.json(&["run", "scenario.yaml", "--set", "workloads.main.logprobs=20"]);
    let groups = |summary: &serde_json::Value| summary["readback"]["groups"].as_array().unwrap().len();
    assert!(groups(&plain) == 1 && groups(&asked) > 1);
    assert!(asked["tpot_ms"]["mean"].as_f64() > plain["tpot_ms"]["mean"].as_f64());
}

#[test]
fn vllms_defaults_follow_the_gpu_and_give_way_to_each_other() {
    let folder = folder();
    let limits = |setting: &str| {
        let engine = &folder.json(&["run", "scenario.yaml", "--set", setting])["deployment"]["engine"];
        json!([engine["max_num_batched_tokens"], engine["max_num_seqs"]])
    };
    assert_eq!(limits("gpu=h100-sxm"), json!([8192, 1024]));
    assert_eq!(limits("gpu=a100-80gb"), json!([2048, 256]));
    assert_eq!(limits("engine.max_num_batched_tokens=512"), json!([512, 512]));
    assert_eq!(limits("engine.enable_chunked_prefill=false"), json!([40960, 1024]));
}
