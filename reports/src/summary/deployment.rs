//! The fleet that a run simulated, with every setting resolved.

use serde::{Deserialize, Serialize};
use servesim_scenarios::spec::EngineSettings;
use servesim_scenarios::{Pool, Scenario};

use crate::text;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub model: Option<String>,
    /// In both pools together, at the start.
    pub gpus: u32,
    #[serde(flatten)]
    pub serve: Replicas,
    pub prefill: Option<Replicas>,
    /// In each pool, throughout the run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas_down: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replicas {
    pub gpu: Option<String>,
    pub replicas: u32,
    pub routing: String,
    pub engine: EngineSettings,
    /// The machines that one replica takes, if it is more than one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speculation: Option<Assumed>,
}

/// What the run assumed about speculative decoding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assumed {
    /// The mean tokens that a request gets from a step, unless its row of a trace has `accepted`.
    pub acceptance_length: f64,
    pub acceptance_rates: Vec<f64>,
    /// Whether the drafter has the target's sizes, because it has no config.json of its own.
    pub drafter_like_target: bool,
}

impl Deployment {
    pub fn of(scenario: &Scenario) -> Self {
        let replicas = |pool: &Pool| Replicas {
            gpu: pool.plan.as_ref().map(|plan| plan.gpu_name().to_owned()),
            replicas: pool.replicas,
            routing: scenario.routing_name(pool),
            engine: pool.settings.clone(),
            nodes: pool.plan.as_ref().map(|plan| plan.nodes()).filter(|nodes| *nodes > 1),
            speculation: pool.settings.speculative_config.as_ref().map(|config| Assumed {
                acceptance_length: config.acceptance_length(),
                acceptance_rates: config.acceptance_rates(),
                drafter_like_target: pool
                    .plan
                    .as_ref()
                    .and_then(|plan| plan.drafting())
                    .is_some_and(|own| own.is_assumed),
            }),
        };
        Self {
            model: scenario.serve.plan.as_ref().map(|plan| plan.model_name().to_owned()),
            gpus: scenario.gpus(),
            serve: replicas(&scenario.serve),
            prefill: scenario.prefill.as_ref().map(replicas),
            replicas_down: scenario.spec.cluster.replicas_down.filter(|down| *down > 0),
        }
    }

    /// `llama-3.1-8b on 8 replicas of 1 × h100-sxm, routed by round_robin`.
    pub fn describe(&self) -> String {
        let pool = |pool: &Replicas, kind: &str| {
            let gpus = pool.gpu.iter().map(|gpu| format!(" of {} × {gpu}", pool.engine.gpus()));
            let layout = text::layout(pool.engine.parallelism(), pool.nodes.unwrap_or(1));
            text::counted(pool.replicas.into(), &format!("{kind}replica")) + &gpus.collect::<String>() + &layout
        };
        let fleet = match &self.prefill {
            None => pool(&self.serve, ""),
            Some(prefill) => format!("{} and {}", pool(prefill, "prefill "), pool(&self.serve, "decode ")),
        };
        let model: String = self.model.iter().map(|model| format!("{model} on ")).collect();
        let engine = if self.serve.engine.sglang.is_some() { " with SGLang" } else { "" };
        let each = if self.prefill.is_some() { " of each kind" } else { "" };
        let down: String = self.replicas_down.iter().map(|down| format!(", {down}{each} down")).collect();
        format!("{model}{fleet}{engine}{down}, routed by {}", self.serve.routing)
    }
}
