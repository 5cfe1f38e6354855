//! Passes a replica's messages on to its ranks, and answers questions for all its ranks together.

use std::ops::Range;
use std::sync::Arc;

use servesim_sim::{Actor, Ask, Draws, SimTime, prefetch};

use super::balancer::Balancer;
use super::engine_loop::EngineLoop;
use super::rank::{Rank, Subscribers};
use super::reporter::Reporter;
use crate::engine::Engine;
use crate::kv_pool::{LookUp, SharedCache};
use crate::protocol::{Context, Gauges, Job, LoopMessage, Metrics, RankId, ReplicaId, ReplicaMessage};
use crate::scheduler::{Effort, StepMode};

/// With more engine loops than this, a loop's state is no longer in the CPU cache when its next message comes.
const MOST_IN_CPU_CACHE: usize = 128;

/// One replica's totals since the run began.
#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub gauges: Gauges,
    /// The peak of the fullest rank, times the number of ranks.
    pub peak_blocks: u32,
    pub steps: u64,
    pub effort: Effort,
}

struct Replica {
    loops: Range<usize>,
    /// One for each API server. Empty with a single rank.
    balancers: Vec<Balancer>,
}

pub struct Replicas {
    seed: u64,
    replicas: Vec<Replica>,
    loops: Vec<EngineLoop>,
    shared_cache: Option<SharedCache>,
}

impl Replicas {
    pub fn new(seed: u64) -> Self {
        Self { seed, replicas: Vec::new(), loops: Vec::new(), shared_cache: None }
    }

    #[inline]
    #[allow(clippy::len_without_is_empty, reason = "an empty replica is something else")]
    pub fn len(&self) -> usize {
        self.replicas.len()
    }

    /// Adds a replica. It is down until it is told to start. `mode` is the fastest that the rest of the fleet allows.
    pub fn add(&mut self, engine: &Arc<Engine>, subscribers: Subscribers, mode: StepMode) {
        let (replica, first, parallel) = (ReplicaId(self.len() as u16), self.loops.len(), engine.data_parallel);
        let rank = |rank| Rank::new(RankId { replica, rank }, engine, subscribers, mode, self.seed);
        let mut ranks = (0..parallel.ranks as u16).map(rank);
        while ranks.len() > 0 {
            let together = ranks.by_ref().take(if parallel.lockstep.is_some() { usize::MAX } else { 1 });
            self.loops.push(EngineLoop::new(self.loops.len(), engine, together.collect()));
        }
        if let Some(tier) = engine.shared_cache {
            let shared = self.shared_cache.get_or_insert_with(|| SharedCache::new(tier));
            let hosts = self.loops[first..].iter_mut().flat_map(EngineLoop::ranks).filter_map(|rank| rank.pool.host());
            hosts.for_each(|host| host.connect(shared.clone()));
        }
        let servers = if parallel.ranks > 1 { 0..parallel.api_servers } else { 0..0 };
        let balancers = servers.map(|server| Balancer::new(server, engine)).collect();
        self.replicas.push(Replica { loops: first..self.loops.len(), balancers });
    }

    /// Hands an engine loop its own message.
    #[inline(always)]
    pub fn turn(&mut self, number: u32, message: LoopMessage, context: &mut Context) {
        if self.loops.len() > MOST_IN_CPU_CACHE {
            prefetch(&self.loops[number as usize]);
        }
        self.loops[number as usize].handle(message, context);
    }

    #[inline]
    pub fn used_blocks(&mut self, replica: ReplicaId, context: &mut Context) -> u32 {
        self.ranks_at(replica, context.now(), context).map(|rank| rank.pool.used()).sum()
    }

    /// The tokens of a sequence that are cached on the GPU, on the rank that has the most.
    #[inline]
    pub fn cached_tokens(&mut self, replica: ReplicaId, look_up: LookUp, context: &mut Context) -> u32 {
        self.ranks_at(replica, context.now(), context).map(|rank| rank.pool.ask(look_up).tokens).fold(0, u32::max)
    }

    /// The tokens of a sequence that are in host memory, on the rank that has the most.
    pub fn host_tokens(&mut self, replica: ReplicaId, look_up: LookUp, context: &mut Context) -> u32 {
        self.ranks_at(replica, context.now(), context).map(|rank| rank.pool.host_tokens(look_up)).fold(0, u32::max)
    }

    /// The reporters of a replica's ranks, brought up to date for questions about time `at`.
    #[inline]
    pub fn reporters(
        &mut self,
        replica: ReplicaId,
        at: SimTime,
        context: &mut Context,
    ) -> impl Iterator<Item = &mut Reporter> {
        let loops = &mut self.loops[self.replicas[replica.index()].loops.clone()];
        loops.iter_mut().for_each(|own| own.report_until(at, context));
        loops.iter_mut().flat_map(EngineLoop::ranks).map(Rank::reporter)
    }

    /// What its `/metrics` showed at `at`, all ranks together.
    #[inline]
    pub fn metrics(&mut self, replica: ReplicaId, at: SimTime, context: &mut Context) -> Metrics {
        self.reporters(replica, at, context).map(|reporter| reporter.metrics(at)).sum()
    }

    /// A replica's totals at `at`, which may be ahead of the clock if nothing is due before it.
    pub fn totals(&mut self, replica: ReplicaId, at: SimTime, context: &mut Context) -> Totals {
        let (mut totals, mut ranks) = (Totals::default(), 0);
        for rank in self.ranks_at(replica, at, context) {
            let meter = rank.scheduler.meter_at(at, &rank.pool);
            totals.gauges += meter.gauges;
            totals.peak_blocks = totals.peak_blocks.max(meter.peak_blocks);
            totals.steps += meter.steps;
            totals.effort += meter.effort;
            ranks += 1;
        }
        totals.gauges.prefilling /= u128::from(ranks);
        Totals { peak_blocks: totals.peak_blocks.saturating_mul(ranks), ..totals }
    }

    /// Runs the steps of all stretches that end before `until`.
    pub fn catch_up(&mut self, until: SimTime, context: &mut Context) {
        self.loops.iter_mut().for_each(|own| own.catch_up(until, context));
    }

    pub fn forget_peaks(&mut self) {
        self.loops.iter_mut().flat_map(EngineLoop::ranks).for_each(|rank| rank.scheduler.forget_peak());
    }

    pub fn are_at_a_standstill(&self) -> bool {
        self.loops.iter().all(EngineLoop::is_at_a_standstill)
    }

    /// Whether no replica has a request or a block in use.
    pub fn are_all_empty(&mut self) -> bool {
        self.loops.iter_mut().flat_map(EngineLoop::ranks).all(|rank| rank.scheduler.is_empty() && rank.pool.used() == 0)
    }

    #[inline]
    fn ranks_at(&mut self, replica: ReplicaId, at: SimTime, context: &mut Context) -> impl Iterator<Item = &mut Rank> {
        let loops = &mut self.loops[self.replicas[replica.index()].loops.clone()];
        loops.iter_mut().for_each(|own| own.catch_up(at, context));
        loops.iter_mut().flat_map(EngineLoop::ranks)
    }

    /// The operating system hands a connection to any API server.
    fn balance(&mut self, replica: ReplicaId, job: &mut Job, now: SimTime) -> usize {
        let Replica { loops, balancers } = &mut self.replicas[replica.index()];
        let server = (Draws::new(self.seed, "api_server", job.index).nth(0) % balancers.len() as u64) as usize;
        job.api_server = server as u16;
        let ranks = self.loops[loops.clone()].iter_mut().flat_map(EngineLoop::ranks);
        balancers[server].pick(now, ranks.map(|rank| (rank.published_counts(now), rank.scheduler.taken_by(server))))
    }

    /// A rank's engine loop, and the rank's position in that loop.
    #[inline]
    fn find(&mut self, replica: ReplicaId, rank: usize) -> (&mut EngineLoop, usize) {
        let loops = &self.replicas[replica.index()].loops;
        let (number, place) = if loops.len() == 1 { (loops.start, rank) } else { (loops.start + rank, 0) };
        (&mut self.loops[number], place)
    }
}

impl Actor for Replicas {
    type Message = (ReplicaId, ReplicaMessage);
    type Peers<'a> = &'a mut Context;

    #[inline]
    fn handle(&mut self, (replica, message): Self::Message, context: &mut Context) {
        let loops = self.replicas[replica.index()].loops.clone();
        match message {
            ReplicaMessage::Enqueue(mut job) => {
                let is_single = self.replicas[replica.index()].balancers.is_empty();
                let rank = if is_single { 0 } else { self.balance(replica, &mut job, context.now()) };
                let (own, place) = self.find(replica, rank);
                own.enqueue(place, job, context);
            }
            ReplicaMessage::Loaded { sequence, intact } => {
                let (own, place) = self.find(replica, sequence.on.rank.into());
                own.finish_load(place, sequence.key, intact, context);
            }
            ReplicaMessage::Release(sequence) => {
                let (own, place) = self.find(replica, sequence.on.rank.into());
                own.unpin(place, sequence.key, context);
            }
            ReplicaMessage::Abort(request) => self.loops[loops].iter_mut().for_each(|own| own.abort(request, context)),
            ReplicaMessage::Start => self.loops[loops].iter_mut().for_each(|own| own.start(context)),
            ReplicaMessage::Uploaded => {
                self.shared_cache.iter().for_each(|own| own.finish_uploads(replica, context.now()))
            }
            ReplicaMessage::Fail => {
                self.shared_cache.iter().for_each(|own| own.disconnect(replica));
                self.loops[loops].iter_mut().for_each(|own| own.fail(context));
            }
        }
    }
}
