//! A sizing for a terminal: its findings, the runners-up, and how to deploy it.

use std::collections::BTreeSet;

use super::layout::{self, labelled};
use crate::render::{SizingReport, findings};
use crate::study::size::{REPLICAS, Sizing, assignments};
use crate::summary::BoundCheck;
use crate::text::{self, figure};

const MOST_ROWS: usize = 8;

pub fn render(report: &SizingReport) -> String {
    let sizing = report.sizing;
    let mut page = format!("{}\n\n", text::printable(&findings::size::headline(sizing)));
    page.extend(findings::size::facts(sizing).iter().map(|(label, fact)| labelled(label, fact)));
    if !sizing.runners_up.is_empty() {
        page += &format!("\n{}\n{}", findings::size::RUNNERS_UP, table(sizing));
    }
    if let Some(shown) = sizing.best.as_ref().or(sizing.closest.as_ref()) {
        let quoted = assignments(&shown.settings).map(|setting| format!(" --set {}", text::shell_word(&setting)));
        let options = text::printable(&quoted.collect::<String>());
        let which = if sizing.best.is_some() { "chosen" } else { "closest" };
        page += &format!("\nTo simulate the {which} fleet, add these options to `servesim run`\n {options}\n");
    }
    page + &super::deploy::render(&report.deploy)
}

fn table(sizing: &Sizing) -> String {
    let trials: Vec<_> = sizing.best.iter().chain(&sizing.runners_up).take(MOST_ROWS).collect();
    // An automatic search sets different keys for different fleets.
    let mut seen = BTreeSet::from([REPLICAS]);
    let keys: Vec<_> = trials.iter().flat_map(|trial| trial.choice.keys()).filter(|key| seen.insert(key)).collect();
    let mut header: Vec<_> =
        keys.iter().map(|key| key.trim_start_matches("engine.").trim_start_matches("cluster.")).collect();
    header.extend(["replicas", "GPUs"].into_iter().chain(trials[0].cost_per_hour.map(|_| "cost per hour")));
    header.push("closest to its limit");
    let rows = trials.iter().map(|trial| {
        let gpus = if trial.mean_gpus.fract() == 0.0 { trial.mean_gpus.to_string() } else { figure(trial.mean_gpus) };
        let figures = [trial.replicas.to_string(), gpus].into_iter().chain(trial.cost_per_hour.map(figure));
        let values = keys.iter().map(|key| trial.choice.get(*key).or(sizing.own_settings.get(*key)));
        let settings = values.map(|value| value.map_or("default".into(), text::setting));
        settings.chain(figures).chain(trial.tightest().map(BoundCheck::describe)).collect()
    });
    layout::table(&header, &(0..keys.len()).chain([header.len() - 1]).collect::<Vec<_>>(), rows)
}
