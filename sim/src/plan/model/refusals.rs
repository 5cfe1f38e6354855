//! Models whose memory or speed would come out wrong, refused by the name of what is not modelled.

use super::family::{FAMILIES, Family, Window};
use super::fields::Fields;
use crate::{Error, Result};

/// Parts of a key's name that give away layers other than full attention.
const TELLTALES: &[(&[&str], &str)] = &[
    (&["linear_attn", "linear_key_head", "linear_conv"], "linear-attention layers are"),
    (&["mamba", "ssm_", "hybrid_override_pattern", "conv_kernel"], "Mamba or other recurrent layers are"),
    (&["attention_chunk_size"], "chunked local attention is"),
    (&["index_topk", "sparse_attention"], "sparse attention is"),
    (&["cross_attention_layers"], "cross-attention is"),
    (&["block_configs", "per_layer_config"], "layers of differing shapes are"),
];

fn not_modelled(fields: Fields, key: &str, what: &str) -> Error {
    fields
        .error(key, format!("{what} not modelled (`{key}`)"))
        .remedy("choose a model with full attention in every layer, or give measured step times as `timing.linear`")
}

/// The family of a model, provided that all its layers are ordinary decoder layers.
pub fn family(text: Fields) -> Result<&'static Family> {
    if text.flag("is_encoder_decoder")? == Some(true) {
        return Err(not_modelled(text, "is_encoder_decoder", "encoder-decoder models are"));
    }
    for (parts, what) in TELLTALES {
        if let Some(key) = text.keys().find(|key| parts.iter().any(|part| key.contains(part))) {
            return Err(not_modelled(text, key, what));
        }
    }
    let unusual = |kind: &&str| !["full_attention", "attention", "sliding_attention"].contains(kind);
    if let Some(kind) = text.texts("layer_types")?.into_iter().find(unusual) {
        return Err(not_modelled(text, "layer_types", &format!("{kind} layers are")));
    }
    let classes = text.texts("architectures")?;
    let pooling = ["Classification", "RewardModel", "Embedding"];
    if let Some(class) = classes.iter().find(|class| pooling.iter().any(|part| class.contains(part))) {
        return Err(not_modelled(text, "architectures", &format!("{class} generates no text, and pooling models are")));
    }
    let (key, name, family) = match (text.text("model_type")?, classes.first()) {
        (Some(model_type), _) => ("model_type", model_type, Family::of_type(model_type)),
        (None, Some(class)) => ("architectures", *class, Family::of_class(class)),
        (None, None) => {
            return Err(text
                .error("model_type", "`model_type` is missing")
                .remedy("use the model's own config.json, or add its family, such as \"model_type\": \"llama\""));
        }
    };
    if let Some(family) = family {
        return Ok(family);
    }
    // A window is the more useful thing to hear of, since no change of `model_type` gets round it.
    check_window(text, Window::WhenSized, u32::MAX)?;
    let known: Vec<&str> = FAMILIES.iter().map(|family| family.model_type).collect();
    Err(text.error(key, format!("the layers of `{name}` models are not known, so their size would be a guess")).remedy(
        format!("if they are built like those of a known family, set `model_type` to it: {}", known.join(", ")),
    ))
}

/// Many configs name a window that is switched off, or that no sequence can outgrow. Those are full attention.
pub fn check_window(text: Fields, rule: Window, max_model_len: u32) -> Result<()> {
    const USUAL: u32 = 4096;
    let key = text.spelling(&["sliding_window", "sliding_window_size"]);
    let kinds = text.texts("layer_types")?;
    let in_use = if kinds.is_empty() {
        text.flag("use_sliding_window")?.unwrap_or(rule != Window::WhenSwitchedOn)
    } else {
        kinds.contains(&"sliding_attention")
    };
    let unstated = (rule != Window::WhenSized || !kinds.is_empty()).then_some(USUAL);
    let window = if text.mentions(key) { text.count(key, 0, u32::MAX)? } else { unstated };
    match window.filter(|window| in_use && (1..max_model_len).contains(window)) {
        Some(window) => Err(not_modelled(text, key, &format!("a sliding window, here of {window} tokens, is"))),
        None => Ok(()),
    }
}
