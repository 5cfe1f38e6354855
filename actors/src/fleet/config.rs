//! A whole fleet, with every setting checked. A run builds its own actors and policies from this.

use std::sync::Arc;

use servesim_sim::{SimTime, Span};

use crate::engine::{Engine, Role};
use crate::fabric::Link;
use crate::policy::admission::Admission;
use crate::policy::routing::Routing;
use crate::policy::scaling::Scaling;
use crate::policy::scaling::hpa::Behavior;
use crate::protocol::{FleetEvent, PoolId};

/// Makes a new policy from the run's seed.
pub type Factory<Policy> = Arc<dyn Fn(u64) -> Box<Policy> + Send + Sync>;

#[derive(Clone)]
pub struct FleetConfig {
    /// Indexed by [`PoolId`]. Replicas are numbered in this order.
    pub pools: Vec<PoolConfig>,
    /// The smallest `max_model_len` of any pool.
    pub max_model_len: u32,
    pub view_delay: Option<Span>,
    /// Admission checks these in order, and then the rate limits. So a request that a queue limit rejects takes nothing
    /// from a token bucket.
    pub queue_limits: Vec<Factory<dyn Admission>>,
    pub rate_limits: Vec<Factory<dyn Admission>>,
    /// Whether the first pool's routing policy may reject requests.
    pub router_sheds: bool,
    /// At most one for each pool.
    pub autoscalers: Vec<AutoscaleConfig>,
    pub events: Vec<(SimTime, FleetEvent)>,
    pub kv_link: Link,
}

#[derive(Clone)]
pub struct PoolConfig {
    pub engine: Arc<Engine>,
    /// The number of replicas at the start.
    pub replicas: u32,
    pub routing: Factory<dyn Routing>,
}

#[derive(Clone)]
pub struct AutoscaleConfig {
    pub pool: PoolId,
    pub controller: Controller,
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// The autoscaler decides at multiples of this interval.
    pub interval: Span,
    /// For how long fewer replicas must have been enough before any is removed.
    pub cooldown: Span,
    pub startup: Span,
}

#[derive(Clone)]
pub enum Controller {
    /// servesim's own controller.
    Tracking(Factory<dyn Scaling>),
    Kubernetes(KubernetesConfig),
}

/// A HorizontalPodAutoscaler on metrics of each pod, or one that KEDA makes on totals.
#[derive(Clone, Debug, PartialEq)]
pub struct KubernetesConfig {
    /// Never empty.
    pub targets: Vec<Target>,
    pub behavior: Option<Behavior>,
    pub scrape_interval: Span,
    pub keda: Option<Keda>,
}

/// A target for the sum of some gauges, in thousandths. `each` is the value to aim for on each replica. KEDA is active
/// when the total is above `activation`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub gauges: Vec<Gauge>,
    pub each: u64,
    pub activation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gauge {
    Waiting,
    Running,
    KvUse,
    /// The requests at the gateway: one value for the whole pool.
    GatewayQueue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Keda {
    pub polling_interval: Span,
    /// From the last active poll to the removal of the last replica.
    pub cooldown: Span,
}

impl AutoscaleConfig {
    pub(super) fn next_tick(&self, now: SimTime) -> SimTime {
        SimTime::ZERO + self.interval * (now.0 / self.interval.0 + 1)
    }
}

impl FleetConfig {
    pub fn pool_for(&self, role: Role) -> Option<PoolId> {
        self.pools.iter().position(|pool| pool.engine.role == role).map(|position| PoolId(position as u8))
    }
}
