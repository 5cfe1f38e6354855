//! Charts of a run over time. If there are too many windows for a chart, each point shows the worst of several.

use std::ops::Range;

use servesim_actors::protocol::Metric;
use servesim_scenarios::Run;
use servesim_scenarios::spec::{Bound, Slo, Statistic};
use servesim_sim::{SimTime, Span};

use super::axis::{ChartAxis, Unit};
use super::chart::{Chart, Limit, Series};
use super::page::{self, Block, Section};
use super::percentiles;
use super::time_marks::{TimeMarks, end, events};
use crate::render::timeline::{self, TimelineRow};
use crate::summary::statistic_of;
use crate::text;

const FEWEST_POINTS: u64 = 20;
const MOST_POINTS: usize = 200;
/// With fewer, a timeline shows mostly noise.
const REQUESTS_PER_POINT: u64 = 5;
const MINUTE: f64 = 60.0;

/// Neighbouring windows, with enough requests for one point.
struct WindowGroup {
    windows: Range<usize>,
    time: Range<SimTime>,
    row: TimelineRow,
    /// The row's rates assume whole windows. This corrects them where the run ends within a window.
    rate_factor: f64,
}

/// Which of several groups a point shows.
#[derive(Clone, Copy)]
enum Worst {
    Highest,
    Lowest,
}

type Read = fn(&WindowGroup) -> Option<f64>;

pub struct Timelines<'a> {
    run: &'a Run,
    groups: Vec<WindowGroup>,
}

impl<'a> Timelines<'a> {
    pub fn of(run: &'a Run) -> Self {
        let most = (run.last_reading().flow.arrived / REQUESTS_PER_POINT).max(FEWEST_POINTS);
        let group = |windows: Range<usize>| {
            let time = run.readings[windows.start].at..run.readings[windows.end].at;
            let (whole, lasted) = (run.windows.grid.width * windows.len() as u64, time.end - time.start);
            let rate_factor = if lasted > Span::ZERO { whole.seconds() / lasted.seconds() } else { 1.0 };
            WindowGroup { row: TimelineRow::over(run, windows.clone()), windows, time, rate_factor }
        };
        Self { run, groups: timeline::group_windows(run, most as usize).into_iter().map(group).collect() }
    }

    pub fn section(&self) -> Section {
        let single = |title, caption, unit, worst, gauge: Read| {
            self.chart(title, caption, unit, &[self.series("", worst, gauge)])
        };
        let highest = |name, gauge: Read| self.series(name, Worst::Highest, gauge);
        let (flow, slo) = (self.run.last_reading().flow, percentiles::overall_slo(&self.run.scenario));
        let mut load = vec![self.arrivals(), highest("completed", completed)];
        load.extend((flow.failed > 0).then(|| highest("failed", |own| Some(own.row.failed_per_s * own.rate_factor))));
        load.extend(self.busiest_minutes());
        let queue = [highest("running", |own| Some(own.row.running)), highest("waiting", |own| Some(own.row.waiting))];

        let mut charts = vec![self.chart("Load", "requests/s", Unit::Number, &load)];
        let metrics = percentiles::metrics(&percentiles::USUAL, slo.as_ref());
        charts.extend(metrics.into_iter().map(|metric| self.latency_chart(None, metric, slo.as_ref())));
        charts.extend([
            self.chart("Queue", "requests in the fleet", Unit::Number, &queue),
            single("KV use", "of the serving replicas", Unit::Share, Worst::Highest, |own| Some(own.row.kv_use)),
            single("Cache hits", "of prompt tokens", Unit::Share, Worst::Lowest, |own| own.row.hit_ratio),
            single("Output", "tokens/s", Unit::Number, Worst::Highest, |own| {
                Some(own.row.output_tokens_per_s * own.rate_factor)
            }),
            single("Replicas", "that are up", Unit::Number, Worst::Lowest, |own| Some(own.row.replicas_up)),
        ]);
        let absent: Read = |own| Some(own.row.replicas_billed - own.row.replicas_up);
        if self.groups.iter().any(|own| absent(own) > Some(0.0)) {
            charts.push(single(
                "Replicas",
                "paid for, but down, starting or draining",
                Unit::Number,
                Worst::Highest,
                absent,
            ));
        }
        if flow.preemptions > 0 {
            let preemptions: Read = |own| Some(own.row.preemptions as f64);
            charts.push(single("Preemptions", "in each window", Unit::Number, Worst::Highest, preemptions));
        }
        Section::new("Over time", self.introduction(), vec![Block::Charts(charts)])
    }

    /// The statistics that the SLO bounds, with their limits, and the median.
    pub fn latency_chart(&self, workload: Option<usize>, metric: Metric, slo: Option<&Slo>) -> Chart {
        let mut statistics = bounded(metric, slo);
        if !statistics.contains(&Statistic::Percentile(50.0)) {
            statistics.push(Statistic::Percentile(50.0));
        }
        let series = statistics.into_iter().map(|statistic| self.latencies(workload, metric, statistic));
        let series: Vec<_> = series.collect();
        let limits = limits(metric, slo);
        let y = ChartAxis::from_zero(Unit::Millis, Series::values(&series).chain(limits.iter().map(|limit| limit.y)));
        let mut chart = self.chart_with(text::metric_label(metric), "", (Unit::Millis, y), &series);
        chart.limits = limits;
        chart
    }

    fn introduction(&self) -> String {
        let (scenario, width) = (&self.run.scenario, self.run.windows.grid.width * self.groups[0].windows.len() as u64);
        let mut words = format!("Windows are {width} wide, and a latency counts in the window in which it ends.");
        if let each @ 2.. = self.groups.len().div_ceil(MOST_POINTS) {
            words += &format!(" Each point shows the worst of {each} windows.");
        }
        if scenario.spec.warmup.0 > 0 {
            words += " The warm-up is shaded, and the latencies leave out its requests.";
        }
        let events = events(self.run).into_iter().map(|(at, what)| format!("{what} at {}", text::clock(at)));
        let events = page::abridged(events.collect(), |more| format!("and {more} more"));
        if !events.is_empty() {
            words += &format!(" Vertical lines are events: {}.", events.join(", "));
        }
        words
    }

    /// The line ends with the last arrival, so that the final drain does not look like a drop in load.
    fn arrivals(&self) -> Series {
        let last = self.run.tallies.iter().map(|tally| tally.last_arrival).max().unwrap_or_default();
        let mean = self.run.last_reading().flow.arrived as f64 / last.seconds();
        self.series("arrived", Worst::Highest, |own| {
            let (rate, lasted) = (own.row.arrived_per_s * own.rate_factor, (own.time.end - own.time.start).seconds());
            match (last.seconds() - own.time.start.seconds()) / lasted {
                covered if covered >= 0.5 => Some(rate / covered.min(1.0)),
                _ => (own.windows.start == 0 || rate > mean).then_some(rate),
            }
        })
    }

    /// None unless windows are whole minutes, and some minute is far busier than the rest of its window.
    fn busiest_minutes(&self) -> Option<Series> {
        let busiest = |own: &WindowGroup| {
            let readings = &self.run.readings[own.windows.start + 1..=own.windows.end];
            readings.iter().map(|reading| reading.busiest_minute).max().map(|most| most as f64 / MINUTE)
        };
        let stands_out = |own: &WindowGroup| busiest(own) > Some(1.5 * own.row.arrived_per_s * own.rate_factor + 1.0);
        let width = self.run.windows.grid.width.seconds();
        (width % MINUTE == 0.0 && self.groups.iter().rev().skip(1).any(stands_out))
            .then(|| self.series("busiest minute", Worst::Highest, busiest))
    }

    fn latencies(&self, workload: Option<usize>, metric: Metric, statistic: Statistic) -> Series {
        let bands = self.run.windows.bands(workload);
        self.series(&statistic.name(), Worst::Highest, |own| {
            let latency = self.run.windows.during(metric, &bands, &own.windows);
            (latency.count() > 0).then(|| statistic_of(&latency, statistic))
        })
    }

    /// A point lies at the start of its window, as in timeline.csv.
    fn series(&self, name: &str, worst: Worst, value: impl Fn(&WindowGroup) -> Option<f64>) -> Series {
        let sign = if matches!(worst, Worst::Highest) { 1.0 } else { -1.0 };
        let point = |several: &[WindowGroup]| {
            let points = several.iter().rev().filter_map(|own| Some((own.time.start.millis(), value(own)?)));
            let worst = points.max_by(|a, b| (sign * a.1).total_cmp(&(sign * b.1)));
            worst.map_or((several[0].time.start.millis(), None), |(at, value)| (at, Some(value)))
        };
        let points = self.groups.chunks(self.groups.len().div_ceil(MOST_POINTS)).map(point);
        Series { name: name.into(), points: points.collect() }
    }

    fn chart(&self, title: &str, caption: &str, unit: Unit, series: &[Series]) -> Chart {
        self.chart_with(title, caption, (unit, linear(unit, series)), series)
    }

    fn chart_with(&self, title: &str, caption: &str, (unit, y): (Unit, ChartAxis), series: &[Series]) -> Chart {
        let names: Vec<_> = series.iter().map(|series| series.name.as_str()).collect();
        let mut chart = Chart::new(title, caption, ChartAxis::time(end(self.run)), y, series);
        chart.marks = TimeMarks::of(self.run);
        chart.with_values(unit, series, &names)
    }
}

fn completed(own: &WindowGroup) -> Option<f64> {
    Some(own.row.completed_per_s * own.rate_factor)
}

/// The first few statistics that the SLO bounds, or else p99.
fn bounded(metric: Metric, slo: Option<&Slo>) -> Vec<Statistic> {
    let statistics: Vec<_> = percentiles::bounds(slo, metric).map(|bound| bound.statistic).take(3).collect();
    if statistics.is_empty() { vec![Statistic::Percentile(99.0)] } else { statistics }
}

fn limits(metric: Metric, slo: Option<&Slo>) -> Vec<Limit> {
    percentiles::bounds(slo, metric)
        .take(3)
        .map(|bound: &Bound| Limit::on(&bound.name(), bound.limit.millis(), None))
        .collect()
}

/// Several runs on the same charts, a line each.
pub fn overlaid(runs: &[&Run], names: &[&str]) -> Vec<Chart> {
    let all: Vec<_> = runs.iter().map(|run| Timelines::of(run)).collect();
    let longest = runs.iter().max_by_key(|run| run.last_reading().at).expect("there is a run");
    let marks = |run: &Run| (run.scenario.spec.warmup, events(run));
    let chart = |title: &str, caption, unit, limits: Vec<Limit>, line: &dyn Fn(&Timelines) -> Series| {
        let series: Vec<_> = all.iter().map(|timelines| Series { name: String::new(), ..line(timelines) }).collect();
        // One overloaded run would flatten all the others on a linear scale.
        let y = match unit {
            Unit::Millis => ChartAxis::logarithmic(unit, Series::values(&series).chain(limits.iter().map(|own| own.y))),
            _ => linear(unit, &series),
        };
        let mut chart = Chart::new(title, caption, ChartAxis::time(end(longest)), y, &series);
        if runs.iter().all(|run| marks(run) == marks(runs[0])) {
            chart.marks = TimeMarks::of(longest);
        }
        chart.limits = limits;
        chart.with_values(unit, &series, names)
    };
    let gauge = |title, caption, unit, worst, gauge: Read| {
        chart(title, caption, unit, Vec::new(), &|timelines| timelines.series("", worst, gauge))
    };
    let slo = percentiles::overall_slo(&runs[0].scenario);
    let latency = |metric| {
        let statistic = bounded(metric, slo.as_ref())[0];
        let title = format!("{} {}", text::metric_label(metric), statistic.name());
        let limit = limits(metric, slo.as_ref()).into_iter().take(1).collect();
        chart(&title, "", Unit::Millis, limit, &|timelines| timelines.latencies(None, metric, statistic))
    };
    let mut charts = vec![gauge("Completed", "requests/s", Unit::Number, Worst::Highest, completed)];
    charts.extend(percentiles::metrics(&[Metric::Ttft, Metric::Itl], slo.as_ref()).into_iter().map(latency));
    charts.extend([
        gauge("Queue", "requests waiting", Unit::Number, Worst::Highest, |own| Some(own.row.waiting)),
        gauge("KV use", "of the serving replicas", Unit::Share, Worst::Highest, |own| Some(own.row.kv_use)),
        gauge("Cache hits", "of prompt tokens", Unit::Share, Worst::Lowest, |own| own.row.hit_ratio),
    ]);
    if runs.iter().any(|run| !run.scaling.is_empty() || !events(run).is_empty()) {
        charts.push(gauge("Replicas", "that are up", Unit::Number, Worst::Lowest, |own| Some(own.row.replicas_up)));
    }
    charts
}

/// A share is always shown against the whole.
fn linear(unit: Unit, series: &[Series]) -> ChartAxis {
    ChartAxis::from_zero(unit, Series::values(series).chain((unit == Unit::Share).then_some(1.0)))
}
