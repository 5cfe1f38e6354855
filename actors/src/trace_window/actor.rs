//! What requests tell the trace window, and what it keeps.

use servesim_sim::{Ask, SimTime, Span};

use super::backlog::Backlog;
use super::served::Served;
use super::slowest::Slowest;
use super::tally::{Bounds, Tally, Timeouts};
use super::timeline::{Flow, Reading, Timeline};
use crate::protocol::{Bands, FirstToken, FleetGauges, Gauges, Outcome, RequestRecord, RequestView, TraceMailbox};
use crate::window_device::Layout;

pub struct Arrived<'a>(pub &'a RequestView, pub SimTime);

/// A request has just got its first token.
pub struct Answered<'a> {
    pub first: &'a FirstToken,
    pub ttft: Span,
    pub measured: bool,
}

pub struct Departed<'a>(pub &'a RequestRecord);

pub struct TraceWindow {
    bands: Bands,
    /// `tallies` and `served` have one entry for each workload.
    tallies: Vec<Tally>,
    served: Vec<Served>,
    /// `timeouts` and `bounds` have one entry for each band. Goodput is judged by the bounds.
    timeouts: Vec<Timeouts>,
    bounds: Vec<Bounds>,
    flow: Flow,
    timeline: Timeline,
    slowest_to_first_token: Slowest,
    slowest_to_finish: Slowest,
    backlog: Backlog,
}

/// All that the trace window has measured by the end of a run.
pub struct Measurements {
    pub tallies: Vec<Tally>,
    /// One at the start of each window, and one at the end.
    pub readings: Vec<Reading>,
    pub slowest_to_first_token: Slowest,
    pub slowest_to_finish: Slowest,
}

impl TraceWindow {
    pub fn new(layout: Layout, bands: Bands, bounds: Vec<Bounds>) -> Self {
        let workloads = bands.by_workload().len();
        Self {
            tallies: vec![Tally::default(); workloads],
            served: vec![Served::default(); workloads],
            timeouts: vec![Timeouts::default(); bands.count()],
            bands,
            bounds,
            flow: Flow::default(),
            timeline: Timeline::new(layout),
            slowest_to_first_token: Slowest::default(),
            slowest_to_finish: Slowest::default(),
            backlog: Backlog::default(),
        }
    }

    #[inline]
    pub fn bands(&self) -> &Bands {
        &self.bands
    }

    /// The current totals, together with the fleet's gauges.
    pub fn reading(&self, at: SimTime, fleet: FleetGauges, replicas: Vec<Gauges>) -> Reading {
        Reading { at, flow: self.flow, timeouts: self.timeouts.clone(), busiest_minute: 0, fleet, replicas }
    }

    /// The flow of the whole run, including the warm-up.
    #[inline]
    pub fn flow(&self) -> Flow {
        self.flow
    }

    #[inline]
    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// What each workload has been served.
    pub fn served(&self, mailbox: &TraceMailbox) -> Vec<Served> {
        let tokens = self.bands.by_workload().iter().map(|own| mailbox.output_tokens[own.clone()].iter().sum());
        self.served.iter().zip(tokens).map(|(served, output_tokens)| Served { output_tokens, ..*served }).collect()
    }

    /// A window's edge that must be read before the clock moves to `time`.
    #[inline]
    pub fn edge_by(&mut self, time: SimTime) -> Option<SimTime> {
        self.timeline.edge_by(time)
    }

    pub fn record(&mut self, reading: Reading) {
        self.timeline.record(reading);
    }

    pub fn finish(self, last: Reading) -> Measurements {
        let Self { tallies, timeline, slowest_to_first_token, slowest_to_finish, .. } = self;
        Measurements { tallies, readings: timeline.finish(last), slowest_to_first_token, slowest_to_finish }
    }
}

impl Ask<Arrived<'_>> for TraceWindow {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Arrived(view, at): Arrived) {
        self.timeline.arrive(at);
        self.flow.arrived += 1;
        self.backlog.arrive(view);
    }
}

impl Ask<Answered<'_>> for TraceWindow {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Answered { first, ttft, measured }: Answered) {
        self.backlog.answer(first);
        self.served[usize::from(first.view.workload)].input_tokens += u64::from(first.view.prompt_tokens);
        if measured {
            self.slowest_to_first_token.add(ttft, &first.stages, first.view.prompt_tokens, first.cached);
        }
    }
}

impl Ask<Departed<'_>> for TraceWindow {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Departed(record): Departed) {
        let (workload, band) = (usize::from(record.view.workload), usize::from(self.bands.of(&record.view)));
        let completed = record.outcome == Outcome::Completed;
        let good = completed && self.bounds[band].are_met_by(record);
        self.flow.add(record);
        self.backlog.depart(record);
        self.tallies[workload].add(record, good);
        self.timeouts[band].add(record);
        self.served[workload].completed += u64::from(completed);
        self.served[workload].good += u64::from(good);
        if record.measured && completed {
            self.slowest_to_finish.add(record.e2e(), &record.stages, record.view.prompt_tokens, record.cached);
        }
    }
}
