//! The page of one run.

use servesim_actors::protocol::Metric;
use servesim_scenarios::Run;

use super::page::{self, Banner, Block, Page, Section, Table, TableCell, Tone};
use super::summary_parts::{STAGES_TITLE, checks, slo_cell, stages, tiles, warnings};
use super::timelines::Timelines;
use super::{heat_map, percentiles};
use crate::render::findings;
use crate::render::findings::run::{WORKLOAD_COLUMNS, workload_cells};
use crate::summary::{Judgement, Summary, Traffic};
use crate::text::{self, count, counted, duration};

/// The most workloads that get charts of their own.
const MOST_WORKLOADS: usize = 12;

pub fn run(run: &Run, summary: &Summary) -> String {
    Page {
        command: "run",
        subject: summary.deployment.describe(),
        verdict: banner(summary),
        warnings: warnings(summary).collect(),
        tiles: tiles(summary),
        timing: vec![summary.timing.note.clone()],
        sections: sections(run, summary),
        footer: format!("Fingerprint {}.", summary.fingerprint),
    }
    .finish()
}

fn banner(summary: &Summary) -> Banner {
    let (requests, slo) = (&summary.traffic.requests, &summary.traffic.slo);
    let (tone, headline) = match summary.judgement() {
        _ if requests.completed == 0 => (Tone::Bad, "No request completed".into()),
        Judgement::Overloaded if slo.declared => (Tone::Bad, "The SLO is met, but the fleet is falling behind".into()),
        Judgement::Overloaded => (Tone::Bad, "The fleet is falling behind".into()),
        Judgement::Holds => (Tone::Good, "The SLO is met".into()),
        Judgement::Missed | Judgement::CutsShort => (Tone::Bad, "The SLO is missed".into()),
        Judgement::NoSlo => {
            (Tone::Plain, format!("{} served, with no SLO to meet", counted(requests.completed, "request")))
        }
        Judgement::Failures => (Tone::Bad, "Some requests failed".into()),
    };
    let broken = slo.worst_window.iter().filter(|worst| !worst.check.met);
    let broken = broken.map(|worst| format!("In the worst window, {}.", findings::run::worst_window(worst, slo.met)));
    let sentences = broken.chain(summary.diagnosis.iter().map(|diagnosis| diagnosis.sentence.clone())).collect();
    Banner { tone, headline, checks: checks(&summary.traffic, summary.is_overloaded()), sentences }
}

pub fn sections(run: &Run, summary: &Summary) -> Vec<Section> {
    let timelines = Timelines::of(run);
    let mut sections = Vec::from_iter(latency(run, &summary.traffic));
    sections.extend(summary.diagnosis.iter().map(|diagnosis| {
        let bars = vec![stages("TTFT", &diagnosis.ttft, summary), stages("E2E", &diagnosis.e2e, summary)];
        let introduction = "The slowest 1% of requests, by TTFT and by E2E.";
        Section::new(STAGES_TITLE, introduction, vec![Block::Bars(bars)])
    }));
    sections.push(timelines.section());
    sections.extend(heat_map::section(run));
    if summary.workloads.len() > 1 {
        sections.extend(workloads(run, summary, &timelines));
    }
    sections.push(details(run, summary));
    sections
}

fn latency(run: &Run, traffic: &Traffic) -> Option<Section> {
    let slo = percentiles::overall_slo(&run.scenario);
    let chart = |metric| percentiles::chart(metric, &[run.windows.latency(metric, None)], slo.as_ref());
    let metrics = percentiles::metrics(&percentiles::USUAL, slo.as_ref());
    let charts: Vec<_> = metrics.into_iter().filter_map(chart).collect();
    let rows = Metric::ALL.into_iter().filter(|metric| traffic.latency(*metric).count > 0).map(|metric| {
        let stats = traffic.latency(metric);
        let figures = [stats.mean, stats.p50, stats.p90, stats.p95, stats.p99, stats.max].map(duration);
        [text::metric_label(metric).into()].into_iter().chain(figures).map(TableCell::from).collect()
    });
    let table = Table::new(&["", "mean", "p50", "p90", "p95", "p99", "max"], 1, rows);
    (!charts.is_empty())
        .then(|| Section::new("Latency", percentiles::INTRODUCTION, vec![Block::Charts(charts), Block::Table(table)]))
}

/// A table of them all, then a section each for as many as a reader will look at: first those that miss their SLO.
fn workloads(run: &Run, summary: &Summary, timelines: &Timelines) -> Vec<Section> {
    let workloads = run.scenario.workloads.iter().enumerate();
    let mut workloads: Vec<_> =
        workloads.map(|(position, workload)| (position, workload, &summary.workloads[&workload.name])).collect();
    workloads.sort_by_key(|(.., traffic)| traffic.slo.met);
    let rows = workloads.iter().map(|(_, workload, traffic)| {
        let slo = slo_cell(Judgement::of(&traffic.slo, summary.is_overloaded()));
        [workload.name.clone().into(), slo].into_iter().chain(workload_cells(traffic).map(TableCell::from)).collect()
    });
    let header = [&["Workload", "SLO"], &WORKLOAD_COLUMNS[..]].concat();
    let mut blocks = vec![Block::Table(Table::new(&header, 2, rows))];
    if workloads.len() > MOST_WORKLOADS {
        blocks.push(Block::Note(format!("Charts follow for the first {MOST_WORKLOADS}.")));
    }
    let introduction = "Each workload is judged on its own requests, by its own SLO or else by the scenario's.";
    let each = workloads.iter().take(MOST_WORKLOADS).map(|(position, workload, traffic)| {
        let slo = run.scenario.slo_of(workload);
        let tail = |metric| percentiles::chart(metric, &[run.windows.latency(metric, Some(*position))], slo);
        let mut charts: Vec<_> =
            percentiles::metrics(&[Metric::Ttft, Metric::Itl], slo).into_iter().filter_map(tail).collect();
        charts.extend((traffic.ttft_ms.count > 0).then(|| timelines.latency_chart(Some(*position), Metric::Ttft, slo)));
        let served = format!("{} of {} completed", count(traffic.requests.completed), count(traffic.requests.arrived));
        let facts: Vec<_> = [served].into_iter().chain(traffic.slo.notable().map(|check| check.describe())).collect();
        Section::new(format!("Workload {}", page::name(&workload.name)), facts.join("; "), vec![Block::Charts(charts)])
    });
    [Section::new("Workloads", introduction, blocks)].into_iter().chain(each).collect()
}

fn details(run: &Run, summary: &Summary) -> Section {
    let shown_above = ["SLO", "Worst window", "Slowest 1%", "Bottleneck", "Timing", "Sensitivity"];
    let names = run.scenario.workloads.iter().map(|workload| page::name(&workload.name)).collect();
    let mut facts = vec![("Workloads", page::abridged(names, |more| format!("and {more} more")).join(", "))];
    facts.extend(findings::run::facts(summary).into_iter().filter(|(label, _)| !shown_above.contains(label)));
    let pools = [("Engine", Some(&summary.deployment.serve)), ("Prefill engine", summary.deployment.prefill.as_ref())];
    facts.extend(pools.into_iter().filter_map(|(label, pool)| {
        let settings = serde_json::to_value(&pool?.engine).expect("settings are plain data");
        let settings = settings.as_object()?.iter().map(|(key, value)| format!("`{key}: {}`", text::setting(value)));
        Some((label, settings.collect::<Vec<_>>().join(" ")))
    }));
    Section::new("Details", "", vec![Block::Facts(facts)])
}
