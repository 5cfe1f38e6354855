//! Where the slowest requests' time went.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use servesim_actors::protocol::Stage;
use servesim_actors::trace_window::Tail;
use servesim_scenarios::Run;
use servesim_scenarios::spec::EngineSettings;

use super::Traffic;
use super::advice::Adviser;

const SLOWEST_SHARE: f64 = 0.01;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// A key of `stages_ms`.
    pub bottleneck: String,
    pub sentence: String,
    pub ttft: SlowTail,
    pub e2e: SlowTail,
}

/// The slowest 1% of requests by one metric, or slightly more. All figures but `requests` are means.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowTail {
    pub requests: u64,
    pub prompt_tokens: f64,
    pub cached_tokens: f64,
    pub total_ms: f64,
    pub stages_ms: BTreeMap<String, f64>,
}

pub fn stage_key(stage: Stage) -> &'static str {
    words(stage).0
}

/// What a request in this stage is doing, in the words of its `engine`.
pub fn stage_label(stage: Stage, engine: &EngineSettings) -> &'static str {
    match stage {
        Stage::Slot if engine.sglang.is_some() => "waiting for a `max_running_requests` slot",
        _ => words(stage).1,
    }
}

fn words(stage: Stage) -> (&'static str, &'static str) {
    match stage {
        Stage::Gateway => ("gateway", "waiting for a replica to come up"),
        Stage::FrontEnd => ("front_end", "in the front end (tokenizing)"),
        Stage::Step => ("step", "waiting for the current step to end"),
        Stage::Slot => ("seat", "waiting for a `max_num_seqs` slot"),
        Stage::Budget => ("token_budget", "waiting for token budget"),
        Stage::Blocks => ("kv_blocks", "waiting for KV blocks"),
        Stage::Transfer => ("transfer", "transferring KV"),
        Stage::Prefill => ("prefill", "in prefill"),
        Stage::Decode => ("decode", "decoding"),
        Stage::Preemption => ("preemption", "preempted"),
        Stage::Retry => ("retry", "waiting to retry"),
    }
}

impl SlowTail {
    fn of(tail: Tail) -> Self {
        let mean_ms = |nanos: u128| nanos as f64 / 1e6 / tail.requests as f64;
        Self {
            requests: tail.requests,
            prompt_tokens: tail.prompt_tokens as f64 / tail.requests as f64,
            cached_tokens: tail.cached_tokens as f64 / tail.requests as f64,
            total_ms: mean_ms(tail.stages.0.iter().sum()),
            stages_ms: Stage::ALL
                .into_iter()
                .map(|stage| (stage_key(stage).into(), mean_ms(tail.stages[stage])))
                .collect(),
        }
    }

    /// The part of their prompts that had to be computed.
    pub fn uncached_tokens(&self) -> u64 {
        (self.prompt_tokens - self.cached_tokens).round() as u64
    }

    /// Each stage and its share of the time, the largest first.
    pub fn shares(&self) -> Vec<(Stage, f64)> {
        let share =
            |stage| self.stages_ms.get(stage_key(stage)).map_or(0.0, |ms| ms / self.total_ms.max(f64::MIN_POSITIVE));
        let mut shares = Stage::ALL.map(|stage| (stage, share(stage))).to_vec();
        shares.sort_by(|a, b| b.1.total_cmp(&a.1));
        shares
    }
}

impl Diagnosis {
    pub(super) fn of(run: &Run, traffic: &Traffic) -> Option<Self> {
        if traffic.requests.completed == 0 {
            return None;
        }
        let [ttft, e2e] = [&run.slowest_to_first_token, &run.slowest_to_finish]
            .map(|slowest| SlowTail::of(slowest.tail(SLOWEST_SHARE)));
        let (stage, sentence) = Adviser { run, traffic }.bottleneck(&ttft, &e2e);
        Some(Self { bottleneck: stage_key(stage).into(), sentence, ttft, e2e })
    }
}
