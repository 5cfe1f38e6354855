//! A plan laid out for `servesim plan`: memory, kernels, step times and readback.

use serde::Serialize;

use super::binding::Rejection;
use super::memory::{Memory, MemorySettings};
use super::precision::{Element, QuantizationFormat};
use super::readback::Receipt;
use super::{Calibration, EngineDefaults, Plan, cost};
use crate::{BatchShape, Result};

const FORMAT: u32 = 1;
/// The length of each sequence in the example batches.
const CONTEXT: u32 = 1024;
/// The batch whose readback is shown.
const USUAL_DECODES: u32 = 32;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub format: u32,
    pub fingerprint: String,
    pub model: String,
    pub parameters: u64,
    pub layers: u64,
    pub max_model_len: u32,
    pub gpu: String,
    pub tensor_parallel_size: u32,
    pub engine: String,
    pub engine_defaults: EngineDefaults,
    pub quantization: QuantizationFormat,
    /// How the checkpoint's weights become the ones that are served.
    pub materializer: String,
    pub kv_cache_element: Element,
    pub calibration: Option<Calibration>,
    pub memory: Memory,
    pub kernels: Vec<KernelChoice>,
    pub steps: Vec<StepTime>,
    pub readback: Receipt,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KernelChoice {
    pub operation: String,
    /// The format of its weights, if it has any.
    pub weights: Option<Element>,
    /// On each GPU. Tied weights count where they are first used.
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
    pub total_ms: f64,
    pub operations: Vec<OperationTime>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OperationTime {
    pub operation: String,
    pub ms: f64,
}

impl Plan {
    /// `logprobs` counts as in `BatchShape`.
    pub fn explain(
        &self,
        settings: MemorySettings,
        num_gpu_blocks_override: Option<u64>,
        logprobs: u32,
    ) -> Result<Explanation> {
        let plan = &self.0;
        let blocks = num_gpu_blocks_override.map_or_else(|| self.kv_blocks(settings), Ok)?;
        let batches = [(0, 1), (0, USUAL_DECODES), (0, 256), (CONTEXT, 0), (CONTEXT, USUAL_DECODES)];
        Ok(Explanation {
            format: FORMAT,
            fingerprint: self.fingerprint().to_string(),
            model: plan.model_name.to_string(),
            parameters: plan.parameters,
            layers: plan.graph.layers(),
            max_model_len: plan.max_model_len,
            gpu: plan.gpu_name.to_string(),
            tensor_parallel_size: plan.tensor_parallel_size,
            engine: plan.engine.name.to_string(),
            engine_defaults: plan.engine.defaults,
            quantization: plan.weight_format,
            materializer: plan.materializer.to_string(),
            kv_cache_element: self.kv_cache_element(),
            calibration: plan.calibration,
            memory: self.memory(settings, blocks),
            kernels: self.kernel_choices(),
            steps: batches.map(|(prefill, decodes)| self.step_time(prefill, decodes, logprobs)).into(),
            readback: self.receipt(USUAL_DECODES, logprobs),
        })
    }

    fn kernel_choices(&self) -> Vec<KernelChoice> {
        let mut counted = std::collections::BTreeSet::new();
        let choices = self.0.graph.resolved().zip(&self.0.kernels).map(|((node, inputs), kernel)| {
            let weights = inputs.into_iter().find(|value| value.encoding().is_some());
            let choice = KernelChoice {
                operation: node.label().to_owned(),
                weights: weights.map(|value| value.element),
                weight_bytes: weights.filter(|value| counted.insert(&value.name)).map_or(0, |value| value.bytes()),
                provider: kernel.provider.to_string(),
                rejected: kernel.rejected.clone(),
            };
            ((node.label(), choice.weights), choice)
        });
        merge_stacks(choices, |sum, part| sum.weight_bytes += part.weight_bytes)
    }

    fn step_time(&self, prefill_tokens: u32, decode_sequences: u32, logprobs: u32) -> StepTime {
        let plan = &self.0;
        let mut shape = BatchShape { logprobs, ..BatchShape::default() };
        if prefill_tokens > 0 {
            shape.add_prefill(0, prefill_tokens);
        }
        shape.add_decodes(decode_sequences, u64::from(decode_sequences * CONTEXT));
        let scale = plan.calibration.unwrap_or_default();
        let parts = cost::by_operation(&plan.graph, &plan.kernels, &plan.engine, &scale, &shape);
        let times = parts
            .into_iter()
            .map(|(label, seconds)| (label, OperationTime { operation: label.into(), ms: seconds * 1e3 }));
        StepTime {
            prefill_tokens,
            decode_sequences,
            context_tokens: CONTEXT,
            total_ms: self.cost().line(&shape).at(shape.decode_context).millis(),
            operations: merge_stacks(times, |sum, part| sum.ms += part.ms),
        }
    }
}

/// Adds up the rows that share a key, in the order in which the keys first appear.
fn merge_stacks<K: Ord, T>(rows: impl Iterator<Item = (K, T)>, add: impl Fn(&mut T, T)) -> Vec<T> {
    let (mut merged, mut places) = (Vec::new(), std::collections::BTreeMap::new());
    for (key, row) in rows {
        let place = *places.entry(key).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(sum) => add(sum, row),
            None => merged.push(row),
        }
    }
    merged
}
