//! Where the slowest requests' time went, and which setting would move it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use servesim_actors::stage::Stage;
use servesim_actors::trace_window::Tail;
use servesim_scenarios::{Run, Scenario};

use super::Traffic;
use crate::text::{count, percent};

const SLOWEST_SHARE: f64 = 0.01;
/// The hit ratios at which the traffic evidently repeats itself, and most of it may yet miss.
const SOME_HITS: Range<f64> = 0.02..0.6;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// A key of `stages_ms`.
    pub bottleneck: String,
    pub sentence: String,
    pub ttft: SlowTail,
    pub e2e: SlowTail,
}

/// The slowest hundredth of the requests by one metric, or a few more. All are means.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowTail {
    pub requests: u64,
    pub prompt_tokens: f64,
    pub total_ms: f64,
    pub stages_ms: BTreeMap<String, f64>,
}

pub fn stage_key(stage: Stage) -> &'static str {
    words(stage).0
}

/// What a request in this stage is doing.
pub fn stage_label(stage: Stage) -> &'static str {
    words(stage).1
}

fn words(stage: Stage) -> (&'static str, &'static str) {
    match stage {
        Stage::Gateway => ("gateway", "waiting for a replica to come up"),
        Stage::FrontEnd => ("front_end", "in the front end"),
        Stage::Step => ("step", "waiting for the step under way"),
        Stage::Seat => ("seat", "waiting for a seat"),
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
            total_ms: mean_ms(tail.stages.0.iter().sum()),
            stages_ms: Stage::ALL
                .into_iter()
                .map(|stage| (stage_key(stage).into(), mean_ms(tail.stages[stage])))
                .collect(),
        }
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
    /// The sentence is about the first bound that is missed, and about TTFT if none is.
    pub(super) fn of(run: &Run, traffic: &Traffic) -> Option<Self> {
        if traffic.requests.completed == 0 {
            return None;
        }
        let [ttft, e2e] = [&run.slowest_to_first_token, &run.slowest_to_finish]
            .map(|slowest| SlowTail::of(slowest.tail(SLOWEST_SHARE)));
        let missed = traffic.slo.checks.iter().find(|check| !check.met).and_then(|check| check.name.split('_').next());
        let (stage, mut sentence) = match missed {
            Some("itl" | "tpot") => between_tokens(&e2e, traffic, &run.scenario),
            Some("e2e") => in_tail(&e2e, "to finish", &run.scenario),
            _ => in_tail(&ttft, "to their first token", &run.scenario),
        };
        // Where prompts do share content, prefill is often work that a cache could have saved.
        if matches!(stage, Stage::Prefill | Stage::Budget) && SOME_HITS.contains(&traffic.hit_ratio) {
            sentence.pop();
            sentence += &more_hits(traffic, &run.scenario);
        }
        Some(Self { bottleneck: stage_key(stage).into(), sentence, ttft, e2e })
    }
}

fn more_hits(traffic: &Traffic, scenario: &Scenario) -> String {
    let pool = scenario.prefill.as_ref().unwrap_or(&scenario.serve);
    let blind = !["prefix_aware", "session_affinity"].contains(&scenario.routing_name(pool).as_str());
    let setting = if blind && pool.replicas > 1 { "`prefix_aware` routing" } else { "a larger `cache.host_size`" };
    format!("; {setting} may also save prefill, as {} of prompt tokens hit the cache.", percent(traffic.hit_ratio))
}

fn in_tail(tail: &SlowTail, until: &str, scenario: &Scenario) -> (Stage, String) {
    let (stage, share) = tail.shares()[0];
    let (share, label, advice) = (percent(share), stage_label(stage), advice(stage, tail, scenario));
    (stage, format!("The slowest requests spend {share} of the time {until} {label}{advice}."))
}

/// A long gap between tokens is a pause, a step that held somebody's prefill, or just a large batch.
fn between_tokens(tail: &SlowTail, traffic: &Traffic, scenario: &Scenario) -> (Stage, String) {
    let paused = tail
        .shares()
        .into_iter()
        .find(|(stage, share)| matches!(stage, Stage::Preemption | Stage::Retry) && *share > 0.1);
    if let Some((stage, share)) = paused {
        let advice = advice(stage, tail, scenario);
        return (
            stage,
            format!("The slowest requests spend {} of their time {}{advice}.", percent(share), stage_label(stage)),
        );
    }
    if scenario.prefill.is_none() && traffic.itl_ms.p99.max(traffic.itl_ms.mean) > 2.0 * traffic.itl_ms.p50 {
        let budget = count(scenario.serve.settings.max_num_batched_tokens.into());
        let sentence = format!(
            "The long gaps between tokens are steps that also hold prefill: lower `engine.max_num_batched_tokens` from \
             {budget}, or add `cluster.prefill_replicas`."
        );
        return (Stage::Prefill, sentence);
    }
    (
        Stage::Decode,
        format!("The gaps between tokens are the decode steps themselves{}.", advice(Stage::Decode, tail, scenario)),
    )
}

fn advice(stage: Stage, tail: &SlowTail, scenario: &Scenario) -> String {
    let (prefilling, (own, more_prefill)) = match &scenario.prefill {
        Some(pool) => (pool, ("cluster.prefill.", "`cluster.prefill_replicas`")),
        None => (&scenario.serve, ("", "`cluster.replicas`")),
    };
    match stage {
        Stage::Gateway => ": keep a spare replica up, or shorten its `startup`".into(),
        Stage::FrontEnd => ", so the fleet has room to spare: try fewer `cluster.replicas`".into(),
        Stage::Step => {
            let budget = count(prefilling.settings.max_num_batched_tokens.into());
            format!(": shorten the steps by lowering `{own}engine.max_num_batched_tokens` from {budget}")
        }
        Stage::Seat => {
            let seats = count(scenario.serve.settings.max_num_seqs.into());
            format!(": raise `engine.max_num_seqs` from {seats}, or add `cluster.replicas`")
        }
        Stage::Budget => format!(
            ", behind other requests' prefills: add {more_prefill}, or spread the load better with `cluster.routing`"
        ),
        Stage::Blocks | Stage::Preemption => ", because the KV pool is full: add `cluster.replicas`, raise \
            `engine.tensor_parallel_size`, or set `engine.kv_cache_dtype` to fp8"
            .into(),
        Stage::Transfer if scenario.prefill.is_some() => {
            ": raise `cluster.kv_link.bandwidth`, or set `engine.kv_cache_dtype` to fp8".into()
        }
        Stage::Transfer => {
            " from host memory: raise `engine.tensor_parallel_size` for more links and more KV on the GPUs".into()
        }
        Stage::Prefill => format!(
            " of their own prompts, {} tokens on average: more replicas won't shorten that, but a larger \
             `{own}engine.tensor_parallel_size` or a faster GPU would",
            count(tail.prompt_tokens.round() as u64)
        ),
        Stage::Decode => ": raise `engine.tensor_parallel_size`, or add `cluster.replicas` for smaller batches".into(),
        Stage::Retry => ": shorten the workload's `retry_delay`".into(),
    }
}
