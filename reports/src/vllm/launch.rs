//! The command that starts one replica as the scenario simulates it, and what no flag of vLLM's can say.

use serde::Serialize;
use serde_json::{Value, json};
use servesim_actors::engine::Role;
use servesim_scenarios::spec::{EngineSpec, EvictionName, SchedulingPolicy, Spec};
use servesim_scenarios::{Pool, Scenario};
use servesim_sim::plan::Catalog;

use crate::text::counted;

const GIB: f64 = (1u64 << 30) as f64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Launch {
    /// `serve`; or `prefill` and `decode` where the pools are apart.
    pub role: &'static str,
    pub replicas: u32,
    /// For each replica, quoted for a POSIX shell.
    pub command: String,
    /// What else it takes to get what was simulated.
    pub notes: Vec<String>,
}

impl Launch {
    /// One for each pool that has a model.
    pub fn all(scenario: &Scenario) -> Vec<Self> {
        scenario.pools().filter_map(|pool| Self::of(scenario, pool)).collect()
    }

    pub fn heading(&self) -> String {
        let kind = if self.role == "serve" { "replica".into() } else { format!("{} replica", self.role) };
        format!("To deploy it, start {} with", counted(self.replicas.into(), &kind))
    }

    fn of(scenario: &Scenario, pool: &Pool) -> Option<Self> {
        let role = match (pool.engine.role, &scenario.prefill) {
            (Role::Prefill, _) => "prefill",
            (Role::Serve, Some(_)) => "decode",
            (Role::Serve, None) => "serve",
        };
        let mut notes = Vec::new();
        let model = model(&scenario.spec, pool.plan.as_ref()?.model_name(), &mut notes);
        let mut words = vec!["vllm".into(), "serve".into(), model];
        for (name, value) in flags(scenario, pool) {
            let name = name.replace('_', "-");
            match value {
                Value::Bool(on) => words.push(format!("--{}{name}", if on { "" } else { "no-" })),
                Value::String(text) => words.extend([format!("--{name}"), text]),
                other => words.extend([format!("--{name}"), other.to_string()]),
            }
        }
        notes.extend(without_a_flag(scenario, pool));
        let command = words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
        Some(Self { role, replicas: pool.replicas, command, notes })
    }
}

/// As one word of a POSIX shell.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:,".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn model(spec: &Spec, planned: &str, notes: &mut Vec<String>) -> String {
    let given = spec.model.as_deref().unwrap_or(planned);
    if given.ends_with(".json") || spec.model.is_none() {
        notes.push("Put the folder or the repository of the model's weights in place of MODEL.".into());
        return "MODEL".into();
    }
    Catalog::builtin().repository(given).filter(|_| !given.contains('/')).unwrap_or(given).to_owned()
}

/// Those that the scenario sets, and those whose default in vLLM would be another or depends on the GPU.
fn flags(scenario: &Scenario, pool: &Pool) -> serde_json::Map<String, Value> {
    let (spec, settings) = (&scenario.spec, &pool.settings);
    let plan = pool.plan.as_ref().filter(|_| spec.model.is_none());
    let pinned = EngineSpec {
        tensor_parallel_size: Some(settings.tensor_parallel_size),
        max_num_seqs: Some(settings.max_num_seqs),
        max_num_batched_tokens: Some(settings.max_num_batched_tokens),
        max_model_len: pool.length_limited_by_pool.then_some(settings.max_model_len),
        dtype: plan.map(|saved| saved.dtype()),
        quantization: plan.and_then(|saved| saved.quantization()),
        kv_cache_dtype: plan.map(|saved| saved.kv_cache_dtype()),
        ..EngineSpec::default()
    };
    let own = spec.cluster.prefill.as_ref().filter(|_| pool.engine.role == Role::Prefill).map(|own| &own.engine);
    let mut flags = serde_json::Map::new();
    for engine in [&pinned, &spec.engine].into_iter().chain(own) {
        let Value::Object(given) = json!(engine) else { unreachable!("settings are a mapping") };
        flags.extend(given.into_iter().filter(|(_, value)| !value.is_null()));
    }
    flags.shift_remove("reserve_max_tokens");
    if settings.scheduling_policy == SchedulingPolicy::ShortestPrompt {
        flags.shift_remove("scheduling_policy");
    }
    if pool.engine.host_blocks > 0 {
        flags.insert("kv_offloading_size".into(), json!(spec.cache.host_size.0 as f64 / GIB));
    }
    if scenario.prefill.is_some() {
        let role = if pool.engine.role == Role::Prefill { "kv_producer" } else { "kv_consumer" };
        flags.insert("kv_transfer_config".into(), json!({"kv_connector": "NixlConnector", "kv_role": role}));
    }
    flags
}

fn without_a_flag(scenario: &Scenario, pool: &Pool) -> Vec<String> {
    let (spec, settings) = (&scenario.spec, &pool.settings);
    let admission = &spec.cluster.admission;
    let admits_all = admission.max_queue.is_none() && admission.shed.is_empty() && admission.rate_limits.is_empty();
    let is_front = pool.engine.role == Role::Prefill || scenario.prefill.is_none();
    let routing =
        format!("Routing by {} is the job of a gateway in front of these replicas.", scenario.routing_name(pool));
    let both =
        "vLLM's --kv-offloading-size takes the place of the KV connector; to have both, list them in a MultiConnector.";
    let lacks = |setting: &str| format!("vLLM has no equivalent of `{setting}`, and will not behave as simulated.");
    let notes = [
        (pool.replicas > 1, routing),
        (is_front && !admits_all, "`cluster.admission` is the gateway's job too.".into()),
        (
            pool.engine.role == Role::Prefill,
            "A proxy must send each request here first, then to a decode replica.".into(),
        ),
        (pool.engine.role == Role::Prefill && pool.engine.host_blocks > 0, both.into()),
        (
            pool.engine.role == Role::Serve && spec.cluster.autoscale.is_some(),
            "`cluster.autoscale` needs an autoscaler outside vLLM.".into(),
        ),
        (settings.reserve_max_tokens, lacks("engine.reserve_max_tokens")),
        (settings.scheduling_policy == SchedulingPolicy::ShortestPrompt, lacks("scheduling_policy: shortest_prompt")),
        (spec.cache.eviction != EvictionName::Lru, lacks("cache.eviction")),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note).collect()
}
