//! The plain model's KV pool.

use std::collections::VecDeque;

use servesim_sim::plan::{KvKind, KvLayout};

/// A group, and all tokens up to a block's end.
type Identity = (usize, Vec<u64>);

#[derive(Default)]
struct Block {
    /// The identity, and when it was registered.
    identity: Option<(Identity, usize)>,
    references: usize,
    /// The admissions that used it, from the one that computed it.
    uses: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Drafter {
    None,
    HashesNextToken,
    DropsLastBlock,
}

#[derive(Clone, Default)]
struct Table {
    slots: Vec<Option<usize>>,
    considered: usize,
    scratch: Vec<usize>,
    /// The slot and the position of a checkpoint that is yet to be registered.
    checkpoint: Option<(usize, usize)>,
}

/// What the pool knows of a request.
#[derive(Clone, Default)]
pub struct Sequence {
    /// The prompt, then all that it will generate.
    pub tokens: Vec<u64>,
    pub prompt: usize,
    pub num_tokens: usize,
    pub junction: usize,
    tables: Vec<Table>,
    admission: usize,
}

pub struct Pool {
    pub layout: KvLayout,
    pub eviction: String,
    pub interval: usize,
    pub drafts: usize,
    pub drafter: Drafter,
    pub free: VecDeque<usize>,
    /// The states registered in this pass.
    pub fresh: Vec<Identity>,
    blocks: Vec<Block>,
    clock: usize,
}

impl Pool {
    pub fn new(layout: KvLayout, usable: usize) -> Self {
        let (free, blocks) = ((0..usable).collect(), (0..usable).map(|_| Block::default()).collect());
        let (eviction, interval, drafts, fresh, clock) = Default::default();
        Self { layout, eviction, interval, drafts, drafter: Drafter::None, free, fresh, blocks, clock }
    }

    pub fn boundary(&self, tokens: usize) -> usize {
        let unit = self.layout.hit_alignment() as usize;
        unit * if self.drafter == Drafter::DropsLastBlock {
            (tokens / unit).saturating_sub(1)
        } else {
            tokens.saturating_sub(1) / unit
        }
    }

    fn groups(&self) -> std::ops::Range<usize> {
        0..self.layout.groups.len()
    }

    fn kind(&self, group: usize) -> KvKind {
        self.layout.groups[group].kind
    }

    fn size(&self, group: usize) -> usize {
        let stays = matches!(self.kind(group), KvKind::State { .. }) && !self.layout.enable_prefix_caching;
        if stays { 1 << 30 } else { self.layout.groups[group].block_size as usize }
    }

    fn first(&self, group: usize, position: usize) -> usize {
        let token = match self.kind(group) {
            KvKind::Full => 0,
            KvKind::Sliding { window } => (position + 1).saturating_sub(window as usize),
            KvKind::Chunked { chunk } => position - position % chunk as usize,
            KvKind::State { .. } => position.saturating_sub(1),
        };
        token / self.size(group)
    }

    fn identity(&self, sequence: &Sequence, group: usize, slot: usize) -> Identity {
        let end = (slot + 1) * self.size(group) + usize::from(self.drafter == Drafter::HashesNextToken);
        (group, sequence.tokens[..end].to_vec())
    }

    fn copy_of(&self, sequence: &Sequence, group: usize, slot: usize) -> Option<usize> {
        let wanted = self.identity(sequence, group, slot);
        let identities = self.blocks.iter().enumerate().filter_map(|(id, block)| Some((block.identity.as_ref()?, id)));
        identities.filter(|((own, _), _)| *own == wanted).min_by_key(|((_, when), _)| *when).map(|(_, id)| id)
    }

    /// The hit in tokens. Sets the junction.
    pub fn look_up(&self, sequence: &mut Sequence) -> usize {
        let (unit, drops) = (self.layout.hit_alignment() as usize, self.drafter == Drafter::DropsLastBlock);
        let serves = |group: usize, position: usize| {
            let first = self.first(group, position);
            // A window of one token needs nothing, and vLLM still looks for its last block.
            let first = if let KvKind::Sliding { .. } = self.kind(group) {
                first.min((position / self.size(group)).saturating_sub(1))
            } else {
                first
            };
            (first..position / self.size(group)).all(|slot| self.copy_of(sequence, group, slot).is_some())
        };
        let longest = |most: usize, of_full: bool| {
            let groups = || self.groups().filter(|group| (self.kind(*group) == KvKind::Full) == of_full);
            (0..=most / unit)
                .rev()
                .map(|units| units * unit)
                .find(|at| groups().all(|group| serves(group, *at)))
                .unwrap()
        };
        if !self.layout.enable_prefix_caching {
            return 0;
        }
        let most = sequence.num_tokens - usize::from(!(drops && self.groups().len() > 1));
        let matched = longest(most, true).saturating_sub(if drops { unit } else { 0 });
        let (hit, has_full) = (longest(matched, false), self.groups().any(|group| self.kind(group) == KvKind::Full));
        sequence.junction = if has_full && hit < matched { matched } else { 0 };
        hit
    }

    /// The holder with its hit in its tables, and the blocks among those that are in the free queue. None if a state
    /// that it hits was registered in this pass.
    pub fn with_hit(&self, sequence: &Sequence, hit: usize) -> Option<(Sequence, usize)> {
        let table = |group: usize| {
            let (first, end) = (self.first(group, hit), hit / self.size(group));
            let slots = (0..end).map(|slot| (slot >= first).then(|| self.copy_of(sequence, group, slot).unwrap()));
            let is_state = matches!(self.kind(group), KvKind::State { .. });
            let is_fresh = is_state && hit > 0 && self.fresh.contains(&self.identity(sequence, group, end - 1));
            (!is_fresh).then(|| Table { slots: slots.collect(), considered: end, ..Table::default() })
        };
        let tables: Vec<_> = self.groups().map(table).collect::<Option<_>>()?;
        let held = tables.iter().flat_map(|table| table.slots.iter().flatten());
        let unreferenced = held.filter(|block| self.blocks[**block].references == 0).count();
        Some((Sequence { tables, ..sequence.clone() }, unreferenced))
    }

    pub fn claim(&mut self, sequence: &mut Sequence) {
        self.clock += 1;
        sequence.admission = self.clock;
        for block in sequence.tables.iter().flat_map(|table| table.slots.iter().flatten()) {
            self.free.retain(|other| other != block);
            self.blocks[*block].references += 1;
            self.blocks[*block].uses.push(self.clock);
        }
    }

    /// The slots that a group fills for a chunk, and the position of its checkpoint if it has one.
    fn new_slots(
        &self,
        sequence: &Sequence,
        group: usize,
        (start, end): (usize, usize),
        lookahead: usize,
    ) -> (Vec<usize>, Option<usize>) {
        let (size, length) = (self.size(group), sequence.tables[group].slots.len());
        let KvKind::State { checkpoints } = self.kind(group) else {
            let reach = (end + lookahead).min(self.layout.max_model_len as usize);
            return ((length..reach.div_ceil(size)).collect(), None);
        };
        let (last, goal) = (end.div_ceil(size) - 1, sequence.prompt.max(sequence.num_tokens - 1));
        let saves =
            checkpoints && start % size == 0 && start < self.boundary(end) && (end >= goal || self.interval > 0);
        ((last - usize::from(saves)..=last).filter(|slot| *slot >= length).collect(), saves.then(|| self.boundary(end)))
    }

    fn missing_scratch(&self, sequence: &Sequence, group: usize) -> usize {
        if let KvKind::State { .. } = self.kind(group) { self.drafts - sequence.tables[group].scratch.len() } else { 0 }
    }

    pub fn lookahead(&self) -> usize {
        if self.drafter == Drafter::None { 0 } else { self.drafts }
    }

    pub fn needs(&self, sequence: &Sequence, chunk: (usize, usize)) -> usize {
        let own = |group| {
            self.new_slots(sequence, group, chunk, self.lookahead()).0.len() + self.missing_scratch(sequence, group)
        };
        self.groups().map(own).sum()
    }

    pub fn needs_for_whole_prompt(&self, sequence: &Sequence, hit: usize) -> usize {
        let own = |group: usize| {
            let blocks = self.new_slots(sequence, group, (hit, sequence.num_tokens), 0).0.len()
                + self.missing_scratch(sequence, group);
            let peak = self.layout.peak_blocks(&self.layout.groups[group]) as usize;
            match self.kind(group) {
                KvKind::Sliding { .. } | KvKind::Chunked { .. } => {
                    blocks.min(peak.saturating_sub(hit / self.size(group)))
                }
                _ => blocks,
            }
        };
        self.groups().map(own).sum()
    }

    pub fn allocate(&mut self, sequence: &mut Sequence, chunk: (usize, usize)) {
        for group in self.groups() {
            let (slots, checkpoint) = self.new_slots(sequence, group, chunk, self.lookahead());
            let scratch: Vec<_> = (0..self.missing_scratch(sequence, group)).map(|_| self.take_block()).collect();
            let table = &mut sequence.tables[group];
            table.scratch.extend(scratch);
            table.checkpoint = checkpoint.map(|position| (slots[0], position));
            for slot in slots {
                table.slots.resize(slot, None);
                table.slots.push(Some(self.take_block()));
            }
        }
    }

    fn take_block(&mut self) -> usize {
        let rank = |block: &Block| match (&block.identity, self.eviction.as_str()) {
            (None, _) | (_, "lru") => 0,
            (_, "fifo") => block.uses[0],
            (_, "lfu") => block.uses.len(),
            _ => 1 + block.uses.iter().rev().nth(1).unwrap_or(&0),
        };
        let place = (0..self.free.len()).min_by_key(|place| rank(&self.blocks[self.free[*place]])).unwrap();
        let block = self.free.remove(place).unwrap();
        self.blocks[block] = Block { references: 1, ..Block::default() };
        block
    }

    fn is_kept(&self, sequence: &Sequence, group: usize, slot: usize, is_checkpoint: bool) -> bool {
        let resent =
            (self.drafter == Drafter::DropsLastBlock && !is_checkpoint).then(|| self.boundary(sequence.prompt - 1));
        let multiples = (self.interval..sequence.tokens.len() + 1000)
            .step_by(self.interval.max(1))
            .take_while(|_| self.interval > 0);
        let mut kept = [self.boundary(sequence.prompt), sequence.junction].into_iter().chain(resent).chain(multiples);
        matches!(self.kind(group), KvKind::Full | KvKind::Chunked { .. })
            || kept.any(|position| (self.first(group, position)..position / self.size(group)).contains(&slot))
    }

    pub fn register(&mut self, sequence: &mut Sequence, tokens: usize) {
        let tokens = tokens.min(sequence.num_tokens - usize::from(self.drafter == Drafter::HashesNextToken));
        let tokens = tokens - tokens % self.layout.hit_alignment() as usize;
        for group in self.groups().filter(|_| self.layout.enable_prefix_caching).collect::<Vec<_>>() {
            let (table, size) = (&mut sequence.tables[group], self.size(group));
            let checkpoint = table.checkpoint.take();
            let new = table.considered..tokens / size;
            table.considered = table.considered.max(new.end).max(checkpoint.map_or(0, |(slot, _)| slot + 1));
            let usual =
                new.filter(|slot| checkpoint.is_none_or(|(own, _)| own != *slot)).map(|slot| (slot, slot, false));
            let mut all: Vec<_> =
                usual.chain(checkpoint.map(|(slot, position)| (slot, position / size - 1, true))).collect();
            all.sort_unstable();
            for (slot, named_as, is_checkpoint) in all {
                let block = sequence.tables[group].slots[slot]
                    .filter(|_| self.is_kept(sequence, group, named_as, is_checkpoint));
                let Some(block) = block else { continue };
                let identity = self.identity(sequence, group, named_as);
                self.clock += 1;
                self.fresh.push(identity.clone());
                (self.blocks[block].identity, self.blocks[block].uses) =
                    (Some((identity, self.clock)), vec![sequence.admission]);
            }
        }
    }

    pub fn retire(&mut self, sequence: &mut Sequence, processed: usize) {
        for (group, table) in sequence.tables.iter_mut().enumerate() {
            let below = self.first(group, processed).min(table.slots.len());
            table.slots[..below].iter_mut().rev().filter_map(Option::take).for_each(|block| self.unreference(block));
        }
    }

    pub fn release(&mut self, sequence: &mut Sequence) {
        for table in std::mem::take(&mut sequence.tables) {
            table.slots.into_iter().flatten().chain(table.scratch).rev().for_each(|block| self.unreference(block));
        }
    }

    fn unreference(&mut self, block: usize) {
        self.blocks[block].references -= 1;
        match (self.blocks[block].references, &self.blocks[block].identity) {
            (0, Some(_)) => self.free.push_back(block),
            (0, None) => self.free.push_front(block),
            _ => {}
        }
    }
}
