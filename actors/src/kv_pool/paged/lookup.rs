//! Prefix lookup: the longest cached prefix from which every group can continue.

use std::ops::Range;

use servesim_sim::plan::KvKind;
use smallvec::SmallVec;

use super::group::{Group, Kept};
use crate::engine::Engine;
use crate::protocol::Job;
use crate::protocol::content::Content;
use crate::speculation::HitRule;

/// Which blocks are cached: in a memory, or according to the KV events that a router has received.
pub trait PrefixIndex {
    /// The first of `blocks` that is not cached, or their end.
    fn first_miss(&self, key: u64, blocks: Range<u32>) -> u32;

    /// The end of the last of `blocks` that is cached.
    fn last_hit(&self, key: u64, blocks: Range<u32>) -> Option<u32>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hit {
    pub tokens: u32,
    /// How far the full-attention groups matched, if the other groups matched less. Otherwise zero.
    pub junction: u32,
}

/// All groups of one engine.
#[derive(Clone, Debug)]
pub struct Groups {
    all: SmallVec<[Group; 1]>,
    /// Hits end on multiples of this. None without prefix caching.
    alignment: Option<u32>,
    /// Whether any group is not of full attention.
    is_sparse: bool,
    retention_interval: u32,
    hit_rule: HitRule,
    drafts: u32,
}

impl Groups {
    pub fn new(engine: &Engine) -> Self {
        let layout = &engine.kv;
        Self {
            all: (0..).zip(&layout.groups).map(|(number, group)| Group::new(number, group, engine)).collect(),
            alignment: layout.enable_prefix_caching.then(|| layout.hit_alignment()),
            is_sparse: layout.groups.iter().any(|group| group.kind != KvKind::Full),
            retention_interval: engine.retention_interval,
            hit_rule: engine.hit_rule(),
            drafts: engine.drafts(),
        }
    }

    /// Whether there is a prefix cache.
    #[inline]
    pub(in crate::kv_pool) fn cache(&self) -> bool {
        self.alignment.is_some()
    }

    #[inline]
    pub(in crate::kv_pool) fn hit_rule(&self) -> HitRule {
        self.hit_rule
    }

    pub(in crate::kv_pool) fn drafts(&self) -> u32 {
        self.drafts
    }

    /// Where a job that is admitted with this hit leaves its windows and states. None if it has neither.
    #[inline]
    pub(in crate::kv_pool) fn kept(&self, job: &Job, hit: Hit) -> Option<Kept> {
        self.is_sparse.then(|| {
            let (prompt, drops) = (job.view.prompt_tokens, self.hit_rule == HitRule::DropLastBlock);
            // A prompt that diverges from this one at some token can hit up to that token, unless there is a drafter.
            let shared = job.content.last_whole_trace_block + u32::from(self.hit_rule == HitRule::Usual);
            Kept {
                prompt_end: self.boundary(prompt),
                resent_prompt_end: if drops { self.boundary(prompt - 1) } else { 0 },
                junction: hit.junction,
                trace_block_end: self.boundary(shared.min(prompt)),
                interval: self.retention_interval,
            }
        })
    }

    /// The position within a chunk at which a kernel could save the state.
    #[inline]
    pub(in crate::kv_pool) fn checkpoint(&self, chunk: &Range<u32>) -> Option<u32> {
        // A decode is never longer than a block, and so has no checkpoint.
        let alignment = self.alignment.filter(|alignment| chunk.len() as u32 > *alignment)?;
        Some(self.boundary(chunk.end))
            .filter(|boundary| chunk.start < *boundary && chunk.start.is_multiple_of(alignment))
    }

    fn boundary(&self, tokens: u32) -> u32 {
        self.alignment.map_or(0, |alignment| self.hit_rule.boundary(tokens, alignment))
    }

    #[inline]
    pub(in crate::kv_pool) fn iter(&self) -> std::slice::Iter<'_, Group> {
        self.all.iter()
    }

    #[inline]
    pub fn first_full(&self) -> Option<&Group> {
        self.iter().find(|group| group.kind == KvKind::Full)
    }

    /// As many of `tokens` as a hit could cover.
    #[inline]
    pub(in crate::kv_pool) fn cacheable(&self, tokens: u32) -> u32 {
        self.alignment.map_or(0, |alignment| tokens - tokens % alignment)
    }

    /// The hit of a sequence of `tokens` tokens. The last token is always computed, for its logits, and so is never
    /// hit.
    #[inline]
    pub fn look_up(&self, index: &impl PrefixIndex, content: &Content, tokens: u32) -> Hit {
        let Some(alignment) = self.alignment else { return Hit::default() };
        let shorten = |tokens, group| self.longest_in(group, index, content, tokens);
        let of_kind = |is_full| self.iter().filter(move |group| (group.kind == KvKind::Full) == is_full);
        let drops = self.hit_rule == HitRule::DropLastBlock;
        // With several groups, the dropped block may contain the last token.
        let most = self.cacheable(tokens - u32::from(!drops || self.all.len() == 1));
        let matched = of_kind(true).fold(most, shorten).saturating_sub(if drops { alignment } else { 0 });
        if !self.is_sparse {
            return Hit { tokens: matched, junction: 0 };
        }
        let mut hit = matched;
        // A window or a state can be cached at one position and not at an earlier one, so repeat until all groups
        // agree.
        while let shorter = of_kind(false).fold(hit, shorten)
            && shorter < hit
        {
            hit = shorter;
        }
        Hit { tokens: hit, junction: if hit < matched && of_kind(true).next().is_some() { matched } else { 0 } }
    }

    /// The cached tokens in a prompt's leading blocks, in the first full-attention group only. That is all that a
    /// router can tell from KV events.
    #[inline]
    pub fn leading_tokens(&self, index: &impl PrefixIndex, content: &Content, tokens: u32) -> u32 {
        let group = self.first_full().unwrap_or(&self.all[0]);
        self.longest_in(group, index, content, self.cacheable(tokens))
    }

    #[inline]
    fn longest_in(&self, group: &Group, index: &impl PrefixIndex, content: &Content, mut tokens: u32) -> u32 {
        let resumes_anywhere = matches!(group.kind, KvKind::Full | KvKind::Chunked { .. });
        while tokens > 0 {
            if !resumes_anywhere {
                tokens = self.cacheable(last_hit(group, index, content, tokens / group.block_size) * group.block_size);
            }
            let mut needed = group.extents(content, group.first_needed(tokens)..tokens / group.block_size);
            let miss =
                |(key, slots): (_, Range<u32>)| Some(index.first_miss(key, slots.clone())).filter(|at| *at < slots.end);
            let Some(miss) = needed.find_map(miss) else { break };
            tokens = self.cacheable(miss * group.block_size);
            if resumes_anywhere {
                break;
            }
        }
        tokens
    }
}

/// The end of the last cached slot below `end`, or zero.
fn last_hit(group: &Group, index: &impl PrefixIndex, content: &Content, mut end: u32) -> u32 {
    while end > 0 {
        let (key, slots) = group.extent_before(content, end);
        end = slots.start;
        if let Some(hit) = index.last_hit(key, slots) {
            return hit;
        }
    }
    0
}
