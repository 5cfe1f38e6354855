//! Overload under a trace or a rate schedule: a backlog that grows steadily for a long time, unlike that of a burst.

use servesim_sim::Span;

use super::Overload;
use super::series::{Level, Period};

/// Growth for this long is no burst, whatever follows it.
const LONG: Span = Span::from_millis(15 * 60_000);
/// Each quarter must bring this share of the whole rise.
const STEADY_SHARE: f64 = 0.05;
/// Half of the smallest overload that must be detected.
const LEAST_GROWTH: f64 = 0.0075;
/// Fewer conversations say nothing about a trend.
const FEWEST_STARTS: f64 = 16.0;

/// Examines the whole period, its second half, and every long part of it. Parts shorter than `shortest` are ignored.
pub fn overload(whole: Period, shortest: Span) -> Option<Overload> {
    let (start, length) = (whole.0.first()?.at, whole.last().at - whole.first().at);
    let mut periods = vec![(start, length), (start + Span(length.0 / 2), Span(length.0 - length.0 / 2))];
    let mut width = LONG.max(Span(length.0 / 32));
    while width < length {
        let offsets = (0..=(length - width).0).step_by((width.0 / 4) as usize);
        periods.extend(offsets.map(|offset| (start + Span(offset), width)));
        width = width * 2;
    }
    periods.into_iter().filter(|(_, width)| *width >= shortest.max(Span(4))).find_map(|(from, width)| {
        let edge = |quarter: u64| from + Span((u128::from(width.0) * u128::from(quarter) / 4) as u64);
        let quarters: Option<Vec<_>> = (0..4).map(|quarter| whole.between(edge(quarter), edge(quarter + 1))).collect();
        let (period, quarters) = (whole.between(from, edge(4))?, quarters?);
        let growth = Level::BACKLOG.into_iter().find_map(|level| steady_growth(period, &quarters, level))?;
        Some(Overload { from, to: edge(4), growth, lasts: false, is_shed: false })
    })
}

fn steady_growth(period: Period, quarters: &[Period], level: Level) -> Option<f64> {
    let means: Vec<_> = quarters.iter().map(|quarter| quarter.mean(level) * period.unit(level)).collect();
    // From the middle of the first quarter to the middle of the last.
    let (rise, starts) = (means[3] - means[0], period.starts() - (quarters[0].starts() + quarters[3].starts()) / 2.0);
    let is_steady = means.windows(2).all(|pair| pair[1] - pair[0] > STEADY_SHARE * rise.max(0.0));
    // Even a queue at exactly full load wanders by only about the square root of the requests that pass through it.
    let beyond_chance = (level == Level::Requests && rise > 2.0 * period.starts().sqrt())
        || period.trend(level).is_some_and(|trend| trend.growth > 5.0 * trend.error);
    let is_large = rise > (LEAST_GROWTH * starts).max(2.0 * quarters[3].own_backlog());
    (period.starts() >= FEWEST_STARTS && is_steady && beyond_chance && is_large).then_some(rise / starts)
}
