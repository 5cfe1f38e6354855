//! All the simulated actors of one run, and the delivery of each message to its addressee.

use std::sync::Arc;

use servesim_actors::content::Labelling;
use servesim_actors::engine::Engine;
use servesim_actors::fabric::Fabric;
use servesim_actors::message::{Message, Post, ReplicaId, RequestMessage, RouterMessage, TrafficMessage};
use servesim_actors::observer::Observer;
use servesim_actors::policy::routing::Reads;
use servesim_actors::replica::{Audience, Replica};
use servesim_actors::request::{Client, Conversation, Request, RequestPeers};
use servesim_actors::router::{Group, Router, RouterPeers, RouterSettings};
use servesim_actors::scheduler::Pace;
use servesim_actors::trace_window::{Reading, TraceWindow};
use servesim_actors::window_device::Layout;
use servesim_sim::{Actor, Key, Phase, Queue, Result, SimTime, Slab, Span};

use crate::resolve::cluster;
use crate::traffic::{Feed, Stall};
use crate::{Scenario, spec};

pub struct Source {
    pub feed: Feed,
    client: Client,
    /// In an open loop, the conversation that the next `Due` starts.
    upcoming: Option<Conversation>,
}

pub struct World {
    pub post: Post,
    pub sources: Vec<Source>,
    /// The `TrafficMessage`s on their way.
    expected: u64,
    pub requests: Slab<Request>,
    pub router: Router,
    pub replicas: Vec<Replica>,
    fabric: Fabric,
    /// What new replicas are made from, by role.
    engines: Vec<Arc<Engine>>,
    audiences: Vec<Audience>,
    pace: Pace,
}

pub fn labelling(observers: &[Box<dyn Observer>]) -> Option<Labelling> {
    observers.iter().filter_map(|observer| observer.wants_cache()).max()
}

impl World {
    pub fn new(
        scenario: &Scenario,
        layout: Layout,
        feeds: Vec<Feed>,
        observers: Vec<Box<dyn Observer>>,
    ) -> Result<Self> {
        let spec = &scenario.spec;
        let view_delay = Some(spec.cluster.view_delay).filter(|delay| *delay > Span::ZERO);
        let (step_log, cache_log) =
            (observers.iter().any(|observer| observer.wants_steps()), labelling(&observers).is_some());
        let (mut groups, mut audiences) = (Vec::new(), Vec::new());
        for pool in scenario.pools() {
            let routing = scenario.routing(pool)?;
            audiences.push(Audience {
                step_log,
                cache_log,
                delayed_view: view_delay.filter(|_| routing.reads() == Reads::Everything),
            });
            groups.push((Group::new(Arc::clone(&pool.engine), routing), pool.replicas));
        }
        let engines: Vec<_> = scenario.pools().map(|pool| Arc::clone(&pool.engine)).collect();

        let bounds = scenario
            .workloads
            .iter()
            .map(|workload| scenario.slo_of(workload).map(spec::Slo::per_request).unwrap_or_default());
        let mut post = Post { queue: Queue::default(), window: TraceWindow::new(layout, bounds.collect()), observers };
        let settings = RouterSettings {
            max_model_len: scenario.tightest_pool().settings.max_model_len,
            view_delay,
            admission: cluster::admission(spec)?,
            autoscaler: cluster::autoscaler(spec)?,
        };
        let router = Router::new(settings, groups, &mut post);
        for (at, event) in cluster::events(spec)? {
            post.queue.tell_at(at, Phase::Control, Message::Router(RouterMessage::Fleet(event)));
        }

        let fabric = Fabric::new(scenario.kv_link());
        let sources = feeds.into_iter().zip(&scenario.workloads);
        let sources =
            sources.map(|(feed, workload)| Source { feed, client: workload.client, upcoming: None }).collect();
        // Where a step can take no time, several passes share an instant, and a skipped one would lose its place.
        let pace = if engines.iter().all(|engine| engine.steps_take_time()) { Pace::Fast } else { Pace::Stepwise };
        let (requests, replicas) = Default::default();
        Ok(Self { post, sources, expected: 0, requests, router, replicas, fabric, engines, audiences, pace })
    }

    /// Sets each workload going.
    pub fn start(&mut self, scenario: &Scenario) -> Result<(), Stall> {
        for (position, workload) in scenario.workloads.iter().enumerate() {
            match workload.spec.concurrency {
                Some(clients) => {
                    (0..clients).for_each(|_| self.expect(position as u8, self.sources[position].feed.start()))
                }
                None => self.look_ahead(position as u8)?,
            }
        }
        Ok(())
    }

    /// Whether a request is alive or still to come.
    #[inline]
    pub fn has_traffic(&self) -> bool {
        self.expected > 0 || !self.requests.is_empty()
    }

    #[inline]
    pub fn deliver(&mut self, message: Message) -> Result<(), Stall> {
        match message {
            Message::Scheduler(replica, message) => {
                if replica.index() >= self.replicas.len() {
                    self.make_room(replica);
                }
                self.replicas[replica.index()].deliver(message, &mut self.post);
            }
            Message::Router(message) => {
                self.router.handle(message, RouterPeers { replicas: &mut self.replicas, post: &mut self.post });
            }
            Message::Request(key, message) => self.deliver_to_request(key, message),
            Message::Fabric(pull) => self.fabric.handle(pull, &mut self.post.queue),
            Message::Traffic(message) => self.bring_traffic(message)?,
        }
        Ok(())
    }

    /// The totals at `at`, which may be ahead of the clock if nothing is due before it.
    pub fn reading(&mut self, at: SimTime) -> Reading {
        let replicas = self.replicas.iter_mut().map(|replica| replica.meter(at, &mut self.post).gauges).collect();
        Reading { at, flow: self.post.window.flow, fleet: self.router.meter(at), replicas }
    }

    /// A replica comes into being when it first starts, which need not be in the order of the numbers.
    #[cold]
    fn make_room(&mut self, replica: ReplicaId) {
        for number in self.replicas.len() as u16..=replica.0 {
            let role = self.router.role_of(ReplicaId(number)) as usize;
            self.replicas.push(Replica::new(ReplicaId(number), &self.engines[role], self.audiences[role], self.pace));
        }
    }

    #[inline]
    fn deliver_to_request(&mut self, key: Key, message: RequestMessage) {
        // A timeout outlives a request that finished in time.
        let Some(request) = self.requests.get_mut(key) else { return };
        let (client, ends) =
            (&self.sources[usize::from(request.workload())].client, matches!(message, RequestMessage::Ended(..)));
        self.expected += u64::from(ends && (request.has_next_turn() || client.closed_loop));
        request.handle(message, RequestPeers { key, client, post: &mut self.post });
        if ends {
            self.requests.remove(key);
        }
    }

    fn bring_traffic(&mut self, message: TrafficMessage) -> Result<(), Stall> {
        self.expected -= 1;
        match message {
            TrafficMessage::NextTurn(conversation) => self.spawn(*conversation),
            TrafficMessage::Due(workload) => {
                let source = &mut self.sources[usize::from(workload)];
                if let Some(conversation) = source.upcoming.take() {
                    self.spawn(conversation);
                    self.look_ahead(workload)?;
                } else if let Some(conversation) = source.feed.next_now(self.post.now())? {
                    self.spawn(conversation);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn spawn(&mut self, conversation: Conversation) {
        let client = &self.sources[usize::from(conversation.first.view.workload)].client;
        let (request, order) = Request::new(conversation, self.post.now());
        let key = self.requests.insert(request);
        self.requests[key].submit(order, RequestPeers { key, client, post: &mut self.post });
    }

    fn look_ahead(&mut self, workload: u8) -> Result<(), Stall> {
        let source = &mut self.sources[usize::from(workload)];
        if let Some((at, conversation)) = source.feed.next_timed()? {
            source.upcoming = Some(conversation);
            self.expect(workload, at);
        }
        Ok(())
    }

    #[inline]
    fn expect(&mut self, workload: u8, at: SimTime) {
        self.expected += 1;
        self.post.queue.tell_at(at, Phase::Arrive, Message::Traffic(TrafficMessage::Due(workload)));
    }
}
