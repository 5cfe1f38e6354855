//! Models whose memory or speed would come out wrong, refused by the name of what is not modelled.

use super::family::{Family, FamilyEntry, ROOT};
use super::fields::Fields;
use super::formula::Term;
use crate::{Error, Result};

/// Parts of a key's name that give away layers other than full attention. A family must read such keys.
const LAYER_HINTS: &[(&[&str], &str)] = &[
    (&["linear_attn", "linear_key_head", "linear_conv"], "linear-attention layers are"),
    (&["mamba", "ssm_", "hybrid_override_pattern", "conv_kernel"], "Mamba or other recurrent layers are"),
    (&["attention_chunk_size"], "chunked local attention is"),
    (&["index_topk", "sparse_attention"], "sparse attention is"),
    (&["cross_attention_layers"], "cross-attention is"),
    (&["block_configs", "per_layer_config"], "layers of differing shapes are"),
];

pub fn not_modelled(fields: Fields, key: &str, what: &str) -> Error {
    fields
        .error(key, format!("{what} not modelled (`{key}`)"))
        .remedy("choose another model, or give measured step times as `timing.linear`")
}

/// The family of a model, provided that it accounts for every kind of layer that the config speaks of.
pub fn family<'a>(families: &'a [FamilyEntry], top: Fields, text: Fields) -> Result<Family<'a>> {
    if text.flag("is_encoder_decoder")? == Some(true) {
        return Err(not_modelled(text, "is_encoder_decoder", "encoder-decoder models are"));
    }
    let classes = text.texts("architectures")?;
    let pooling = ["Classification", "RewardModel", "Embedding"];
    if let Some(class) = classes.iter().find(|class| pooling.iter().any(|part| class.contains(part))) {
        return Err(not_modelled(text, "architectures", &format!("{class} generates no text, and pooling models are")));
    }
    let by_type = |fields: Fields<'_>| -> Result<_> {
        Ok(fields.text("model_type")?.map(|name| ("model_type", name.to_owned(), Family::of_type(families, name))))
    };
    let by_class = classes.first().map(|class| ("architectures", class.to_string(), Family::of_class(families, class)));
    // A `text_config` with no type of its own goes by its class, or else by the model around it.
    let known = |(.., family): &(&str, String, Option<Family>)| family.is_some();
    let outer = by_type(top)?.filter(known).filter(|_| !by_class.as_ref().is_some_and(known));
    let (key, name, family) = by_type(text)?.or(outer).or(by_class).ok_or_else(|| {
        text.error("model_type", "`model_type` is missing")
            .remedy("use the model's own config.json, or add its family, such as \"model_type\": \"llama\"")
    })?;
    let Some(family) = family else {
        let names = families.iter().flat_map(FamilyEntry::model_types).map(|name| &**name);
        let mut names: Vec<&str> = names.filter(|name| *name != ROOT).collect();
        names.sort_unstable();
        let problem = format!("the layers of `{name}` models are not known, so servesim cannot work out their size");
        return Err(text.error(key, problem).remedy(format!(
            "describe the family in a catalog file (see docs/families.md), or set `model_type` to a family with \
             the same layers: {}",
            names.join(", ")
        )));
    };
    check_kinds(&family, text).map(|()| family)
}

fn check_kinds(family: &Family, text: Fields) -> Result<()> {
    let unread = |key: &str, what: &str| {
        text.error(key, format!("{what} not modelled in the family `{}` (`{key}`)", family.name))
            .remedy("check `model_type`, or describe these layers as a family in a catalog file")
    };
    for (parts, what) in LAYER_HINTS {
        let tells = |key: &str| parts.iter().any(|part| key.contains(part));
        if let Some(key) = text.keys().find(|key| tells(key) && !family.ignores(key))
            && !family.uses(|term| matches!(term, Term::Key(name) | Term::Field(_, name) if tells(name)))
        {
            return Err(unread(key, what));
        }
    }
    let mut kinds = text.texts("layer_types")?;
    kinds.sort_unstable();
    kinds.dedup();
    let is_known = |kind: &str| {
        ["full_attention", "attention"].contains(&kind)
            || family.ignores(kind)
            || family.uses(|term| matches!(term, Term::Text(own) if own == kind))
    };
    kinds
        .into_iter()
        .find(|kind| !is_known(kind))
        .map_or(Ok(()), |kind| Err(unread("layer_types", &format!("{kind} layers are"))))
}
