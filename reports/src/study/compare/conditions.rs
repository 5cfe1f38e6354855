//! What must be equal for a ranking to be fair: the traffic, the SLO and the replica failures.
//!
//! A workload's `priority`, `timeout` and `retry_delay` are left out. They say how the same requests are treated.

use serde_json::{Map, Value, json};
use servesim_scenarios::Run;
use servesim_scenarios::spec::{EventSpec, Slo, WorkloadSpec};

#[derive(Clone)]
pub(super) struct Conditions {
    /// By top-level key.
    whole: Map<String, Value>,
    workloads: Vec<WorkloadConditions>,
}

#[derive(Clone)]
struct WorkloadConditions {
    name: String,
    /// Its random streams are named after it, so that another name gives other requests.
    is_random: bool,
    is_closed_loop: bool,
    settings: Map<String, Value>,
}

impl Conditions {
    pub fn of(run: &Run) -> Self {
        let scenario = &run.scenario;
        let workloads = scenario.workloads.iter().zip(&run.traces).map(|(workload, traces)| {
            let spec = WorkloadSpec { priority: None, timeout: None, retry_delay: None, ..workload.spec.clone() };
            // A default is the same traffic whether it is written out or not.
            let spec = WorkloadSpec {
                speedup: spec.speedup.or(Some(1.0)),
                scale: spec.scale.or(Some(1.0)),
                arrivals: Some(spec.arrivals.clone().unwrap_or_default()),
                ..spec
            };
            let mut settings = mapping(json!(spec));
            settings["slo"] = slo_conditions(spec.slo.as_ref());
            // What was read from a trace counts, and not how its file is laid out.
            settings.remove("columns");
            settings.insert("trace".into(), traces.iter().map(|trace| trace.fingerprint.to_string()).collect());
            WorkloadConditions {
                name: workload.name.clone(),
                is_random: workload.is_random(),
                is_closed_loop: spec.concurrency.is_some(),
                settings,
            }
        });
        let workloads: Vec<_> = workloads.collect();
        let seed = workloads.iter().any(|workload| workload.is_random).then_some(scenario.seed);
        // A resize is the operator's choice, and may differ.
        let failure =
            |event: &EventSpec| Some((event.at, event.fail.is_some(), scenario.target(event.fail.or(event.recover)?)));
        let failures: Vec<_> = scenario.spec.events.iter().filter_map(failure).collect();
        let (slo, down) =
            (slo_conditions(scenario.spec.slo.as_ref()), scenario.spec.cluster.replicas_down.unwrap_or(0));
        let warmup = scenario.spec.warmup;
        let whole =
            json!({"seed": seed, "events": failures, "cluster.replicas_down": down, "warmup": warmup, "slo": slo});
        Self { whole: mapping(whole), workloads }
    }

    pub fn is_closed_loop(&self) -> bool {
        self.workloads.iter().any(|workload| workload.is_closed_loop)
    }

    /// The dotted keys in which these conditions are not the baseline's.
    pub fn unlike(&self, baseline: &Self) -> Vec<String> {
        let mut keys: Vec<_> = differing(&self.whole, &baseline.whole).cloned().collect();
        let pairs = self.workloads.iter().enumerate().map(|(position, own)| {
            let by_name = baseline.workloads.iter().find(|other| other.name == own.name);
            Some((own, by_name.or(baseline.workloads.get(position).filter(|_| !own.is_random))?))
        });
        match pairs.collect::<Option<Vec<_>>>().filter(|pairs| pairs.len() == baseline.workloads.len()) {
            None => keys.push("workloads".into()),
            Some(pairs) => keys.extend(pairs.into_iter().flat_map(|(own, other)| {
                differing(&own.settings, &other.settings).map(|key| format!("workloads.{}.{key}", own.name))
            })),
        }
        keys
    }
}

/// The same whatever the order of its bounds.
fn slo_conditions(slo: Option<&Slo>) -> Value {
    json!(slo.map(|slo| {
        let bounds: Map<_, _> = slo.clauses().iter().map(|own| (own.name(), json!(own.bound.limit))).collect();
        (bounds, slo.max_failed_share, slo.window)
    }))
}

fn mapping(value: Value) -> Map<String, Value> {
    serde_json::from_value(value).expect("settings are a mapping")
}

fn differing<'a>(own: &'a Map<String, Value>, other: &'a Map<String, Value>) -> impl Iterator<Item = &'a String> {
    let dropped = other.keys().filter(|key| !own.contains_key(*key));
    own.iter().filter(|(key, value)| other.get(*key) != Some(value)).map(|(key, _)| key).chain(dropped)
}
