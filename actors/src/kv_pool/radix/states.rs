//! State layers. A prefix can be resumed only at a node with a state, and a request leaves at most two: where it
//! branched from the tree, and near its end.

use std::ops::Range;

use super::cache::Cache;
use super::hold::Hold;
use super::tree::{NodeId, ROOT};
use crate::protocol::content::Content;

/// A prefill can save its state at multiples of this from its chunk's start, or of the page if that is longer.
const KERNEL_CHUNK: u32 = 64;
/// A decode saves its state at multiples of this.
const TRACK_INTERVAL: u32 = 256;

#[derive(Clone, Copy)]
pub struct States {
    /// A request's extra slots for saved states. With none, only a sequence's current state can be cached.
    pub tracking: u32,
    pub grid: u32,
}

impl States {
    pub fn new(tracking: u32, page: u32) -> Self {
        Self { tracking, grid: KERNEL_CHUNK.max(page) }
    }

    /// The last node of a path that has a state. That state becomes the newest.
    pub fn resume_at(self, end: NodeId, cache: &mut Cache) -> NodeId {
        let best = cache.tree.path(end).find(|node| cache.extras.has(*node)).unwrap_or(ROOT);
        cache.extras.touch([best].into_iter());
        best
    }

    /// Whether a chunk from `start` could save the state at a hold's branch, with enough of its prefill left after it.
    pub fn reaches_branch(self, hold: &Hold, start: u32) -> bool {
        let on_grid = start < hold.branch && (hold.branch - start).is_multiple_of(self.grid);
        self.tracking > 0 && on_grid && hold.branch + self.grid <= hold.prefill_end
    }

    /// Records where a prefill's chunk saves a state: at the branch, unless this is the last chunk, or else as late as
    /// possible.
    pub fn track(self, hold: &mut Hold, chunk: Range<u32>) {
        let last = chunk.end - (chunk.end - chunk.start) % self.grid;
        if self.tracking > 0 && last > chunk.start {
            let has_branch = self.reaches_branch(hold, chunk.start) && hold.branch <= last;
            hold.tracked = if has_branch && chunk.end + self.grid <= hold.prefill_end { hold.branch } else { last };
        }
    }

    /// After a chunk that ends at `tokens`, only a state at the branch is cached.
    pub fn publish_chunk(self, hold: &mut Hold, content: &Content, tokens: u32, cache: &mut Cache) {
        let at = if self.tracking > 0 { hold.tracked } else { tokens };
        if at > 0 && at == hold.branch {
            hold.tracked = 0;
            cache.make_room_for_extras(1);
            if cache.extras.unused > 0 {
                cache.extras.unused -= 1;
                cache.extras.unused += u32::from(!self.insert(hold, content, at, cache));
            }
        }
    }

    /// Caches the last state within a finished sequence's first `tokens`. Its last step began with `step.start` tokens
    /// processed, and may have gone beyond them.
    pub fn publish_end(self, hold: &mut Hold, content: &Content, tokens: u32, step: Range<u32>, cache: &mut Cache) {
        let interval = TRACK_INTERVAL.max(self.grid);
        let saved = |processed: u32| Some(processed / interval * interval).filter(|at| *at > hold.prefill_end);
        let tracked = Some(hold.tracked).filter(|at| *at > 0);
        let at = match saved(step.end).or(tracked) {
            _ if self.tracking == 0 => Some(tokens).filter(|_| step.end <= tokens),
            // With overlap, the previous saved state is still there.
            Some(at) if at > tokens => saved(step.start).or(tracked).filter(|_| self.tracking > 1),
            None => cache.extras.has(hold.node).then(|| cache.tree[hold.node].pages.end * cache.page),
            at => at,
        };
        if let Some(at) = at {
            hold.state_slots -= u32::from(self.insert(hold, content, at, cache));
        }
    }

    /// Returns whether the tree took the state. It does not if it already has a state there.
    fn insert(self, hold: &mut Hold, content: &Content, tokens: u32, cache: &mut Cache) -> bool {
        let (_, end) = cache.insert(hold, content, tokens / cache.page);
        let Cache { tree, extras, .. } = &mut *cache;
        let is_new = end != ROOT && !extras.has(end);
        if is_new {
            extras.add(end, tree);
            // A path keeps only its last state, and those at forks or in use.
            for node in tree.path(end).skip(1).filter(|node| tree[*node].children == 1) {
                if !extras.is_locked(node) {
                    extras.evict(node, tree);
                }
            }
        }
        extras.touch([end].into_iter());
        cache.move_locks(hold, end, 1);
        is_new
    }
}
