//! Replicas against time, to show who carried the load. In a large fleet a row stands for several replicas and shows
//! the highest of them, because a mean would hide the one that is in trouble.

use std::collections::BTreeSet;
use std::ops::Range;

use askama::Template;
use servesim_actors::engine::Role;
use servesim_actors::protocol::Gauges;
use servesim_actors::protocol::Metric;
use servesim_actors::window_device::Entity;
use servesim_scenarios::{Outage, Pool, Run};

use super::axis::{ChartAxis, Unit};
use super::chart::RESOLUTION;
use super::page::{Block, Section};
use super::time_marks::{self, TimeMarks};
use crate::render::timeline;

const MOST_ROWS: usize = 40;
const MOST_COLUMNS: usize = 100;
const MOST_ROW_LABELS: usize = 8;
/// A shorter outage is drawn this long, to stay visible.
const SHORTEST_OUTAGE: u32 = 8;
/// From light to dark, so that the order survives grey print and colour blindness.
const SHADES: [&str; 10] =
    ["#f7f3c6", "#d9ebb0", "#aadbb2", "#76c6ba", "#49adc0", "#2c8fbc", "#266daf", "#264b9b", "#1f2f79", "#111a4a"];

#[derive(Template)]
#[template(path = "heat_map.html", whitespace = "minimize")]
pub struct HeatMap {
    title: String,
    caption: String,
    x: ChartAxis,
    scale: ChartAxis,
    marks: TimeMarks,
    rows: usize,
    /// How far down each label is, in percent, and the row's first replica.
    labels: Vec<(f64, usize)>,
    /// For each shade, a stroke through its cells.
    paths: [String; SHADES.len()],
    /// A stroke along the row of each replica that is down.
    outages: String,
}

/// None for a fleet of one replica, where the timelines already show everything.
pub fn section(run: &Run) -> Option<Section> {
    let maps = (run.pools.len() > 1).then(|| run.scenario.pools().flat_map(|pool| of_pool(run, pool)))?;
    let introduction = "Each row is a replica. Similar rows mean an even load. Blank means idle, and red means down.";
    Some(Section::new("By replica", introduction, vec![Block::HeatMaps(maps.collect())]))
}

fn of_pool(run: &Run, pool: &Pool) -> impl Iterator<Item = HeatMap> {
    let mean = |replica: usize, windows: &Range<usize>, gauge: fn(&Gauges) -> u128| {
        let (first, last) = (&run.readings[windows.start], &run.readings[windows.end]);
        let [before, after] = [first, last].map(|reading| reading.replicas.get(replica).map_or(0, gauge));
        (after > before).then(|| (after - before) as f64 / (last.at - first.at).0 as f64)
    };
    let blocks = f64::from(pool.engine.usable_blocks());
    let maps = [
        HeatMap::new(run, pool, "Requests running or waiting", Unit::Number, |replica, windows| {
            mean(replica, windows, |gauges| gauges.running + gauges.waiting)
        }),
        HeatMap::new(run, pool, "KV use", Unit::Share, |replica, windows| {
            Some(mean(replica, windows, |gauges| gauges.used_blocks)? / blocks)
        }),
        HeatMap::new(run, pool, "Mean TTFT", Unit::Millis, |replica, windows| {
            timeline::mean_latency(run, [Entity::Replica(replica)], Metric::Ttft, windows)
        }),
    ];
    maps.into_iter().flatten()
}

impl HeatMap {
    /// None if no cell has a value.
    fn new(
        run: &Run,
        pool: &Pool,
        title: &str,
        unit: Unit,
        value: impl Fn(usize, &Range<usize>) -> Option<f64>,
    ) -> Option<Self> {
        let replicas: Vec<_> = (0..run.pools.len()).filter(|replica| run.pools[*replica] == pool.id).collect();
        let per_row = replicas.len().div_ceil(MOST_ROWS).max(1);
        let columns = timeline::group_windows(run, MOST_COLUMNS);
        let highest =
            |group: &[usize], windows| group.iter().filter_map(|replica| value(*replica, windows)).reduce(f64::max);
        let cells: Vec<Vec<_>> = replicas
            .chunks(per_row)
            .map(|group| columns.iter().map(|windows| highest(group, windows)).collect())
            .collect();
        let scale = ChartAxis::from_zero(unit, [cells.iter().flatten().flatten().copied().reduce(f64::max)?]);

        let mut caption = Vec::new();
        if run.scenario.prefill.is_some() {
            caption.push(if pool.engine.role == Role::Prefill { "prefill" } else { "decode" }.to_owned());
        }
        if per_row > 1 {
            caption.push(format!("each row is the highest of {per_row} replicas"));
        }
        let (rows, x) = (cells.len(), ChartAxis::time(time_marks::end(run)));
        let edges = columns.iter().map(|windows| windows.start).chain([run.windows.grid.windows()]);
        let edges: Vec<_> =
            edges.map(|window| (x.place(run.readings[window].at.millis()) * RESOLUTION) as u32).collect();
        let label = |row: usize| ((row as f64 + 0.5) / rows as f64 * 100.0, replicas[row * per_row]);
        let outage = |Outage { replica, from, to }| {
            let [from, to] = [from, to].map(|at| (x.place(at.millis()) * RESOLUTION) as u32);
            let row = replicas.binary_search(&replica).ok()? / per_row;
            (from < RESOLUTION as u32).then(|| format!("M{from} {row}H{}", to.max(from + SHORTEST_OUTAGE)))
        };
        let outages = run.scenario.outages().into_iter().filter_map(outage).collect::<BTreeSet<_>>();
        Some(Self {
            outages: outages.into_iter().collect(),
            title: title.into(),
            caption: caption.join(", "),
            x,
            marks: TimeMarks::of(run),
            labels: (0..rows).step_by(rows.div_ceil(MOST_ROW_LABELS)).map(label).collect(),
            paths: strokes(&cells, &edges, &scale),
            scale,
            rows,
        })
    }
}

/// Neighbours of one shade share a stroke. `edges` are the columns' left sides, and the last one's right.
fn strokes(cells: &[Vec<Option<f64>>], edges: &[u32], scale: &ChartAxis) -> [String; SHADES.len()] {
    let shade =
        |value: &Option<f64>| Some(((scale.place((*value)?) * SHADES.len() as f64) as usize).min(SHADES.len() - 1));
    let mut paths = [const { String::new() }; SHADES.len()];
    for (row, cells) in cells.iter().enumerate() {
        let mut column = 0;
        for alike in cells.chunk_by(|a, b| shade(a) == shade(b)) {
            if let Some(shade) = shade(&alike[0]) {
                paths[shade] += &format!("M{} {row}H{}", edges[column], edges[column + alike.len()]);
            }
            column += alike.len();
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cell_is_drawn_once_in_its_shade() {
        let cells = [vec![Some(0.2), Some(0.4), None, Some(10.0)], vec![Some(5.5), Some(9.5), Some(9.9), None]];
        let paths = strokes(&cells, &[0, 10, 20, 30, 35], &ChartAxis::from_zero(Unit::Number, [10.0]));
        assert_eq!(paths, ["M0 0H20", "", "", "", "", "M0 1H10", "", "", "", "M30 0H35M10 1H30"]);
    }
}
