//! Which layouts vLLM takes for a model, and which of those a GPU's links can carry.

use super::device::Datasheet;
use super::model::{Drafter, MixerKind, Model, Projection};
use super::parallelism::{DATA, EXPERT, PIPELINE, Parallelism, TENSOR};
use super::precision::{Encoding, QuantizationFormat};
use crate::{Error, Result};

/// The tensor-parallel sizes that a remedy lists go up to this, or to the whole node.
const WIDEST_LISTED: u32 = 16;
const FP8_BLOCK: u32 = 128;

pub(super) struct Splitter<'a> {
    pub model: &'a Model,
    pub drafter: Option<&'a Drafter>,
    pub gpu: &'a Datasheet,
}

impl Splitter<'_> {
    pub fn has_experts(&self) -> bool {
        self.model.shape.feed_forwards().any(|part| part.experts.is_some())
    }

    /// Whether every layer's sizes divide, or why not.
    pub fn divides(&self, layout: Parallelism) -> Result<(), String> {
        let drafting = self.drafter.into_iter().flat_map(|drafter| &drafter.layers);
        self.model.shape.layers.iter().chain(drafting).try_for_each(|layer| layer.split(layout))
    }

    pub fn check(&self, layout: Parallelism) -> Result<()> {
        layout.validate()?;
        let (shape, node) = (&self.model.shape, self.gpu.linked_gpus());
        let refuse = |key, problem: String, remedy: &str| Err(Error::new(problem).key(key).remedy(remedy));
        if layout.expert && !self.has_experts() {
            return refuse(
                EXPERT,
                "expert parallelism needs a model with experts, so vLLM would refuse it".into(),
                "remove this setting",
            );
        }
        if layout.pipeline as usize > shape.layers.len() {
            let problem =
                format!("the model's {} layers are too few for this many pipeline stages", shape.layers.len());
            return refuse(PIPELINE, problem, "lower this value");
        }
        if layout.pipeline > 1 && shape.mixers().any(|kind| matches!(kind, MixerKind::Attention(own) if own.borrowed)) {
            let problem = "a pipeline of layers that borrow an earlier layer's cache is not modelled";
            return refuse(PIPELINE, problem.into(), "set it to 1, and spread the model with `tensor_parallel_size`");
        }
        if let Err(problem) = self.divides(layout) {
            return Err(self.explain(layout, &problem));
        }
        if let Some(columns) = self.cut_scales(layout.tensor) {
            let problem = format!(
                "{columns} MLP columns on each GPU are not a multiple of the FP8 blocks of {FP8_BLOCK}, so vLLM \
                 would refuse this size"
            );
            return refuse(TENSOR, problem, "lower this value, and use a pipeline or data parallelism for more GPUs");
        }
        // The ranks of a dense model never talk to each other.
        let talking = if self.has_experts() { layout.gpus() } else { layout.tensor * layout.pipeline };
        if talking > node && self.gpu.network.is_none() {
            let sizes = [(TENSOR, layout.tensor), (PIPELINE, layout.tensor * layout.pipeline)];
            let key = sizes.into_iter().find(|(_, gpus)| *gpus > node).map_or(DATA, |(key, _)| key);
            let problem = format!("{talking} GPUs span several nodes of {node}, and this GPU has no `network`");
            return refuse(key, problem, "use fewer GPUs, or give `gpu` as a datasheet with `network`, such as 50GB/s");
        }
        Ok(())
    }

    /// A dense MLP's columns on each GPU, if they are not whole blocks of scales. vLLM refines the experts' blocks.
    fn cut_scales(&self, gpus: u32) -> Option<u32> {
        let in_blocks = Encoding { format: QuantizationFormat::Fp8, group: FP8_BLOCK * FP8_BLOCK };
        self.model.shape.layers.iter().enumerate().find_map(|(number, layer)| {
            let columns = layer.feed_forward?.intermediate / gpus;
            let stored = self.model.checkpoint.encodings(number)?.get(&Projection::MlpDown)?;
            (gpus > 1 && *stored == in_blocks && !columns.is_multiple_of(FP8_BLOCK)).then_some(columns)
        })
    }

    fn explain(&self, layout: Parallelism, problem: &str) -> Error {
        let error = Error::new(format!("{problem}, so vLLM would refuse it"));
        let takes = |layout: &Parallelism| self.divides(*layout).is_ok();
        let whole_experts = self.has_experts() && takes(&Parallelism { expert: true, ..layout });
        let otherwise = if whole_experts { format!(", or set `{EXPERT}: true`") } else { String::new() };
        if takes(&Parallelism { data: 1, ..layout }) {
            return error.key(DATA).remedy(format!("use fewer ranks{otherwise}"));
        }
        let widest = self.gpu.linked_gpus().max(if self.gpu.network.is_some() { WIDEST_LISTED } else { 0 });
        let widths = (1..=widest).filter(|tensor| takes(&Parallelism { tensor: *tensor, data: 1, ..layout }));
        let widths: Vec<String> = widths.map(|width| width.to_string()).collect();
        error.key(TENSOR).remedy(format!("use one of {}{otherwise}", widths.join(", ")))
    }

    /// The layouts that people run, the fewest GPUs first, and among equals the plainest. Tensor parallelism fills a
    /// node, as far as the model divides, before a pipeline begins.
    pub fn usual_layouts(&self) -> Vec<Parallelism> {
        const MOST_STAGES: u32 = 16;
        const MOST_RANKS: u32 = 64;
        let (node, has_experts) = (self.gpu.linked_gpus(), self.has_experts());
        let is_taken = |layout: &Parallelism| self.check(*layout).is_ok();
        let sliced = (1..=self.gpu.gpus_per_node.max(node.min(WIDEST_LISTED))).map(Parallelism::tensor);
        let whole = sliced.clone().skip(1).map(|layout| Parallelism { expert: true, ..layout });
        let mut layouts: Vec<_> = sliced.chain(whole).filter(is_taken).collect();
        let widest = layouts.iter().rev().max_by_key(|layout| layout.tensor).copied().unwrap_or_default();
        let staged = (2..=MOST_STAGES).map(|pipeline| Parallelism { pipeline, ..widest });
        let ranks = (1..=MOST_RANKS.ilog2()).filter(|_| has_experts);
        let ranked = ranks.map(|power| Parallelism { data: 1 << power, expert: true, ..Parallelism::default() });
        layouts.extend(staged.chain(ranked).filter(is_taken));
        layouts.sort_by_key(|layout| layout.gpus());
        layouts
    }
}
