//! The warnings for an autoscaler that oscillates, or that has not settled when the run ends.

use servesim_actors::fleet::{AutoscaleConfig, Controller, Gauge, Heading, History, Swing};
use servesim_scenarios::{Scenario, Workload};

use crate::text::{counted, duration};

/// A swing counts if its trough is below this share of both its peaks. A healthy pool goes up and down by less.
const DEEP: f64 = 0.75;
const VERY_DEEP: f64 = 0.5;

fn config<'a>(scenario: &'a Scenario, history: &History) -> &'a AutoscaleConfig {
    scenario.autoscaler(history.pool).expect("only an autoscaler has a history").0
}

fn pool_name(scenario: &Scenario, history: &History) -> &'static str {
    match &scenario.prefill {
        None => "fleet",
        Some(prefill) if prefill.id == history.pool => "prefill pool",
        Some(_) => "decode pool",
    }
}

/// Under a steady load, two deep swings or one very deep swing count as oscillation. Under a changing load, it takes
/// two deep swings in which the pool grows again almost at once.
pub(super) fn oscillation(scenario: &Scenario, history: &History) -> Option<String> {
    let (config, first) = (config(scenario, history), &scenario.workloads[0]);
    let is_steady = |own: &Workload| own.lasts && !own.varies() && own.spec.start == first.spec.start;
    let load_is_steady = scenario.workloads.iter().all(is_steady) && scenario.spec.events.is_empty();
    let soon = config.cooldown.max(config.startup) + config.interval * 2;
    let depth = |swing: &Swing| f64::from(swing.trough) / f64::from(swing.peak.min(swing.next_peak));
    let counts = |swing: &Swing| depth(swing) < DEEP && (load_is_steady || swing.rose - swing.fell <= soon);
    let swings: Vec<_> = history.swings().into_iter().filter(counts).collect();
    let Swing { peak, trough, next_peak, fell, .. } =
        *swings.last().filter(|last| swings.len() > 1 || (load_is_steady && depth(last) <= VERY_DEEP))?;
    let remedy = match &config.controller {
        Controller::Kubernetes(own) if own.targets.iter().all(|target| !counts_running_work(&target.gauges)) => {
            "A queue is empty whenever there are enough replicas, so scale on \
             `[num_requests_running, num_requests_waiting]`"
        }
        Controller::Kubernetes(_) => {
            "Lower the target, raise the minimum number of replicas, or slow down `behavior.scaleDown`"
        }
        Controller::Tracking(_) => "Raise `min_replicas` or `cooldown`",
    };
    Some(format!(
        "The {} oscillates: it shrank and had to grow again {}. Most recently, at {}, it went from {peak} replicas to \
         {trough} and back to {next_peak}. {remedy}.",
        pool_name(scenario, history),
        if swings.len() == 1 { "once".into() } else { counted(swings.len() as u64, "time") },
        duration(fell.millis()),
    ))
}

fn counts_running_work(gauges: &[Gauge]) -> bool {
    gauges.iter().any(|gauge| matches!(gauge, Gauge::Running | Gauge::KvUse))
}

pub(super) fn unfinished(scenario: &Scenario, history: &History) -> Option<String> {
    let config = config(scenario, history);
    let state = match history.last_heading {
        Heading::Steady => return None,
        _ if config.min_replicas == config.max_replicas => return None,
        Heading::Undecided => "its autoscaler had yet to make a decision".into(),
        Heading::Growing => "it was still growing".into(),
        Heading::Shrinking => format!("it was about to shrink, after a wait of {}", duration(config.cooldown.millis())),
    };
    Some(format!(
        "The {} had not settled at the last request, at {}: {state}. If the traffic continues, cost and latencies \
         will differ; make the run longer to see them.",
        pool_name(scenario, history),
        duration(history.last_request.millis()),
    ))
}
