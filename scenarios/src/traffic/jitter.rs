//! Delays each conversation at random, and keeps them in the order of their new times.

use std::collections::BTreeMap;

use servesim_actors::protocol::Conversation;
use servesim_sim::{Draws, Span};

pub struct Jitter {
    seed: u64,
    most: Span,
    /// The waiting conversations, in order of their new time and then of their original order.
    waiting: BTreeMap<(Span, u64), Conversation>,
    taken: u64,
    /// No conversation that is still to come has an earlier time. None once all have come.
    latest: Option<Span>,
}

impl Jitter {
    pub fn new(seed: u64, most: Span) -> Self {
        Self { seed, most, waiting: BTreeMap::new(), taken: 0, latest: Some(Span::ZERO) }
    }

    /// Whether another conversation must be pushed before the earliest one is known.
    pub fn wants_more(&self) -> bool {
        self.latest.is_some_and(|latest| self.waiting.first_key_value().is_none_or(|((first, _), _)| *first > latest))
    }

    /// Adds the next conversation in the original order, or None at the end. A session's turns all get the same delay,
    /// and so keep their order.
    pub fn push(&mut self, next: Option<(Span, Conversation)>) {
        self.latest = next.as_ref().map(|(time, _)| *time);
        if let Some((time, conversation)) = next {
            let draw = Draws::new(self.seed, "jitter", conversation.first.view.session.unwrap_or(self.taken)).nth(0);
            let delay = Span(((u128::from(draw) * u128::from(self.most.0)) >> 64) as u64);
            self.waiting.insert((time + delay, self.taken), conversation);
            self.taken += 1;
        }
    }

    pub fn pop(&mut self) -> Option<(Span, Conversation)> {
        self.waiting.pop_first().map(|((time, _), conversation)| (time, conversation))
    }
}
