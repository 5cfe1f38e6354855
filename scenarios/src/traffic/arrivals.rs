//! Arrival times at a rate that may change.
//!
//! Gaps are drawn with mean 1, in units of expected arrivals, and the schedule turns those into time. So any spacing
//! follows any schedule exactly, with no thinning.

use std::f64::consts::TAU;

use servesim_sim::{SimTime, Span, Stream};

use crate::spec::{Bursty, RatePoint, ScalarOr, Schedule, Spacing, WorkloadSpec};

/// The straight pieces that approximate one period of the daily cosine: within 0.03% of its range.
const DAILY_PIECES: u32 = 96;

/// A rate that moves in a straight line.
#[derive(Clone, Copy)]
struct Piece {
    seconds: f64,
    from: f64,
    to: f64,
}

impl Piece {
    fn arrivals(&self) -> f64 {
        if self.from + self.to == 0.0 { 0.0 } else { self.seconds * (self.from + self.to) / 2.0 }
    }

    /// The seconds into the piece by which `arrivals` are expected.
    fn time_of(&self, arrivals: f64) -> f64 {
        if self.from == self.to || arrivals == 0.0 {
            return arrivals / self.from.max(f64::MIN_POSITIVE);
        }
        let slope = (self.to - self.from) / self.seconds;
        2.0 * arrivals / (self.from + (self.from * self.from + 2.0 * slope * arrivals).max(0.0).sqrt())
    }
}

pub struct Process {
    stream: Stream,
    spacing: ScalarOr<Spacing, Bursty>,
    /// The pieces repeat, unless the last is endless.
    pieces: Vec<Piece>,
    /// The current piece, when it began, and the expected arrivals from then to the latest arrival.
    piece: usize,
    piece_start: f64,
    arrivals: f64,
    last: Span,
}

impl Process {
    pub fn new(rate: &ScalarOr<f64, Schedule>, spacing: Option<&ScalarOr<Spacing, Bursty>>, stream: Stream) -> Self {
        let spacing = spacing.cloned().unwrap_or_default();
        // Evenly spaced arrivals start at once.
        let arrivals = if spacing == ScalarOr::Scalar(Spacing::Constant) { -1.0 } else { 0.0 };
        Self { stream, spacing, pieces: pieces(rate), piece: 0, piece_start: 0.0, arrivals, last: Span::ZERO }
    }

    /// None after `duration`, or once the rate has fallen to zero for good.
    pub fn next(&mut self, duration: Option<Span>) -> Option<Span> {
        self.arrivals += match self.spacing {
            ScalarOr::Scalar(Spacing::Poisson) => self.stream.exponential(),
            ScalarOr::Scalar(Spacing::Constant) => 1.0,
            ScalarOr::Mapping(Bursty::Gamma { cv }) => self.stream.gamma(1.0 / (cv * cv)) * cv * cv,
        };
        while let piece = self.pieces[self.piece]
            && self.arrivals >= piece.arrivals()
            && self.piece_start <= SimTime::HORIZON.seconds()
        {
            if piece.seconds.is_infinite() {
                return None;
            }
            self.arrivals -= piece.arrivals();
            self.piece_start += piece.seconds;
            self.piece = (self.piece + 1) % self.pieces.len();
            if self.piece == 0 {
                self.skip_whole_periods();
            }
        }
        let time = Span::from_seconds(self.piece_start + self.pieces[self.piece].time_of(self.arrivals));
        self.last = self.last.max(time);
        Some(self.last).filter(|time| duration.is_none_or(|duration| *time < duration))
    }

    fn skip_whole_periods(&mut self) {
        let per_period: f64 = self.pieces.iter().map(Piece::arrivals).sum();
        let periods = (self.arrivals / per_period).floor();
        self.arrivals = (self.arrivals - periods * per_period).max(0.0);
        self.piece_start += periods * self.pieces.iter().map(|piece| piece.seconds).sum::<f64>();
    }
}

/// How many conversations a workload's rate gives on average, in this much of its own time.
pub fn expected_starts(spec: &WorkloadSpec, within: Span) -> f64 {
    let pieces = spec.rate.as_ref().map(pieces).unwrap_or_default();
    let period: f64 = pieces.iter().map(|piece| piece.seconds).sum();
    let (mut left, mut starts) = (within.seconds() % period, 0.0);
    if within.seconds() >= period && period > 0.0 {
        starts = (within.seconds() / period).floor() * pieces.iter().map(Piece::arrivals).sum::<f64>();
    }
    for piece in pieces {
        let seconds = left.min(piece.seconds);
        starts +=
            Piece { seconds, to: piece.from + (piece.to - piece.from) * seconds / piece.seconds, ..piece }.arrivals();
        left -= seconds;
    }
    starts
}

fn pieces(rate: &ScalarOr<f64, Schedule>) -> Vec<Piece> {
    let endless = |rate| Piece { seconds: f64::INFINITY, from: rate, to: rate };
    let between = |points: &[RatePoint], end: usize| {
        let piece = |pair: &[RatePoint]| Piece {
            seconds: (pair[1].at - pair[0].at).seconds(),
            from: pair[0].rate,
            to: pair[end].rate,
        };
        points.windows(2).map(piece).chain(points.last().map(|last| endless(last.rate))).collect()
    };
    match rate {
        ScalarOr::Scalar(rate) => vec![endless(*rate)],
        ScalarOr::Mapping(Schedule::Steps(points)) => between(points, 0),
        ScalarOr::Mapping(Schedule::Ramp(points)) => between(points, 1),
        ScalarOr::Mapping(Schedule::Csv(_)) => unreachable!("a resolved workload has the file's rates as steps"),
        ScalarOr::Mapping(Schedule::Daily { min, max, peak_at, period }) => {
            let period = period.map_or(86_400.0, Span::seconds);
            let peak = peak_at.map_or(0.5, |peak| peak.seconds() / period);
            let at = |edge: u32| {
                min + (max - min) * (1.0 + libm::cos(TAU * (f64::from(edge) / f64::from(DAILY_PIECES) - peak))) / 2.0
            };
            (0..DAILY_PIECES)
                .map(|n| Piece { seconds: period / f64::from(DAILY_PIECES), from: at(n), to: at(n + 1) })
                .collect()
        }
    }
}
