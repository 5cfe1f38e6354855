//! The clocks of Kubernetes' autoscaling: Prometheus's scrapes, KEDA's polls and the HPA's syncs, in that order.
//!
//! In a real cluster each has its own phase. Here scrapes fall midway between multiples of their interval, and the
//! others on multiples of theirs, so that a value is as old as it is on average in a cluster. The HPA and KEDA see only
//! the last scrape. KEDA itself acts only around zero replicas, and leaves the rest to an HPA.

use servesim_sim::{SimTime, Span};

use super::config::{AutoscaleConfig, Gauge, Keda, KubernetesConfig, Target};
use super::members::Fleet;
use super::observation::{Decision, Observation};
use crate::policy::scaling::hpa::Hpa;
use crate::protocol::{Metrics, ReplicaId};

#[derive(Default, PartialEq)]
struct Scrape {
    replicas: Vec<(ReplicaId, Metrics)>,
    gateway_queue: u64,
}

pub struct Kubernetes {
    config: KubernetesConfig,
    hpa: Hpa,
    /// The usable blocks of one replica.
    usable_blocks: u32,
    scrape: Scrape,
    last_proposal: Option<u32>,
    /// KEDA's last active poll.
    last_active: SimTime,
    /// When a scrape or the size last differed from the previous one.
    still_since: SimTime,
}

/// A timer that fires at `first`, and after every `period` from then on.
#[derive(Clone, Copy)]
struct Timer {
    first: Span,
    period: Span,
}

impl Timer {
    fn every(period: Span) -> Self {
        Self { first: period, period }
    }

    /// The last time that the timer fired, up to and including `now`.
    fn last(self, now: SimTime) -> Option<SimTime> {
        now.0.checked_sub(self.first.0).map(|since| SimTime(now.0 - since % self.period.0))
    }

    fn is_due(self, now: SimTime) -> bool {
        self.last(now) == Some(now)
    }

    fn next(self, now: SimTime) -> SimTime {
        self.last(now).map_or(SimTime::ZERO + self.first, |last| last + self.period)
    }
}

impl Kubernetes {
    pub fn new(outer: &AutoscaleConfig, config: &KubernetesConfig, initial: u32, usable_blocks: u32) -> Self {
        let hpa = Hpa::new(outer.min_replicas.max(1)..=outer.max_replicas, config.behavior.clone(), initial);
        let (scrape, last_proposal, last_active, still_since) = Default::default();
        Self { config: config.clone(), hpa, usable_blocks, scrape, last_proposal, last_active, still_since }
    }

    /// Returns the time of the next decision. Every poll and sync skipped during the sleep would have repeated the last
    /// one.
    pub fn wake(&mut self, outer: &AutoscaleConfig, now: SimTime) -> SimTime {
        if let Some((at, proposal)) = Timer::every(outer.interval).last(now).zip(self.last_proposal) {
            self.hpa.record(at, proposal);
        }
        if let Some(at) = self.polls().and_then(|polls| polls.last(now)).filter(|_| self.is_active()) {
            self.last_active = at;
        }
        self.still_since = now;
        self.next(outer, now)
    }

    /// Called when one of the timers fires.
    pub fn tick(
        &mut self,
        outer: &AutoscaleConfig,
        now: SimTime,
        fleet: &Fleet,
        pool: &mut dyn Observation,
    ) -> Decision {
        let current = fleet.asked_for(outer.pool);
        if self.scrapes().is_due(now) {
            let scrape = Self::scrape(fleet.up(outer.pool), pool);
            self.still_since = if scrape == self.scrape { self.still_since } else { now };
            self.scrape = scrape;
        }
        let (mut size, mut wanted) = (current, None);
        if let Some(keda) = self.config.keda.filter(|keda| Timer::every(keda.polling_interval).is_due(now)) {
            size = self.poll(keda, outer.min_replicas, now, size);
        }
        if Timer::every(outer.interval).is_due(now) {
            self.last_proposal = (size > 0).then(|| self.propose(fleet, size)).flatten();
            size = if size > 0 { self.hpa.sync(now, size, self.last_proposal) } else { 0 };
            let bounded = |proposal: u32| proposal.clamp(outer.min_replicas.max(1), outer.max_replicas);
            wanted = Some(self.last_proposal.map_or(size, bounded));
        }
        if size != current || fleet.is_starting(outer.pool) || (fleet.has_requests(outer.pool) && !pool.is_stalled()) {
            self.still_since = now;
        }
        let keda = self.config.keda.map_or(Span::ZERO, |keda| keda.cooldown + keda.polling_interval * 2);
        let settling_time = self.hpa.memory().max(keda) + (outer.interval + self.config.scrape_interval) * 2;
        Decision { size, wanted, next: (now - self.still_since < settling_time).then(|| self.next(outer, now)) }
    }

    /// Records a request or a fleet event that came while the timers were running.
    #[inline]
    pub fn note_activity(&mut self, now: SimTime) {
        self.still_since = now;
    }

    fn scrape(up: &[ReplicaId], pool: &mut dyn Observation) -> Scrape {
        let replicas = up.iter().map(|replica| (*replica, pool.scrape(*replica))).collect();
        Scrape { replicas, gateway_queue: pool.gateway_queue() }
    }

    fn poll(&mut self, keda: Keda, min_replicas: u32, now: SimTime, current: u32) -> u32 {
        if self.is_active() {
            self.last_active = now;
            return if current == 0 { min_replicas.max(1) } else { current };
        }
        if min_replicas == 0 && now - self.last_active >= keda.cooldown { 0 } else { current }
    }

    fn is_active(&self) -> bool {
        self.config.targets.iter().any(|target| self.total(target) > target.activation)
    }

    /// The largest of the metrics' proposals.
    fn propose(&self, fleet: &Fleet, current: u32) -> Option<u32> {
        let proposal = |target: &Target| {
            if self.config.keda.is_some() {
                return Some(self.hpa.propose_for_total(self.total(target), target.each, current));
            }
            let pods = self.scrape.replicas.iter().filter(|(replica, _)| fleet.is_up_or_failed(*replica));
            let values: Vec<_> = pods.map(|(_, metrics)| thousandths(self.value(target, metrics))).collect();
            self.hpa.propose_for_pods(&values, target.each, current)
        };
        self.config.targets.iter().filter_map(proposal).max()
    }

    fn total(&self, target: &Target) -> u64 {
        let queued = if target.gauges.contains(&Gauge::GatewayQueue) { self.scrape.gateway_queue } else { 0 };
        thousandths(
            self.scrape.replicas.iter().map(|(_, metrics)| self.value(target, metrics)).sum::<f64>() + queued as f64,
        )
    }

    fn value(&self, target: &Target, metrics: &Metrics) -> f64 {
        let read = |gauge: &Gauge| match gauge {
            Gauge::Waiting => f64::from(metrics.waiting),
            Gauge::Running => f64::from(metrics.running),
            Gauge::KvUse => f64::from(metrics.used_blocks) / f64::from(self.usable_blocks),
            Gauge::GatewayQueue => 0.0,
        };
        target.gauges.iter().map(read).sum()
    }

    fn scrapes(&self) -> Timer {
        Timer { first: Span(self.config.scrape_interval.0 / 2), period: self.config.scrape_interval }
    }

    fn polls(&self) -> Option<Timer> {
        self.config.keda.map(|keda| Timer::every(keda.polling_interval))
    }

    fn next(&self, outer: &AutoscaleConfig, now: SimTime) -> SimTime {
        let timers = [self.scrapes()].into_iter().chain(self.polls());
        timers.map(|timer| timer.next(now)).fold(outer.next_tick(now), SimTime::min)
    }
}

/// Truncates, as both prometheus-adapter and KEDA do.
fn thousandths(value: f64) -> u64 {
    (value * 1000.0) as u64
}
