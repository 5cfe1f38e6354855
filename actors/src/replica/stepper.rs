//! The steps of one engine loop: plan a batch on each rank, have the step timed, and deliver its tokens when it ends.
//!
//! It plans until as many passes are in flight as the engine allows, and then waits for the oldest. So a synchronous
//! engine waits for the batch that it just planned, and an asynchronous one for the batch before.

use std::sync::Arc;

use servesim_sim::{Ask, BatchShape, SimTime, Span};

use super::in_flight::InFlight;
use super::rank::Rank;
use super::stretch::Stretch;
use super::wave::Wave;
use crate::engine::Engine;
use crate::protocol::Context;
use crate::readback::{DeviceReadback, Halt, Join, Launch, Work};
use crate::scheduler::Turn;

pub struct Stepper {
    engine: Arc<Engine>,
    pub device: DeviceReadback,
    in_flight: InFlight,
    /// How many of the passes in flight launched a step.
    steps_in_flight: u32,
    had_requests: bool,
    /// None with a single rank, and in SGLang, whose ranks stop as soon as none has a batch.
    pub wave: Option<Wave>,
    dummy: BatchShape,
    pub stretch: Stretch,
}

impl Stepper {
    pub fn new(engine: &Arc<Engine>, ranks: usize) -> Self {
        // Dummy steps that took no time would never end.
        let has_waves = |_: &_| engine.sglang.is_none() && engine.steps_take_time();
        Self {
            engine: Arc::clone(engine),
            device: DeviceReadback::new(Arc::clone(engine), ranks),
            in_flight: InFlight::new(engine.batches_in_flight()),
            steps_in_flight: 0,
            had_requests: false,
            wave: engine.data_parallel.lockstep.filter(has_waves).map(Wave::new),
            dummy: engine.dummy_batch(),
            stretch: Stretch::default(),
        }
    }

    /// When the oldest step in flight ends.
    #[inline]
    pub fn next_end(&self) -> Option<SimTime> {
        *self.in_flight.get(0)
    }

    /// Runs the stretch's steps that end before `until`.
    #[inline]
    pub fn catch_up(&mut self, ranks: &mut [Rank], until: SimTime, context: &mut Context) {
        if self.stretch.is_behind(until) {
            let steps = self.stretch.catch_up(until, ranks, &mut self.in_flight, &mut self.device, context);
            self.wave.iter_mut().for_each(|wave| wave.repeat(steps));
        }
    }

    /// Makes passes until there is a step to wait for. Returns when to deliver, or None if there is nothing to do.
    #[inline]
    pub fn plan(&mut self, ranks: &mut [Rank], context: &mut Context) -> Option<SimTime> {
        match ranks {
            // Most loops have one rank. They get their own copy of the code, in which no loop over ranks is left.
            [rank] => self.make_passes(std::slice::from_mut(rank), context),
            _ => self.make_passes(ranks, context),
        }
    }

    /// Delivers the oldest step in flight, which ends now.
    #[inline]
    pub fn deliver(&mut self, ranks: &mut [Rank], context: &mut Context) {
        assert_eq!(*self.in_flight.pop(), Some(context.now()), "a step is delivered when it ends");
        self.steps_in_flight -= 1;
        ranks.iter_mut().for_each(|rank| rank.deliver(self.in_flight.len(), &mut self.device, context));
    }

    /// Drops whatever is under way.
    pub fn halt(&mut self, now: SimTime) {
        self.device.ask(Halt(now));
        self.in_flight.forget();
        self.wave.iter_mut().for_each(Wave::end);
        self.steps_in_flight = 0;
    }

    #[inline(always)]
    fn make_passes(&mut self, ranks: &mut [Rank], context: &mut Context) -> Option<SimTime> {
        if self.wave.is_some() && self.engine.stages == 1 && self.steps_in_flight == 1 {
            self.join_starting_step(ranks, context);
        }
        loop {
            let mut turn = self.first_turn(ranks.len());
            let (has_made_room, has_batch, has_requests) = loop {
                let (mut has_made_room, mut has_batch, mut has_requests) = (false, false, false);
                for rank in ranks.iter_mut() {
                    has_made_room |= rank.plan(turn, &mut self.device, context);
                    has_batch |= rank.shape.is_some();
                    has_requests |= !rank.scheduler.is_empty();
                }
                if has_batch || std::mem::replace(&mut turn, Turn::DecodeOnly) != Turn::PrefillOnly {
                    break (has_made_room, has_batch, has_requests);
                }
            };
            let is_busy = std::mem::replace(&mut self.had_requests, has_requests) || has_requests;
            let goes_on = self.wave.as_mut().map_or(has_batch, |wave| {
                context.may_be_stalled |= wave.is_stalled();
                wave.goes_on(has_requests, has_batch || has_made_room)
            });
            if goes_on {
                self.launch(ranks, context.now());
            } else if self.steps_in_flight == 0 {
                self.in_flight.forget();
                if has_made_room {
                    continue;
                }
                ranks.iter_mut().for_each(|rank| rank.scheduler.rest());
                return None;
            } else if is_busy {
                self.skip(ranks, context.now());
            }
            if self.in_flight.is_full() || !has_requests {
                if let Some(end) = self.next_end() {
                    return self.stretch.start(&self.engine, ranks, &self.in_flight, &self.device).or(Some(end));
                }
                self.in_flight.pop();
            }
        }
    }

    #[inline]
    fn first_turn(&self, ranks: usize) -> Turn {
        match &self.wave {
            Some(wave) if wave.throttles_prefill() => Turn::ThrottlesPrefill,
            None if ranks > 1 && self.engine.sglang.is_some() && self.engine.drafts() > 0 => Turn::PrefillOnly,
            _ => Turn::Open,
        }
    }

    /// A rank waits for its dummy batch even where the others plan a step ahead. So a rank that has just finished a
    /// dummy batch is still free to fill its part of the step that starts now.
    fn join_starting_step(&mut self, ranks: &mut [Rank], context: &mut Context) {
        let now = context.now();
        let Some(end) = self.in_flight.get_mut(0).as_mut() else { return };
        let is_free = |rank: &&mut Rank| rank.had_batches(2) == Some(false) && !rank.scheduler.is_empty();
        for rank in ranks.iter_mut().filter(is_free) {
            rank.plan(Turn::Open, &mut self.device, context);
            let Some(work) = rank.work() else { continue };
            let prefills = work.shape.prefill_sequences > 0;
            *end = self.device.ask(Join { now, work });
            rank.scheduler.count_prefill(if prefills { *end - now } else { Span::ZERO });
            rank.note_join(&(now..*end), now);
        }
    }

    #[inline(always)]
    fn launch(&mut self, ranks: &mut [Rank], now: SimTime) {
        // The tokens sampled a whole pipeline earlier must have come back from the last stage.
        let earlier = self.in_flight.len().checked_sub(self.engine.stages as usize);
        let ready = earlier.and_then(|age| *self.in_flight.get(age)).map_or(now, |end| end.max(now));
        let dummy = Work { shape: &self.dummy, reach_sums: &[] };
        let time = self.device.ask(Launch { ready, ranks: ranks.iter().map(|rank| rank.work().unwrap_or(dummy)) });
        let prefills = ranks.iter().any(|rank| rank.shape.as_ref().is_some_and(|shape| shape.prefill_sequences > 0));
        for rank in ranks {
            if prefills {
                rank.scheduler.count_prefill(Span((time.end - time.start).0 / u64::from(self.engine.stages)));
            }
            rank.note_launch(&time, now);
        }
        *self.in_flight.push() = Some(time.end);
        self.steps_in_flight += 1;
    }

    /// Adds an empty pass to those in flight.
    fn skip(&mut self, ranks: &mut [Rank], now: SimTime) {
        ranks.iter_mut().for_each(|rank| rank.note_launch(&(now..now), now));
        *self.in_flight.push() = None;
    }
}
