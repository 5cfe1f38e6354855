//! Seeded runs of events, from the ordinary to the extremes of every field.

use servesim_actors::protocol::{Metric, TraceEvent};
use servesim_actors::window_device::{Fold, Layout, Windows};
use servesim_sim::{SimTime, Span};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const SECOND: u64 = Span::SECOND.0;
pub const ONE_REPLICA: Layout = Layout { bands: 1, replicas: 1, window: None, period: None };

/// One gap between tokens, on the first replica.
pub fn gap(at: u64, value: u64, weight: u32) -> TraceEvent {
    TraceEvent { at, value, weight, replica: 0, band: 0, metric: Metric::Itl }
}

pub struct Random {
    seed: u64,
    draws: u64,
}

impl Random {
    pub fn new(seed: u64) -> Self {
        Self { seed, draws: 0 }
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.draws += 1;
        xxh3_64_with_seed(&self.draws.to_le_bytes(), self.seed) % bound
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// A number whose length in bits is uniformly random.
    fn magnitude(&mut self) -> u64 {
        self.below(u64::MAX) >> self.below(64)
    }
}

pub struct Case {
    pub layout: Layout,
    pub events: Vec<TraceEvent>,
    pub end: SimTime,
}

impl Case {
    /// Events come roughly in time order, and replicas join as time passes. Half of them differ from the one before
    /// in one field only, to start and to break streaks.
    pub fn random(seed: u64, length: u64) -> Self {
        let random = &mut Random::new(seed);
        let end = random.pick(&[0, SECOND, 200 * SECOND - 1, 200 * SECOND, 3_600 * SECOND, SimTime::HORIZON.0]);
        let window = random.pick(&[None, None, Some(Span(end / 7 + 1)), Some(Span(end / 700 + 1))]);
        let layout = Layout { bands: random.pick(&[1, 1, 3]), replicas: random.pick(&[0, 1, 4]), window, period: None };
        let event = |index: u64| {
            let (clustered, spread, power) =
                (9_000_000 + random.below(99_999), random.magnitude(), 1 << random.below(64));
            let edge = random.pick(&[0, power - 1, power, TraceEvent::ERROR - 1]);
            let (on_time, anytime) = (end / length * index, random.below(end + 1));
            let (replica, other) = (random.below(2 + 8 * index / length) as u16, random.pick(&Metric::ALL));
            TraceEvent {
                at: match random.below(20) {
                    0 => anytime.min(on_time),
                    _ if index + 1 == length => end,
                    _ => on_time,
                },
                value: random.pick(&[clustered, clustered, clustered, spread, edge, TraceEvent::ERROR]),
                weight: random.pick(&[0, 1, 1, 1, 7, 200, u32::MAX]),
                replica: random.pick(&[replica, replica, replica, TraceEvent::NO_REPLICA]),
                band: random.below(layout.bands as u64) as u8,
                metric: random.pick(&[Metric::Itl, other]),
            }
        };
        let mut events: Vec<_> = (0..length).map(event).collect();
        for index in 1..events.len() {
            let (before, own) = (events[index - 1], events[index]);
            let near_copies = [
                TraceEvent { at: own.at, ..before },
                TraceEvent { value: before.value.saturating_add(random.below(3)), ..before },
                TraceEvent { value: before.value.saturating_sub(random.below(5_000)), ..before },
                TraceEvent { weight: own.weight, ..before },
                TraceEvent { replica: own.replica, ..before },
                TraceEvent { band: own.band, ..before },
                TraceEvent { metric: own.metric, ..before },
            ];
            if random.below(2) == 0 {
                events[index] = random.pick(&near_copies);
            }
        }
        Self { layout, events, end: SimTime(end) }
    }

    pub fn on_cpu(&self) -> Windows {
        let mut fold = Fold::new(self.layout);
        fold.add(&self.events);
        fold.finish(self.end)
    }
}
