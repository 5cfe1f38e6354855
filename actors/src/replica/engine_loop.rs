//! The engine loop: plan a batch on each rank, have the step timed, and deliver its tokens when it ends.
//!
//! It plans until as many passes are in flight as the engine allows, and then waits for the oldest. So a synchronous
//! engine waits for the batch that it just planned, and an asynchronous one for the batch before.

use std::sync::Arc;

use servesim_sim::{Actor, Ask, BatchShape, Key, SimTime, Span};
use smallvec::SmallVec;

use super::in_flight::InFlight;
use super::rank::Rank;
use super::stretch::Stretch;
use super::wave::Wave;
use crate::engine::Engine;
use crate::kv_pool::Flush;
use crate::protocol::{Context, Job, LoopMessage, Outcome};
use crate::readback::{DeviceReadback, Halt, Join, Launch, Work};
use crate::scheduler::{SchedulerPeers, Turn};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Activity {
    Down,
    /// Waiting for no batch. Any message is followed by a pass.
    Idle,
    AboutToPlan,
    AwaitingTokens,
}

pub struct EngineLoop {
    /// The number of this loop's alarm and turn in the event queue.
    number: usize,
    engine: Arc<Engine>,
    activity: Activity,
    ranks: SmallVec<[Rank; 1]>,
    device: DeviceReadback,
    in_flight: InFlight,
    /// How many of the passes in flight launched a step.
    steps_in_flight: u32,
    had_requests: bool,
    /// None with a single rank, and in SGLang, whose ranks stop as soon as none has a batch.
    wave: Option<Wave>,
    dummy: BatchShape,
    stretch: Stretch,
}

impl EngineLoop {
    pub fn new(number: usize, engine: &Arc<Engine>, ranks: SmallVec<[Rank; 1]>) -> Self {
        // Dummy steps that took no time would never end.
        let has_waves = |_: &_| engine.sglang.is_none() && engine.steps_take_time();
        Self {
            number,
            engine: Arc::clone(engine),
            activity: Activity::Down,
            device: DeviceReadback::new(Arc::clone(engine), ranks.len()),
            ranks,
            in_flight: InFlight::new(engine.batches_in_flight()),
            steps_in_flight: 0,
            had_requests: false,
            wave: engine.data_parallel.lockstep.filter(has_waves).map(Wave::new),
            dummy: engine.dummy_batch(),
            stretch: Stretch::default(),
        }
    }

    #[inline]
    pub fn ranks(&mut self) -> &mut [Rank] {
        &mut self.ranks
    }

    /// Runs the stretch's steps that end before `until`.
    #[inline]
    pub fn catch_up(&mut self, until: SimTime, context: &mut Context) {
        if self.stretch.is_behind(until) {
            let steps = self.stretch.catch_up(until, &mut self.ranks, &mut self.in_flight, &mut self.device, context);
            self.wave.iter_mut().for_each(|wave| wave.repeat(steps));
        }
    }

    /// Tells the ranks' reporters about every step that ends by `at`, which must not be ahead of the clock.
    #[inline]
    pub fn report_until(&mut self, at: SimTime, context: &mut Context) {
        let (now, after) = (context.now(), SimTime(at.0 + 1));
        self.catch_up(after.min(now), context);
        if self.stretch.is_behind(after) {
            self.ranks.iter_mut().for_each(|rank| rank.anticipate_delivery(now));
        }
    }

    #[inline]
    pub fn enqueue(&mut self, place: usize, job: Box<Job>, context: &mut Context) {
        self.interrupt(context, |own, context| match context.now() {
            now if job.deadline.is_some_and(|deadline| deadline <= now) => context.end(job, Outcome::Aborted),
            _ if own.activity == Activity::Down => context.lose(job),
            now => own.ranks[place].enqueue(job, now),
        });
    }

    pub fn finish_load(&mut self, place: usize, sequence: Key, intact: bool, context: &mut Context) {
        self.interrupt(context, |Self { ranks, device, .. }, context| {
            let Rank { scheduler, pool, .. } = &mut ranks[place];
            scheduler.finish_load(sequence, intact, &mut SchedulerPeers { pool, device, context });
        });
    }

    pub fn unpin(&mut self, place: usize, sequence: Key, context: &mut Context) {
        self.interrupt(context, |own, _| {
            let Rank { scheduler, pool, .. } = &mut own.ranks[place];
            scheduler.unpin(sequence, pool);
        });
    }

    /// A loop without the request is not interrupted, or it might plan before the request's end is delivered.
    pub fn abort(&mut self, request: Key, context: &mut Context) {
        if !self.ranks.iter().any(|rank| rank.scheduler.may_abort(request)) {
            return;
        }
        self.interrupt(context, |Self { ranks, device, .. }, context| {
            for Rank { scheduler, pool, .. } in ranks {
                scheduler.abort(request, &mut SchedulerPeers { pool, device, context });
            }
        });
    }

    /// Comes up, with cold caches.
    pub fn start(&mut self, context: &mut Context) {
        self.interrupt(context, |own, _| {
            own.ranks.iter_mut().for_each(|rank| rank.pool.ask(Flush));
            if own.activity == Activity::Down {
                own.activity = Activity::Idle;
            }
        });
    }

    pub fn fail(&mut self, context: &mut Context) {
        self.interrupt(context, |own, context| {
            own.ranks.iter_mut().for_each(|rank| rank.fail(&mut own.device, context));
            own.device.ask(Halt(context.now()));
            context.queue.set_alarm(own.number, None);
            own.in_flight.forget();
            own.wave.iter_mut().for_each(Wave::end);
            (own.activity, own.steps_in_flight) = (Activity::Down, 0);
        });
    }

    /// Handles a message from outside the loop. Ends any stretch first, so that the loop waits for the very next step.
    #[inline]
    fn interrupt(&mut self, context: &mut Context, handle: impl FnOnce(&mut Self, &mut Context)) {
        self.meter(context);
        if self.stretch.is_on() {
            self.stretch.end();
            // A step that ends in this instant would have been delivered before any message.
            let end = self.in_flight.get(0).filter(|end| *end > context.now());
            context.queue.set_alarm(self.number, end);
            if end.is_none() {
                self.deliver(context);
            }
        }
        handle(self, context);
        self.plan_if_idle(context);
    }

    /// Must be called before anything changes the counts that the meters integrate.
    #[inline]
    fn meter(&mut self, context: &mut Context) {
        self.catch_up(context.now(), context);
        for Rank { scheduler, pool, .. } in &mut self.ranks {
            scheduler.meter_at(context.now(), pool);
        }
    }

    #[inline]
    fn plan_if_idle(&mut self, context: &mut Context) {
        // Usually nothing else happens at this instant, and then the loop's turn would come at once anyway.
        if self.activity == Activity::Idle && context.queue.is_quiet() {
            self.plan(context);
        } else if self.activity == Activity::Idle {
            self.activity = Activity::AboutToPlan;
            context.queue.request_turn(self.number);
        }
        self.report_pools(context);
    }

    #[inline]
    fn report_pools(&mut self, context: &mut Context) {
        if self.ranks[0].is_followed() {
            self.ranks.iter_mut().for_each(|rank| rank.report_pool(context));
        }
    }

    /// Makes passes until there is a step to wait for, or nothing to do.
    fn plan(&mut self, context: &mut Context) {
        if self.wave.is_some() && self.engine.stages == 1 && self.steps_in_flight == 1 {
            self.join_starting_step(context);
        }
        self.activity = loop {
            let mut turn = self.first_turn();
            let (has_made_room, has_batch, has_requests) = loop {
                let (mut has_made_room, mut has_batch, mut has_requests) = (false, false, false);
                for rank in &mut self.ranks {
                    has_made_room |= rank.plan(turn, &mut self.device, context);
                    has_batch |= rank.shape.is_some();
                    has_requests |= !rank.scheduler.is_empty();
                }
                if has_batch || std::mem::replace(&mut turn, Turn::DecodeOnly) != Turn::PrefillOnly {
                    break (has_made_room, has_batch, has_requests);
                }
            };
            let is_busy = std::mem::replace(&mut self.had_requests, has_requests) || has_requests;
            if self.wave.as_mut().map_or(has_batch, |wave| wave.goes_on(has_requests)) {
                self.launch(context.now());
            } else if self.steps_in_flight == 0 {
                self.in_flight.forget();
                if has_made_room {
                    continue;
                }
                self.ranks.iter_mut().for_each(|rank| rank.scheduler.rest());
                break Activity::Idle;
            } else if is_busy {
                self.skip(context.now());
            }
            if self.in_flight.is_full() || !has_requests {
                match *self.in_flight.get(0) {
                    Some(end) => break self.await_tokens(end, context),
                    None => drop(self.in_flight.pop()),
                }
            }
        };
    }

    #[inline]
    fn first_turn(&self) -> Turn {
        match &self.wave {
            Some(wave) if wave.throttles_prefill() => Turn::ThrottlesPrefill,
            None if self.ranks.len() > 1 && self.engine.sglang.is_some() && self.engine.drafts() > 0 => {
                Turn::PrefillOnly
            }
            _ => Turn::Open,
        }
    }

    /// A rank waits for its dummy batch even where the others plan a step ahead. So a rank that has just finished a
    /// dummy batch is still free to fill its part of the step that starts now.
    fn join_starting_step(&mut self, context: &mut Context) {
        let now = context.now();
        let Some(end) = self.in_flight.get_mut(0).as_mut() else { return };
        let is_free = |rank: &&mut Rank| rank.had_batches(2) == Some(false) && !rank.scheduler.is_empty();
        for rank in self.ranks.iter_mut().filter(is_free) {
            rank.plan(Turn::Open, &mut self.device, context);
            let Some(work) = rank.work() else { continue };
            let prefills = work.shape.prefill_sequences > 0;
            *end = self.device.ask(Join { now, work });
            rank.scheduler.count_prefill(if prefills { *end - now } else { Span::ZERO });
            rank.note_join(&(now..*end), now);
        }
    }

    #[inline]
    fn launch(&mut self, now: SimTime) {
        // The tokens sampled a whole pipeline earlier must have come back from the last stage.
        let earlier = self.in_flight.len().checked_sub(self.engine.stages as usize);
        let ready = earlier.and_then(|age| *self.in_flight.get(age)).map_or(now, |end| end.max(now));
        let dummy = Work { shape: &self.dummy, reach_sums: &[] };
        let time = self.device.ask(Launch { ready, ranks: self.ranks.iter().map(|rank| rank.work().unwrap_or(dummy)) });
        let ranks = &mut *self.ranks;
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
    fn skip(&mut self, now: SimTime) {
        self.ranks.iter_mut().for_each(|rank| rank.note_launch(&(now..now), now));
        *self.in_flight.push() = None;
    }

    #[inline]
    fn await_tokens(&mut self, end: SimTime, context: &mut Context) -> Activity {
        let wake = self.stretch.start(&self.engine, &self.ranks, &self.in_flight, &self.device);
        context.queue.set_alarm(self.number, wake.or(Some(end)));
        Activity::AwaitingTokens
    }

    /// Delivers the oldest step in flight, which ends now.
    #[inline]
    fn deliver(&mut self, context: &mut Context) {
        assert_eq!(*self.in_flight.pop(), Some(context.now()), "a step is delivered when it ends");
        self.steps_in_flight -= 1;
        self.ranks.iter_mut().for_each(|rank| rank.deliver(self.in_flight.len(), &mut self.device, context));
        self.activity = Activity::Idle;
    }
}

impl Actor for EngineLoop {
    type Message = LoopMessage;
    type Peers<'a> = &'a mut Context;

    #[inline]
    fn handle(&mut self, message: LoopMessage, context: &mut Context) {
        self.meter(context);
        match message {
            LoopMessage::TokensReady => {
                self.stretch.end();
                self.deliver(context);
                self.plan_if_idle(context);
            }
            // A failure may have come between the request for a pass and its turn.
            LoopMessage::Pass if self.activity != Activity::AboutToPlan => {}
            LoopMessage::Pass => {
                self.plan(context);
                self.report_pools(context);
            }
        }
    }
}
