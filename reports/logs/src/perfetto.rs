//! `--perfetto`: the steps and requests of a time range, in Chrome's trace event format.
//!
//! Each replica is a process with its steps on threads, its free blocks as counters, and its requests as asynchronous
//! slices. Requests that reached no replica belong to a process called `gateway`.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::{Value, json};
use servesim_actors::protocol::{Observer, ReplicaId, RequestRecord, StepRecord};
use servesim_scenarios::Scenario;
use servesim_sim::{Result, SimTime};

use super::{Sink, outcome_name};

pub struct PerfettoLog {
    sink: Sink,
    range: Range<SimTime>,
    workloads: Vec<String>,
    has_ranks: bool,
    /// The steps of a pipeline overlap, so each rank has this many threads to take them in turn.
    lanes: u64,
    /// The ids of the threads that have been named. A process's first thread has the process's id.
    named: BTreeSet<u64>,
    separator: &'static str,
}

fn micros(time: SimTime) -> f64 {
    time.0 as f64 / 1e3
}

impl PerfettoLog {
    pub fn new(mut sink: Sink, scenario: &Scenario, range: Range<SimTime>) -> Self {
        sink.text(r#"{"displayTimeUnit":"ms","traceEvents":["#);
        let workloads = scenario.workloads.iter().map(|workload| workload.name.clone()).collect();
        let lanes = scenario.pools().map(|pool| pool.engine.stages).fold(1, u32::max).into();
        Self { sink, range, workloads, has_ranks: scenario.has_ranks(), lanes, named: BTreeSet::new(), separator: "\n" }
    }

    fn event(&mut self, event: Value) {
        self.sink.text(std::mem::replace(&mut self.separator, ",\n"));
        self.sink.json(&event);
    }

    /// The process of a replica, if the time from `start` to `end` is in range.
    fn process(&mut self, replica: Option<ReplicaId>, start: SimTime, end: SimTime) -> Option<u32> {
        if end < self.range.start || start >= self.range.end {
            return None;
        }
        let pid = replica.map_or(1, |replica| u32::from(replica.0) + 2);
        if self.named.insert(pid.into()) {
            let name = replica.map_or("gateway".into(), |replica| format!("replica {}", replica.0));
            self.event(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}));
            self.event(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": pid, "args": {"name": "steps"}}));
        }
        Some(pid)
    }
}

impl Observer for PerfettoLog {
    fn wants_steps(&self) -> bool {
        true
    }

    fn step(&mut self, step: &StepRecord) {
        let Some(pid) = self.process(Some(step.replica), step.start, step.end) else { return };
        let rank = if self.has_ranks { format!(" of rank {}", step.rank) } else { String::new() };
        let tid = u64::from(pid) + ((u64::from(step.rank) * self.lanes + step.step % self.lanes) << 17);
        if self.named.insert(tid) {
            let args = json!({"name": format!("steps{rank}")});
            self.event(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args}));
        }
        let name = match (step.shape.prefill_sequences, step.shape.decode_sequences) {
            (0, _) => "decode",
            (_, 0) => "prefill",
            _ => "mixed",
        };
        let args = json!({
            "step": step.step,
            "prefill_tokens": step.shape.prefill_tokens,
            "decodes": step.shape.decode_sequences,
            "preempted": step.preempted,
            "finished": step.finished,
        });
        let (ts, dur) = (micros(step.start), (step.end - step.start).0 as f64 / 1e3);
        self.event(
            json!({"ph": "X", "cat": "step", "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}),
        );
        let args = json!({"free": step.free_blocks});
        self.event(json!({"ph": "C", "name": format!("KV blocks{rank}"), "pid": pid, "ts": ts, "args": args}));
    }

    fn request(&mut self, request: &RequestRecord) {
        let Some(pid) = self.process(request.replica, request.arrival, request.finish) else { return };
        let args = json!({
            "request": request.index,
            "outcome": outcome_name(request.outcome),
            "input_tokens": request.view.prompt_tokens,
            "cached_tokens": request.cached.tokens,
            "output_tokens": request.output_tokens,
            "preemptions": request.preemptions,
        });
        let whole = self.workloads[usize::from(request.view.workload)].clone();
        let mut edges = vec![("b", whole.as_str(), request.arrival, args)];
        if let Some(first) = request.first_token {
            let phases = [("to first token", request.arrival, first), ("decode", first, request.finish)];
            edges.extend(
                phases
                    .into_iter()
                    .flat_map(|(name, start, end)| [("b", name, start, json!({})), ("e", name, end, json!({}))]),
            );
        }
        edges.push(("e", &whole, request.finish, json!({})));
        for (edge, name, at, args) in edges {
            let id = json!({"local": request.index.to_string()});
            self.event(json!({
                "ph": edge, "cat": "request", "name": name, "id2": id,
                "pid": pid, "tid": pid, "ts": micros(at), "args": args,
            }));
        }
    }

    fn check(&mut self) -> Result<()> {
        self.sink.check()
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.sink.text("\n]}\n");
        self.sink.finish()
    }
}
