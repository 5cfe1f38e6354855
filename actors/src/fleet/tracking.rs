//! servesim's own control loop around a scaling policy.
//!
//! It grows at once to what the policy asks. Queued requests stay at their replica, so a queue that replicas were
//! ordered for counts only once. It shrinks only after a whole cooldown in which the policy asked for less, and then by
//! a tenth at most: an empty queue says that there are enough replicas, not how many are spare.

use servesim_sim::SimTime;

use super::config::AutoscaleConfig;
use super::observation::{Decision, Observation};
use crate::policy::scaling::{Demand, Scaling};

pub struct Tracking {
    policy: Box<dyn Scaling>,
    /// When the pool last changed size, or the policy last asked for all of it.
    last_needed: SimTime,
    /// The part of the queue that replicas have been ordered for.
    covered_queue: u64,
    /// When the replicas that were last added finish starting.
    ready: SimTime,
}

impl Tracking {
    pub fn new(policy: Box<dyn Scaling>) -> Self {
        Self { policy, last_needed: SimTime::ZERO, covered_queue: 0, ready: SimTime::ZERO }
    }

    /// Returns the time of the next decision.
    pub fn wake(&mut self, config: &AutoscaleConfig, now: SimTime) -> SimTime {
        self.last_needed = now;
        config.next_tick(now)
    }

    pub fn tick(
        &mut self,
        config: &AutoscaleConfig,
        now: SimTime,
        working: u32,
        pool: &mut dyn Observation,
    ) -> Decision {
        let demand = pool.demand();
        let &AutoscaleConfig { min_replicas, max_replicas, interval, cooldown, startup, .. } = config;
        let wanted = |demand| (self.policy.replicas_for(demand).ceil() as u32).clamp(min_replicas, max_replicas);
        self.covered_queue = self.covered_queue.min(demand.queued);
        let (for_all, for_uncovered) =
            (wanted(demand), wanted(Demand { queued: demand.queued - self.covered_queue, ..demand }));
        if for_uncovered > working {
            self.ready = now + startup;
        }
        // Requests that queue up before the new replicas take effect belong to the same shortage.
        if self.ready > SimTime::ZERO && now < self.ready + interval {
            self.covered_queue = demand.queued;
        }
        let size = if for_all >= working {
            self.last_needed = now;
            for_uncovered.max(working)
        } else if now - self.last_needed < cooldown {
            working
        } else {
            self.last_needed = now;
            for_all.max(working - (working / 10).max(1))
        };
        let is_idle = demand.queued == 0 && demand.kv_use == 0.0 && size == min_replicas;
        let is_stuck = pool.is_stalled() && size == working && for_all >= working;
        Decision { size, wanted: Some(for_all.min(size)), next: (!is_idle && !is_stuck).then(|| config.next_tick(now)) }
    }
}
