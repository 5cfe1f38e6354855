//! Reads a model from a Hugging Face config.json.

use super::checkpoint::Checkpoint;
use super::drafter::Drafter;
use super::family::{Family, FamilyEntry};
use super::fields::Fields;
use super::scope::Scope;
use super::{Model, layers, refusals};
use crate::Result;

/// `quantization_file` is the hf_quant_config.json beside it, if any, and `length` the `max_model_len` asked for.
pub fn read(
    families: &[FamilyEntry],
    top: Fields,
    quantization_file: Option<Fields>,
    length: Option<u32>,
) -> Result<Model> {
    let text = top.nested("text_config")?.unwrap_or(top);
    let family = refusals::family(families, top, text)?;
    if let Some(key) = family.requires().iter().find(|key| !text.mentions(key)) {
        return Err(text.missing(key));
    }
    let scope = Scope { family: &family, top, text, max_model_len: u32::MAX, layer: 0 };
    let scope = Scope { max_model_len: max_model_len(&scope, length)?, ..scope };
    let shape = layers::shape(&scope)?;

    // The towers belong to the model that wraps the language model.
    let wrapper = top.text("model_type")?.and_then(|model_type| Family::of_type(families, model_type));
    let tower = Scope { family: wrapper.as_ref().unwrap_or(&family), ..scope };
    let mut tower_parameters = 0;
    for size in ["vision_tower", "audio_tower"] {
        tower_parameters += u64::from(tower.optional(size, 0, u32::MAX)?.unwrap_or(0));
    }
    let mtp = Drafter::of_checkpoint(&scope, &shape)?;
    Ok(Model {
        family: family.name.clone(),
        checkpoint: Checkpoint::read(&scope, quantization_file, &shape, mtp.as_ref().map(|mtp| &mtp.layers[0]))?,
        shape,
        tower_parameters,
        max_model_len: scope.max_model_len,
        mtp,
        norms_across_heads: scope.flag("qk_norm_across_heads")?,
        names_a_chunk: text.get("attention_chunk_size").or(family.default("attention_chunk_size")).is_some(),
    })
}

/// As vLLM's `_get_and_verify_max_len` derives it. Only LongRoPE has a default below its limit.
fn max_model_len(scope: &Scope, asked: Option<u32>) -> Result<u32> {
    const KEYS: [&str; 8] = [
        "max_position_embeddings",
        "n_positions",
        "max_seq_len",
        "seq_length",
        "max_target_positions",
        "max_sequence_length",
        "max_seq_length",
        "seq_len",
    ];
    /// These leave the length in the config already scaled.
    const PRESCALED: [&str; 6] = ["su", "longrope", "llama3", "yarn", "deepseek_yarn", "deepseek_llama_scaling"];

    let text = scope.text;
    let length = |key| text.count(key, 1, u32::MAX);
    let lengths: Vec<Option<u32>> = KEYS.into_iter().map(length).collect::<Result<_>>()?;
    let stated = length("model_max_length")?.or(lengths.into_iter().flatten().min());
    let stated = stated.map_or_else(|| scope.positive("positions", u32::MAX), Ok)?;
    if !scope.flag("rope_scales_length")? {
        return Ok(stated);
    }
    let Some(rope) = text.nested(text.spelling(&["rope_scaling", "rope_parameters"]))? else { return Ok(stated) };
    match rope.text(rope.spelling(&["rope_type", "type"]))?.unwrap_or("default") {
        "longrope" | "su" => {
            let default = length("original_max_position_embeddings")?.unwrap_or(stated);
            Ok(asked.map_or(default, |asked| asked.min(stated).max(default)))
        }
        kind if PRESCALED.contains(&kind) => Ok(stated),
        _ => match (f64::from(stated) * rope.number("factor")?.unwrap_or(1.0)) as u32 {
            0 => Err(rope
                .error("factor", "this `factor` makes the model's maximum length 0")
                .remedy("use a factor of 1 or more")),
            scaled => Ok(scaled),
        },
    }
}
