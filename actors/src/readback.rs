//! The device-readback actor: one engine loop's GPU timeline, and its ranks' links to the host.
//!
//! Batches pass through the pipeline's stages in order, one at a time in each, and a batch's tokens reach the scheduler
//! once its outputs are read back. Ranks in lockstep take as long as the slowest. KV offloads and reloads queue for
//! their rank's link in turn. A readback doesn't queue behind them, but gets half the link while they last.

use std::ops::Range;
use std::sync::Arc;

use servesim_sim::{Ask, BatchShape, ReachSums, SimTime, Span};
use smallvec::SmallVec;

use crate::engine::Engine;
use crate::protocol::RankId;

/// One rank's part of a step.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub shape: &'a BatchShape,
    pub reach_sums: &'a [ReachSums],
}

/// Run a step, with work for each rank, as soon as it is `ready` and the first stage is free. Answered with when it
/// starts and when its tokens are on the host.
pub struct Launch<Ranks> {
    pub ready: SimTime,
    pub ranks: Ranks,
}

/// The step launched last starts `now`, with `work` in place of one rank's dummy batch. Answered with its new end.
pub struct Join<'a> {
    pub now: SimTime,
    pub work: Work<'a>,
}

/// A stretch has run until this time. Each of its steps had the same tokens as the step launched last.
pub struct Repeated(pub SimTime);

/// Copy blocks over a rank's link, in either direction. Answered with when they have arrived.
pub struct CopyBlocks {
    pub now: SimTime,
    pub rank: RankId,
    pub blocks: u32,
}

/// Drop whatever is under way.
pub struct Halt(pub SimTime);

pub struct DeviceReadback {
    engine: Arc<Engine>,
    /// When each stage, and each rank's link, is next free.
    stages: SmallVec<[SimTime; 1]>,
    links: SmallVec<[SimTime; 1]>,
    /// When all links are free.
    links_free: SimTime,
    /// In lockstep, the sum and the largest of the ranks' tokens in the step launched last.
    tokens: (u32, u32),
}

impl DeviceReadback {
    pub fn new(engine: Arc<Engine>, ranks: usize) -> Self {
        let (stages, links) = (vec![SimTime::ZERO; engine.stages as usize].into(), vec![SimTime::ZERO; ranks].into());
        Self { engine, stages, links, links_free: SimTime::ZERO, tokens: (0, 0) }
    }

    /// Whether a step launched from now on could meet a KV copy on a link.
    #[inline]
    pub fn link_is_contended(&self) -> bool {
        self.links_free > self.stages[self.stages.len() - 1]
    }

    /// The time of the layers that span all ranks, in a step like the last one.
    #[inline]
    pub fn shared_time(&self, stage: usize) -> Span {
        self.engine.shared_time(stage, self.tokens)
    }

    /// The time that the readbacks of a step ending at `end` lose to KV copies. At half the rate, their bytes take
    /// twice as long.
    #[cold]
    fn contention<'a>(&mut self, end: SimTime, ranks: impl Iterator<Item = Work<'a>>) -> Span {
        let (link, mut longest) = (self.engine.host_link.expect("a host tier needs a model"), Span::ZERO);
        for (free, work) in self.links.iter_mut().zip(ranks).filter(|(free, _)| **free > end) {
            let lost = link.bandwidth.time_for(self.engine.timing.readback_bytes(work.shape));
            (*free, longest) = (*free + lost, longest.max(lost));
            self.links_free = self.links_free.max(*free);
        }
        longest
    }
}

impl<'a, Ranks: ExactSizeIterator<Item = Work<'a>> + Clone> Ask<Launch<Ranks>> for DeviceReadback {
    type Answer = Range<SimTime>;
    #[inline(always)]
    fn ask(&mut self, Launch { ready, ranks }: Launch<Ranks>) -> Range<SimTime> {
        if ranks.len() > 1 {
            let tokens = ranks.clone().map(|work| work.shape.tokens());
            self.tokens = tokens.fold((0, 0), |(total, most), own| (total.saturating_add(own), most.max(own)));
        }
        let start = self.stages[0].max(ready);
        let mut end = start;
        for (stage, free) in self.stages.iter_mut().enumerate() {
            let mut slowest = Span::ZERO;
            for work in ranks.clone() {
                slowest = slowest.max(self.engine.rank_time(stage, work.shape, work.reach_sums));
            }
            end = end.max(*free) + slowest + self.engine.shared_time(stage, self.tokens);
            *free = end;
        }
        if self.links_free > end {
            end = end + self.contention(end, ranks);
            *self.stages.last_mut().expect("there is a stage") = end;
        }
        start..end
    }
}

impl Ask<Join<'_>> for DeviceReadback {
    type Answer = SimTime;
    fn ask(&mut self, Join { now, work }: Join) -> SimTime {
        assert_eq!(self.stages.len(), 1, "in a pipeline the step has started already");
        let slowest = self.stages[0] - (now + self.shared_time(0));
        let ((total, most), own) = (self.tokens, work.shape.tokens());
        self.tokens = (total - self.engine.dummy_batch().tokens() + own, most.max(own));
        self.stages[0] = now + slowest.max(self.engine.rank_time(0, work.shape, work.reach_sums)) + self.shared_time(0);
        self.stages[0]
    }
}

impl Ask<Repeated> for DeviceReadback {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Repeated(until): Repeated) {
        self.stages[0] = until;
    }
}

impl Ask<CopyBlocks> for DeviceReadback {
    type Answer = SimTime;
    fn ask(&mut self, CopyBlocks { now, rank: RankId { rank, .. }, blocks }: CopyBlocks) -> SimTime {
        let link = self.engine.host_link.expect("a host tier needs a model");
        // An independent rank is the only rank of its loop.
        let place = usize::from(rank) % self.links.len();
        let free = &mut self.links[place];
        *free = now.max(*free) + link.copy_time(u64::from(blocks) * self.engine.kv.block_bytes);
        self.links_free = self.links_free.max(*free);
        *free
    }
}

impl Ask<Halt> for DeviceReadback {
    type Answer = ();
    fn ask(&mut self, Halt(now): Halt) {
        self.stages.fill(now);
        self.links.fill(now);
        self.links_free = now;
    }
}
