//! The command that starts one replica as the scenario simulates it, with notes on what no flag can set.

mod sglang;
mod vllm;

use serde::Serialize;
use serde_json::{Map, Value};
use servesim_actors::engine::Role;
use servesim_scenarios::import::saved_repository;
use servesim_scenarios::spec::{EvictionName, SchedulingPolicy};
use servesim_scenarios::{Pool, Scenario};
use servesim_sim::plan::{Catalog, Plan, WeightSource};

use crate::text::{counted, shell_word};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Launch {
    /// `serve`, or in a disaggregated fleet `prefill` or `decode`.
    pub role: &'static str,
    pub replicas: u32,
    /// For each replica, quoted for a POSIX shell.
    pub command: String,
    /// What else the user must do to match the simulation.
    pub notes: Vec<String>,
}

impl Launch {
    /// One for each pool that has a model.
    pub fn all(scenario: &Scenario) -> Vec<Self> {
        scenario.pools().filter_map(|pool| Self::of(scenario, pool)).collect()
    }

    pub fn heading(&self) -> String {
        let kind = if self.role == "serve" { "replica".into() } else { format!("{} replica", self.role) };
        format!("To deploy the chosen fleet, start {} with", counted(self.replicas.into(), &kind))
    }

    fn of(scenario: &Scenario, pool: &Pool) -> Option<Self> {
        let role = match (pool.engine.role, &scenario.prefill) {
            (Role::Prefill, _) => "prefill",
            (Role::Serve, Some(_)) => "decode",
            (Role::Serve, None) => "serve",
        };
        let mut notes = Vec::new();
        let model = model(scenario, pool.plan.as_ref()?, &mut notes);
        let words = match &pool.settings.sglang {
            Some(settings) => sglang::words(model, settings, scenario, pool, &mut notes),
            None => vllm::words(model, scenario, pool, &mut notes),
        };
        notes.extend(limitations(scenario, pool));
        let command = words.iter().map(|word| shell_word(word)).collect::<Vec<_>>().join(" ");
        Some(Self { role, replicas: pool.replicas, command, notes })
    }
}

fn flag_words(flags: Map<String, Value>) -> impl Iterator<Item = String> {
    flags.into_iter().flat_map(|(name, value)| match (name.replace('_', "-"), value) {
        (name, Value::Bool(on)) => vec![format!("--{}{name}", if on { "" } else { "no-" })],
        (name, Value::String(text)) => vec![format!("--{name}"), text],
        (name, other) => vec![format!("--{name}"), other.to_string()],
    })
}

/// The EAGLE checkpoint's folder or repository, or a placeholder with a note.
fn drafter(scenario: &Scenario, given: Option<&str>, notes: &mut Vec<String>) -> String {
    given.and_then(|given| weights(scenario, given)).unwrap_or_else(|| {
        notes.push("Replace DRAFT_MODEL with the folder or repository of the EAGLE checkpoint.".into());
        "DRAFT_MODEL".into()
    })
}

/// How many nodes a replica takes, if several. Both engines give every node the same number of GPUs.
fn nodes(pool: &Pool) -> Option<u32> {
    let (filled, gpus) = (pool.plan.as_ref().map_or(1, |plan| plan.nodes()), pool.settings.gpus());
    (filled..=gpus).find(|nodes| gpus.is_multiple_of(*nodes)).filter(|nodes| *nodes > 1)
}

/// The folder or repository that an engine could load, for a model as the scenario names it.
fn weights(scenario: &Scenario, given: &str) -> Option<String> {
    let path = scenario.document.folder().join(given);
    if path.is_dir() || (given.contains('/') && !path.exists()) {
        return saved_repository(&path).or_else(|| Some(given.to_owned()));
    }
    Catalog::builtin().repository(given).filter(|_| !path.exists()).map(str::to_owned)
}

/// The model's folder or repository. If none is known that the engine could load, `MODEL` with a note.
pub(super) fn model(scenario: &Scenario, plan: &Plan, notes: &mut Vec<String>) -> String {
    let placeholder = |weights: &str| format!("Replace MODEL with the folder or repository of {weights}.");
    let known = scenario.spec.model.as_deref().and_then(|given| weights(scenario, given));
    match (plan.weight_source(), known) {
        (WeightSource::OtherCheckpoint, _) => {
            let format = plan.weight_format();
            let checkpoint = placeholder(&format!("a checkpoint of {} in {format}", plan.model_name()));
            let engine = plan.engine_kind().name();
            notes.push(format!(
                "{checkpoint} {engine} cannot convert 16-bit weights to that format when it loads them."
            ));
        }
        (_, Some(known)) => return known,
        (_, None) => notes.push(placeholder("the model's weights")),
    }
    "MODEL".into()
}

fn limitations(scenario: &Scenario, pool: &Pool) -> Vec<String> {
    let (spec, settings) = (&scenario.spec, &pool.settings);
    let admission = &spec.cluster.admission;
    let admits_all = admission.max_queue.is_none() && admission.shed.is_empty() && admission.rate_limits.is_empty();
    let is_front = pool.engine.role == Role::Prefill || scenario.prefill.is_none();
    let routing = format!("Routing by {} needs a gateway in front of these replicas.", scenario.routing_name(pool));
    let both = "vLLM's `--kv-offloading-size` replaces the KV connector. To have both, list them in a MultiConnector.";
    let lacks = |setting: &str| format!("vLLM has no equivalent of `{setting}`, and will not behave as simulated.");
    let left_out = format!(
        "Not modelled, and so not in this command: {}. With them, the server may not behave as simulated.",
        spec.not_modelled.join(", ")
    );
    let notes = [
        (!spec.not_modelled.is_empty(), left_out),
        (
            pool.memory().is_some_and(|memory| memory.is_overdrawn()),
            "A KV pool of this size seems too large for the GPU, so the engine may run out of memory.".into(),
        ),
        (pool.replicas > 1, routing),
        (is_front && !admits_all, "The gateway must apply the limits of `cluster.admission`.".into()),
        (
            pool.engine.role == Role::Prefill,
            "A proxy must send each request here first, then to a decode replica.".into(),
        ),
        (pool.engine.role == Role::Prefill && pool.engine.host_blocks > 0, both.into()),
        (
            pool.engine.role == Role::Serve && spec.cluster.autoscale.is_some(),
            "`cluster.autoscale` needs an autoscaler outside the engine.".into(),
        ),
        (settings.reserve_max_tokens, lacks("engine.reserve_max_tokens")),
        (settings.scheduling_policy == SchedulingPolicy::ShortestPrompt, lacks("scheduling_policy: shortest_prompt")),
        (spec.cache.eviction != EvictionName::Lru, lacks("cache.eviction")),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note).collect()
}
