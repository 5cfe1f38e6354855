//! `--requests`: a JSON line for each request, in the order in which they end.

use serde::Serialize;
use servesim_actors::protocol::Observer;
use servesim_actors::protocol::RequestRecord;
use servesim_scenarios::Scenario;
use servesim_sim::{Result, SimTime};

use super::{Sink, outcome_name};

pub struct RequestLog {
    sink: Sink,
    workloads: Vec<String>,
}

#[derive(Serialize)]
struct Line<'a> {
    request: u64,
    workload: &'a str,
    replica: Option<u16>,
    outcome: &'static str,
    arrival_ms: f64,
    first_token_ms: Option<f64>,
    finish_ms: f64,
    input_tokens: u32,
    output_tokens: u32,
    cached_tokens: u32,
    preemptions: u32,
    retries: u32,
    queue_ms: Option<f64>,
    truncated: bool,
    warm_up: bool,
}

impl RequestLog {
    pub fn new(sink: Sink, scenario: &Scenario) -> Self {
        Self { sink, workloads: scenario.workloads.iter().map(|workload| workload.name.clone()).collect() }
    }
}

impl Observer for RequestLog {
    fn request(&mut self, record: &RequestRecord) {
        self.sink.line(&Line {
            request: record.index,
            workload: &self.workloads[usize::from(record.view.workload)],
            replica: record.replica.map(|replica| replica.0),
            outcome: outcome_name(record.outcome),
            arrival_ms: record.arrival.millis(),
            first_token_ms: record.first_token.map(SimTime::millis),
            finish_ms: record.finish.millis(),
            input_tokens: record.view.prompt_tokens,
            output_tokens: record.output_tokens,
            cached_tokens: record.cached.tokens,
            preemptions: record.preemptions,
            retries: record.retries,
            queue_ms: record.first_token.map(|_| record.queued.millis()),
            truncated: record.truncated,
            warm_up: !record.measured,
        });
    }

    fn check(&mut self) -> Result<()> {
        self.sink.check()
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.sink.finish()
    }
}
