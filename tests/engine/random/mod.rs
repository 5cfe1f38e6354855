//! Whole scenarios drawn from a seed. They are small and tight, so that blocks run out and instants coincide.

mod layouts;
mod policies;
mod sglang;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

pub use layouts::is_livelock;
use serde_json::{Value, json};
use servesim_sim::Stream;

use crate::support::{row, with};

/// Tries seeds from 0 up to `cases`, or those of `SERVESIM_SEEDS=first..end`.
pub fn for_seeds(cases: u64, mut test: impl FnMut(&mut Dice)) {
    let chosen = std::env::var("SERVESIM_SEEDS").ok().map(|range| {
        let (first, end) = range.split_once("..").expect("SERVESIM_SEEDS is a range such as 0..100000");
        first.parse().unwrap()..end.parse().unwrap()
    });
    chosen.unwrap_or(0..cases).for_each(|seed| with_seed(seed, &mut test));
}

pub fn with_seed(seed: u64, test: impl FnOnce(&mut Dice)) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| test(&mut Dice(Stream::new(seed, "scenario"))))) {
        eprintln!("failed with SERVESIM_SEEDS={seed}..{}", seed + 1);
        resume_unwind(panic);
    }
}

pub struct Dice(Stream);

impl Dice {
    pub fn between(&mut self, least: u64, most: u64) -> u64 {
        least + self.0.below(most - least + 1)
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.0.unit() < probability
    }

    pub fn maybe<T>(&mut self, probability: f64, draw: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.chance(probability).then(|| draw(self))
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.below(choices.len() as u64) as usize].clone()
    }

    /// Often a multiple of the usual step, so that events coincide with the end of a step.
    fn time(&mut self, most_ms: u64) -> String {
        let unit = self.pick(&[1, 10]);
        format!("{}ms", self.between(0, most_ms / unit) * unit)
    }

    pub fn engine(&mut self) -> Value {
        let block_size = self.pick(&[2, 3, 4, 8, 16]);
        self.engine_with(block_size)
    }

    fn engine_with(&mut self, block_size: u64) -> Value {
        let longest = self.between(24, 160);
        let (slots, chunked, reserve) = (self.between(1, 12), self.chance(0.8), self.chance(0.15));
        json!({
            "block_size": block_size,
            "max_model_len": longest,
            "num_gpu_blocks_override": longest.div_ceil(block_size) + 1 + self.between(0, 300 / block_size),
            "max_num_seqs": slots,
            "max_num_batched_tokens": self.between(0, 60) + if chunked { slots } else { longest },
            "enable_prefix_caching": self.chance(0.85),
            "enable_chunked_prefill": chunked,
            "long_prefill_token_threshold": self.maybe(0.3, |dice| dice.between(1, 24)).unwrap_or(0),
            "scheduling_policy": self.pick(&["fcfs", "fcfs", "priority", "shortest_prompt"]),
            "async_scheduling": self.chance(0.5),
            "watermark": self.pick(&[0.0, 0.0, 0.05, 0.3]),
            "scheduler_reserve_full_isl": reserve || self.chance(0.7),
            "reserve_max_tokens": reserve,
        })
    }

    pub fn eviction(&mut self, engine: &Value) -> &'static str {
        if engine["enable_prefix_caching"] == true { self.pick(&["lru", "lru", "fifo", "lfu", "lru2"]) } else { "lru" }
    }

    /// Rows in order of arrival, whose prompts often start alike. A third of the traces give token ids.
    pub fn rows(&mut self, trace_block_size: u64, longest_prompt: u64) -> Vec<Value> {
        let (tokens, gap, mut at) = (self.chance(0.33), self.pick(&[5, 40, 300]), 0);
        let mut texts: Vec<Vec<u64>> = vec![Vec::new()];
        let mut next = |dice: &mut Self| {
            at += dice.between(0, gap);
            let (prompt, longest_output) = (dice.between(1, longest_prompt), dice.pick(&[3, 20, 90]));
            let output = dice.between(1, longest_output);
            let mut text = dice.pick(&texts);
            let kept = if dice.chance(0.6) { text.len() } else { dice.between(0, text.len() as u64) as usize };
            text.truncate(kept);
            text.resize_with(if tokens { prompt + output } else { prompt.div_ceil(trace_block_size) } as usize, || {
                dice.between(0, 99)
            });
            texts.push(text.clone());
            let row = with(row(at, prompt as u32, output as u32), "priority", dice.between(0, 2));
            match (tokens, dice.chance(0.8), text.split_at(text.len().min(prompt as usize))) {
                (false, ..) => with(row, "hash_ids", text.clone()),
                (true, false, (input, _)) => with(row, "input_tok_ids", input),
                (true, true, (input, output)) => with(with(row, "input_tok_ids", input), "output_tok_ids", output),
            }
        };
        (0..self.between(1, 40)).map(|_| next(self)).collect()
    }

    /// A scenario that draws from every policy at once, and the rows of its trace.
    pub fn fleet(&mut self) -> (Value, Vec<Value>) {
        let mut engine = self.engine();
        let (replicas, prefill_replicas) = (self.between(1, 4), self.maybe(0.3, |dice| dice.between(1, 3)));
        let mut prefill_engine = self.engine_with(engine["block_size"].as_u64().unwrap());
        prefill_engine["enable_prefix_caching"] = engine["enable_prefix_caching"].clone();
        let has_model = self.chance(0.5);
        let host_size =
            (has_model && engine["enable_prefix_caching"] == true).then(|| self.pick(&["0", "8MiB", "1GiB"]));
        engine["override_generation_config"] =
            json!(self.maybe(0.1, |dice| json!({"max_new_tokens": dice.between(1, 30)})));
        let (recorded, rows) = self.recorded_workload();
        let mut workloads = json!({"recorded": recorded});
        for name in ["a", "b"].into_iter().take(self.between(0, 2) as usize) {
            workloads[name] = self.paced_workload(&workloads["recorded"]["trace_block_size"]);
        }
        for workload in workloads.as_object_mut().unwrap().values_mut().filter(|own| own["max_tokens"].is_null()) {
            workload["max_tokens"] = json!((engine["reserve_max_tokens"] == true).then(|| self.between(1, 40)));
        }
        let events = (0..self.pick(&[0, 0, 2, 6]))
            .map(|_| self.event(replicas + prefill_replicas.unwrap_or(0), prefill_replicas.is_some()));
        let events: Vec<_> = events.collect();
        let scenario = json!({
            "seed": self.between(0, 1000),
            "model": has_model.then_some("llama-3.1-8b"),
            "gpu": has_model.then_some("h100-sxm"),
            "timing": {"linear": (!has_model || self.chance(0.5)).then(|| self.linear_timing())},
            "cache": {
                "offload_prompt_only": (host_size.is_some_and(|size| size != "0") && prefill_replicas.is_none()).then(|| self.chance(0.5)),
                "eviction": self.eviction(&engine),
                "host_size": host_size,
            },
            "cluster": {
                "replicas": replicas,
                "routing": self.routing(),
                "view_delay": self.maybe(0.25, |dice| dice.time(200)),
                "admission": self.maybe(0.25, Self::admission),
                "autoscale": self.maybe(0.25, |dice| dice.autoscale(replicas)),
                "prefill_replicas": prefill_replicas,
                "prefill": prefill_replicas.map(|_| json!({"engine": prefill_engine, "routing": self.routing()})),
                "kv_link": prefill_replicas.map(|_| json!({"latency": self.time(30), "bandwidth": has_model.then(|| self.pick(&["1Gb/s", "50GB/s"]))})),
            },
            "engine": engine,
            "events": events,
            "workloads": workloads,
            "window": self.maybe(0.2, |dice| dice.pick(&["10ms", "37ms", "1s"])),
            "warmup": self.maybe(0.15, |dice| dice.time(100)),
        });
        (scenario, rows)
    }

    /// Like [`Self::fleet`], with scaled traffic, jitter, compaction, a spare replica, and SLOs by prompt length and
    /// window.
    pub fn planned_fleet(&mut self) -> (Value, Vec<Value>) {
        let (mut scenario, rows) = self.fleet();
        for workload in scenario["workloads"].as_object_mut().unwrap().values_mut() {
            workload["scale"] = self.between(1, 2).into();
            if workload["concurrency"].is_null() {
                workload["jitter"] = self.time(200).into();
            }
            if !workload["turns"].is_null() {
                workload["compaction"] = json!({"at": self.between(20, 90), "summary_tokens": self.between(0, 19)});
            }
        }
        let lengths = json!([{"up_to": self.between(1, 60), "ttft_p90": "50ms"}, {"e2e_mean": "1s"}]);
        scenario["slo"] = json!({"by_input_tokens": lengths, "window": self.pick(&["37s", "370s"])});
        let mut with_spare = scenario.clone();
        with_spare["cluster"]["replicas_down"] = 1.into();
        (if crate::support::try_resolve(&with_spare).is_ok() { with_spare } else { scenario }, rows)
    }

    /// Like [`Self::fleet`], with traffic as logs and metrics give it: no ids, and some logged hits.
    pub fn fleet_from_logs(&mut self) -> (Value, Vec<Value>) {
        let (mut scenario, mut rows) = self.fleet();
        let logged = self.pick(&[0.0, 0.3, 1.0]);
        for row in &mut rows {
            row.as_object_mut().unwrap().retain(|key, _| !key.ends_with("_ids"));
            let prompt = row["input_length"].as_u64().unwrap();
            row["cached_tokens"] = json!(self.maybe(logged, |dice| dice.between(0, prompt)));
            if row["session_id"].is_null() {
                row["session_id"] = self.between(0, 3).into();
            }
        }
        for workload in scenario["workloads"].as_object_mut().unwrap().values_mut() {
            if ["trace", "turns", "system_prompts"].iter().all(|key| workload[key].is_null()) {
                let buckets = json!([{"up_to": 5, "count": 1}, {"up_to": 40, "count": 1}]);
                workload["input_tokens"] = json!({"histogram": {"mean": self.between(4, 22), "buckets": buckets}});
                workload["hit_ratio"] = self.pick(&[0.3, 1.0]).into();
            }
        }
        (scenario, rows)
    }

    fn linear_timing(&mut self) -> Value {
        self.pick(&[
            json!({"step": "10ms"}),
            json!({"step": "10ms"}),
            json!({"prefill_step": "40ms", "decode_step": "10ms"}),
            json!({"step": "1ms", "prefill_token": "70us", "decode_request": "100us", "context_token": "913ns"}),
            json!({"prefill_token": "1ms"}),
        ])
    }

    fn routing(&mut self) -> &'static str {
        self.pick(&[
            "round_robin",
            "random",
            "least_loaded",
            "power_of_two",
            "least_kv",
            "session_affinity",
            "prefix_aware",
        ])
    }

    fn admission(&mut self) -> Value {
        json!({
            "max_queue": self.maybe(0.5, |dice| dice.between(1, 20)),
            "shed": self.maybe(0.5, |dice| json!([{"priority": 1, "queue": dice.between(0, 5)}])),
            "rate_limits": {"recorded": self.maybe(0.5, |dice| json!({"tokens_per_second": dice.between(100, 5000), "burst": 500}))},
        })
    }

    fn autoscale(&mut self, replicas: u64) -> Value {
        let mut autoscale = json!({
            "min_replicas": self.between(1, replicas),
            "max_replicas": replicas + self.between(0, 4),
            "interval": self.pick(&["10ms", "50ms", "333ms"]),
            "cooldown": self.time(500),
            "startup": self.time(300),
        });
        let (metric, target) = self.pick(&[("queue_depth", 2.0), ("kv_use", 0.4)]);
        autoscale[metric] = target.into();
        autoscale
    }

    fn event(&mut self, replicas: u64, disaggregated: bool) -> Value {
        let at = self.time(1500);
        match self.pick(&[
            "fail",
            "fail",
            "recover",
            "recover",
            "resize",
            if disaggregated { "resize_prefill" } else { "resize" },
        ]) {
            verb @ ("fail" | "recover") if disaggregated && self.chance(0.2) => {
                json!({"at": at, format!("{verb}_prefill"): 0})
            }
            verb @ ("fail" | "recover") => json!({"at": at, verb: self.between(0, replicas - 1)}),
            verb => json!({"at": at, verb: self.between(1, 5), "startup": self.time(300)}),
        }
    }

    fn client(&mut self, mut workload: Value) -> Value {
        workload["max_tokens"] = json!(self.maybe(0.3, |dice| dice.between(1, 100)));
        workload["timeout"] = json!(self.maybe(0.3, |dice| dice.pick(&["3ms", "50ms", "200ms", "1s"])));
        workload["retry_delay"] = json!(self.time(100));
        workload["logprobs"] = json!(self.maybe(0.2, |dice| dice.between(0, 20)));
        workload
    }

    fn recorded_workload(&mut self) -> (Value, Vec<Value>) {
        let trace_block_size = self.between(1, 24);
        let mut rows = self.rows(trace_block_size, 60);
        let sessions = self.chance(0.3);
        for row in rows.iter_mut().filter(|_| sessions) {
            row["session_id"] = self.between(0, 9).into();
        }
        for position in (1..rows.len()).filter(|_| sessions) {
            if rows[..position].iter().any(|row| row["session_id"] == rows[position]["session_id"]) && self.chance(0.6)
            {
                rows[position]["delay"] = self.between(0, 50).into();
            }
        }
        if !sessions && self.chance(0.2) {
            rows.reverse();
        }
        let increments = sessions && rows[0].get("hash_ids").is_some() && self.chance(0.5);
        (
            self.client(
                json!({"trace": "trace.jsonl", "trace_block_size": trace_block_size, "increments": increments}),
            ),
            rows,
        )
    }

    fn paced_workload(&mut self, trace_block_size: &Value) -> Value {
        let turns = self.maybe(0.4, |_| json!({"uniform": {"min": 1, "max": 4}}));
        let mut workload = json!({
            "requests": self.between(1, 40),
            "input_tokens": {"uniform": {"min": 1, "max": self.between(1, 40)}},
            "output_tokens": {"lognormal": {"mean": self.between(1, 40), "std": 20}},
            "system_prompts": self.maybe(0.5, |dice| json!({"count": dice.between(1, 3), "tokens": dice.between(1, 32), "skew": 1})),
            "think_time": turns.as_ref().map(|_| self.time(100)),
            "turns": turns,
            "priority": self.between(0, 2),
            "start": self.time(200),
        });
        if self.chance(0.4) {
            workload["concurrency"] = self.between(1, 8).into();
        } else {
            workload["rate"] = self.pick(&[5, 50, 100]).into();
            workload["arrivals"] = self.pick(&[json!("poisson"), json!("constant"), json!({"gamma": {"cv": 3}})]);
        }
        if workload["turns"].is_null() && self.chance(0.2) {
            for drawn in ["input_tokens", "output_tokens", "system_prompts"] {
                workload[drawn] = Value::Null;
            }
            (workload["trace"], workload["repeat"]) = ("trace.jsonl".into(), true.into());
            workload["trace_block_size"] = trace_block_size.clone();
        }
        self.client(workload)
    }
}
