//! Step time: the graph and its kernels, folded into a few coefficients before the run.
//!
//! Terms add up, except that a group of matrix products takes the longer of reading its weights and computing.
//! Left out: tile and wave quantization, CUDA-graph padding, uneven routing to experts, and overlap of
//! communication with compute.

use super::binding::{Engine, Kernel, Speed};
use super::calibration::Calibration;
use super::device::HostLink;
use super::graph::{Extent, Graph, Lifetime, Node, Operation, Value};
use super::precision::Encoding;
use super::readback::Volume;
use crate::{BatchShape, Span, StepLine};

/// Matrix products that turn from memory-bound to compute-bound at the same batch size, and so share one maximum.
#[derive(Clone, Copy)]
enum Products {
    Unquantized,
    Quantized,
    Experts,
    OutputHead,
}

#[derive(Clone, Copy, Debug, Default)]
struct Roofline {
    /// Reading all of the weights once.
    reading: f64,
    per_row: f64,
}

/// Seconds for each thing that a batch counts.
#[derive(Clone, Copy, Debug, Default)]
struct Terms {
    fixed: f64,
    token: f64,
    sequence: f64,
    logprob_sequence: f64,
    prefill_context: f64,
    prefill_pair: f64,
    decode_context: f64,
    /// Indexed by `Products`.
    products: [Roofline; 4],
}

impl Terms {
    fn add_engine(&mut self, engine: &Engine, graph: &Graph, scale: &Calibration) {
        let layers = Span(engine.layer_overhead).seconds() * graph.layers() as f64;
        self.fixed += (Span(engine.step_overhead).seconds() + layers) * scale.fixed_overhead;
    }

    fn add_node(&mut self, node: &Node, inputs: &[&Value], speed: Speed, scale: &Calibration) {
        let repeats = f64::from(node.repeats);
        match (node.operation, speed) {
            (Operation::Attention { heads, prefill_width, decode_width }, Speed::Roofline { bytes, flops }) => {
                let reading = inputs[1].bytes() as f64 / bytes;
                let pair = |width| 2.0 * repeats * f64::from(heads) * f64::from(width) / flops;
                self.prefill_context += reading * scale.kv_reading;
                self.prefill_pair += pair(prefill_width) * scale.prefill_attention;
                // Only latent attention, with many heads on one small cache, is ever bound by compute here.
                self.decode_context += reading.max(pair(decode_width)) * scale.kv_reading;
            }
            (operation, Speed::Roofline { bytes, flops }) => {
                let weights = inputs[1];
                let (products, share_used) = match operation {
                    Operation::Experts { experts, active } => {
                        (Products::Experts, f64::from(active) / f64::from(experts))
                    }
                    _ if inputs[0].grows_with(Extent::Sequences) => (Products::OutputHead, 1.0),
                    _ if weights.encoding() == Some(Encoding::UNQUANTIZED) => (Products::Unquantized, 1.0),
                    _ => (Products::Quantized, 1.0),
                };
                let roofline = &mut self.products[products as usize];
                roofline.reading += weights.bytes() as f64 / bytes * scale.weight_reading;
                roofline.per_row += 2.0 * weights.elements() as f64 * share_used / flops * scale.gemm_compute;
            }
            (operation, Speed::Streaming { bytes }) => {
                let touched = inputs.iter().copied().chain(&node.outputs);
                let moved: u64 = touched.filter(|value| value.lifetime == Lifetime::Invocation).map(Value::bytes).sum();
                let seconds = repeats * moved as f64 / bytes;
                if operation == Operation::Logprobs {
                    self.logprob_sequence += seconds * scale.sequence_overhead;
                } else {
                    self.token += seconds * scale.gemm_compute;
                }
            }
            (Operation::AllReduce { gpus }, Speed::Collective { bytes, hop_seconds }) => {
                let gpus = f64::from(gpus);
                let sent = 2.0 * (gpus - 1.0) / gpus * inputs[0].bytes() as f64;
                self.fixed += repeats * hop_seconds * libm::log2(gpus) * scale.communication;
                self.token += repeats * sent / bytes * scale.communication;
            }
            (_, Speed::PerSequence { seconds }) => self.sequence += repeats * seconds * scale.sequence_overhead,
            (_, Speed::Collective { .. }) => unreachable!("a plan's kernels suit their operations"),
        }
    }

    /// Everything but the matrix products and the decodes' context.
    #[inline]
    fn additive(&self, shape: &BatchShape) -> f64 {
        let sequence = self.sequence + if shape.logprobs > 0 { self.logprob_sequence } else { 0.0 };
        self.fixed
            + self.token * f64::from(shape.tokens())
            + sequence * f64::from(shape.sequences())
            + self.prefill_context * shape.prefill_context as f64
            + self.prefill_pair * shape.prefill_pairs as f64
    }

    /// For each group of products, the time to read and the time to compute.
    #[inline]
    fn bounds(&self, shape: &BatchShape, experts_read: f64) -> [(f64, f64); 4] {
        let (tokens, sequences) = (f64::from(shape.tokens()), f64::from(shape.sequences()));
        let [unquantized, quantized, experts, head] = &self.products;
        [
            (unquantized.reading, unquantized.per_row * tokens),
            (quantized.reading, quantized.per_row * tokens),
            (experts.reading * experts_read, experts.per_row * tokens),
            (head.reading, head.per_row * sequences),
        ]
    }
}

/// The time of any step of one deployment.
#[derive(Clone, Debug)]
pub struct StepCost {
    terms: Terms,
    /// The chance that one token passes a given expert by. Zero without experts.
    expert_miss: f64,
    /// Without logprobs, and with them.
    readback: [Volume; 2],
    copy_seconds: f64,
    host_byte_seconds: f64,
    request_seconds: f64,
    prompt_token_seconds: f64,
}

impl StepCost {
    pub(super) fn fold(graph: &Graph, kernels: &[Kernel], engine: &Engine, scale: &Calibration) -> Self {
        let (mut terms, mut expert_miss) = (Terms::default(), 0.0);
        terms.add_engine(engine, graph, scale);
        for ((node, inputs), kernel) in graph.resolved().zip(kernels) {
            terms.add_node(node, &inputs, kernel.speed, scale);
            if let Operation::Experts { experts, active } = node.operation {
                expert_miss = 1.0 - f64::from(active) / f64::from(experts);
            }
        }
        let HostLink { latency, bandwidth } = engine.host_link();
        Self {
            terms,
            expert_miss,
            readback: Volume::of(graph),
            copy_seconds: latency.seconds(),
            host_byte_seconds: 1.0 / bandwidth.0,
            request_seconds: Span(engine.request_delay).seconds() * scale.front_end,
            prompt_token_seconds: Span(engine.prompt_token_delay).seconds() * scale.front_end,
        }
    }

    /// The step's whole time, readback included, as a function of the context that its decodes read.
    #[inline]
    pub fn line(&self, shape: &BatchShape) -> StepLine {
        let bounds = self.terms.bounds(shape, self.experts_read(shape.tokens()));
        let products: f64 = bounds.iter().map(|(reading, computing)| reading.max(*computing)).sum();
        let base = self.terms.additive(shape) + products + self.readback_seconds(shape);
        StepLine::new(Span::from_seconds(base), self.terms.decode_context)
    }

    #[inline]
    pub fn readback_bytes(&self, shape: &BatchShape) -> u64 {
        self.volume(shape).bytes(shape.sequences(), shape.logprobs)
    }

    /// The delay between a request's arrival and the scheduler seeing it: HTTP, templating and tokenizing.
    #[inline]
    pub fn front_end(&self, prompt_tokens: u32) -> Span {
        Span::from_seconds(self.request_seconds + self.prompt_token_seconds * f64::from(prompt_tokens))
    }

    #[inline]
    fn volume(&self, shape: &BatchShape) -> &Volume {
        &self.readback[usize::from(shape.logprobs > 0)]
    }

    #[inline]
    fn readback_seconds(&self, shape: &BatchShape) -> f64 {
        self.copy_seconds * self.volume(shape).copies as f64
            + self.host_byte_seconds * self.readback_bytes(shape) as f64
    }

    /// The share of the experts that at least one of `tokens` is routed to, if routing is uniform.
    #[inline]
    fn experts_read(&self, tokens: u32) -> f64 {
        // By squaring, since `powi` may round differently from one platform to the next. A factor too small to
        // change the result ends the loop before it can reach the slow subnormal numbers.
        let (mut missed, mut factor, mut rest) = (1.0, self.expert_miss, tokens);
        while rest > 0 {
            if factor < f64::EPSILON {
                return 1.0;
            }
            missed *= if rest & 1 == 1 { factor } else { 1.0 };
            factor *= factor;
            rest >>= 1;
        }
        1.0 - missed
    }
}

/// One step's seconds, split by operation. They add up to what `StepCost::line` gives.
pub(super) fn by_operation<'a>(
    graph: &'a Graph,
    kernels: &[Kernel],
    engine: &Engine,
    scale: &Calibration,
    shape: &BatchShape,
) -> Vec<(&'a str, f64)> {
    let whole = StepCost::fold(graph, kernels, engine, scale);
    let experts_read = whole.experts_read(shape.tokens());
    let memory_bound = whole.terms.bounds(shape, experts_read).map(|(reading, computing)| reading >= computing);
    let seconds = |add: &dyn Fn(&mut Terms)| {
        let mut part = Terms::default();
        add(&mut part);
        let bounds = part.bounds(shape, experts_read).into_iter().zip(memory_bound);
        let products: f64 = bounds.map(|((reading, computing), bound)| if bound { reading } else { computing }).sum();
        part.additive(shape) + products + part.decode_context * shape.decode_context as f64
    };
    let mut parts = vec![("engine_overhead", seconds(&|part| part.add_engine(engine, graph, scale)))];
    for ((node, inputs), kernel) in graph.resolved().zip(kernels) {
        parts.push((node.label(), seconds(&|part| part.add_node(node, &inputs, kernel.speed, scale))));
    }
    parts.push(("readback", whole.readback_seconds(shape)));
    parts
}
