//! Adds several cache groups, speculation, pipelines and data parallelism to a random scenario.

use serde_json::{Value, json};
use servesim_sim::Error;

use super::Dice;
use crate::support::try_resolve;

/// vLLM itself never finishes some of these scenarios.
pub fn is_livelock(error: &Error) -> bool {
    error.to_string().contains("would never finish")
}

impl Dice {
    /// A small config.json. Its attention layers store 256 bytes for each token, unless they are unequal on purpose.
    pub(super) fn model(&mut self, block_size: u64) -> Value {
        let window = self.pick(&[block_size, 2 * block_size + 1, 2, 11, 40]);
        let own = match self.between(0, 7) {
            0 => json!({"model_type": "llama"}),
            1 => json!({"model_type": "mistral", "sliding_window": window}),
            2 => {
                json!({"model_type": "gpt_oss", "sliding_window": window, "num_local_experts": 4, "num_experts_per_tok": 2})
            }
            3 => {
                json!({"model_type": "gemma3_text", "sliding_window": window, "sliding_window_pattern": 3, "num_hidden_layers": 7})
            }
            4 => json!({
                "model_type": "gemma4_text", "sliding_window": window, "global_head_dim": self.pick(&[32, 128]),
                "hidden_size_per_layer_input": 0,
                "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
            }),
            5 => json!({
                "model_type": "llama4_text", "attention_chunk_size": block_size * self.between(1, 5),
                "intermediate_size_mlp": 128, "num_local_experts": 4, "num_experts_per_tok": 1,
                "interleave_moe_layer_step": 1,
            }),
            6 => json!({
                "model_type": "qwen3_next", "full_attention_interval": 4, "linear_num_key_heads": 2,
                "linear_num_value_heads": 2, "linear_key_head_dim": 16, "linear_value_head_dim": 16,
                "linear_conv_kernel_dim": 4, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64,
                "shared_expert_intermediate_size": 64,
            }),
            _ => json!({
                "model_type": "nemotron_h", "hybrid_override_pattern": "M-M*", "mamba_num_heads": 2,
                "mamba_head_dim": 16, "ssm_state_size": 8, "n_groups": 1, "conv_kernel": 4,
            }),
        };
        let mut config = json!({
            "torch_dtype": "bfloat16", "vocab_size": 32000, "max_position_embeddings": 8192, "num_hidden_layers": 4,
            "hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1,
            "head_dim": 64,
        });
        config.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        config
    }

    /// Like [`Self::fleet`], with a random model, speculation, pipelines and ranks.
    pub fn fleet_of_any_layout(&mut self) -> (Value, Vec<Value>) {
        let (mut scenario, rows) = self.fleet();
        self.add_layouts(&mut scenario, true);
        (scenario, rows)
    }

    /// Gives a scenario a drawn model and drawn features. What vLLM would refuse is left out, and the pools get a size
    /// near the least with which it starts.
    pub fn add_layouts(&mut self, scenario: &mut Value, with_ranks: bool) {
        let block_size = scenario["engine"]["block_size"].as_u64().unwrap();
        (scenario["model"], scenario["gpu"]) = (self.model(block_size), "h100-sxm".into());
        if scenario["cache"]["host_size"].is_string() {
            scenario["cache"]["host_size"] = self.pick(&["128KiB", "1GiB"]).into();
        }
        let pools: Vec<_> = ["/engine", "/cluster/prefill/engine"]
            .into_iter()
            .filter(|pool| scenario.pointer(pool).is_some())
            .collect();
        for pool in &pools {
            let engine = scenario.pointer_mut(pool).unwrap();
            (engine["reserve_max_tokens"], engine["num_gpu_blocks_override"]) = (false.into(), 100_000.into());
            let budget = engine["max_num_batched_tokens"].as_u64().unwrap() + self.pick(&[0, 0, 100]);
            engine["max_num_batched_tokens"] = budget.into();
            engine["enable_chunked_prefill"] = true.into();
            if budget >= engine["max_model_len"].as_u64().unwrap() {
                attempt(scenario, &[pool], "enable_chunked_prefill", false.into());
            }
        }
        let drafts = self.between(1, 4);
        let speculation = json!({
            "method": self.pick(&["ngram", "eagle3", "eagle3"]),
            "num_speculative_tokens": drafts,
            "synthetic_acceptance_rates": (0..drafts).map(|before| 0.8 / (1 + before) as f64).collect::<Vec<_>>(),
            "disable_lookahead_block_hashes": self.chance(0.3),
        });
        let shared = [
            (0.15, "disable_hybrid_kv_cache_manager", true.into()),
            (0.3, "gdn_prefill_backend", "triton".into()),
            (0.5, "speculative_config", speculation),
        ];
        for (chance, key, value) in shared {
            if self.chance(chance) {
                attempt(scenario, &pools, key, value);
            }
        }
        for (position, pool) in pools.iter().enumerate() {
            let resolved =
                |scenario: &Value| try_resolve(scenario).unwrap_or_else(|error| panic!("{error}\n{scenario}"));
            let layout = |scenario: &Value| resolved(scenario).pools().nth(position).unwrap().engine.kv.clone();
            let ranks = if with_ranks { 0.4 } else { 0.0 };
            let own = [
                (
                    0.3,
                    "prefix_cache_retention_interval",
                    u64::from(layout(scenario).hit_alignment()) * self.between(1, 3),
                ),
                (0.35, "pipeline_parallel_size", self.between(2, 4)),
                (ranks, "data_parallel_size", self.pick(&[2, 4])),
                (ranks, "dp_sync_interval", self.between(1, 5)),
                (ranks, "prefill_schedule_interval", self.between(2, 4)),
                (ranks, "api_server_count", self.between(1, 3)),
            ];
            for (chance, key, value) in own {
                if self.chance(chance) {
                    attempt(scenario, &[pool], key, value.into());
                }
            }
            let (least, spare) = (layout(scenario).total_peak_blocks() + 1, self.pick(&[0, 1, 1, 3, 8]));
            scenario.pointer_mut(pool).unwrap()["num_gpu_blocks_override"] =
                self.between(least, least + least * spare).into();
        }
    }
}

/// Sets a key in the engines at these pointers, unless the scenario is then refused.
pub(super) fn attempt(scenario: &mut Value, engines: &[&str], key: &str, value: Value) {
    let mut changed = scenario.clone();
    engines.iter().for_each(|engine| changed.pointer_mut(engine).unwrap()[key] = value.clone());
    if try_resolve(&changed).is_ok() {
        *scenario = changed;
    }
}
