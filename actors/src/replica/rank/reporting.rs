//! Reports a rank's work to its subscribers: the log of KV events, the router's directory, and its [`Reporter`].

use servesim_sim::SimTime;

use super::Rank;
use crate::kv_pool::Host;
use crate::protocol::{CacheChange, CacheTier, Context, LogEntry, Metrics};
use crate::replica::reporter::Reporter;

impl Rank {
    /// Notes what has changed outside a pass.
    pub fn report_pool(&mut self, context: &mut Context) {
        let (now, on_gpu) = (context.now(), self.take_changes(context));
        let on_host = self.pool.host().map(Host::take_journal).unwrap_or_default();
        self.update_directory(&on_host, context);
        if let Some(reporter) = &mut self.reporter {
            reporter.on_change(now, CacheTier::Gpu, on_gpu, self.pool.used());
            reporter.on_change(now, CacheTier::Host, on_host, self.pool.used());
        }
    }

    pub(super) fn report_pass(&mut self, at: SimTime, has_batch: bool, context: &mut Context) {
        let (changes, state) = (self.take_changes(context), self.state());
        self.reporter().on_pass(at, has_batch, changes, state);
    }

    pub(super) fn report_delivery(&mut self, at: SimTime) {
        let state = self.state();
        self.reporter().on_delivery(at, state);
    }

    pub fn anticipate_delivery(&mut self, now: SimTime) {
        let state = self.state();
        self.reporter().anticipate_delivery(now, state);
    }

    /// Makes the passes of a stretch: those too old for any view together, and the rest one by one.
    pub(super) fn repeat_and_report(&mut self, times: &[SimTime], context: &mut Context) {
        let (old, recent) = times.split_at(self.reporter().steps_too_old(times));
        for steps in [old].into_iter().filter(|old| !old.is_empty()).chain(recent.chunks(1)) {
            let at = steps[steps.len() - 1];
            self.report_delivery(at);
            self.scheduler.repeat(steps, &mut self.pool, &mut context.trace);
            self.report_pass(at, true, context);
        }
    }

    #[inline]
    pub fn reporter(&mut self) -> &mut Reporter {
        self.reporter.as_mut().expect("only a rank with subscribers reports")
    }

    #[inline]
    fn state(&self) -> Metrics {
        let (waiting, running) = self.scheduler.counts();
        Metrics { waiting, running, used_blocks: self.pool.used() }
    }

    #[inline]
    fn take_changes(&mut self, context: &mut Context) -> Vec<CacheChange> {
        let changes = self.pool.take_journal();
        if self.subscribers.cache_log {
            changes.iter().for_each(|change| context.log(|| LogEntry::Cache(self.id, change.clone())));
        }
        self.update_directory(&changes, context);
        changes
    }

    #[inline]
    fn update_directory(&self, changes: &[CacheChange], context: &mut Context) {
        if self.subscribers.interest.directory && !changes.is_empty() {
            let now = context.now();
            context.directory.as_mut().expect("the router has made one").note(now, self.id.replica, changes);
        }
    }
}
