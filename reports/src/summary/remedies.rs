//! The changes that are possible for one pool and would address its bottleneck. Advice names no others.

use servesim_actors::engine::Role;
use servesim_actors::protocol::Gauges;
use servesim_scenarios::spec::EngineSpec;
use servesim_scenarios::{Pool, Run, Target};
use servesim_sim::SimTime;
use servesim_sim::plan::{Catalog, Element, Gpu};

/// A replica with less than this share of the busiest one's requests counts as idle.
const IDLE_SHARE: f64 = 0.25;
/// A failure is the cause if the requests per replica grow by this factor after it.
const FAILURE_FACTOR: f64 = 1.2;

pub(crate) struct Remedies<'a> {
    run: &'a Run,
    pub pool: &'a Pool,
}

fn requests(gauges: &Gauges) -> u128 {
    gauges.running + gauges.waiting
}

impl<'a> Remedies<'a> {
    pub fn of(run: &'a Run, pool: &'a Pool) -> Self {
        Self { run, pool }
    }

    pub fn of_prefilling(run: &'a Run) -> Self {
        Self::of(run, run.scenario.prefill.as_ref().unwrap_or(&run.scenario.serve))
    }

    /// A full decode pool backs up into the prefill pool, so it is to blame whenever requests wait in it at all.
    pub fn of_the_fullest(run: &'a Run) -> Self {
        let (serve, prefilling) = (&run.scenario.serve, Self::of_prefilling(run));
        let waiting = |pool| run.mean(pool, |gauges| gauges.waiting);
        if waiting(serve) > waiting(prefilling.pool).min(1.0) { Self::of(run, serve) } else { prefilling }
    }

    pub fn only_prefills(&self) -> bool {
        self.pool.engine.role == Role::Prefill
    }

    /// The key of one of its engine's settings.
    pub fn setting(&self, name: &str) -> String {
        format!("`{}engine.{name}`", if self.only_prefills() { "cluster.prefill." } else { "" })
    }

    /// What would give its requests more GPUs to run on.
    pub fn capacity(&self) -> String {
        let resizes = self.run.scaling.iter().filter(|own| own.pool == self.pool.id).flat_map(|own| &own.resizes);
        let largest = resizes.map(|resize| resize.from.max(resize.to)).fold(self.pool.replicas, u32::max);
        match self.run.scenario.autoscaler(self.pool.id) {
            Some((own, keys)) if largest >= own.max_replicas => format!("raise `{}`", keys.max_replicas),
            Some((_, keys)) => format!("raise `{}`, or lower the autoscaler's target or `startup`", keys.min_replicas),
            None if self.suffers_from_a_failure() => "bring the failed replica back sooner, or keep a spare".into(),
            None if self.has_idle_replicas() => {
                let key = if self.only_prefills() { "cluster.prefill.routing" } else { "cluster.routing" };
                format!("spread the load with another `{key}`, as some replicas are nearly idle")
            }
            None if self.only_prefills() => "raise `cluster.prefill_replicas`".into(),
            None => "raise `cluster.replicas`".into(),
        }
    }

    /// What would make one request alone faster.
    pub fn speed(&self) -> Vec<String> {
        let Some(plan) = self.pool.plan.as_ref().filter(|_| self.run.scenario.spec.timing.linear.is_none()) else {
            return Vec::new();
        };
        let (spec, planned) = (&self.run.scenario.spec, Gpu::Named(plan.gpu_name().to_owned()));
        let own = spec.cluster.prefill.as_ref().filter(|_| self.only_prefills()).and_then(|own| own.gpu.as_ref());
        let has_faster = Catalog::builtin().has_faster_gpu_than(own.or(spec.gpu.as_ref()).unwrap_or(&planned));
        self.wider().into_iter().chain(has_faster.then(|| "use a faster GPU".into())).collect()
    }

    pub fn wider(&self) -> Option<String> {
        let can = self.pool.plan.as_ref().is_some_and(|plan| plan.can_widen());
        can.then(|| {
            format!(
                "raise {}",
                self.setting(if self.pool.engine.sglang.is_some() { "tp_size" } else { "tensor_parallel_size" })
            )
        })
    }

    /// What would give each replica more KV blocks.
    pub fn kv_room(&self) -> Vec<String> {
        if self.is_given(|engine| engine.num_gpu_blocks_override.is_some()) {
            return vec![format!("raise {}", self.setting("num_gpu_blocks_override"))];
        }
        if self.is_given(|engine| engine.max_total_tokens.is_some()) {
            return vec![format!("raise {}", self.setting("max_total_tokens"))];
        }
        let more = match self.pool.settings.kv_cache_memory_bytes {
            Some(_) => Some(format!("raise {}", self.setting("kv_cache_memory_bytes"))),
            None => self.wider(),
        };
        more.into_iter().chain(self.smaller_kv()).collect()
    }

    pub fn smaller_kv(&self) -> Option<String> {
        let is_16_bit = |element| matches!(element, Element::Bf16 | Element::Fp16);
        let can = self.pool.plan.as_ref().is_some_and(|plan| is_16_bit(plan.kv_cache_element()));
        can.then(|| "set `engine.kv_cache_dtype` to fp8".into())
    }

    fn is_given(&self, has: fn(&EngineSpec) -> bool) -> bool {
        let spec = &self.run.scenario.spec;
        has(&spec.engine) || spec.cluster.prefill.as_ref().is_some_and(|own| self.only_prefills() && has(&own.engine))
    }

    fn suffers_from_a_failure(&self) -> bool {
        let (run, scenario) = (self.run, &self.run.scenario);
        let is_own = |number| matches!(scenario.target(number), Target::Prefill(_)) == self.only_prefills();
        let failures = scenario.spec.events.iter().filter(|event| event.fail.is_some_and(is_own));
        let Some(first) = failures.map(|event| SimTime::ZERO + event.at).min() else { return false };
        let before = run.readings.iter().rfind(|reading| reading.at <= first).expect("the first reading is at zero");
        let mean = |from, to| run.mean_between(from, to, self.pool, requests);
        first < run.last_reading().at
            && mean(before, run.last_reading()) > FAILURE_FACTOR * mean(&run.readings[0], before)
    }

    fn has_idle_replicas(&self) -> bool {
        let run = self.run;
        let own = run.last_reading().replicas.iter().zip(&run.pools).filter(|(_, own)| **own == self.pool.id);
        let loads = own.map(|(gauges, _)| requests(gauges) as f64);
        let (least, most) = (loads.clone().fold(f64::INFINITY, f64::min), loads.fold(0.0, f64::max));
        // Where the fleet changes, a replica may have had little to do because it was up only briefly.
        run.scenario.spec.events.is_empty() && least < IDLE_SHARE * most
    }
}

/// `a, b, or c`.
pub(crate) fn either(remedies: impl IntoIterator<Item = String>) -> String {
    let mut remedies: Vec<_> = remedies.into_iter().collect();
    let last = remedies.pop().unwrap_or_default();
    if remedies.is_empty() { last } else { format!("{}, or {last}", remedies.join(", ")) }
}
