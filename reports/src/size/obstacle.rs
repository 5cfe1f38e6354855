//! Why nothing holds, read from the run that came closest.

use servesim_actors::stage::Stage;
use servesim_scenarios::Scenario;

use super::trial::is_elastic;
use super::{Goal, Outcome, Sizing};
use crate::summary::{BoundCheck, SlowTail, Summary, stage_key};
use crate::text::{count, counted, duration};

/// Below this many requests on a replica, on average, they seldom meet.
const IDLE: f64 = 0.25;

pub fn explain(sizing: &Sizing, scenario: &Scenario) -> Vec<String> {
    let (Some(closest), Some(summary)) = (&sizing.closest, &sizing.summary) else { return Vec::new() };
    let mut sentences = Vec::new();
    let missed: Vec<_> = summary.traffic.slo.checks.iter().filter(|check| !check.met).collect();
    let alone: Vec<_> = missed.iter().filter_map(|check| even_alone(check, summary)).collect();
    if missed.iter().any(|check| check.name == BoundCheck::FAILED_SHARE) || closest.outcome == Outcome::Overloaded {
        sentences.extend(summary.warnings.iter().map(|warning| warning.message.clone()));
    }
    if alone.is_empty() && missed.iter().any(|check| check.name != BoundCheck::FAILED_SHARE) {
        sentences.extend(summary.diagnosis.iter().map(|diagnosis| diagnosis.sentence.clone()));
    }
    if missed.is_empty() {
        sentences.push(format!("It meets the SLO as the scenario stands, but {}.", closest.outcome.describe()));
    }
    let at_ceiling = sizing.goal == Goal::Cheapest { max_replicas: scenario.serve.replicas };
    if at_ceiling && alone.is_empty() && !is_idle(summary) {
        let ceiling = counted(scenario.serve.replicas.into(), "replica");
        sentences
            .push(format!("The search ends at {ceiling}, which are still busy: raise --max-replicas to try more."));
    }
    if sizing.goal != Goal::MaxLoad && is_elastic(&scenario.spec) {
        sentences.push(
            "This fleet changes size by itself, so no other size was tried: list starting sizes or the \
            settings that resize it in `search`."
                .into(),
        );
    }
    alone.into_iter().chain(sentences).collect()
}

fn is_idle(summary: &Summary) -> bool {
    summary.kv.prefill.iter().chain([&summary.kv.serve]).all(|pool| pool.mean_running + pool.mean_waiting < IDLE)
}

/// If the slowest requests would miss the bound with no wait at all, and on replicas that are mostly idle.
fn even_alone(check: &BoundCheck, summary: &Summary) -> Option<String> {
    // The diagnosis is of all traffic together.
    let diagnosis = summary.diagnosis.as_ref().filter(|_| check.workload.is_none() || summary.workloads.len() == 1)?;

    let own = |tail: &SlowTail| -> f64 {
        [Stage::FrontEnd, Stage::Prefill, Stage::Decode].iter().map(|stage| tail.stages_ms[stage_key(*stage)]).sum()
    };
    let (name, limit, prompt) = (&check.name, duration(check.limit), diagnosis.ttft.prompt_tokens.round() as u64);
    let cause = match name.split('_').next().filter(|_| is_idle(summary))? {
        "ttft" if own(&diagnosis.ttft) > check.limit.max(0.9 * diagnosis.ttft.total_ms) => format!(
            "the slowest prompts, of {} tokens on average, take {} to their first token",
            count(prompt),
            duration(own(&diagnosis.ttft))
        ),
        "e2e" if own(&diagnosis.e2e) > check.limit.max(0.9 * diagnosis.e2e.total_ms) => {
            format!("the longest answers take {}", duration(own(&diagnosis.e2e)))
        }
        "itl" | "tpot" if summary.traffic.itl_ms.p50 > check.limit => {
            format!("a decode step takes {}", duration(summary.traffic.itl_ms.p50))
        }
        _ => return None,
    };
    Some(format!(
        "Even on an idle GPU, {cause}, and {name} allows {limit}. More replicas or less traffic cannot help: try a \
         larger `engine.tensor_parallel_size`, a faster GPU or quantization, or loosen the bound."
    ))
}
