//! Runs a scenario given as JSON, and keeps every request and step.

use std::convert::identity;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use servesim_actors::protocol::content::Labelling;
use servesim_actors::protocol::{CacheChange, Observer, RankId, RequestRecord, StepRecord};
use servesim_actors::window_device::Device;
use servesim_reports::Summary;
use servesim_scenarios::{Document, Host, Run, Runners, Scenario};
use servesim_sim::{Result, SimTime};

/// How closely a run is watched. Anything beyond its requests makes the engine take every step one by one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    Requests,
    Steps,
    StepsAndCaches,
}

#[derive(Default)]
pub struct Logs {
    /// In order of index.
    pub requests: Vec<RequestRecord>,
    pub steps: Vec<StepRecord>,
    pub cache: Vec<(RankId, CacheChange)>,
}

struct Recorder(Watch, Arc<Mutex<Logs>>);

impl Observer for Recorder {
    fn wants_steps(&self) -> bool {
        self.0 != Watch::Requests
    }

    fn wants_cache(&self) -> Option<Labelling> {
        (self.0 == Watch::StepsAndCaches).then_some(Labelling::Hashes)
    }

    fn request(&mut self, record: &RequestRecord) {
        self.1.lock().unwrap().requests.push(record.clone());
    }

    fn step(&mut self, record: &StepRecord) {
        self.1.lock().unwrap().steps.push(record.clone());
    }

    fn cache(&mut self, _: SimTime, rank: RankId, change: &CacheChange) {
        self.1.lock().unwrap().cache.push((rank, change.clone()));
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.1.lock().unwrap().requests.sort_by_key(|request| request.index);
        Ok(())
    }
}

pub struct Outcome {
    pub run: Run,
    pub summary: Summary,
    pub logs: Logs,
}

impl Outcome {
    pub fn each<T>(&self, read: impl Fn(&RequestRecord) -> T) -> Vec<T> {
        self.logs.requests.iter().map(read).collect()
    }

    pub fn arrivals_ms(&self) -> Vec<f64> {
        self.each(|request| request.arrival.millis())
    }

    pub fn first_tokens_ms(&self) -> Vec<f64> {
        self.each(|request| request.first_token.unwrap().millis())
    }

    pub fn finishes_ms(&self) -> Vec<f64> {
        self.each(|request| request.finish.millis())
    }

    pub fn replicas(&self) -> Vec<u16> {
        self.each(|request| request.replica.unwrap().0)
    }

    pub fn cached(&self) -> Vec<u32> {
        self.each(|request| request.cached.tokens)
    }

    pub fn warnings(&self) -> Vec<&str> {
        self.summary.warnings.iter().map(|warning| warning.code.as_str()).collect()
    }
}

/// `rows` become `trace.jsonl`, beside the scenario. It is simulated once, with no look at what a longer run would do.
pub fn try_run(scenario: &Value, rows: &[Value], watch: Watch) -> Result<Outcome> {
    run_with(scenario, rows, watch, Host::run_once, identity)
}

/// Like [`try_run`], with a change to the resolved scenario.
pub fn try_run_changed(scenario: &Value, rows: &[Value], change: fn(Scenario) -> Scenario) -> Result<Outcome> {
    run_with(scenario, rows, Watch::Requests, Host::run_once, change)
}

pub fn runners() -> Runners {
    Runners::new(1.try_into().ok(), Device::Cpu).unwrap()
}

type Simulate = fn(&Host, &Arc<Scenario>, Vec<Box<dyn Observer>>) -> Result<Run>;

/// A `model` that is a mapping becomes a config.json in the folder.
fn resolve_in(folder: &Path, scenario: &Value) -> Result<Scenario> {
    let mut scenario = scenario.clone();
    if scenario["model"].is_object() {
        std::fs::write(folder.join("config.json"), scenario["model"].to_string()).unwrap();
        scenario["model"] = "./config.json".into();
    }
    Document::parse(&scenario.to_string(), folder.join("scenario.yaml"))?.resolve()
}

pub fn try_resolve(scenario: &Value) -> Result<Scenario> {
    resolve_in(tempfile::tempdir().unwrap().path(), scenario)
}

fn run_with(
    scenario: &Value,
    rows: &[Value],
    watch: Watch,
    simulate: Simulate,
    change: fn(Scenario) -> Scenario,
) -> Result<Outcome> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("trace.jsonl"), rows.iter().map(|row| format!("{row}\n")).collect::<String>())
        .unwrap();
    let scenario = change(resolve_in(folder.path(), scenario)?);
    let logs = Arc::new(Mutex::new(Logs::default()));
    let run = simulate(runners().host(), &Arc::new(scenario), vec![Box::new(Recorder(watch, Arc::clone(&logs)))])?;
    let logs = std::mem::take(&mut *logs.lock().unwrap());
    Ok(Outcome { summary: Summary::of(&run), run, logs })
}

/// Replays `rows` on one synchronous replica with 1,000 usable blocks of 16 tokens, where every step takes 10 ms and a
/// hash id covers one block. `changes` overrides these settings, with dotted keys.
#[track_caller]
pub fn toy(changes: Value, rows: &[Value]) -> Outcome {
    try_toy(changes, rows).unwrap_or_else(|error| panic!("{error}"))
}

pub fn try_toy(changes: Value, rows: &[Value]) -> Result<Outcome> {
    run_with(&toy_scenario(changes), rows, Watch::Requests, Host::run_alone, identity)
}

pub fn toy_scenario(changes: Value) -> Value {
    let mut scenario = json!({
        "engine": {"num_gpu_blocks_override": 1001, "async_scheduling": false},
        "timing": {"linear": {"step": "10ms"}},
        "workloads": {"main": {"trace": "trace.jsonl", "trace_block_size": 16}},
    });
    for (key, value) in changes.as_object().unwrap() {
        *key.split('.').fold(&mut scenario, |node, name| &mut node[name]) = value.clone();
    }
    scenario
}

pub fn row(at_ms: u64, prompt: u32, output: u32) -> Value {
    json!({"timestamp": at_ms, "input_length": prompt, "output_length": output})
}

pub fn with(mut row: Value, key: &str, value: impl Into<Value>) -> Value {
    row[key] = value.into();
    row
}

/// A prompt of these blocks and one token more, so that all of the blocks can be hit.
pub fn prompt_of(at_ms: u64, blocks: &[u64], output: u32) -> Value {
    with(row(at_ms, blocks.len() as u32 * 16 + 1, output), "hash_ids", blocks)
}

/// The recordings in the folder that the environment `variable` names, or else the `committed` ones.
pub fn case_folders(variable: &str, committed: &str) -> Vec<PathBuf> {
    let root = std::env::var_os(variable).map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join(committed), Into::into);
    let folders: Vec<_> = root.read_dir().unwrap().map(|case| case.unwrap().path()).collect();
    assert!(!folders.is_empty(), "{} has no recordings", root.display());
    folders
}

/// Names the first item that differs, where `assert_eq` would print thousands.
#[track_caller]
pub fn assert_same<T: PartialEq + std::fmt::Debug>(what: &str, ours: &[T], theirs: &[T]) {
    for position in 0..ours.len().max(theirs.len()) {
        assert_eq!(ours.get(position), theirs.get(position), "{what}, at {position}");
    }
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found - expected).abs() <= share * expected, "{found} is not within {share} of {expected}");
}

/// Llama 3.1 8B has 2 MiB of KV in a block of 16 tokens.
pub fn on_llama(mut changes: Value) -> Value {
    (changes["model"], changes["gpu"]) = ("llama-3.1-8b".into(), "h100-sxm".into());
    changes
}
