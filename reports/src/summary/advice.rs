//! The advice that names a run's bottleneck, and the settings that would ease it.

use std::ops::Range;

use servesim_actors::protocol::Stage;
use servesim_scenarios::spec::RoutingName;
use servesim_scenarios::{Pool, Run};
use servesim_sim::{BatchShape, ReachSums, Span};

use super::remedies::{Remedies, either};
use super::warnings::replays_hits;
use super::{SlowTail, Traffic, stage_key, stage_label};
use crate::text::{count, counted, percent};

/// At these hit ratios, prompts clearly share prefixes, and a better cache could still save much.
const SOME_HITS: Range<f64> = 0.02..0.6;
/// A stage this many times as long as on an idle fleet is slow because it is shared.
const SHARED_FACTOR: f64 = 1.5;

pub(super) struct Adviser<'a> {
    pub run: &'a Run,
    pub traffic: &'a Traffic,
}

impl Adviser<'_> {
    /// Explains the first latency bound that is missed, or TTFT if none is.
    pub fn bottleneck(&self, ttft: &SlowTail, e2e: &SlowTail) -> (Stage, String) {
        let mut missed = self.traffic.slo.checks.iter().filter(|check| !check.met);
        let failures = missed.clone().find(|check| !check.is_latency());
        let latency = missed.find(|check| check.is_latency());
        let (stage, mut sentence) = match latency.and_then(|check| check.name.split('_').next()) {
            Some("itl" | "tpot") => self.between_tokens(e2e),
            Some("e2e") => self.in_tail(e2e, "E2E latency"),
            _ => self.in_tail(ttft, "TTFT"),
        };
        if matches!(stage, Stage::Prefill | Stage::Budget) {
            sentence.extend(self.more_hits());
        }
        let is_a_queue = Stage::SHORTAGES.contains(&stage) || matches!(stage, Stage::Gateway | Stage::Preemption);
        if self.run.outlook.overload().is_some() && !is_a_queue {
            sentence =
                format!("fleet cannot keep up with this load{}", fix([Remedies::of_the_fullest(self.run).capacity()]));
        }
        match failures {
            Some(check) => (
                stage,
                format!("{} of requests fail; see the warnings. Among the rest, the {sentence}.", percent(check.value)),
            ),
            None => (stage, format!("The {sentence}.")),
        }
    }

    fn in_tail(&self, tail: &SlowTail, latency: &str) -> (Stage, String) {
        let (stage, share) = tail.shares()[0];
        let (share, label, advice) = (percent(share), self.label(stage), self.advice(stage, tail));
        (stage, format!("slowest requests spend {share} of their {latency} {label}{advice}"))
    }

    fn label(&self, stage: Stage) -> &'static str {
        stage_label(stage, &self.run.scenario.serve.settings)
    }

    /// A long gap between tokens is a pause, a step that also ran a prefill, or just a large batch.
    fn between_tokens(&self, tail: &SlowTail) -> (Stage, String) {
        let (scenario, gaps) = (&self.run.scenario, &self.traffic.itl_ms);
        let is_pause =
            |(stage, share): &(Stage, f64)| matches!(stage, Stage::Preemption | Stage::Retry) && *share > 0.1;
        if let Some((stage, share)) = tail.shares().into_iter().find(is_pause) {
            let (share, label, advice) = (percent(share), self.label(stage), self.advice(stage, tail));
            return (stage, format!("slowest requests spend {share} of their time {label}{advice}"));
        }
        let is_stalled = gaps.p99.max(gaps.mean) > 2.0 * gaps.p50 || gaps.max > 10.0 * gaps.p50;
        if is_stalled && scenario.serve.engine.sglang.is_some_and(|own| !own.mixes_chunks) {
            let mixing = scenario.serve.engine.drafts() == 0
                && scenario.serve.sglang_pools.is_none_or(|own| own.states.is_none());
            let mixing = mixing.then(|| "set `engine.enable_mixed_chunk`".to_owned());
            let fix = fix(mixing.into_iter().chain([Remedies::of(self.run, &scenario.serve).capacity()]));
            let cause = "long gaps between tokens come from prefills, during which SGLang pauses all decodes";
            return (Stage::Prefill, format!("{cause}{fix}"));
        }
        if scenario.prefill.is_none() && gaps.p99.max(gaps.mean) > 2.0 * gaps.p50 {
            let (flag, budget) = scenario.serve.settings.budget_flag();
            let smaller = format!("lower `engine.{flag}` from {}", count(budget.into()));
            let apart = scenario.serve.engine.sglang.is_none().then(|| "set `cluster.prefill_replicas`".to_owned());
            let fix = fix([smaller].into_iter().chain(apart));
            return (Stage::Prefill, format!("long gaps between tokens come from steps that also run a prefill{fix}"));
        }
        (
            Stage::Decode,
            format!("gaps between tokens come from the decode steps themselves{}", self.advice(Stage::Decode, tail)),
        )
    }

    /// The rest of a sentence that ends with the stage's label, and a sentence with the remedies.
    fn advice(&self, stage: Stage, tail: &SlowTail) -> String {
        let scenario = &self.run.scenario;
        let remedies = match stage {
            Stage::Step | Stage::Budget | Stage::Prefill => Remedies::of_prefilling(self.run),
            Stage::Slot | Stage::Blocks => Remedies::of_the_fullest(self.run),
            _ => Remedies::of(self.run, &scenario.serve),
        };
        let (pool, capacity) = (remedies.pool, remedies.capacity());
        // Without a model, KV has no size, and a transfer takes the link's latency alone.
        let faster_link = match pool.plan {
            Some(_) => "raise `cluster.kv_link.bandwidth`",
            None => "lower `cluster.kv_link.latency`",
        };
        match stage {
            // Both replicas keep a request's blocks while its transfer waits.
            Stage::Slot | Stage::Blocks if self.link_is_saturated(tail) => {
                format!(", which KV transfers occupy while they wait for the link{}", fix([faster_link.into()]))
            }
            Stage::Gateway => fix(["keep a spare replica up".into(), "shorten `startup`".into()]),
            Stage::FrontEnd => ". That time grows with the prompt, and more replicas do not shorten it".into(),
            Stage::Step => {
                let (flag, budget) = pool.settings.budget_flag();
                fix([format!("lower {} from {}", remedies.setting(flag), count(budget.into()))])
            }
            Stage::Slot => {
                let (flag, slots) = pool.settings.slots_flag();
                let states = pool.sglang_pools.and_then(|pools| pools.states);
                match states.filter(|own| {
                    own.slots / own.slots_per_request == pool.settings.max_num_seqs && own.slots_per_request > 1
                }) {
                    Some(_) => format!(
                        ", as the pool of Mamba states has room for only {}{}",
                        counted(slots.into(), "request"),
                        fix([format!("raise {}", remedies.setting("max_mamba_cache_size")), capacity])
                    ),
                    None => fix([format!("raise {} from {}", remedies.setting(flag), count(slots.into())), capacity]),
                }
            }
            Stage::Budget => format!(", behind other requests' prefills{}", fix([capacity])),
            Stage::Blocks | Stage::Preemption => {
                format!(", because the KV pool is full{}", fix([capacity].into_iter().chain(remedies.kv_room())))
            }
            Stage::Transfer if scenario.prefill.is_some() => {
                fix([faster_link.to_owned()].into_iter().chain(remedies.smaller_kv()))
            }
            Stage::Transfer if self.traffic.tokens.cached_in_shared > Some(self.traffic.tokens.cached_on_host) => {
                let faster = ["raise `cache.shared.bandwidth`".to_owned()].into_iter().chain(remedies.smaller_kv());
                format!(" from the shared cache{}", fix(faster.chain([capacity])))
            }
            Stage::Transfer => {
                let fewer_copies = remedies.wider().into_iter().chain(remedies.smaller_kv()).chain([capacity]);
                format!(" from host memory{}", fix(fewer_copies))
            }
            Stage::Prefill if tail.stages_ms[stage_key(stage)] > SHARED_FACTOR * prefill_alone(tail, pool).millis() => {
                format!(", in steps that they share with other requests{}", fix([capacity]))
            }
            Stage::Prefill => {
                let (tokens, fix) = (count(tail.uncached_tokens()), fix(remedies.speed()));
                format!(" of their own prompts, {tokens} uncached tokens on average. More replicas help little{fix}")
            }
            Stage::Decode if self.run.mean(pool, |gauges| gauges.running) < SHARED_FACTOR => {
                format!(", in batches of about one request. More replicas do not help{}", fix(remedies.speed()))
            }
            Stage::Decode => {
                let wider = remedies.wider().filter(|_| scenario.spec.timing.linear.is_none());
                fix(wider.into_iter().chain([capacity]))
            }
            Stage::Retry => fix(["shorten the workload's `retry_delay`".into()]),
        }
    }

    /// Where prompts do share content, prefill is often work that a cache could have saved.
    fn more_hits(&self) -> Option<String> {
        let (pool, hits) = (Remedies::of_prefilling(self.run).pool, self.traffic.hit_ratio);
        let ignores_cache = !self
            .run
            .scenario
            .routing_of(pool)
            .is_some_and(|name| name.follows_prefixes() || name == RoutingName::SessionAffinity);
        if self.run.scenario.workloads.iter().zip(&self.run.traces).all(|(own, traces)| replays_hits(own, traces)) {
            return None;
        }
        let could_offload =
            pool.plan.is_some() && pool.engine.sglang.is_none() && pool.engine.host_blocks < pool.engine.blocks;
        let setting = match (ignores_cache && pool.replicas > 1, could_offload) {
            (true, _) => "A cache-aware router, such as `llm_d` or `vllm_cache_aware`,",
            (_, true) => "A `cache.host_size` larger than the GPU's KV pool",
            _ => return None,
        };
        SOME_HITS.contains(&hits).then(|| {
            format!(". {setting} may also save prefill, as only {} of prompt tokens hit the cache", percent(hits))
        })
    }

    fn link_is_saturated(&self, tail: &SlowTail) -> bool {
        let (scenario, link) = (&self.run.scenario, self.run.scenario.kv_link());
        let blocks = scenario.serve.engine.kv.sequence_blocks(tail.prompt_tokens.ceil() as u32);
        let alone = link.time_for(blocks);
        scenario.prefill.is_some() && tail.stages_ms[stage_key(Stage::Transfer)] > 2.0 * SHARED_FACTOR * alone.millis()
    }
}

/// A new sentence that offers the `remedies`, without its full stop. Empty if there are none.
fn fix(remedies: impl IntoIterator<Item = String>) -> String {
    match either(remedies) {
        none if none.is_empty() => none,
        remedies => format!(". To improve this, {remedies}"),
    }
}

/// The prefill time of the tail's mean prompt, less its mean cache hit, on an idle replica.
fn prefill_alone(tail: &SlowTail, pool: &Pool) -> Span {
    let (engine, prompt) = (&pool.engine, tail.prompt_tokens.round() as u32);
    let starts = (tail.cached_tokens as u32..prompt).step_by(engine.max_num_batched_tokens as usize);
    starts.fold(Span::ZERO, |time, computed| {
        let (mut shape, tokens) = (BatchShape::default(), (prompt - computed).min(engine.max_num_batched_tokens));
        shape.add_prefill(computed, tokens);
        let mut sums = vec![ReachSums::default(); engine.timing.reaches().len()];
        sums.iter_mut()
            .zip(engine.timing.reaches())
            .for_each(|(sums, reach)| sums.add_prefill(*reach, computed, tokens));
        time + engine.time_alone(&shape, &sums)
    })
}
