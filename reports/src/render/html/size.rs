//! The page of a sizing: the answer, how firm it is, how to deploy it and what else was tried; then the answer's run.

use super::axis::{ChartAxis, Unit};
use super::chart::{Dot, Legend, Limit, Series};
use super::frontier::{self, CostPoint, LatencyChart, SloStatus};
use super::page::{self, Banner, Block, Page, Section, Table, TableCell, Tone};
use super::{run, summary_parts};
use crate::render::findings::size::{RUNNERS_UP, label};
use crate::render::{SizingReport, findings};
use crate::study::size::{Goal, Sizing, Trial};
use crate::summary::BoundCheck;
use crate::text::{self, counted, figure};

const MOST_ROWS: usize = 60;
/// The most bounds that get a chart each. The tightest are chosen.
const MOST_BOUNDS: usize = 3;

pub fn size(report: &SizingReport) -> String {
    let &SizingReport { sizing, run, .. } = report;
    // The answer makes the headline, and the deployment that follows its colon a sentence.
    let verdict = text::printable(&findings::size::headline(sizing));
    let mut parts = verdict.splitn(2, ": ").map(String::from);
    let headline = parts.next().unwrap_or_default();
    let (mut sentences, mut warnings, mut facts) = (Vec::from_iter(parts), Vec::new(), Vec::new());
    let is_fragile = sizing.timing_error.as_ref().is_some_and(|error| !error.survives);
    for (label, fact) in findings::size::facts(sizing) {
        match label {
            // These come from the summary below, also when nothing meets the SLO.
            label::WARNING | label::TIMING => {}
            label::CAUTION | label::CLOSE_CALL => warnings.push(format!("{label}: {fact}.")),
            label::SLOWER_STEPS if is_fragile => warnings.push(format!("{label}: {fact}.")),
            label::CLOSEST | label::HEADROOM | label::COST => sentences.push(format!("{label}: {fact}.")),
            label::OBSTACLE => sentences.push(fact),
            _ => facts.push((label, fact)),
        }
    }
    warnings.extend(sizing.summary.iter().flat_map(summary_parts::warnings));

    let mut sections = vec![Section::new("The evidence", "", vec![Block::Facts(facts)])];
    sections.extend(super::deploy::section(&report.deploy));
    sections.extend(search(sizing));
    if let Some((run, summary)) = run.zip(sizing.summary.as_ref()) {
        let whose = if sizing.best.is_some() { "Chosen fleet" } else { "Closest fleet" };
        let own = run::sections(run, summary).into_iter();
        sections.extend(own.map(|section| Section { title: format!("{whose} · {}", section.title), ..section }));
    }
    let checks = sizing
        .summary
        .iter()
        .filter(|_| sizing.best.is_some())
        .flat_map(|best| summary_parts::checks(&best.traffic, false));
    Page {
        command: "size",
        subject: match sizing.goal {
            Goal::Cheapest { .. } => "The cheapest deployment that meets the SLO".into(),
            Goal::MaxLoad => "The most traffic that the deployment can serve within the SLO".into(),
        },
        verdict: Banner { tone: Tone::of(sizing.best.is_some()), headline, checks: checks.collect(), sentences },
        warnings,
        tiles: sizing.summary.as_ref().map(summary_parts::tiles).unwrap_or_default(),
        timing: sizing.summary.iter().map(|summary| summary.timing.note.clone()).collect(),
        sections,
        footer: sizing.summary.iter().map(|summary| format!("Fingerprint {}.", summary.fingerprint)).collect(),
    }
    .finish()
}

fn search(sizing: &Sizing) -> Vec<Section> {
    let checks = sizing.best.iter().chain(&sizing.closest).take(1).flat_map(|trial| &trial.checks);
    let mut bounds: Vec<_> = checks.filter(|check| check.is_latency()).collect();
    if bounds.len() > MOST_BOUNDS {
        bounds.sort_by(|a, b| b.strain().total_cmp(&a.strain()));
    }
    bounds.truncate(MOST_BOUNDS);

    let mut sections = Vec::from_iter(match sizing.goal {
        Goal::Cheapest { .. } => against_cost(sizing, &bounds),
        Goal::MaxLoad => against_load(sizing, &bounds),
    });
    if !sizing.runners_up.is_empty() {
        let trials: Vec<_> = sizing.best.iter().chain(&sizing.runners_up).collect();
        sections.push(Section::new("Runners-up", format!("{RUNNERS_UP}."), table(sizing, &trials)));
    }
    if !sizing.tried.is_empty() {
        let introduction = "A run is stopped early once it can no longer meet the SLO, so it has no figures.";
        sections.push(Section::new("Everything tried", introduction, table(sizing, &Vec::from_iter(&sizing.tried))));
    }
    sections
}

fn measure(bound: &&BoundCheck) -> LatencyChart {
    let owner: String = bound.workload.iter().map(|workload| format!(" of {}", page::name(workload))).collect();
    LatencyChart { title: format!("{}{owner}", bound.name), limit: Some(Limit::on(&bound.name, bound.limit, None)) }
}

/// None for a trial that was stopped early, or that measured nothing.
fn value(trial: &Trial, bound: &BoundCheck) -> Option<f64> {
    let own = trial.checks.iter().find(|check| check.name == bound.name && check.workload == bound.workload)?;
    (own.value > 0.0 && own.value < BoundCheck::NEVER).then_some(own.value)
}

fn status(trial: &Trial) -> SloStatus {
    let sheds = trial.checks.iter().any(|check| !check.is_latency() && !check.met);
    match trial.holds() {
        true => SloStatus::MeetsSlo,
        false if sheds => SloStatus::NotComparable,
        false => SloStatus::MissesSlo,
    }
}

fn against_cost(sizing: &Sizing, bounds: &[&BoundCheck]) -> Option<Section> {
    let others = sizing.tried.iter().filter(|trial| Some(*trial) != sizing.best.as_ref() && !trial.checks.is_empty());
    let point = |trial: &Trial| CostPoint {
        label: if Some(trial) == sizing.best.as_ref() { "chosen".into() } else { counted(trial.gpus.into(), "GPU") },
        name: format!("{} {}", counted(trial.replicas.into(), "replica"), trial.combination()),
        cost: trial.cost(),
        latencies: bounds.iter().map(|bound| value(trial, bound)).collect(),
        status: status(trial),
    };
    let points: Vec<_> = sizing.best.iter().chain(others).map(point).collect();
    let cost_name = if sizing.tried.first()?.cost_per_hour.is_some() { "cost per hour" } else { "GPUs" };
    frontier::section(&points, cost_name, &bounds.iter().map(measure).collect::<Vec<_>>())
}

fn against_load(sizing: &Sizing, bounds: &[&BoundCheck]) -> Option<Section> {
    let finished: Vec<_> = sizing.tried.iter().filter(|trial| !trial.checks.is_empty()).collect();
    let x = ChartAxis::from_zero(Unit::Number, finished.iter().map(|trial| trial.load.factor));
    let chart = |bound: &&BoundCheck| {
        let points = finished.iter().map(|trial| (trial.load.factor, value(trial, bound)));
        let line = [Series { name: String::new(), points: points.collect() }];
        let mut chart = measure(bound).chart(
            "against load, as a multiple of the scenario's traffic",
            &x,
            Series::values(&line),
            &line,
        );
        // The lighter loads are drawn last, so that the near misses don't hide the answer.
        chart.dots.extend(finished.iter().rev().filter_map(|trial| {
            let tooltip = format!("{} times the traffic: {}", figure(trial.load.factor), trial.outcome.describe());
            let class = status(trial).look().0;
            Some(Dot { x: trial.load.factor, y: value(trial, bound)?, class, label: String::new(), tooltip })
        }));
        chart
    };
    let legend =
        Legend { lines: Vec::new(), dots: [SloStatus::MeetsSlo, SloStatus::MissesSlo].map(SloStatus::look).into() };
    let blocks = vec![Block::Legend(legend), Block::Charts(bounds.iter().map(chart).collect())];
    (finished.len() > 1 && !bounds.is_empty()).then(|| Section::new("Load against latency", "", blocks))
}

fn table(sizing: &Sizing, trials: &[&Trial]) -> Vec<Block> {
    let optional = |value: Option<f64>| value.map_or(page::NOTHING.into(), figure);
    let is_load = sizing.goal == Goal::MaxLoad;
    let row = |trial: &&Trial| {
        let outcome = TableCell::toned(trial.outcome.describe(), Tone::of(trial.holds()));
        let tightest = trial.tightest().map_or(page::NOTHING.into(), BoundCheck::describe);
        let (amount, rest) = match is_load {
            true => (figure(trial.load.factor), vec![optional(trial.load.requests_per_s)]),
            false => (
                trial.replicas.to_string(),
                vec![trial.combination(), summary_parts::amount(trial.mean_gpus), optional(trial.cost_per_hour)],
            ),
        };
        [amount.into(), outcome, tightest.into()].into_iter().chain(rest.into_iter().map(TableCell::from)).collect()
    };
    let (header, words): (&[_], _) = match is_load {
        true => (&["Times the traffic", "Outcome", "Closest to its limit", "requests/s"], 3),
        false => (&["Replicas", "Outcome", "Closest to its limit", "Settings", "GPUs", "cost per hour"], 4),
    };
    let mut blocks = vec![Block::Table(Table::new(header, words, trials.iter().take(MOST_ROWS).map(row)))];
    if trials.len() > MOST_ROWS {
        blocks.push(Block::Note(format!("These are the first {MOST_ROWS} of {}; `size.json` has all.", trials.len())));
    }
    blocks
}
