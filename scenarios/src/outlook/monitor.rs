//! Samples the backlog whenever a conversation starts, and decides whether the run is overloaded.

use servesim_actors::trace_window::Backlog;
use servesim_sim::{SimTime, Span};

use super::series::{Mark, Series};
use super::steady::{EFFORT_FOR_CERTAINTY, FleetState, Judge};
use super::{Outlook, varying};
use crate::Scenario;

/// Next to a lasting load, a trace or a schedule that is shorter than this counts as a burst.
const SHORTEST_BESIDE_LASTING: Span = Span::from_millis(60_000);
/// No verdict of "keeps up" is given before each lasting workload is expected to have started this many conversations.
const FEWEST_STARTS: f64 = 20.0;

/// The state of the system when a conversation starts.
pub struct Start<'a> {
    pub at: SimTime,
    pub backlog: &'a Backlog,
    pub in_flight: usize,
    pub conversations: u64,
}

/// How a workload's load behaves, until its arrivals end.
#[derive(Clone, Copy)]
struct LoadKind {
    varies: bool,
    lasts: bool,
}

pub struct Monitor {
    parts: Vec<LoadKind>,
    /// Among the workloads that are still arriving: how many have a varying rate, and how many are temporary.
    varying_left: usize,
    passing_left: usize,
    /// From when only the lasting load arrives. `NEVER` once any lasting workload has ended.
    steady_from: SimTime,
    shortest_trend: Span,

    at: SimTime,
    starts: u64,
    /// The levels at the first start of this instant. Conversations that start together do not count each other.
    levels: [f64; 5],
    found: [f64; 5],
    varying: Series,
    steady: Series,
    judge: Judge,
    pub outlook: Outlook,
}

impl Monitor {
    /// `written` is the scenario with its workloads' own ends, and `endless` whether the run goes on past them.
    pub fn new(written: &Scenario, endless: bool) -> Self {
        let parts = written
            .workloads
            .iter()
            .map(|own| LoadKind { varies: own.varies() && !(own.lasts && endless), lasts: own.lasts });
        let parts: Vec<_> = parts.collect();
        let last_change = written.last_change(EFFORT_FOR_CERTAINTY as f64);
        let rates = written.workloads.iter().filter(|own| own.lasts).filter_map(|own| own.last_rate());
        let earliest = rates.map(|(rate, _)| last_change + Span::from_seconds(FEWEST_STARTS / rate)).max();
        let reaction = written.autoscalers().iter().map(|own| (own.interval + own.startup) * 2).max();
        let beside_lasting = parts.iter().any(|part| part.lasts).then_some(SHORTEST_BESIDE_LASTING);
        Self {
            varying_left: parts.iter().filter(|part| part.varies).count(),
            passing_left: parts.iter().filter(|part| !part.lasts).count(),
            steady_from: if written.has_lasting_load() { last_change } else { SimTime::NEVER },
            shortest_trend: reaction.max(beside_lasting).unwrap_or_default(),
            at: SimTime::NEVER,
            starts: 0,
            levels: [0.0; 5],
            found: [0.0; 5],
            varying: Series::default(),
            steady: Series::default(),
            judge: Judge::new(earliest.is_some(), earliest.unwrap_or_default()),
            outlook: Outlook::default(),
            parts,
        }
    }

    /// Returns the start of the period to [`look`](Self::look) at, if it is time for that.
    #[inline]
    pub fn count(&mut self, Start { at, backlog, in_flight, conversations }: Start) -> Option<SimTime> {
        if std::mem::replace(&mut self.at, at) != at {
            let [requests, prompts, outputs] = backlog.waiting;
            self.levels = [requests, prompts, outputs, in_flight as u64, conversations].map(|level| level as f64);
        }
        self.starts += 1;
        self.found.iter_mut().zip(self.levels).for_each(|(sum, level)| *sum += level);

        let mark = || Mark { at, starts: self.starts, found: self.found, backlog: *backlog };
        if self.varying_left > 0 && self.varying.is_due(self.starts) {
            self.varying.push(mark());
        }
        let is_steady = self.passing_left == 0 && at >= self.steady_from;
        let is_time = is_steady && self.steady.is_due(self.starts) && self.steady.push(mark());
        is_time.then(|| self.steady.all().part(1, 2).first().at)
    }

    /// A later verdict replaces an earlier one.
    pub fn look(&mut self, fleet: FleetState) {
        self.outlook.lasting = self.judge.look(self.steady.all(), fleet).or(self.outlook.lasting.take());
    }

    /// A workload's last conversation has started.
    pub fn end(&mut self, workload: usize) {
        let LoadKind { varies, lasts } = self.parts[workload];
        if lasts {
            self.steady_from = SimTime::NEVER;
        }
        self.passing_left -= usize::from(!lasts);
        self.varying_left -= usize::from(varies);
        if varies && self.varying_left == 0 {
            self.outlook.varying = varying::overload(self.varying.all(), self.shortest_trend);
        }
    }
}
