//! The control loop around a scaling policy. It sizes the serving replicas, never the prefill ones.
//!
//! It grows at once to what the policy asks. It shrinks only after a whole cooldown in which the policy asked for
//! less, and then by a tenth at most: an empty queue says that there are enough replicas, not how many are spare.

use servesim_sim::{Phase, SimTime, Span};

use super::{Router, RouterPeers};
use crate::engine::Role;
use crate::message::{Message, Post, RouterMessage};
use crate::policy::scaling::{Demand, Scaling};

#[derive(Clone, Copy, Debug)]
pub struct ScalingLimits {
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub interval: Span,
    pub cooldown: Span,
    pub startup: Span,
}

pub struct Autoscaler {
    policy: Box<dyn Scaling>,
    limits: ScalingLimits,
    /// When the fleet last changed, or was last wanted whole.
    last_needed: SimTime,
    /// It sleeps while an idle fleet is at its smallest, so that a silent stretch of a trace costs nothing.
    asleep: bool,
}

impl Autoscaler {
    pub fn new(policy: Box<dyn Scaling>, limits: ScalingLimits) -> Self {
        Self { policy, limits, last_needed: SimTime::ZERO, asleep: true }
    }

    fn decide(&mut self, now: SimTime, working: u32, demand: Demand) -> u32 {
        let wanted =
            (self.policy.replicas_for(demand).ceil() as u32).clamp(self.limits.min_replicas, self.limits.max_replicas);
        if wanted < working && now - self.last_needed < self.limits.cooldown {
            return working;
        }
        self.last_needed = now;
        wanted.max(working.saturating_sub((working / 10).max(1)))
    }

    /// It looks at multiples of its interval.
    fn look_again(&mut self, post: &mut Post) {
        self.asleep = false;
        let next = SimTime::ZERO + self.limits.interval * (post.now().0 / self.limits.interval.0 + 1);
        post.queue.tell_at(next, Phase::Control, Message::Router(RouterMessage::Autoscale));
    }
}

impl Router {
    #[inline]
    pub(super) fn wake_autoscaler(&mut self, post: &mut Post) {
        if let Some(autoscaler) = self.settings.autoscaler.as_mut().filter(|autoscaler| autoscaler.asleep) {
            autoscaler.last_needed = post.now();
            autoscaler.look_again(post);
        }
    }

    pub(super) fn autoscale(&mut self, RouterPeers { replicas, post }: &mut RouterPeers) {
        let (working, group) = (self.working(Role::Serve), &self.groups[Role::Serve as usize]);
        let used: u64 = group.up.iter().map(|replica| u64::from(replicas[replica.index()].used_blocks(post))).sum();
        let demand = Demand { queued: group.backlog(), kv_use: used as f64 / f64::from(group.engine.usable_blocks()) };
        let idle = demand.queued == 0 && used == 0;

        let autoscaler = self.settings.autoscaler.as_mut().expect("only an autoscaler sends this");
        let (size, startup) = (autoscaler.decide(post.now(), working, demand), autoscaler.limits.startup);
        if idle && size == autoscaler.limits.min_replicas {
            autoscaler.asleep = true;
        } else {
            autoscaler.look_again(post);
        }
        if size != working {
            self.resize(Role::Serve, size, startup, post);
        }
    }
}
