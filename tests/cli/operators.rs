//! Scenarios from what an operator has: a manifest, scrapes, a panel's export and a gateway's log.

use serde_json::json;

use crate::support::Folder;

const MANIFEST: &str = "kind: Deployment
spec:
  replicas: 3
  template: {spec: {containers: [{image: vllm/vllm-openai, args: [qwen3-8b, -tp, 2]}]}}
";

fn scrape(model: &str, requests: u32) -> String {
    let lengths = |name: &str, bound: u32, mean: u32| {
        let series = |end: &str, label: &str, value| {
            format!("vllm:request_{name}_tokens_{end}{{{label}model_name=\"{model}\"}} {value}\n")
        };
        let bucket = |bound: u32, count| series("bucket", &format!("le=\"{bound}\","), count);
        bucket(bound, requests / 2)
            + &bucket(4 * bound, requests)
            + &series("count", "", requests)
            + &series("sum", "", mean * requests)
    };
    let cache = format!(
        "vllm:prefix_cache_queries_total {requests}\nvllm:prefix_cache_hits_total {}\n\
         vllm:cache_config_info{{block_size=\"16\",num_gpu_blocks=\"9000\"}} 1\n",
        requests / 4
    );
    lengths("prompt", 500, 600) + &lengths("generation", 10, 15) + &cache
}

#[test]
fn a_scrape_gives_the_traffic_the_pool_and_enough_gpus() {
    let folder = Folder::new();
    folder.write("m.prom", scrape("llama-3.1-70b", 1000));
    let done = folder.call(&["init", "s.yaml", "--gpu", "h200-sxm", "--from-metrics", "m.prom"]);
    assert!(done.stderr.contains("`tensor_parallel_size: 2` is A GUESS"), "{}", done.stderr);
    let summary = folder.json(&["run", "s.yaml"]);
    let mean = |side: &str| summary["tokens"][side].as_f64().unwrap() / 5000.0;
    assert!((mean("input") - 600.0).abs() < 25.0 && (mean("output") - 15.0).abs() < 0.6, "{summary}");
    assert!((summary["hit_ratio"].as_f64().unwrap() - 0.25).abs() < 0.005);
    assert_eq!((&summary["kv"]["blocks"], &summary["warnings"][0]["code"]), (&json!(9000), &json!("prefixes")));
    assert!(folder.read("s.yaml").contains("first delete `num_gpu_blocks_override`"));
    folder.refuse(&["init", "m.prom", "--force", "--from-metrics", "m.prom"], &["replace an input"]);
}

#[test]
fn two_scrapes_of_one_pod_give_the_rate_of_the_manifests_fleet() {
    let folder = Folder::new();
    folder.write("fleet.yaml", MANIFEST);
    folder.write("a.prom", scrape("chat", 1000));
    folder.write("b.prom", scrape("chat", 1600));
    let scrapes = ["--from-metrics", "a.prom", "--from-metrics", "b.prom", "--interval", "5m"];
    folder.succeed(&[&["init", "s.yaml", "--from-vllm", "fleet.yaml"], &scrapes[..]].concat());
    assert!(folder.read("s.yaml").contains("rate: 6 #"));
    let fleet = &folder.json(&["run", "s.yaml", "--set", "workloads.chat.requests=50"])["deployment"];
    assert_eq!((&fleet["replicas"], &fleet["gpus"]), (&json!(3), &json!(6)));
    folder.refuse(&["init", "fleet.yaml", "--force", "--from-vllm", "fleet.yaml"], &["replace an input"]);
    folder.refuse(&["init", "t.yaml", "--from-vllm", "missing.yaml"], &["missing.yaml", "cannot read"]);
}

#[test]
fn a_rate_follows_a_panel_and_its_values_are_in_the_fingerprint() {
    let workload = "{rate: {csv: rate.csv}, arrivals: constant, input_tokens: 8, output_tokens: 1}";
    let folder = Folder::with_scenario(&format!(
        "{{timing: {{linear: {{step: 1ms}}}}, engine: {{num_gpu_blocks_override: 99}}, workloads: {{main: {workload}}}}}"
    ));
    let run = |rate: u32| {
        folder.write("rate.csv", format!("Time,chat\n2026-05-14 10:00:00,2\n2026-05-14 10:00:10,{rate}\n"));
        let summary = folder.json(&["run", "scenario.yaml"]);
        (summary["requests"]["arrived"].clone(), summary["fingerprint"].clone())
    };
    let (slow, fast) = (run(1), run(5));
    assert_eq!((&slow.0, &fast.0), (&json!(30), &json!(70)));
    assert_ne!(slow.1, fast.1);
    folder.refuse(&["run", "scenario.yaml", "--requests", "rate.csv"], &["rate.csv"]);
}

#[test]
fn inspect_selects_rows_and_shows_their_logged_hits() {
    let folder = Folder::new();
    folder.write("log.csv", "model,prompt_tokens,completion_tokens,cached_tokens\na,100,1,25\nb,50,1,0\nc,20,1,20\n");
    let seen = folder.json(&["inspect", "log.csv", "--where", "model=a", "--where", "model=b"]);
    assert_eq!((&seen["requests"], &seen["warnings"]), (&json!(2), &json!([])));
    assert!(folder.succeed(&["inspect", "log.csv", "--where", "model=a"]).contains("25.0% of prompt tokens"));
    assert_eq!(folder.json(&["inspect", "log.csv", "--where", "model=a"])["logged_hit_ratio"], 0.25);
}
