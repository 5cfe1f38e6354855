//! A measured run, played again on the scenario's deployment with any multipliers.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, mpsc};

use servesim_actors::protocol::{Observer, Outcome, RequestRecord};
use servesim_scenarios::trace::Measured;
use servesim_scenarios::traffic::{TraceFacts, TraceSource};
use servesim_scenarios::{Host, Pool, Runners, Scenario};
use servesim_sim::plan::Coverage;
use servesim_sim::{Error, ErrorKind, Result, Span};

use super::input::WORKLOAD;
use super::measured::{self, Latencies, Measurements, Multipliers, Sample};
use super::{load, warnings};
use crate::summary::Warning;
use crate::text::counted;

/// With fewer, the held-out quarter would be a single request.
const FEWEST_REQUESTS: usize = 8;

pub(super) struct Replay {
    pub scenario: Scenario,
    /// The measured requests that the simulated deployment also serves in full, in order of arrival.
    pub samples: Vec<Sample>,
    pub rows: u64,
    /// Rows that are too long for the simulated deployment.
    pub too_long: u64,
    pub facts: TraceFacts,
    /// The place of each row's sample.
    places: BTreeMap<u64, usize>,
}

impl Replay {
    pub fn open(runners: &Runners, mut scenario: Scenario, path: &Path) -> Result<Self> {
        let source = TraceSource::of(&scenario.workloads[0].spec).expect("the workload has a trace");
        let recording = runners.host().recordings().get(&source)?;
        let measured: BTreeMap<u64, Measured> = recording.measured().collect();
        if measured.len() < FEWEST_REQUESTS {
            let found = counted(measured.len() as u64, "request");
            return Err(Error::new(format!("the file has latencies for {found}, and a fit needs {FEWEST_REQUESTS}"))
                .file(path)
                .remedy("add `ttft_ms` and `e2e_ms` to its rows, or use the detailed log of a streaming benchmark"));
        }

        let first = runners.map([scenario.clone()], records).remove(0);
        let mut records = first.map_err(|error| explain_missing_times(error, path))?;
        records.retain(|record| record.outcome == Outcome::Completed && !record.truncated);
        let sample = |record: &RequestRecord| {
            let &RequestRecord { index: row, arrival, output_tokens, .. } = record;
            let input_tokens = record.view.prompt_tokens;
            Some(Sample { row, arrival, input_tokens, output_tokens, real: *measured.get(&row)? })
        };
        let mut samples: Vec<Sample> = records.iter().filter_map(sample).collect();
        samples.sort_by_key(|sample| (sample.arrival, sample.row));
        if samples.len() < FEWEST_REQUESTS {
            let longest = scenario.tightest_pool().settings.max_model_len;
            let error = Error::new(format!(
                "the measured requests are longer than the {longest} tokens that the scenario serves"
            ));
            let remedy = "describe the server that was measured: its model, its GPUs and its `max_model_len`";
            return Err(scenario.document.locate(error.key("engine.max_model_len").remedy(remedy)));
        }

        if !scenario.workloads[0].client.closed_loop
            && samples.len() == recording.len()
            && let Some(clients) = load::closed_loop(&samples)
        {
            scenario = scenario.document.with(&format!("workloads.{WORKLOAD}.concurrency"), clients)?.resolve()?;
        }
        Ok(Self {
            scenario,
            places: samples.iter().enumerate().map(|(place, sample)| (sample.row, place)).collect(),
            samples,
            rows: recording.len() as u64,
            too_long: (recording.len() - records.len()) as u64,
            facts: recording.facts().clone(),
        })
    }

    /// The clients of a closed loop, if it is replayed as one.
    pub fn concurrency(&self) -> Option<u32> {
        self.scenario.workloads[0].spec.concurrency
    }
}

impl Measurements for Replay {
    fn scenarios(&self) -> &[Scenario] {
        std::slice::from_ref(&self.scenario)
    }

    fn samples(&self) -> &[Sample] {
        &self.samples
    }

    fn is_table(&self) -> bool {
        false
    }

    fn ranges(&self, host: &Host, multipliers: &Multipliers) -> Result<Vec<Vec<Coverage>>> {
        let run = host.run_once(&Arc::new(measured::calibrated(&self.scenario, multipliers)), Vec::new())?;
        let range = |pool: &Pool| load::range(&self.samples, &run, pool);
        Ok(vec![run.scenario.pools().map(range).collect()])
    }

    fn warnings(&self) -> Vec<Warning> {
        warnings::of_a_replay(self)
    }

    fn latencies(&self, host: &Host, multipliers: &Multipliers) -> Result<Latencies> {
        let scenario = measured::calibrated(&self.scenario, multipliers);
        let mut latencies = vec![Measured { ttft: Span::ZERO, e2e: Span::ZERO }; self.samples.len()];
        for record in records(host, scenario)? {
            if let Some(&place) = self.places.get(&record.index) {
                let ttft =
                    record.ttft().expect("without admission, faults or timeouts, only its length fails a request");
                latencies[place] = Measured { ttft, e2e: record.e2e() };
            }
        }
        Ok(latencies)
    }
}

/// A run's own remedy for a trace without times speaks of a workload that the user never wrote.
fn explain_missing_times(error: Error, path: &Path) -> Error {
    if error.kind() != ErrorKind::NoArrivalTimes {
        return error;
    }
    Error::new("the file does not say when its requests were sent")
        .file(path)
        .remedy("use a log with arrival times, or give --concurrency if the benchmark was a closed loop")
}

fn records(host: &Host, scenario: Scenario) -> Result<Vec<RequestRecord>> {
    let (sender, receiver) = mpsc::channel();
    host.run_once(&Arc::new(scenario), vec![Box::new(Collector(sender))])?;
    Ok(receiver.try_iter().collect())
}

struct Collector(mpsc::Sender<RequestRecord>);

impl Observer for Collector {
    fn request(&mut self, record: &RequestRecord) {
        self.0.send(record.clone()).expect("the receiver outlives the run");
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
