//! The requests that have no token yet, wherever they wait and in whatever order they are served.

use crate::protocol::{FirstToken, Outcome, Refusal, RequestRecord, RequestView, Stage};

/// Requests, their prompt tokens and their `max_tokens`. A queue's order can hide much work in a few requests.
pub type Work = [u64; 3];

/// The backlog now, and totals since the run began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Backlog {
    pub waiting: Work,
    pub offered: Work,
    pub aborted: u64,
    pub not_admitted: u64,
    /// The requests that got a first token. `prompt_tokens`, `cached_tokens` and `own_time` are sums over these.
    pub answered: u64,
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    /// The nanoseconds of TTFT that do not depend on the length of any queue.
    pub own_time: u128,
}

#[inline]
fn work(view: &RequestView) -> Work {
    [1, view.prompt_tokens.into(), view.max_tokens.into()]
}

impl Backlog {
    #[inline]
    pub(super) fn arrive(&mut self, view: &RequestView) {
        for (measure, amount) in work(view).into_iter().enumerate() {
            self.waiting[measure] += amount;
            self.offered[measure] += amount;
        }
    }

    #[inline]
    pub(super) fn answer(&mut self, FirstToken { view, cached, stages: spent, .. }: &FirstToken) {
        self.leave(view);
        self.answered += 1;
        self.prompt_tokens += u64::from(view.prompt_tokens);
        self.cached_tokens += u64::from(cached.tokens);
        self.own_time += u128::from((spent[Stage::FrontEnd] + spent[Stage::Step] + spent[Stage::Prefill]).0);
    }

    #[inline]
    pub(super) fn depart(&mut self, record: &RequestRecord) {
        if record.first_token.is_none() {
            self.leave(&record.view);
        }
        self.aborted += u64::from(record.outcome == Outcome::Aborted && !record.ran_out_of_memory);
        self.not_admitted += u64::from(record.outcome == Outcome::Rejected(Refusal::Admission));
    }

    #[inline]
    fn leave(&mut self, view: &RequestView) {
        self.waiting.iter_mut().zip(work(view)).for_each(|(waiting, amount)| *waiting -= amount);
    }
}
