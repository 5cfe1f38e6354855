//! The virtual clock, and the one order in which messages are delivered.
//!
//! Earlier instants come first. Within an instant:
//!
//! 1. [`Alarm`]s, by their owner's index: batches end.
//! 2. Told messages, by [`Phase`] and then in the order sent.
//! 3. [`Turn`]s, by their owner's index: scheduling passes, which so see all that the instant brought.
//!
//! A message sent for the current instant joins that order at once, ahead of any later phase. Alarms and turns go by
//! index, and not by when they were set, so that an actor which skips quiet steps keeps its place among the others.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use crate::{MinQueue, MinTree, SimTime, Winner};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Something ended: completions free what arrivals will claim.
    Complete,
    /// The fleet changes, or a client gives up.
    Control,
    /// Something new asks to be served.
    Arrive,
}

/// A message that its sender can move or withdraw. Each index has at most one.
pub struct Alarm(pub usize);

/// A call to act once the instant has nothing else to deliver.
pub struct Turn(pub usize);

pub struct Queue<M> {
    now: SimTime,
    alarms: MinTree,
    /// The instant's last alarm, which has rung and is still in the tree. Its owner nearly always sets it again at
    /// once, and taking it out first would double the work.
    rung: Option<usize>,
    /// Most messages are for the instant that they are sent in, and need no heap.
    present: [VecDeque<M>; 3],
    turns: BinaryHeap<Reverse<usize>>,
    /// The highest index that has had a turn in this instant, or zero.
    turns_reached: usize,
    /// The messages and turns in `present` and `turns`.
    pending: usize,
    future: MinQueue<Slot, M>,
    sent: u64,
    /// How many were left in `future` by the last search for withdrawn ones.
    kept: usize,
}

/// A future message's instant, its phase and its number among those sent, which compare as one number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Slot(u128);

impl Slot {
    #[inline]
    fn new(at: SimTime, phase: Phase, number: u64) -> Self {
        Self(u128::from(at.0) << 64 | u128::from((phase as u64) << 62 | number))
    }

    #[inline]
    fn at(self) -> SimTime {
        SimTime((self.0 >> 64) as u64)
    }

    #[inline]
    fn phase(self) -> usize {
        (self.0 as u64 >> 62) as usize
    }
}

impl<M> Default for Queue<M> {
    fn default() -> Self {
        Self {
            now: SimTime::ZERO,
            alarms: MinTree::default(),
            rung: None,
            present: Default::default(),
            turns: BinaryHeap::new(),
            turns_reached: 0,
            pending: 0,
            future: MinQueue::default(),
            sent: 0,
            kept: 0,
        }
    }
}

impl<M: From<Alarm> + From<Turn>> Queue<M> {
    #[inline]
    pub fn now(&self) -> SimTime {
        self.now
    }

    /// Delivers `message` in this instant.
    #[inline(always)]
    pub fn tell<T>(&mut self, phase: Phase, message: T)
    where
        M: From<T>,
    {
        self.pending += 1;
        self.present[phase as usize].push_back(M::from(message));
    }

    #[inline(always)]
    pub fn tell_at<T>(&mut self, at: SimTime, phase: Phase, message: T)
    where
        M: From<T>,
    {
        self.schedule(at, phase, M::from(message));
    }

    #[inline]
    fn schedule(&mut self, at: SimTime, phase: Phase, message: M) {
        if at == self.now {
            return self.tell::<M>(phase, message);
        }
        assert!(at > self.now, "time never reverses");
        self.sent += 1;
        self.future.push(Slot::new(at, phase, self.sent), message);
    }

    /// Drops future messages for which `is_void` is true: at once if they are next in the queue, and the others
    /// whenever the queue has doubled.
    #[inline]
    pub fn withdraw(&mut self, is_void: impl Fn(&M) -> bool) {
        while self.future.peek().is_some_and(&is_void) {
            self.future.pop();
        }
        if self.future.len() > 2 * self.kept {
            self.future.retain(|message| !is_void(message));
            self.kept = self.future.len();
        }
    }

    /// Replaces the alarm of `index`.
    #[inline]
    pub fn set_alarm(&mut self, index: usize, at: Option<SimTime>) {
        assert!(at.is_none_or(|at| at >= self.now), "time never reverses");
        self.rung.take_if(|rung| *rung == index);
        self.remove_rung();
        self.alarms.set(index, at.map(|at| at.0));
    }

    #[inline]
    pub fn request_turn(&mut self, index: usize) {
        self.pending += 1;
        self.turns.push(Reverse(index));
    }

    /// Records that `index` acts now, whether or not it had to request its turn.
    #[inline]
    pub fn begin_turn(&mut self, index: usize) {
        self.turns_reached = self.turns_reached.max(index);
    }

    /// Whether `index` would have had its turn by now, had it requested one when this instant began.
    #[inline]
    pub fn is_past_turn(&self, index: usize) -> bool {
        index < self.turns_reached
    }

    /// Whether the current instant has nothing more to deliver, so that a turn requested now would come next.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        self.pending == 0 && !self.alarm_is_due()
    }

    /// Whether nothing but alarms is due after the current instant.
    pub fn has_only_alarms(&self) -> bool {
        self.future.is_empty()
    }

    /// The next message of the current instant.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<M> {
        if self.alarm_is_due() {
            let Winner { index, is_tied } = self.alarms.winner();
            if is_tied {
                self.alarms.set(index, None);
            } else {
                self.rung = Some(index);
            }
            return Some(Alarm(index).into());
        }
        self.pending = self.pending.checked_sub(1)?;
        match self.present.iter_mut().find(|told| !told.is_empty()) {
            Some(told) => told.pop_front(),
            None => self.turns.pop().map(|Reverse(index)| Turn(index).into()),
        }
    }

    /// The next instant that has a message, once `pop` has emptied the current one.
    #[inline(always)]
    pub fn next_instant(&mut self) -> Option<SimTime> {
        self.remove_rung();
        let alarm = self.alarms.min().map(SimTime);
        match (alarm, self.future.min().map(Slot::at)) {
            (Some(alarm), Some(told)) => Some(alarm.min(told)),
            (alarm, told) => alarm.or(told),
        }
    }

    /// Moves the clock to what `next_instant` returned.
    #[inline(always)]
    pub fn advance(&mut self, to: SimTime) {
        debug_assert_eq!(Some(to), self.next_instant());
        (self.now, self.turns_reached) = (to, 0);
        while self.future.min().is_some_and(|slot| slot.at() == to) {
            let (slot, message) = self.future.pop().expect("just seen");
            self.pending += 1;
            self.present[slot.phase()].push_back(message);
        }
    }

    #[inline]
    fn alarm_is_due(&self) -> bool {
        self.rung.is_none() && self.alarms.min() == Some(self.now.0)
    }

    #[inline]
    fn remove_rung(&mut self) {
        if let Some(index) = self.rung.take() {
            self.alarms.set(index, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl From<Alarm> for String {
        fn from(Alarm(index): Alarm) -> Self {
            format!("alarm {index}")
        }
    }

    impl From<Turn> for String {
        fn from(Turn(index): Turn) -> Self {
            format!("turn {index}")
        }
    }

    #[test]
    fn order_is_time_then_phase_then_sequence() {
        let mut queue = Queue::<String>::default();
        queue.tell_at(SimTime(9), Phase::Complete, "later");
        queue.tell_at(SimTime(5), Phase::Arrive, "first arrival");
        queue.tell_at(SimTime(5), Phase::Arrive, "second arrival");
        queue.tell_at(SimTime(5), Phase::Complete, "completion");
        queue.set_alarm(3, Some(SimTime(5)));
        queue.set_alarm(1, Some(SimTime(2)));
        queue.set_alarm(1, Some(SimTime(5)));
        assert_eq!((queue.pop(), queue.next_instant()), (None, Some(SimTime(5))));

        queue.advance(SimTime(5));
        queue.request_turn(2);
        queue.request_turn(0);
        queue.tell(Phase::Control, "control");
        let order: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        let expected =
            ["alarm 1", "alarm 3", "completion", "control", "first arrival", "second arrival", "turn 0", "turn 2"];
        assert_eq!(order, expected);
        assert_eq!(queue.next_instant(), Some(SimTime(9)));
    }

    #[test]
    fn withdrawn_messages_neither_pile_up_nor_move_the_clock() {
        let mut queue = Queue::<String>::default();
        queue.tell_at(SimTime(1), Phase::Control, "void");
        queue.tell_at(SimTime(2), Phase::Control, "kept");
        for at in 3..1000 {
            queue.tell_at(SimTime(at), Phase::Control, "void");
            queue.withdraw(|message| message == "void");
            assert!(queue.future.len() <= 2);
        }
        assert_eq!(queue.next_instant(), Some(SimTime(2)));
    }
}
