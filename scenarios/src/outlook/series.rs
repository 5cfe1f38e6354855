//! The levels that were sampled when conversations started, kept as running sums at a few hundred evenly spaced marks.

use servesim_actors::trace_window::Backlog;
use servesim_sim::SimTime;

/// Marks are thinned to half this many intervals when they reach it.
const MOST_INTERVALS: usize = 256;
/// A trend is read from the means of this many slices.
const SLICES: usize = 16;

/// A quantity that is sampled when a conversation starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// The backlog, in the order of [`Work`](servesim_actors::trace_window::Work).
    Requests,
    PromptTokens,
    OutputTokens,
    InFlight,
    Conversations,
}

impl Level {
    pub const BACKLOG: [Self; 3] = [Self::Requests, Self::PromptTokens, Self::OutputTokens];
}

/// Totals since the run began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    pub at: SimTime,
    pub starts: u64,
    /// For each level, the sum of its samples.
    pub found: [f64; 5],
    pub backlog: Backlog,
}

#[derive(Default)]
pub struct Series {
    pub marks: Vec<Mark>,
    /// Marks are two to the power of this many starts apart.
    spacing_log2: u32,
    /// The starts at the next mark.
    next: u64,
}

impl Series {
    #[inline]
    pub fn is_due(&self, starts: u64) -> bool {
        starts >= self.next
    }

    /// Returns whether it is time to try for a verdict: at 192 starts, at 256, and at every doubling of those.
    pub fn push(&mut self, mark: Mark) -> bool {
        self.marks.push(mark);
        let intervals = self.marks.len() - 1;
        if intervals == MOST_INTERVALS {
            self.marks = self.marks.iter().copied().step_by(2).collect();
            self.spacing_log2 += 1;
        }
        self.next = mark.starts + (1 << self.spacing_log2);
        intervals == MOST_INTERVALS || intervals == MOST_INTERVALS / 4 * 3
    }

    pub fn all(&self) -> Period<'_> {
        Period(&self.marks)
    }
}

/// Consecutive marks, at least two.
#[derive(Clone, Copy)]
pub struct Period<'a>(pub &'a [Mark]);

/// How a level changed over a period, in requests.
#[derive(Clone, Copy, Debug)]
pub struct Trend {
    pub rise: f64,
    /// The rise for each conversation that started.
    pub growth: f64,
    /// The standard error of `growth`, if the level wanders freely. One that returns to its mean errs by less.
    pub error: f64,
}

impl<'a> Period<'a> {
    pub fn first(self) -> &'a Mark {
        &self.0[0]
    }

    pub fn last(self) -> &'a Mark {
        &self.0[self.0.len() - 1]
    }

    /// Cuts the period into `parts` with equally many starts, and returns part `number`.
    pub fn part(self, number: usize, parts: usize) -> Self {
        let edge = |number| number * (self.0.len() - 1) / parts;
        Self(&self.0[edge(number)..=edge(number + 1)])
    }

    /// None if it has too few marks.
    pub fn between(self, from: SimTime, to: SimTime) -> Option<Self> {
        let marks =
            &self.0[self.0.partition_point(|mark| mark.at < from)..self.0.partition_point(|mark| mark.at <= to)];
        (marks.len() >= 2).then_some(Self(marks))
    }

    pub fn seconds(self) -> f64 {
        (self.last().at - self.first().at).seconds()
    }

    pub fn starts(self) -> f64 {
        (self.last().starts - self.first().starts) as f64
    }

    /// How much a total grew.
    pub fn gain(self, total: impl Fn(&Backlog) -> u64) -> f64 {
        (total(&self.last().backlog) - total(&self.first().backlog)) as f64
    }

    pub fn requests(self) -> f64 {
        self.gain(|backlog| backlog.offered[0])
    }

    pub fn hit_ratio(self) -> f64 {
        self.gain(|backlog| backlog.cached_tokens) / self.gain(|backlog| backlog.prompt_tokens).max(1.0)
    }

    /// The requests that would be waiting for their first token even without a queue. Slower steps can raise the
    /// backlog by this many without any overload.
    pub fn own_backlog(self) -> f64 {
        let own = (self.last().backlog.own_time - self.first().backlog.own_time) as f64 / 1e9;
        let each = own / self.gain(|backlog| backlog.answered).max(1.0);
        if each == 0.0 { 0.0 } else { each * self.requests() / self.seconds() }
    }

    /// Converts a level's unit to requests: a token counts as one over the mean tokens per request.
    pub fn unit(self, level: Level) -> f64 {
        let offered = self.last().backlog.offered;
        offered.get(level as usize).map_or(1.0, |amount| offered[0] as f64 / (*amount).max(1) as f64)
    }

    /// In the level's own units.
    pub fn mean(self, level: Level) -> f64 {
        (self.last().found[level as usize] - self.first().found[level as usize]) / self.starts()
    }

    /// None if it has too few marks.
    pub fn trend(self, level: Level) -> Option<Trend> {
        if self.0.len() <= SLICES {
            return None;
        }
        let means: [f64; SLICES] = std::array::from_fn(|slice| self.part(slice, SLICES).mean(level) * self.unit(level));
        let (steps, rise) = ((SLICES - 1) as f64, means[SLICES - 1] - means[0]);
        let squares: f64 = means.windows(2).map(|pair| (pair[1] - pair[0] - rise / steps).powi(2)).sum();
        let starts = self.starts() * steps / SLICES as f64;
        Some(Trend { rise, growth: rise / starts, error: (squares / (steps - 1.0) * steps).sqrt() / starts })
    }
}
