//! Throughput against interactivity: what a GPU delivers at each speed that a user sees, a frontier for each GPU.

use std::collections::BTreeMap;

use super::axis::{ChartAxis, Unit};
use super::chart::{Chart, Dot, Legend, MOST_LINES, Series};
use super::frontier::{SloStatus, pareto};
use super::page::{self, Block, Section};
use crate::Summary;
use crate::text::figure;

/// A cell that keeps up with its load.
pub struct Candidate<'a> {
    pub name: String,
    pub summary: &'a Summary,
    pub status: SloStatus,
}

/// Reads the tokens per second that a chart shows.
type Tokens = fn(&Summary) -> f64;

const CHARTS: [(&str, Tokens); 2] = [
    ("Output tokens/s per GPU", |run| run.traffic.throughput.output_tokens_per_s),
    ("All tokens/s per GPU", |run| {
        run.traffic.throughput.input_tokens_per_s + run.traffic.throughput.output_tokens_per_s
    }),
];

/// None with fewer than two cells that have a TPOT.
pub fn section(cells: &[Candidate]) -> Option<Section> {
    let cells: Vec<_> = cells.iter().filter(|cell| cell.summary.traffic.tpot_ms.p50 > 0.0).collect();
    cells.get(1)?;
    let mut by_gpu: BTreeMap<&str, Vec<&Candidate>> = BTreeMap::new();
    for cell in cells {
        by_gpu.entry(cell.summary.deployment.serve.gpu.as_deref().unwrap_or("frontier")).or_default().push(cell);
    }
    let shown: Vec<_> = by_gpu.into_iter().take(MOST_LINES).collect();
    let charts = CHARTS.map(|(title, tokens)| chart(title, tokens, shown.iter().map(|(_, cells)| &cells[..])));
    let introduction = "Higher and further right is better. Tokens/s per user is 1 / median TPOT. Each line joins the \
                        best cells of one GPU type. An open dot misses the SLO.";
    let legend = Legend::of_lines(shown.iter().map(|(gpu, _)| *gpu));
    Some(Section::new(
        "Throughput against speed",
        introduction,
        vec![Block::Legend(legend), Block::Charts(charts.into())],
    ))
}

fn chart<'a>(title: &str, tokens: Tokens, gpus: impl Iterator<Item = &'a [&'a Candidate<'a>]>) -> Chart {
    let (mut series, mut dots) = (Vec::new(), Vec::new());
    for cells in gpus {
        let place = |run: &Summary| (1e3 / run.traffic.tpot_ms.p50, tokens(run) / run.cost.mean_gpus);
        let best = pareto(cells.iter().map(|cell| (place(cell.summary), cell)).collect(), |((x, y), _)| (-x, -y));
        series.push(Series { name: String::new(), points: best.iter().map(|((x, y), _)| (*x, Some(*y))).collect() });
        dots.extend(best.into_iter().map(|((x, y), cell)| Dot {
            x,
            y,
            class: cell.status.look().0,
            label: String::new(),
            tooltip: format!("{}: {} per user, {} per GPU", page::name(&cell.name), figure(x), figure(y)),
        }));
    }
    let x = ChartAxis::from_zero(Unit::Number, dots.iter().map(|dot| dot.x));
    let y = ChartAxis::from_zero(Unit::Number, Series::values(&series));
    let mut chart = Chart::new(title, "against tokens/s per user", x, y, &series);
    chart.dots = dots;
    chart
}
