//! The page of a comparison. Its tables show every variant, as means over the seeds. Its curves show the first seed.

use servesim_scenarios::Run;

use super::chart::{Legend, MOST_LINES};
use super::frontier::{self, CostPoint, LatencyChart, SloStatus};
use super::page::{self, Banner, Block, Page, Section, Table, TableCell, Tile, Tone};
use super::{percentiles, summary_parts, timelines};
use crate::render::ComparisonReport;
use crate::render::findings::compare::{Row, bounded, changes, remarks, slo_text, title, workloads};
use crate::study::compare::{Comparison, Figure, Variant};
use crate::summary::Judgement;

/// `runs` are the variants' runs on the first seed, in their order.
pub fn compare(ComparisonReport { comparison, deploy }: &ComparisonReport, runs: &[Run]) -> String {
    let (verdict, baseline) = (&comparison.verdict, &comparison.variants[0]);
    let winner = comparison.variants.iter().position(|variant| Some(&variant.name) == verdict.winner.as_ref());
    let remarks = remarks(comparison);
    let labelled =
        |wanted: fn(&str) -> bool| remarks.iter().filter(move |(label, _)| wanted(label)).map(|(_, text)| text.clone());

    let mut sections = figures(comparison, winner);
    sections.extend(what_changes(comparison));
    sections.extend(super::deploy::section(deploy));
    let shown = shown(runs.len(), winner);
    sections.extend(cost(comparison, winner));
    sections.extend(overlays(comparison, runs, &shown));
    let deployments = shown.iter().map(|position| &comparison.variants[*position]);
    let deployments = deployments
        .map(|own| ("Deployment", format!("`{}`: {}", page::name(&own.name), own.summary.deployment.describe())));
    let notes = page::abridged(labelled(|label| label == "Note").collect(), |more| format!("And {more} more."));
    let facts = deployments.chain(notes.into_iter().skip(1).map(|note| ("Note", note)));
    sections.push(Section::new("Details", "", vec![Block::Facts(facts.collect())]));
    Page {
        command: "compare",
        subject: format!("{}; the baseline is {}", title(comparison), baseline.summary.deployment.describe()),
        verdict: banner(comparison, winner.map(|winner| &comparison.variants[winner])),
        warnings: labelled(|label| !["Changes", "Verdict", "Note", "Timing"].contains(&label)).collect(),
        timing: labelled(|label| label == "Timing").collect(),
        tiles: winner.map(|winner| tiles(&comparison.variants[winner])).unwrap_or_default(),
        sections,
        footer: format!("The baseline's fingerprint is {}.", baseline.summary.fingerprint),
    }
    .finish()
}

fn banner(comparison: &Comparison, winner: Option<&Variant>) -> Banner {
    let all_miss = comparison.variants.iter().all(|own| own.judgement() == Judgement::Missed);
    let none_keeps_up = comparison.variants.iter().all(Variant::is_overloaded);
    let (tone, headline) = match winner {
        Some(winner) => (Tone::Good, format!("“{}” is the best variant", page::shortened(&winner.name, 60))),
        None if all_miss => (Tone::Bad, "No variant meets the SLO".into()),
        None if none_keeps_up => (Tone::Bad, "No variant keeps up with the traffic".into()),
        None => (Tone::Plain, "No variant is clearly best".into()),
    };
    // The first note says how far chance is accounted for.
    let sentences = [&comparison.verdict.sentence].into_iter().chain(comparison.notes.first()).cloned().collect();
    Banner { tone, headline, checks: Vec::new(), sentences }
}

fn tiles(winner: &Variant) -> Vec<Tile> {
    let cost = if winner.figures.contains_key(&Figure::CostPerMillionTokens) {
        Figure::CostPerMillionTokens
    } else {
        Figure::GpuHours
    };
    let tile = |figure: Figure| {
        let own = winner.figures.get(&figure)?;
        let detail = match own.change.map(|change| figure.show_change(&change)) {
            None => String::new(),
            Some(change) if change.is_empty() => "no change".into(),
            Some(change) => format!("change: {change}"),
        };
        Some(Tile { label: figure.label(), value: figure.show(own.value), detail })
    };
    [Figure::TtftP99, Figure::ItlP99, Figure::Goodput, Figure::HitRatio, cost].into_iter().filter_map(tile).collect()
}

fn figures(comparison: &Comparison, winner: Option<usize>) -> Vec<Section> {
    let table = |rows: Vec<Row>| {
        let row = |(position, variant): (usize, &Variant)| {
            let roles = [
                (position == 0 && variant.label != "baseline", "baseline"),
                (Some(position) == winner, "best"),
                (!variant.unlike_baseline.is_empty(), "not ranked"),
            ];
            let roles: Vec<_> = roles.into_iter().filter_map(|(applies, role)| applies.then_some(role)).collect();
            let judged = summary_parts::slo_cell(variant.judgement());
            let slo = TableCell {
                text: slo_text(comparison, variant).map_or(judged.text.clone(), |text| text.to_lowercase()),
                ..judged
            };
            let cell = |row: &Row| {
                let (value, detail) = (row.cell)(variant).unwrap_or((page::NOTHING.into(), String::new()));
                TableCell { detail, ..value.into() }
            };
            let name = TableCell { detail: roles.join(", "), ..variant.label.clone().into() };
            [name, slo].into_iter().chain(rows.iter().map(cell)).collect()
        };
        let header: Vec<_> = ["Variant", "SLO"].into_iter().chain(rows.iter().map(|row| &*row.label)).collect();
        Block::Table(Table::new(&header, 2, comparison.variants.iter().enumerate().map(row)))
    };
    let (latencies, others): (Vec<_>, _) = comparison.figures().partition(|figure| *figure <= Figure::E2eP99);
    let groups = [latencies, others].map(|figures| figures.into_iter().map(Row::of).collect::<Vec<_>>());
    let tables = groups.into_iter().chain([bounded(comparison)]).filter(|rows| !rows.is_empty()).map(table);
    let all = Section::new("Side by side", "Below each figure is its change from the baseline's.", tables.collect());
    let each = workloads(comparison).into_iter();
    let each = each.map(|(name, rows)| Section::new(format!("Workload {}", page::name(name)), "", vec![table(rows)]));
    [all].into_iter().chain(each).collect()
}

fn what_changes(comparison: &Comparison) -> Option<Section> {
    let changed = comparison.variants.iter().filter(|variant| !variant.changes.is_empty());
    let facts: Vec<_> =
        changed.map(|own| ("Variant", format!("`{}`: {}", page::name(&own.label), changes(own)))).collect();
    (!facts.is_empty())
        .then(|| Section::new("What each variant changes", "Compared with the baseline.", vec![Block::Facts(facts)]))
}

fn cost(comparison: &Comparison, winner: Option<usize>) -> Option<Section> {
    let variants = &comparison.variants;
    let is_priced = variants.iter().all(|variant| variant.figures.contains_key(&Figure::CostPerMillionTokens));
    let (cost, cost_name) = if is_priced {
        (Figure::CostPerMillionTokens, "cost per million tokens")
    } else {
        (Figure::GpuHours, "GPU-hours")
    };
    let least_unserved = variants.iter().map(|variant| frontier::unserved(&variant.summary)).fold(1.0, f64::min);
    let point = |variant: &Variant| CostPoint {
        label: variant.label.clone(),
        name: variant.name.clone(),
        cost: variant.figures[&cost].value,
        latencies: [Figure::TtftP99, Figure::ItlP99]
            .map(|figure| variant.figures.get(&figure).map(|own| own.value))
            .into(),
        status: match variant.unlike_baseline.is_empty() {
            true => SloStatus::of(&variant.summary, variant.judgement(), least_unserved),
            false => SloStatus::NotComparable,
        },
    };
    let mut points: Vec<_> = variants.iter().map(point).collect();
    points.swap(0, winner.unwrap_or(0));
    frontier::section(&points, cost_name, &LatencyChart::usual(&variants[0].summary.traffic.slo))
}

/// The positions of the variants to draw: as many of the first as can be told apart, and the winner in any case.
fn shown(runs: usize, winner: Option<usize>) -> Vec<usize> {
    let mut shown: Vec<_> = (0..runs.min(MOST_LINES)).collect();
    if let Some(winner) = winner.filter(|winner| (MOST_LINES..runs).contains(winner)) {
        shown[MOST_LINES - 1] = winner;
    }
    shown
}

fn overlays(comparison: &Comparison, runs: &[Run], shown: &[usize]) -> Vec<Section> {
    let variants: Vec<_> = shown.iter().map(|position| &comparison.variants[*position]).collect();
    let runs: Vec<_> = shown.iter().map(|position| &runs[*position]).collect();
    let Some(baseline) = runs.first() else { return Vec::new() };
    let mut scope = String::from(if comparison.seeds > 1 { " The charts show the first seed." } else { "" });
    if shown.len() < comparison.variants.len() {
        scope += &format!(" {} of the {} variants are shown.", shown.len(), comparison.variants.len());
    }
    let section = |title, introduction: &str, charts| {
        let legend = Legend::of_lines(variants.iter().map(|variant| variant.label.as_str()));
        Section::new(title, format!("{introduction}{scope}"), vec![Block::Legend(legend), Block::Charts(charts)])
    };

    let slo = percentiles::overall_slo(&baseline.scenario);
    let tail = |metric| {
        let latencies: Vec<_> = runs.iter().map(|run| run.windows.latency(metric, None)).collect();
        percentiles::chart(metric, &latencies, slo.as_ref())
    };
    let tails: Vec<_> = percentiles::metrics(&percentiles::USUAL, slo.as_ref()).into_iter().filter_map(tail).collect();
    let stages = variants.iter().filter_map(|own| {
        Some(summary_parts::stages(&page::name(&own.label), &own.summary.diagnosis.as_ref()?.ttft, &own.summary))
    });
    let stages: Vec<_> = stages.collect();

    let mut sections =
        Vec::from_iter((!tails.is_empty()).then(|| section("Latency", percentiles::INTRODUCTION, tails)));
    sections.push(section(
        "Over time",
        "A latency counts in the window in which it ends.",
        timelines::overlaid(&runs, &Vec::from_iter(variants.iter().map(|variant| variant.label.as_str()))),
    ));
    if !stages.is_empty() {
        let introduction = format!("The TTFT of the slowest 1% of requests.{scope}");
        sections.push(Section::new(summary_parts::STAGES_TITLE, introduction, vec![Block::Bars(stages)]));
    }
    sections
}
