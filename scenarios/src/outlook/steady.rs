//! Whether a fleet keeps up with a load that no longer changes, judged on the later half of the time that it has had.
//!
//! Under overload, the backlog grows with every arrival and never stops. So the verdict is "overloaded" once the growth
//! is clearly above zero, and "keeps up" once it is clearly below the smallest overload that must be detected. Near
//! capacity that takes many requests, and far from capacity only a few.

use servesim_sim::SimTime;

use super::series::{Level, Period, Trend};
use super::{Lasting, Overload, Settling};

/// Growth in requests per conversation: the smallest overload that is always detected, and the threshold between the
/// two verdicts.
const PROMISED_GROWTH: f64 = 0.015;
const LEAST_GROWTH: f64 = 0.005;
/// In standard errors.
const CLEARLY_ABOVE: f64 = 5.5;
const CLEARLY_BELOW: f64 = 3.5;
/// The requests that a verdict needs, so that rare ones are among them; and those needed on a fleet with room.
const FEWEST_REQUESTS: f64 = 2048.0;
const FEWEST_WITH_ROOM: f64 = 512.0;
/// A cold cache can slow down a fast fleet for some seconds, which are many requests.
const SHORTEST_SECONDS: f64 = 10.0;
/// A replica has room below this share of its blocks and its slots.
const ROOM: f64 = 0.6;
/// Above this effort, a likely verdict is accepted as certain. At `MOST_EFFORT` a verdict is always given.
pub const EFFORT_FOR_CERTAINTY: u64 = 1_000_000;
const MOST_EFFORT: u64 = 4 * EFFORT_FOR_CERTAINTY;

/// What a verdict needs to know about the fleet, besides the series.
pub struct FleetState {
    /// The highest mean use of KV blocks or `max_num_seqs` slots on any replica since the previous look, as a share.
    pub fullest: f64,
    /// Whether no autoscaler added a replica in the period, or could add one now.
    pub is_at_its_largest: bool,
    /// Whether every autoscaler has reached its final size.
    pub is_sized: bool,
    pub replicas: usize,
    pub steps: u64,
    /// By workload.
    pub requests: Vec<u64>,
}

pub struct Judge {
    /// Closed loops alone wait for the fleet, and cannot overload it.
    pub has_open_loop: bool,
    /// Before this time, a workload with a low rate has had too few arrivals to judge.
    pub earliest: SimTime,
    steady_from: Option<SimTime>,
}

impl Judge {
    pub fn new(has_open_loop: bool, earliest: SimTime) -> Self {
        Self { has_open_loop, earliest, steady_from: None }
    }

    /// None if it cannot tell yet.
    pub fn look(&mut self, whole: Period, fleet: FleetState) -> Option<Lasting> {
        let period = whole.part(1, 2);
        let trend = |level| period.trend(level).expect("a look has marks for every slice");
        // A step costs about a hundredth of what a request does.
        let effort = whole.requests() as u64 + fleet.steps / 100;
        let is_swamped = period.last().backlog.waiting[0] > (50_000 + 100 * fleet.replicas as u64).min(500_000);
        let (is_late, is_over) = (effort >= EFFORT_FOR_CERTAINTY, effort >= MOST_EFFORT);
        let backlog = Level::BACKLOG.map(trend);

        let is_warming = period.part(1, 2).hit_ratio() > period.part(0, 2).hit_ratio() + 0.02;
        let may_pass = whole.requests() < FEWEST_REQUESTS
            || period.seconds() < SHORTEST_SECONDS
            || is_warming
            || !fleet.is_at_its_largest;
        let errors = if is_late { CLEARLY_ABOVE / 2.0 } else { CLEARLY_ABOVE };
        let grows = |trend: &&Trend| {
            trend.growth > LEAST_GROWTH.max(errors * trend.error)
                && (trend.rise > 2.0 * period.part(1, 2).own_backlog() || is_swamped)
        };
        if let Some(trend) = backlog.iter().find(grows).filter(|_| self.has_open_loop)
            && (!may_pass || is_late || is_swamped)
        {
            let (from, to) = (period.first().at, period.last().at);
            return Some(Lasting::Overloaded(Overload { from, to, growth: trend.growth, lasts: true, is_shed: false }));
        }

        let (in_flight, has_room) = (trend(Level::InFlight), fleet.fullest <= ROOM);
        let is_level = |level, share: f64| {
            let mean = period.mean(level);
            trend(level).rise <= share * mean + LEAST_GROWTH * period.starts() + 3.0 * mean.sqrt()
        };
        let has_built_up = period.starts() >= 2.0 * period.mean(Level::Conversations)
            && is_level(Level::Conversations, 0.05)
            && is_level(Level::InFlight, 0.05);
        self.steady_from = (has_built_up && fleet.is_sized).then(|| self.steady_from.unwrap_or(period.first().at));

        let is_flat = |trend: &Trend| {
            trend.growth < LEAST_GROWTH && (is_late || trend.growth + CLEARLY_BELOW * trend.error < PROMISED_GROWTH)
        };
        let keeps_up = !self.has_open_loop || (backlog.iter().all(is_flat) && (has_room || is_flat(&in_flight)));
        let has_seen_enough = whole.requests() >= if has_room { FEWEST_WITH_ROOM } else { FEWEST_REQUESTS }
            && period.last().at >= self.earliest;
        let is_steady = has_built_up && keeps_up && (has_seen_enough || is_late);
        (is_steady || is_over).then(|| {
            Lasting::KeepsUp(Settling {
                last_change: whole.first().at,
                steady_from: self.steady_from.unwrap_or(period.first().at),
                shown_by: period.last().at,
                requests: fleet.requests,
                effort,
                has_room,
                is_sized: fleet.is_sized || is_over,
                is_steady: is_steady && (fleet.is_sized || !is_over),
                aborted: period.gain(|backlog| backlog.aborted) / period.requests(),
                not_admitted: period.gain(|backlog| backlog.not_admitted) / period.requests(),
            })
        })
    }
}
