//! The page of a sweep. It ranks the cells and shows the best; results.csv has them all.

use std::collections::{BTreeMap, BTreeSet};

use servesim_actors::protocol::Metric;

use super::axis::{ChartAxis, Unit};
use super::chart::{Chart, Legend, MOST_LINES, Series};
use super::frontier::{self, CostPoint, LatencyChart, SloStatus};
use super::interactivity::{self, Candidate};
use super::page::{self, Banner, Block, Page, Section, Table, TableCell, Tone};
use super::summary_parts;
use crate::Summary;
use crate::render::findings::run::{coded_warnings, p99};
use crate::study::sweep::{self, Sweep};
use crate::summary::Judgement;
use crate::text::{self, count, counted, figure, percent};

const MOST_ROWS: usize = 100;

/// What cells are ranked by.
#[derive(Clone, Copy)]
struct CostBasis {
    name: &'static str,
    of: fn(&Summary) -> Option<f64>,
}

/// A cell that ran.
struct RankedCell<'a> {
    cell: &'a sweep::SweepCell,
    summary: &'a Summary,
    judgement: Judgement,
    status: SloStatus,
    cost: Option<f64>,
}

pub fn sweep(sweep: &Sweep) -> String {
    let basis = CostBasis::suiting(sweep);
    let ranked = rank(sweep, basis);
    let best = ranked.first().filter(|entry| entry.status == SloStatus::MeetsSlo);
    let mut sections = Vec::new();
    if let Some(first) = ranked.first() {
        let points: Vec<_> = ranked.iter().filter_map(RankedCell::point).collect();
        sections.extend(frontier::section(&points, basis.name, &LatencyChart::usual(&first.summary.traffic.slo)));
        sections.extend(interactivity::section(&Vec::from_iter(ranked.iter().filter_map(RankedCell::candidate))));
        sections.extend(curves(sweep, first.summary));
        sections.extend(by_setting(sweep, &ranked, basis));
        sections.push(cells(sweep, &ranked, basis));
    }
    let keys: Vec<_> = sweep.axes.iter().map(|axis| format!("`{}`", page::name(&axis.key))).collect();
    Page {
        command: "sweep",
        subject: format!("{} over {}", counted(sweep.cells.len() as u64, "cell"), keys.join(", ")),
        verdict: banner(sweep, &ranked, best, basis),
        warnings: warnings(sweep, best),
        tiles: best.map(|best| summary_parts::tiles(best.summary)).unwrap_or_default(),
        sections,
        timing: ranked.iter().take(1).map(|first| first.summary.timing.note.clone()).collect(),
        footer: String::new(),
    }
    .finish()
}

impl CostBasis {
    /// By the hour, unless the cells have different traffic: then the one with the least would always be cheapest.
    fn suiting(sweep: &Sweep) -> Self {
        let is_priced = sweep.cells.iter().filter_map(sweep::SweepCell::summary).all(|run| run.cost.total.is_some());
        let varies_traffic = sweep.axes.iter().any(|axis| axis.key.split('.').next() == Some("workloads"));
        match (is_priced, varies_traffic) {
            (true, false) => Self { name: "cost per hour", of: |run| run.cost.per_hour },
            (true, true) => Self { name: "cost per million tokens", of: |run| run.cost.per_million_tokens },
            (false, false) => Self { name: "GPUs on average", of: |run| Some(run.cost.mean_gpus) },
            (false, true) => {
                Self { name: "GPU-seconds per million tokens", of: |run| run.cost.gpu_seconds_per_million_tokens }
            }
        }
    }
}

impl RankedCell<'_> {
    fn settings(&self) -> String {
        let settings = self
            .cell
            .settings
            .keys()
            .zip(self.cell.values())
            .map(|(key, value)| format!("`{key}={}`", page::name(&value)));
        settings.collect::<Vec<_>>().join(" ")
    }

    fn name(&self) -> String {
        format!("cell {} ({})", self.cell.number, self.cell.values().collect::<Vec<_>>().join(", "))
    }

    fn candidate(&self) -> Option<Candidate<'_>> {
        let counts = self.status != SloStatus::NotComparable && !self.summary.is_overloaded();
        counts.then(|| Candidate { name: self.name(), summary: self.summary, status: self.status })
    }

    fn point(&self) -> Option<CostPoint> {
        Some(CostPoint {
            label: format!("cell {}", self.cell.number),
            name: self.name(),
            cost: self.cost?,
            latencies: frontier::p99(self.summary).into(),
            status: self.status,
        })
    }

    fn cost_text(&self) -> String {
        self.cost.map_or(page::NOTHING.into(), summary_parts::amount)
    }
}

/// First those that meet the SLO, the cheapest first; then the others, the fastest first.
fn rank(sweep: &Sweep, basis: CostBasis) -> Vec<RankedCell<'_>> {
    let least_unserved =
        sweep.cells.iter().filter_map(sweep::SweepCell::summary).map(frontier::unserved).fold(1.0, f64::min);
    let ran =
        sweep.cells.iter().zip(sweep.judgements()).filter_map(|(cell, judged)| Some((cell, cell.summary()?, judged?)));
    let entries = ran.map(|(cell, summary, judgement)| RankedCell {
        cell,
        summary,
        judgement,
        status: SloStatus::of(summary, judgement, least_unserved),
        // Without its rounding error, which would otherwise decide between equal fleets.
        cost: (basis.of)(summary).map(|cost| f64::from(cost as f32)),
    });
    let mut entries: Vec<_> = entries.collect();
    let price =
        |entry: &RankedCell| if entry.status == SloStatus::MeetsSlo { entry.cost.unwrap_or(f64::MAX) } else { 0.0 };
    let slowness = |entry: &RankedCell| entry.summary.traffic.ttft_ms.p99;
    entries.sort_by(|a, b| {
        a.status.cmp(&b.status).then(price(a).total_cmp(&price(b))).then(slowness(a).total_cmp(&slowness(b)))
    });
    entries
}

fn banner(sweep: &Sweep, ranked: &[RankedCell], best: Option<&RankedCell>, basis: CostBasis) -> Banner {
    let cells = counted(sweep.cells.len() as u64, "cell");
    let Some(first) = ranked.first() else {
        return Banner {
            tone: Tone::Bad,
            headline: "No cell could run".into(),
            checks: Vec::new(),
            sentences: Vec::new(),
        };
    };
    let named = format!("cell {}: {}", first.cell.number, first.settings());
    let fastest = format!("The lowest TTFT p99 is {}, in {named}", p99(&first.summary.traffic, Metric::Ttft));
    let (tone, headline, sentence) = match best {
        Some(best) => {
            let sentence = format!(
                "The figures below are for the cheapest of them ({}: {}), {named}",
                basis.name,
                best.cost_text()
            );
            (Tone::Good, format!("The SLO is met in {} of {cells}", count(sweep.holding() as u64)), sentence)
        }
        None if first.summary.traffic.requests.completed == 0 => {
            (Tone::Bad, "No request completed".into(), String::new())
        }
        None if first.summary.traffic.slo.declared => {
            (Tone::Bad, format!("The SLO is met in none of {cells}"), fastest)
        }
        None if first.judgement == Judgement::Overloaded => (Tone::Bad, format!("None of {cells} keeps up"), fastest),
        None => (Tone::Plain, format!("{cells}, with no SLO to meet"), fastest),
    };
    Banner {
        tone,
        headline,
        checks: summary_parts::checks(&first.summary.traffic, first.summary.is_overloaded()),
        sentences: vec![sentence],
    }
}

/// The best cell's own warnings, each error once, and one example of each kind of warning among the other cells.
fn warnings(sweep: &Sweep, best: Option<&RankedCell>) -> Vec<String> {
    let mut kinds: BTreeMap<(bool, &str), (&str, Vec<usize>)> = BTreeMap::new();
    for cell in sweep.cells.iter().filter(|cell| best.is_none_or(|best| best.cell.number != cell.number)) {
        let error = cell.error().map(|error| ((false, error), error));
        let warnings = cell.summary().into_iter().flat_map(coded_warnings);
        for (kind, message) in error.into_iter().chain(warnings.map(|(code, message)| ((true, code), message.as_str())))
        {
            kinds.entry(kind).or_insert((message, Vec::new())).1.push(cell.number);
        }
    }
    let own = best.into_iter().flat_map(|best| {
        summary_parts::warnings(best.summary).map(|text| format!("Cell {}, the cheapest: {text}", best.cell.number))
    });
    let others = kinds.into_iter().map(|((ran, _), (message, mut numbers))| {
        numbers.dedup();
        let others = page::abridged(numbers[1..].iter().map(usize::to_string).collect(), |more| format!("{more} more"));
        let likewise = if others.is_empty() { String::new() } else { format!(" (also {})", others.join(", ")) };
        format!("Cell {}{likewise}{}: {}", numbers[0], if ran { "" } else { " failed" }, message.replace('\n', " "))
    });
    own.chain(others).collect()
}

/// Charts along the setting with the most values, with a line for each combination of the others. None if that gives
/// too many lines.
fn curves(sweep: &Sweep, best: &Summary) -> Option<Section> {
    let along = sweep.axes.iter().rev().max_by_key(|axis| axis.values.len()).filter(|axis| axis.values.len() > 1)?;
    let mut lines: Vec<(String, Vec<_>)> = Vec::new();
    for cell in &sweep.cells {
        let others = cell.settings.keys().zip(cell.values()).filter(|(key, _)| **key != along.key);
        let name = others.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ");
        let place = along.values.iter().position(|value| *value == cell.settings[&along.key])? as f64;
        match lines.iter().position(|(known, _)| *known == name) {
            Some(line) => lines[line].1.push((place, cell.summary())),
            None if lines.len() < MOST_LINES => lines.push((name, vec![(place, cell.summary())])),
            None => return None,
        }
    }
    let x = ChartAxis::categories(&along.values.iter().map(text::setting).collect::<Vec<_>>());
    let caption = format!("against {}", page::name(&along.key));
    let series = |read: &dyn Fn(&Summary) -> Option<f64>| -> Vec<_> {
        let points =
            |cells: &[(f64, Option<&Summary>)]| cells.iter().map(|(at, run)| (*at, run.and_then(read))).collect();
        lines.iter().map(|(_, cells)| Series { name: String::new(), points: points(cells) }).collect()
    };
    let latency = |(position, measure): (usize, &LatencyChart)| {
        let series = series(&|run| frontier::p99(run)[position]);
        measure.chart(&caption, &x, Series::values(&series), &series)
    };
    let mut charts: Vec<_> = LatencyChart::usual(&best.traffic.slo).iter().enumerate().map(latency).collect();
    let goodput = series(&|run| Some(run.traffic.throughput.goodput_per_s));
    charts.push(Chart::new(
        "Goodput/s",
        &caption,
        x,
        ChartAxis::from_zero(Unit::Number, Series::values(&goodput)),
        &goodput,
    ));
    let legend = Legend::of_lines(lines.iter().map(|(name, _)| name.as_str()));
    Some(Section::new("Latency and goodput by setting", "", vec![Block::Legend(legend), Block::Charts(charts)]))
}

/// What each value can achieve, whatever the other settings.
fn by_setting(sweep: &Sweep, ranked: &[RankedCell], basis: CostBasis) -> Option<Section> {
    let axes = sweep.axes.iter().filter(|axis| axis.values.len() > 1);
    // With a single setting, this would repeat the table of cells.
    axes.clone().nth(1)?;
    let most = MOST_ROWS / axes.clone().count();
    let values = axes.flat_map(|axis| axis.values.iter().take(most).map(move |value| (&axis.key, value)));
    let rows = values.filter_map(|(key, value)| {
        let entries: Vec<_> = ranked.iter().filter(|entry| entry.cell.settings[key] == *value).collect();
        let (best, met) =
            (entries.first()?, entries.iter().filter(|entry| entry.status == SloStatus::MeetsSlo).count());
        let traffic = &best.summary.traffic;
        let met = if traffic.slo.declared { format!("{met} of {}", entries.len()) } else { page::NOTHING.into() };
        let texts = [key.clone(), text::setting(value), met, best.cell.number.to_string(), best.cost_text()];
        Some(
            texts
                .into_iter()
                .chain(frontier::METRICS.map(|metric| p99(traffic, metric)))
                .map(TableCell::from)
                .collect(),
        )
    });
    let header = ["Setting", "Value", "cells that meet the SLO", "best cell", basis.name, "TTFT p99", "ITL p99"];
    let mut introduction = "Cells are ranked as in the next table.".to_owned();
    if sweep.axes.iter().any(|axis| axis.values.len() > most) {
        introduction += &format!(" Only the first {most} values of a setting are listed.");
    }
    Some(Section::new("Best cell for each value", introduction, vec![Block::Table(Table::new(&header, 2, rows))]))
}

fn cells(sweep: &Sweep, ranked: &[RankedCell], basis: CostBasis) -> Section {
    let row = |entry: &RankedCell| {
        let traffic = &entry.summary.traffic;
        let codes: BTreeSet<_> = coded_warnings(entry.summary).map(|(code, _)| code).collect();
        let slo = TableCell { detail: Vec::from_iter(codes).join(" "), ..summary_parts::slo_cell(entry.judgement) };
        let figures = [
            entry.cost_text(),
            p99(traffic, Metric::Ttft),
            p99(traffic, Metric::Itl),
            figure(traffic.throughput.goodput_per_s),
            percent(traffic.hit_ratio),
        ];
        // The settings come last, so that however many they are, they push no outcome off the screen.
        let rest = figures.into_iter().chain(entry.cell.values()).map(TableCell::from);
        [entry.cell.number.to_string().into(), slo].into_iter().chain(rest).collect()
    };
    let keys = sweep.axes.iter().map(|axis| axis.key.as_str());
    let outcomes = ["Cell", "SLO", basis.name, "TTFT p99", "ITL p99", "goodput/s", "cache hits"];
    let header: Vec<_> = outcomes.into_iter().chain(keys).collect();
    let mut introduction =
        "A cell is one combination of settings. First come the cells that meet the SLO, cheapest first; then the \
         others, by TTFT p99; and last the cells that drop requests or cut answers short."
            .to_owned();
    if ranked.len() > MOST_ROWS {
        introduction += &format!(" These are the first {MOST_ROWS}; `results.csv` has all.");
    }
    let table = Table::new(&header, 2, ranked.iter().take(MOST_ROWS).map(row));
    Section::new("Cells", introduction, vec![Block::Table(table)])
}
