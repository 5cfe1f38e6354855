//! What a snapshot keeps of one run: the summary's figures under dotted keys, and fingerprints of what went in.
//!
//! It leaves out the summary's sentences, which a release may reword, and its echo of the settings.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use servesim_scenarios::{Document, Host, Question, Scenario, Workload};
use servesim_sim::{Fingerprint, Result, files};

use crate::Summary;
use crate::summary::BoundCheck;

/// The parts of the summary that say what went in, or explain what came out.
const LEFT_OUT: [&str; 8] =
    ["format", "fingerprint", "fingerprints", "deployment", "timing", "sensitivity", "readback", "diagnosis"];
const INPUT_SIZE_LIMIT: u64 = 256 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RunRecord {
    pub fingerprints: Inputs,
    pub metrics: Map<String, Value>,
    /// The bounds that a new run missed, with their limits, and whether it was overloaded. These are not saved.
    #[serde(skip)]
    pub misses: Vec<String>,
}

/// Compares what is saved.
impl PartialEq for RunRecord {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprints == other.fingerprints && self.metrics == other.metrics
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Inputs {
    /// The settings as the user wrote them, and the files other than traces that they name.
    pub written: String,
    /// What servesim made of those, with its own defaults and catalog.
    pub scenario: String,
    pub traces: String,
}

impl RunRecord {
    pub fn simulate(host: &Host, document: &Document) -> Result<Self> {
        let scenario = Arc::new(document.resolve()?);
        let mut run = host.run_once(&scenario, Vec::new())?;
        host.look_ahead(&mut run, Question::KeepsUp)?;
        let summary = Summary::of(&run);
        let metrics = metrics(&summary);
        let missed = summary.traffic.slo.checks.iter().filter(|check| !check.met).map(BoundCheck::describe);
        let misses = missed.chain(summary.is_overloaded().then(|| "the fleet is overloaded".into())).collect();
        let fingerprints = Inputs {
            written: written(&scenario)?.to_string(),
            scenario: summary.fingerprints.scenario,
            traces: summary.fingerprints.traces,
        };
        Ok(Self { fingerprints, metrics, misses })
    }

    /// Whether it meets its SLO and keeps up. None without an SLO.
    pub fn meets_slo(&self) -> Option<bool> {
        let warnings = self.metrics["warnings"].as_str().unwrap_or_default();
        let is_overloaded = warnings.split(", ").any(|code| code == crate::summary::OVERLOADED);
        (self.metrics["slo.declared"] == true).then(|| self.metrics["slo.met"] == true && !is_overloaded)
    }
}

fn written(scenario: &Scenario) -> Result<Fingerprint> {
    let mut settings = scenario.document.to_json();
    settings.as_object_mut().expect("a scenario is a mapping").retain(|key, _| key != "variants" && key != "search");
    settings.sort_all_objects();

    let traces: Vec<_> = scenario.workloads.iter().flat_map(Workload::files).collect();
    let others = scenario.files().into_iter().filter(|path| !traces.contains(path));
    let contents = others.map(|path| Ok(Fingerprint::of(files::read(&path, INPUT_SIZE_LIMIT)?).to_string()));
    Ok(Fingerprint::of(json!([settings, contents.collect::<Result<Vec<_>>>()?]).to_string()))
}

fn metrics(summary: &Summary) -> Map<String, Value> {
    let mut sections: Map<_, _> = serde_json::from_value(json!(summary)).expect("a summary is a mapping");
    // A single workload's figures are those of the whole.
    sections.retain(|key, _| !LEFT_OUT.contains(&key.as_str()) && (key != "workloads" || summary.workloads.len() > 1));
    let codes: Vec<_> = summary.warnings.iter().map(|warning| warning.code.as_str()).collect();
    sections["warnings"] = codes.join(", ").into();

    let mut metrics = Map::new();
    sections.into_iter().for_each(|(key, section)| flatten(key, section, &mut metrics));
    metrics
}

fn flatten(key: String, value: Value, metrics: &mut Map<String, Value>) {
    match value {
        // It explains the checks, and can move far when they move a little.
        _ if key.ends_with("slo.worst_window") => {}
        Value::Object(entries) => {
            entries.into_iter().for_each(|(name, entry)| flatten(format!("{key}.{name}"), entry, metrics));
        }
        // The SLO's checks go by name, for their order means nothing. A workload's own are listed under it.
        Value::Array(checks) if key.ends_with("slo.checks") => {
            for check in checks.iter().filter(|check| check["workload"].is_null()) {
                let name = check["name"].as_str().expect("a check has a name");
                metrics.extend(["value", "met"].map(|part| (format!("{key}.{name}.{part}"), check[part].clone())));
            }
        }
        value => drop(metrics.insert(key, value)),
    }
}
