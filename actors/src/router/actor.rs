//! From a request's submission to its replica, and what replicas report back.

use servesim_sim::{Actor, Phase, SimTime, Span};

use super::gateway::Gateway;
use super::observed::Observed;
use super::view::{Counts, PoolView, View};
use crate::engine::Role;
use crate::fleet::{Autoscaler, Fleet, FleetConfig, History};
use crate::policy::admission::Admission;
use crate::policy::routing::{Reads, Routing};
use crate::protocol::{
    CacheEvents, Context, Directory, FleetGauges, Handoff, Interest, Job, Load, Message, Outcome, PoolId, Progress,
    Pull, Refusal, ReplicaId, ReplicaMessage, RequestMessage, RouterMessage, Stage,
};
use crate::replica::Replicas;

/// The routing, the gateway queue and the autoscaler of one pool.
struct Route {
    routing: Box<dyn Routing>,
    pool_view: PoolView,
    autoscaler: Option<Autoscaler>,
    gateway: Gateway,
    /// The requests sent to a replica that has not started them. Counted only if a policy reads the count.
    queued: u64,
    counts_queue: bool,
}

impl Route {
    #[inline]
    fn backlog(&self) -> u64 {
        self.queued + self.gateway.len()
    }
}

pub struct Router {
    fleet: Fleet,
    admission: Vec<Box<dyn Admission>>,
    /// Whether the routing policy may reject a new request, before the admission policies are asked.
    router_sheds: bool,
    /// One for each pool.
    routes: Vec<Route>,
    /// Where a request goes first, and where it decodes. They differ only in a disaggregated fleet.
    prefilling: PoolId,
    decoding: PoolId,
    counts: Counts,
    max_model_len: u32,
}

pub struct RouterPeers<'a> {
    pub replicas: &'a mut Replicas,
    pub context: &'a mut Context,
}

impl Router {
    pub fn new(config: &FleetConfig, seed: u64, context: &mut Context) -> Self {
        let admission: Vec<_> = config.queue_limits.iter().chain(&config.rate_limits).map(|make| make(seed)).collect();
        let routes = (0..).map(PoolId).zip(&config.pools).map(|(id, pool)| {
            let autoscale = config.autoscalers.iter().find(|own| own.pool == id);
            let (routing, autoscaler) = ((pool.routing)(seed), autoscale.map(|own| Autoscaler::new(own, pool, seed)));
            let most_replicas = autoscale.map_or(pool.replicas, |own| own.max_replicas);
            let pool_view = PoolView::new(&pool.engine, &*routing, config.view_delay, most_replicas);
            let counts_queue = pool_view.reads == Reads::Everything
                || autoscaler.as_ref().is_some_and(|own| !own.scrapes())
                || !admission.is_empty();
            Route { routing, pool_view, autoscaler, gateway: Gateway::default(), queued: 0, counts_queue }
        });
        let (routes, decoding) =
            (routes.collect(), config.pool_for(Role::Serve).expect("a fleet has a pool that decodes"));
        let mut router = Self {
            fleet: Fleet::new(&config.pools, context),
            admission,
            router_sheds: config.router_sheds,
            routes,
            prefilling: config.pool_for(Role::Prefill).unwrap_or(decoding),
            decoding,
            counts: Counts::default(),
            max_model_len: config.max_model_len,
        };
        if router.routes.iter().any(|route| route.pool_view.interest().directory) {
            context.directory = Some(Directory::new(config.view_delay.unwrap_or_default()));
        }
        router.apply_fleet_changes(context);
        router.wake_autoscalers(context);
        for (at, event) in &config.events {
            context.queue.tell_at(*at, Phase::Control, Message::Router(RouterMessage::Fleet(*event)));
        }
        router
    }

    #[inline]
    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    pub fn autoscalers(&self) -> impl Iterator<Item = &Autoscaler> {
        self.routes.iter().filter_map(|route| route.autoscaler.as_ref())
    }

    pub fn scaling_histories(&self) -> Vec<History> {
        self.autoscalers().map(|autoscaler| autoscaler.history(&self.fleet)).collect()
    }

    /// What a pool's replicas must keep for its routing policy and its autoscaler.
    pub fn interest(&self, pool: PoolId) -> Interest {
        let Route { pool_view, autoscaler, .. } = &self.routes[pool.index()];
        let (interest, is_scraped) = (pool_view.interest(), autoscaler.as_ref().is_some_and(Autoscaler::scrapes));
        Interest { metrics: interest.metrics.or(is_scraped.then_some(Span::ZERO)), ..interest }
    }

    /// Whether the router learns what the decoding replicas have cached from their reports, instead of at once.
    pub fn sees_caches_late(&self) -> bool {
        self.interest(self.decoding).caches.is_some()
    }

    /// Whether the replicas' reports may show only a part of an answer when the next turn comes, `pause` after its end.
    /// If so, it matters at which step each of the answer's blocks was cached.
    pub fn may_see_answer_in_part(&self, pause: Span, may_abort: bool) -> bool {
        let Interest { delay, caches, .. } = self.interest(self.decoding);
        pause < delay || (may_abort && caches == Some(CacheEvents::AtStepEnd))
    }

    /// The fleet's gauges at `at`, which may be ahead of the clock if nothing is due before it.
    pub fn gauges(&mut self, at: SimTime) -> FleetGauges {
        let gateway = self.routes.iter_mut().map(|route| route.gateway.gauge(at)).sum();
        FleetGauges { pools: self.fleet.gauges(at), gateway }
    }

    /// The fewest and the most GPUs that were paid for between the last call and the latest gauges.
    pub fn take_gpu_range(&mut self) -> Option<(u32, u32)> {
        self.fleet.take_gpu_range()
    }

    /// Whether any request is waiting for a replica to come up.
    pub fn has_waiting_requests(&self) -> bool {
        self.routes.iter().any(|route| route.gateway.len() > 0)
    }

    /// Whether nothing is charged to any replica or waits for one.
    pub fn is_empty(&self) -> bool {
        self.fleet.is_idle() && self.routes.iter().all(|route| route.backlog() == 0)
    }

    fn submit(&mut self, mut job: Box<Job>, peers: &mut RouterPeers) {
        let longest = self.routes[self.decoding.index()].pool_view.engine.longest_sequence(
            &job.view,
            (job.declares_max_tokens, job.ignores_eos),
            self.max_model_len,
        );
        let longest = match longest.and_then(|longest| self.refusal(&job, peers).map_or(Ok(longest), Err)) {
            Ok(longest) => longest,
            Err(refusal) => return peers.context.end(job, Outcome::Rejected(refusal)),
        };
        (job.stop, job.limit) = (job.stop.min(longest), job.limit.min(longest));
        self.route(job, peers);
    }

    #[inline]
    fn refusal(&mut self, job: &Job, RouterPeers { replicas, context }: &mut RouterPeers) -> Option<Refusal> {
        if self.router_sheds {
            let (Route { routing, pool_view, .. }, up) =
                (&mut self.routes[self.prefilling.index()], self.fleet.up(self.prefilling));
            let mut view = View { pool_view, up, counts: &self.counts, replicas, context, job, asked: [false; 2] };
            if !routing.admits(&job.view, &mut view) {
                return Some(Refusal::Admission);
            }
        }
        let (now, queued) = (context.now(), self.routes.iter().map(Route::backlog).sum());
        (!self.admission.iter_mut().all(|policy| policy.admits(now, &job.view, queued))).then_some(Refusal::Admission)
    }

    fn route(&mut self, mut job: Box<Job>, RouterPeers { replicas, context }: &mut RouterPeers) {
        let now = context.now();
        if job.deadline.is_some_and(|deadline| deadline <= now) {
            return context.end(job, Outcome::Aborted);
        }
        self.wake_autoscalers(context);
        let pool = if job.handoff.is_none() { self.prefilling } else { self.decoding };
        let (Route { routing, pool_view, autoscaler, gateway, queued, counts_queue }, up) =
            (&mut self.routes[pool.index()], self.fleet.up(pool));
        autoscaler.iter_mut().for_each(|autoscaler| autoscaler.note_request(now));
        if up.is_empty() {
            job.clock.enter(Stage::Gateway, now);
            return gateway.push(job, now);
        }

        let mut view = View { pool_view, up, counts: &self.counts, replicas, context, job: &job, asked: [false; 2] };
        let replica = routing.pick(&job.view, &mut view);
        assert!(
            self.fleet.is_up(replica) && self.fleet.pool_of(replica) == pool,
            "the routing policy chose {replica:?}, which is not in its view"
        );
        let cached = view.cached_if_asked(replica);

        // Each part of a charge costs a report from the replica, so the charge includes only what a policy reads.
        let (detailed, length) = (pool_view.reads == Reads::Everything, job.num_tokens);
        let prefill_tokens = if detailed && job.handoff.is_none() { length.saturating_sub(cached).into() } else { 0 };
        job.charge = Load { requests: 1, queued: (*counts_queue).into(), prefill_tokens, prompt_tokens: length.into() };
        job.replica = Some(replica);
        job.clock.enter(Stage::FrontEnd, now);
        *queued += u64::from(*counts_queue);
        let at = now + pool_view.engine.timing.front_end(length);
        self.fleet.add_load(replica, job.charge);
        if pool_view.reads != Reads::Nothing {
            let load = &mut self.counts.loads[replica.index()];
            *load += job.charge;
            pool_view.note_load(replica, Some(load));
        }
        if pool_view.subscription.responses {
            self.counts.unfinished[replica.index()] += 1;
            job.awaited = Some(Progress::FirstToken);
        }
        if job.deadline.is_some() {
            context.tell_request(&job, RequestMessage::Routed(replica));
        }
        context.queue.tell_at(at, Phase::Arrive, Message::Replica(replica, ReplicaMessage::Enqueue(job)));
    }

    #[inline]
    fn remove_load(&mut self, replica: ReplicaId, load: Load, context: &mut Context) {
        self.fleet.remove_load(replica, load, context.now());
        let route = &mut self.routes[self.fleet.pool_of(replica).index()];
        route.queued -= u64::from(load.queued);
        match route.pool_view.delay {
            _ if route.pool_view.reads == Reads::Nothing => {}
            None => self.on_report(replica, load),
            Some(delay) => {
                let report = Message::Router(RouterMessage::Report(replica, load));
                context.queue.tell_at(context.now() + delay, Phase::Complete, report);
            }
        }
    }

    #[inline]
    fn on_report(&mut self, replica: ReplicaId, done: Load) {
        let load = &mut self.counts.loads[replica.index()];
        *load -= done;
        if !(Load { queued: 0, ..done }).is_zero() && self.fleet.is_up(replica) {
            self.routes[self.fleet.pool_of(replica).index()].pool_view.note_load(replica, Some(load));
        }
    }

    fn on_response(&mut self, replica: ReplicaId, request: u64, progress: Progress, now: SimTime) {
        let routing = &mut self.routes[self.fleet.pool_of(replica).index()].routing;
        match progress {
            Progress::FirstToken => routing.on_first_token(now, request, replica),
            Progress::End => {
                self.counts.unfinished[replica.index()] -= 1;
                routing.on_end(now, request, replica);
            }
        }
    }

    /// Updates the routing after replicas have come up or ceased to be up.
    fn apply_fleet_changes(&mut self, context: &mut Context) {
        self.counts.loads.resize(self.fleet.replicas(), Load::default());
        self.counts.unfinished.resize(self.fleet.replicas(), 0);
        for replica in self.fleet.take_changes() {
            let (route, is_up) = (&mut self.routes[self.fleet.pool_of(replica).index()], self.fleet.is_up(replica));
            route.pool_view.note_load(replica, is_up.then(|| &self.counts.loads[replica.index()]));
            if !is_up {
                route.routing.on_removal(context.now(), replica);
            }
            // The gateway empties in the arrival phase, so that all replicas that come up together share it.
            for job in is_up.then(|| route.gateway.take_all(context.now())).into_iter().flatten() {
                context.queue.tell(Phase::Arrive, Message::Router(RouterMessage::Resubmit(job)));
            }
        }
    }

    #[inline]
    fn wake_autoscalers(&mut self, context: &mut Context) {
        self.routes.iter_mut().filter_map(|route| route.autoscaler.as_mut()).for_each(|own| own.wake(context));
    }

    fn autoscale(&mut self, pool: PoolId, RouterPeers { replicas, context }: &mut RouterPeers) {
        let (route, now, up) = (&mut self.routes[pool.index()], context.now(), self.fleet.up(pool));
        let (usable_blocks, gateway_queue) = (route.pool_view.engine.usable_blocks(), route.gateway.len());
        let (backlog, is_stalled) = (route.backlog(), pool != self.decoding && self.fleet.working(self.decoding) == 0);
        let mut observed = Observed { up, usable_blocks, gateway_queue, backlog, is_stalled, replicas, context };
        let autoscaler = route.autoscaler.as_mut().expect("only an autoscaler sends this");
        let decision = autoscaler.decide(now, &self.fleet, &mut observed);
        autoscaler.act(decision, &mut self.fleet, context);
        self.apply_fleet_changes(context);
    }

    fn release(&mut self, Handoff { sequence, .. }: Handoff, context: &mut Context) {
        let replica = sequence.on.replica;
        context.queue.tell(Phase::Complete, Message::Replica(replica, ReplicaMessage::Release(sequence)));
        self.remove_load(replica, Load::HANDOFF, context);
    }

    fn finish_transfer(&mut self, Pull { from, to: sequence, .. }: Pull, context: &mut Context) {
        let intact = !self.fleet.has_failed_since(from.sequence.on.replica, from.since);
        context
            .queue
            .tell(Phase::Complete, Message::Replica(sequence.on.replica, ReplicaMessage::Loaded { sequence, intact }));
        self.release(from, context);
    }

    fn abort(&mut self, arrival: SimTime, index: u64, context: &mut Context) {
        if let Some(job) = self.routes.iter_mut().find_map(|route| route.gateway.remove(arrival, index, context.now()))
        {
            context.end(job, Outcome::Aborted);
            self.wake_scrapers(context);
        }
    }

    /// Wakes the Kubernetes autoscalers, which would otherwise miss a change of the gateway's queue.
    fn wake_scrapers(&mut self, context: &mut Context) {
        let autoscalers = self.routes.iter_mut().filter_map(|route| route.autoscaler.as_mut());
        autoscalers.filter(|own| own.scrapes()).for_each(|own| own.wake(context));
    }

    fn close(&mut self, context: &mut Context) {
        for route in &mut self.routes {
            route
                .gateway
                .take_all(context.now())
                .for_each(|job| context.end(job, Outcome::Rejected(Refusal::NoReplica)));
        }
        self.wake_scrapers(context);
    }
}

impl Actor for Router {
    type Message = RouterMessage;
    type Peers<'a> = RouterPeers<'a>;

    #[inline]
    fn handle(&mut self, message: RouterMessage, mut peers: RouterPeers) {
        match message {
            RouterMessage::Submit(job) => self.submit(job, &mut peers),
            RouterMessage::Resubmit(job) => self.route(job, &mut peers),
            RouterMessage::Abort(arrival, index) => self.abort(arrival, index, peers.context),
            RouterMessage::LoadRemoved(replica, load) => self.remove_load(replica, load, peers.context),
            RouterMessage::Release(handoff) => self.release(handoff, peers.context),
            RouterMessage::Transferred(pull) => self.finish_transfer(*pull, peers.context),
            RouterMessage::Response(replica, request, progress) => {
                self.on_response(replica, request, progress, peers.context.now());
            }
            RouterMessage::Report(replica, load) => self.on_report(replica, load),
            RouterMessage::Fleet(event) => {
                self.fleet.apply(event, peers.context);
                self.apply_fleet_changes(peers.context);
                self.wake_autoscalers(peers.context);
            }
            RouterMessage::Ready(replica) => {
                self.fleet.finish_startup(replica, peers.context);
                self.apply_fleet_changes(peers.context);
            }
            RouterMessage::Autoscale(pool) => self.autoscale(pool, &mut peers),
            RouterMessage::Close => self.close(peers.context),
        }
    }
}
