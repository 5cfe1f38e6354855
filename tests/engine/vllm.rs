//! Replays the recordings of vLLM's own scheduler in tests/vllm/cases. Every step and every request must be equal.

use std::fs;
use std::path::Path;

use serde_json::{Value, from_value, json};

use crate::reference::{self, Fate, Step, fates_of, steps_of};
use crate::support::{Watch, assert_same, case_folders, try_resolve, try_run};

struct Recording {
    name: String,
    scenario: Value,
    rows: Vec<Value>,
    steps: Vec<Step>,
    /// The rank of each step.
    ranks: Vec<u16>,
    fates: Vec<Fate>,
    /// The gaps that a client sees, and the pool's layout. Null in the recordings that have no model.
    totals: Value,
}

impl Recording {
    fn read(folder: &Path) -> Self {
        let text = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
        let lines =
            |name: &str| -> Vec<Value> { text(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect() };
        let mut engine: serde_json::Map<String, Value> = serde_json::from_str(&text("case.json")).unwrap();
        let [trace_block_size, blocks, policy, ..] =
            ["trace_block_size", "num_gpu_blocks", "policy", "description", "vllm_version"]
                .map(|key| engine.remove(key).unwrap());
        engine.extend([("num_gpu_blocks_override".into(), blocks), ("scheduling_policy".into(), policy)]);
        if let Some(speculation) = engine.get_mut("speculative_config") {
            speculation["synthetic_acceptance_length"] = 1.into();
        }
        let stages = engine.get("pipeline_parallel_size").map_or(1, |stages| stages.as_u64().unwrap());
        let file = |name: &str| folder.join(name).exists().then(|| serde_json::from_str::<Value>(&text(name)).unwrap());

        let rows = lines("trace.jsonl");
        let nanos =
            |millis: &Value| ((millis.as_f64().unwrap() - rows[0]["timestamp"].as_f64().unwrap()) * 1e6).round() as u64;
        let step =
            |s: &Value| json!([nanos(&s["start_ms"]), s["scheduled"], s["preempted"], s["finished"], s["free_blocks"]]);
        let fate = |r: &Value| {
            json!([r["cached_tokens"], r["preemptions"], nanos(&r["first_token_ms"]), nanos(&r["finish_ms"])])
        };
        Self {
            name: folder.file_name().unwrap().display().to_string(),
            scenario: json!({
                "engine": engine,
                "model": file("config.json"),
                "gpu": file("config.json").map(|_| "h100-sxm"),
                "timing": {"linear": {"step": format!("{}ms", 10 * stages)}},
                "workloads": {"main": {"trace": "trace.jsonl", "trace_block_size": trace_block_size, "literal_hash_ids": true}},
            }),
            totals: file("totals.json").unwrap_or_default(),
            steps: from_value(lines("steps.jsonl").iter().map(step).collect()).unwrap(),
            ranks: lines("steps.jsonl").iter().map(|step| step["rank"].as_u64().unwrap_or(0) as u16).collect(),
            fates: from_value(lines("requests.jsonl").iter().map(fate).collect()).unwrap(),
            rows,
        }
    }

    fn all() -> Vec<Self> {
        case_folders("SERVESIM_RECORDINGS", "tests/vllm/cases").iter().map(|folder| Self::read(folder)).collect()
    }
}

#[test]
fn the_engine_takes_every_decision_as_vllm_did() {
    for Recording { name, scenario, rows, steps, ranks, fates, totals } in Recording::all() {
        let [logged, fast] = [Watch::Steps, Watch::Requests].map(|watch| try_run(&scenario, &rows, watch).unwrap());
        assert_same(&format!("{name}: steps"), &steps_of(&logged), &steps);
        assert_same(&format!("{name}: ranks"), &Vec::from_iter(logged.logs.steps.iter().map(|step| step.rank)), &ranks);
        assert_same(&format!("{name}: logged requests"), &fates_of(&logged), &fates);
        assert_same(&format!("{name}: fast requests"), &fates_of(&fast), &fates);
        assert_eq!(fast.summary, logged.summary, "{name}");
        if !totals.is_null() {
            let layout = &fast.run.scenario.serve.engine.kv;
            let groups: Vec<_> =
                layout.groups.iter().map(|group| json!([json!(group)["kind"], group.layers])).collect();
            let ours = json!([fast.summary.traffic.itl_ms.count, layout.block_size, groups]);
            assert_eq!(
                ours,
                json!([totals["itl_count"], totals["layout"]["block_size"], totals["layout"]["groups"]]),
                "{name}"
            );
        }
    }
}

#[test]
fn the_plain_model_takes_every_decision_as_vllm_did() {
    // The plain model scans every block for every lookup, which is too slow for the largest pools. It has one rank.
    let small = |case: &Recording| {
        case.scenario["engine"]["num_gpu_blocks_override"].as_u64() < Some(1000)
            && case.scenario["engine"]["data_parallel_size"].is_null()
    };
    for Recording { name, scenario, rows, steps, fates, .. } in Recording::all().into_iter().filter(small) {
        let (our_steps, our_fates) =
            reference::simulate(&scenario, &try_resolve(&scenario).unwrap().serve.engine.kv, &rows);
        assert_same(&format!("{name}: steps"), &our_steps, &steps);
        assert_same(&format!("{name}: requests"), &our_fates, &fates);
    }
}
