//! SGLang's part in a scheduler: a pass makes a prefill batch if it can, and only otherwise a decode.

use std::sync::Arc;

use servesim_sim::Key;

use super::decode::{Decode, room_to_make};
use super::prefill::Prefill;
use super::promises::{self, Promises};
use super::queue::Queue;
use super::ratio::Ratio;
use super::window_budget::WindowBudget;
use crate::engine::Engine;
use crate::kv_pool::{Ending, Lease, RadixPool};
use crate::protocol::{Job, Stage};
use crate::scheduler::batch::{Batch, Turn};
use crate::scheduler::cohort::Cohort;
use crate::scheduler::sequence::{Sequence, State};
use crate::scheduler::sequences::{End, Sequences};
use crate::sglang::{self, SecondPool};

pub struct Sglang {
    engine: Arc<Engine>,
    settings: sglang::Sglang,
    queue: Queue,
    /// The request in mid-prefill. It runs, but is not on the running list.
    cut: Option<Key>,
    /// Whether the cut request has had a chunk since it was last published.
    has_new_chunk: bool,
    /// SGLang's flag of this name. While it is set, the queue is *shut*: no pass looks at it.
    batch_is_full: bool,
    /// What stopped the last attempt at a prefill.
    shortage: Option<Stage>,
    ratio: Ratio,
    /// The sum of [`promises::bound`] over the running requests.
    bounds: i64,
    /// A buffer for [`Promises`], kept to reuse its allocation.
    additions: Vec<u32>,
}

impl Sglang {
    pub fn new(engine: &Arc<Engine>, settings: sglang::Sglang) -> Self {
        let (cut, has_new_chunk, batch_is_full, shortage, bounds, additions) = Default::default();
        let (queue, ratio) = (Queue::new(settings.longest_prefix_first), Ratio::new(settings.conservativeness));
        Self {
            engine: Arc::clone(engine),
            settings,
            queue,
            cut,
            has_new_chunk,
            batch_is_full,
            shortage,
            ratio,
            bounds,
            additions,
        }
    }

    #[inline]
    pub fn enqueue(&mut self, key: Key, sequences: &mut Sequences) {
        sequences[key].lease = Lease::with_hold();
        self.queue.keys.push_back(key);
    }

    pub fn plan(&mut self, sequences: &mut Sequences, pool: &mut RadixPool, turn: Turn, batch: &mut Batch) {
        if turn != Turn::DecodeOnly {
            self.prefill(sequences, pool, batch);
        }
        if batch.scheduled.is_empty() && turn != Turn::PrefillOnly {
            self.decode(sequences, pool, batch);
        }
        batch.shortage = self.shortage.filter(|_| !self.queue.keys.is_empty());
    }

    #[inline]
    pub fn deliver(&self, sequence: &mut Sequence, tokens: u32, pool: &mut RadixPool) {
        let Sequence { job, lease, num_computed, .. } = sequence;
        let (hold, step) = (lease.hold_mut(), job.num_tokens - 1..job.num_tokens - 1 + tokens);
        if job.num_tokens + tokens >= job.stop {
            // The extra step that overlap plans computes the last token, unless it has drafts.
            let computed = if self.engine.speculation.is_some() { step.end } else { *num_computed };
            pool.publish_end(hold, job, Ending { tokens: computed.min(job.stop), step });
        } else if job.num_tokens == hold.prefill_end {
            pool.publish_chunk(hold, job, job.num_tokens);
        }
    }

    /// A pass that looks at the queue changes the tree, and so is never quiet.
    #[inline]
    pub fn quiet_passes(&self, sequences: &Sequences, pool: &RadixPool, most: u32) -> u32 {
        let stays_full = self.batch_is_full && (self.window().is_none() || self.shortage == Some(Stage::Slot));
        if self.queue.keys.is_empty() || stays_full {
            sequences.cohort().steps_within(pool.free_in_both(), most)
        } else {
            0
        }
    }

    #[inline]
    pub fn repeat(&mut self, passes: u32, cohort: &Cohort, pool: &mut RadixPool) {
        self.ratio.decay(passes);
        cohort.for_each_draw(passes, |pages| {
            pool.make_room(pages);
            pool.make_room(room_to_make(&self.engine, cohort.len(), pages * self.engine.kv.block_size));
            pool.draw(pages);
        });
    }

    #[inline]
    pub fn forget(&mut self, key: Key, job: &Job, state: State) {
        if state == State::Waiting {
            return self.queue.remove(key);
        }
        self.cut.take_if(|cut| *cut == key);
        (self.batch_is_full, self.bounds) = (false, self.bounds - promises::bound(job));
    }

    #[inline]
    pub fn rest(&mut self) {
        self.ratio.reset();
    }

    #[inline]
    fn prefill(&mut self, sequences: &mut Sequences, pool: &mut RadixPool, batch: &mut Batch) {
        if std::mem::take(&mut self.has_new_chunk)
            && let Some(cut) = self.cut
        {
            let Sequence { job, lease, num_computed, .. } = &mut sequences[cut];
            pool.publish_chunk(lease.hold_mut(), job, *num_computed);
        }
        let listed = sequences.running() - u32::from(self.cut.is_some());
        self.batch_is_full &= listed > 0 && self.window().is_none();
        if self.cut.is_none() && (self.batch_is_full || self.queue.keys.is_empty()) {
            return;
        }
        if self.cut.is_none() && listed >= self.engine.max_num_seqs {
            return (self.batch_is_full, self.shortage) = (true, Some(Stage::Slot));
        }
        self.queue.rank(sequences, pool);
        self.fill(listed, sequences, pool, batch);
        if batch.scheduled.is_empty() {
            return;
        }
        self.has_new_chunk = self.cut.is_some();
        self.batch_is_full &= self.cut.is_none() && listed > 0;
        if self.settings.mixes_chunks && listed > 0 {
            self.mix(sequences, pool, batch);
        }
    }

    #[inline]
    fn fill(&mut self, listed: u32, sequences: &mut Sequences, pool: &mut RadixPool, batch: &mut Batch) {
        let (engine, mixed_decodes) = (&*self.engine, if self.settings.mixes_chunks { listed } else { 0 });
        let windows = self.window().map(|(pages, tokens)| {
            let page = i64::from(engine.kv.block_size);
            WindowBudget { window: tokens.into(), page, capacity: i64::from(pages) * page, claimed: 0 }
        });
        let mut prefill = Prefill {
            engine,
            sequences,
            pool,
            batch,
            cut: &mut self.cut,
            promises: Promises::new(&mut self.ratio, (listed, mixed_decodes), self.bounds, &mut self.additions),
            bounds: &mut self.bounds,
            windows,
            budget: i64::from(engine.max_num_batched_tokens) - i64::from(mixed_decodes),
            claimed: mixed_decodes.into(),
            left_for_later: 0,
        };
        if let Some(Err(shortage)) = prefill.cut.map(|cut| prefill.resume(cut)) {
            return self.shortage = Some(shortage);
        }
        self.shortage = prefill.admit_all(&mut self.queue, engine.max_num_seqs - listed).err();
        if prefill.batch.scheduled.is_empty() {
            return self.batch_is_full |= listed > 0 && self.shortage != Some(Stage::Budget);
        }
        self.batch_is_full |= matches!(self.shortage, Some(Stage::Slot | Stage::Blocks));
        prefill.allocate();
    }

    /// Adds the running list's decodes to a prefill batch, if they fit. The list then follows the prefills.
    fn mix(&mut self, sequences: &mut Sequences, pool: &mut RadixPool, batch: &mut Batch) {
        let first = batch.scheduled.len();
        let mut decode = Decode { engine: &self.engine, sequences, pool, batch, cut: self.cut, first };
        self.batch_is_full &= !decode.gather();
        if decode.len() == 0 || !decode.fits() {
            return batch.scheduled.truncate(first);
        }
        decode.allocate();
        sequences.move_to(End::Front, batch.scheduled[..first].iter().map(|(key, _)| *key));
        self.batch_is_full = false;
    }

    #[inline]
    fn decode(&mut self, sequences: &mut Sequences, pool: &mut RadixPool, batch: &mut Batch) {
        let mut decode = Decode { engine: &self.engine, sequences, pool, batch, cut: self.cut, first: 0 };
        let has_dropped = decode.gather();
        self.batch_is_full &= !has_dropped;
        if decode.len() == 0 {
            // With nothing to wait for, SGLang would try the same request for ever.
            let stuck = self.cut.or(self.queue.keys.front().copied());
            return batch.given_up = stuck.filter(|_| !sequences.has_batch_in_flight());
        }
        if decode.fits() {
            self.ratio.decay(1);
        } else if has_dropped {
            return batch.scheduled.clear();
        } else {
            self.ratio.set(decode.retract());
            for &key in &decode.batch.preempted {
                self.bounds -= promises::bound(&decode.sequences[key].job);
                self.queue.keys.push_back(key);
            }
            (self.batch_is_full, self.shortage) = (false, Some(Stage::Blocks));
        }
        if decode.len() > 0 {
            decode.allocate();
        }
    }

    /// The pages of the window pool, and a window's tokens.
    #[inline]
    fn window(&self) -> Option<(u32, u32)> {
        if let Some(SecondPool::Windows { pages, tokens }) = self.settings.second_pool {
            Some((pages, tokens))
        } else {
            None
        }
    }
}
