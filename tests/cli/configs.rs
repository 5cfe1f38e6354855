//! The router and autoscaler configs that `size` and `compare` print.

use serde_json::{Value, json};

use crate::support::Folder;

/// Each request is over before the next, so that any fleet meets the SLO.
const FLEET: &str = "\
model: llama-3.1-8b
gpu: h100-sxm
timing: {linear: {step: 10ms}}
cluster: {replicas: 2}
workloads: {main: {trace: trace.csv}}
slo: {ttft_p99: 1s}
variants: {more: {cluster: {replicas: 9}}}
";

fn folder() -> Folder {
    let folder = Folder::with_scenario(FLEET);
    folder.write("trace.csv", "timestamp_ms,input_length,output_length\n0,64,250\n3000,64,5\n");
    folder
}

/// Those of the baseline, which wins by being the smaller fleet.
fn configs(settings: &[&str]) -> Vec<Value> {
    let settings = settings.iter().flat_map(|setting| ["--set", setting]);
    let comparison = folder().json(&["compare", "scenario.yaml"].into_iter().chain(settings).collect::<Vec<_>>());
    assert_eq!(comparison["verdict"]["winner"], "baseline");
    comparison["configs"].as_array().unwrap().clone()
}

fn yaml(config: &Value) -> Value {
    servesim::Document::parse(config["text"].as_str().unwrap(), "config.yaml").unwrap().to_json()
}

#[test]
fn every_policy_has_its_config_or_says_that_it_has_none() {
    let hpa = "cluster.autoscale={hpa: {maxReplicas: 12, sync_period: 5s, behavior: {scaleUp: {tolerance: 0.05}}, \
               metrics: [{metric: [num_requests_running, num_requests_waiting], averageValue: 48}]}}";
    let keda = "cluster.prefill.autoscale={keda: {triggers: [{metric: [kv_cache_usage_perc, gateway_queue], threshold: 700m}]}}";
    let apart = "cluster.prefill_replicas=2";
    let cases: [&[&str]; 13] = [
        &["cluster.routing=llm_d", "workloads.main.priority=1", "slo.max_failed_share=1"],
        &["cluster.routing={sglang_cache_aware: {cache_threshold: 0.5}}"],
        &["cluster.routing=vllm_cache_aware", hpa],
        &["cluster.routing={dynamo_kv: {prefill_load_scale: 4}}", "cache.host_size=64GiB", "price_per_gpu_hour=2"],
        &["cluster.routing=least_loaded", "cache.shared={size: 1TiB, bandwidth: 100Gb/s}"],
        &["cluster.routing=prefix_aware", "cluster.autoscale={queue_depth: 2, max_replicas: 9}"],
        &[apart, "cluster.routing=least_loaded", "cluster.prefill.routing=llm_d", keda],
        &[apart, "cluster.routing=power_of_two", "cluster.prefill.routing=vllm_cache_aware"],
        &[apart, "cluster.routing=dynamo_kv", "cluster.prefill.routing=llm_d"],
        &["engine.kind=sglang", "cluster.routing=random", hpa],
        &["engine.kind=sglang", "cluster.routing=dynamo_kv"],
        &["engine.kind=sglang", "cluster.routing=least_kv"],
        &["cluster.replicas=1", "cluster.routing=llm_d"],
    ];
    let mut shown = String::new();
    for settings in cases {
        shown += &format!("\n## {}\n", settings.join(" "));
        for config in configs(settings) {
            let lines = [&config["heading"], &config["text"]].into_iter().chain(config["notes"].as_array().unwrap());
            shown.extend(lines.map(|line| format!("{}\n", line.as_str().unwrap())));
        }
    }
    insta::assert_snapshot!("configs", shown);
}

#[test]
fn behavior_is_printed_only_if_the_scenario_has_it() {
    let object = |behavior: &str| {
        let triggers = "triggers: [{metric: num_requests_running, threshold: 48}]";
        yaml(&configs(&[&format!("cluster.autoscale={{keda: {{minReplicaCount: 2, {triggers}{behavior}}}}}")])[1])
    };
    assert_eq!(object("")["spec"].get("advanced"), None);
    let behavior = &object(", behavior: {}")["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["behavior"];
    assert_eq!(behavior["scaleDown"]["stabilizationWindowSeconds"], 300);
}

#[test]
fn users_text_stays_text_in_a_query_and_on_every_page() {
    let (folder, name) = (folder(), "a\"} or <b>: #'`\\ $(x)");
    let config = json!({
        "model_type": "llama", "torch_dtype": "bfloat16", "vocab_size": 32000, "max_position_embeddings": 8192,
        "num_hidden_layers": 4, "hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2,
    });
    folder.write(&format!("{name}/config.json"), config.to_string());
    let keda =
        "cluster.autoscale={keda: {minReplicaCount: 2, triggers: [{metric: num_requests_running, threshold: 4}]}}";
    let command =
        ["compare", "scenario.yaml", "--set", &format!("model={}", json!(name)), "--set", keda, "--out", "out"];
    let object = yaml(&folder.json(&command)["configs"][1]);
    let query = format!("sum(vllm:num_requests_running{{model_name={}}})", json!(name));
    assert_eq!(object["spec"]["triggers"][0]["metadata"]["query"], query);
    assert!(!folder.read("out/report.html").contains("<b>: #"));
    assert!(
        folder
            .read("out/comparison.md")
            .lines()
            .filter(|line| line.contains("<b>"))
            .all(|line| line.starts_with("      "))
    );
    // It knows its own files again, code and all.
    assert!(folder.succeed(&command).contains("kind: ScaledObject"));
}

#[test]
fn size_trades_host_memory_against_gpus_and_prints_the_router() {
    // A replica's GPU has room for one of the ten documents. Reloading one is ten times as quick as computing it.
    let folder = Folder::with_scenario(
        "model: llama-3.1-8b\ngpu: h100-sxm\nprice_per_gpu_hour: 2\nwarmup: 30s\nslo: {ttft_p90: 1s}\n\
         timing: {linear: {step: 5ms, prefill_token: 100us}}\nengine: {num_gpu_blocks_override: 100}\n\
         cluster: {routing: power_of_two}\nsearch: {cache.host_size: [0, 10GiB], cluster.replicas: [2, 4]}\n\
         workloads: {main: {rate: 25, duration: 1m, input_tokens: 16, output_tokens: 1,\n  \
         system_prompts: {count: 10, tokens: 1024}}}\n",
    );
    let best = |price: &str| {
        let price = format!("cache.host_price_per_gib_hour={price}");
        let sizing = folder.json(&["size", "scenario.yaml", "--seeds", "1", "--set", &price]);
        assert!(sizing["configs"][0]["text"].as_str().unwrap().ends_with("--policy power_of_two"));
        (sizing["best"]["gpus"].clone(), sizing["best"]["cost_per_hour"].clone())
    };
    assert_eq!([best("0.1"), best("1")], [(json!(2), json!(6.0)), (json!(4), json!(8.0))]);
}
