//! A sequence's place on its scheduler's lists, and its way through batches and through a cohort.
//!
//! A member's own counts are frozen from when it joins, except for the batches that were in flight then. They are
//! computed from its course when it leaves. Its output blocks get their identities late, which is why no other sequence
//! may be able to match them.

use servesim_sim::{Ask, BatchShape, Key};

use super::cohort::{Cohort, Course};
use super::expected::Sample;
use super::sequence::{Sequence, State};
use crate::engine::Engine;
use crate::kv_pool::{Allocate, KvPool, PagedPool, RadixPool, Register, Retire, Settle};
use crate::speculation::HitRule;

pub struct Entry {
    pub sequence: Sequence,
    pub state: State,
    /// The same as in its job, which takes longer to reach.
    pub request: Key,
    /// Its number among the rank's arrivals.
    pub arrival: u64,
    /// The running list is ordered by this.
    pub place: u64,
    pub membership: Option<Membership>,
    /// Valid only while it is a member.
    pub course: Course,
}

#[derive(Clone, Copy)]
pub struct Membership {
    pub cohort: u8,
    /// The cohort's last step before it joined.
    pub joined_after: u64,
}

pub struct OutOfBlocks;

impl Entry {
    /// Adds its next `tokens` to a batch's shape, and counts them as computed. Returns what they sample, if anything.
    #[inline]
    pub fn launch(
        &mut self,
        key: Key,
        tokens: u32,
        shape: &mut BatchShape,
        engine: &Engine,
        seed: u64,
    ) -> Option<Sample> {
        let sequence = &mut self.sequence;
        let drafts = sequence.drafts_among(tokens);
        let is_due = self.state == State::Running && tokens > 0 && sequence.demand() > 0;
        assert!(
            is_due && drafts.is_none_or(|drafts| drafts <= engine.drafts()),
            "a batch contains only tokens that are due"
        );
        if sequence.is_decode(tokens) {
            shape.add_decodes(1, u64::from(sequence.context(engine) + tokens));
            shape.draft_tokens += tokens - 1;
        } else {
            shape.add_prefill(sequence.num_computed, tokens);
        }
        shape.logprobs = shape.logprobs.max(sequence.job.logprobs);
        sequence.num_computed += tokens;
        sequence.num_in_flight += tokens;
        let has_own_drafts = std::mem::replace(&mut sequence.is_decoding, drafts.is_some());
        let (drafts, mut accepted) = (drafts?, 0);
        // The drafts of a sequence that was not decoding are padding.
        if let Some(speculation) = engine.speculation.as_ref().filter(|_| drafts > 0 && has_own_drafts) {
            accepted = speculation.acceptances(seed, &sequence.job).next().expect("they have no end").min(drafts);
            sequence.job.verifications += 1;
        }
        sequence.num_placeholders += 1 + drafts;
        sequence.num_to_reject += drafts - accepted;
        Some(Sample { sequence: key, place: self.place, tokens, drafts: drafts as u16, accepted: accepted as u16 })
    }

    /// Retires and allocates a member's blocks for the cohort's next step. Returns the next step that needs a visit.
    #[inline]
    pub fn visit(&mut self, cohort: &Cohort, pool: &mut PagedPool) -> Result<Option<u64>, OutOfBlocks> {
        let (Sequence { job, lease, num_computed, num_in_flight, .. }, course) = (&mut self.sequence, &self.course);
        let joined_after = self.membership.expect("only a member is visited").joined_after;
        let (planned, delivered) = cohort.steps_since(joined_after);
        let new_tokens = delivered + course.accepted_by(delivered);
        let processed = *num_computed - *num_in_flight + new_tokens;
        if processed >= lease.expiry() {
            if planned > 0 {
                let tokens = job.num_tokens + new_tokens - uncached(cohort, pool);
                pool.ask(Register { lease, content: &job.content, tokens });
            }
            pool.ask(Retire { lease, processed });
        }
        if !pool.ask(Allocate { lease, chunk: course.chunk(planned + 1) }) {
            return Err(OutOfBlocks);
        }
        Ok(course.next_change(planned + 2, lease).map(|step| joined_after + u64::from(step)))
    }

    /// Retires a member's windows in SGLang, whose cohort draws all pages together. Returns the next step that needs a
    /// visit.
    pub fn visit_windows(&mut self, cohort: &Cohort, pool: &mut RadixPool) -> Option<u64> {
        let joined_after = self.membership.expect("only a member is visited").joined_after;
        let (planned, processed) = (cohort.steps_since(joined_after).0, self.known_tokens(cohort) - 1);
        let hold = self.sequence.lease.hold_mut();
        hold.has_decoded |= planned > 0;
        pool.begin_decode(hold, processed);
        self.course.next_change(planned + 2, &self.sequence.lease).map(|step| joined_after + u64::from(step))
    }

    /// The prompt plus the tokens delivered. Correct for a member too.
    #[inline]
    pub fn known_tokens(&self, cohort: &Cohort) -> u32 {
        let delivered = self.membership.map(|own| cohort.steps_since(own.joined_after).1);
        self.sequence.job.num_tokens + delivered.map_or(0, |steps| steps + self.course.accepted_by(steps))
    }

    /// A member's sample in one of the cohort's steps.
    #[inline]
    pub fn sample_in(&self, key: Key, step: u32) -> Sample {
        let (drafts, accepted) = (self.course.drafts, self.course.accepted_in(step) as u16);
        Sample { sequence: key, place: self.place, tokens: 1 + drafts, drafts: drafts as u16, accepted }
    }

    /// Gives a member the state that it would have if it had been scheduled on its own in every step.
    #[inline]
    pub fn leave(&mut self, cohort: &mut Cohort, stages: u32, pool: &mut impl Settles) {
        let joined_after = self.membership.take().expect("a member has joined").joined_after;
        let (sequence, course, (planned, delivered)) =
            (&mut self.sequence, &self.course, cohort.steps_since(joined_after));
        cohort.subtract(&sequence.job, course, joined_after);
        if cohort.delivered() >= joined_after {
            sequence.job.last_token = Some(cohort.last_delivery());
        }
        if planned == 0 {
            return;
        }
        let (new_tokens, in_flight) = (delivered + course.accepted_by(delivered), planned - delivered);
        sequence.job.num_tokens += new_tokens;
        sequence.job.verifications += if course.drafts > 0 { planned } else { 0 };
        sequence.num_computed += new_tokens + in_flight * (1 + course.drafts);
        sequence.num_in_flight += in_flight * (1 + course.drafts);
        sequence.num_placeholders += in_flight * (1 + course.drafts);
        sequence.num_to_reject +=
            in_flight * course.drafts - (course.accepted_by(planned) - course.accepted_by(delivered));
        sequence.next_pass = cohort.last_pass + u64::from(stages);
        pool.settle(sequence, course, cohort, joined_after);
    }
}

/// A pool from which a cohort draws its members' blocks together.
pub trait Settles {
    /// Brings the lease of a former member up to date.
    fn settle(&mut self, sequence: &mut Sequence, course: &Course, cohort: &Cohort, joined_after: u64);
}

impl Settles for PagedPool {
    #[inline]
    fn settle(&mut self, Sequence { job, lease, .. }: &mut Sequence, course: &Course, cohort: &Cohort, joined: u64) {
        self.ask(Settle { lease, tokens: course.chunk(cohort.steps_since(joined).0).end });
        self.ask(Register { lease, content: &job.content, tokens: job.num_tokens - uncached(cohort, self) });
    }
}

impl Settles for RadixPool {
    #[inline]
    fn settle(&mut self, sequence: &mut Sequence, course: &Course, cohort: &Cohort, joined_after: u64) {
        let hold = sequence.lease.hold_mut();
        hold.allocated = match cohort.last_draw() {
            None => sequence.num_computed,
            Some(delivered) => course.room_after((delivered + 1 - joined_after) as u32),
        };
        hold.has_decoded = true;
    }
}

impl Settles for KvPool {
    #[inline]
    fn settle(&mut self, sequence: &mut Sequence, course: &Course, cohort: &Cohort, joined_after: u64) {
        match self {
            Self::Paged(pool) => pool.settle(sequence, course, cohort, joined_after),
            Self::Radix(pool) => pool.settle(sequence, course, cohort, joined_after),
        }
    }
}

/// How many of a member's known tokens are not cached yet. A pass caches all known tokens, and a delivery then adds one
/// that is in no block.
#[inline]
fn uncached(cohort: &Cohort, pool: &PagedPool) -> u32 {
    u32::from(cohort.has_delivered_since || pool.hit_rule() == HitRule::NextToken)
}
