//! The coefficients of one pass over some of a graph's nodes.
//!
//! Terms add up. Under rooflines, a group of matrix products takes the longer of reading its weights and computing.
//! Under fitted forms, all that depends only on the number of rows is in `Curves`.

use super::curve::{self, Curve};
use super::routing::{ExpertLoad, Routing};
use crate::plan::binding::Speed;
use crate::plan::calibration::Calibration;
use crate::plan::graph::{Extent, Lifetime, Node, Operation, Value};
use crate::plan::precision::Encoding;
use crate::{BatchShape, Reach, ReachSums};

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

/// Arithmetic on each value of a state for each token: a decay, an update and a read, of two operations each.
pub const FLOPS_PER_STATE_VALUE: f64 = 6.0;

/// Seconds for each thing that attention counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context {
    pub prefill_context: f64,
    pub prefill_pair: f64,
    pub decode_context: f64,
}

/// How often a step runs a node.
#[derive(Clone, Copy)]
pub struct Passes {
    /// The tokens that a decode has in the first pass: its own and its drafts.
    pub queries: f64,
    /// A drafter's further passes, of one token for each sequence.
    pub later: f64,
}

impl Context {
    /// For a node that reads a cache with `heads`, at the multiply-adds of a prefill's pair and of a decode's.
    fn add(
        &mut self,
        node: &Node,
        cache: &Value,
        [heads, prefill, decode]: [u32; 3],
        speed: (f64, f64),
        passes: Passes,
        scale: &Calibration,
    ) {
        let (bytes, flops) = speed;
        let keeps = cache.retention().unwrap_or_default().keeps;
        let rows = 1.0 / f64::from(keeps.tokens_per_row());
        let reading = read_bytes(node, cache) * rows / bytes;
        let pair = |width| 2.0 * f64::from(node.repeats) * f64::from(heads) * f64::from(width) * rows / flops;
        self.prefill_context += reading * scale.kv_reading;
        self.prefill_pair += pair(prefill) * scale.prefill_attention;
        // Only many heads on one small cache, as in latent attention, are ever bound by compute here.
        let later = passes.later * reading.max(pair(decode)) * scale.kv_reading;
        // A decode's queries share what they read, unless an indexer picks for each.
        let first = if node.picks_from(keeps) { reading * passes.queries } else { reading };
        self.decode_context += first.max(pair(decode) * passes.queries) * scale.kv_reading + later;
        self.prefill_context += later;
    }

    #[inline]
    pub fn prefill_seconds(&self, sums: &ReachSums) -> f64 {
        self.prefill_context * sums.prefill_context as f64 + self.prefill_pair * sums.prefill_pairs as f64
    }

    #[inline]
    pub fn decode_seconds(&self, sums: &ReachSums) -> f64 {
        self.decode_context * sums.decode_context as f64
    }
}

/// The bytes of one cache row, summed over the node's layers. A borrowed cache may be read by more layers than own it.
pub fn read_bytes(node: &Node, cache: &Value) -> f64 {
    (cache.bytes() / u64::from(cache.layers())) as f64 * f64::from(node.repeats)
}

/// The layers that see part of the context, with an entry in both lists for each reach.
#[derive(Clone, Debug, Default)]
pub struct Limited {
    pub reaches: Vec<Reach>,
    pub rates: Vec<Context>,
}

/// The times that apply only to steps with decodes, or only to steps with prefills.
#[derive(Clone, Copy, Debug, Default)]
pub struct Phases {
    pub decode_step: f64,
    pub decode_sequence: f64,
    pub prefill_step: f64,
    pub prefill_token: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Curves {
    pub tokens: Curve,
    /// By the positions that pass through the output head.
    pub sampled: Curve,
}

/// Seconds for each thing that a batch counts.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub fixed: f64,
    token: f64,
    pub sequence: f64,
    logprob_sequence: f64,
    pub phases: Phases,
    /// Of the layers that see the whole context.
    pub whole: Context,
    /// Boxed, since most models have none and every step reads the rest.
    pub limited: Box<Limited>,
    /// Indexed by `Products`.
    products: [Roofline; 4],
    /// With fitted forms, these replace `products`.
    curves: Option<Box<Curves>>,
    /// The largest batch that is padded to a CUDA graph's size.
    captured: u32,
}

impl Terms {
    pub fn padding_up_to(captured: u32) -> Self {
        Self { captured, ..Self::default() }
    }

    pub fn curves(&mut self) -> &mut Curves {
        self.curves.get_or_insert_default()
    }

    pub fn context(&mut self, reach: Option<Reach>) -> &mut Context {
        let Some(reach) = reach else { return &mut self.whole };
        let Limited { reaches, rates } = &mut *self.limited;
        let at = reaches.iter().position(|known| *known == reach).unwrap_or_else(|| {
            reaches.push(reach);
            rates.push(Context::default());
            rates.len() - 1
        });
        &mut rates[at]
    }

    pub fn add_node(&mut self, node: &Node, inputs: &[&Value], speed: Speed, passes: Passes, scale: &Calibration) {
        let repeats = f64::from(node.repeats);
        match (node.operation, speed) {
            (Operation::Attention { heads, prefill_width, decode_width }, Speed::Roofline { bytes, flops }) => {
                let sizes = [heads, prefill_width, decode_width];
                self.context(node.reach).add(node, inputs[1], sizes, (bytes, flops), passes, scale);
            }
            (Operation::Index { heads, width }, Speed::Roofline { bytes, flops }) => {
                self.whole.add(node, inputs[1], [heads, width, width], (bytes, flops), passes, scale);
            }
            (Operation::Recurrence { values }, Speed::Roofline { bytes, flops }) => {
                // It reads one state, and writes one after each token of a decode.
                self.sequence += (1.0 + passes.queries) * read_bytes(node, inputs[1]) / bytes * scale.kv_reading;
                self.token += repeats * FLOPS_PER_STATE_VALUE * f64::from(values) / flops * scale.prefill_attention;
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
            (Operation::Send(_), Speed::Collective { bytes, hop_seconds }) => {
                self.fixed += hop_seconds * scale.communication;
                self.token += node.outputs[0].bytes() as f64 / bytes * scale.communication;
            }
            (Operation::AllReduce(peers) | Operation::Exchange(peers), Speed::Collective { bytes, hop_seconds }) => {
                let gpus = f64::from(peers.gpus);
                // A reduce-scatter of what goes in, and an all-gather of what comes out.
                let sent = (gpus - 1.0) / gpus * (inputs[0].bytes() + node.outputs[0].bytes()) as f64;
                self.fixed += repeats * hop_seconds * libm::log2(gpus) * scale.communication;
                self.token += repeats * sent / bytes * scale.communication;
            }
            (_, Speed::PerSequence { seconds }) => self.sequence += repeats * seconds * scale.sequence_overhead,
            (_, Speed::Collective { .. }) => unreachable!("a plan's kernels suit their operations"),
        }
    }

    /// Everything but the rooflines of matrix products and the decodes' context.
    #[inline]
    pub fn additive(&self, shape: &BatchShape) -> f64 {
        let logprobs = if shape.logprobs > 0 { self.logprob_sequence } else { 0.0 };
        let mut seconds = self.fixed
            + self.token * f64::from(shape.tokens())
            + (self.sequence + logprobs) * f64::from(shape.sequences())
            + logprobs * f64::from(shape.draft_tokens)
            + self.whole.prefill_context * shape.prefill_context as f64
            + self.whole.prefill_pair * shape.prefill_pairs as f64;
        if shape.decode_sequences > 0 {
            seconds += self.phases.decode_step + self.phases.decode_sequence * f64::from(shape.decode_sequences);
        }
        if shape.prefill_sequences > 0 {
            seconds += self.phases.prefill_step + self.phases.prefill_token * f64::from(shape.prefill_tokens);
        }
        let Some(curves) = &self.curves else { return seconds };
        seconds + curves.tokens.at(curve::padded(shape.tokens(), self.captured)) + curves.sampled.at(shape.sampled())
    }

    /// For each group of products, the time to read and the time to compute.
    #[inline]
    pub fn bounds(&self, shape: &BatchShape, load: ExpertLoad) -> [(f64, f64); 4] {
        let (tokens, sampled) = (f64::from(shape.tokens()), f64::from(shape.sampled()));
        let [unquantized, quantized, experts, head] = &self.products;
        [
            (unquantized.reading, unquantized.per_row * tokens),
            (quantized.reading, quantized.per_row * tokens),
            (experts.reading * load.read, experts.per_row * tokens * load.rows),
            (head.reading, head.per_row * sampled),
        ]
    }

    /// Everything but the decodes' context and the layers that have a `Reach`. `routed` are the tokens less any padding.
    #[inline]
    pub fn seconds(&self, shape: &BatchShape, routing: &Routing, routed: u32) -> f64 {
        if self.curves.is_some() {
            return self.additive(shape);
        }
        let load = routing.load(routed);
        let products: f64 = self.bounds(shape, load).iter().map(|(reading, computing)| reading.max(*computing)).sum();
        self.additive(shape) + products
    }
}
