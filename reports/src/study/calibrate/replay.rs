//! A measured run, played again on the scenario's deployment with any multipliers.
//!
//! The scenario gives the hardware, the engine and the router. Its traffic and its what-ifs did not happen in the
//! measured run, so they are taken away.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use serde_json::{Map, Value, json};
use servesim_actors::protocol::{Observer, Outcome, RequestRecord};
use servesim_scenarios::trace::{Columns, Filter, Measured};
use servesim_scenarios::traffic::{TraceFacts, TraceSource};
use servesim_scenarios::{Document, Host, Pool, Runners, Scenario};
use servesim_sim::plan::Coverage;
use servesim_sim::{Error, ErrorKind, Result, Span};

use super::measured::{self, Latencies, Measurements, Multipliers, Sample};
use super::{load, warnings};
use crate::summary::Warning;
use crate::text::counted;

const WORKLOAD: &str = "measured";
/// Settings that change a run and are no part of a plain benchmark of the deployment.
const WHAT_IFS: [&str; 4] = ["timing", "events", "cluster.autoscale", "cluster.admission"];
/// Fewer would leave under two to hold out.
const FEWEST_REQUESTS: usize = 8;

/// The measured file, and how to read it. What is unset comes from the scenario's workloads, where it can.
#[derive(Clone, Debug, Default)]
pub struct Measurement {
    pub path: PathBuf,
    pub trace_block_size: Option<u32>,
    pub columns: Option<Columns>,
    pub benchmark: Option<u32>,
    pub filter: Option<Filter>,
    /// The clients of a closed loop. Unset, the file's times say whether it was one.
    pub concurrency: Option<u32>,
    /// In a table of benchmarks, the shortest lengths as a share of those that a row gives.
    pub min_length_ratio: Option<f64>,
}

impl Measurement {
    /// The scenario with this file as its only traffic.
    pub fn scenario(&self, document: &Document) -> Result<Scenario> {
        if self.min_length_ratio.is_some() {
            let error = Error::new("--min-length-ratio has no effect on a log of single requests").file(&self.path);
            return Err(error.remedy("leave it out"));
        }
        with_only(document, self.workload(document)?.into())?.resolve()
    }

    fn workload(&self, document: &Document) -> Result<Map<String, Value>> {
        let path = std::path::absolute(&self.path).map_err(|cause| Error::io("find", &self.path, cause))?;
        let workloads = document.get("workloads").unwrap_or_default();
        let names: Vec<&String> = workloads.as_object().into_iter().flat_map(Map::keys).collect();
        let setting = |name: &str, key: &str| document.get(&format!("workloads.{name}.{key}"));
        // How one file is to be read says nothing of another.
        let same_file = names.iter().find(|name| {
            let trace = setting(name, "trace").and_then(|trace| Some(document.folder().join(trace.as_str()?)));
            trace
                .and_then(|trace| trace.canonicalize().ok())
                .is_some_and(|trace| Some(trace) == path.canonicalize().ok())
        });
        let of_same_file = |key| setting(same_file?, key);

        let mut sizes: Vec<Value> = names.iter().filter_map(|name| setting(name, "trace_block_size")).collect();
        sizes.dedup();
        let block_size = self.trace_block_size.map(Value::from).or_else(|| of_same_file("trace_block_size"));
        if block_size.is_none() && sizes.len() > 1 {
            let error = Error::new("the workloads differ in `trace_block_size`").key("workloads");
            return Err(document.locate(error.remedy("give the measured file's block size with --trace-block-size")));
        }
        let settings = [
            ("trace", Some(path.to_string_lossy().into())),
            ("trace_block_size", block_size.or(sizes.pop())),
            ("columns", self.columns.as_ref().map(|columns| json!(columns)).or_else(|| of_same_file("columns"))),
            ("benchmark", self.benchmark.map(Value::from).or_else(|| of_same_file("benchmark"))),
            ("where", self.filter.as_ref().map(|filter| json!(filter)).or_else(|| of_same_file("where"))),
            ("prefix_reuse", of_same_file("prefix_reuse")),
            ("increments", of_same_file("increments")),
            ("concurrency", self.concurrency.map(Value::from)),
        ];
        Ok(settings.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect())
    }
}

/// The deployment alone, under one workload.
pub(super) fn with_only(document: &Document, workload: Value) -> Result<Document> {
    let document = document.with("workloads", json!({WORKLOAD: workload}))?;
    let of_prefill = Some("cluster.prefill.autoscale").filter(|key| document.get(key).is_some());
    let mut left_out = WHAT_IFS.into_iter().chain(["warmup", "window"]).chain(of_prefill);
    left_out.try_fold(document, |document, key| document.with(key, Value::Null))
}

/// The what-ifs that `document` has, and a replay leaves out.
pub(super) fn left_out(document: &Document) -> Vec<String> {
    WHAT_IFS.into_iter().filter(|key| document.get(key).is_some()).map(String::from).collect()
}

pub(super) struct Replay {
    pub scenario: Scenario,
    /// Those that the simulated deployment also serves in full, in order of arrival.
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
