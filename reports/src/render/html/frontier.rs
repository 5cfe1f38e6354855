//! Cost against latency. A deployment is on the frontier if no other is both cheaper and faster.

use std::collections::BTreeSet;

use servesim_actors::protocol::Metric;

use super::axis::{ChartAxis, Unit};
use super::chart::{Chart, Dot, Legend, Limit, Series};
use super::page::{self, Block, Section};
use crate::Summary;
use crate::summary::{Judgement, Verdict};
use crate::text;

pub const METRICS: [Metric; 2] = [Metric::Ttft, Metric::Itl];
/// The plot is cut into this many rows and columns. Each square shows one dot of each kind.
const GRID: f64 = 40.0;
/// The share of the plot's width and height that a label keeps for itself.
const LABEL_ROOM: (f64, f64) = (0.25, 0.06);

/// A latency that gets a chart.
pub struct LatencyChart {
    pub title: String,
    pub limit: Option<Limit>,
}

pub struct CostPoint {
    /// Short, for the chart.
    pub label: String,
    pub name: String,
    pub cost: f64,
    /// In milliseconds, one for each [`LatencyChart`].
    pub latencies: Vec<Option<f64>>,
    pub status: SloStatus,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SloStatus {
    MeetsSlo,
    HasNoSlo,
    /// Or is overloaded.
    MissesSlo,
    /// Its latencies look better because it dropped requests, or it had other traffic.
    NotComparable,
}

impl SloStatus {
    /// `least_unserved` is the least [`unserved`] share of any deployment in the chart.
    pub fn of(summary: &Summary, judgement: Judgement, least_unserved: f64) -> Self {
        match judgement {
            _ if summary.traffic.requests.completed == 0 => Self::NotComparable,
            Judgement::Holds => Self::MeetsSlo,
            _ if judgement == Judgement::CutsShort || unserved(summary) > least_unserved => Self::NotComparable,
            Judgement::NoSlo | Judgement::Failures => Self::HasNoSlo,
            _ => Self::MissesSlo,
        }
    }

    /// Its class in the style sheet, and its meaning.
    pub fn look(self) -> (&'static str, &'static str) {
        [
            ("fit", "meets the SLO"),
            ("fit", "has no SLO"),
            ("misses", "misses the SLO, or falls behind"),
            ("apart", "not comparable: drops requests, or has other traffic"),
        ][self as usize]
    }
}

/// The share of requests that were rejected, aborted or cut short.
pub fn unserved(summary: &Summary) -> f64 {
    let requests = &summary.traffic.requests;
    requests.dropped_share() + requests.truncated_share()
}

pub fn p99(summary: &Summary) -> [Option<f64>; 2] {
    METRICS.map(|metric| Some(summary.traffic.latency(metric)).filter(|stats| stats.count > 0).map(|stats| stats.p99))
}

impl LatencyChart {
    /// The 99th percentiles of [`METRICS`], with `verdict`'s bounds on them.
    pub fn usual(verdict: &Verdict) -> [Self; 2] {
        METRICS.map(|metric| {
            let name = format!("{}_p99", metric.name());
            let bound = verdict.checks.iter().find(|check| check.name == name && check.workload.is_none());
            let limit = bound.map(|check| Limit::on(&name, check.limit, None));
            Self { title: format!("{} p99", text::metric_label(metric)), limit }
        })
    }

    /// A logarithmic chart that covers the `values` and the limit.
    pub fn chart(&self, caption: &str, x: &ChartAxis, values: impl Iterator<Item = f64>, series: &[Series]) -> Chart {
        let y = ChartAxis::logarithmic(Unit::Millis, values.chain(self.limit.iter().map(|limit| limit.y)));
        let mut chart = Chart::new(&self.title, caption, x.clone(), y, series);
        chart.limits.extend(self.limit.clone());
        chart
    }
}

/// None if all points cost about the same. Of labels that would collide, the earlier point's stays.
pub fn section(points: &[CostPoint], cost_name: &str, measures: &[LatencyChart]) -> Option<Section> {
    let costs = || points.iter().map(|point| point.cost);
    let (least, most) = (costs().reduce(f64::min)?, costs().reduce(f64::max)?);
    if most <= least * 1.02 {
        return None;
    }
    let x = if most > 30.0 * least {
        ChartAxis::logarithmic(Unit::Number, costs())
    } else {
        ChartAxis::from_zero(Unit::Number, [most])
    };
    let chart = |(position, measure): (usize, &LatencyChart)| {
        let points: Vec<_> = points.iter().filter_map(|point| Some((point, point.latencies[position]?))).collect();
        (!points.is_empty()).then(|| chart(&points, measure, cost_name, &x))
    };
    let charts: Vec<_> = measures.iter().enumerate().filter_map(chart).collect();
    let statuses: BTreeSet<_> = points.iter().map(|point| point.status).collect();
    let legend = Legend { lines: vec!["frontier".into()], dots: statuses.into_iter().map(SloStatus::look).collect() };
    let introduction =
        "Lower and further left is better. Nothing is both cheaper and faster than a point on the frontier.";
    (!charts.is_empty())
        .then(|| Section::new("Cost against latency", introduction, vec![Block::Legend(legend), Block::Charts(charts)]))
}

fn chart(points: &[(&CostPoint, f64)], measure: &LatencyChart, cost_name: &str, x: &ChartAxis) -> Chart {
    let front = frontier(points);
    let corners = front.iter().map(|place| (points[*place].0.cost, Some(points[*place].1)));
    // In steps, since nothing can be bought between two points.
    let steps = corners.clone().zip(corners.skip(1)).flat_map(|(from, to)| [from, (to.0, from.1), to]);
    let line = Series { name: String::new(), points: steps.collect() };
    let mut chart =
        measure.chart(&format!("against {cost_name}"), x, points.iter().map(|(_, millis)| *millis), &[line]);

    let (mut taken, mut labelled) = (BTreeSet::new(), Vec::<(f64, f64)>::new());
    for (place, (point, millis)) in points.iter().enumerate() {
        let (left, up) = (chart.x.place(point.cost), chart.y.place(*millis));
        let is_free = |(x, y): &(f64, f64)| (x - left).abs() > LABEL_ROOM.0 || (y - up).abs() > LABEL_ROOM.1;
        let is_notable = place == 0 || points.len() <= 12 || front.contains(&place);
        let has_label = is_notable && labelled.iter().all(is_free);
        labelled.extend(has_label.then_some((left, up)));
        if taken.insert(((left * GRID) as u32, (up * GRID) as u32, point.status)) || has_label {
            chart.dots.push(Dot {
                x: point.cost,
                y: *millis,
                class: point.status.look().0,
                label: if has_label { page::shortened(&point.label, 20) } else { String::new() },
                tooltip: format!(
                    "{}: {}, {}",
                    page::name(&point.name),
                    text::figure(point.cost),
                    text::duration(*millis)
                ),
            });
        }
    }
    // The first points matter most, so they are drawn last, on top.
    chart.dots.reverse();
    chart
}

/// Positions in `points`, from the cheapest to the fastest.
fn frontier(points: &[(&CostPoint, f64)]) -> Vec<usize> {
    let places = (0..points.len()).filter(|place| points[*place].0.status != SloStatus::NotComparable);
    pareto(places.collect(), |place| (points[*place].0.cost, points[*place].1))
}

/// The items that no other beats on both `scores`, where lower is better. They are sorted by the first score.
pub fn pareto<T>(mut items: Vec<T>, scores: impl Fn(&T) -> (f64, f64)) -> Vec<T> {
    items.sort_by(|a, b| scores(a).0.total_cmp(&scores(b).0).then(scores(a).1.total_cmp(&scores(b).1)));
    items.dedup_by(|later, kept| scores(later).1 >= scores(kept).1);
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_frontier_is_what_nothing_comparable_beats() {
        let point =
            |cost, status| CostPoint { label: String::new(), name: String::new(), cost, latencies: Vec::new(), status };
        let [cheap, middling, expensive] = [1.0, 2.0, 3.0].map(|cost| point(cost, SloStatus::MissesSlo));
        let shedding = point(1.0, SloStatus::NotComparable);
        let points = [
            (&expensive, 10.0),
            (&middling, 60.0),
            (&cheap, 70.0),
            (&cheap, 50.0),
            (&shedding, 1.0),
            (&expensive, 10.0),
        ];
        assert_eq!(frontier(&points), [3, 0]);
    }
}
