//! The layers that draft tokens for speculative decoding: a checkpoint's own for MTP, or an EAGLE checkpoint's.

use std::path::Path;

use super::family::FamilyEntry;
use super::fields::JsonFile;
use super::scope::Scope;
use super::shape::{Attention, Compressed, FeedForward, Layer, Mixer, MixerKind, Selection, Shape};
use super::{Model, config};
use crate::plan::speculation::{DraftMethod, Speculation};
use crate::{Error, Reach, Result};

const KEY: &str = "engine.speculative_config";
const MAX_MODULES: u32 = 16;
/// The width of an assumed drafter's MLP, in hidden sizes, where the target has no dense one to copy.
const USUAL_MLP_RATIO: u32 = 4;

#[derive(Clone, Debug)]
pub struct Drafter {
    pub method: DraftMethod,
    pub layers: Vec<Layer>,
    /// vLLM loads every MTP module and gives each a cache, though one draft needs only the first.
    pub modules: u32,
    /// The rows of its own output head. Zero if it uses the target's.
    pub vocabulary: u32,
    pub is_assumed: bool,
}

impl Drafter {
    /// None if the checkpoint has no MTP layer that vLLM can run.
    pub(super) fn of_checkpoint(scope: &Scope, shape: &Shape) -> Result<Option<Self>> {
        let modules = scope.count("mtp_layers", MAX_MODULES)?;
        if modules == 0 {
            return Ok(None);
        }
        let sparse = shape.feed_forwards().filter(|part| part.experts.is_some()).last();
        let feed_forward = match sparse {
            Some(part) if !scope.flag("mtp_dense")? => part,
            _ => dense_mlp(shape),
        };
        Ok(Some(Self {
            method: DraftMethod::Mtp,
            layers: vec![Layer {
                mixers: vec![mixer_like(shape, scope.flag("mtp_slides")?)],
                feed_forward: Some(feed_forward),
            }],
            modules,
            vocabulary: if scope.flag("mtp_own_head")? { shape.vocabulary } else { 0 },
            is_assumed: false,
        }))
    }

    /// None for a method that has no drafter.
    pub fn find(families: &[FamilyEntry], target: &Model, asked: Speculation, base: &Path) -> Result<Option<Self>> {
        let Speculation { method, tokens, model } = asked;
        let drafter = match method {
            DraftMethod::Ngram => return Ok(None),
            DraftMethod::Mtp => Self::mtp(target, tokens)?,
            DraftMethod::Eagle | DraftMethod::Eagle3 => {
                let file = model.map(|name| super::config_file(name, base)).transpose();
                match file.map_err(|error| error.key(format!("{KEY}.model")))?.flatten() {
                    Some(path) => Self::open(families, &target.shape, method, &path)?,
                    None => Self::assumed(&target.shape, method),
                }
            }
        };
        Ok(Some(drafter))
    }

    fn mtp(target: &Model, tokens: u32) -> Result<Self> {
        let drafter = target.mtp.clone().ok_or_else(|| {
            Error::new("this model has no MTP layer of its own that vLLM can run")
                .key(format!("{KEY}.method"))
                .remedy("use eagle3 or ngram")
        })?;
        if drafter.modules.min(tokens) > 1 {
            return Err(Error::new(format!("MTP with {} distinct modules is not modelled", drafter.modules))
                .key(format!("{KEY}.num_speculative_tokens"))
                .remedy("use 1 speculative token, or give a config.json that has only one module"));
        }
        Ok(drafter)
    }

    fn assumed(target: &Shape, method: DraftMethod) -> Self {
        let layer = Layer { mixers: vec![mixer_like(target, false)], feed_forward: Some(dense_mlp(target)) };
        Self { method, layers: vec![layer], modules: 1, vocabulary: 0, is_assumed: true }
    }

    fn open(families: &[FamilyEntry], target: &Shape, method: DraftMethod, path: &Path) -> Result<Self> {
        let file = JsonFile::open(path)?;
        let top = file.fields()?;
        // The `speculators` library nests the layer's sizes.
        let own = top.nested("transformer_layer_config")?.unwrap_or(top);
        let shape = config::read(families, own, None, None)?.shape;
        let is_plain = shape.mixers().all(|kind| matches!(kind, MixerKind::Attention(_) | MixerKind::Latent(_)))
            && shape.layers.iter().all(|layer| layer.mixers.len() == 1)
            && shape.feed_forwards().all(|part| part.experts.is_none());
        if shape.hidden != target.hidden || !is_plain {
            let problem = "only a drafter of dense attention layers at the target's `hidden_size` is modelled";
            return Err(own.error("hidden_size", problem).remedy("name the EAGLE checkpoint of this model"));
        }
        let vocabulary = top.count("draft_vocab_size", 1, target.vocabulary)?.unwrap_or(0);
        Ok(Self { method, layers: shape.layers, modules: 1, vocabulary, is_assumed: false })
    }
}

/// The mixer for a drafter: a copy of the target's last attention layer, with caches of its own. It prefers a layer
/// with a sliding window if `slides`, and one without otherwise.
fn mixer_like(target: &Shape, slides: bool) -> Mixer {
    let rank = |mixer: &&Mixer| match mixer.kind {
        MixerKind::Attention(own) => (true, own.reach.is_some() == slides, own.selection.heads > 0),
        MixerKind::Latent(own) => (true, true, own.selection.heads > 0),
        MixerKind::Compressed(_) => (true, true, false),
        MixerKind::State(_) => Default::default(),
    };
    let mixer = *target.layers.iter().flat_map(|layer| &layer.mixers).max_by_key(rank).expect("it has attention");
    let all_slide = target
        .mixers()
        .all(|kind| matches!(kind, MixerKind::Attention(Attention { reach: Some(Reach::Window(_)), .. })));
    let kind = match mixer.kind {
        MixerKind::Attention(own) => {
            MixerKind::Attention(Attention { borrowed: false, reach: own.reach.filter(|_| slides || all_slide), ..own })
        }
        MixerKind::Compressed(own) => {
            MixerKind::Compressed(Compressed { ratio: 0, selection: Selection::default(), ..own })
        }
        other => other,
    };
    Mixer { kind, ..mixer }
}

fn dense_mlp(target: &Shape) -> FeedForward {
    let (intermediate, vectors) = (USUAL_MLP_RATIO * target.hidden, target.hidden);
    let usual = FeedForward { matrices: 3, intermediate, experts: None, vectors };
    target.feed_forwards().find(|part| part.experts.is_none()).unwrap_or(usual)
}
