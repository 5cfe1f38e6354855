//! The command that starts one replica as the scenario simulates it, and what no flag can say.

use serde::Serialize;
use serde_json::{Map, Value, json};
use servesim_actors::engine::Role;
use servesim_scenarios::import::{saved_repository, vllm};
use servesim_scenarios::spec::{EngineSpec, EvictionName, SchedulingPolicy, SpeculativeConfig};
use servesim_scenarios::{Pool, Scenario};
use servesim_sim::plan::{Catalog, DraftMethod, KvLayout, Plan, WeightSource};

use super::sglang_command;
use crate::text::{counted, figure};

const GIB: f64 = (1u64 << 30) as f64;
/// Of KV on each GPU. No logged pool was so much smaller than its estimate.
const SAFE_MARGIN_BYTES: u64 = 1 << 30;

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
            Some(settings) => sglang_command::words(model, settings, scenario, pool, &mut notes),
            None => vllm_words(model, scenario, pool, &mut notes),
        };
        notes.extend(without_a_flag(scenario, pool));
        let command = words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
        Some(Self { role, replicas: pool.replicas, command, notes })
    }
}

fn vllm_words(model: String, scenario: &Scenario, pool: &Pool, notes: &mut Vec<String>) -> Vec<String> {
    let mut flags = flags(scenario, pool);
    settle_length(&mut flags, scenario, pool, notes);
    settle_speculation(&mut flags, scenario, pool, notes);
    settle_nodes(&mut flags, pool, notes);
    notes.extend(vllm::refusals(pool).into_iter().map(|reason| format!("vLLM would refuse this command: {reason}.")));
    ["vllm".into(), "serve".into(), model].into_iter().chain(spelled(flags)).collect()
}

pub(super) fn spelled(flags: Map<String, Value>) -> impl Iterator<Item = String> {
    flags.into_iter().flat_map(|(name, value)| match (name.replace('_', "-"), value) {
        (name, Value::Bool(on)) => vec![format!("--{}{name}", if on { "" } else { "no-" })],
        (name, Value::String(text)) => vec![format!("--{name}"), text],
        (name, other) => vec![format!("--{name}"), other.to_string()],
    })
}

/// The word for an EAGLE checkpoint.
pub(super) fn drafter(scenario: &Scenario, given: Option<&str>, notes: &mut Vec<String>) -> String {
    given.and_then(|given| weights(scenario, given)).unwrap_or_else(|| {
        notes.push("Replace DRAFT_MODEL with the folder or repository of the EAGLE checkpoint.".into());
        "DRAFT_MODEL".into()
    })
}

/// How many nodes a replica takes, if several. Both engines give every node the same number of GPUs.
pub(super) fn nodes(pool: &Pool) -> Option<u32> {
    let (filled, gpus) = (pool.plan.as_ref().map_or(1, |plan| plan.nodes()), pool.settings.gpus());
    (filled..=gpus).find(|nodes| gpus.is_multiple_of(*nodes)).filter(|nodes| *nodes > 1)
}

/// As one word of a POSIX shell.
pub fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./=:,".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// What vLLM could load for a scenario's name of a model.
fn weights(scenario: &Scenario, given: &str) -> Option<String> {
    let path = scenario.document.folder().join(given);
    if path.is_dir() || (given.contains('/') && !path.exists()) {
        return saved_repository(&path).or_else(|| Some(given.to_owned()));
    }
    Catalog::builtin().repository(given).filter(|_| !path.exists()).map(str::to_owned)
}

/// A real server finds its own acceptance. Given ours, it would accept drafts at random.
fn settle_speculation(flags: &mut Map<String, Value>, scenario: &Scenario, pool: &Pool, notes: &mut Vec<String>) {
    let Some(own) = &pool.settings.speculative_config else { return };
    let is_eagle = matches!(own.method, DraftMethod::Eagle | DraftMethod::Eagle3);
    let model = is_eagle.then(|| drafter(scenario, own.model.as_deref(), notes));
    let real =
        SpeculativeConfig { model, synthetic_acceptance_length: None, synthetic_acceptance_rates: None, ..own.clone() };
    flags.insert("speculative_config".into(), json!(real));
    notes.push(format!(
        "The simulation assumed a mean acceptance length of {}. Check it against vLLM's log.",
        figure(own.acceptance_length())
    ));
}

fn settle_nodes(flags: &mut Map<String, Value>, pool: &Pool, notes: &mut Vec<String>) {
    let (Some(nodes), gpus) = (nodes(pool), pool.settings.gpus()) else { return };
    let first = [("nnodes", json!(nodes)), ("node_rank", json!(0)), ("master_addr", json!("HEAD_ADDRESS"))];
    flags.extend(first.map(|(name, value)| (name.to_owned(), value)));
    notes.push(format!(
        "A replica takes {nodes} nodes of {}. Replace HEAD_ADDRESS with the first node's address, and run this command \
         there. On each other node, add `--headless` and give that node's `--node-rank`.",
        counted((gpus / nodes).into(), "GPU")
    ));
}

/// The word that names the weights, or `MODEL` with a note where we know of none that vLLM could load.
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

/// Whether the pool's size is our estimate, and a real one might not hold a sequence of `max_model_len`.
fn is_tight(pool: &Pool, engine: &Map<String, Value>) -> bool {
    let is_given = pool.settings.kv_cache_memory_bytes.is_some() || engine.contains_key("num_gpu_blocks_override");
    let spare_bytes = |layout: &KvLayout| {
        let spare = u64::from(pool.engine.usable_blocks()).saturating_sub(layout.total_peak_blocks());
        spare.saturating_mul(layout.block_bytes)
    };
    !is_given && pool.kv_layout.as_ref().is_some_and(|layout| spare_bytes(layout) < SAFE_MARGIN_BYTES)
}

/// vLLM refuses a length that its real pool cannot hold, so none is pinned to our estimate of that pool.
fn settle_length(flags: &mut Map<String, Value>, scenario: &Scenario, pool: &Pool, notes: &mut Vec<String>) {
    let (length, tight) = (pool.settings.max_model_len, is_tight(pool, flags));
    if flags.contains_key("max_model_len") {
        notes.extend(tight.then(|| {
            format!(
                "The estimated KV pool only just fits {length} tokens. If vLLM refuses to start, use \
                 `--max-model-len auto`."
            )
        }));
    } else if tight || pool.length_limited_by_pool {
        flags.insert("max_model_len".into(), "auto".into());
        notes.push(format!("vLLM picks the longest length that fits its KV pool. The simulation had {length} tokens."));
    } else if scenario.spec.model.is_none() {
        // A saved plan may be for more than the model's default length.
        flags.insert("max_model_len".into(), length.into());
    }
    // vLLM holds the budget against the model's whole length, before the pool shortens it.
    if !pool.settings.enable_chunked_prefill && pool.length_limited_by_pool {
        let whole = pool.plan.as_ref().map_or(0, |plan| plan.max_model_len());
        flags.insert("max_num_batched_tokens".into(), pool.settings.max_num_batched_tokens.max(whole).into());
    }
}

/// Those that the scenario sets, and those whose default in vLLM would be another or depends on the GPU.
fn flags(scenario: &Scenario, pool: &Pool) -> Map<String, Value> {
    let (spec, settings) = (&scenario.spec, &pool.settings);
    let plan = pool.plan.as_ref().filter(|_| spec.model.is_none());
    let pinned = EngineSpec {
        tensor_parallel_size: Some(settings.tensor_parallel_size),
        pipeline_parallel_size: Some(settings.pipeline_parallel_size).filter(|size| *size > 1),
        data_parallel_size: Some(settings.data_parallel_size).filter(|size| *size > 1),
        enable_expert_parallel: settings.enable_expert_parallel.then_some(true),
        language_model_only: settings.language_model_only.then_some(true),
        max_num_seqs: Some(settings.max_num_seqs),
        max_num_batched_tokens: Some(settings.max_num_batched_tokens),
        dtype: plan.map(|saved| saved.dtype()),
        quantization: plan.and_then(|saved| saved.quantization()),
        kv_cache_dtype: plan.map(|saved| saved.kv_cache_dtype()),
        ..EngineSpec::default()
    };
    let own = spec.cluster.prefill.as_ref().filter(|_| pool.engine.role == Role::Prefill).map(|own| &own.engine);
    let mut flags = Map::new();
    for engine in [&pinned, &spec.engine].into_iter().chain(own) {
        let Value::Object(given) = json!(engine) else { unreachable!("settings are a mapping") };
        flags.extend(given.into_iter().filter(|(_, value)| !value.is_null()));
    }
    flags.retain(|key, _| key != "kind" && !EngineSpec::NOT_IN_VLLM.contains(&key.as_str()));
    // A quantized checkpoint names its own method, and vLLM refuses any other name for the same format.
    if pool.plan.as_ref().is_some_and(|plan| plan.weight_source() != WeightSource::QuantizedOnLoad) {
        flags.shift_remove("quantization");
    }
    if settings.scheduling_policy == SchedulingPolicy::ShortestPrompt {
        flags.shift_remove("scheduling_policy");
    }
    if pool.engine.host_blocks > 0 {
        let each_rank = spec.cache.host_size.0 as f64 / f64::from(settings.data_parallel_size);
        flags.insert("kv_offloading_size".into(), json!(each_rank / GIB));
        if !pool.engine.offload_prompt_only {
            flags.insert(
                "kv_transfer_config".into(),
                json!({"kv_connector_extra_config": {"offload_prompt_only": false}}),
            );
        }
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
            "A KV pool of this size seems too large for the GPU, so vLLM may run out of memory.".into(),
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
