//! Checks the fleet's settings, and builds a factory for each policy that they name.

use std::sync::Arc;

use servesim_actors::fleet::{AutoscaleConfig, Factory};
use servesim_actors::policy::admission::{Admission, Charge, QueueCap, Shedding, TokenBucket};
use servesim_actors::protocol::FleetEvent;
use servesim_sim::{Error, Result, SimTime};

use super::check::{maybe_within, within};
use super::{autoscale, events};
use crate::spec::{RoutingName, Spec};

/// The most replicas in one pool.
pub const MOST_REPLICAS: u32 = 16_384;

/// The policies and events that apply to the whole fleet.
#[derive(Clone)]
pub struct Control {
    pub queue_limits: Vec<Factory<dyn Admission>>,
    pub rate_limits: Vec<Factory<dyn Admission>>,
    pub router_sheds: bool,
    pub autoscalers: Vec<AutoscaleConfig>,
    pub events: Vec<(SimTime, FleetEvent)>,
}

impl Control {
    pub fn resolve(spec: &Spec) -> Result<Self> {
        Ok(Self {
            queue_limits: queue_limits(spec)?,
            rate_limits: rate_limits(spec)?,
            router_sheds: router_sheds(spec),
            autoscalers: autoscale::resolve(spec)?,
            events: events::events(spec)?,
        })
    }
}

/// Whether the first router on a request's path may reject requests.
pub fn router_sheds(spec: &Spec) -> bool {
    let prefill = spec.cluster.prefill.as_ref().filter(|_| spec.cluster.prefill_replicas > Some(0));
    prefill.and_then(|own| own.routing.as_ref()).unwrap_or(&spec.cluster.routing).name() == RoutingName::LlmD
}

fn queue_limits(spec: &Spec) -> Result<Vec<Factory<dyn Admission>>> {
    let admission = &spec.cluster.admission;
    let mut policies: Vec<Factory<dyn Admission>> = Vec::new();
    if let Some(cap) = maybe_within("cluster.admission.max_queue", admission.max_queue, 1..=u32::MAX.into())? {
        policies.push(Arc::new(move |_| Box::new(QueueCap(cap))));
    }
    for (priority, queue) in admission.shed.iter().map(|shed| (shed.priority, shed.queue)) {
        policies.push(Arc::new(move |_| Box::new(Shedding { priority, queue })));
    }
    Ok(policies)
}

fn rate_limits(spec: &Spec) -> Result<Vec<Factory<dyn Admission>>> {
    let mut policies: Vec<Factory<dyn Admission>> = Vec::new();
    for (name, limit) in &spec.cluster.admission.rate_limits {
        let key = format!("cluster.admission.rate_limits.{name}");
        let names = || spec.workloads.iter().map(|(name, _)| name.as_str());
        let workload = names().position(|known| known == name).ok_or_else(|| {
            let remedy = format!("name one of {}", names().collect::<Vec<_>>().join(", "));
            Error::new("there is no such workload").key(&key).remedy(remedy)
        })?;
        let (charge, name, rate) = match (limit.requests_per_second, limit.tokens_per_second) {
            (Some(rate), None) => (Charge::OnePerRequest, "requests_per_second", rate),
            (None, Some(rate)) => (Charge::Tokens, "tokens_per_second", rate),
            _ => {
                let remedy = "give either `requests_per_second` or `tokens_per_second`";
                return Err(Error::new("a rate limit needs exactly one rate").key(key).remedy(remedy));
            }
        };
        let rate = within(&format!("{key}.{name}"), rate, 0.0..=1e12)?;
        let burst = within(&format!("{key}.burst"), limit.burst, 1.0..=1e15)?;
        policies.push(Arc::new(move |_| Box::new(TokenBucket::new(workload as u8, charge, rate, burst))));
    }
    Ok(policies)
}
