//! The rows of the table: where each is found in a summary, and how it reads.

use serde::{Serialize, Serializer};

use super::paired::{Change, Direction, Scale, mean};
use super::seed_result::{SeedResult, series};
use crate::summary::{Cost, LatencyStats, Traffic};
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    TtftP50,
    TtftP99,
    ItlP50,
    ItlP99,
    /// A stream that freezes for seconds makes one gap, which no p99 shows.
    ItlMax,
    E2eP50,
    E2eP99,
    Goodput,
    Dropped,
    Truncated,
    HitRatio,
    Preemptions,
    GpuHours,
    CostPerHour,
    CostPerMillionTokens,
}

/// One figure of one variant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Measurement {
    /// The mean over the seeds.
    pub value: f64,
    /// None for the baseline, and where the baseline has no such figure.
    pub change: Option<Change>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Unit {
    Milliseconds,
    Share,
    Count,
    Other,
}

impl Figure {
    pub const ALL: [Self; 15] = [
        Self::TtftP50,
        Self::TtftP99,
        Self::ItlP50,
        Self::ItlP99,
        Self::ItlMax,
        Self::E2eP50,
        Self::E2eP99,
        Self::Goodput,
        Self::Dropped,
        Self::Truncated,
        Self::HitRatio,
        Self::Preemptions,
        Self::GpuHours,
        Self::CostPerHour,
        Self::CostPerMillionTokens,
    ];

    fn naming(self) -> (&'static str, &'static str, Unit) {
        match self {
            Self::TtftP50 => ("ttft_p50_ms", "TTFT p50", Unit::Milliseconds),
            Self::TtftP99 => ("ttft_p99_ms", "TTFT p99", Unit::Milliseconds),
            Self::ItlP50 => ("itl_p50_ms", "ITL p50", Unit::Milliseconds),
            Self::ItlP99 => ("itl_p99_ms", "ITL p99", Unit::Milliseconds),
            Self::ItlMax => ("itl_max_ms", "ITL max", Unit::Milliseconds),
            Self::E2eP50 => ("e2e_p50_ms", "E2E p50", Unit::Milliseconds),
            Self::E2eP99 => ("e2e_p99_ms", "E2E p99", Unit::Milliseconds),
            Self::Goodput => ("goodput_per_s", "Goodput/s", Unit::Other),
            Self::Dropped => ("dropped_share", "Dropped", Unit::Share),
            Self::Truncated => ("truncated_share", "Cut short", Unit::Share),
            Self::HitRatio => ("hit_ratio", "Cache hits", Unit::Share),
            Self::Preemptions => ("preemptions", "Preemptions", Unit::Count),
            Self::GpuHours => ("gpu_hours", "GPU-hours", Unit::Other),
            Self::CostPerHour => ("cost_per_hour", "Cost/hour", Unit::Other),
            Self::CostPerMillionTokens => ("cost_per_million_tokens", "Cost/M tokens", Unit::Other),
        }
    }

    /// Its name in JSON and CSV.
    pub fn key(self) -> &'static str {
        self.naming().0
    }

    pub fn label(self) -> &'static str {
        self.naming().1
    }

    /// None for a latency that no request had, which the summary gives as zero, and for a cost without a price.
    /// A single workload has no `cost`.
    pub(super) fn read(self, traffic: &Traffic, cost: Option<&Cost>) -> Option<f64> {
        let requests = &traffic.requests;
        let sampled = |stats: LatencyStats| (stats.count > 0).then_some(stats);
        Some(match self {
            Self::TtftP50 => sampled(traffic.ttft_ms)?.p50,
            Self::TtftP99 => sampled(traffic.ttft_ms)?.p99,
            Self::ItlP50 => sampled(traffic.itl_ms)?.p50,
            Self::ItlP99 => sampled(traffic.itl_ms)?.p99,
            Self::ItlMax => sampled(traffic.itl_ms)?.max,
            Self::E2eP50 => sampled(traffic.e2e_ms)?.p50,
            Self::E2eP99 => sampled(traffic.e2e_ms)?.p99,
            Self::Goodput => traffic.throughput.goodput_per_s,
            Self::Dropped => requests.dropped_share(),
            Self::Truncated => requests.truncated_share(),
            Self::HitRatio => traffic.hit_ratio,
            Self::Preemptions => traffic.preemptions as f64,
            Self::GpuHours => cost?.gpu_hours,
            // This is a total divided by a time, and its rounding error must not look like a change.
            Self::CostPerHour => text::rounded(cost?.per_hour?, 12),
            Self::CostPerMillionTokens => cost?.per_million_tokens?,
        })
    }

    pub fn show(self, value: f64) -> String {
        match self.naming().2 {
            Unit::Milliseconds => text::duration(value),
            Unit::Share => text::percent(value),
            Unit::Count if value.fract() == 0.0 => text::count(value as u64),
            Unit::Count | Unit::Other => text::figure(value),
        }
    }

    /// Shares and counts are often zero, and read best as differences.
    pub(super) fn scale(self) -> Scale {
        if matches!(self.naming().2, Unit::Share | Unit::Count) { Scale::Difference } else { Scale::Relative }
    }

    /// `-41%`, `×12.0` or `+8.2 pt`; with several seeds `-44 to -38%` or `noise`; and nothing if there is no change.
    pub fn show_change(self, change: &Change) -> String {
        let (scale, ends) = match (change.reading, change.interval, change.relative) {
            (Direction::Same, ..) => return String::new(),
            (Direction::Noise, ..) => return "noise".into(),
            (_, Some(interval), _) => (interval.scale, [interval.low, interval.high]),
            (_, None, Some(relative)) if self.scale() == Scale::Relative => (Scale::Relative, [relative; 2]),
            (_, None, _) => (Scale::Difference, [change.difference; 2]),
        };
        let ([low, high], unit) = match scale {
            Scale::Relative if ends[1] >= 2.0 => (ends.map(|end| format!("×{:.1}", 1.0 + end)), ""),
            Scale::Relative => (ends.map(hundredths), "%"),
            Scale::Difference if self.naming().2 == Unit::Share => (ends.map(hundredths), " pt"),
            Scale::Difference => (ends.map(|end| format!("{}{}", sign(end), self.show(end.abs()))), ""),
        };
        if low == high { format!("{low}{unit}") } else { format!("{low} to {high}{unit}") }
    }
}

fn sign(change: f64) -> char {
    if change < 0.0 { '-' } else { '+' }
}

/// A change times 100, with a decimal where a whole number would mislead: -99.8% is not all of it.
fn hundredths(change: f64) -> String {
    let decimals = usize::from(change.abs() < 0.0995 || change < -0.99);
    text::with_sign(change * 100.0, decimals)
}

impl Serialize for Figure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.key())
    }
}

impl Measurement {
    /// None if `read` finds no value on some seed.
    pub(super) fn of(
        results: &[SeedResult],
        baseline: Option<&[SeedResult]>,
        scale: Scale,
        read: impl Fn(&SeedResult) -> Option<f64>,
    ) -> Option<Self> {
        let values = |results| series(results, &read);
        let own = values(results)?;
        Some(Self {
            value: mean(&own),
            change: baseline.and_then(values).map(|base| Change::between(&base, &own, scale)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_reads_in_the_unit_that_suits_it() {
        let shown = |figure: Figure, baseline: &[f64], own: &[f64]| {
            figure.show_change(&Change::between(baseline, own, figure.scale()))
        };
        assert_eq!(shown(Figure::TtftP99, &[100.0], &[59.0]), "-41%");
        assert_eq!(shown(Figure::TtftP99, &[1000.0], &[2.0]), "-99.8%");
        assert_eq!(shown(Figure::TtftP99, &[100.0], &[1200.0]), "×12.0");
        assert_eq!(shown(Figure::TtftP99, &[100.0; 3], &[79.0, 80.0, 81.0]), "-22 to -17%");
        assert_eq!(shown(Figure::TtftP99, &[100.0; 3], &[90.0, 105.0, 99.0]), "noise");
        assert_eq!(shown(Figure::GpuHours, &[100.0], &[99.99]), "0.0%");
        assert_eq!(shown(Figure::HitRatio, &[0.1], &[0.182]), "+8.2 pt");
        assert_eq!(shown(Figure::Preemptions, &[9.0], &[2.0]), "-7");
        assert_eq!(shown(Figure::Preemptions, &[7.0], &[7.0]), "");
    }
}
