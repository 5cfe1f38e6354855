//! `--steps`: a JSON line for each batch, in the order in which they end.

use serde::Serialize;
use servesim_actors::protocol::{Observer, StepRecord};
use servesim_scenarios::Scenario;
use servesim_sim::Result;

use super::Sink;

pub struct StepLog {
    sink: Sink,
    has_ranks: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    replica: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    rank: Option<u16>,
    step: u64,
    start_ms: f64,
    end_ms: f64,
    scheduled: &'a [(u64, u32)],
    preempted: &'a [u64],
    finished: &'a [u64],
    free_blocks: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    evictable_blocks: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    free_window_blocks: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    free_states: Option<u32>,
}

impl StepLog {
    pub fn new(sink: Sink, scenario: &Scenario) -> Self {
        Self { sink, has_ranks: scenario.has_ranks() }
    }
}

impl Observer for StepLog {
    fn wants_steps(&self) -> bool {
        true
    }

    fn step(&mut self, record: &StepRecord) {
        self.sink.line(&Line {
            replica: record.replica.0,
            rank: self.has_ranks.then_some(record.rank),
            step: record.step,
            start_ms: record.start.millis(),
            end_ms: record.end.millis(),
            scheduled: &record.scheduled,
            preempted: &record.preempted,
            finished: &record.finished,
            free_blocks: record.free_blocks,
            evictable_blocks: record.radix.map(|counts| counts.evictable_blocks),
            free_window_blocks: record.radix.and_then(|counts| counts.free_window_blocks),
            free_states: record.radix.and_then(|counts| counts.free_states),
        });
    }

    fn check(&mut self) -> Result<()> {
        self.sink.check()
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.sink.finish()
    }
}
