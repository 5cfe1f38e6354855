//! The time under load: from the end of the warm-up to the start of the last conversation.

use servesim_actors::trace_window::{Served, Tally};
use servesim_actors::world::World;
use servesim_sim::{SimTime, Span};

use crate::Scenario;

/// The time under load is reported only if at least `FEWEST_REQUESTS` end in it, and if traffic has by then been
/// arriving for at least `FEWEST_LIVES` times a request's mean service time.
const FEWEST_REQUESTS: u64 = 10;
const FEWEST_LIVES: u128 = 2;

/// What was served in a period. `billed` is each pool's paid replica time, in replica-nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    pub time: Span,
    pub served: Served,
    pub billed: Vec<u128>,
}

/// Totals since the run began, with all of the instant `at` counted.
#[derive(Clone, Default)]
struct Totals {
    at: SimTime,
    served: Vec<Served>,
    billed: Vec<u128>,
}

pub(super) struct LoadMeter {
    /// When each workload starts.
    starts: Vec<SimTime>,
    /// When the time under load begins. `NEVER` once it has begun.
    pub due: SimTime,
    first: Option<Totals>,
    /// By workload, at the end of its arrivals.
    last: Vec<Option<Totals>>,
}

impl LoadMeter {
    pub fn new(scenario: &Scenario) -> Self {
        let starts: Vec<_> = scenario.workloads.iter().map(|workload| SimTime::ZERO + workload.spec.start).collect();
        let due = starts.iter().copied().min().unwrap_or_default().max(SimTime::ZERO + scenario.spec.warmup);
        Self { due, first: None, last: vec![None; starts.len()], starts }
    }

    /// Call this once the instant `due` is over, and before anything later happens.
    pub fn begin(&mut self, world: &mut World) {
        self.first = Some(Totals::of(world, std::mem::replace(&mut self.due, SimTime::NEVER)));
    }

    /// Call this at the end of an instant in which arrivals have ended.
    pub fn note_ends(&mut self, ended: &mut Vec<usize>, world: &mut World) {
        let totals = Totals::of(world, world.now());
        ended.drain(..).for_each(|workload| self.last[workload] = Some(totals.clone()));
    }

    /// The output of one workload, or of all. None if the time under load is too short to mean anything.
    pub fn output(&self, workload: Option<usize>, tallies: &[Tally]) -> Option<Output> {
        let own = workload.map_or(0..tallies.len(), |position| position..position + 1);
        let (first, start) = (self.first.as_ref()?, *self.starts[own.clone()].iter().min()?);
        let last =
            self.last[own.clone()].iter().flatten().max_by_key(|last| last.at).filter(|last| last.at > first.at)?;
        let served = last.served[own.clone()].iter().sum::<Served>() - first.served[own.clone()].iter().sum();
        let tally: Tally = tallies[own].iter().sum();
        let has_filled = last.at > start
            && u128::from((last.at - start).0) * u128::from(tally.completed) >= FEWEST_LIVES * tally.service_time;
        (has_filled && served.completed >= FEWEST_REQUESTS).then(|| Output {
            time: last.at - first.at.max(start),
            served,
            billed: last.billed.iter().zip(&first.billed).map(|(last, first)| last - first).collect(),
        })
    }
}

impl Totals {
    fn of(world: &mut World, at: SimTime) -> Self {
        Self { at, billed: world.billed(at), served: world.served(at) }
    }
}
