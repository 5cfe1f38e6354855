//! What became of one workload's requests.

use servesim_sim::{SimTime, Span};

use crate::protocol::{Metric, Outcome, Refusal, RequestRecord};

/// What a request must meet to count towards goodput.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    pub ttft: Option<Span>,
    pub tpot: Option<Span>,
    pub e2e: Option<Span>,
}

impl Bounds {
    #[inline]
    pub(super) fn are_met_by(&self, record: &RequestRecord) -> bool {
        self.ttft.is_none_or(|bound| record.ttft() <= Some(bound))
            && self.tpot.is_none_or(|bound| record.tpot() <= Some(bound))
            && self.e2e.is_none_or(|bound| record.e2e() <= bound)
    }
}

/// The measured requests that were aborted, and so are missing from some latencies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timeouts {
    all: u64,
    unanswered: u64,
}

impl Timeouts {
    #[inline]
    pub(super) fn add(&mut self, record: &RequestRecord) {
        if record.measured && record.outcome == Outcome::Aborted {
            self.all += 1;
            self.unanswered += u64::from(record.first_token.is_none());
        }
    }

    pub fn missing_from(self, metric: Metric) -> u64 {
        match metric {
            Metric::E2e => self.all,
            Metric::Ttft | Metric::Queue => self.unanswered,
            Metric::Itl | Metric::Tpot => 0,
        }
    }
}

/// Requests that arrived during the warm-up are counted in `warm_up`, and in no other field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub warm_up: u64,
    pub completed: u64,
    /// The rejected requests, with one field for each reason.
    pub too_long: u64,
    pub asked_too_much: u64,
    pub not_admitted: u64,
    pub without_replica: u64,
    pub too_large_for_pool: u64,
    pub aborted: u64,
    /// The aborted requests that the server dropped for lack of KV memory.
    pub out_of_memory: u64,
    pub preemptions: u64,
    pub retries: u64,
    /// The requests that belong to a session, and the requests whose priority is not 0.
    pub in_sessions: u64,
    pub prioritised: u64,
    pub last_arrival: SimTime,
    pub last_end: SimTime,
    /// This field and all below count only completed requests.
    pub truncated: u64,
    pub good: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The sum of the squared prompt lengths, and the sum over all output tokens of each token's context.
    pub squared_input_tokens: u128,
    pub context_tokens: u128,
    pub cached_tokens: u64,
    pub host_cached_tokens: u64,
    pub shared_cached_tokens: u64,
    /// The sum of E2E minus the time in queues, in nanoseconds.
    pub service_time: u128,
}

impl Tally {
    pub fn rejected(&self) -> u64 {
        self.too_long + self.asked_too_much + self.not_admitted + self.without_replica + self.too_large_for_pool
    }

    pub fn arrived(&self) -> u64 {
        self.completed + self.rejected() + self.aborted
    }

    #[inline]
    pub(super) fn add(&mut self, record: &RequestRecord, good: bool) {
        if !record.measured {
            self.warm_up += 1;
            return;
        }
        self.preemptions += u64::from(record.preemptions);
        (self.last_arrival, self.last_end) = (self.last_arrival.max(record.arrival), self.last_end.max(record.finish));
        self.retries += u64::from(record.retries);
        self.in_sessions += u64::from(record.view.session.is_some());
        self.prioritised += u64::from(record.view.priority != 0);
        match record.outcome {
            Outcome::Rejected(Refusal::TooLong) => self.too_long += 1,
            Outcome::Rejected(Refusal::MaxTokens) => self.asked_too_much += 1,
            Outcome::Rejected(Refusal::Admission) => self.not_admitted += 1,
            Outcome::Rejected(Refusal::NoReplica) => self.without_replica += 1,
            Outcome::Rejected(Refusal::PoolTooSmall) => self.too_large_for_pool += 1,
            Outcome::Aborted => {
                self.out_of_memory += u64::from(record.ran_out_of_memory);
                self.aborted += 1;
            }
            Outcome::Completed => {
                self.completed += 1;
                self.truncated += u64::from(record.truncated);
                self.good += u64::from(good);
                self.input_tokens += u64::from(record.view.prompt_tokens);
                self.output_tokens += u64::from(record.output_tokens);
                let (prompt, answer) = (u64::from(record.view.prompt_tokens), u64::from(record.output_tokens));
                self.squared_input_tokens += u128::from(prompt * prompt);
                self.context_tokens += u128::from(answer * (prompt + answer / 2));
                self.cached_tokens += u64::from(record.cached.tokens);
                self.host_cached_tokens += u64::from(record.cached.on_host - record.cached.shared);
                self.shared_cached_tokens += u64::from(record.cached.shared);
                self.service_time += u128::from((record.e2e() - record.queued).0);
            }
        }
    }
}

impl<'a> std::iter::Sum<&'a Tally> for Tally {
    fn sum<I: Iterator<Item = &'a Tally>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |a, b| Self {
            warm_up: a.warm_up + b.warm_up,
            completed: a.completed + b.completed,
            too_long: a.too_long + b.too_long,
            too_large_for_pool: a.too_large_for_pool + b.too_large_for_pool,
            out_of_memory: a.out_of_memory + b.out_of_memory,
            asked_too_much: a.asked_too_much + b.asked_too_much,
            not_admitted: a.not_admitted + b.not_admitted,
            without_replica: a.without_replica + b.without_replica,
            aborted: a.aborted + b.aborted,
            preemptions: a.preemptions + b.preemptions,
            retries: a.retries + b.retries,
            in_sessions: a.in_sessions + b.in_sessions,
            prioritised: a.prioritised + b.prioritised,
            last_arrival: a.last_arrival.max(b.last_arrival),
            last_end: a.last_end.max(b.last_end),
            truncated: a.truncated + b.truncated,
            good: a.good + b.good,
            input_tokens: a.input_tokens + b.input_tokens,
            output_tokens: a.output_tokens + b.output_tokens,
            squared_input_tokens: a.squared_input_tokens + b.squared_input_tokens,
            context_tokens: a.context_tokens + b.context_tokens,
            cached_tokens: a.cached_tokens + b.cached_tokens,
            host_cached_tokens: a.host_cached_tokens + b.host_cached_tokens,
            shared_cached_tokens: a.shared_cached_tokens + b.shared_cached_tokens,
            service_time: a.service_time + b.service_time,
        })
    }
}
