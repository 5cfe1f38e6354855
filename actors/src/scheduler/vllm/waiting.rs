//! The waiting queue, in the order of the engine's scheduling policy.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use servesim_sim::Key;

use crate::policy::queueing::{Place, Queueing, Standing};
use crate::scheduler::sequences::Sequences;

pub struct Waiting {
    policy: &'static dyn Queueing,
    /// A sequence that leaves while waiting stays here until it reaches the head.
    queue: BinaryHeap<Reverse<(Place, Key)>>,
    /// The entries that this pass has skipped.
    skipped: Vec<Reverse<(Place, Key)>>,
    preemptions: u64,
}

impl Waiting {
    pub fn new(policy: &'static dyn Queueing) -> Self {
        Self { policy, queue: BinaryHeap::new(), skipped: Vec::new(), preemptions: 0 }
    }

    #[inline]
    pub fn push(&mut self, key: Key, sequences: &Sequences) {
        self.queue.push(Reverse((self.place(key, sequences, None), key)));
    }

    pub fn push_preempted(&mut self, key: Key, sequences: &Sequences) {
        self.preemptions += 1;
        self.queue.push(Reverse((self.place(key, sequences, Some(self.preemptions)), key)));
    }

    #[inline]
    pub fn head(&mut self, sequences: &Sequences) -> Option<Key> {
        while let Some(&Reverse((_, key))) = self.queue.peek() {
            if sequences.contains(key) {
                return Some(key);
            }
            self.queue.pop();
        }
        None
    }

    #[inline]
    pub fn pop(&mut self) {
        self.queue.pop();
    }

    /// Hides the head until the pass ends.
    pub fn skip_head(&mut self) {
        self.skipped.extend(self.queue.pop());
    }

    #[inline]
    pub fn end_pass(&mut self) {
        while let Some(hidden) = self.skipped.pop() {
            self.queue.push(hidden);
        }
    }

    /// Starved entries never reach the head, so the entries of removed sequences are dropped once they are the
    /// majority.
    pub fn prune(&mut self, sequences: &Sequences) {
        if self.queue.len() > 2 * sequences.len() as usize {
            self.queue.retain(|Reverse((_, key))| sequences.contains(*key));
        }
    }

    /// The position of the running sequence that gives up its blocks.
    pub fn victim(&self, sequences: &Sequences) -> usize {
        assert!(sequences.members() == 0, "the cohorts are dissolved before blocks run out");
        self.policy.victim(&mut sequences.active().iter().map(|key| self.place(*key, sequences, None)))
    }

    #[inline]
    fn place(&self, key: Key, sequences: &Sequences, preemption: Option<u64>) -> Place {
        self.policy.place(&sequences[key].job.view, Standing { arrival: sequences.arrival(key), preemption })
    }
}
