//! Replays the recordings of vLLM's own scheduler in tests/vllm/cases. Every step and every request must be equal.

use std::fs;
use std::path::Path;

use serde_json::{Value, from_value, json};

use crate::reference::{self, Fate, Step, assert_same, fates_of, steps_of};
use crate::support::{Watch, try_run};

struct Recording {
    name: String,
    scenario: Value,
    rows: Vec<Value>,
    steps: Vec<Step>,
    fates: Vec<Fate>,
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

        let rows = lines("trace.jsonl");
        let nanos = |millis: &Value| (millis.as_u64().unwrap() - rows[0]["timestamp"].as_u64().unwrap()) * 1_000_000;
        let step =
            |s: &Value| json!([nanos(&s["start_ms"]), s["scheduled"], s["preempted"], s["finished"], s["free_blocks"]]);
        let fate = |r: &Value| {
            json!([r["cached_tokens"], r["preemptions"], nanos(&r["first_token_ms"]), nanos(&r["finish_ms"])])
        };
        Self {
            name: folder.file_name().unwrap().display().to_string(),
            scenario: json!({
                "engine": engine,
                "timing": {"linear": {"step": "10ms"}},
                "workloads": {"main": {"trace": "trace.jsonl", "trace_block_size": trace_block_size}},
            }),
            steps: from_value(lines("steps.jsonl").iter().map(step).collect()).unwrap(),
            fates: from_value(lines("requests.jsonl").iter().map(fate).collect()).unwrap(),
            rows,
        }
    }

    /// Those in `SERVESIM_RECORDINGS`, or else the committed ones.
    fn all() -> Vec<Self> {
        let committed = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vllm/cases");
        let root = std::env::var_os("SERVESIM_RECORDINGS").map_or(committed, Into::into);
        let all: Vec<_> = fs::read_dir(root).unwrap().map(|case| Self::read(&case.unwrap().path())).collect();
        assert!(!all.is_empty());
        all
    }
}

#[test]
fn the_engine_takes_every_decision_as_vllm_did() {
    for Recording { name, scenario, rows, steps, fates } in Recording::all() {
        let [logged, fast] = [Watch::Steps, Watch::Requests].map(|watch| try_run(&scenario, &rows, watch).unwrap());
        assert_same(&format!("{name}: steps"), &steps_of(&logged), &steps);
        assert_same(&format!("{name}: logged requests"), &fates_of(&logged), &fates);
        assert_same(&format!("{name}: fast requests"), &fates_of(&fast), &fates);
        assert_eq!(fast.summary, logged.summary, "{name}");
    }
}

#[test]
fn so_does_the_plain_model() {
    // It scans every block for every lookup, which is too slow for the largest pools.
    let small = |case: &Recording| case.scenario["engine"]["num_gpu_blocks_override"].as_u64() < Some(1000);
    for Recording { name, scenario, rows, steps, fates } in Recording::all().into_iter().filter(small) {
        let (our_steps, our_fates) = reference::simulate(&scenario, &rows);
        assert_same(&format!("{name}: steps"), &our_steps, &steps);
        assert_same(&format!("{name}: requests"), &our_fates, &fates);
    }
}
