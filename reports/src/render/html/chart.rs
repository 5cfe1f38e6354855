//! Lines and dots between two axes.
//!
//! Places are percentages of the plot, and only the lines are stretched to it, so text keeps its size at any width.

use askama::Template;

use super::axis::{self, ChartAxis, Unit};
use super::page;
use super::time_marks::TimeMarks;
use crate::text;

/// The most lines that the styles can tell apart.
pub const MOST_LINES: usize = 8;
/// The side of the square in which lines are drawn.
pub const RESOLUTION: f64 = 1000.0;
/// A timeline is cut into this many vertical strips, each with a tooltip of its values.
const MOST_STRIPS: u32 = 25;
/// As shares of a plot: half a label's height, and a dot's radius across.
const HALF_LINE: f64 = 0.04;
const RADIUS: f64 = 0.02;

#[derive(Template)]
#[template(path = "chart.html", whitespace = "minimize")]
pub struct Chart {
    title: String,
    caption: String,
    pub x: ChartAxis,
    pub y: ChartAxis,
    paths: Vec<String>,
    legend: Legend,
    pub dots: Vec<Dot>,
    pub limits: Vec<Limit>,
    pub marks: TimeMarks,
    /// The highest point of a timeline, and what the caption says of it.
    peak: Option<(f64, f64, String)>,
    /// Each one's place from the left in percent, and its tooltip.
    strips: Vec<(u32, String)>,
}

/// Values of y against x, with a gap where there is none.
pub struct Series {
    /// Empty where the chart needs no legend of its own.
    pub name: String,
    pub points: Vec<(f64, Option<f64>)>,
}

pub struct Dot {
    pub x: f64,
    pub y: f64,
    pub class: &'static str,
    /// Written beside it, unless empty.
    pub label: String,
    pub tooltip: String,
}

/// A level that should not be passed: everywhere, or up to one value of x.
#[derive(Clone)]
pub struct Limit {
    pub label: String,
    pub y: f64,
    pub until: Option<f64>,
    /// Whether the curve rises above the limit. The label then goes to the lower right, and not to the upper left.
    pub is_passed: bool,
}

#[derive(Template)]
#[template(path = "legend.html", whitespace = "minimize")]
pub struct Legend {
    /// In the order of the styles.
    pub lines: Vec<String>,
    /// Each kind's class and meaning.
    pub dots: Vec<(&'static str, &'static str)>,
}

impl Legend {
    pub fn of_lines<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self { lines: names.into_iter().filter(|name| !name.is_empty()).map(page::name).collect(), dots: Vec::new() }
    }
}

impl Limit {
    pub fn on(name: &str, millis: f64, until: Option<f64>) -> Self {
        Self { label: format!("{name} ≤ {}", text::duration(millis)), y: millis, until, is_passed: false }
    }
}

impl Series {
    pub fn values(all: &[Self]) -> impl Iterator<Item = f64> {
        all.iter().flat_map(|series| &series.points).filter_map(|(_, y)| *y)
    }
}

impl Chart {
    pub fn new(title: &str, caption: &str, x: ChartAxis, y: ChartAxis, series: &[Series]) -> Self {
        let paths = series.iter().map(|series| path(&series.points, &x, &y)).collect();
        let legend = Legend::of_lines(series.iter().map(|series| series.name.as_str()));
        Self {
            title: title.into(),
            caption: caption.into(),
            x,
            y,
            paths,
            legend,
            dots: Vec::new(),
            limits: Vec::new(),
            marks: TimeMarks::default(),
            peak: None,
            strips: Vec::new(),
        }
    }

    /// Adds a timeline's peak to its caption, and to each strip a tooltip with each line's highest value there.
    pub fn with_values(mut self, unit: Unit, series: &[Series], names: &[&str]) -> Self {
        let describe = |line: usize, (at, value): (f64, f64)| {
            let name =
                if series.len() > 1 { format!(" ({})", page::shortened(names[line], 24)) } else { String::new() };
            format!("{} at {}{name}", unit.show(value), text::clock(at))
        };
        let highest = |line: usize, within: &dyn Fn(f64) -> bool| {
            let points = series[line].points.iter().rev().filter_map(|(at, value)| Some((*at, (*value)?)));
            Some((line, points.filter(|(at, _)| within(*at)).max_by(|a, b| a.1.total_cmp(&b.1))?))
        };
        let peaks = (0..series.len()).rev().filter_map(|line| highest(line, &|_| true));
        self.peak =
            peaks.max_by(|a, b| a.1.1.total_cmp(&b.1.1)).map(|(line, point)| (point.0, point.1, describe(line, point)));
        let strip = |number: u32| {
            let within = |at| ((self.x.place(at) * f64::from(MOST_STRIPS)) as u32).min(MOST_STRIPS - 1) == number;
            let lines = (0..series.len()).filter_map(|line| highest(line, &within));
            let lines: Vec<_> = lines.map(|(line, point)| describe(line, point)).collect();
            (!lines.is_empty()).then(|| (number * 100 / MOST_STRIPS, lines.join("\n")))
        };
        self.strips = (0..MOST_STRIPS).filter_map(strip).collect();
        self
    }

    /// Whether a dot's label goes to its left, and how many half lines above it. It takes the first place that is
    /// within the plot and covers no dot, if there is one. The left of a frontier is empty, so that comes first.
    fn label_place(&self, dot: &Dot) -> Option<(bool, i32)> {
        let place = |dot: &Dot| (self.x.place(dot.x), self.y.place(dot.y));
        let ((x, y), width) = (place(dot), (dot.label.chars().count() + 1) as f64 / axis::CHARACTERS_ACROSS as f64);
        let is_clear = |&(is_left, rise): &(bool, i32)| {
            let across =
                if is_left { x - RADIUS - width..x - RADIUS / 2.0 } else { x + RADIUS / 2.0..x + RADIUS + width };
            let middle = y + f64::from(rise) * HALF_LINE;
            let covers = |(x, y): (f64, f64)| across.contains(&x) && (y - middle).abs() < HALF_LINE + RADIUS / 2.0;
            across.start > -0.1 && across.end < 1.1 && !self.dots.iter().map(place).any(covers)
        };
        [(true, 0), (false, 1), (false, -1), (true, 1), (true, -1), (false, 2), (false, -2)]
            .into_iter()
            .find(is_clear)
            .filter(|_| !dot.label.is_empty())
    }

    pub fn is_blank(&self) -> bool {
        self.dots.is_empty() && self.paths.iter().all(String::is_empty)
    }
}

/// Each piece starts with a stroke of no length, so that a point between two gaps shows as a dot.
fn path(points: &[(f64, Option<f64>)], x: &ChartAxis, y: &ChartAxis) -> String {
    let scaled = |place: f64| (place * RESOLUTION).round() as i32;
    let mut path = String::new();
    for piece in points.split(|(_, value)| value.is_none()) {
        let mut corners: Vec<_> = piece
            .iter()
            .filter_map(|(at, value)| Some((scaled(x.place(*at)), scaled(1.0 - y.place((*value)?)))))
            .collect();
        corners.dedup();
        path.extend(corners.first().map(|(left, top)| format!("M{left} {top}l0 0")));
        path.extend(corners.windows(2).map(|pair| format!(" {} {}", pair[1].0 - pair[0].0, pair[1].1 - pair[0].1)));
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_breaks_where_there_is_no_value() {
        let axis = ChartAxis::from_zero(Unit::Number, [10.0]);
        let points = [(0.0, Some(0.0)), (2.0, Some(5.0)), (4.0, None), (10.0, Some(10.0))];
        assert_eq!(path(&points, &axis, &axis), "M0 1000l0 0 200 -500M1000 0l0 0");
    }
}
