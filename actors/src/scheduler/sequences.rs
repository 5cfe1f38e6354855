//! Every sequence on a rank, and the running list: the *active* sequences, which are scheduled one by one, and the
//! members of a cohort.
//!
//! A member leaves to take its last token, to be preempted, or because the order of the list is about to matter. No
//! caller can see a member's counts, which are out of date.

use std::ops::{Index, IndexMut, Range};
use std::sync::Arc;

use servesim_sim::{BatchShape, Key, ReachSums, SimTime, Slab, prefetch};

use super::batch::Batch;
use super::cohort::{Cohort, Cohorts, Course, Visit};
use super::entry::{Entry, Membership, Settles};
use super::expected::{Expected, Sample};
use super::ring::Ring;
use super::sequence::{Sequence, State};
use crate::engine::{Engine, Role};
use crate::kv_pool::{KvPool, Lease};
use crate::protocol::{Job, ReplicaId, TraceMailbox};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

pub struct Sequences {
    engine: Arc<Engine>,
    seed: u64,
    entries: Slab<Entry>,
    /// In the order of the running list.
    active: Vec<Key>,
    cohorts: Cohorts,
    /// The number of the latest pass.
    pass: u64,
    members: u32,
    /// The most members that a cohort may have: as many as the budget has tokens for.
    cohort_limit: u32,
    /// No member has a later place than this.
    youngest_member: u64,
    /// A member whose entry has just been prefetched.
    next_to_leave: Option<Key>,
    /// The sums of the last batch, one for each of the timing's reaches.
    reach_sums: Vec<ReachSums>,
    in_flight: Ring<Expected>,
    /// The number of sequences that are loading or loaded.
    loading: u32,
    arrivals: u64,
    /// The range of places in the running list that have been given out.
    places: Range<u64>,
}

impl Sequences {
    pub(super) fn new(engine: &Arc<Engine>, has_cohorts: bool, seed: u64) -> Self {
        let decodes_whole = engine.long_prefill_token_threshold.is_none_or(|cap| cap > engine.drafts());
        let budget = if engine.sglang.is_some() { u32::MAX } else { engine.max_num_batched_tokens };
        let may_join = has_cohorts && engine.role != Role::Prefill && decodes_whole;
        Self {
            engine: Arc::clone(engine),
            seed,
            entries: Slab::default(),
            active: Vec::new(),
            cohorts: Cohorts::new(engine),
            pass: 0,
            members: 0,
            cohort_limit: if may_join { budget / (1 + engine.drafts()) } else { 0 },
            youngest_member: 0,
            next_to_leave: None,
            reach_sums: vec![ReachSums::default(); engine.timing.reaches().len()],
            in_flight: Ring::new(engine.batches_in_flight()),
            loading: 0,
            arrivals: 0,
            places: 1 << 63..1 << 63,
        }
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.entries.len() as u32
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub fn contains(&self, key: Key) -> bool {
        self.entries.contains(key)
    }

    #[inline]
    pub fn running(&self) -> u32 {
        self.active.len() as u32 + self.members
    }

    /// The number of members in all cohorts.
    #[inline]
    pub fn members(&self) -> u32 {
        self.members
    }

    /// How many sequences have their blocks, and wait for KV or for a slot.
    #[inline]
    pub fn loading(&self) -> u32 {
        self.loading
    }

    #[inline]
    pub fn active(&self) -> &[Key] {
        &self.active
    }

    /// The cohort whose turn it is.
    #[inline]
    pub fn cohort(&self) -> &Cohort {
        &self.cohorts.current
    }

    /// The number of the pass under way.
    #[inline]
    pub fn pass(&self) -> u64 {
        self.pass
    }

    /// A sequence's number among the rank's arrivals.
    #[inline]
    pub fn arrival(&self, key: Key) -> u64 {
        self.entries[key].arrival
    }

    /// Whether a member may come after this active sequence in the running list.
    #[inline]
    pub fn may_precede_a_member(&self, key: Key) -> bool {
        self.entries[key].place < self.youngest_member
    }

    /// How many members [`Self::visit_members`] finds in this pass.
    pub fn visits_due(&self) -> usize {
        self.cohort().visits.as_ref().map_or(0, |visits| visits.count_in(self.cohort().planned() + 1))
    }

    /// Visits the members that are due in this pass and come before the active sequence `before` in the running list.
    /// Each visit returns the step of that member's next visit. After an error, that member is still due.
    #[inline]
    pub(super) fn visit_members<E>(
        &mut self,
        before: Option<Key>,
        visit: impl FnMut(&mut Entry, &Cohort) -> Result<Option<u64>, E>,
    ) -> Result<(), E> {
        match self.cohort().visits {
            Some(_) => self.visit_until(before.map_or(u64::MAX, |key| self.entries[key].place), visit),
            None => Ok(()),
        }
    }

    /// The running list, members included, each with its known tokens. Only without a pipeline.
    pub(super) fn running_list(&self) -> Vec<(&Job, &Lease, u32)> {
        let keys = self.active.iter().copied().chain(self.cohort().keys());
        let mut entries: Vec<_> = keys.map(|key| &self.entries[key]).collect();
        entries.sort_unstable_by_key(|entry| entry.place);
        entries
            .into_iter()
            .map(|own| (&*own.sequence.job, &own.sequence.lease, own.known_tokens(self.cohort())))
            .collect()
    }

    /// Moves active sequences to one end of the running list, in the order given.
    pub(super) fn move_to(&mut self, end: End, keys: impl ExactSizeIterator<Item = Key>) {
        let count = keys.len() as u64;
        self.places = match end {
            End::Front => self.places.start - count..self.places.end,
            End::Back => self.places.start..self.places.end + count,
        };
        let first = if end == End::Front { self.places.start } else { self.places.end - count };
        keys.zip(first..).for_each(|(key, place)| self.entries[key].place = place);
        self.active.sort_unstable_by_key(|key| self.entries[*key].place);
    }

    pub(super) fn has_batch_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// A victim loses the tokens that are being sampled for it.
    pub(super) fn discard_samples(&mut self, key: Key) {
        (0..self.in_flight.len()).for_each(|age| self.in_flight.get_mut(age).samples.retain(|own| own.sequence != key));
        self.entries[key].sequence.num_in_flight = 0;
    }

    /// Puts a waiting or a loaded sequence at the end of the running list.
    #[inline]
    pub fn start_running(&mut self, key: Key) {
        let before = self.admit(key, State::Running);
        assert!(matches!(before, State::Waiting | State::Loaded), "a sequence starts to run once it has its KV");
        self.loading -= u32::from(before == State::Loaded);
        self.active.push(key);
    }

    /// A waiting sequence has its blocks, into which KV for `tokens` tokens will be copied.
    pub fn start_loading(&mut self, key: Key, tokens: u32) {
        assert_eq!(self.admit(key, State::Loading(tokens)), State::Waiting);
        self.loading += 1;
    }

    /// The active sequence at `position` keeps its tokens, and waits again. Its blocks must be freed.
    pub fn preempt(&mut self, position: usize) -> Key {
        let key = self.active.remove(position);
        let Entry { sequence, state, .. } = &mut self.entries[key];
        (sequence.num_computed, sequence.num_placeholders, sequence.num_to_reject) = (0, 0, 0);
        (*state, sequence.is_decoding, sequence.next_pass) = (State::Waiting, false, 0);
        key
    }

    /// Makes every running sequence active.
    pub(super) fn dissolve_cohorts(&mut self, pool: &mut impl Settles) {
        for cohort in 0..self.cohorts.len() {
            self.cohorts[cohort].remove_all_members().into_iter().for_each(|key| self.leave_cohort(key, pool));
        }
        self.youngest_member = 0;
        self.restore_order();
    }

    /// Makes the last sequence of the running list active, if it is a member.
    pub(super) fn activate_last(&mut self, pool: &mut impl Settles) {
        if self.members == 0 || self.active.last().is_some_and(|key| !self.may_precede_a_member(*key)) {
            return;
        }
        let place = |key: &Key| self.entries[*key].place;
        let members = (0..self.cohorts.len()).flat_map(|cohort| self.cohorts[cohort].keys());
        let last = members.chain(self.active.last().copied()).max_by_key(place).expect("a sequence is running");
        self.activate(last, pool);
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, request: Key, make: impl FnOnce() -> Sequence) -> Key {
        self.arrivals += 1;
        let (state, arrival, course) = (State::Waiting, self.arrivals, Course::default());
        self.entries.insert(|| Entry { sequence: make(), state, request, arrival, place: 0, membership: None, course })
    }

    /// Returns the tokens whose KV has arrived, and the sequence's place in the running list.
    pub(super) fn finish_loading(&mut self, key: Key) -> (u32, u64) {
        let Entry { state, place, .. } = &mut self.entries[key];
        let State::Loading(tokens) = std::mem::replace(state, State::Loaded) else { panic!("only a load can end") };
        (tokens, *place)
    }

    /// Takes a sequence off every list, and returns its job and its lease with the state that it was in.
    #[inline]
    pub(super) fn remove(&mut self, key: Key, pool: &mut KvPool) -> (Box<Job>, Lease, State) {
        self.activate(key, pool);
        let Entry { sequence: Sequence { job, lease, .. }, state, .. } = self.entries.remove(key);
        match state {
            State::Running => self.active.retain(|other| *other != key),
            State::Loading(_) | State::Loaded => self.loading -= 1,
            State::Waiting => {}
        }
        (job, lease, state)
    }

    /// Forgets the batches in flight, and returns all sequences in order of arrival.
    pub(super) fn abandon_batches(&mut self, pool: &mut KvPool) -> Vec<Key> {
        self.dissolve_cohorts(pool);
        (0..self.cohorts.len()).for_each(|cohort| self.cohorts[cohort].abandon_steps());
        self.in_flight.clear();
        let mut keys: Vec<Key> = self.entries.keys().collect();
        keys.sort_unstable_by_key(|key| self.entries[*key].arrival);
        keys
    }

    #[inline]
    pub(super) fn begin_pass(&mut self, pool: &mut KvPool) {
        if self.cohort().has_due_member() {
            self.activate_due_members(pool);
        }
        self.pass += 1;
        self.cohorts.take_turns();
    }

    /// Counts a batch's tokens as computed, and returns its shape.
    #[inline]
    pub(super) fn launch(&mut self, batch: &Batch) -> BatchShape {
        if !self.reach_sums.is_empty() {
            self.sum_reaches(batch);
        }
        let turn = self.cohorts.turn();
        let (cohort, engine, mut shape) = (&mut self.cohorts.current, &*self.engine, BatchShape::default());
        if batch.has_cohort_step {
            shape = cohort.next_shape();
            cohort.plan_step();
            cohort.last_pass = self.pass;
        }
        let (expected, members) = (self.in_flight.push(), self.members);
        expected.cohort = batch.has_cohort_step.then_some(turn);
        for &(key, tokens) in &batch.scheduled {
            let entry = &mut self.entries[key];
            let Some(sample) = entry.launch(key, tokens, &mut shape, engine, self.seed) else {
                expected.chunks.push((key, tokens));
                continue;
            };
            expected.samples.push(sample);
            let Entry { sequence, course, membership, place, .. } = entry;
            sequence.next_pass = self.pass + u64::from(engine.stages);
            let Sequence { job, lease, .. } = &*sequence;
            let others_may_hit = job.content.shares_output || lease.will_cache_within(job.view.prompt_tokens);
            // SGLang caches an answer only at its end.
            let caches_as_it_goes = others_may_hit && engine.sglang.is_none();
            if !batch.has_cohort_step || cohort.len() >= self.cohort_limit || caches_as_it_goes {
                continue;
            }
            course.lay_out(sequence, (sample.drafts - sample.accepted).into(), engine, self.seed);
            if course.steps == 0 {
                continue;
            }
            let joined_after = cohort.planned();
            cohort.add(key, &sequence.job, course);
            *membership = Some(Membership { cohort: turn, joined_after });
            (self.members, self.youngest_member) = (self.members + 1, self.youngest_member.max(*place));
            if let Some(visits) = &mut cohort.visits
                && let Some(step) = course.next_change(1, &sequence.lease)
            {
                visits.add(Visit { step: joined_after + u64::from(step), place: *place, member: key });
            }
        }
        if self.members > members {
            self.active.retain(|key| self.entries[*key].membership.is_none());
        }
        shape
    }

    #[inline]
    pub(super) fn reach_sums(&self) -> &[ReachSums] {
        &self.reach_sums
    }

    /// Delivers the cohort's part of the oldest batch, which ends at `at`. `samples` must be empty, and receives the
    /// other sequences' samples.
    #[inline]
    pub(super) fn start_delivery(
        &mut self,
        (at, replica): (SimTime, ReplicaId),
        samples: &mut Vec<Sample>,
        pool: &mut KvPool,
        trace: &mut TraceMailbox,
    ) {
        if self.cohort().has_due_member() {
            self.activate_due_members(pool);
        }
        let expected = self.in_flight.pop();
        std::mem::swap(&mut expected.samples, samples);
        while let Some((key, tokens)) = expected.chunks.pop() {
            self.entries.get_mut(key).into_iter().for_each(|entry| entry.sequence.num_in_flight -= tokens);
        }
        if let Some(cohort) = expected.cohort {
            self.cohorts[cohort].deliver_step(at, replica, trace);
        }
    }

    /// The sequence that a sample is for, and whether it still runs. A sequence that was preempted since the batch was
    /// planned still gets the tokens. None if it has been removed.
    #[inline]
    pub(super) fn take_sample(&mut self, sample: Sample) -> Option<(&mut Sequence, bool)> {
        let Entry { sequence, state, membership, .. } = self.entries.get_mut(sample.sequence)?;
        sequence.num_in_flight -= sample.tokens;
        if *state != State::Running {
            return Some((sequence, false));
        }
        let rejected = u32::from(sample.drafts - sample.accepted);
        sequence.num_placeholders -= 1 + u32::from(sample.drafts);
        (sequence.num_computed, sequence.num_to_reject) =
            (sequence.num_computed - rejected, sequence.num_to_reject - rejected);
        if let Some(Membership { cohort, joined_after }) = *membership
            && self.cohorts[cohort].delivered() == joined_after
        {
            self.cohorts[cohort].add_itl_weight(&sequence.job);
        }
        Some((sequence, true))
    }

    /// How many more steps the cohort can take before a member needs attention. None unless only one cohort's steps run
    /// or are in flight.
    #[inline]
    pub(super) fn quiet_steps(&self) -> Option<u64> {
        let mut in_flight = (0..self.in_flight.len()).map(|age| self.in_flight.get(age));
        let is_plain = |batch: &Expected| batch.cohort.is_some() && batch.samples.is_empty() && batch.chunks.is_empty();
        let is_alone = self.active.is_empty() && self.cohorts.len() == 1 && in_flight.all(is_plain);
        is_alone.then(|| self.cohort().quiet_steps())?
    }

    /// A member is not touched for many steps, so in a large fleet it falls out of the CPU's cache. When one leaves, the
    /// next one's entry is loaded, and in the following pass its job and its `request`.
    #[inline]
    pub(super) fn prefetch_next_to_leave(&mut self, request: &mut Option<Key>) {
        if let Some(entry) = self.next_to_leave.take().and_then(|key| self.entries.get_mut(key)) {
            prefetch(&*entry.sequence.job);
            *request = Some(entry.request);
        }
    }

    /// The cohort, for the steps that `quiet_steps` allows.
    #[inline]
    pub(super) fn only_cohort(&mut self) -> &mut Cohort {
        &mut self.cohorts.current
    }

    #[inline]
    fn admit(&mut self, key: Key, state: State) -> State {
        let entry = &mut self.entries[key];
        assert_eq!(entry.sequence.num_in_flight, 0, "a victim is admitted again only once its batches are delivered");
        (entry.place, self.places.end) = (self.places.end, self.places.end + 1);
        std::mem::replace(&mut entry.state, state)
    }

    #[inline]
    fn activate(&mut self, key: Key, pool: &mut impl Settles) {
        if let Some(membership) = self.entries[key].membership {
            self.cohorts[membership.cohort].remove_member(key);
            self.leave_cohort(key, pool);
            self.restore_order();
        }
    }

    /// Makes active the members whose last step is planned. They are all in the latest pass's cohort.
    fn activate_due_members(&mut self, pool: &mut KvPool) {
        while let Some(key) = self.cohorts.current.pop_due() {
            self.leave_cohort(key, pool);
        }
        self.restore_order();
        self.next_to_leave = self.cohort().next_to_leave().inspect(|key| self.entries.prefetch(*key));
    }

    fn sum_reaches(&mut self, batch: &Batch) {
        let reaches = self.engine.timing.reaches().iter().zip(self.cohorts.current.reach_sums(0));
        for (sums, (reach, of_cohort)) in self.reach_sums.iter_mut().zip(reaches) {
            *sums = if batch.has_cohort_step { of_cohort } else { ReachSums::default() };
            for &(key, tokens) in &batch.scheduled {
                match &self.entries[key].sequence {
                    own if own.is_decode(tokens) => {
                        sums.decode_context += u64::from(reach.keys(own.context(&self.engine) + tokens))
                    }
                    own => sums.add_prefill(*reach, own.num_computed, tokens),
                }
            }
        }
    }

    #[inline(never)]
    fn visit_until<E>(
        &mut self,
        place: u64,
        mut make: impl FnMut(&mut Entry, &Cohort) -> Result<Option<u64>, E>,
    ) -> Result<(), E> {
        let cohort = &mut self.cohorts.current;
        let is_due = |visit: &Visit, step| visit.step == step && visit.place < place;
        while let Some(visit) =
            cohort.visits.as_ref().and_then(|visits| visits.next()).filter(|visit| is_due(visit, cohort.planned() + 1))
        {
            let next = make(&mut self.entries[visit.member], cohort)?;
            cohort.visits.as_mut().expect("just seen").postpone(next);
        }
        Ok(())
    }

    /// A member becomes active, and its steps in flight become samples of its own.
    fn leave_cohort(&mut self, key: Key, pool: &mut impl Settles) {
        let entry = &mut self.entries[key];
        let Membership { cohort: number, joined_after } = entry.membership.expect("a member has joined");
        let cohort = &mut self.cohorts[number];
        let mut step = cohort.delivered();
        for age in 0..self.in_flight.len() {
            let expected = self.in_flight.get_mut(age);
            step += u64::from(expected.cohort == Some(number));
            if expected.cohort == Some(number) && step > joined_after {
                expected.samples.push(entry.sample_in(key, (step - joined_after) as u32));
            }
        }
        entry.leave(cohort, self.engine.stages, pool);
        self.members -= 1;
        self.active.push(key);
    }

    #[inline]
    fn restore_order(&mut self) {
        self.active.sort_unstable_by_key(|key| self.entries[*key].place);
        for age in 0..self.in_flight.len() {
            self.in_flight.get_mut(age).samples.sort_unstable_by_key(|sample| sample.place);
        }
    }
}

/// Any sequence but a member of a cohort.
impl Index<Key> for Sequences {
    type Output = Sequence;
    #[inline]
    fn index(&self, key: Key) -> &Sequence {
        let entry = &self.entries[key];
        assert!(entry.membership.is_none(), "a member's counts are stale");
        &entry.sequence
    }
}

impl IndexMut<Key> for Sequences {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut Sequence {
        let entry = &mut self.entries[key];
        assert!(entry.membership.is_none(), "a member's counts are stale");
        &mut entry.sequence
    }
}
