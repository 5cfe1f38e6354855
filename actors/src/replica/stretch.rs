//! A stretch: steps in which only cohorts decode, simulated late and all at once.
//!
//! Until a member nears its end or the blocks run out, the engine loop would only deliver a batch and plan another like
//! it. These are *quiet* passes. The loop sets one alarm for after them all, and catches up on the past ones whenever
//! it gets an alarm, a message or a question. Each step is still timed separately.

use servesim_sim::{Ask, SimTime};

use super::in_flight::InFlight;
use super::rank::Rank;
use crate::engine::Engine;
use crate::protocol::Context;
use crate::readback::{DeviceReadback, Repeated};

/// The most passes in a stretch. An arrival wastes the rest of a forecast, and an alarm costs about as much as
/// forecasting this many steps.
const LONGEST: usize = 64;
/// The most steps in flight. A pipeline, which has more, has no stretches.
const MOST_IN_FLIGHT: usize = 2;

pub struct Stretch {
    /// The end times of the steps that were in flight at the start, and then of the steps that the stretch launches.
    ends: [SimTime; MOST_IN_FLIGHT + LONGEST],
    /// The number of passes in the stretch, and how many of them have been made.
    passes: usize,
    taken: usize,
}

impl Default for Stretch {
    fn default() -> Self {
        Self { ends: [SimTime::ZERO; _], passes: 0, taken: 0 }
    }
}

impl Stretch {
    /// After a pass, forecasts the quiet passes that follow. Returns the end of the first step that no quiet pass
    /// follows.
    #[inline(always)]
    pub fn start(
        &mut self,
        engine: &Engine,
        ranks: &[Rank],
        in_flight: &InFlight,
        device: &DeviceReadback,
    ) -> Option<SimTime> {
        let (depth, mut passes) = (in_flight.len(), LONGEST);
        for rank in ranks {
            passes = match rank.had_batches(depth)? {
                true => Some(rank.scheduler.quiet_passes(&rank.pool, passes as u32) as usize).filter(|own| *own > 0),
                false => rank.scheduler.is_empty().then_some(passes),
            }?;
        }
        let mut busy = ranks.iter().filter(|rank| rank.shape.is_some()).map(|rank| rank.scheduler.cohort());
        let first = busy.next().filter(|_| in_flight.is_full() && !device.link_is_contended())?;
        for age in 0..depth {
            self.ends[age] = in_flight.get(age).expect("a rank has a batch in it");
        }
        let (mut end, ends) = (self.ends[depth - 1], &mut self.ends[depth..depth + passes]);
        let mut launch = |own: &mut SimTime, time| {
            end = end + time;
            *own = end;
        };
        if ranks.len() == 1 {
            first.forecast(engine, ends, launch);
        } else {
            let is_idle = |rank: &Rank| rank.shape.is_none();
            let dummy = ranks.iter().any(is_idle).then(|| engine.rank_time(0, &engine.dummy_batch(), &[]));
            let (mut slowest, shared) = ([dummy.unwrap_or_default(); LONGEST], device.shared_time(0));
            for cohort in busy.chain([first]) {
                cohort.forecast(engine, &mut slowest[..passes], |slowest, time| *slowest = time.max(*slowest));
            }
            ends.iter_mut().zip(slowest).for_each(|(own, time)| launch(own, time + shared));
        }
        (self.passes, self.taken) = (passes, 0);
        Some(self.ends[passes])
    }

    /// Whether the loop is in a stretch.
    #[inline]
    pub fn is_on(&self) -> bool {
        self.passes > 0
    }

    #[inline]
    pub fn end(&mut self) {
        (self.passes, self.taken) = (0, 0);
    }

    #[inline]
    pub fn is_behind(&self, until: SimTime) -> bool {
        self.taken < self.passes && self.ends[self.taken] < until
    }

    /// Makes the quiet passes that come before `until`, and returns how many.
    pub fn catch_up(
        &mut self,
        until: SimTime,
        ranks: &mut [Rank],
        in_flight: &mut InFlight,
        device: &mut DeviceReadback,
        context: &mut Context,
    ) -> usize {
        let left = &self.ends[self.taken..self.passes];
        let past = &left[..left.partition_point(|end| *end < until)];
        ranks.iter_mut().for_each(|rank| rank.repeat(past, context));
        self.taken += past.len();
        (0..in_flight.len()).for_each(|age| *in_flight.get_mut(age) = Some(self.ends[self.taken + age]));
        device.ask(Repeated(self.ends[self.taken + in_flight.len() - 1]));
        past.len()
    }
}
