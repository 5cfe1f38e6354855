//! One scheduler with its KV pool, and the reports that they make to subscribers.

mod reporting;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use servesim_sim::{BatchShape, SimTime};

use super::balancer::{Counts, Reported};
use super::reporter::Reporter;
use crate::engine::Engine;
use crate::kv_pool::KvPool;
use crate::protocol::{Context, Interest, Job, LogEntry, RankId, StepRecord};
use crate::readback::{DeviceReadback, Work};
use crate::scheduler::{Scheduler, SchedulerPeers, StepMode, Turn};

/// What subscribes to a replica's internal state, beyond its responses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subscribers {
    pub step_log: bool,
    pub cache_log: bool,
    pub interest: Interest,
}

impl Subscribers {
    fn follow_the_caches(self) -> bool {
        self.cache_log || self.interest.caches.is_some() || self.interest.directory
    }
}

pub struct Rank {
    id: RankId,
    pub scheduler: Scheduler,
    pub pool: KvPool,
    /// The shape of the last pass's batch, if it made one.
    pub shape: Option<BatchShape>,
    /// Bit `n` says whether the rank had a batch `n` passes before the newest pass in flight.
    history: u64,
    /// For the balancer. None without one.
    counts: Option<Reported>,
    pub subscribers: Subscribers,
    /// For the step log: the victims since its last batch, and its batches in flight.
    victims: Vec<u64>,
    records: VecDeque<StepRecord>,
    /// None unless the router or an autoscaler has an interest.
    reporter: Option<Box<Reporter>>,
}

impl Rank {
    pub fn new(id: RankId, engine: &Arc<Engine>, subscribers: Subscribers, mode: StepMode, seed: u64) -> Self {
        let mode = if subscribers.step_log || subscribers.cache_log { StepMode::Stepwise } else { mode };
        let (shape, history, victims, records) = Default::default();
        let reporter = subscribers.interest.is_any().then(|| Box::new(Reporter::new(subscribers.interest)));
        let scheduler = Scheduler::new(id, engine, mode, seed);
        let pool = KvPool::new(engine, subscribers.follow_the_caches());
        let counts = (engine.data_parallel.ranks > 1).then(Reported::default);
        Self { id, scheduler, pool, shape, history, counts, subscribers, victims, records, reporter }
    }

    /// Whether [`Self::report_pool`] must be called after every change.
    #[inline]
    pub fn is_followed(&self) -> bool {
        self.subscribers.follow_the_caches() || self.reporter.is_some()
    }

    #[inline]
    pub fn enqueue(&mut self, job: Box<Job>, now: SimTime) {
        self.counts.iter_mut().for_each(|reported| reported.has_arrival = true);
        self.scheduler.enqueue(job, now);
    }

    /// Makes a pass, and returns whether it made room.
    #[inline]
    pub fn plan(&mut self, turn: Turn, device: &mut DeviceReadback, context: &mut Context) -> bool {
        self.report_counts(context.now());
        if self.reporter.is_some() {
            self.report_pool(context);
        }
        let planned = self.scheduler.plan(turn, &mut SchedulerPeers { pool: &mut self.pool, device, context });
        self.shape = planned.shape;
        if self.reporter.is_some() {
            self.report_pass(context.now(), self.shape.is_some(), context);
        }
        if self.subscribers.step_log {
            self.victims.extend(self.scheduler.preempted());
        }
        planned.has_made_room
    }

    #[inline]
    pub fn work(&self) -> Option<Work<'_>> {
        Some(Work { shape: self.shape.as_ref()?, reach_sums: self.scheduler.reach_sums() })
    }

    /// Records that the last pass is in flight. If it made a batch, that batch runs during `time`.
    #[inline]
    pub fn note_launch(&mut self, time: &Range<SimTime>, now: SimTime) {
        self.history = self.history << 1 | u64::from(self.shape.is_some());
        if self.subscribers.step_log
            && let Some(shape) = self.shape
        {
            self.record(time.clone(), shape, now);
        }
    }

    /// Like `note_launch`, but the batch replaces this rank's dummy batch in the newest pass.
    pub fn note_join(&mut self, time: &Range<SimTime>, now: SimTime) {
        self.history >>= 1;
        self.note_launch(time, now);
    }

    /// True if the rank had a batch in each of the newest `places` passes, false if in none, and None if in some.
    #[inline]
    pub fn had_batches(&self, places: usize) -> Option<bool> {
        let newest = u64::MAX >> (64 - places);
        (self.history & newest == 0 || self.history & newest == newest).then_some(self.history & 1 == 1)
    }

    /// Makes the passes of a stretch, which follow deliveries at `times`.
    #[inline]
    pub fn repeat(&mut self, times: &[SimTime], context: &mut Context) {
        if self.history & 1 == 0 {
            self.history = 0;
        } else {
            self.history = u64::MAX;
            match self.reporter {
                Some(_) => self.repeat_and_report(times, context),
                None => self.scheduler.repeat(times, &mut self.pool, &mut context.trace),
            }
        }
    }

    /// Delivers the rank's batch, if it has one, in the pass that is `age` passes before the newest.
    #[inline]
    pub fn deliver(&mut self, age: usize, device: &mut DeviceReadback, context: &mut Context) {
        if self.history >> age & 1 == 0 {
            return;
        }
        let mut record = self.records.front_mut();
        let finished = |index| record.iter_mut().for_each(|record| record.finished.push(index));
        self.scheduler.deliver(&mut SchedulerPeers { pool: &mut self.pool, device, context }, finished);
        if self.reporter.is_some() {
            self.report_delivery(context.now());
        }
        if self.subscribers.step_log {
            let record = StepRecord { end: context.now(), ..self.records.pop_front().expect("each batch has one") };
            context.log(|| LogEntry::Step(Box::new(record)));
        }
    }

    pub fn fail(&mut self, device: &mut DeviceReadback, context: &mut Context) {
        self.scheduler.fail(&mut SchedulerPeers { pool: &mut self.pool, device, context });
        self.history = 0;
        self.reporter.iter_mut().for_each(|reporter| reporter.on_failure(context.now()));
        self.counts.iter_mut().for_each(|counts| *counts = Reported::default());
        self.victims.clear();
        self.records.clear();
    }

    #[inline]
    fn report_counts(&mut self, now: SimTime) {
        let Some(reported) = &mut self.counts else { return };
        let (waiting, running) = self.scheduler.counts();
        let kv_use = 1.0 - f64::from(self.pool.free()) / f64::from(self.pool.used() + self.pool.free());
        reported.update(now, Counts { waiting, running, kv_use });
    }

    /// The counts as the API servers last received them.
    pub fn published_counts(&self, now: SimTime) -> Counts {
        self.counts.as_ref().expect("only a balancer asks").published(now)
    }

    #[cold]
    fn record(&mut self, time: Range<SimTime>, shape: BatchShape, now: SimTime) {
        self.victims.sort_unstable();
        self.records.push_back(StepRecord {
            replica: self.id.replica,
            rank: self.id.rank,
            step: self.scheduler.meter_at(now, &self.pool).steps - 1,
            start: time.start,
            end: time.end,
            shape,
            scheduled: self.scheduler.scheduled().collect(),
            preempted: std::mem::take(&mut self.victims),
            finished: Vec::new(),
            free_blocks: self.pool.free(),
            radix: self.pool.radix_counts(),
        });
    }
}
