//! Replays the recordings of SGLang's own scheduler. Every step and every request must be equal.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::{assert_engine_gives, plain};
use crate::support::{assert_same, case_folders};

struct Recording {
    name: String,
    scenario: Value,
    rows: Vec<Value>,
    steps: Vec<Value>,
    fates: Vec<Value>,
}

impl Recording {
    fn read(folder: &Path) -> Self {
        let text = |name: &str| fs::read_to_string(folder.join(name));
        let lines = |name: &str| -> Vec<Value> {
            text(name).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
        };
        let mut engine: Map<String, Value> = serde_json::from_str(&text("case.json").unwrap()).unwrap();
        let [trace_block_size, max_tokens, ignore_eos, ..] =
            ["trace_block_size", "max_tokens", "ignore_eos", "description", "sglang_version"]
                .map(|key| engine.remove(key).unwrap());
        let model: Option<Value> = text("config.json").ok().map(|text| serde_json::from_str(&text).unwrap());
        engine.insert("kind".into(), "sglang".into());
        if engine.contains_key("speculative_algorithm") {
            engine.insert("speculative_acceptance_length".into(), 1.into());
            engine.insert("speculative_draft_model_path".into(), json!(model.as_ref().map(|_| "any/drafter")));
        }
        let rows = lines("trace.jsonl");
        let from_first_arrival = |mut line: Value| {
            for (_, time) in line.as_object_mut().unwrap().iter_mut().filter(|(key, _)| key.ends_with("_ms")) {
                *time = json!(time.as_u64().map(|time| time - rows[0]["timestamp"].as_u64().unwrap()));
            }
            line
        };
        let [steps, fates] =
            ["steps.jsonl", "requests.jsonl"].map(|name| lines(name).into_iter().map(from_first_arrival).collect());
        let scenario = json!({
            "engine": engine,
            "gpu": model.as_ref().map(|_| "h100-sxm"),
            "model": model,
            "timing": {"linear": {"step": "10ms"}},
            "workloads": {"main": {
                "trace": "trace.jsonl", "trace_block_size": trace_block_size, "max_tokens": max_tokens, "ignore_eos": ignore_eos,
            }},
        });
        Self { name: folder.file_name().unwrap().display().to_string(), scenario, rows, steps, fates }
    }

    fn all() -> Vec<Self> {
        case_folders("SERVESIM_SGLANG_RECORDINGS", "tests/sglang/cases")
            .iter()
            .map(|folder| Self::read(folder))
            .collect()
    }
}

#[test]
fn the_engine_takes_every_decision_as_sglang_did() {
    for Recording { name, scenario, rows, steps, fates } in Recording::all() {
        assert_engine_gives(&name, &scenario, &rows, (&steps, &fates));
    }
}

#[test]
fn the_plain_model_takes_every_decision_as_sglang_did() {
    // The plain model has no windows or states, and spells out every token.
    let is_plain = |case: &Recording| {
        case.scenario["model"].is_null() && case.scenario["engine"]["max_total_tokens"].as_u64() < Some(50_000)
    };
    for Recording { name, scenario, rows, steps, fates } in Recording::all().into_iter().filter(is_plain) {
        let (our_steps, our_fates) = plain::simulate(&scenario, &rows);
        assert_same(&format!("{name}: steps"), &our_steps, &steps);
        assert_same(&format!("{name}: requests"), &our_fates, &fates);
    }
}
