//! Steps in which only the cohort decodes, taken late and in one go.
//!
//! Until a member nears its end or the blocks run out, the engine loop would just deliver a batch and plan the next
//! one like it. The scheduler asks to be woken after all those quiet turns of the loop, and takes the ones that have
//! passed whenever it is woken, told or asked anything. Each is still timed on its own.

use servesim_sim::{Ask, SimTime, StepLine};

use super::{Scheduler, SchedulerPeers};
use crate::engine::Reservation;
use crate::kv_pool::Draw;
use crate::readback::{Forecast, Repeat, Signal};
use crate::stage::Stage;

/// An arrival wastes the rest of a forecast, and a wake-up costs about as much as forecasting this many steps.
const LONGEST: u64 = 64;

#[derive(Clone, Copy)]
pub struct Stretch {
    line: StepLine,
    turns: u32,
}

impl Scheduler {
    /// After a pass: if quiet turns follow, the end of the first batch whose delivery is not one of them.
    #[inline]
    pub(super) fn start_stretch(&mut self, peers: &mut SchedulerPeers) -> Option<SimTime> {
        let only_cohort = self.active.is_empty() && self.batches.iter().all(|batch| batch.samples.is_empty());
        if !only_cohort || !self.queue_stays_put() || peers.device.link_is_contended() {
            return None;
        }
        let before_finish = (self.cohort.first_finish()? - self.planned).min(LONGEST) as u32;
        let turns = self.cohort.steps_within(peers.pool.free(), before_finish);
        if turns == 0 {
            return None;
        }
        let line = self.engine.step_line(&self.cohort.next_shape());
        self.stretch = Some(Stretch { line, turns });
        let (decode_context, sequences) = (self.cohort.next_context(), self.cohort.len());
        let steps = turns + 1 - (self.planned - self.delivered) as u32;
        Some(peers.device.ask(Forecast { line, decode_context, sequences, steps }))
    }

    /// Whether passes that differ only in having fewer free blocks would admit nobody, and for the same reason.
    #[inline]
    fn queue_stays_put(&self) -> bool {
        match self.shortage {
            None | Some(Stage::Seat) => true,
            // Otherwise an eviction could shorten the head's hit, and with it what the head must find room for.
            Some(Stage::Blocks) => self.engine.reservation != Reservation::FirstChunk && self.engine.chunked_prefill,
            Some(_) => false,
        }
    }

    /// Takes the quiet turns that came before `until`.
    #[inline]
    pub fn catch_up(&mut self, until: SimTime, peers: &mut SchedulerPeers) {
        if let Some(stretch) = self.stretch
            && self.batch(self.delivered + 1).end < until
        {
            self.take_turns(stretch, until, peers);
        }
    }

    fn take_turns(&mut self, Stretch { line, mut turns }: Stretch, until: SimTime, peers: &mut SchedulerPeers) {
        let (before, mut drawn, mut not_yet_held) = (self.planned, 0, 0);
        while turns > 0
            && let at = self.batch(self.delivered + 1).end
            && at < until
        {
            self.deliver_to_cohort(at, &mut peers.post.window);
            let blocks = self.cohort.blocks_for_next_step();
            drawn += blocks;
            not_yet_held += u128::from(blocks) * u128::from(self.meter.since(at).0);
            self.planned += 1;
            self.batch(self.planned).end =
                peers.device.ask(Repeat { line, decode_context: self.cohort.next_context() });
            self.cohort.step();
            turns -= 1;
        }
        self.stretch = Some(Stretch { line, turns });
        self.meter.steps += self.planned - before;
        // The meter takes all the blocks for held throughout, and is then given back the time before each was drawn.
        peers.pool.ask(Draw(drawn));
        self.meter_at(self.last_delivery, peers.pool).gauges.used_blocks -= not_yet_held;
    }

    /// Goes back to waiting for the very next batch, having caught up.
    #[inline]
    pub(super) fn end_stretch(&mut self, peers: &mut SchedulerPeers) {
        if self.stretch.take().is_none() {
            return;
        }
        // A batch that ends in this instant would have been delivered before any message.
        let end = Some(self.batch(self.delivered + 1).end).filter(|end| *end > peers.post.now());
        peers.device.ask(Signal(end, &mut peers.post.queue));
        if end.is_none() {
            self.deliver(peers);
        }
    }
}
