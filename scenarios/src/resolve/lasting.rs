//! Decides which workloads are *lasting*: they stand for a load that would continue after the scenario's end.
//!
//! A constant rate or a closed loop is lasting, however short its duration. So is the last rate of a schedule. A trace
//! with its own times, a daily curve, and a schedule that ends before its last point describe only the time that they
//! cover.

use servesim_sim::{SimTime, Span};

use super::{Scenario, Workload};
use crate::spec::{ScalarOr, Schedule, WorkloadSpec};
use crate::traffic::{expected_starts, mean_turns};

/// Sets `lasts` on each workload.
pub(super) fn mark(workloads: &mut [Workload]) {
    let ends: Vec<_> = workloads.iter().map(Workload::written_end).collect();
    let starts: Vec<_> = workloads.iter().map(|workload| SimTime::ZERO + workload.spec.start).collect();
    for (position, workload) in workloads.iter_mut().enumerate() {
        let (start, end) = (starts[position], ends[position]);
        // A workload is meant to end if it runs entirely within another one, or if another one starts at its end.
        let is_episode = end.is_some_and(|end| {
            starts.iter().zip(&ends).any(|(other_start, other_end)| {
                (*other_start < start && other_end.is_some_and(|other_end| other_end > end)) || *other_start == end
            })
        });
        workload.lasts = !is_episode && (workload.client.closed_loop || workload.last_rate().is_some());
    }
}

impl Workload {
    /// The workload's final rate in conversations per second, and when that rate begins. None if it could not continue.
    pub fn last_rate(&self) -> Option<(f64, SimTime)> {
        let spec = &self.spec;
        let (rate, since) = match spec.rate.as_ref()? {
            ScalarOr::Scalar(rate) => (*rate, Span::ZERO),
            ScalarOr::Mapping(schedule @ (Schedule::Steps(points) | Schedule::Ramp(points))) => {
                let last = points.last()?;
                let in_force = last.at + Span(matches!(schedule, Schedule::Steps(_)).into());
                let before = expected_starts(spec, last.at);
                let is_reached = spec.duration.is_none_or(|duration| duration >= in_force)
                    && spec.requests.is_none_or(|requests| requests as f64 >= before * mean_turns(spec));
                is_reached.then_some((last.rate, last.at))?
            }
            ScalarOr::Mapping(Schedule::Daily { .. } | Schedule::Csv(_)) => return None,
        };
        (rate > 0.0).then(|| (rate * self.speedup(), self.time_at(since)))
    }

    /// Whether the arrivals follow a trace's times or a rate schedule.
    pub fn varies(&self) -> bool {
        !self.client.closed_loop && !matches!(self.spec.rate, Some(ScalarOr::Scalar(_)))
    }

    /// Whether the workload is lasting, and its final rate is also its highest.
    pub fn lasts_at_its_peak(&self) -> bool {
        self.lasts
            && match &self.spec.rate {
                Some(ScalarOr::Mapping(Schedule::Steps(points) | Schedule::Ramp(points))) => {
                    points.iter().all(|point| point.rate <= points[points.len() - 1].rate)
                }
                _ => true,
            }
    }

    pub fn speedup(&self) -> f64 {
        self.spec.speedup.unwrap_or(1.0)
    }

    /// Converts the workload's own time to the run's time, applying `start` and `speedup`.
    pub fn time_at(&self, own: Span) -> SimTime {
        SimTime::ZERO + self.spec.start + Span::from_seconds(own.seconds() / self.speedup())
    }

    /// When the last conversation is expected to start, if that is known without reading a trace.
    fn written_end(&self) -> Option<SimTime> {
        let counted = match (&self.spec.rate, self.spec.requests) {
            (Some(ScalarOr::Scalar(rate)), Some(requests)) => {
                Some(Span::from_seconds(requests as f64 / mean_turns(&self.spec) / rate))
            }
            _ => None,
        };
        self.spec.duration.into_iter().chain(counted).min().map(|own| self.time_at(own))
    }
}

impl Scenario {
    pub fn has_lasting_load(&self) -> bool {
        self.workloads.iter().any(|workload| workload.lasts)
    }

    /// A copy in which the lasting workloads never end, and no request is measured. Only a probe can run it.
    pub(crate) fn endless(&self) -> Self {
        let mut endless = self.clone();
        for Workload { spec, .. } in endless.workloads.iter_mut().filter(|workload| workload.lasts) {
            *spec = WorkloadSpec { duration: None, requests: None, repeat: spec.trace.is_some(), ..spec.clone() };
        }
        endless.workloads.iter_mut().for_each(|workload| workload.client.measured_from = SimTime::NEVER);
        endless
    }

    /// When the lasting workloads have all started and reached their last rates, and the events are over. An event is
    /// left out if it lies beyond both the written traffic and `reach` requests.
    pub(crate) fn last_change(&self, reach: f64) -> SimTime {
        let lasting = || self.workloads.iter().filter(|workload| workload.lasts);
        let since = |own: &Workload| own.last_rate().map_or(SimTime::ZERO + own.spec.start, |(_, since)| since);
        let rates = lasting().filter_map(|own| Some(own.last_rate()?.0 * mean_turns(&own.spec)));
        let within_reach = SimTime::ZERO + Span::from_seconds(reach / rates.sum::<f64>().max(1.0));
        let horizon = self.workloads.iter().filter_map(Workload::written_end).fold(within_reach, SimTime::max);
        let events = self.spec.events.iter().filter(|event| SimTime::ZERO + event.at <= horizon);
        let over = events.map(|event| {
            let resizes = event.resize.or(event.resize_prefill).is_some();
            SimTime::ZERO + event.at + if resizes { event.startup.unwrap_or(crate::spec::STARTUP) } else { Span::ZERO }
        });
        lasting().map(since).chain(over).max().unwrap_or_default()
    }
}
