//! Turns the user's scenario and the measured file into the scenario that a fit simulates.
//!
//! The scenario gives the hardware, the engine and the router. Its traffic, failures, autoscalers and admission rules
//! were not part of the measured run, so they are removed.

use std::path::PathBuf;

use serde_json::{Map, Value, json};
use servesim_scenarios::trace::{Columns, Filter};
use servesim_scenarios::{Document, Scenario};
use servesim_sim::{Error, Result};

pub(super) const WORKLOAD: &str = "measured";
/// Settings that change a run, but were not part of the measured benchmark.
const NOT_MEASURED: [&str; 5] = ["timing", "events", "cluster.replicas_down", "cluster.autoscale", "cluster.admission"];

/// The measured file, and how to read it. What is unset comes from the scenario's workloads, where it can.
#[derive(Clone, Debug, Default)]
pub struct MeasuredFile {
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

impl MeasuredFile {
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
        // A workload's reading options apply only if its trace is the measured file.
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
    let mut left_out = NOT_MEASURED.into_iter().chain(["warmup", "window"]).chain(of_prefill);
    left_out.try_fold(document, |document, key| document.with(key, Value::Null))
}

/// The settings of [`NOT_MEASURED`] that `document` has.
pub(super) fn left_out(document: &Document) -> Vec<String> {
    NOT_MEASURED.into_iter().filter(|key| document.get(key).is_some()).map(String::from).collect()
}
