//! What to paste beside the engine's command: the router's and the autoscalers' configs, as they were simulated.
//!
//! Every value is printed, since the products' defaults differ between releases.

mod autoscaler;
mod engine;
mod llm_d;
mod router;

use serde::Serialize;
use serde_json::Value;
use servesim_scenarios::Scenario;
use servesim_sim::Span;

use crate::text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Config {
    pub kind: ConfigKind,
    pub heading: String,
    /// A shell command, or one YAML document. Empty where nothing can be installed.
    pub text: String,
    /// What else the user must do to match the simulation.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ConfigKind {
    Router,
    Autoscaler,
    Cache,
}

impl Config {
    /// `drain` is the longest that a removed replica may need for its requests.
    pub fn all(scenario: &Scenario, drain: Span) -> Vec<Self> {
        let autoscalers = scenario.pools().flat_map(|pool| autoscaler::configs(scenario, pool, drain));
        router::configs(scenario).into_iter().chain(autoscalers).chain(cache(scenario)).collect()
    }

    fn new(kind: ConfigKind, heading: impl Into<String>, text: String) -> Self {
        Self { kind, heading: heading.into(), text, notes: Vec::new() }
    }

    fn with(mut self, notes: impl IntoIterator<Item = String>) -> Self {
        self.notes.extend(notes);
        self
    }

    fn note_if(self, applies: bool, note: impl Into<String>) -> Self {
        self.with(applies.then(|| note.into()))
    }
}

fn yaml(document: &Value) -> String {
    servesim_scenarios::spec::yaml::write(document).trim_end().to_owned()
}

/// Writes a whole number without a decimal point.
fn number(value: f64) -> Value {
    if value.fract() == 0.0 { (value as u64).into() } else { value.into() }
}

/// As Go and Prometheus read a duration.
fn interval(span: Span) -> String {
    match span.0.div_ceil(Span::MILLISECOND.0) {
        millis if millis.is_multiple_of(1000) => format!("{}s", millis / 1000),
        millis => format!("{millis}ms"),
    }
}

fn cache(scenario: &Scenario) -> Option<Config> {
    let store = scenario.spec.cache.shared().map(|shared| {
        format!(
            "The engine's command does not set up the shared cache. Add a KV connector to a store such as LMCache or \
             Mooncake, with {} of space and {} GB/s to each replica.",
            text::bytes(shared.size.0),
            text::figure(shared.bandwidth.0 / 1e9),
        )
    });
    let free = scenario.missing_memory_prices().into_iter().filter(|_| scenario.spec.price_per_gpu_hour.is_some());
    let notes: Vec<_> =
        store.into_iter().chain(free.map(|key| format!("Without `{key}`, this memory counts as free."))).collect();
    (!notes.is_empty())
        .then(|| Config { notes, ..Config::new(ConfigKind::Cache, "Cache memory outside the GPUs", String::new()) })
}
