//! One attempt at a prefill batch: first the *cut* request, which is in mid-prefill, then the queue until a request is
//! refused.

use servesim_sim::Key;

use super::promises::{self, Promises};
use super::queue::Queue;
use super::window_budget::WindowBudget;
use crate::engine::Engine;
use crate::kv_pool::RadixPool;
use crate::protocol::{Cached, Stage};
use crate::scheduler::batch::{Admitted, Batch};
use crate::scheduler::sequence::Sequence;
use crate::scheduler::sequences::{End, Sequences};

/// Nothing is allocated until the batch is whole, so meanwhile free memory changes only by locking.
pub struct Prefill<'a> {
    pub engine: &'a Engine,
    pub sequences: &'a mut Sequences,
    pub pool: &'a mut RadixPool,
    pub batch: &'a mut Batch,
    /// The request that is left in mid-prefill.
    pub cut: &'a mut Option<Key>,
    /// The sum of [`promises::bound`] over the running requests.
    pub bounds: &'a mut i64,
    pub promises: Promises<'a>,
    pub windows: Option<WindowBudget>,
    /// The tokens that the batch can still compute, and those that it will allocate.
    pub budget: i64,
    pub claimed: i64,
    /// The rest of the cut request's prefill after this batch, rounded up to pages.
    pub left_for_later: i64,
}

/// A request's share of the batch.
#[derive(Clone, Copy)]
struct Chunk {
    tokens: u32,
    /// Whether it ends early to save a state.
    is_cut_at_branch: bool,
}

impl Prefill<'_> {
    /// Continues the cut request. No request overtakes it, so the attempt ends if it gets no tokens.
    #[inline]
    pub fn resume(&mut self, key: Key) -> Result<(), Stage> {
        self.sequences.move_to(End::Back, [key].into_iter());
        let Sequence { job, lease, num_computed, .. } = &self.sequences[key];
        let rest = i64::from(job.num_tokens - num_computed);
        let wanted = rest.min(self.chunk_limit());
        let of_windows = self.windows.as_ref().map_or(wanted, |own| own.left(self.pool) - own.page);
        let most = wanted.min(of_windows).min(self.promises.leave(self.free(), wanted, self.sequences) as i64);
        if most <= 0 {
            return Err(if wanted <= 0 { Stage::Budget } else { Stage::Blocks });
        }
        let at_branch = self.pool.cut_at_branch(lease.hold(), *num_computed, most);
        *self.cut = None;
        self.add(key, Chunk { tokens: at_branch.unwrap_or(most as u32), is_cut_at_branch: at_branch.is_some() });
        Ok(())
    }

    /// Admits as many requests as it can, up to `slots`. The error is the shortage that stopped it.
    #[inline]
    pub fn admit_all(&mut self, queue: &mut Queue, slots: u32) -> Result<(), Stage> {
        while let Some(&key) = queue.keys.front() {
            if self.budget <= 0 && self.has_room() {
                return Err(Stage::Budget);
            }
            if self.batch.scheduled.len() as u32 >= slots {
                return Err(Stage::Slot);
            }
            self.admit(key)?;
            queue.keys.pop_front();
            if !self.has_room() {
                return Err(Stage::Blocks);
            }
        }
        Ok(())
    }

    /// Takes the whole batch's pages.
    #[inline]
    pub fn allocate(&mut self) {
        let (page, mut needed) = (self.engine.kv.block_size, 0);
        for &(key, tokens) in &self.batch.scheduled {
            let Sequence { lease, num_computed, .. } = &mut self.sequences[key];
            self.pool.begin_chunk(lease.hold_mut(), *num_computed..*num_computed + tokens);
            needed += *num_computed + tokens - lease.hold().allocated + if page > 1 { page } else { 0 };
        }
        self.pool.make_room(needed.div_ceil(page));
        for &(key, tokens) in &self.batch.scheduled {
            let Sequence { lease, num_computed, .. } = &mut self.sequences[key];
            self.pool.extend(lease.hold_mut(), *num_computed + tokens);
        }
    }

    #[inline]
    fn admit(&mut self, key: Key) -> Result<(), Stage> {
        let (Sequence { job, lease, .. }, kv) = (&mut self.sequences[key], &self.engine.kv);
        let found = self.pool.walk(job, job.num_tokens - 1);
        self.pool.claim(lease.hold_mut(), job, found);
        let logged = if job.cached.is_none() && kv.enable_prefix_caching { job.content.logged_hit } else { 0 };
        let start = found.tokens.max(logged.min(job.num_tokens - 1) / kv.block_size * kv.block_size);
        let chunk = self.first_chunk(key, start);
        let Sequence { job, lease, num_computed, .. } = &mut self.sequences[key];
        let chunk = chunk.inspect_err(|_| self.pool.release(lease.hold_mut()))?;
        self.pool.admit(lease.hold_mut(), start);
        (*num_computed, *self.bounds) = (start, *self.bounds + promises::bound(job));
        let cached = Cached { tokens: start.min(job.view.prompt_tokens), ..Cached::default() };
        self.batch.admitted.push(Admitted { sequence: key, cached, to_load: None });
        self.sequences.start_running(key);
        self.add(key, chunk);
        Ok(())
    }

    /// The first chunk of a request that has locked its hit, and would continue from `start`.
    #[inline]
    fn first_chunk(&mut self, key: Key, start: u32) -> Result<Chunk, Stage> {
        if !self.pool.has_states_for_a_request() || !self.fits_whole(key) {
            return Err(Stage::Blocks);
        }
        let Sequence { job, lease, .. } = &self.sequences[key];
        let (rest, limit) = (self.round_to_pages(job.num_tokens - start), self.chunk_limit());
        let at_branch = self.pool.cut_at_branch(lease.hold(), start, limit).filter(|_| self.cut.is_none());
        let mut limit = at_branch.map_or(limit, i64::from);
        if let Some(windows) = &self.windows {
            let (answer, replayed) = (promises::for_rest(job, job.num_tokens), self.replayed_window(key, start));
            let admitted = windows.admit(rest + replayed, answer, limit.saturating_add(replayed), self.pool);
            limit = admitted.ok_or(Stage::Blocks)? - replayed;
        }
        if !self.engine.chunked_prefill && !self.batch.scheduled.is_empty() && rest >= self.budget {
            return Err(Stage::Budget);
        }
        let page = i64::from(self.engine.kv.block_size);
        match limit / page * page {
            _ if rest <= limit => Ok(Chunk { tokens: job.num_tokens - start, is_cut_at_branch: false }),
            tokens if tokens <= 0 || self.cut.is_some() => Err(Stage::Budget),
            tokens => Ok(Chunk { tokens: tokens as u32, is_cut_at_branch: at_branch.is_some() }),
        }
    }

    /// The memory test. It covers the whole request, however it will be chunked.
    #[inline]
    fn fits_whole(&mut self, key: Key) -> bool {
        let Sequence { job, lease, .. } = &self.sequences[key];
        let (rest, page) = (job.num_tokens - lease.hold().allocated, self.engine.kv.block_size);
        if !job.ignores_eos {
            let needed = i64::from(rest + promises::for_rest(job, job.num_tokens) + page);
            return (needed as f64) < self.promises.leave(self.free(), needed, self.sequences);
        }
        let (prefills, room) =
            (self.round_to_pages(rest) + i64::from(page) + self.left_for_later, self.free() - self.claimed);
        prefills + *self.bounds + promises::bound(job) < room
            || (prefills < room
                && prefills as f64 + self.promises.projection(key, self.sequences, self.pool) < room as f64)
    }

    #[inline]
    fn add(&mut self, key: Key, Chunk { tokens, is_cut_at_branch }: Chunk) {
        let Sequence { job, lease, num_computed: start, .. } = &self.sequences[key];
        let (later, answer) = (self.round_to_pages(job.num_tokens - start - tokens), promises::for_answer(job));
        let (reserved, page) = (if later == 0 { answer } else { 0 }, i64::from(self.engine.kv.block_size));
        // A logged hit needs pages, though it is not computed.
        let taken = self.round_to_pages(tokens) + i64::from(start - lease.hold().allocated) + page;
        let (of_windows, limit) = (self.round_to_pages(tokens) + self.replayed_window(key, *start), self.chunk_limit());
        if let Some(windows) = &mut self.windows {
            windows.claimed += windows.need(of_windows, reserved, limit.max(of_windows));
        }
        (self.budget, self.claimed) = (self.budget - self.round_to_pages(tokens), self.claimed + taken);
        self.promises.add(taken as u32 + reserved);
        if later > 0 {
            (*self.cut, self.left_for_later) = (Some(key), later);
        }
        if later > 0 && is_cut_at_branch {
            self.promises.add(later as u32 + answer);
        }
        self.batch.scheduled.push((key, tokens));
    }

    /// The window that a logged hit must be given.
    #[inline]
    fn replayed_window(&self, key: Key, start: u32) -> i64 {
        let most = self.windows.as_ref().map_or(0, |own| self.round_to_pages(own.window as u32));
        most.min((start - self.sequences[key].lease.hold().allocated).into())
    }

    #[inline]
    fn has_room(&mut self) -> bool {
        self.free() > self.claimed
            && self.promises.leave(self.free(), 0, self.sequences) > 0.0
            && self.windows.as_ref().is_none_or(|own| own.left(self.pool) > 0)
            && !self.pool.is_out_of_states()
    }

    #[inline]
    fn chunk_limit(&self) -> i64 {
        if self.engine.chunked_prefill { self.budget } else { i64::MAX }
    }

    #[inline]
    fn free(&self) -> i64 {
        i64::from(self.pool.free()) * i64::from(self.engine.kv.block_size)
    }

    #[inline]
    fn round_to_pages(&self, tokens: u32) -> i64 {
        tokens.next_multiple_of(self.engine.kv.block_size).into()
    }
}
