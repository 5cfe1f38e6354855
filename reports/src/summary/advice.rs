//! The one sentence that names a run's bottleneck, and the setting that would move it.

use std::ops::Range;

use servesim_actors::stage::Stage;
use servesim_scenarios::{Pool, Run};
use servesim_sim::plan::KvCacheDtype;
use servesim_sim::{BatchShape, Span};

use super::{BoundCheck, SlowTail, Traffic, stage_key, stage_label};
use crate::text::{count, percent};

/// The hit ratios at which the traffic evidently repeats itself, and most of it may yet miss.
const SOME_HITS: Range<f64> = 0.02..0.6;
/// A stage this many times as long as on an idle fleet is slow because it is shared.
const CROWDED: f64 = 1.5;

pub(super) struct Adviser<'a> {
    pub run: &'a Run,
    pub traffic: &'a Traffic,
}

impl Adviser<'_> {
    /// About the first latency bound that is missed, and about TTFT if none is.
    pub fn bottleneck(&self, ttft: &SlowTail, e2e: &SlowTail) -> (Stage, String) {
        let mut missed = self.traffic.slo.checks.iter().filter(|check| !check.met);
        let failures = missed.clone().find(|check| check.name == BoundCheck::FAILED_SHARE);
        let latency = missed.find(|check| check.name != BoundCheck::FAILED_SHARE);
        let (stage, mut sentence) = match latency.and_then(|check| check.name.split('_').next()) {
            Some("itl" | "tpot") => self.between_tokens(e2e),
            Some("e2e") => self.in_tail(e2e, "to finish"),
            _ => self.in_tail(ttft, "to their first token"),
        };
        if matches!(stage, Stage::Prefill | Stage::Budget) {
            sentence.extend(self.more_hits());
        }
        match failures {
            Some(check) => (
                stage,
                format!("{} of requests fail; see the warnings. Of the others, the {sentence}.", percent(check.value)),
            ),
            None => (stage, format!("The {sentence}.")),
        }
    }

    fn in_tail(&self, tail: &SlowTail, until: &str) -> (Stage, String) {
        let (stage, share) = tail.shares()[0];
        let (share, label, advice) = (percent(share), stage_label(stage), self.advice(stage, tail));
        (stage, format!("slowest requests spend {share} of the time {until} {label}{advice}"))
    }

    /// A long gap between tokens is a pause, a step that held somebody's prefill, or just a large batch.
    fn between_tokens(&self, tail: &SlowTail) -> (Stage, String) {
        let (scenario, gaps) = (&self.run.scenario, &self.traffic.itl_ms);
        let is_pause =
            |(stage, share): &(Stage, f64)| matches!(stage, Stage::Preemption | Stage::Retry) && *share > 0.1;
        if let Some((stage, share)) = tail.shares().into_iter().find(is_pause) {
            let (share, label, advice) = (percent(share), stage_label(stage), self.advice(stage, tail));
            return (stage, format!("slowest requests spend {share} of their time {label}{advice}"));
        }
        if scenario.prefill.is_none() && gaps.p99.max(gaps.mean) > 2.0 * gaps.p50 {
            let budget = count(scenario.serve.settings.max_num_batched_tokens.into());
            let sentence = format!(
                "long gaps between tokens are steps that also hold prefill: lower `engine.max_num_batched_tokens` from \
                 {budget}, or add `cluster.prefill_replicas`"
            );
            return (Stage::Prefill, sentence);
        }
        (
            Stage::Decode,
            format!("gaps between tokens are the decode steps themselves{}", self.advice(Stage::Decode, tail)),
        )
    }

    fn advice(&self, stage: Stage, tail: &SlowTail) -> String {
        let scenario = &self.run.scenario;
        let pool = match stage {
            Stage::Step | Stage::Budget | Stage::Prefill => self.prefilling(),
            Stage::Seat | Stage::Blocks => self.longest_queue(),
            _ => &scenario.serve,
        };
        let apart = scenario.prefill.as_ref().is_some_and(|prefill| std::ptr::eq(prefill, pool));
        let (engine, replicas) = if apart {
            ("cluster.prefill.engine", "`cluster.prefill_replicas`")
        } else {
            ("engine", "`cluster.replicas`")
        };
        let settings = &pool.settings;
        match stage {
            // Both ends hold their seats and blocks for as long as a transfer waits.
            Stage::Seat | Stage::Blocks if self.link_is_jammed(tail) => {
                ", which transfers hold while they queue for the link: raise `cluster.kv_link.bandwidth`".into()
            }
            Stage::Gateway => ": keep a spare replica up, or shorten its `startup`".into(),
            Stage::FrontEnd => ", which takes a time for each prompt token that no fleet size changes".into(),
            Stage::Step => {
                let budget = count(settings.max_num_batched_tokens.into());
                format!(": shorten the steps by lowering `{engine}.max_num_batched_tokens` from {budget}")
            }
            Stage::Seat => format!(
                ": raise `{engine}.max_num_seqs` from {}, or add {replicas}",
                count(settings.max_num_seqs.into())
            ),
            Stage::Budget => format!(
                ", behind other requests' prefills: add {replicas}, or spread the load better with `cluster.routing`"
            ),
            Stage::Blocks | Stage::Preemption => {
                format!(
                    ", because the KV pool is full: add {replicas}, or raise `{engine}.tensor_parallel_size`{}",
                    halve_kv(pool)
                )
            }
            Stage::Transfer if scenario.prefill.is_some() => {
                format!(": raise `cluster.kv_link.bandwidth`{}", halve_kv(pool))
            }
            Stage::Transfer => {
                " from host memory: raise `engine.tensor_parallel_size` for more links and more KV on the GPUs".into()
            }
            Stage::Prefill if tail.stages_ms[stage_key(stage)] > CROWDED * prefill_alone(tail, pool).millis() => {
                format!(", in steps that they share with other requests: add {replicas}")
            }
            Stage::Prefill => format!(
                " of their own prompts, {} tokens on average: more replicas won't shorten that much, but a larger \
                 `{engine}.tensor_parallel_size` or a faster GPU would",
                count(tail.prompt_tokens.round() as u64)
            ),
            Stage::Decode => {
                ": raise `engine.tensor_parallel_size`, or add `cluster.replicas` for smaller batches".into()
            }
            Stage::Retry => ": shorten the workload's `retry_delay`".into(),
        }
    }

    /// Where prompts do share content, prefill is often work that a cache could have saved.
    fn more_hits(&self) -> Option<String> {
        let (pool, hits) = (self.prefilling(), self.traffic.hit_ratio);
        let blind = !["prefix_aware", "session_affinity"].contains(&self.run.scenario.routing_name(pool).as_str());
        let setting = match (blind && pool.replicas > 1, pool.engine.host_blocks < pool.engine.blocks) {
            (true, _) => "`prefix_aware` routing",
            (_, true) => "a `cache.host_size` above the GPU's cache",
            _ => return None,
        };
        SOME_HITS
            .contains(&hits)
            .then(|| format!("; {setting} may also save prefill, as {} of prompt tokens hit the cache", percent(hits)))
    }

    fn prefilling(&self) -> &Pool {
        self.run.scenario.prefill.as_ref().unwrap_or(&self.run.scenario.serve)
    }

    /// A full decode pool backs up into the prefill pool, so it is to blame whenever requests wait in it at all.
    fn longest_queue(&self) -> &Pool {
        let serve = &self.run.scenario.serve;
        if self.run.mean(serve, |gauges| gauges.waiting) > 1.0 { serve } else { self.prefilling() }
    }

    fn link_is_jammed(&self, tail: &SlowTail) -> bool {
        let (scenario, link) = (&self.run.scenario, self.run.scenario.kv_link());
        let blocks = (tail.prompt_tokens / f64::from(scenario.serve.settings.block_size)).ceil() as u64;
        let alone = link.latency + link.bandwidth.time_for(blocks * link.block_bytes);
        scenario.prefill.is_some() && tail.stages_ms[stage_key(Stage::Transfer)] > 2.0 * CROWDED * alone.millis()
    }
}

fn halve_kv(pool: &Pool) -> &'static str {
    let is_16_bit = |dtype| matches!(dtype, KvCacheDtype::Auto | KvCacheDtype::Bfloat16 | KvCacheDtype::Float16);
    let can = pool.plan.as_ref().is_some_and(|plan| is_16_bit(plan.kv_cache_dtype()));
    if can { ", or set `engine.kv_cache_dtype` to fp8" } else { "" }
}

/// What the tail's mean prompt would take, after its mean hit, on a replica with nothing else to do.
fn prefill_alone(tail: &SlowTail, pool: &Pool) -> Span {
    let (engine, prompt) = (&pool.engine, tail.prompt_tokens.round() as u32);
    let starts = (tail.cached_tokens as u32..prompt).step_by(engine.max_num_batched_tokens as usize);
    starts.fold(Span::ZERO, |time, computed| {
        let mut shape = BatchShape::default();
        shape.add_prefill(computed, (prompt - computed).min(engine.max_num_batched_tokens));
        time + engine.step_line(&shape).base
    })
}
