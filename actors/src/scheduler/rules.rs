//! What differs from one serving engine to another. Rules decide. They send no message, move no clock and record
//! nothing.

use std::sync::Arc;

use servesim_sim::Key;

use super::batch::{Batch, Turn};
use super::sequence::{Sequence, State};
use super::sequences::Sequences;
use super::sglang::Sglang;
use super::transfers::Transfers;
use super::vllm::Vllm;
use crate::engine::Engine;
use crate::kv_pool::KvPool;
use crate::protocol::Job;

/// All that a pass may change, and what it may schedule.
pub struct PassInputs<'a> {
    pub sequences: &'a mut Sequences,
    pub transfers: &'a mut Transfers,
    pub pool: &'a mut KvPool,
    pub turn: Turn,
}

pub enum Rules {
    Vllm(Vllm),
    Sglang(Box<Sglang>),
}

const OWN_POOL: &str = "rules and pool are made for one engine";

impl Rules {
    pub fn new(engine: &Arc<Engine>) -> Self {
        match engine.sglang {
            None => Self::Vllm(Vllm::new(engine)),
            Some(settings) => Self::Sglang(Box::new(Sglang::new(engine, settings))),
        }
    }

    /// Puts a new sequence into the waiting queue.
    #[inline]
    pub fn enqueue(&mut self, key: Key, sequences: &mut Sequences) {
        match self {
            Self::Vllm(rules) => rules.enqueue(key, sequences),
            Self::Sglang(rules) => rules.enqueue(key, sequences),
        }
    }

    /// Fills an empty batch.
    #[inline]
    pub fn plan(&mut self, PassInputs { sequences, transfers, pool, turn }: PassInputs, batch: &mut Batch) {
        match (self, pool) {
            (Self::Vllm(rules), KvPool::Paged(pool)) => rules.plan(sequences, transfers, pool, turn, batch),
            (Self::Sglang(rules), KvPool::Radix(pool)) => rules.plan(sequences, pool, turn, batch),
            _ => unreachable!("{OWN_POOL}"),
        }
    }

    /// Called before a running sequence gets `tokens` tokens, or as many as its answer has left.
    #[inline]
    pub fn deliver(&mut self, sequence: &mut Sequence, tokens: u32, pool: &mut KvPool) {
        match (self, pool) {
            (Self::Vllm(rules), KvPool::Paged(pool)) => rules.deliver(sequence, tokens, pool),
            (Self::Sglang(rules), KvPool::Radix(pool)) => rules.deliver(sequence, tokens, pool),
            _ => unreachable!("{OWN_POOL}"),
        }
    }

    /// How many of the `most` passes after `last` would contain only the cohort's step, if nothing arrives and no
    /// request finishes. Zero is always a safe answer.
    #[inline(always)]
    pub fn quiet_passes(&self, last: &Batch, sequences: &Sequences, pool: &KvPool, most: u32) -> u32 {
        match (self, pool) {
            (Self::Vllm(rules), KvPool::Paged(pool)) => rules.quiet_passes(last, sequences, pool, most),
            (Self::Sglang(rules), KvPool::Radix(pool)) => rules.quiet_passes(sequences, pool, most),
            _ => unreachable!("{OWN_POOL}"),
        }
    }

    /// Applies `passes` quiet passes to the rules and the pool. `take` runs the cohort's steps, and returns the blocks
    /// that they draw.
    #[inline]
    pub fn repeat(
        &mut self,
        passes: u32,
        sequences: &mut Sequences,
        pool: &mut KvPool,
        take: impl FnOnce(&mut Sequences) -> u32,
    ) {
        match (self, pool) {
            (Self::Vllm(rules), KvPool::Paged(pool)) => rules.repeat(take(sequences), pool),
            (Self::Sglang(rules), KvPool::Radix(pool)) => {
                rules.repeat(passes, sequences.cohort(), pool);
                take(sequences);
            }
            _ => unreachable!("{OWN_POOL}"),
        }
    }

    /// Called when a sequence is removed. `state` is the state that it was in.
    #[inline]
    pub fn forget(&mut self, key: Key, job: &Job, state: State, sequences: &Sequences) {
        match self {
            Self::Vllm(rules) if state == State::Waiting => rules.prune(sequences),
            Self::Vllm(_) => {}
            Self::Sglang(rules) => rules.forget(key, job, state),
        }
    }

    /// Called when the engine has no request and no batch left.
    #[inline]
    pub fn rest(&mut self) {
        if let Self::Sglang(rules) = self {
            rules.rest();
        }
    }
}
