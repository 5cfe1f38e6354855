//! Step time: the graph and its kernels, folded into a few coefficients before the run.
//!
//! A kernel is timed by its fitted form in `forms`, or else by its provider's roofline in `terms`.
//! Left out: wave quantization, and overlap of communication with compute.

mod curve;
mod forms;
mod routing;
mod terms;

use forms::{Call, MICROSECOND};
use routing::Routing;
use terms::{Context, Passes, Terms};

use super::Plan;
use super::binding::Kernel;
use super::device::HostLink;
use super::fitted::Fitted;
use super::forward::QK_NORM_ALL_REDUCE;
use super::graph::{Node, Operation, Part, Value};
use super::readback::Volume;
use crate::{BatchShape, Reach, ReachSums, Span, StepLine};

/// A step with a prefill and more tokens than this is launched without CUDA graphs.
const GRAPHED_PREFILL_TOKENS: u32 = 512;

/// The time of any step of one deployment, on one rank and one stage.
#[derive(Clone, Debug)]
pub struct StepCost {
    /// With the drafter's attention, which grows with the same sums as the target's.
    terms: Terms,
    routing: Routing,
    /// `num_speculative_tokens`.
    drafts: u32,
    /// One of the drafter's steps.
    drafter: Option<Box<Terms>>,
    spanning: Option<Box<Spanning>>,
    host: Host,
    /// Without logprobs, and with them.
    readback: [Volume; 2],
    copy_seconds: f64,
    host_byte_seconds: f64,
    request_seconds: f64,
    prompt_token_seconds: f64,
}

/// The seconds for which the GPU may wait for the host.
#[derive(Clone, Copy, Debug, Default)]
struct Host {
    /// Scheduling that overlaps nothing.
    step: f64,
    sequence: f64,
    /// The time to launch a step with a prefill, which overlaps the step itself. `eager` is the extra time without CUDA
    /// graphs.
    launch: f64,
    eager: f64,
}

/// The layers that work on the tokens of all data-parallel ranks.
#[derive(Clone, Debug, Default)]
struct Spanning {
    ranks: u32,
    /// The largest batch that has a CUDA graph.
    captured: u32,
    /// Whether the largest batch is itself padded to its graph's size.
    pads: bool,
    target: Terms,
    drafter: Terms,
}

/// A batch of `tokens` rows, for layers whose time does not depend on which sequences the tokens belong to.
#[inline]
fn rows(tokens: u32) -> BatchShape {
    BatchShape { decode_sequences: tokens, ..BatchShape::default() }
}

impl Plan {
    /// One for each stage of the pipeline, with its send to the next. The last drafts, samples and reads back.
    /// Unless scheduling `overlaps` the GPU's work, the first also waits for the host.
    pub fn stage_costs(&self, overlaps: bool) -> Vec<StepCost> {
        let mut costs: Vec<StepCost> = self.0.graph.stages().map(|stage| self.fold(&stage)).collect();
        if let Some(Fitted { overheads, .. }) = self.0.fitted.as_ref().filter(|_| !overlaps) {
            let scale = self.0.calibration.unwrap_or_default();
            costs[0].host.step = overheads.serial_step_us * MICROSECOND * scale.fixed_overhead;
            costs[0].host.sequence = overheads.serial_sequence_us * MICROSECOND * scale.sequence_overhead;
        }
        costs
    }

    /// The cost of a batch through all stages, with scheduling overlapped.
    pub fn cost(&self) -> StepCost {
        self.fold(&self.0.graph.all_stages())
    }

    fn fold(&self, part: &Part) -> StepCost {
        let (plan, scale, layout) = (&self.0, self.0.calibration.unwrap_or_default(), self.parallelism());
        let HostLink { latency, bandwidth } = plan.engine.host_link();
        let (reads_back, captured) = (f64::from(u8::from(part.samples())), self.most_captured_tokens());
        let overheads = plan.fitted.as_ref().map(|fitted| &fitted.overheads);
        let front_end = match overheads {
            Some(own) => [own.request_us, own.prompt_token_us].map(|time| time * MICROSECOND),
            None => [plan.engine.request_delay, plan.engine.prompt_token_delay].map(|time| Span(time).seconds()),
        };
        let mut cost = StepCost {
            terms: Terms::padding_up_to(captured),
            routing: Routing::default(),
            drafts: self.draft_tokens(),
            drafter: None,
            spanning: None,
            host: Host::default(),
            readback: Volume::of(&plan.graph),
            copy_seconds: reads_back * latency.seconds(),
            host_byte_seconds: reads_back / bandwidth.0,
            request_seconds: front_end[0] * scale.front_end,
            prompt_token_seconds: front_end[1] * scale.front_end,
        };
        cost.terms.fixed = self.overhead(part.stages, part.layers());
        cost.host.launch =
            overheads.map_or(0.0, |own| own.launch_layer_us * MICROSECOND * part.layers() * scale.launching);
        for reach in plan.graph.nodes.iter().filter_map(|node| node.reach) {
            cost.terms.context(Some(reach));
        }
        let pads = plan.fitted.is_some();
        let spanning = || Spanning { ranks: layout.data, captured, pads, ..Spanning::default() };
        for (node, inputs, kernel) in self.bound(part) {
            if let Operation::Experts { experts, active } = node.operation {
                cost.routing = Routing::new(experts, active, self.whole_expert_gpus());
            }
            if let Some(own) = overheads.filter(|_| !node.is_of_the_drafter()) {
                cost.host.eager += forms::layer_overheads(node, &inputs, own).1 * scale.launching;
            }
            let terms = match (self.spans_ranks(node), node.is_of_the_drafter() && !node.operation.attends()) {
                (false, false) => &mut cost.terms,
                (false, true) => &mut **cost.drafter.get_or_insert_with(|| self.draft_step().into()),
                (true, false) => &mut cost.spanning.get_or_insert_with(|| spanning().into()).target,
                (true, true) => &mut cost.spanning.get_or_insert_with(|| spanning().into()).drafter,
            };
            self.add_node(terms, node, &inputs, kernel);
        }
        cost
    }

    fn bound<'a>(&'a self, part: &Part<'a>) -> impl Iterator<Item = (&'a Node, Vec<&'a Value>, &'a Kernel)> + use<'a> {
        let kernels = &self.0.kernels[part.nodes.clone()];
        part.resolved().zip(kernels).map(|((node, inputs), kernel)| (node, inputs, kernel))
    }

    fn add_node(&self, terms: &mut Terms, node: &Node, inputs: &[&Value], kernel: &Kernel) {
        let (passes, scale) = (self.passes(node), &self.0.calibration.unwrap_or_default());
        match &self.0.fitted {
            Some(fitted) => {
                Call { node, inputs, passes, fitted, scale, expert_gpus: self.whole_expert_gpus() }
                    .add_to(terms, kernel);
            }
            // Under rooflines, the engine's overhead per layer already covers it.
            None if node.label() == QK_NORM_ALL_REDUCE => {}
            None => terms.add_node(node, inputs, kernel.speed, passes, scale),
        }
    }

    fn whole_expert_gpus(&self) -> u32 {
        if self.parallelism().expert { self.parallelism().expert_gpus() } else { 1 }
    }

    /// Fitted forms count the layers' small kernels themselves.
    fn overhead(&self, steps: u32, layers: f64) -> f64 {
        let (engine, steps) = (&self.0.engine, f64::from(steps));
        let seconds = match &self.0.fitted {
            Some(fitted) => fitted.overheads.step_us * MICROSECOND * steps,
            None => Span(engine.step_overhead).seconds() * steps + Span(engine.layer_overhead).seconds() * layers,
        };
        seconds * self.0.calibration.unwrap_or_default().fixed_overhead
    }

    /// Each draft is a step of its own, with the engine's work around it.
    fn draft_step(&self) -> Terms {
        let (mut terms, scale) =
            (Terms::padding_up_to(self.most_captured_tokens()), self.0.calibration.unwrap_or_default());
        (terms.fixed, terms.sequence) = match &self.0.fitted {
            Some(Fitted { overheads, .. }) => (
                overheads.draft_step_us * MICROSECOND * scale.fixed_overhead,
                overheads.draft_sequence_us * MICROSECOND * scale.sequence_overhead,
            ),
            None => (self.overhead(1, 1.0), 0.0),
        };
        terms
    }

    fn spans_ranks(&self, node: &Node) -> bool {
        self.parallelism().data > 1 && matches!(node.operation, Operation::Experts { .. } | Operation::Exchange(_))
    }

    fn passes(&self, node: &Node) -> Passes {
        let drafts = f64::from(self.draft_tokens());
        Passes { queries: 1.0 + drafts, later: if node.is_of_the_drafter() { drafts - 1.0 } else { 0.0 } }
    }

    /// One step's seconds through all the stages, split by operation, where every rank has this batch.
    pub(super) fn by_operation(&self, shape: &BatchShape, sums: impl Fn(Reach) -> ReachSums) -> Vec<(&str, f64)> {
        let (all, total) = (self.0.graph.all_stages(), shape.tokens() * self.parallelism().data);
        let whole = self.fold(&all);
        let gathered = rows(whole.spanning.as_ref().map_or(total, |spanning| spanning.gathered(total, shape.tokens())));
        let context = |part: &Terms| {
            let limited = part.limited.rates.iter().zip(part.limited.reaches.iter().map(|reach| sums(*reach)));
            let limited = limited.map(|(rates, sums)| rates.decode_seconds(&sums) + rates.prefill_seconds(&sums));
            part.whole.decode_context * shape.decode_context as f64 + limited.sum::<f64>()
        };
        let mut parts = vec![("engine_overhead", self.overhead(all.stages, all.layers()))];
        let mut drafting = whole.drafter_seconds(shape);
        for (node, inputs, kernel) in self.bound(&all) {
            let mut part = Terms::padding_up_to(if self.spans_ranks(node) { 0 } else { self.most_captured_tokens() });
            self.add_node(&mut part, node, &inputs, kernel);
            let (group, shape) = match &whole.spanning {
                Some(spanning) if self.spans_ranks(node) => (&spanning.target, &gathered),
                _ => (&whole.terms, shape),
            };
            let load = whole.routing.load(shape.tokens());
            let bounds = part.bounds(shape, load).into_iter().zip(group.bounds(shape, load));
            let products: f64 = bounds.map(|(own, all)| if all.0 >= all.1 { own.0 } else { own.1 }).sum();
            let seconds = part.additive(shape) + products + context(&part);
            if !node.is_of_the_drafter() {
                parts.push((node.label(), seconds));
            } else if node.operation.attends() {
                drafting += seconds;
            }
        }
        if let Some(spanning) = &whole.spanning {
            drafting += whole.spanning_drafter_seconds(spanning, total, gathered.tokens());
        }
        parts.extend(whole.drafter.is_some().then_some(("drafter", drafting)));
        let wait = whole.launch_wait(shape, whole.device_seconds(shape));
        parts.extend((whole.host.launch > 0.0).then_some(("waiting_for_launches", wait)));
        parts.push(("readback", whole.readback_seconds(shape)));
        parts
    }
}

impl Spanning {
    /// Ranks that can all use a CUDA graph pad their batches to the largest.
    #[inline]
    fn gathered(&self, total_tokens: u32, most_tokens: u32) -> u32 {
        match (most_tokens <= self.captured, self.pads) {
            (true, true) => curve::padded(most_tokens, self.captured) * self.ranks,
            (true, false) => most_tokens * self.ranks,
            (false, _) => total_tokens,
        }
    }
}

impl StepCost {
    /// The step's time, including drafting and readback, as a function of the context that its decodes read. Add
    /// `reach_time` and `shared_time` for the total. With a prefill, the line is valid only at the shape's own context.
    #[inline]
    pub fn line(&self, shape: &BatchShape) -> StepLine {
        let mut base = self.device_seconds(shape);
        if shape.prefill_sequences > 0 {
            base += self.launch_wait(shape, base);
        }
        base += self.host.step + self.host.sequence * f64::from(shape.sequences());
        StepLine::new(Span::from_seconds(base), self.terms.whole.decode_context)
    }

    /// The distinct limits on what the layers' queries see, alike for all stages. Empty if all see the whole context.
    #[inline]
    pub fn reaches(&self) -> &[Reach] {
        &self.terms.limited.reaches
    }

    /// The time to add to `line` for the layers that have a `Reach`. `sums` has an entry for each of `reaches`.
    #[inline]
    pub fn reach_time(&self, sums: impl ExactSizeIterator<Item = ReachSums>) -> Span {
        assert_eq!(sums.len(), self.terms.limited.rates.len(), "every reach has its sums");
        let seconds = |(rates, sums): (&Context, ReachSums)| rates.decode_seconds(&sums) + rates.prefill_seconds(&sums);
        Span::from_seconds(self.terms.limited.rates.iter().zip(sums).map(seconds).fold(0.0, |sum, part| sum + part))
    }

    /// The time to add to the slowest rank's for the experts that span data-parallel ranks, and for their exchange.
    /// It takes the sum and the largest of the ranks' tokens, and is zero in any other layout.
    #[inline]
    pub fn shared_time(&self, total_tokens: u32, most_tokens: u32) -> Span {
        let Some(spanning) = &self.spanning else { return Span::ZERO };
        let padded = spanning.gathered(total_tokens, most_tokens);
        let target = spanning.target.seconds(&rows(padded), &self.routing, total_tokens);
        Span::from_seconds(target + self.spanning_drafter_seconds(spanning, total_tokens, padded))
    }

    /// The bytes that the last stage reads back, whichever stage this is.
    #[inline]
    pub fn readback_bytes(&self, shape: &BatchShape) -> u64 {
        self.volume(shape).bytes(shape.sampled(), shape.logprobs)
    }

    /// The delay between a request's arrival and the scheduler seeing it: HTTP, templating and tokenizing.
    #[inline]
    pub fn front_end(&self, prompt_tokens: u32) -> Span {
        Span::from_seconds(self.request_seconds + self.prompt_token_seconds * f64::from(prompt_tokens))
    }

    /// The GPU's time, without the part that grows with the decodes' context.
    #[inline]
    fn device_seconds(&self, shape: &BatchShape) -> f64 {
        self.terms.seconds(shape, &self.routing, shape.tokens())
            + self.readback_seconds(shape)
            + self.drafter_seconds(shape)
    }

    /// How much longer the host takes to launch the step than the GPU to run it. The other ranks are taken to have this
    /// one's decodes.
    #[inline]
    fn launch_wait(&self, shape: &BatchShape, device_seconds: f64) -> f64 {
        let tokens = shape.tokens();
        let launching = self.host.launch + if tokens > GRAPHED_PREFILL_TOKENS { self.host.eager } else { 0.0 };
        if shape.prefill_sequences == 0 || launching <= device_seconds {
            return 0.0;
        }
        let others =
            self.spanning.as_ref().map_or(0, |own| (own.ranks - 1).saturating_mul(tokens - shape.prefill_tokens));
        let shared = self.shared_time(tokens.saturating_add(others), tokens).seconds();
        (launching - device_seconds - shared - self.terms.whole.decode_context * shape.decode_context as f64).max(0.0)
    }

    /// The first draft reads all the batch's tokens. Each later one reads one token of each sequence.
    #[inline]
    fn drafter_seconds(&self, shape: &BatchShape) -> f64 {
        let Some(drafter) = &self.drafter else { return 0.0 };
        let later = rows(shape.sequences());
        let first = BatchShape { prefill_tokens: shape.tokens().saturating_sub(shape.sequences()), ..later };
        let pass = |shape: &BatchShape| drafter.seconds(shape, &self.routing, shape.tokens());
        pass(&first) + f64::from(self.drafts - 1) * pass(&later)
    }

    /// The later drafts' sequences are counted as if all the tokens were decodes.
    #[inline]
    fn spanning_drafter_seconds(&self, spanning: &Spanning, tokens: u32, padded: u32) -> f64 {
        if self.drafter.is_none() {
            return 0.0;
        }
        let pass = |padded, routed| spanning.drafter.seconds(&rows(padded), &self.routing, routed);
        let sequences = |tokens: u32| tokens.div_ceil(1 + self.drafts);
        pass(padded, tokens) + f64::from(self.drafts - 1) * pass(sequences(padded), sequences(tokens))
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
}
