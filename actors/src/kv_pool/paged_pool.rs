//! vLLM's KV pool. docs/scheduler.md and docs/hybrid.md state its rules.

use std::ops::Range;

use servesim_sim::Ask;
use servesim_sim::plan::KvKind;

use super::host::Host;
use super::lease::{Lease, Sparse};
use super::paged::{Chunk, Group, Groups, Hit, Table, Tier};
use super::questions::*;
use crate::engine::Engine;
use crate::protocol::{CacheChange, Job};
use crate::speculation::HitRule;

pub struct PagedPool {
    groups: Groups,
    lookahead: u32,
    max_model_len: u32,
    watermark_blocks: u32,
    gpu: Tier,
    host: Option<Host>,
    admissions: u64,
    /// The blocks allocated for the cohort that are not yet in a lease.
    drawn: u32,
    /// The sum of the blocks promised to leases.
    promised: u64,
    /// The keys and slots of the states that were cached in this pass, and so are not computed yet.
    unready_states: Vec<(u64, u32)>,
}

impl PagedPool {
    pub fn new(engine: &Engine, keep_journal: bool) -> Self {
        Self {
            groups: Groups::new(engine),
            lookahead: engine.lookahead(),
            max_model_len: engine.kv.max_model_len,
            watermark_blocks: engine.watermark_blocks,
            gpu: Tier::new(engine.blocks - 1, engine.eviction, keep_journal),
            host: Host::new(engine, keep_journal),
            admissions: 0,
            drawn: 0,
            promised: 0,
            unready_states: Vec::new(),
        }
    }

    #[inline]
    pub fn free(&self) -> u32 {
        self.gpu.free()
    }

    #[inline]
    pub fn used(&self) -> u32 {
        self.gpu.capacity() - self.gpu.free()
    }

    #[inline]
    pub fn hit_rule(&self) -> HitRule {
        self.groups.hit_rule()
    }

    /// The changes since the last call, if a journal is kept.
    pub fn take_journal(&mut self) -> Vec<CacheChange> {
        self.gpu.take_journal()
    }

    /// None if the pool keeps nothing outside the GPU.
    #[inline]
    pub fn host(&mut self) -> Option<&mut Host> {
        self.host.as_mut()
    }

    /// The tokens of a sequence that are in host memory, without the shared cache.
    pub fn host_tokens(&self, LookUp { content, tokens }: LookUp) -> u32 {
        self.host.as_ref().map_or(0, |host| host.look_up_own(&self.groups, content, tokens))
    }

    /// The new blocks that a lease needs to compute `tokens`.
    #[inline]
    pub fn shortfall(&self, lease: &Lease, tokens: Range<u32>) -> u64 {
        if tokens.end <= lease.room() { 0 } else { self.blocks_for(lease, &self.chunk(lease, tokens, self.lookahead)) }
    }

    #[inline]
    fn chunk(&self, lease: &Lease, tokens: Range<u32>, lookahead: u32) -> Chunk {
        let saves = |sparse: &Sparse| tokens.end >= sparse.prefill_end || sparse.kept.interval > 0;
        let checkpoint =
            lease.sparse.as_deref().filter(|sparse| saves(sparse)).and_then(|_| self.groups.checkpoint(&tokens));
        Chunk { reach: tokens.end.max(self.max_model_len.min(tokens.end + lookahead)), tokens, checkpoint }
    }

    #[inline]
    fn blocks_for(&self, lease: &Lease, chunk: &Chunk) -> u64 {
        self.groups.iter().zip(&lease.tables).map(|(group, table)| u64::from(table.shortfall(group, chunk))).sum()
    }

    /// The new blocks needed for the rest of a prompt. A window never needs more than its peak.
    fn blocks_to_finish(&self, lease: &Lease, rest: &Chunk) -> u64 {
        let blocks = |(group, table): (&Group, &Table)| match (group.kind, table.shortfall(group, rest)) {
            (KvKind::Sliding { .. } | KvKind::Chunked { .. }, all) => all.min(group.peak.saturating_sub(table.slots())),
            (KvKind::Full | KvKind::State { .. }, all) => all,
        };
        self.groups.iter().zip(&lease.tables).map(blocks).map(u64::from).sum()
    }

    /// Fills an empty lease with the hit blocks needed to continue from `position`. They are not yet claimed.
    #[inline(always)]
    fn offer(&self, lease: &mut Lease, job: &Job, hit: Hit, position: u32) {
        for group in self.groups.iter() {
            lease.tables.push(Table::hitting(group, &job.content, hit.tokens, position, &self.gpu));
        }
        if let Some(kept) = self.groups.kept(job, hit) {
            let state = self.groups.iter().find(|group| group.is_state() && self.host.is_some());
            let saved_states = Vec::from_iter(state.and_then(|state| (position / state.block_size).checked_sub(1)));
            lease.sparse = Some(Box::new(Sparse { kept, prefill_end: job.prefill_end(), promised: 0, saved_states }));
        }
    }

    /// Claims the hit that `offer` found, if the free queue has room for the hit and for `blocks` more.
    #[inline(always)]
    fn accept(&mut self, lease: &mut Lease, blocks: u64, keeps_watermark: bool) -> Option<()> {
        let mut needed = blocks + self.promised + if keeps_watermark { self.watermark_blocks.into() } else { 0 };
        for table in &mut lease.tables {
            table.for_each_piece(|piece| needed += u64::from(self.gpu.unreferenced(piece)));
        }
        if needed > u64::from(self.free()) {
            return None;
        }
        self.admissions += 1;
        lease.admission = self.admissions;
        for table in &mut lease.tables {
            table.for_each_piece(|piece| self.gpu.claim(piece, self.admissions));
        }
        Some(())
    }

    fn join_hit(&mut self, lease: &mut Lease) {
        for (group, table) in self.groups.iter().zip(&mut lease.tables) {
            if let (true, Table::Attention(own)) = (group.keeps_all, table) {
                self.gpu.join(&mut own.pieces);
            }
        }
    }

    #[cold]
    fn is_state_unready(&self, job: &Job, hit: Hit) -> bool {
        self.groups.iter().filter(|group| group.is_state() && hit.tokens > 0).any(|group| {
            let (key, slots) = group.extent_before(&job.content, hit.tokens / group.block_size);
            self.unready_states.contains(&(key, slots.end - 1))
        })
    }

    /// Adds to a lease the blocks that it needs for `chunk`, which the caller has allocated.
    #[inline(always)]
    fn grow(&mut self, lease: &mut Lease, chunk: &Chunk) {
        // This state is a substitute for the one at the prompt's end, so it neither cuts a chunk nor forces a
        // preemption.
        let extra = lease.kept().trace_block_end;
        for (group, table) in self.groups.iter().zip(&mut lease.tables) {
            table.grow(group, chunk, extra, || {
                (u64::from(self.gpu.free()) > self.promised).then(|| self.gpu.allocate(1)).is_some()
            });
        }
        lease.update_limits(&self.groups);
    }

    fn allocate(&mut self, lease: &mut Lease, tokens: Range<u32>) -> bool {
        let chunk = self.chunk(lease, tokens, self.lookahead);
        let needed = self.blocks_for(lease, &chunk);
        let is_granted = needed <= u64::from(self.gpu.free());
        if is_granted {
            self.gpu.allocate(needed as u32);
            self.grow(lease, &chunk);
        }
        is_granted
    }

    fn retire(&mut self, lease: &mut Lease, processed: u32) {
        for (group, table) in self.groups.iter().zip(&mut lease.tables) {
            table.release_below(group.first_needed(processed), &mut self.gpu);
        }
        lease.update_limits(&self.groups);
    }

    fn register(&mut self, Register { lease, content, tokens }: Register) {
        let (tokens, kept) = (self.groups.cacheable(tokens), lease.kept());
        for (group, table) in self.groups.iter().zip(&mut lease.tables) {
            match table {
                Table::Attention(own) => own.register((group, content, &kept), tokens, lease.admission, &mut self.gpu),
                Table::State(own) => {
                    own.register((group, content, &kept), tokens, lease.admission, &mut self.gpu, |key, slot| {
                        self.unready_states.push((key, slot));
                        let saved = &mut lease.sparse.as_mut().expect("it has states").saved_states;
                        saved.extend(Some(slot).filter(|slot| self.host.is_some() && saved.last() < Some(slot)));
                    })
                }
            }
        }
        lease.update_limits(&self.groups);
    }
}

impl Ask<LookUp<'_>> for PagedPool {
    type Answer = Hit;
    #[inline]
    fn ask(&mut self, LookUp { content, tokens }: LookUp) -> Hit {
        self.groups.look_up(&self.gpu, content, tokens)
    }
}

impl Ask<CachedOnHost<'_>> for PagedPool {
    type Answer = u32;
    #[inline]
    fn ask(&mut self, CachedOnHost(LookUp { content, tokens }): CachedOnHost) -> u32 {
        self.host.as_ref().map_or(0, |host| host.look_up(&self.groups, content, tokens))
    }
}

impl Ask<BeginPass> for PagedPool {
    type Answer = ();
    #[inline]
    fn ask(&mut self, _: BeginPass) {
        self.unready_states.clear();
    }
}

impl Ask<Admit<'_>> for PagedPool {
    type Answer = Option<Lease>;
    #[inline]
    fn ask(&mut self, Admit { job, hit, computed, taken, tested, keeps_watermark }: Admit) -> Option<Lease> {
        assert!(hit.tokens <= computed && computed <= taken.min(tested), "an admission takes its hit");
        if !self.unready_states.is_empty() && self.is_state_unready(job, hit) {
            return None;
        }
        let mut lease = Lease::default();
        self.offer(&mut lease, job, hit, computed);
        let chunk = self.chunk(&lease, computed..taken, self.lookahead);
        let needed = self.blocks_for(&lease, &chunk);
        let to_finish =
            if tested > taken { self.blocks_to_finish(&lease, &self.chunk(&lease, computed..tested, 0)) } else { 0 };
        self.accept(&mut lease, needed.max(to_finish), keeps_watermark)?;
        if lease.sparse.is_some() && job.content.labels.is_none() {
            self.join_hit(&mut lease);
        }
        self.gpu.allocate(needed as u32);
        self.grow(&mut lease, &chunk);
        Some(lease)
    }
}

impl Ask<AdmitToLoad<'_>> for PagedPool {
    type Answer = Option<(Lease, u32)>;
    fn ask(&mut self, AdmitToLoad { admit, loaded }: AdmitToLoad) -> Option<(Lease, u32)> {
        let Admit { job, hit, taken, keeps_watermark, .. } = admit;
        let (mut lease, resume) = (Lease::default(), loaded.min(job.num_tokens - 1));
        self.offer(&mut lease, job, hit, resume);
        // Its first batch may contain draft tokens too.
        let whole =
            self.chunk(&lease, 0..self.max_model_len.min(taken + self.groups.drafts()).max(taken), self.lookahead);
        let chunk_of = |group: &Group| {
            let reach = if group.kind == KvKind::Full { whole.reach } else { loaded };
            Chunk { tokens: 0..resume, reach, checkpoint: None }
        };
        let (mut copied, mut needed, mut promised) = (0, 0, 0);
        for (group, table) in self.groups.iter().zip(&lease.tables) {
            let own = table.shortfall(group, &chunk_of(group));
            let rest = whole.reach.div_ceil(group.block_size).saturating_sub(table.slots() + own - group.scratch);
            copied += table.shortfall(group, &Chunk { reach: loaded, ..chunk_of(group) }) - group.scratch;
            needed += u64::from(own);
            promised += rest.min(group.peak.saturating_sub(table.blocks() + own));
        }
        self.accept(&mut lease, needed + u64::from(promised), keeps_watermark)?;
        self.gpu.allocate(needed as u32);
        for (group, table) in self.groups.iter().zip(&mut lease.tables) {
            table.grow(group, &chunk_of(group), 0, || false);
        }
        lease.update_limits(&self.groups);
        if let Some(sparse) = &mut lease.sparse {
            (sparse.promised, self.promised) = (promised, self.promised + u64::from(promised));
        }
        Some((lease, copied))
    }
}

impl Ask<Retire<'_>> for PagedPool {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Retire { lease, processed }: Retire) {
        if processed >= lease.expiry() {
            self.retire(lease, processed);
        }
    }
}

impl Ask<Allocate<'_>> for PagedPool {
    type Answer = bool;
    #[inline]
    fn ask(&mut self, Allocate { lease, chunk }: Allocate) -> bool {
        let is_granted = chunk.end <= lease.room() || self.allocate(lease, chunk.clone());
        if self.promised > 0
            && let Some(sparse) = lease.sparse.as_mut().filter(|sparse| is_granted && chunk.end >= sparse.prefill_end)
        {
            self.promised -= u64::from(std::mem::take(&mut sparse.promised));
        }
        is_granted
    }
}

impl Ask<Draw> for PagedPool {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Draw(blocks): Draw) {
        self.gpu.allocate(blocks);
        self.drawn += blocks;
    }
}

impl Ask<Settle<'_>> for PagedPool {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Settle { lease, tokens }: Settle) {
        if tokens > lease.room() {
            let chunk = self.chunk(lease, tokens - 1..tokens, self.lookahead);
            let blocks = self.blocks_for(lease, &chunk) as u32;
            self.drawn = self.drawn.checked_sub(blocks).expect("a member's blocks were drawn for it");
            self.grow(lease, &chunk);
        }
    }
}

impl Ask<Register<'_>> for PagedPool {
    type Answer = ();
    #[inline]
    fn ask(&mut self, question: Register) {
        if question.tokens >= question.lease.limits.registration {
            self.register(question);
        }
    }
}

impl Ask<Offload<'_>> for PagedPool {
    type Answer = u32;
    #[inline]
    fn ask(&mut self, Offload { lease, content, tokens }: Offload) -> u32 {
        self.host.as_mut().map_or(0, |host| host.write(&self.groups, content, lease, tokens))
    }
}

impl Ask<Release<'_>> for PagedPool {
    type Answer = ();
    #[inline]
    fn ask(&mut self, Release(lease): Release) {
        self.promised -= lease.sparse.as_ref().map_or(0, |sparse| sparse.promised.into());
        lease.tables.iter_mut().for_each(|table| table.release(&mut self.gpu));
        *lease = Lease::default();
    }
}

impl Ask<Flush> for PagedPool {
    type Answer = ();
    fn ask(&mut self, _: Flush) {
        self.gpu.flush();
        self.host.iter_mut().for_each(Host::flush);
    }
}
