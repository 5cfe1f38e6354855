//! Sizes one pool: runs a controller's timer, applies its decisions, and records the history.

use servesim_sim::{Phase, SimTime, Span};

use super::config::{AutoscaleConfig, Controller, PoolConfig};
use super::history::{Heading, History, Resize};
use super::kubernetes::Kubernetes;
use super::members::Fleet;
use super::observation::{Decision, Observation};
use super::tracking::Tracking;
use crate::protocol::{Context, Message, PoolId, RouterMessage};

enum State {
    Tracking(Tracking),
    Kubernetes(Box<Kubernetes>),
}

pub struct Autoscaler {
    config: AutoscaleConfig,
    state: State,
    /// The timer stops while nothing can change, so that a quiet period of a trace costs nothing to simulate.
    asleep: bool,
    /// When the replicas that were last added finish starting.
    ready: SimTime,
    /// When the load last needed the whole pool.
    last_needed: SimTime,
    heading: Heading,
    history: History,
}

impl Autoscaler {
    pub fn new(config: &AutoscaleConfig, pool: &PoolConfig, seed: u64) -> Self {
        let state = match &config.controller {
            Controller::Tracking(policy) => State::Tracking(Tracking::new(policy(seed))),
            Controller::Kubernetes(own) => {
                State::Kubernetes(Box::new(Kubernetes::new(config, own, pool.replicas, pool.engine.usable_blocks())))
            }
        };
        let ((ready, last_needed, resizes, last_request, longest_drain), heading) =
            (Default::default(), Heading::Undecided);
        let history = History { pool: config.pool, resizes, last_request, last_heading: heading, longest_drain };
        Self { config: config.clone(), state, asleep: true, ready, last_needed, heading, history }
    }

    pub fn pool(&self) -> PoolId {
        self.config.pool
    }

    /// Whether it reads the replicas' metrics. If not, it counts their queues itself.
    pub fn scrapes(&self) -> bool {
        matches!(self.state, State::Kubernetes(_))
    }

    pub fn history(&self, fleet: &Fleet) -> History {
        History { longest_drain: fleet.longest_drain(self.pool()), ..self.history.clone() }
    }

    /// Whether the pool is at `max_replicas`, and its newest replicas were up by `since`.
    pub fn is_at_its_largest(&self, fleet: &Fleet, since: SimTime) -> bool {
        self.ready <= since && self.size(fleet) >= self.config.max_replicas
    }

    /// Whether the time from `since` to `now` shows the autoscaler's long-run behaviour: it has stopped shrinking the
    /// pool, or has completed whole swings.
    pub fn has_found_its_size(&self, fleet: &Fleet, since: SimTime, now: SimTime) -> bool {
        let AutoscaleConfig { min_replicas, interval, cooldown, startup, .. } = self.config;
        let is_smallest = self.size(fleet) <= min_replicas.max(1);
        let settling_time = (interval + if is_smallest { Span::ZERO } else { cooldown + startup }) * 2;
        let has_shrunk = self.history.resizes.iter().rev().take_while(|own| own.at > since).any(|own| !own.grows());
        let has_swung = || self.history.swings().iter().nth_back(1).is_some_and(|swing| swing.rose > since);
        now - since >= settling_time && (!has_shrunk || has_swung())
    }

    /// Records that a request has arrived at the pool.
    #[inline]
    pub fn note_request(&mut self, now: SimTime) {
        let heading = if self.ready > now { Heading::Growing } else { self.heading };
        (self.history.last_request, self.history.last_heading) = (now, heading);
    }

    /// Restarts the timer after a request or a fleet event.
    #[inline]
    pub fn wake(&mut self, context: &mut Context) {
        let now = context.now();
        let next = match &mut self.state {
            State::Tracking(own) if self.asleep => own.wake(&self.config, now),
            State::Kubernetes(own) if self.asleep => own.wake(&self.config, now),
            State::Kubernetes(own) => return own.note_activity(now),
            State::Tracking(_) => return,
        };
        self.set_timer(Some(next), context);
    }

    /// Called when the timer fires.
    pub fn decide(&mut self, now: SimTime, fleet: &Fleet, pool: &mut dyn Observation) -> Decision {
        let current = self.size(fleet);
        match &mut self.state {
            State::Tracking(own) => own.tick(&self.config, now, current, pool),
            State::Kubernetes(own) => own.tick(&self.config, now, fleet, pool),
        }
    }

    pub fn act(&mut self, Decision { size, wanted, next }: Decision, fleet: &mut Fleet, context: &mut Context) {
        let (now, current, AutoscaleConfig { pool, startup, cooldown, .. }) =
            (context.now(), self.size(fleet), &self.config);
        let (pool, startup) = (*pool, *startup);
        if let Some(wanted) = wanted {
            self.last_needed = if wanted >= size { now } else { self.last_needed };
            let long = Span(cooldown.0.min(now.0) / 2);
            self.heading = match wanted {
                _ if wanted > size => Heading::Growing,
                _ if wanted < size && now - self.last_needed >= long => Heading::Shrinking,
                _ => Heading::Steady,
            };
        }
        self.set_timer(next, context);
        if size == current {
            return;
        }
        self.ready = if size > current { now + startup } else { self.ready };
        self.history.resizes.push(Resize { at: now, from: current, to: size });
        match self.state {
            State::Tracking(_) => fleet.resize(pool, size, startup, context),
            State::Kubernetes(_) => fleet.scale_deployment(pool, size, startup, context),
        }
    }

    /// Kubernetes counts a failed replica, and so doesn't replace it.
    fn size(&self, fleet: &Fleet) -> u32 {
        if self.scrapes() { fleet.asked_for(self.pool()) } else { fleet.working(self.pool()) }
    }

    fn set_timer(&mut self, next: Option<SimTime>, context: &mut Context) {
        self.asleep = next.is_none();
        if let Some(next) = next {
            context.queue.tell_at(next, Phase::Control, Message::Router(RouterMessage::Autoscale(self.pool())));
        }
    }
}
