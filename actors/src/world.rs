//! All the simulated actors of one run, and the event loop that delivers their messages.

use std::ops::ControlFlow;
use std::sync::Arc;

use servesim_sim::{Actor, Key, Phase, Result, SimTime, Slab};

use crate::engine::Engine;
use crate::fabric::Fabric;
use crate::fleet::FleetConfig;
use crate::protocol::{
    Context, Conversation, LogEntry, Message, Observer, Packed, PoolId, ReplicaId, RequestMessage, RouterMessage,
    TraceEvent, TrafficMessage,
};
use crate::replica::{Replicas, Subscribers, Totals};
use crate::request::{Client, Request, RequestPeers};
use crate::router::{Router, RouterPeers};
use crate::scheduler::StepMode;
use crate::trace_window::{Measurements, Reading, Served, TraceWindow};

/// Messages between two calls of [`Driver::check`].
const CHECK_EVERY: u32 = 4096;

/// What brings a world its traffic, and decides how long it runs.
pub trait Driver {
    /// Why the driver stopped the run early.
    type Break;
    type Error;

    /// A workload's next conversation may [start](World::start) now: its [time](World::expect) has come, or a
    /// closed-loop client is free.
    fn due(&mut self, workload: u8, world: &mut World) -> Result<(), Self::Error>;

    /// An instant is over, and the clock is about to move to `next`.
    fn advance(&mut self, next: SimTime, world: &mut World) -> Result<ControlFlow<Self::Break>, Self::Error>;

    /// Called now and then, also within an instant.
    fn check(&mut self, world: &mut World) -> Result<(), Self::Error>;
}

pub struct World {
    context: Context,
    /// One for each workload.
    clients: Vec<Client>,
    has_timeouts: bool,
    sees_caches_late: bool,
    /// The `TrafficMessage`s on their way.
    expected: u64,
    /// The conversations that have started, and have a turn under way or to come.
    conversations: u64,
    requests: Slab<Request>,
    router: Router,
    replicas: Replicas,
    fabric: Fabric,
    window: TraceWindow,
    observers: Vec<Box<dyn Observer>>,
    /// What new replicas are made from, by pool.
    replica_configs: Vec<(Arc<Engine>, Subscribers)>,
    mode: StepMode,
}

impl World {
    pub fn new(
        fleet: &FleetConfig,
        seed: u64,
        clients: Vec<Client>,
        window: TraceWindow,
        observers: Vec<Box<dyn Observer>>,
    ) -> Self {
        let mut context =
            Context { log: (!observers.is_empty()).then(Vec::new), ..Context::new(window.bands().count()) };
        let router = Router::new(fleet, seed, &mut context);
        let step_log = observers.iter().any(|observer| observer.wants_steps());
        let cache_log = observers.iter().any(|observer| observer.wants_cache().is_some());
        let replica_configs = (0..).map(PoolId).zip(&fleet.pools).map(|(id, pool)| {
            (Arc::clone(&pool.engine), Subscribers { step_log, cache_log, interest: router.interest(id) })
        });
        // Where a step can take no time, several passes share an instant, and a skipped one would lose its place.
        let steps_take_time = fleet.pools.iter().all(|pool| pool.engine.steps_take_time());
        Self {
            replica_configs: replica_configs.collect(),
            mode: if steps_take_time { StepMode::Fast } else { StepMode::Stepwise },
            context,
            sees_caches_late: router.sees_caches_late(),
            has_timeouts: clients.iter().any(|client| client.timeout.is_some()),
            clients,
            expected: 0,
            conversations: 0,
            requests: Slab::default(),
            router,
            replicas: Replicas::new(seed),
            fabric: Fabric::new(fleet.kv_link),
            window,
            observers,
        }
    }

    /// Runs until the driver breaks, or no request is alive or still to come.
    pub fn run<D: Driver>(&mut self, driver: &mut D) -> Result<ControlFlow<D::Break>, D::Error> {
        let mut countdown = CHECK_EVERY;
        loop {
            while let Some(message) = self.context.queue.pop() {
                if let Some(workload) = message.open(
                    #[inline(always)]
                    |message| self.deliver(message),
                ) {
                    driver.due(workload, self)?;
                }
                countdown -= 1;
                if countdown == 0 {
                    countdown = CHECK_EVERY;
                    driver.check(self)?;
                }
            }
            if self.expected == 0 && self.requests.is_empty() {
                return Ok(ControlFlow::Continue(()));
            }
            match self.next_instant() {
                Some(next) => match driver.advance(next, self)? {
                    ControlFlow::Continue(()) => self.context.queue.advance(next),
                    stop => return Ok(stop),
                },
                None => self.close(),
            }
        }
    }

    /// Schedules a call of [`Driver::due`] for `workload` at `at`.
    #[inline]
    pub fn expect(&mut self, workload: u8, at: SimTime) {
        self.expected += 1;
        self.context.queue.tell_at(at, Phase::Arrive, Message::Traffic(TrafficMessage::Due(workload)));
    }

    /// Starts a conversation. Its first request arrives now.
    #[inline]
    pub fn start(&mut self, conversation: Conversation) {
        self.conversations += 1;
        self.spawn(conversation);
    }

    #[inline]
    pub fn now(&self) -> SimTime {
        self.context.now()
    }

    #[inline]
    pub fn requests_alive(&self) -> usize {
        self.requests.len()
    }

    #[inline]
    pub fn conversations(&self) -> u64 {
        self.conversations
    }

    #[inline]
    pub fn router(&self) -> &Router {
        &self.router
    }

    #[inline]
    pub fn window(&self) -> &TraceWindow {
        &self.window
    }

    /// The latency samples that have not gone to the window device. The driver takes them out.
    #[inline]
    pub fn trace_events(&mut self) -> &mut Vec<TraceEvent> {
        &mut self.context.trace.events
    }

    /// Each replica's pool and its totals at `at`. In this and every other method, `at` may be ahead of the clock if
    /// nothing is due before it.
    pub fn totals(&mut self, at: SimTime) -> impl Iterator<Item = (PoolId, Totals)> {
        let replicas = (0..self.replicas.len() as u16).map(ReplicaId);
        replicas.map(move |id| (self.router.fleet().pool_of(id), self.replicas.totals(id, at, &mut self.context)))
    }

    pub fn reading(&mut self, at: SimTime) -> Reading {
        let replicas = self.totals(at).map(|(_, totals)| totals.gauges).collect();
        self.window.reading(at, self.router.gauges(at), replicas)
    }

    /// Records a reading at each window's edge up to `until`.
    #[inline]
    pub fn read_edges(&mut self, until: SimTime) {
        while let Some(edge) = self.window.edge_by(until) {
            let reading = self.reading(edge);
            self.window.record(reading);
        }
    }

    /// What each workload has been served, including all of the instant `at`. Call this only when that instant is over.
    pub fn served(&mut self, at: SimTime) -> Vec<Served> {
        // A replica in a stretch has yet to deliver the steps that end at `at` itself.
        self.replicas.catch_up(SimTime(at.0 + 1), &mut self.context);
        self.window.served(&self.context.trace)
    }

    /// For each pool, its billed replicas times nanoseconds.
    pub fn billed(&mut self, at: SimTime) -> Vec<u128> {
        self.router.gauges(at).pools.iter().map(|pool| pool.billed).collect()
    }

    /// Returns the fewest and the most GPUs up to the latest reading. Resets that range and the replicas' peaks.
    pub fn take_extremes(&mut self) -> Option<(u32, u32)> {
        self.replicas.forget_peaks();
        self.router.take_gpu_range()
    }

    /// An error if an engine can never finish, or an observer has failed.
    pub fn check(&mut self) -> Result<()> {
        self.context.fault.take().map_or(Ok(()), Err)?;
        self.observers.iter_mut().try_for_each(|observer| observer.check())
    }

    /// After the last request: lets the copies that outlived their requests end, and checks that every block and
    /// charge was given back. Returns how many of the fleet's events did nothing, or were still to come.
    pub fn drain(&mut self) -> u32 {
        let mut late_events = 0;
        while let Some(next) = self.context.queue.next_instant() {
            self.context.queue.advance(next);
            while let Some(message) = self.context.queue.pop() {
                match message.open(|message| message) {
                    Message::Router(RouterMessage::Fleet(_)) => late_events += 1,
                    Message::Router(RouterMessage::Autoscale(_) | RouterMessage::Ready(_)) => {}
                    message => assert!(self.deliver(message).is_none(), "the traffic has ended"),
                }
            }
        }
        assert!(self.replicas.are_all_empty(), "a replica kept a request or a block");
        assert!(self.router.is_empty(), "the router kept a request or a charge");
        self.router.fleet().ignored_events() + late_events
    }

    /// `last` is the reading at the end of the last request. The observers have yet to be told to finish.
    pub fn finish(self, last: Reading) -> (Measurements, Vec<Box<dyn Observer>>) {
        (self.window.finish(last), self.observers)
    }

    /// The next instant that has a message. Timeouts of requests that have ended are ignored, and so are the steps of
    /// stalled ranks.
    #[inline(always)]
    fn next_instant(&mut self) -> Option<SimTime> {
        if self.has_timeouts {
            self.withdraw_timeouts();
        }
        if self.context.may_be_stalled && self.is_stalled() {
            return None;
        }
        self.context.queue.next_instant()
    }

    #[cold]
    fn is_stalled(&mut self) -> bool {
        self.context.may_be_stalled = false;
        self.context.queue.has_only_alarms()
            && self.router.has_waiting_requests()
            && self.replicas.are_at_a_standstill()
    }

    fn withdraw_timeouts(&mut self) {
        let is_stale = |message: &Packed| message.times_out().is_some_and(|key| !self.requests.contains(key));
        self.context.queue.withdraw(is_stale);
    }

    /// Requests are alive and nothing is due: they must be waiting for a replica that will never come.
    #[cold]
    fn close(&mut self) {
        assert!(self.router.has_waiting_requests(), "the run is stuck at {:?}", self.now());
        self.context.queue.tell(Phase::Control, Message::Router(RouterMessage::Close));
    }

    /// Returns the workload that is due, if the message is for the driver.
    #[inline(always)]
    fn deliver(&mut self, message: Message) -> Option<u8> {
        match message {
            Message::Replica(replica, message) => {
                if replica.index() >= self.replicas.len() {
                    self.create_replicas_up_to(replica);
                }
                self.replicas.handle((replica, message), &mut self.context);
            }
            Message::Loop(number, message) => {
                self.replicas.turn(number, message, &mut self.context);
                self.context.ends_soon.take().into_iter().for_each(|key| self.requests.prefetch(key));
            }
            Message::Router(message) => {
                self.router.handle(message, RouterPeers { replicas: &mut self.replicas, context: &mut self.context });
            }
            Message::Request(key, message) => self.deliver_to_request(key, message),
            Message::Fabric(pull) => self.fabric.handle(pull, &mut self.context.queue),
            Message::Traffic(message) => {
                self.expected -= 1;
                match message {
                    TrafficMessage::NextTurn(conversation) => self.spawn(*conversation),
                    TrafficMessage::Due(workload) => return Some(workload),
                }
            }
        }
        if self.context.log.is_some() {
            self.show_observers();
        }
        None
    }

    fn show_observers(&mut self) {
        let now = self.now();
        for entry in self.context.log.iter_mut().flat_map(|log| log.drain(..)) {
            self.observers.iter_mut().for_each(|observer| match &entry {
                LogEntry::Request(record) => observer.request(record),
                LogEntry::Step(record) => observer.step(record),
                LogEntry::Cache(rank, change) => observer.cache(now, *rank, change),
            });
        }
    }

    /// A replica is created when it first starts, which need not be in the order of the ids.
    #[cold]
    fn create_replicas_up_to(&mut self, replica: ReplicaId) {
        for id in (self.replicas.len() as u16..=replica.0).map(ReplicaId) {
            let (engine, subscribers) = &self.replica_configs[self.router.fleet().pool_of(id).index()];
            self.replicas.add(engine, *subscribers, self.mode);
        }
    }

    #[inline]
    fn deliver_to_request(&mut self, key: Key, message: RequestMessage) {
        // The request may have ended at the very instant of its timeout.
        let Some(request) = self.requests.get_mut(key) else { return };
        let (client, ends) =
            (&self.clients[usize::from(request.workload())], matches!(message, RequestMessage::Ended(..)));
        request.handle(message, RequestPeers { key, client, window: &mut self.window, context: &mut self.context });
        if ends {
            self.expected += u64::from(request.has_next_turn() || client.closed_loop);
            self.conversations -= u64::from(!request.has_next_turn());
            self.requests.remove(key);
        }
    }

    #[inline]
    fn spawn(&mut self, Conversation { first: mut order, later }: Conversation) {
        let client = &self.clients[usize::from(order.view.workload)];
        let (band, now) = (self.window.bands().of(&order.view), self.now());
        let key = self.requests.insert(|| Request::new(&order, later, band, now));
        let request = &mut self.requests[key];
        if self.sees_caches_late
            && let Some(pause) = request.pause()
        {
            order.content.shares_output |= self.router.may_see_answer_in_part(pause, client.timeout.is_some());
        }
        request.submit(*order, RequestPeers { key, client, window: &mut self.window, context: &mut self.context });
    }
}
