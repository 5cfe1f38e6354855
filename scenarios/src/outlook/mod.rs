//! Whether a fleet keeps up with its traffic, however short the run. docs/metrics.md has the method.
//!
//! A *lasting* load is one that would continue after the scenario's end, such as a constant rate. A `monitor` follows
//! the backlog in every run. If a run with a lasting load is too short for a verdict, a `probe` continues the same load
//! until the monitor has one.

mod monitor;
mod probe;
mod series;
mod steady;
mod varying;

pub(crate) use monitor::{Monitor, Start};
pub(crate) use probe::complete;
use servesim_sim::SimTime;
pub(crate) use steady::FleetState;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    /// An overload that was found while a trace or a rate schedule was running.
    pub(crate) varying: Option<Overload>,
    /// The verdict on the lasting load. None if there is no such load, or no verdict yet.
    pub(crate) lasting: Option<Lasting>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Lasting {
    KeepsUp(Settling),
    Overloaded(Overload),
}

/// A backlog that keeps growing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overload {
    /// The period in which the growth was seen. For a lasting load, it may lie after the run's end.
    pub from: SimTime,
    pub to: SimTime,
    /// The backlog's growth, in requests per conversation that starts.
    pub growth: f64,
    pub lasts: bool,
    /// Whether timeouts or a queue cap hide it, by dropping the requests that would wait.
    pub is_shed: bool,
}

/// How a lasting load that the fleet keeps up with reaches its steady state.
#[derive(Clone, Debug, PartialEq)]
pub struct Settling {
    /// When all events, schedules and temporary workloads have ended.
    pub last_change: SimTime,
    /// When conversations, batches and the fleet's size have stopped growing or shrinking.
    pub steady_from: SimTime,
    /// When there was enough evidence for the steady state.
    pub shown_by: SimTime,
    /// The requests that each workload had started by `shown_by`.
    pub requests: Vec<u64>,
    /// The cost of simulating until `shown_by`, in units of one request.
    pub effort: u64,
    /// Whether every replica had blocks and `max_num_seqs` slots to spare.
    pub has_room: bool,
    /// Whether every autoscaler had reached its final size.
    pub is_sized: bool,
    /// False if the probe reached its limit with the load still building up.
    pub is_steady: bool,
    /// The shares of requests that timed out, and that admission turned away.
    pub(crate) aborted: f64,
    pub(crate) not_admitted: f64,
}

/// What a caller needs to know about a lasting load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    KeepsUp,
    /// Whether the fleet keeps up, and also when it reaches its steady state, autoscalers included.
    Settles,
}

impl Outlook {
    pub fn overload(&self) -> Option<&Overload> {
        match &self.lasting {
            Some(Lasting::Overloaded(overload)) => Some(overload),
            _ => self.varying.as_ref(),
        }
    }

    pub fn settling(&self) -> Option<&Settling> {
        match &self.lasting {
            Some(Lasting::KeepsUp(settling)) => Some(settling),
            _ => None,
        }
    }

    pub(crate) fn answers(&self, question: Question) -> bool {
        self.overload().is_some()
            || self.settling().is_some_and(|settling| settling.is_sized || question == Question::KeepsUp)
    }
}
