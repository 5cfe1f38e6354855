//! One rank's reports to those that see it with a delay: the router and Prometheus.
//!
//! No message is sent. The rank logs each change with its time, and keeps the entry for as long as that time can still
//! be asked about. So a stretch can be run late, and a view is computed only for the instants that are asked about.

use std::collections::VecDeque;

use servesim_sim::{SimTime, Span};

use super::reported_cache::ReportedCache;
use crate::protocol::{CacheChange, CacheEvents, CacheTier, Interest, Metrics};

/// The history of a value: each value with the time at which it was set. Before the first entry, the value is the
/// default.
#[derive(Default)]
struct History<T>(VecDeque<(SimTime, T)>);

impl<T: Copy + Default + PartialEq> History<T> {
    #[inline]
    fn note(&mut self, at: SimTime, value: T, lookback: Span) {
        if self.0.back().map(|(_, last)| *last).unwrap_or_default() != value {
            self.0.push_back((at, value));
            while self.0.get(1).is_some_and(|(since, _)| *since + lookback <= at) {
                self.0.pop_front();
            }
        }
    }

    #[inline]
    fn at(&self, at: SimTime) -> T {
        let later = self.0.partition_point(|(since, _)| *since <= at);
        later.checked_sub(1).map_or_else(T::default, |place| self.0[place].1)
    }
}

pub struct Reporter {
    interest: Interest,
    /// For each of the rank's batches in flight, oldest first, the changes that are published when it ends.
    in_flight: VecDeque<Vec<CacheChange>>,
    /// Whether the oldest batch is already counted as delivered, because it ends at this instant.
    is_ahead: bool,
    /// The changes that have not yet reached the router, each with the time of its publication.
    published: VecDeque<(SimTime, CacheTier, CacheChange)>,
    /// One for each [`CacheTier`].
    caches: [ReportedCache; 2],
    used_blocks: History<u32>,
    metrics: History<Metrics>,
    /// The requests that the last pass left waiting. The engine takes in new requests only before a pass, so its
    /// metrics don't count later arrivals.
    left_waiting: u32,
}

impl Reporter {
    pub fn new(interest: Interest) -> Self {
        let (in_flight, is_ahead, published, caches, used_blocks, metrics, left_waiting) = Default::default();
        Self { interest, in_flight, is_ahead, published, caches, used_blocks, metrics, left_waiting }
    }

    /// How many steps at the start of a stretch end so long before its last step that no view can tell them apart.
    pub fn steps_too_old(&self, ends: &[SimTime]) -> usize {
        let (lookback, last) = (self.interest.lookback(), ends[ends.len() - 1]);
        // A step's changes are published late, by up to as many steps as are in flight.
        ends.partition_point(|end| *end + lookback < last).saturating_sub(self.in_flight.len() + 1)
    }

    /// Changes outside a pass.
    pub fn on_change(&mut self, at: SimTime, tier: CacheTier, changes: Vec<CacheChange>, used_blocks: u32) {
        self.publish(at, tier, changes);
        self.note_blocks(at, used_blocks);
    }

    /// `changes` are the pass's changes to the cache, and `state` is the rank's state after the pass.
    #[inline]
    pub fn on_pass(&mut self, at: SimTime, has_batch: bool, changes: Vec<CacheChange>, state: Metrics) {
        self.left_waiting = state.waiting;
        self.note_blocks(at, state.used_blocks);
        if has_batch {
            self.in_flight.push_back(Vec::new());
        }
        let waits_for_the_step = self.interest.caches == Some(CacheEvents::AtStepEnd);
        match self.in_flight.back_mut() {
            Some(unpublished) if waits_for_the_step && unpublished.is_empty() => *unpublished = changes,
            Some(unpublished) if waits_for_the_step => unpublished.extend(changes),
            Some(_) => self.publish(at, CacheTier::Gpu, changes),
            // vLLM reports after a step with no work, too.
            None => {
                self.publish(at, CacheTier::Gpu, changes);
                self.note_metrics(at, state);
            }
        }
    }

    /// `state` is the rank's state after the delivery.
    #[inline]
    pub fn on_delivery(&mut self, at: SimTime, state: Metrics) {
        if !std::mem::take(&mut self.is_ahead) {
            let changes = self.in_flight.pop_front().expect("each batch was noted");
            self.publish(at, CacheTier::Gpu, changes);
        }
        self.note_metrics(at, state);
    }

    /// A step of a stretch ends at this instant. The rank runs it later, but a question asked now must see it as ended.
    pub fn anticipate_delivery(&mut self, now: SimTime, state: Metrics) {
        if !self.is_ahead && !self.in_flight.is_empty() {
            self.on_delivery(now, state);
            self.is_ahead = true;
        }
    }

    pub fn on_failure(&mut self, now: SimTime) {
        self.is_ahead = false;
        while let Some(changes) = self.in_flight.pop_front() {
            self.publish(now, CacheTier::Gpu, changes);
        }
        self.note_metrics(now, Metrics::default());
    }

    #[inline]
    pub fn used_blocks(&self, at: SimTime) -> u32 {
        self.used_blocks.at(at)
    }

    /// The metrics of the last step that ended by `at`.
    #[inline]
    pub fn metrics(&self, at: SimTime) -> Metrics {
        self.metrics.at(at)
    }

    /// The cache with all changes published by `at`. `at` must not decrease from call to call.
    #[inline]
    pub fn cache(&mut self, tier: CacheTier, at: SimTime) -> &ReportedCache {
        self.apply_until(at);
        &self.caches[tier as usize]
    }

    #[inline]
    fn note_blocks(&mut self, at: SimTime, used_blocks: u32) {
        if self.interest.used_blocks {
            self.used_blocks.note(at, used_blocks, self.interest.delay);
        }
    }

    #[inline]
    fn note_metrics(&mut self, at: SimTime, state: Metrics) {
        if self.interest.metrics.is_some() {
            let metrics = Metrics { waiting: state.waiting.min(self.left_waiting), ..state };
            self.metrics.note(at, metrics, self.interest.lookback());
        }
    }

    #[inline]
    fn publish(&mut self, at: SimTime, tier: CacheTier, changes: Vec<CacheChange>) {
        if changes.is_empty() || self.interest.caches.is_none() {
            return;
        }
        self.published.extend(changes.into_iter().map(|change| (at, tier, change)));
        if let Some(visible_until) = at.0.checked_sub(self.interest.delay.0) {
            self.apply_until(SimTime(visible_until));
        }
    }

    #[inline]
    fn apply_until(&mut self, until: SimTime) {
        while let Some((_, tier, change)) = self.published.pop_front_if(|(at, ..)| *at <= until) {
            self.caches[tier as usize].apply(change);
        }
    }
}
