//! SGLang's KV pool, as its scheduling rules use it.

use std::ops::Range;

use super::cache::Cache;
use super::extras::Extras;
use super::hold::Hold;
use super::states::States;
use super::tree::{NodeId, ROOT, Tree};
use super::windows::Windows;
use crate::engine::Engine;
use crate::protocol::content::Content;
use crate::protocol::{CacheChange, Job, RadixCounts};
use crate::sglang::SecondPool;
use crate::speculation::HitRule;

#[derive(Clone, Copy)]
enum Layers {
    Full,
    Windows(Windows),
    States(States),
}

/// Where a sequence could resume. Valid until the pool next evicts.
#[derive(Clone, Copy)]
pub struct Found {
    node: NodeId,
    pub tokens: u32,
    /// See [`Hold::branch`].
    branch: u32,
}

/// How far a finished sequence has come.
pub struct Ending {
    /// The tokens that have KV and belong to its text.
    pub tokens: u32,
    /// Its processed tokens before and after its last delivery, including drafts accepted beyond its end.
    pub step: Range<u32>,
}

pub struct RadixPool {
    capacity: u32,
    cache: Cache,
    layers: Layers,
    shares_prefixes: bool,
    /// 1 if a page's identity includes the token after it, and otherwise 0.
    lookahead: u32,
    /// With overlap, a prefill's windows are kept for this many more tokens.
    retirement_lag: Option<u32>,
}

impl RadixPool {
    pub fn new(engine: &Engine, second_pool: Option<SecondPool>, keep_journal: bool) -> Self {
        let (capacity, page, shares_prefixes) =
            (engine.blocks - 1, engine.kv.block_size, engine.kv.enable_prefix_caching);
        let (layers, extras) = match second_pool {
            None => (Layers::Full, Extras::new(0, false)),
            Some(SecondPool::Windows { pages, tokens }) => {
                let kept = if shares_prefixes { tokens.next_multiple_of(page) } else { tokens };
                (Layers::Windows(Windows { tokens, pages: tokens.div_ceil(page), kept }), Extras::new(pages, true))
            }
            Some(SecondPool::States { slots, tracking }) => {
                (Layers::States(States::new(tracking, page)), Extras::new(slots, false))
            }
        };
        Self {
            capacity,
            cache: Cache { page, unused: capacity, tree: Tree::new(keep_journal), extras },
            layers,
            shares_prefixes,
            lookahead: u32::from(engine.hit_rule() == HitRule::NextToken),
            retirement_lag: engine.async_scheduling.then_some(engine.max_num_batched_tokens),
        }
    }

    /// The free pages, cached or not.
    #[inline]
    pub fn free(&self) -> u32 {
        self.cache.unused + self.cache.tree.evictable
    }

    #[inline]
    pub fn used(&self) -> u32 {
        self.capacity - self.free()
    }

    #[inline]
    pub fn free_windows(&self) -> Option<u32> {
        self.cache.extras.are_windows.then(|| self.cache.extras.free())
    }

    /// The pages that a decode can allocate, which must be free in both pools.
    #[inline]
    pub fn free_in_both(&self) -> u32 {
        self.free().min(self.free_windows().unwrap_or(u32::MAX))
    }

    pub fn counts(&self) -> RadixCounts {
        RadixCounts {
            evictable_blocks: self.cache.tree.evictable,
            free_window_blocks: self.free_windows(),
            free_states: matches!(self.layers, Layers::States(_)).then(|| self.cache.extras.free()),
        }
    }

    pub fn take_journal(&mut self) -> Vec<CacheChange> {
        self.cache.tree.journal.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The tokens of a sequence that the tree has, as a router would count them. Changes nothing.
    pub fn peek(&self, content: &Content, tokens: u32) -> u32 {
        self.cache.tree.find(ROOT, content, (tokens - 1) / self.cache.page).1 * self.cache.page
    }

    /// Looks up a job's first `tokens`, which may split a node. The path that the job could resume from becomes the
    /// newest.
    #[inline]
    pub fn walk(&mut self, job: &Job, tokens: u32) -> Found {
        let (pages, cache) = (self.pages_in(tokens), &mut self.cache);
        let end = cache.follow(ROOT, &job.content, pages);
        let (node, grid) = match self.layers {
            Layers::Full => (end, 1),
            Layers::Windows(windows) => (windows.resume_at(end, cache), 1),
            Layers::States(states) => (states.resume_at(end, cache), states.grid),
        };
        cache.tree.touch(node);
        let [tokens, matched] = [node, end].map(|node| cache.tree[node].pages.end * cache.page);
        Found { node, tokens, branch: Some(matched - matched % grid).filter(|branch| *branch > tokens).unwrap_or(0) }
    }

    /// Locks a hit for a job that is being considered.
    #[inline]
    pub fn claim(&mut self, hold: &mut Hold, job: &Job, found: Found) {
        (hold.allocated, hold.branch, hold.prefill_end) = (found.tokens, found.branch, job.num_tokens);
        hold.expiry = u32::MAX;
        if let Layers::Windows(windows) = self.layers {
            windows.set_retired(hold, 0);
        }
        self.cache.move_locks(hold, found.node, self.extra_pages());
    }

    /// Whether another request's states would fit, or the model has none.
    #[inline]
    pub fn has_states_for_a_request(&self) -> bool {
        if let Layers::States(states) = self.layers { self.cache.extras.free() > states.tracking } else { true }
    }

    /// Whether the model has states, and no state slot is free.
    #[inline]
    pub fn is_out_of_states(&self) -> bool {
        matches!(self.layers, Layers::States(_)) && self.cache.extras.free() == 0
    }

    /// Allocates an admitted request's states. It continues from `computed` tokens, and needs no window far before
    /// them.
    #[inline]
    pub fn admit(&mut self, hold: &mut Hold, computed: u32) {
        match self.layers {
            Layers::States(states) => {
                hold.state_slots = 1 + states.tracking;
                self.cache.make_room_for_extras(hold.state_slots);
                self.cache.extras.unused -= hold.state_slots;
            }
            Layers::Windows(windows) if computed > hold.allocated => {
                windows.set_retired(hold, computed.saturating_sub(windows.pages * self.cache.page));
            }
            _ => {}
        }
    }

    /// The length to which a chunk from `start` is cut in order to save a state at the branch. None unless a chunk of
    /// `most` tokens would end too near the prefill's end for that.
    #[inline]
    pub fn cut_at_branch(&self, hold: &Hold, start: u32, most: i64) -> Option<u32> {
        let Layers::States(states) = self.layers else { return None };
        let is_last = i64::from(hold.prefill_end - start).saturating_sub(most) < states.grid.into();
        (is_last && states.reaches_branch(hold, start)).then(|| hold.branch - start)
    }

    /// Must be called before a prefill's chunk allocates its pages.
    #[inline]
    pub fn begin_chunk(&mut self, hold: &mut Hold, chunk: Range<u32>) {
        match self.layers {
            Layers::States(states) => states.track(hold, chunk),
            // With a prefix cache, windows are retired when a chunk is published instead.
            Layers::Windows(windows)
                if !self.shares_prefixes && (self.retirement_lag.is_none() || hold.chunks >= 2) =>
            {
                windows.retire(hold, chunk.start.saturating_sub(self.retirement_lag.unwrap_or(0)), &mut self.cache);
            }
            _ => {}
        }
        hold.chunks += 1;
    }

    /// Must be called before a decode allocates its pages. The first decode retires nothing.
    #[inline]
    pub fn begin_decode(&mut self, hold: &mut Hold, processed: u32) {
        if std::mem::replace(&mut hold.has_decoded, true)
            && processed >= hold.expiry
            && let Layers::Windows(windows) = self.layers
        {
            windows.retire(hold, processed, &mut self.cache);
        }
    }

    /// Evicts until `pages` pages are unused, also in the window pool, or nothing more can be evicted.
    #[inline]
    pub fn make_room(&mut self, pages: u32) {
        self.cache.make_room(pages);
        if self.cache.extras.are_windows {
            self.cache.make_room_for_extras(pages);
        }
    }

    /// The new pages that a hold needs for `tokens`.
    #[inline]
    pub fn shortfall(&self, hold: &Hold, tokens: u32) -> u32 {
        tokens.div_ceil(self.cache.page).saturating_sub(hold.allocated.div_ceil(self.cache.page))
    }

    /// Allocates the pages that a hold needs for `tokens`. Call `make_room` first.
    #[inline]
    pub fn extend(&mut self, hold: &mut Hold, tokens: u32) {
        let pages = self.shortfall(hold, tokens);
        self.take(pages, pages - self.shortfall(hold, hold.retired));
        hold.allocated = hold.allocated.max(tokens);
    }

    /// Takes pages for the cohort, whose members' holds are brought up to date later.
    #[inline]
    pub fn draw(&mut self, pages: u32) {
        self.take(pages, pages);
    }

    /// Caches a job's first `tokens`, where a chunk of its prefill has ended.
    #[inline]
    pub fn publish_chunk(&mut self, hold: &mut Hold, job: &Job, tokens: u32) {
        match self.layers {
            _ if !self.shares_prefixes => {}
            Layers::Full => self.publish(hold, job, tokens),
            Layers::States(states) => states.publish_chunk(hold, &job.content, tokens, &mut self.cache),
            Layers::Windows(windows) => self.publish_with_windows(windows, hold, job, tokens, false),
        }
    }

    #[inline]
    pub fn publish_end(&mut self, hold: &mut Hold, job: &Job, Ending { tokens, step }: Ending) {
        match self.layers {
            _ if !self.shares_prefixes => {}
            Layers::Full => self.publish(hold, job, tokens),
            Layers::States(states) => states.publish_end(hold, &job.content, tokens, step, &mut self.cache),
            Layers::Windows(windows) => self.publish_with_windows(windows, hold, job, tokens, true),
        }
    }

    /// Frees a hold's own pages and unlocks its path.
    #[inline]
    pub fn release(&mut self, hold: &mut Hold) {
        let (pages, cache) = (hold.allocated.div_ceil(self.cache.page), &mut self.cache);
        cache.unused += pages - cache.tree[hold.node].pages.end;
        match self.layers {
            Layers::Full => {}
            Layers::States(_) => cache.extras.unused += hold.state_slots,
            Layers::Windows(windows) => cache.extras.unused += pages.saturating_sub(windows.first_owned(hold, cache)),
        }
        if !matches!(self.layers, Layers::Full) {
            cache.extras.lock(hold.node, hold.extras_from, -1, &cache.tree);
        }
        cache.tree.unlock(hold.node);
        *hold = Hold::default();
    }

    /// Calls `show` with the tokens that each sequence would free, if they ended in this order and all others stayed.
    /// Each hold comes with its sequence's `num_tokens`.
    pub fn forecast_releases<'a>(
        &mut self,
        ending: impl Iterator<Item = (&'a Hold, u32)> + Clone,
        mut show: impl FnMut(u32),
    ) {
        let Cache { tree, page, .. } = &mut self.cache;
        for (hold, known) in ending.clone() {
            let before = tree.evictable;
            tree.unlock(hold.node);
            show(known - tree[hold.node].pages.end * *page + (tree.evictable - before) * *page);
        }
        ending.for_each(|(hold, _)| tree.lock(hold.node, ROOT));
    }

    /// Evicts every unlocked page.
    pub fn flush(&mut self) {
        self.cache.make_room(u32::MAX);
    }

    /// How many whole pages of `tokens` tokens have an identity in the tree.
    #[inline]
    fn pages_in(&self, tokens: u32) -> u32 {
        tokens.saturating_sub(self.lookahead) / self.cache.page
    }

    /// How far back from its path's end a hold locks extras.
    #[inline]
    fn extra_pages(&self) -> u32 {
        match self.layers {
            Layers::Full => 0,
            Layers::Windows(windows) => windows.pages,
            Layers::States(_) => 1,
        }
    }

    #[inline]
    fn take(&mut self, pages: u32, windows: u32) {
        let Cache { unused, extras, .. } = &mut self.cache;
        *unused = unused.checked_sub(pages).expect("room was made");
        if extras.are_windows {
            extras.unused = extras.unused.checked_sub(windows).expect("room was made");
        }
    }

    #[inline]
    fn publish(&mut self, hold: &mut Hold, job: &Job, tokens: u32) {
        let (pages, prompt) = (self.pages_in(tokens), self.pages_in(job.view.prompt_tokens));
        let (_, end) = self.cache.insert(hold, &job.content, pages);
        // The answer gets a node of its own, and so is evicted before its prompt.
        let tree = &self.cache.tree;
        let last_of_prompt = tree.path(end).find(|node| tree[*node].pages.start < prompt);
        if let Some(node) = last_of_prompt.filter(|node| prompt < tree[*node].pages.end) {
            self.cache.split(node, prompt);
        }
        self.cache.move_locks(hold, end, 0);
    }

    /// The tokens up to a branch are cached first and separately, while they still have their window.
    fn publish_with_windows(&mut self, windows: Windows, hold: &mut Hold, job: &Job, tokens: u32, has_ended: bool) {
        let (keyed, cache) = (tokens - self.lookahead, &mut self.cache);
        let retire = |hold: &mut Hold, keyed: u32, cache: &mut Cache| {
            if !has_ended {
                windows.retire(hold, keyed.saturating_sub(1), cache);
            }
        };
        if cache.tree[hold.node].pages.end * cache.page < hold.branch && hold.branch <= keyed {
            let branch = std::mem::take(&mut hold.branch);
            retire(hold, branch, cache);
            windows.insert(hold, &job.content, branch / cache.page, cache);
            retire(hold, keyed, cache);
            if branch == keyed || !(has_ended || tokens >= job.view.prompt_tokens) {
                return;
            }
        }
        retire(hold, keyed, cache);
        windows.insert(hold, &job.content, keyed / cache.page, cache);
    }
}
