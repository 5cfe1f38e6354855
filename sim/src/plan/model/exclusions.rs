//! The modules that a quantized checkpoint keeps in 16 bits: dotted names, globs, or regular expressions after `re:`.
//!
//! The first expert of a layer stands for all of them. Routers, embeddings and the output head always count as 16-bit.

use std::collections::BTreeSet;

use regex_lite::{Regex, RegexBuilder};

use super::fields::Fields;
use super::{Attention, Shape};
use crate::Result;

// Each is tried on every projection of every layer. Plain names are looked up, and have no limit.
const MAX_GLOBS: usize = 2048;
const MAX_EXPRESSIONS: usize = 256;
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_COMPILED_BYTES: usize = 1 << 14;

/// The matrices of a layer that a checkpoint can quantize or leave alone, each as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Projection {
    /// With grouped attention, the fused queries, keys and values.
    Query,
    Latent,
    KeyValue,
    Output,
    MlpUp,
    MlpDown,
    SharedUp,
    SharedDown,
    Experts,
}

pub struct Exclusions<'a> {
    names: BTreeSet<&'a str>,
    /// The text between each one's stars.
    globs: Vec<Vec<&'a str>>,
    expressions: Vec<Regex>,
}

impl<'a> Exclusions<'a> {
    pub fn read(config: Fields<'a>) -> Result<Self> {
        let key = config.spelling(&["ignore", "exclude_modules", "modules_to_not_convert", "ignored_layers"]);
        let fault = |problem| config.error(key, problem).remedy("list those modules by name, or with simpler patterns");
        let mut found = Self { names: BTreeSet::new(), globs: Vec::new(), expressions: Vec::new() };
        for entry in config.texts(key)? {
            if let Some(expression) = entry.strip_prefix("re:") {
                let compiled = RegexBuilder::new(&format!("^(?:{expression})")).size_limit(MAX_COMPILED_BYTES).build();
                found.expressions.push(compiled.map_err(|cause| fault(format!("cannot read `{entry}`: {cause}")))?);
            } else if entry.contains('*') {
                found.globs.push(entry.split('*').collect());
            } else {
                found.names.insert(entry);
            }
            if entry.len() > MAX_PATTERN_BYTES
                || found.globs.len() > MAX_GLOBS
                || found.expressions.len() > MAX_EXPRESSIONS
            {
                return Err(fault(format!(
                    "`{key}` is over the limit of {MAX_GLOBS} globs, {MAX_EXPRESSIONS} regular expressions and \
                     {MAX_PATTERN_BYTES} bytes in each"
                )));
            }
        }
        Ok(found)
    }

    pub fn by_layer(&self, shape: &Shape) -> Vec<Vec<Projection>> {
        if self.names.is_empty() && self.globs.is_empty() && self.expressions.is_empty() {
            return Vec::new();
        }
        let layer = |layer| {
            let excluded =
                |(_, modules): &(Projection, &[&str])| modules.iter().any(|module| self.cover(layer, module));
            projections(shape, layer).into_iter().filter(excluded).map(|(projection, _)| projection).collect()
        };
        (0..shape.layers).map(layer).collect()
    }

    fn cover(&self, layer: u32, module: &str) -> bool {
        ["model", "language_model.model", "model.language_model", "language_model"].iter().any(|root| {
            let path = format!("{root}.layers.{layer}.{module}");
            self.name(&path)
                || self.globs.iter().any(|pieces| glob_matches(pieces, &path))
                || self.expressions.iter().any(|expression| expression.is_match(&path))
        })
    }

    /// A name covers a module if it is any run of the path's dotted parts, so `gate` is not `gate_proj`.
    fn name(&self, path: &str) -> bool {
        let dots = || path.match_indices('.').map(|(at, _)| at);
        let mut starts = [0].into_iter().chain(dots().map(|at| at + 1));
        starts.any(|start| dots().chain([path.len()]).any(|end| end > start && self.names.contains(&path[start..end])))
    }
}

/// Not through a regular expression, which is slow over the hundreds that some checkpoints list.
fn glob_matches(pieces: &[&str], path: &str) -> bool {
    let [first, middle @ .., last] = pieces else { return false };
    let inside = path.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inside.and_then(|inside| middle.iter().try_fold(inside, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

/// A layer's projections, each with the names that checkpoints give its first module.
fn projections(shape: &Shape, layer: u32) -> Vec<(Projection, &'static [&'static str])> {
    use Projection::*;
    let attention: &[(Projection, &[&str])] = match shape.attention {
        Attention::Grouped { .. } => &[(Query, &["self_attn.q_proj", "self_attn.qkv_proj"])],
        Attention::Latent { .. } => &[
            (Query, &["self_attn.q_proj", "self_attn.q_b_proj"]),
            (Latent, &["self_attn.kv_a_proj_with_mqa"]),
            (KeyValue, &["self_attn.kv_b_proj"]),
        ],
    };
    let feed_forward: &[(Projection, &[&str])] = match shape.has_experts(layer) {
        false => &[(MlpUp, &["mlp.up_proj", "mlp.gate_up_proj"]), (MlpDown, &["mlp.down_proj"])],
        true => &[
            (SharedUp, &["mlp.shared_experts.up_proj", "mlp.shared_expert.up_proj"]),
            (SharedDown, &["mlp.shared_experts.down_proj", "mlp.shared_expert.down_proj"]),
            (Experts, &["mlp.experts.0.up_proj", "block_sparse_moe.experts.0.w1"]),
        ],
    };
    [attention, &[(Output, &["self_attn.o_proj"])], feed_forward].concat()
}
