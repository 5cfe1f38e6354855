//! What a routing policy is shown: the replicas as they are, or as they reported themselves `view_delay` ago.

use std::sync::Arc;

use servesim_sim::{MinTree, SimTime, Span};

use super::shortlist::Shortlist;
use crate::engine::Engine;
use crate::kv_pool::{Groups, LookUp};
use crate::policy::routing::{Announced, FleetView, Polled, Prompt, Reads, Routing, Subscription};
use crate::protocol::{CacheEvents, CacheTier, Context, Interest, Job, Load, Metrics, ReplicaId};
use crate::replica::{Replicas, ReportedCache};

/// The router's counts for each replica. Only those that the pool's policy reads are kept up to date.
#[derive(Default)]
pub struct Counts {
    /// The load that each replica was sent, minus what it had reported done `view_delay` ago.
    pub loads: Vec<Load>,
    pub unfinished: Vec<u32>,
}

/// How the router sees one pool.
pub struct PoolView {
    pub engine: Arc<Engine>,
    groups: Groups,
    pub reads: Reads,
    pub subscription: Subscription,
    pub delay: Option<Span>,
    /// The requests of each replica that is up, as reported.
    by_load: MinTree,
    shortlist: Option<Shortlist>,
}

impl PoolView {
    /// The view of a pool that may grow to `replicas` replicas.
    pub fn new(engine: &Arc<Engine>, routing: &dyn Routing, delay: Option<Span>, replicas: u32) -> Self {
        let (reads, subscription) = (routing.reads(), routing.subscription());
        assert_ne!(subscription.polls, Some(Span::ZERO), "the routing policy's `polls` interval must be above zero");
        let (groups, by_load) = (Groups::new(engine), MinTree::default());
        let weights = subscription.shortlist.filter(|_| !subscription.kv_events);
        let shortlist = weights.and_then(|weights| Shortlist::new(weights, &groups, replicas));
        Self { engine: Arc::clone(engine), groups, reads, subscription, delay, by_load, shortlist }
    }

    /// `load` is None for a replica that is not up.
    #[inline]
    pub fn note_load(&mut self, replica: ReplicaId, load: Option<&Load>) {
        self.by_load.set(replica.index(), load.map(|load| load.requests.into()));
        self.shortlist.iter_mut().for_each(|shortlist| shortlist.note_load(replica, load));
    }

    pub fn interest(&self) -> Interest {
        let reads_late = |reads| self.delay.is_some() && self.reads == reads;
        let events = self.subscription.kv_events.then_some(CacheEvents::AtStepEnd);
        Interest {
            delay: self.delay.unwrap_or_default(),
            used_blocks: reads_late(Reads::KvUse) || reads_late(Reads::Everything),
            caches: events.or(reads_late(Reads::Everything).then_some(CacheEvents::AtOnce)),
            metrics: self.subscription.polls,
            directory: self.shortlist.is_some(),
        }
    }
}

pub struct View<'a> {
    pub pool_view: &'a PoolView,
    pub up: &'a [ReplicaId],
    pub counts: &'a Counts,
    pub replicas: &'a mut Replicas,
    pub context: &'a mut Context,
    pub job: &'a Job,
    /// For each tier, whether the policy has asked what is cached there.
    pub asked: [bool; 2],
}

impl View<'_> {
    /// The tokens that the router expects a replica to have cached, in the tiers that its policy looks at.
    #[inline]
    pub fn cached_if_asked(&mut self, replica: ReplicaId) -> u32 {
        let on_gpu = if self.asked[CacheTier::Gpu as usize] { self.cached_tokens(replica) } else { 0 };
        if self.asked[CacheTier::Host as usize] { on_gpu.max(self.host_tokens(replica)) } else { on_gpu }
    }

    #[inline]
    fn look_up(&self) -> LookUp<'_> {
        LookUp { content: &self.job.content, tokens: self.job.view.prompt_tokens }
    }

    /// The latest time for which reports have reached the router. None before the first report could have come.
    #[inline]
    fn horizon(&self) -> Option<SimTime> {
        self.context.now().0.checked_sub(self.pool_view.delay.unwrap_or_default().0).map(SimTime)
    }

    /// The largest result of `tokens` over the replica's ranks, on their reported caches of one tier.
    #[inline]
    fn reported(&mut self, replica: ReplicaId, tier: CacheTier, tokens: impl Fn(&ReportedCache) -> u32) -> u32 {
        let Some(at) = self.horizon() else { return 0 };
        self.replicas.reporters(replica, at, self.context).map(|own| tokens(own.cache(tier, at))).fold(0, u32::max)
    }

    fn reported_hit(&mut self, replica: ReplicaId, tier: CacheTier) -> u32 {
        assert_eq!(
            self.pool_view.reads,
            Reads::Everything,
            "to look at caches, a routing policy must return `Reads::Everything` from `reads`"
        );
        let Self { pool_view, job, .. } = *self;
        self.reported(replica, tier, |cache| {
            pool_view.groups.look_up(cache, &job.content, job.view.prompt_tokens).tokens
        })
    }

    #[inline]
    fn share(&self, used_blocks: u32) -> f64 {
        f64::from(used_blocks) / f64::from(self.pool_view.engine.usable_blocks())
    }
}

impl FleetView for View<'_> {
    fn replicas(&self) -> &[ReplicaId] {
        self.up
    }

    fn now(&self) -> SimTime {
        self.context.now()
    }

    fn request(&self) -> u64 {
        self.job.index
    }

    fn prompt(&self) -> Prompt<'_> {
        let LookUp { content, tokens } = self.look_up();
        Prompt::new(content, tokens)
    }

    fn load(&self, replica: ReplicaId) -> Load {
        self.counts.loads[replica.index()]
    }

    fn least_loaded(&self) -> ReplicaId {
        ReplicaId(self.pool_view.by_load.winner().index as u16)
    }

    fn kv_use(&mut self, replica: ReplicaId) -> f64 {
        let used = match self.pool_view.delay.map(|_| self.horizon()) {
            None => self.replicas.used_blocks(replica, self.context),
            Some(None) => 0,
            Some(Some(at)) => self.replicas.reporters(replica, at, self.context).map(|own| own.used_blocks(at)).sum(),
        };
        self.share(used)
    }

    fn cached_tokens(&mut self, replica: ReplicaId) -> u32 {
        self.asked[CacheTier::Gpu as usize] = true;
        if self.pool_view.delay.is_some() {
            return self.reported_hit(replica, CacheTier::Gpu);
        }
        let (content, tokens) = (&self.job.content, self.job.view.prompt_tokens);
        self.replicas.cached_tokens(replica, LookUp { content, tokens }, self.context)
    }

    fn host_tokens(&mut self, replica: ReplicaId) -> u32 {
        self.asked[CacheTier::Host as usize] = true;
        if self.pool_view.delay.is_some() {
            return self.reported_hit(replica, CacheTier::Host);
        }
        let (content, tokens) = (&self.job.content, self.job.view.prompt_tokens);
        self.replicas.host_tokens(replica, LookUp { content, tokens }, self.context)
    }

    fn shortlist(&self, limit: Option<i64>, list: &mut Vec<(ReplicaId, u32)>) {
        let Some((shortlist, directory)) = self.pool_view.shortlist.as_ref().zip(self.context.directory.as_ref())
        else {
            return;
        };
        match limit {
            Some(limit) => shortlist.list_up_to(limit, self.job, directory, list),
            None => list.extend(shortlist.lowest(self.job, directory)),
        }
    }

    fn unfinished(&self, replica: ReplicaId) -> u32 {
        assert!(self.pool_view.subscription.responses, "the routing policy has not subscribed to responses");
        self.counts.unfinished[replica.index()]
    }

    fn polled(&mut self, replica: ReplicaId) -> Polled {
        let interval = self.pool_view.subscription.polls.expect("the routing policy has not subscribed to polls").0;
        let poll = self.horizon().filter(|at| at.0 >= interval).map(|at| SimTime(at.0 - at.0 % interval));
        let Some(poll) = poll else { return Polled::default() };
        let Metrics { waiting, running, used_blocks } = self.replicas.metrics(replica, poll, self.context);
        Polled { waiting, running, kv_use: self.share(used_blocks) }
    }

    fn announced(&mut self, replica: ReplicaId) -> Announced {
        assert!(self.pool_view.subscription.kv_events, "the routing policy has not subscribed to KV events");
        let Self { pool_view, job, .. } = *self;
        let leading =
            |cache: &ReportedCache| pool_view.groups.leading_tokens(cache, &job.content, job.view.prompt_tokens);
        Announced {
            gpu: self.reported(replica, CacheTier::Gpu, leading),
            host: if pool_view.engine.host_blocks > 0 { self.reported(replica, CacheTier::Host, leading) } else { 0 },
        }
    }
}
