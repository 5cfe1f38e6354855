//! SGLang in place of a drawn scenario's engine.

use serde_json::{Value, json};

use super::Dice;
use super::layouts::attempt;

impl Dice {
    /// SGLang's flags for a full-attention model. Every flag that the plain model reads is given.
    pub fn sglang_engine(&mut self) -> Value {
        let (page, context, steps) =
            (self.pick(&[1, 1, 2, 4, 16]), self.between(60, 200), self.maybe(0.3, |dice| dice.between(1, 4)));
        json!({
            "kind": "sglang",
            "page_size": page,
            "context_length": context,
            "max_total_tokens": (context + self.between(page, 400)).next_multiple_of(page),
            "max_running_requests": self.between(1, 14),
            "chunked_prefill_size": if self.chance(0.2) { -1 } else { self.between(4, 80).next_multiple_of(page) as i64 },
            "max_prefill_tokens": self.pick(&[40, 16384]),
            "schedule_policy": self.pick(&["fcfs", "lpm"]),
            "schedule_conservativeness": self.pick(&[0.01, 0.1, 1.0]),
            "enable_mixed_chunk": steps.is_none() && self.chance(0.3),
            "disable_radix_cache": self.chance(0.15),
            "disable_overlap_schedule": self.chance(0.4),
            "speculative_algorithm": steps.map(|_| "EAGLE3"),
            "speculative_num_steps": steps,
            "speculative_acceptance_length": steps.map(|steps| 1.0 + 0.45 * steps as f64),
        })
    }

    /// A random fleet that runs SGLang, with its windows, states and ranks, and without what is not modelled for it.
    pub fn sglang_fleet(&mut self) -> (Value, Vec<Value>) {
        let draw = self.pick(&[Self::fleet, Self::fleet_from_logs, Self::deployable_fleet]);
        let (mut scenario, mut rows) = draw(self);
        (scenario["engine"], scenario["cache"]) = (self.sglang_engine(), Value::Null);
        scenario["cluster"].as_object_mut().unwrap().retain(|key, _| !key.starts_with("prefill") && key != "kv_link");
        let replicas = scenario["cluster"]["replicas"].as_u64();
        scenario["events"].as_array_mut().unwrap().retain(|event| {
            let is_own = |(key, value): (&String, &Value)| {
                !key.ends_with("_prefill") && (key == "resize" || value.as_u64() < replicas)
            };
            event.as_object().unwrap().iter().all(is_own)
        });
        for workload in scenario["workloads"].as_object_mut().unwrap().values_mut() {
            (workload["priority"], workload["ignore_eos"]) =
                (Value::Null, json!(self.maybe(0.3, |dice| dice.chance(0.5))));
        }
        let has_new_model = self.chance(0.6);
        if has_new_model {
            (scenario["model"], scenario["gpu"]) = (self.model(8), "h100-sxm".into());
        }
        if ["qwen3_next", "nemotron_h"].iter().any(|family| scenario["model"]["model_type"] == *family) {
            scenario["engine"]["enable_mixed_chunk"] = false.into();
        }
        if has_new_model {
            self.fit_to_model(&mut scenario, &mut rows);
        }
        (scenario, rows)
    }

    /// Windows retire and states are saved only after hundreds of tokens, so the texts grow.
    fn fit_to_model(&mut self, scenario: &mut Value, rows: &mut [Value]) {
        let engine = &mut scenario["engine"];
        for key in ["context_length", "max_total_tokens"] {
            engine[key] = (5 * engine[key].as_u64().unwrap()).into();
        }
        if engine["chunked_prefill_size"].as_i64() > Some(0) {
            engine["chunked_prefill_size"] =
                (self.pick(&[1, 4]) * engine["chunked_prefill_size"].as_u64().unwrap()).into();
        }
        for workload in scenario["workloads"].as_object_mut().unwrap().values_mut() {
            workload["trace_block_size"] = json!(workload["trace_block_size"].as_u64().map(|size| 5 * size));
        }
        for row in rows.iter_mut().filter(|row| row.get("input_tok_ids").is_none()) {
            for key in ["input_length", "output_length", "cached_tokens"] {
                row[key] = json!(row[key].as_u64().map(|tokens| 5 * tokens));
            }
        }
        let own = [
            (0.5, "swa_full_tokens_ratio", json!(self.pick(&[0.2, 0.5, 1.0]))),
            (0.8, "max_mamba_cache_size", json!(self.between(5, 40))),
            (0.4, "tp_size", json!(2)),
            (0.8, "attn_dp_size", json!(2)),
            (0.2, "dp_size", json!(2)),
        ];
        for (chance, key, value) in own {
            if self.chance(chance) {
                attempt(scenario, &["/engine"], key, value);
            }
        }
    }
}
