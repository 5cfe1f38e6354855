//! A sizing in sentences, which the terminal and the page share: the answer, and how firm it is.

use std::collections::{BTreeMap, BTreeSet};

use super::run::list_checks;
use crate::study::Settings;
use crate::study::size::{
    CloseCall, Goal, REPLICAS, Sizing, Skipped, TimingError, Trial, TrialResult, assignments, price,
};
use crate::summary::BoundCheck;
use crate::text::{CURRENCY, counted, duration, figure};

/// The labels of the facts that the page shows outside its list.
pub mod label {
    pub const CLOSEST: &str = "Closest";
    pub const OBSTACLE: &str = "Obstacle";
    pub const COST: &str = "Cost";
    pub const CAUTION: &str = "Caution";
    pub const HEADROOM: &str = "Headroom";
    pub const SLOWER_STEPS: &str = "Slower steps";
    pub const CLOSE_CALL: &str = "Close call";
    pub const TIMING: &str = "Timing";
    pub const WARNING: &str = "Warning";
}

/// What the runners-up are.
pub const RUNNERS_UP: &str =
    "The cheapest fleet of each combination of settings, up to 50% more expensive than the best";

const MOST_REASONS: usize = 8;
const MONTH_HOURS: f64 = 730.0;
/// A check from the scenario's own, shorter run is shown only if it is this many times as close to its limit.
const NOTABLY: f64 = 1.1;

/// The verdict in one line.
pub fn headline(sizing: &Sizing) -> String {
    match (sizing.goal, &sizing.best) {
        (Goal::Cheapest { .. }, Some(best)) => format!("{}: {}", price(best), best.description),
        (Goal::MaxLoad, Some(best)) => {
            let bound = if sizing.closest.is_some() { "Up to" } else { "At least" };
            let gpus = if best.least_gpus < best.peak_gpus { format!(", on {}", price(best)) } else { String::new() };
            format!("{bound} {}: {}{gpus}", load(best), best.description)
        }
        (Goal::Cheapest { .. }, None) => {
            format!(
                "No deployment in the search meets the SLO{}",
                sizing.closest.as_ref().and_then(reachable).unwrap_or_default()
            )
        }
        (Goal::MaxLoad, None) => "The deployment misses the SLO at every load tried".into(),
    }
}

/// The latencies that the closest miss reached. None if it also has failures or is overloaded.
fn reachable(miss: &Trial) -> Option<String> {
    let reached = |check: &BoundCheck| {
        let owner: String = check.workload.iter().map(|workload| format!(" for {workload}")).collect();
        (check.is_latency() && check.value < BoundCheck::NEVER)
            .then(|| format!("{} of {}{owner}", check.name, duration(check.value)))
    };
    let reached: Vec<_> = miss.checks.iter().filter(|check| !check.met).map(reached).collect::<Option<_>>()?;
    (!reached.is_empty() && miss.outcome != TrialResult::Overloaded)
        .then(|| format!(": the best result is {}, on {}", reached.join(" and "), price(miss)))
}

/// The evidence for the verdict, as labelled sentences.
pub fn facts(sizing: &Sizing) -> Vec<(&'static str, String)> {
    let mut facts = Vec::new();
    match &sizing.best {
        Some(best) => facts.extend(support(sizing, best)),
        None => {
            let place = |miss: &Trial| if sizing.goal == Goal::MaxLoad { load(miss) } else { price(miss) };
            let closest = |miss: &Trial| format!("{}, {}: the fleet {}", place(miss), miss.description, outcome(miss));
            facts.extend(sizing.closest.iter().map(|miss| (label::CLOSEST, closest(miss))));
            facts.extend(sizing.obstacles.iter().map(|sentence| (label::OBSTACLE, sentence.clone())));
        }
    }
    facts.extend(cannot_run(&sizing.skipped).into_iter().map(|sentence| ("Cannot run", sentence)));
    facts.push(("Searched", effort(sizing)));
    facts
}

fn support(sizing: &Sizing, best: &Trial) -> Vec<(&'static str, String)> {
    let checks = list_checks(best.checks.iter().filter(|check| check.is_notable()).map(margin));
    let seeds = if sizing.seeds > 1 { format!("; met on each of {} seeds", sizing.seeds) } else { String::new() };
    let mut facts = vec![("SLO", checks + &seeds)];
    let monthly =
        |hourly: f64| format!("{} per month of {MONTH_HOURS} hours, {CURRENCY}", figure(hourly * MONTH_HOURS));
    facts.extend(best.cost_per_hour.map(|hourly| (label::COST, monthly(hourly))));
    let as_written = best.checks_as_written.iter().flatten().filter(|check| check.strain() > NOTABLY * best.strain());
    let as_written: Vec<_> = as_written.map(margin).collect();
    if !as_written.is_empty() {
        facts.push(("Shorter run", format!("in a run of the scenario's own length, {}", as_written.join(", "))));
    }
    let is_disaggregated = sizing.summary.as_ref().is_some_and(|summary| summary.deployment.prefill.is_some());
    let resized = |miss: &Trial| {
        let replicas = counted(miss.replicas.into(), if is_disaggregated { "decode replica" } else { "replica" });
        format!("with {replicas}, the fleet {}", outcome(miss))
    };
    facts.extend(sizing.closest.iter().map(|miss| match sizing.goal {
        Goal::Cheapest { .. } => ("Next smaller", resized(miss)),
        Goal::MaxLoad => ("More traffic", heavier(miss)),
    }));
    let larger = |trial: &&Trial| trial.replicas > best.replicas && trial.combination() == best.combination();
    let larger_miss = sizing.tried.iter().filter(larger).find(|trial| !trial.holds());
    facts.extend(larger_miss.map(|miss| (label::CAUTION, format!("more replicas can do worse: {}", resized(miss)))));
    facts.extend(sizing.headroom.iter().map(|most| {
        let met = if most.load.factor > 1.0 { format!("up to {}", load(most)) } else { "none".into() };
        let beyond = sizing.beyond_headroom.as_ref().map(|miss| format!("; {}", heavier(miss)));
        (label::HEADROOM, met + &beyond.unwrap_or_default())
    }));
    facts.extend(sizing.timing_error.iter().map(|error| (label::SLOWER_STEPS, if_slower(sizing, error))));
    facts.extend(sizing.too_close_to_call.iter().map(|call| (label::CLOSE_CALL, too_close(call))));
    if let Some(summary) = &sizing.summary {
        facts.push((label::TIMING, summary.timing.note.clone()));
        facts.extend(summary.warnings.iter().map(|warning| (label::WARNING, warning.message.clone())));
    }
    facts
}

fn if_slower(sizing: &Sizing, error: &TimingError) -> String {
    let verdict = match (&error.best, sizing.goal) {
        _ if error.survives => "the fleet still meets the SLO".into(),
        (None, Goal::Cheapest { .. }) => "the fleet MISSES the SLO, as does every other in the search".into(),
        (None, Goal::MaxLoad) => "the fleet misses the SLO at every load tried".into(),
        (Some(safe), Goal::Cheapest { .. }) => {
            format!("the fleet MISSES the SLO; the cheapest that still meets it is {}", fleet(safe))
        }
        (Some(safe), Goal::MaxLoad) => format!("the fleet meets the SLO only up to {}", load(safe)),
    };
    format!("if real steps are {:.0}% slower, {verdict}", (error.slowdown - 1.0) * 100.0)
}

fn too_close(CloseCall { rival, cost_gap, errors }: &CloseCall) -> String {
    let [gap, own, other] = [*cost_gap, errors[0], errors[1]].map(|share| share * 100.0);
    format!(
        "too close to call against {}. That fleet costs {gap:.0}% more, but the step times of the two may be off by \
         {own:.0}% and {other:.0}%; benchmark both",
        fleet(rival)
    )
}

/// Its price and its description, with the settings of the search that a description does not show.
fn fleet(trial: &Trial) -> String {
    let described = [REPLICAS, "cluster.prefill_replicas", "cluster.routing", "gpu", "engine.tensor_parallel_size"];
    let mut others = trial.choice.clone();
    others.retain(|key, value| value.is_object() || !described.contains(&key.as_str()));
    let others: String = assignments(&others).map(|setting| format!(", {setting}")).collect();
    format!("{} ({}{others})", price(trial), trial.description)
}

fn effort(sizing: &Sizing) -> String {
    let tried = sizing.tried.len() as u64;
    let stopped = sizing.tried.iter().filter(|trial| trial.checks.is_empty()).count() as u64;
    let scope = match sizing.goal {
        Goal::MaxLoad => counted(tried, "load"),
        Goal::Cheapest { max_replicas } => {
            let combinations = sizing.tried.iter().map(Trial::combination).collect::<BTreeSet<_>>().len() as u64;
            let (fleets, combinations) = (counted(tried, "fleet"), counted(combinations, "combination"));
            let most = counted(sizing.tried.iter().map(|trial| trial.replicas).max().unwrap_or(0).into(), "replica");
            format!("{fleets} from {combinations} of settings, with at most {most} (--max-replicas is {max_replicas})")
        }
    };
    if stopped == 0 { scope } else { format!("{scope}; {} stopped early, far from the SLO", counted(stopped, "run")) }
}

/// One sentence for each reason, with the settings that all its combinations share.
fn cannot_run(skipped: &[Skipped]) -> Vec<String> {
    let mut reasons: BTreeMap<&str, Settings> = BTreeMap::new();
    for Skipped { settings, reason } in skipped {
        let shared = reasons.entry(reason.lines().next().unwrap_or("")).or_insert_with(|| settings.clone());
        shared.retain(|key, value| settings.get(key) == Some(value));
    }
    let sentence = |(reason, shared): (&&str, &Settings)| {
        let settings: Vec<_> = assignments(shared).collect();
        format!("{}: {}", settings.join(" "), reason.trim_end_matches(':'))
    };
    let rest = (reasons.len() > MOST_REASONS).then(|| "and more, which --json lists".into());
    reasons.iter().take(MOST_REASONS).map(sentence).chain(rest).collect()
}

fn heavier(miss: &Trial) -> String {
    format!("at {} times the traffic, the fleet {}", figure(miss.load.factor), outcome(miss))
}

fn margin(check: &BoundCheck) -> String {
    let spare = if check.limit > 0.0 { 1.0 - check.value / check.limit } else { 0.0 };
    format!("{} ({:.0}% to spare)", check.describe(), (spare * 100.0).floor())
}

fn load(trial: &Trial) -> String {
    let rate = trial.load.requests_per_s.map(|rate| format!(" ({} requests/s)", figure(rate)));
    format!("{} times the traffic{}", figure(trial.load.factor), rate.unwrap_or_default())
}

/// How a trial missed the SLO, to follow "the fleet".
fn outcome(miss: &Trial) -> String {
    let missed: Vec<_> = miss.checks.iter().filter(|check| !check.met).map(BoundCheck::describe).collect();
    let outcome =
        if miss.outcome == TrialResult::StoppedEarly { "misses the SLO by far" } else { miss.outcome.describe() };
    if missed.is_empty() { outcome.into() } else { format!("{outcome} ({})", missed.join(", ")) }
}
