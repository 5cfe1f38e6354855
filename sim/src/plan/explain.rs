//! A plan laid out for `servesim plan`: memory, kernels, step times and readback.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::binding::Rejection;
use super::graph::Graph;
use super::kv_layout::{KvGroup, KvLayout};
use super::memory::{Memory, MemorySettings};
use super::model::Model;
use super::precision::{Element, QuantizationFormat};
use super::readback::Receipt;
use super::{Calibration, Drafting, EngineDefaults, Parallelism, Plan, SglangPools, StepCost};
use crate::{BatchShape, Reach, ReachSums};

const FORMAT: u32 = 1;
/// The length of each sequence in the example batches.
const CONTEXT: u32 = 1024;
/// The batch whose readback is shown.
const USUAL_DECODES: u32 = 32;
/// The lengths at which a sequence's cache is shown.
const LENGTHS: [u32; 3] = [1024, 32_768, 131_072];

/// The whole language model as if on one GPU, which a sharded graph does not tell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Totals {
    layers: u64,
    active_parameters: u64,
    weight_bytes: u64,
    /// At each of `LENGTHS`.
    cache_bytes: [u64; 3],
    tower_parameters: u64,
}

impl Totals {
    pub fn of(model: &Model, whole: &Graph) -> Self {
        Self {
            layers: model.shape.layers.len() as u64,
            active_parameters: whole.active_parameters(),
            weight_bytes: whole.weight_bytes(),
            cache_bytes: LENGTHS.map(|tokens| whole.cache_bytes(tokens)),
            tower_parameters: model.tower_parameters,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub format: u32,
    pub fingerprint: String,
    pub model: String,
    /// This and the next four are of the whole model, whatever the parallel sizes. A plan of format 1 has only this.
    pub parameters: u64,
    /// Less the routed experts that a token does not use.
    pub active_parameters: Option<u64>,
    /// Of `parameters` in their served formats, with scales, before a kernel pads them.
    pub weight_bytes: Option<u64>,
    /// By sequence length, the cache bytes of one sequence, including windows and states, before rounding to blocks.
    pub cache_bytes: Option<BTreeMap<u32, u64>>,
    /// Of vision and audio towers, which `parameters` leaves out.
    pub tower_parameters: Option<u64>,
    pub layers: u64,
    pub max_model_len: u32,
    pub gpu: String,
    pub tensor_parallel_size: u32,
    pub parallelism: Parallelism,
    /// The machines that one replica takes.
    pub nodes: u32,
    pub speculation: Option<Drafting>,
    pub engine: String,
    pub engine_defaults: EngineDefaults,
    pub quantization: QuantizationFormat,
    /// How the checkpoint's weights become the ones that are served.
    pub materializer: String,
    pub kv_cache_element: Element,
    pub calibration: Option<Calibration>,
    /// The GPU generation whose constants time the kernels. None under roofline timing.
    pub generation: Option<String>,
    /// In a pipeline, this is the stage with room for the fewest blocks.
    pub memory: Memory,
    /// Empty without a pipeline.
    pub stages: Vec<Memory>,
    /// Of one block on one GPU.
    pub block_bytes: u64,
    pub cache_groups: Vec<CacheGroup>,
    /// For SGLang, in place of `cache_groups`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sglang_pools: Option<SglangPools>,
    pub sequences_that_fit: Vec<SequencesThatFit>,
    pub kernels: Vec<KernelChoice>,
    pub steps: Vec<StepTime>,
    pub readback: Receipt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct CacheGroup {
    #[serde(flatten)]
    pub group: KvGroup,
    /// The most blocks that one request of `max_model_len` uses.
    pub peak_blocks: u64,
}

/// Decoding sequences that share no prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SequencesThatFit {
    pub tokens: u32,
    pub sequences: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KernelChoice {
    pub operation: String,
    /// The format of its weights, if it has any.
    pub weights: Option<Element>,
    /// On one GPU of each stage together. Tied weights count where they are first used.
    pub weight_bytes: u64,
    pub provider: String,
    pub rejected: Vec<Rejection>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StepTime {
    pub prefill_tokens: u32,
    pub decode_sequences: u32,
    /// The tokens that each decode reads.
    pub context_tokens: u32,
    /// Through all the stages, where every rank has such a batch and every decode has its drafts.
    pub total_ms: f64,
    /// Of each stage. Empty without a pipeline.
    pub stages_ms: Vec<f64>,
    pub operations: Vec<OperationTime>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OperationTime {
    pub operation: String,
    pub ms: f64,
}

impl Plan {
    /// With a pool of `blocks`. `logprobs` counts as in `BatchShape`.
    pub fn explain_in(&self, layout: &KvLayout, settings: MemorySettings, blocks: u64, logprobs: u32) -> Explanation {
        let (plan, totals) = (&self.0, self.0.totals.as_ref());
        let lengths = LENGTHS.into_iter().filter(|tokens| *tokens < layout.max_model_len).chain([layout.max_model_len]);
        let batches = [(0, 1), (0, USUAL_DECODES), (0, 256), (CONTEXT, 0), (CONTEXT, USUAL_DECODES)];
        Explanation {
            format: FORMAT,
            fingerprint: self.fingerprint().to_string(),
            model: plan.model_name.to_string(),
            parameters: plan.parameters,
            active_parameters: totals.map(|totals| totals.active_parameters),
            weight_bytes: totals.map(|totals| totals.weight_bytes),
            cache_bytes: totals.map(|totals| LENGTHS.into_iter().zip(totals.cache_bytes).collect()),
            tower_parameters: totals.map(|totals| totals.tower_parameters),
            layers: totals.map_or(plan.graph.all_stages().layers() as u64, |totals| totals.layers),
            max_model_len: plan.max_model_len,
            gpu: plan.gpu_name.to_string(),
            tensor_parallel_size: plan.tensor_parallel_size,
            parallelism: self.parallelism(),
            nodes: self.nodes(),
            speculation: plan.drafting,
            engine: plan.engine.name.to_string(),
            engine_defaults: plan.engine.defaults,
            quantization: plan.weight_format,
            materializer: plan.materializer.to_string(),
            kv_cache_element: self.kv_cache_element(),
            calibration: plan.calibration,
            generation: plan.fitted.as_ref().map(|fitted| fitted.generation.to_string()),
            memory: self.memory_in(layout, settings, blocks),
            stages: self
                .stage_memories(layout, settings, blocks)
                .into_iter()
                .filter(|own| own.stage.is_some())
                .collect(),
            block_bytes: layout.block_bytes,
            sglang_pools: None,
            cache_groups: layout
                .groups
                .iter()
                .map(|group| CacheGroup { group: *group, peak_blocks: layout.peak_blocks(group) })
                .collect(),
            sequences_that_fit: lengths
                .map(|tokens| SequencesThatFit { tokens, sequences: layout.sequences_that_fit(blocks, tokens) })
                .collect(),
            kernels: self.kernel_choices(),
            steps: batches.map(|(prefill, decodes)| self.step_time(prefill, decodes, logprobs)).into(),
            readback: self.receipt(USUAL_DECODES, logprobs),
        }
    }

    fn kernel_choices(&self) -> Vec<KernelChoice> {
        let mut counted = std::collections::BTreeSet::new();
        let choices = self.0.graph.resolved().zip(&self.0.kernels).map(|((node, inputs), kernel)| {
            let weights = inputs.into_iter().find(|value| value.encoding().is_some());
            let choice = KernelChoice {
                operation: [if node.is_of_the_drafter() { "draft_" } else { "" }, node.label()].concat(),
                weights: weights.map(|value| value.element),
                weight_bytes: weights.filter(|value| counted.insert(&value.name)).map_or(0, |value| value.bytes()),
                provider: kernel.provider.to_string(),
                rejected: kernel.rejected.clone(),
            };
            ((choice.operation.clone(), choice.weights), choice)
        });
        merge_stacks(choices, |sum, part| sum.weight_bytes += part.weight_bytes)
    }

    fn step_time(&self, prefill_tokens: u32, decode_sequences: u32, logprobs: u32) -> StepTime {
        let mut shape =
            BatchShape { logprobs, draft_tokens: decode_sequences * self.draft_tokens(), ..BatchShape::default() };
        if prefill_tokens > 0 {
            shape.add_prefill(0, prefill_tokens);
        }
        shape.add_decodes(decode_sequences, u64::from(decode_sequences * CONTEXT));
        let sums = |reach: Reach| {
            let mut sums =
                ReachSums { decode_context: (decode_sequences * reach.keys(CONTEXT)).into(), ..ReachSums::default() };
            if prefill_tokens > 0 {
                sums.add_prefill(reach, 0, prefill_tokens);
            }
            sums
        };
        let millis = |cost: &StepCost| {
            let limited = cost.reach_time(cost.reaches().iter().copied().map(sums));
            let shared = cost.shared_time(shape.tokens() * self.parallelism().data, shape.tokens());
            (cost.line(&shape).at(shape.decode_context) + limited + shared).millis()
        };
        let stages = if self.parallelism().pipeline > 1 { self.stage_costs(true) } else { Vec::new() };
        let parts = self.by_operation(&shape, sums);
        let times = parts
            .into_iter()
            .map(|(label, seconds)| (label, OperationTime { operation: label.into(), ms: seconds * 1e3 }));
        StepTime {
            prefill_tokens,
            decode_sequences,
            context_tokens: CONTEXT,
            total_ms: millis(&self.cost()),
            stages_ms: stages.iter().map(millis).collect(),
            operations: merge_stacks(times, |sum, part| sum.ms += part.ms),
        }
    }
}

/// Adds up the rows that share a key, in the order in which the keys first appear.
fn merge_stacks<K: Ord, T>(rows: impl Iterator<Item = (K, T)>, add: impl Fn(&mut T, T)) -> Vec<T> {
    let (mut merged, mut places) = (Vec::new(), BTreeMap::new());
    for (key, row) in rows {
        let place = *places.entry(key).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(sum) => add(sum, row),
            None => merged.push(row),
        }
    }
    merged
}
