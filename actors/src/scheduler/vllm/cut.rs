//! Cuts a prefill's chunks on a model with state layers. A state is cached only where a chunk ends, or at a checkpoint,
//! so chunks end on the boundaries of blocks.

use servesim_sim::plan::KvKind;

use crate::engine::Engine;
use crate::protocol::Job;
use crate::speculation::HitRule;

pub struct Cutter {
    block_size: u32,
    has_checkpoints: bool,
    hit_rule: HitRule,
    /// Whether the settings allow a chunk of a whole block at all.
    can_span_a_block: bool,
}

impl Cutter {
    /// None where chunks may end anywhere.
    pub fn of(engine: &Engine) -> Option<Self> {
        let state = engine.kv.groups.iter().find(|group| matches!(group.kind, KvKind::State { .. }))?;
        let longest = engine.max_num_batched_tokens.min(engine.long_prefill_token_threshold.unwrap_or(u32::MAX));
        engine.kv.enable_prefix_caching.then_some(Self {
            block_size: state.block_size,
            has_checkpoints: state.kind == KvKind::State { checkpoints: true },
            hit_rule: engine.hit_rule(),
            can_span_a_block: state.block_size <= longest,
        })
    }

    /// The length to which a chunk of `tokens` from `start` is cut. May be zero.
    pub fn cut(&self, job: &Job, junction: u32, start: u32, tokens: u32) -> u32 {
        let (goal, mut end, round_down) = (job.prefill_end(), start + tokens, |at: u32| at - at % self.block_size);
        if start >= goal {
            return tokens;
        }
        let (is_aligned, boundary) = (round_down(start) == start, |at| self.hit_rule.boundary(at, self.block_size));
        let will_save = self.has_checkpoints && end >= goal && is_aligned && start < boundary(goal);
        if end < goal && (self.can_span_a_block || round_down(end) > start) {
            end = round_down(end);
        }
        let next_boundary = if is_aligned { 0 } else { round_down(start) + self.block_size };
        let last_boundary = if will_save { 0 } else { boundary(job.num_tokens) };
        let stops = [next_boundary, junction, last_boundary].into_iter().filter(|stop| *stop > start);
        stops.fold(end, u32::min).saturating_sub(start)
    }
}
