//! A cohort's members, the step at which each leaves, and the cohort's steps so far.

use servesim_sim::{BatchShape, Key, MinQueue, ReachSums, SimTime, Span};

use super::course::Course;
use super::drafted::Drafted;
use super::steady::Steady;
use super::visits::Visits;
use crate::engine::{Engine, Reservation};
use crate::protocol::{Job, Metric, ReplicaId, TraceEvent, TraceMailbox};

/// The members of one band whose previous token came with the cohort's previous step.
#[derive(Clone, Copy, Default)]
struct ItlWeight {
    all: u32,
    measured: u32,
}

enum Sums {
    Steady(Steady),
    Drafted(Box<Drafted>),
}

pub struct Cohort {
    /// Ordered by the number of each member's last step in the cohort.
    members: MinQueue<u64, Key>,
    /// The cohort's steps so far, numbered from 1.
    planned: u64,
    delivered: u64,
    last_delivery: SimTime,
    /// The pass that planned its latest step, and whether a step has been delivered since.
    pub(in crate::scheduler) last_pass: u64,
    pub(in crate::scheduler) has_delivered_since: bool,
    sums: Sums,
    drafts: u32,
    reaches: usize,
    /// None if the members need no visits to take or retire blocks.
    pub(in crate::scheduler) visits: Option<Visits>,
    /// One for each band.
    itl_weights: Vec<ItlWeight>,
    /// The `logprobs` of the members that ask for any, ascending.
    logprobs: Vec<u32>,
}

impl Cohort {
    pub(in crate::scheduler) fn new(engine: &Engine) -> Self {
        let draws_blocks = engine.reservation != Reservation::MaxTokens && !engine.kv.is_hybrid();
        Self {
            members: MinQueue::default(),
            planned: 0,
            delivered: 0,
            last_delivery: SimTime::ZERO,
            last_pass: 0,
            has_delivered_since: false,
            sums: match engine.speculation {
                None => Sums::Steady(Steady::new(engine, draws_blocks)),
                Some(_) => Sums::Drafted(Box::new(Drafted::new(engine, draws_blocks))),
            },
            drafts: engine.drafts(),
            reaches: engine.timing.reaches().len(),
            visits: engine.retires_blocks().then(Visits::default),
            itl_weights: Vec::new(),
            logprobs: Vec::new(),
        }
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.members.len() as u32
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// The tokens that the cohort computes in each step.
    #[inline]
    pub fn tokens(&self) -> u32 {
        self.len() * (1 + self.drafts)
    }

    /// The blocks that the next step draws, for all members together.
    #[inline]
    pub fn blocks_for_next_step(&self) -> u32 {
        match &self.sums {
            Sums::Steady(sums) => sums.blocks_for_next_step(),
            Sums::Drafted(sums) => sums.blocks(self.delivered),
        }
    }

    /// How many of the next `steps` steps `free` blocks can supply.
    #[inline]
    pub fn steps_within(&self, free: u32, steps: u32) -> u32 {
        let is_plenty = u64::from(self.tokens()) * u64::from(steps + 1) <= u64::from(free);
        if is_plenty { steps } else { self.count_steps_within(free, steps) }
    }

    #[inline(never)]
    fn count_steps_within(&self, mut free: u32, steps: u32) -> u32 {
        let is_supplied = |need: &u32| free.checked_sub(*need).map(|left| free = left).is_some();
        match &self.sums {
            Sums::Steady(sums) => sums.blocks_ahead().take(steps as usize).take_while(is_supplied).count() as u32,
            Sums::Drafted(sums) => sums.blocks_ahead().take(steps as usize).take_while(is_supplied).count() as u32,
        }
    }

    /// Calls `show` with the blocks that each of the next `steps` steps draws, if a delivery precedes each.
    #[inline]
    pub fn for_each_draw(&self, steps: u32, show: impl FnMut(u32)) {
        match &self.sums {
            Sums::Steady(sums) => sums.blocks_ahead().take(steps as usize).for_each(show),
            Sums::Drafted(sums) => sums.blocks_ahead().take(steps as usize).for_each(show),
        }
    }

    /// If draws follow deliveries, as in SGLang, the steps that were delivered at the last draw.
    #[inline]
    pub(in crate::scheduler) fn last_draw(&self) -> Option<u64> {
        if let Sums::Drafted(sums) = &self.sums { sums.last_draw() } else { None }
    }

    pub(in crate::scheduler) fn keys(&self) -> impl Iterator<Item = Key> {
        self.members.values().copied()
    }

    /// Calls `show` with each element of `steps` and this rank's time for the corresponding future step. Not for
    /// pipelines.
    #[inline(always)]
    pub fn forecast<T>(&self, engine: &Engine, steps: &mut [T], mut show: impl FnMut(&mut T, Span)) {
        let line = engine.step_line(0, &self.next_shape());
        match &self.sums {
            Sums::Steady(sums) if self.reaches == 0 => {
                let members = u64::from(self.len());
                let times = line.along(sums.computed + members, members);
                steps.iter_mut().zip(times).for_each(|(step, time)| show(step, time));
            }
            _ => {
                for (ahead, step) in (0..).zip(steps) {
                    show(step, line.at(self.context(ahead)) + engine.reach_time(0, self.reach_sums(ahead)));
                }
            }
        }
    }

    /// The tokens of context that the cohort reads in the step that is `ahead` steps after its next.
    #[inline]
    fn context(&self, ahead: u32) -> u64 {
        match &self.sums {
            Sums::Steady(sums) => sums.computed + u64::from(self.len()) * u64::from(ahead + 1),
            Sums::Drafted(sums) => sums.context(self.planned + 1 + u64::from(ahead)),
        }
    }

    /// The context that the layers of each reach read in the step that is `ahead` steps after the next.
    #[inline]
    pub(in crate::scheduler) fn reach_sums(&self, ahead: u32) -> impl ExactSizeIterator<Item = ReachSums> {
        (0..self.reaches).map(move |reach| match &self.sums {
            Sums::Steady(sums) => sums.reach_sums(reach, ahead),
            Sums::Drafted(sums) => sums.reach_sums(reach, self.planned + 1 + u64::from(ahead)),
        })
    }

    #[inline]
    pub(in crate::scheduler) fn next_shape(&self) -> BatchShape {
        let (logprobs, draft_tokens) = (self.logprobs.last().copied().unwrap_or(0), self.len() * self.drafts);
        let mut shape = BatchShape { logprobs, draft_tokens, ..BatchShape::default() };
        shape.add_decodes(self.len(), self.context(0));
        shape
    }

    /// How many more steps can be planned before a member must leave or be visited. None without members.
    #[inline]
    pub(in crate::scheduler) fn quiet_steps(&self) -> Option<u64> {
        let last = self.members.min()?;
        let visit = self.visits.as_ref().and_then(Visits::next);
        Some(visit.map_or(last, |visit| (visit.step - 1).min(last)) - self.planned)
    }

    #[inline]
    pub(in crate::scheduler) fn planned(&self) -> u64 {
        self.planned
    }

    #[inline]
    pub(in crate::scheduler) fn delivered(&self) -> u64 {
        self.delivered
    }

    #[inline]
    pub(in crate::scheduler) fn last_delivery(&self) -> SimTime {
        self.last_delivery
    }

    #[inline]
    pub(in crate::scheduler) fn plan_step(&mut self) {
        (self.planned, self.has_delivered_since) = (self.planned + 1, false);
        match &mut self.sums {
            Sums::Steady(sums) => sums.plan_step(self.members.len() as u32),
            Sums::Drafted(sums) => sums.plan_step(self.planned, self.delivered),
        }
    }

    /// All members that count in the ITL weights have waited equally long, so each band gets one event.
    #[inline]
    pub(in crate::scheduler) fn deliver_step(
        &mut self,
        at: SimTime,
        ReplicaId(replica): ReplicaId,
        trace: &mut TraceMailbox,
    ) {
        let value = (at - self.last_delivery).0;
        for (band, (&ItlWeight { all, measured: weight }, tokens)) in
            self.itl_weights.iter().zip(&mut trace.output_tokens).enumerate()
        {
            *tokens += u64::from(all);
            if weight > 0 {
                let band = band as u8;
                trace.events.push(TraceEvent { at: at.0, value, weight, replica, band, metric: Metric::Itl });
            }
        }
        (self.delivered, self.last_delivery, self.has_delivered_since) = (self.delivered + 1, at, true);
        if let Sums::Drafted(sums) = &mut self.sums {
            sums.deliver_step(self.delivered, &mut trace.output_tokens);
        }
    }

    /// Delivers a step at each of `times`, and plans another after each. Returns the blocks that the planned steps
    /// draw, and the sum over the blocks of the time from `since` until each is drawn.
    #[inline]
    pub(in crate::scheduler) fn repeat(
        &mut self,
        (since, times): (SimTime, &[SimTime]),
        ReplicaId(replica): ReplicaId,
        trace: &mut TraceMailbox,
    ) -> (u32, u128) {
        let (mut drawn, mut not_yet_drawn, steps) = (0, 0, times.len() as u64);
        let mut draw = |blocks: u32, at: SimTime| {
            drawn += blocks;
            not_yet_drawn += u128::from(blocks) * u128::from((at - since).0);
        };
        match &mut self.sums {
            Sums::Steady(sums) => sums.plan_steps(self.members.len() as u32, times, draw),
            Sums::Drafted(sums) => {
                for (ahead, at) in (1..).zip(times) {
                    draw(sums.blocks(self.delivered + ahead), *at);
                    sums.deliver_step(self.delivered + ahead, &mut trace.output_tokens);
                    sums.plan_step(self.planned + ahead, self.delivered + ahead);
                }
            }
        }
        for (band, &ItlWeight { all, measured: weight }) in self.itl_weights.iter().enumerate() {
            trace.output_tokens[band] += u64::from(all) * steps;
            if weight > 0 {
                let (mut before, band) = (self.last_delivery, band as u8);
                trace.events.extend(times.iter().map(|at| {
                    let value = at.0 - std::mem::replace(&mut before, *at).0;
                    TraceEvent { at: at.0, value, weight, replica, band, metric: Metric::Itl }
                }));
            }
        }
        (self.planned, self.delivered) = (self.planned + steps, self.delivered + steps);
        self.last_delivery = times[times.len() - 1];
        (drawn, not_yet_drawn)
    }

    /// The steps in flight are lost.
    pub(in crate::scheduler) fn abandon_steps(&mut self) {
        assert!(self.is_empty() && self.context(0) == 0, "the members have left, and taken their tokens with them");
        self.delivered = self.planned;
    }

    /// Adds a member for the steps after the one just planned. May shorten its course.
    #[inline]
    pub(in crate::scheduler) fn add(&mut self, key: Key, job: &Job, course: &mut Course) {
        match &mut self.sums {
            Sums::Steady(sums) => sums.add(course),
            Sums::Drafted(sums) => sums.count(course, self.planned, job.band, (0, 0), 1),
        }
        self.members.push(self.planned + u64::from(course.steps), key);
        if let logprobs @ 1.. = job.logprobs {
            self.logprobs.insert(self.logprobs.partition_point(|other| *other <= logprobs), logprobs);
        }
    }

    /// A member has got a token together with the cohort's latest step, so its further gaps are the cohort's.
    #[inline]
    pub(in crate::scheduler) fn add_itl_weight(&mut self, job: &Job) {
        let band = usize::from(job.band);
        if band >= self.itl_weights.len() {
            self.itl_weights.resize(band + 1, ItlWeight::default());
        }
        self.itl_weights[band].all += 1;
        self.itl_weights[band].measured += u32::from(job.measured);
    }

    #[inline]
    pub(in crate::scheduler) fn has_due_member(&self) -> bool {
        self.members.min() == Some(self.planned)
    }

    #[inline]
    pub(in crate::scheduler) fn next_to_leave(&self) -> Option<Key> {
        self.members.peek().copied()
    }

    /// Removes a member whose last step is planned. [`Self::subtract`] must follow every removal of a member.
    #[inline]
    pub(in crate::scheduler) fn pop_due(&mut self) -> Option<Key> {
        self.has_due_member().then(|| self.members.pop().expect("just seen").1)
    }

    pub(in crate::scheduler) fn remove_member(&mut self, key: Key) {
        self.members.retain(|member| *member != key);
        self.visits.iter_mut().for_each(|visits| visits.retain(|member| member != key));
    }

    pub(in crate::scheduler) fn remove_all_members(&mut self) -> Vec<Key> {
        self.visits.iter_mut().for_each(|visits| visits.retain(|_| false));
        std::mem::take(&mut self.members).values().copied().collect()
    }

    /// How many of the steps after `joined_after` are planned, and how many are delivered.
    #[inline]
    pub(in crate::scheduler) fn steps_since(&self, joined_after: u64) -> (u32, u32) {
        ((self.planned - joined_after) as u32, self.delivered.saturating_sub(joined_after) as u32)
    }

    /// Takes a former member out of the sums.
    #[inline]
    pub(in crate::scheduler) fn subtract(&mut self, job: &Job, course: &Course, joined_after: u64) {
        let steps = self.steps_since(joined_after);
        match &mut self.sums {
            Sums::Steady(sums) => sums.subtract(course, steps.0),
            Sums::Drafted(sums) => sums.count(course, joined_after, job.band, steps, -1),
        }
        if self.delivered >= joined_after {
            let weight = &mut self.itl_weights[usize::from(job.band)];
            (weight.all, weight.measured) = (weight.all - 1, weight.measured - u32::from(job.measured));
        }
        if let logprobs @ 1.. = job.logprobs {
            self.logprobs.remove(self.logprobs.partition_point(|other| *other <= logprobs) - 1);
        }
    }
}
