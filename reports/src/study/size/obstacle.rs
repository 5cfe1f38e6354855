//! Why no deployment meets the SLO, according to the run that came closest.

use servesim_actors::protocol::Stage;
use servesim_actors::trace_window::Tally;
use servesim_scenarios::Run;

use super::trial::price;
use super::{Goal, Sizing, Trial, TrialResult};
use crate::summary::remedies::{Remedies, either};
use crate::summary::{BoundCheck, SlowTail, Summary, Warning, stage_key};
use crate::text::{count, counted, duration};

/// With fewer requests than this on a replica, on average, requests seldom overlap.
const IDLE: f64 = 0.25;

/// `run` is the run of the closest miss. `floor` is the trial that meets the SLO with a higher `min_replicas`, if any.
pub fn explain(sizing: &Sizing, run: &Run, floor: Option<&Trial>) -> Vec<String> {
    let (Some(closest), Some(summary)) = (&sizing.closest, &sizing.summary) else { return Vec::new() };
    let (scenario, mut sentences) = (&run.scenario, Vec::new());
    let missed: Vec<_> = summary.traffic.slo.checks.iter().filter(|check| !check.met).collect();
    let alone: Vec<_> = missed.iter().filter_map(|check| misses_even_when_idle(check, run, summary)).collect();
    let has_failures = missed.iter().any(|check| !check.is_latency() || check.value == BoundCheck::NEVER);
    let matters = |warning: &&Warning| has_failures || summary.is_overloaded() || warning.code == "oscillating";
    sentences.extend(summary.warnings.iter().filter(matters).map(|warning| warning.message.clone()));
    if alone.is_empty() && missed.iter().any(|check| check.is_latency()) {
        sentences.extend(summary.diagnosis.iter().map(|diagnosis| diagnosis.sentence.clone()));
    }
    if missed.is_empty() && closest.outcome != TrialResult::Overloaded {
        sentences
            .push(format!("The fleet meets the SLO in the scenario as written, but {}.", closest.outcome.describe()));
    }
    let more_would_help = alone.is_empty() && !is_idle(summary) && !(has_failures && fails_at_any_size(run));
    let at_ceiling = sizing.goal == Goal::Cheapest { max_replicas: scenario.serve.replicas };
    if at_ceiling && more_would_help && !Remedies::of_the_fullest(run).only_prefills() {
        let ceiling = counted(scenario.serve.replicas.into(), "replica");
        sentences.push(format!(
            "The search ends at {ceiling}, and the fleet is still busy: raise --max-replicas to try more."
        ));
    }
    if let Some((floor, (_, keys))) = floor.zip(scenario.autoscaler(scenario.serve.id)) {
        let (replicas, key, least) = (floor.replicas, &keys.min_replicas, &floor.choice[&keys.min_replicas]);
        sentences.push(format!(
            "The fleet meets the SLO with `--set cluster.replicas={replicas} --set {key}={least}`, on {}.",
            price(floor)
        ));
    } else if sizing.goal != Goal::MaxLoad && scenario.spec.is_elastic() && more_would_help {
        sentences.push(
            "This fleet changes size by itself, so no other size was tried: list starting sizes or the \
            settings that resize it in `search`."
                .into(),
        );
    }
    alone.into_iter().chain(sentences).collect()
}

/// Whether length limits and rate limits alone fail more requests than may fail.
fn fails_at_any_size(run: &Run) -> bool {
    let (scenario, admission) = (&run.scenario, &run.scenario.spec.cluster.admission);
    let only_limits_rates = admission.max_queue.is_none() && admission.shed.is_empty() && !scenario.router_sheds();
    let failed = |tally: &Tally| {
        tally.too_long
            + tally.asked_too_much
            + if scenario.tightest_pool().length_limited_by_pool { tally.truncated } else { 0 }
            + if only_limits_rates { tally.not_admitted } else { 0 }
    };
    scenario.workloads.iter().zip(&run.tallies).any(|(workload, tally)| {
        failed(tally) as f64
            > scenario.slo_of(workload).map_or(0.0, |slo| slo.max_failed_share) * tally.arrived() as f64
    })
}

fn is_idle(summary: &Summary) -> bool {
    summary.kv.prefill.iter().chain([&summary.kv.serve]).all(|pool| pool.mean_running + pool.mean_waiting < IDLE)
}

/// A sentence if the slowest requests would miss the bound even with no wait, on replicas that are mostly idle.
fn misses_even_when_idle(check: &BoundCheck, run: &Run, summary: &Summary) -> Option<String> {
    // The diagnosis covers all workloads together.
    let diagnosis = summary.diagnosis.as_ref().filter(|_| check.workload.is_none() || summary.workloads.len() == 1)?;

    let own = |tail: &SlowTail| -> f64 {
        [Stage::FrontEnd, Stage::Prefill, Stage::Decode].iter().map(|stage| tail.stages_ms[stage_key(*stage)]).sum()
    };
    let (name, limit, prompt) = (&check.name, duration(check.limit), diagnosis.ttft.uncached_tokens());
    let cause = match name.split('_').next().filter(|_| is_idle(summary))? {
        "ttft" if own(&diagnosis.ttft) > check.limit.max(0.9 * diagnosis.ttft.total_ms) => format!(
            "the slowest prompts, of {} uncached tokens on average, take {} to their first token",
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
    let remedies =
        if name.starts_with("ttft") { Remedies::of_prefilling(run) } else { Remedies::of(run, &run.scenario.serve) };
    let remedies = either(remedies.speed().into_iter().chain(["raise the limit".to_owned()]));
    Some(format!(
        "Even on an idle GPU, {cause}, against a {name} limit of {limit}. More replicas or less traffic cannot help: {remedies}."
    ))
}
