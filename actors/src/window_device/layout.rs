//! What a run's grid contains, and how wide its windows are at each length of run.

use servesim_sim::{SimTime, Span};

use crate::protocol::{Metric, TraceEvent};

/// Every band and every replica has one row of the grid for each metric.
pub(super) const METRICS: usize = Metric::ALL.len();

const SECOND: u64 = 1_000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

/// The automatic widths in milliseconds. Each is two to five times the one before, so that windows merge whole and a
/// run keeps at least a fifth of its limit of windows.
#[rustfmt::skip]
const ROUND_WIDTHS: [u64; 17] = [
    10, 50, 100, 500,
    SECOND, 5 * SECOND, 10 * SECOND, 30 * SECOND,
    MINUTE, 5 * MINUTE, 10 * MINUTE, 30 * MINUTE,
    HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, 24 * HOUR,
];

/// The entities of a run, and the window width that it asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// From 1 to 255.
    pub bands: usize,
    /// The replicas that the run expects to have. The grid grows when an event names a later one.
    pub replicas: usize,
    /// Above zero, or `None` to suit the run's length.
    pub window: Option<Span>,
    /// A time that an automatic width must divide, so that an SLO can be judged in windows of that length.
    pub period: Option<Span>,
}

impl Layout {
    /// The most windows of an automatic width.
    pub const AUTOMATIC_WINDOWS: u64 = 200;
    /// The most windows of a requested width.
    pub const WINDOW_LIMIT: u64 = 100_000;
    /// The most cells of a requested width, counting the replicas expected.
    pub const CELL_LIMIT: u64 = 20_000_000;

    /// The width of a run that ends at `time`. It is a multiple of the width at every earlier time.
    pub fn width_at(&self, time: SimTime) -> Span {
        let fits = |width: &Span| time.0 / width.0 < self.most_windows(*width);
        let round = ROUND_WIDTHS.map(Span::from_millis);
        let mut divisors =
            round.into_iter().filter(|width| self.period.is_none_or(|all| all.0.is_multiple_of(width.0)));
        let mut width = self.window.or_else(|| divisors.find(fits)).or(self.period).unwrap_or(round[round.len() - 1]);
        while !fits(&width) {
            width += width;
        }
        width
    }

    /// The most windows of this width. A longer run gets wider windows.
    pub(super) fn most_windows(&self, width: Span) -> u64 {
        match self.window.is_some() || self.period.is_some_and(|period| width >= period) {
            false => Self::AUTOMATIC_WINDOWS,
            true => (Self::CELL_LIMIT / self.rows() as u64).clamp(Self::AUTOMATIC_WINDOWS, Self::WINDOW_LIMIT),
        }
    }

    /// The bands' rows come first, so that a new replica only appends.
    pub(super) fn rows(&self) -> usize {
        (self.bands + self.replicas) * METRICS
    }

    pub(super) fn assert_valid(&self) {
        assert!((1..=usize::from(u8::MAX)).contains(&self.bands), "{self:?} needs 1 to 255 bands");
        assert!(
            self.replicas <= usize::from(TraceEvent::NO_REPLICA),
            "{self:?} has more replicas than events can name"
        );
        assert!(![self.window, self.period].contains(&Some(Span::ZERO)), "{self:?} has windows of no width");
    }
}

/// The row of one metric of an entity. `owner` counts the bands first, and then the replicas.
#[inline]
pub(super) fn row_of(owner: usize, metric: Metric) -> usize {
    owner * METRICS + metric as usize
}
