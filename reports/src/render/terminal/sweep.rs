//! A sweep as a table for the terminal.

use std::collections::BTreeMap;

use super::layout;
use crate::render::findings::sweep::{cautions, optional};
use crate::study::sweep::{Sweep, SweepCell};
use crate::summary::{Judgement, LatencyStats};
use crate::text::{self, counted, duration, figure};

/// Beyond this many cells, a terminal is no place to read them.
const MOST_ROWS: usize = 100;

pub fn render(sweep: &Sweep) -> String {
    let runs = || sweep.cells.iter().filter_map(SweepCell::summary);
    let mut headline = counted(sweep.cells.len() as u64, "cell");
    if runs().any(|run| run.traffic.slo.declared) {
        headline += &format!(", {} within the SLO", text::count(sweep.holding() as u64));
    }
    if sweep.failures() > 0 {
        headline += &format!(", {} failed", text::count(sweep.failures() as u64));
    }

    let keys = sweep.axes.iter().map(|axis| axis.key.as_str());
    let figures = ["GPUs", "TTFT p50", "TTFT p99", "ITL p99", "Goodput/s", "Cost/hour", "SLO", "Warnings"];
    let header: Vec<_> = ["Cell"].into_iter().chain(keys).chain(figures).collect();
    let rows = sweep.cells.iter().zip(sweep.judgements()).take(MOST_ROWS).map(|(cell, judged)| row(cell, judged));
    let table = layout::table(&header, &[header.len() - 2, header.len() - 1], rows);
    let mut page = format!("{headline}\n\n{table}");
    if sweep.cells.len() > MOST_ROWS {
        page += &format!("  and {} more\n", text::count((sweep.cells.len() - MOST_ROWS) as u64));
    }

    let mut failed: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for cell in sweep.cells.iter().take(MOST_ROWS) {
        cell.error().into_iter().for_each(|error| failed.entry(error).or_default().push(cell.number.to_string()));
    }
    page += if failed.is_empty() { "" } else { "\n" };
    page.extend(
        failed.iter().map(|(error, cells)| layout::labelled("Failed", &format!("cell {}: {error}", cells.join(", ")))),
    );
    page
}

fn row(cell: &SweepCell, judgement: Option<Judgement>) -> Vec<String> {
    let figures = cell.summary().map_or(["", "", "", "", "", "", "", "failed"].map(String::from), |run| {
        let (ttft, itl, slo) = (&run.traffic.ttft_ms, &run.traffic.itl_ms, &run.traffic.slo);
        let shown = |latency: &LatencyStats, millis| optional((latency.count > 0).then(|| duration(millis)));
        [
            run.deployment.gpus.to_string(),
            shown(ttft, ttft.p50),
            shown(ttft, ttft.p99),
            shown(itl, itl.p99),
            figure(run.traffic.throughput.goodput_per_s),
            optional(run.cost.per_hour.map(figure)),
            optional(judgement.filter(|_| slo.declared).map(Judgement::label)),
            cautions(run),
        ]
    });
    [cell.number.to_string()].into_iter().chain(cell.values()).chain(figures).collect()
}
