//! Adds a node to a pass's terms by its kernel's fitted form. sim/fit/forms.py fits the same forms.

use super::routing::UnevenRouting;
use super::terms::{FLOPS_PER_STATE_VALUE, Passes, Terms, read_bytes};
use crate::Reach;
use crate::plan::binding::{Kernel, Speed};
use crate::plan::calibration::Calibration;
use crate::plan::fitted::{Decode, Experts, Fitted, FittedKernel, Form, Overheads, Prefill, Product, Transfer};
use crate::plan::forward::SHARED_EXPERT;
use crate::plan::graph::{Extent, Node, Operation, Value};

pub const MICROSECOND: f64 = 1e-6;
/// The rows of a matrix product's tile, and of the smallest one.
const TILE: f64 = 64.0;
const SMALL_TILE: f64 = 16.0;
/// The softmax of one score takes as long as this many multiply-adds on the tensor cores.
const SOFTMAX: f64 = 64.0;
/// The bytes of one activation.
const ACTIVATION: f64 = 2.0;
/// Up to this many tokens, a shared expert runs beside the routed ones on a stream of its own.
const SHARED_STREAM_TOKENS: f64 = 256.0;

/// The longer of the two, and up to 26% more where they are alike.
fn overlapped(reading: f64, computing: f64) -> f64 {
    libm::cbrt(reading * reading * reading + computing * computing * computing)
}

/// The seconds of the small kernels that go with a node, and the further ones of launching them all without a graph.
pub fn layer_overheads(node: &Node, inputs: &[&Value], own: &Overheads) -> (f64, f64) {
    let (small_us, eager_us) = match node.operation {
        // A layer has two.
        Operation::Norm => (own.layer_us / 2.0, own.eager_layer_us / 2.0),
        Operation::Experts { .. } => (own.expert_layer_us, own.eager_expert_layer_us),
        Operation::Recurrence { .. } => (own.state_layer_us, own.eager_state_layer_us),
        Operation::Index { .. } => (own.latent_layer_us, 0.0),
        _ if node.reads_latents(inputs) => (own.latent_layer_us, own.eager_latent_layer_us),
        _ => (0.0, 0.0),
    };
    let calls = f64::from(node.repeats) * MICROSECOND;
    // The launches are counted for a whole layer, of which compressed entries and their compressors are further parts.
    (calls * small_us, if node.label().contains("compress") { 0.0 } else { calls * eager_us })
}

/// One node, with all that its time depends on.
pub struct Call<'a> {
    pub node: &'a Node,
    pub inputs: &'a [&'a Value],
    pub passes: Passes,
    pub fitted: &'a Fitted,
    pub scale: &'a Calibration,
    /// The GPUs over which whole experts are spread, or 1.
    pub expert_gpus: u32,
}

impl Call<'_> {
    pub fn add_to(&self, terms: &mut Terms, kernel: &Kernel) {
        let Self { node, inputs, fitted, scale, .. } = *self;
        let small = layer_overheads(node, inputs, &fitted.overheads).0 * (1.0 + self.later_passes());
        terms.fixed += small * fitted.pace.small_kernels * scale.fixed_overhead;
        let (own, repeats) = match (&kernel.fitted, kernel.speed) {
            (Some(own), _) => (own, f64::from(node.repeats)),
            (None, Speed::Roofline { bytes, flops }) if node.operation.is_product() => {
                return self.plain_product(terms, bytes, flops);
            }
            (None, speed) => return terms.add_node(node, inputs, speed, self.passes, scale),
        };
        let (taken, given) = (inputs[0].bytes() as f64, node.outputs[0].bytes() as f64);
        let gpus = node.operation.peers().map_or(1.0, |peers| f64::from(peers.gpus));
        let transfer = |form: Transfer, bytes: f64| {
            let seconds = form.fixed_us * MICROSECOND + bytes * own.byte_seconds(form.link, fitted.pace.link);
            repeats * seconds * scale.communication
        };
        let share = (gpus - 1.0) / gpus;
        match own.form {
            Form::Product(form) => self.product(terms, own, form),
            Form::Experts(form) => self.experts(terms, own, form),
            Form::Attention { decode, prefill } => self.attention(terms, own, decode, prefill),
            Form::Recurrence { decode, prefill } => {
                let Operation::Recurrence { values } = node.operation else { unreachable!("a form suits its node") };
                // It reads one state, and writes one after each token of a decode.
                let moved = (1.0 + self.passes.queries) * read_bytes(node, inputs[1]);
                let flops = repeats * FLOPS_PER_STATE_VALUE * f64::from(values);
                terms.fixed += self.fixed(decode.fixed_us);
                terms.sequence += moved * own.byte_seconds(decode.memory, fitted.pace.bandwidth) * scale.kv_reading;
                terms.phases.prefill_step += self.fixed(prefill.fixed_us);
                terms.phases.prefill_token +=
                    flops * own.flop_seconds(prefill.compute, fitted.pace.arithmetic) * scale.prefill_attention;
            }
            // Each GPU reads every other's buffer, or they reduce-scatter and all-gather, whichever is sooner done.
            Form::AllReduce { direct, ring } => terms.curves().tokens.add(|rows| {
                transfer(direct, (gpus - 1.0) * rows * given).min(transfer(ring, 2.0 * share * rows * given))
            }),
            Form::Exchange(form) => {
                let both = |rows: f64| transfer(form, share * rows * given) + transfer(form, share * rows * taken);
                terms.curves().tokens.add(both);
            }
            Form::Elementwise(form) => {
                let row = repeats * form.passes * (taken + given) / own.bytes * scale.gemm_compute;
                terms.curves().tokens.add(|rows| rows * row);
            }
            Form::Sampler(form) => {
                terms.sequence += form.sequence_us * MICROSECOND * scale.sequence_overhead;
                let row = form.passes * taken / own.bytes * scale.sequence_overhead;
                terms.curves().sampled.add(|rows| rows * row);
            }
        }
    }

    /// A drafter's attention is among the target's terms, and so counts all its passes itself.
    fn later_passes(&self) -> f64 {
        if self.node.operation.attends() { self.passes.later } else { 0.0 }
    }

    /// A fixed time in seconds, summed over the node's layers.
    fn fixed(&self, microseconds: f64) -> f64 {
        f64::from(self.node.repeats) * microseconds * MICROSECOND * self.fitted.pace.fixed * self.scale.fixed_overhead
    }

    /// Adds a product's time, given as a function of its rows.
    fn add_rows(&self, terms: &mut Terms, seconds: impl Fn(f64) -> f64) {
        let curves = terms.curves();
        if self.inputs[0].grows_with(Extent::Sequences) { &mut curves.sampled } else { &mut curves.tokens }
            .add(seconds);
    }

    fn product(&self, terms: &mut Terms, own: &FittedKernel, form: Product) {
        let (Fitted { pace, overheads, .. }, scale, weights) = (self.fitted, self.scale, self.inputs[1]);
        let (repeats, [outputs, inputs]) = (f64::from(self.node.repeats), last_extents(weights));
        let byte = own.byte_seconds(form.memory, pace.bandwidth) * scale.weight_reading;
        let row_computing = 2.0 * weights.elements() as f64 * own.flop_seconds(form.compute, pace.arithmetic);
        let row_passes = ACTIVATION * (form.passes * inputs + overheads.output_passes * outputs) / own.bytes;
        let (fixed, size, is_shared) =
            (self.fixed(form.fixed_us), weights.bytes() as f64, self.node.label().starts_with(SHARED_EXPERT));
        self.add_rows(terms, |rows| {
            let tile = if rows > TILE { TILE } else { SMALL_TILE };
            let reading = (size + repeats * ACTIVATION * rows * (inputs + outputs)) * byte;
            let computing = libm::ceil(rows / tile) * tile * row_computing * scale.gemm_compute;
            let seconds = fixed + overlapped(reading, computing) + repeats * rows * row_passes * scale.gemm_compute;
            if is_shared && rows <= SHARED_STREAM_TOKENS { seconds * overheads.shared_expert_share } else { seconds }
        });
    }

    /// The routing, and the bytes and the weight count of one expert summed over the node's layers.
    fn routing(&self) -> Option<(UnevenRouting, f64, f64)> {
        let Operation::Experts { experts, active } = self.node.operation else { return None };
        let (weights, held) = (self.inputs[1], f64::from(experts.div_ceil(self.expert_gpus)));
        let routing = UnevenRouting::new(experts, active, self.expert_gpus, &self.fitted.overheads);
        Some((routing, weights.bytes() as f64 / held, weights.elements() as f64 / held))
    }

    fn experts(&self, terms: &mut Terms, own: &FittedKernel, form: Experts) {
        let (routing, size, weights) = self.routing().expect("a form suits its node");
        let (pace, scale, [width, hidden]) = (&self.fitted.pace, self.scale, last_extents(self.inputs[1]));
        let expert = size * own.byte_seconds(form.memory, pace.bandwidth) * scale.expert_reading;
        let row = 2.0 * weights * own.flop_seconds(form.compute, pace.arithmetic) * scale.gemm_compute;
        let activation = f64::from(self.node.repeats) * ACTIVATION / own.bytes * scale.gemm_compute;
        let fixed = self.fixed(form.fixed_us);
        self.add_rows(terms, |tokens| {
            let (hit, rows) = routing.busiest(tokens);
            let padded = (rows + form.padding * hit.min((rows * hit / TILE).sqrt())).max(SMALL_TILE * hit);
            let moved = form.passes * rows * (hidden + width) + form.routed_passes * routing.rows(tokens) * hidden;
            fixed + overlapped(hit * expert, padded * row) + moved * activation
        });
    }

    /// A provider that has only a roofline.
    fn plain_product(&self, terms: &mut Terms, bytes: f64, flops: f64) {
        let (scale, weights) = (self.scale, self.inputs[1]);
        let time = |read: f64, multiplied: f64| (read / bytes).max(2.0 * multiplied / flops * scale.gemm_compute);
        match self.routing() {
            Some((routing, size, weights)) => self.add_rows(terms, |tokens| {
                let (hit, rows) = routing.busiest(tokens);
                time(hit * size * scale.expert_reading, rows * weights)
            }),
            None => self.add_rows(terms, |rows| {
                time(weights.bytes() as f64 * scale.weight_reading, rows * weights.elements() as f64)
            }),
        }
    }

    fn attention(&self, terms: &mut Terms, own: &FittedKernel, decode: Decode, prefill: Prefill) {
        let Self { node, passes, scale, .. } = *self;
        let Operation::Attention { heads, prefill_width, decode_width } = node.operation else {
            unreachable!("a form suits its node")
        };
        let [heads, prefill_width, decode_width] = [heads, prefill_width, decode_width].map(f64::from);
        let (pace, cache) = (&self.fitted.pace, self.inputs[1]);
        let keeps = cache.retention().unwrap_or_default().keeps;
        let (rows, [cached]) = (1.0 / f64::from(keeps.tokens_per_row()), last_extents(cache));
        let score = |width: f64, share: f64| {
            let flops = 2.0 * f64::from(node.repeats) * rows * (width + SOFTMAX);
            flops * own.flop_seconds(share, pace.arithmetic * pace.attention)
        };
        let reading = read_bytes(node, cache) * rows * own.byte_seconds(decode.memory, pace.bandwidth * pace.attention);
        let tiles = libm::floor(cached / decode_width).max(1.0) * decode.tile;
        let token = |queries: f64| {
            overlapped(reading, (heads * queries).max(tiles) * score(decode_width, decode.compute)) * scale.kv_reading
        };
        // An indexer picks for each query, so those never share what they read.
        let rereads = if node.picks_from(keeps) { 1.0 } else { decode.rereads.min(1.0) };
        let first = rereads * passes.queries * token(1.0) + (1.0 - rereads) * token(passes.queries);
        let (later, pair) = (passes.later * token(1.0), heads * score(prefill_width, prefill.compute));
        let seen = node.reach.map_or(f64::MAX, |(Reach::Window(size) | Reach::Chunk(size))| size.into());

        let context = terms.context(node.reach);
        context.decode_context += first + later;
        context.prefill_context += reading * scale.kv_reading + later;
        context.prefill_pair += pair * scale.prefill_attention;
        terms.fixed += passes.later * self.fixed(decode.fixed_us);
        terms.phases.decode_step += self.fixed(decode.fixed_us);
        terms.phases.decode_sequence += decode.padding * (first + later);
        terms.phases.prefill_step += self.fixed(prefill.fixed_us);
        terms.phases.prefill_token += prefill.padding.min(seen) * pair * scale.prefill_attention;
    }
}

/// The innermost sizes of a value, in their order.
fn last_extents<const N: usize>(value: &Value) -> [f64; N] {
    let mut known = value.shape.iter().rev().filter_map(|extent| match extent {
        Extent::Known(size) => Some(f64::from(*size)),
        _ => None,
    });
    let mut sizes = [(); N].map(|()| known.next().unwrap_or(1.0));
    sizes.reverse();
    sizes
}
