//! How long a step takes: as the plan says, or by a linear formula of the user's own.

use serde::{Deserialize, Serialize};
use servesim_sim::plan::StepCost;
use servesim_sim::{BatchShape, Reach, Span, StepLine};

#[derive(Clone)]
pub enum Timing {
    /// One for each pipeline stage.
    Plan(Vec<StepCost>),
    Linear(LinearTiming),
}

/// Durations that add up to a step's time. Each is zero unless given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LinearTiming {
    /// Every step.
    pub step: Span,
    /// A step that contains any prefill.
    pub prefill_step: Span,
    /// A step that contains any decode.
    pub decode_step: Span,
    /// Each prefill token, and each draft that is verified.
    pub prefill_token: Span,
    /// Each decoding request.
    pub decode_request: Span,
    /// Each token of KV that the batch reads, its new tokens included.
    pub context_token: Span,
}

impl Timing {
    #[inline(always)]
    pub fn line(&self, (stage, stages): (usize, u32), shape: &BatchShape) -> StepLine {
        match self {
            Self::Plan(costs) => costs[stage].line(shape),
            Self::Linear(linear) if stages == 1 => linear.line(shape),
            Self::Linear(linear) => linear.share((stage, stages), shape),
        }
    }

    /// The windows and chunks that limit what some layers attend to, if the step time depends on them.
    pub fn reaches(&self) -> &[Reach] {
        match self {
            Self::Plan(costs) => costs[0].reaches(),
            Self::Linear(_) => &[],
        }
    }

    /// The delay between the router and the scheduler.
    #[inline]
    pub fn front_end(&self, prompt_tokens: u32) -> Span {
        match self {
            Self::Plan(costs) => costs[0].front_end(prompt_tokens),
            Self::Linear(_) => Span::ZERO,
        }
    }

    pub fn readback_bytes(&self, shape: &BatchShape) -> u64 {
        match self {
            Self::Plan(costs) => costs[costs.len() - 1].readback_bytes(shape),
            Self::Linear(_) => 0,
        }
    }
}

impl LinearTiming {
    #[inline]
    fn line(&self, shape: &BatchShape) -> StepLine {
        let base = self.step
            + self.prefill_step * u64::from(shape.prefill_sequences > 0)
            + self.decode_step * u64::from(shape.decode_sequences > 0)
            + self.prefill_token * u64::from(shape.prefill_tokens + shape.draft_tokens)
            + self.decode_request * u64::from(shape.decode_sequences)
            + self.context_token * shape.prefill_context;
        StepLine::whole(base, self.context_token)
    }

    /// One stage's part of a step. The parts add up to the whole, to the nanosecond.
    #[inline(never)]
    fn share(&self, (stage, stages): (usize, u32), shape: &BatchShape) -> StepLine {
        let whole = u128::from(self.line(shape).at(shape.decode_context).0);
        let until = |stage: usize| (whole * stage as u128 / u128::from(stages)) as u64;
        StepLine::whole(Span(until(stage + 1) - until(stage)), Span::ZERO)
    }
}
