//! The waiting queue, in the order of the engine's scheduling policy.

use servesim_sim::{Key, MinQueue};

use crate::policy::queueing::{Place, Queueing, Standing, Victim};
use crate::scheduler::sequences::Sequences;

pub struct Waiting {
    policy: &'static dyn Queueing,
    /// A sequence that leaves while waiting stays here until it reaches the head.
    queue: MinQueue<Place, Key>,
    /// The entries that this pass has skipped.
    skipped: Vec<(Place, Key)>,
    preemptions: u64,
}

impl Waiting {
    pub fn new(policy: &'static dyn Queueing) -> Self {
        Self { policy, queue: MinQueue::default(), skipped: Vec::new(), preemptions: 0 }
    }

    #[inline]
    pub fn push(&mut self, key: Key, sequences: &Sequences) {
        self.queue.push(self.place(key, sequences, None), key);
    }

    pub fn push_preempted(&mut self, key: Key, sequences: &Sequences) {
        self.preemptions += 1;
        self.queue.push(self.place(key, sequences, Some(self.preemptions)), key);
    }

    #[inline]
    pub fn head(&mut self, sequences: &Sequences) -> Option<Key> {
        while let Some(&key) = self.queue.peek() {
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
        while let Some((place, key)) = self.skipped.pop() {
            self.queue.push(place, key);
        }
    }

    /// Starved entries never reach the head, so the entries of removed sequences are dropped once they are the
    /// majority.
    pub fn prune(&mut self, sequences: &Sequences) {
        if self.queue.len() > 2 * sequences.len() as usize {
            self.queue.retain(|key| sequences.contains(*key));
        }
    }

    pub fn preempts_the_latest(&self) -> bool {
        self.policy.victim() == Victim::LatestAdmitted
    }

    /// The position of the active sequence that gives up its blocks. The last running sequence must be active.
    pub fn victim(&self, sequences: &Sequences) -> usize {
        let active = sequences.active();
        if self.preempts_the_latest() {
            return active.len() - 1;
        }
        assert!(sequences.members() == 0, "the cohorts are dissolved before blocks run out");
        let place = |position: &usize| self.place(active[*position], sequences, None);
        (0..active.len()).max_by_key(place).expect("the request in need is running")
    }

    #[inline]
    fn place(&self, key: Key, sequences: &Sequences, preemption: Option<u64>) -> Place {
        self.policy.place(&sequences[key].job.view, Standing { arrival: sequences.arrival(key), preemption })
    }
}
