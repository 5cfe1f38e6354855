//! `--speculative-config` as a scenario's, which also needs to know how often drafts are accepted.

use serde_json::{Map, Value, json};
use servesim_sim::plan::{DraftMethod, Drafting};

use super::names::is_in;
use crate::import::server::{TYPICAL_DRAFTER, typical_acceptance};

/// The chance that an n-gram's draft is accepted once those before it are. A round figure.
const TYPICAL_NGRAM: f64 = 0.3;

const MODELLED: &str = "\
    disable_lookahead_block_hashes prompt_lookup_max prompt_lookup_min synthetic_acceptance_length
    synthetic_acceptance_rates";
/// They change at most the acceptance. vLLM runs an EAGLE or MTP drafter on the target's GPUs, whatever its own size.
const HARMLESS: &str = "\
    code_revision draft_load_config draft_sample_method draft_tensor_parallel_size rejection_sample_method revision";
/// These keys change how drafts are made or scheduled so much that the model does not apply.
const OTHER_SCHEMES: [&str; 2] = ["num_speculative_tokens_per_batch_size", "parallel_drafting"];

#[derive(Default)]
pub struct Reading {
    /// None if it is not modelled.
    pub config: Option<Value>,
    pub unmodelled: Vec<String>,
    pub harmless: Vec<String>,
    pub note: Option<String>,
}

/// `target` is the command's model, and `locate` makes a path of a name that is one.
pub fn read(mut given: Map<String, Value>, target: &str, locate: fn(&str) -> String) -> Reading {
    given.retain(|_, value| !matches!(value, Value::Null | Value::Bool(false)));
    let model = given.shift_remove("model").and_then(|model| model.as_str().map(locate));
    let named = given.shift_remove("method");
    let name = method_name(named.as_ref().and_then(Value::as_str), model.as_deref());
    let left_out =
        |what: &str| Reading { unmodelled: vec![format!("--speculative-config {what}")], ..Reading::default() };
    let Ok(method) = serde_json::from_value::<DraftMethod>(json!(name)) else {
        return left_out(&format!("with the method {name:.40}"));
    };
    if let Some(key) = OTHER_SCHEMES.into_iter().find(|key| given.contains_key(*key)) {
        return left_out(&format!("with {key}"));
    }
    if method == DraftMethod::Mtp && model.as_ref().is_some_and(|model| model != target) {
        return left_out("with an MTP checkpoint of its own");
    }
    let asked = given.shift_remove("num_speculative_tokens").or((method == DraftMethod::Mtp).then(|| json!(1)));
    let drafts = asked.and_then(|drafts| drafts.as_u64().or_else(|| drafts.as_str()?.parse().ok()));
    let Some(drafts) = drafts.filter(|drafts| (1..=Drafting::MOST_TOKENS.into()).contains(drafts)) else {
        return left_out(&format!("with no num_speculative_tokens from 1 to {}", Drafting::MOST_TOKENS));
    };

    let (mut reading, mut config) = (Reading::default(), json!({"method": method, "num_speculative_tokens": drafts}));
    if let (DraftMethod::Eagle | DraftMethod::Eagle3, Some(model)) = (method, model) {
        // A path that exists only on the server cannot give the drafter's sizes.
        match model.starts_with(['.', '/', '~', '$']) && !std::path::Path::new(&model).exists() {
            true => reading.harmless.push("--speculative-config.model".into()),
            false => config["model"] = model.into(),
        }
    }
    for (key, value) in given {
        let has_no_effect =
            if method.has_drafter() { key.starts_with("prompt_lookup") } else { key.ends_with("block_hashes") };
        match (has_no_effect || is_in(HARMLESS, &key), is_in(MODELLED, &key)) {
            (true, _) => reading.harmless.push(format!("--speculative-config.{key}")),
            (_, true) => config[key] = value,
            _ => reading.unmodelled.push(format!("--speculative-config.{key}")),
        }
    }
    if config["synthetic_acceptance_length"].is_null() && config["synthetic_acceptance_rates"].is_null() {
        let chance = if method.has_drafter() { TYPICAL_DRAFTER } else { TYPICAL_NGRAM };
        config["synthetic_acceptance_length"] = json!(typical_acceptance(drafts, chance));
        reading.note = Some(format!(
            "`synthetic_acceptance_length: {}` is A GUESS, a typical value. The gain from speculative decoding \
             depends on it: replace it with the \"Mean acceptance length\" from your server's log",
            config["synthetic_acceptance_length"]
        ));
    }
    Reading { config: Some(config), ..reading }
}

/// vLLM reads a family's own name for MTP as `mtp`, and without a method it goes by the model's name.
fn method_name<'a>(named: Option<&'a str>, model: Option<&str>) -> &'a str {
    let model = model.unwrap_or_default().to_lowercase();
    match named {
        Some("[ngram]" | "ngram_gpu") => "ngram",
        Some(name) if name.ends_with("_mtp") => "mtp",
        Some(name) => name,
        None if model == "ngram" || model == "[ngram]" => "ngram",
        None if model.contains("eagle-") => "eagle",
        None if model.contains("eagle3") => "eagle3",
        None => "draft_model",
    }
}
