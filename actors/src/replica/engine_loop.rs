//! The engine loop: it hands messages to its ranks, and has its [`Stepper`] plan and deliver at the right instants.

use std::sync::Arc;

use servesim_sim::{Actor, Ask, Key, SimTime};
use smallvec::SmallVec;

use super::rank::Rank;
use super::stepper::Stepper;
use super::wave::Wave;
use crate::engine::Engine;
use crate::kv_pool::Flush;
use crate::protocol::{Context, Job, LoopMessage, Outcome};
use crate::scheduler::SchedulerPeers;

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
    activity: Activity,
    /// Whether the ranks must report their pools after every change.
    is_followed: bool,
    ranks: SmallVec<[Rank; 1]>,
    stepper: Stepper,
}

impl EngineLoop {
    pub fn new(number: usize, engine: &Arc<Engine>, ranks: SmallVec<[Rank; 1]>) -> Self {
        let (is_followed, stepper) = (ranks[0].is_followed(), Stepper::new(engine, ranks.len()));
        Self { number, activity: Activity::Down, is_followed, ranks, stepper }
    }

    #[inline]
    pub fn ranks(&mut self) -> &mut [Rank] {
        &mut self.ranks
    }

    /// Whether only a message can make it do any more work.
    pub fn is_at_a_standstill(&self) -> bool {
        matches!(self.activity, Activity::Down | Activity::Idle)
            || self.stepper.wave.as_ref().is_some_and(Wave::is_stalled)
    }

    /// Runs the stretch's steps that end before `until`.
    #[inline]
    pub fn catch_up(&mut self, until: SimTime, context: &mut Context) {
        // A later loop's pass can end a request whose client comes back at once. This loop's pass came before that.
        let is_past = until == context.now() && context.queue.is_past_turn(self.number);
        self.stepper.catch_up(&mut self.ranks, SimTime(until.0 + u64::from(is_past)), context);
    }

    /// Tells the ranks' reporters about every step that ends by `at`, which must not be ahead of the clock.
    #[inline]
    pub fn report_until(&mut self, at: SimTime, context: &mut Context) {
        let (now, after) = (context.now(), SimTime(at.0 + 1));
        self.catch_up(after.min(now), context);
        if self.stepper.stretch.is_behind(after) {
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
        self.interrupt(context, |Self { ranks, stepper: Stepper { device, .. }, .. }, context| {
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
        self.interrupt(context, |Self { ranks, stepper: Stepper { device, .. }, .. }, context| {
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
            own.ranks.iter_mut().for_each(|rank| rank.fail(&mut own.stepper.device, context));
            own.stepper.halt(context.now());
            context.queue.set_alarm(own.number, None);
            own.activity = Activity::Down;
        });
    }

    /// Handles a message from outside the loop. Ends any stretch first, so that the loop waits for the very next step.
    #[inline]
    fn interrupt(&mut self, context: &mut Context, handle: impl FnOnce(&mut Self, &mut Context)) {
        self.meter(context);
        if self.stepper.stretch.is_on() {
            self.stepper.stretch.end();
            // A step that ends in this instant would have been delivered before any message.
            let end = self.stepper.next_end().filter(|end| *end > context.now());
            context.queue.set_alarm(self.number, end);
            if end.is_none() {
                self.deliver(context);
            }
        }
        self.stepper.wave.iter_mut().for_each(Wave::note_message);
        handle(self, context);
        self.plan_if_idle(context);
    }

    /// Must be called before anything changes the counts that the meters integrate.
    #[inline(always)]
    fn meter(&mut self, context: &mut Context) {
        let now = context.now();
        self.catch_up(now, context);
        for Rank { scheduler, pool, .. } in &mut self.ranks {
            scheduler.meter_at(now, pool);
        }
    }

    #[inline(always)]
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
        if self.is_followed {
            self.ranks.iter_mut().for_each(|rank| rank.report_pool(context));
        }
    }

    fn plan(&mut self, context: &mut Context) {
        context.queue.begin_turn(self.number);
        self.activity = match self.stepper.plan(&mut self.ranks, context) {
            Some(end) => {
                context.queue.set_alarm(self.number, Some(end));
                Activity::AwaitingTokens
            }
            None => Activity::Idle,
        };
    }

    fn deliver(&mut self, context: &mut Context) {
        self.stepper.deliver(&mut self.ranks, context);
        self.activity = Activity::Idle;
    }
}

impl Actor for EngineLoop {
    type Message = LoopMessage;
    type Peers<'a> = &'a mut Context;

    #[inline]
    fn handle(&mut self, message: LoopMessage, context: &mut Context) {
        match message {
            LoopMessage::TokensReady => {
                self.meter(context);
                self.stepper.stretch.end();
                self.deliver(context);
                self.plan_if_idle(context);
            }
            // A failure may have come between the request for a pass and its turn.
            LoopMessage::Pass if self.activity != Activity::AboutToPlan => {}
            // Whatever asked for the pass came in this instant, and brought the meters up to date.
            LoopMessage::Pass => {
                self.plan(context);
                self.report_pools(context);
            }
        }
    }
}
