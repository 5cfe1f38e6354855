//! Running totals, read at the edge of every window. A window's mean is a difference of two readings, so windows
//! widen exactly, by dropping the readings between.

use servesim_sim::{SimTime, Span};

use super::tally::Timeouts;
use crate::protocol::{FleetGauges, Gauges, Outcome, RequestRecord};
use crate::window_device::Layout;

const MINUTE: Span = Span::from_millis(60_000);

/// Requests and tokens so far. Tokens count when their request completes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    pub arrived: u64,
    pub completed: u64,
    /// Rejected or aborted.
    pub failed: u64,
    pub preemptions: u64,
    pub input_tokens: u64,
    pub cached_tokens: u64,
    pub output_tokens: u64,
}

impl Flow {
    #[inline]
    pub(super) fn add(&mut self, record: &RequestRecord) {
        self.preemptions += u64::from(record.preemptions);
        if record.outcome != Outcome::Completed {
            self.failed += 1;
            return;
        }
        self.completed += 1;
        self.input_tokens += u64::from(record.view.prompt_tokens);
        self.cached_tokens += u64::from(record.cached.tokens);
        self.output_tokens += u64::from(record.output_tokens);
    }
}

/// The totals at one instant.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub at: SimTime,
    pub flow: Flow,
    /// One for each band.
    pub timeouts: Vec<Timeouts>,
    /// In a timeline, the most arrivals in one clock minute since the previous reading. Wide windows would hide that
    /// peak.
    pub busiest_minute: u64,
    pub fleet: FleetGauges,
    /// One for each replica that has started so far.
    pub replicas: Vec<Gauges>,
}

pub struct Timeline {
    layout: Layout,
    width: Span,
    /// One at the start of each window so far.
    readings: Vec<Reading>,
    next_edge: SimTime,
    /// When the latest arrival's minute ends, the arrivals in that minute, and the most in any minute since the last
    /// reading.
    minute_end: SimTime,
    in_minute: u64,
    busiest_minute: u64,
}

impl Timeline {
    pub(super) fn new(layout: Layout) -> Self {
        let width = layout.width_at(SimTime::ZERO);
        let (readings, next_edge) = (vec![Reading::default()], SimTime::ZERO + width);
        Self { layout, width, readings, next_edge, minute_end: SimTime::ZERO, in_minute: 0, busiest_minute: 0 }
    }

    #[inline]
    pub(super) fn arrive(&mut self, at: SimTime) {
        if at >= self.minute_end {
            (self.minute_end, self.in_minute) = (SimTime(at.0 - at.0 % MINUTE.0) + MINUTE, 0);
        }
        self.in_minute += 1;
        self.busiest_minute = self.busiest_minute.max(self.in_minute);
    }

    /// An edge to be read before the clock moves to `time`.
    #[inline]
    pub fn edge_by(&mut self, time: SimTime) -> Option<SimTime> {
        if self.next_edge > time {
            return None;
        }
        self.widen(time);
        Some(self.next_edge).filter(|edge| *edge <= time)
    }

    pub fn record(&mut self, reading: Reading) {
        self.next_edge = SimTime(reading.at.0.saturating_add(self.width.0));
        self.readings.push(Reading { busiest_minute: std::mem::take(&mut self.busiest_minute), ..reading });
    }

    /// Returns one reading at the start of each of the grid's windows, and then `last`, from the run's end.
    pub fn finish(mut self, last: Reading) -> Vec<Reading> {
        self.widen(last.at);
        self.record(last);
        self.readings
    }

    fn widen(&mut self, time: SimTime) {
        let width = self.layout.width_at(time);
        if width != self.width {
            let mut dropped = 0;
            self.readings.retain_mut(|reading| {
                let stays = reading.at.0.is_multiple_of(width.0);
                reading.busiest_minute = reading.busiest_minute.max(dropped);
                dropped = if stays { 0 } else { reading.busiest_minute };
                stays
            });
            self.busiest_minute = self.busiest_minute.max(dropped);
            (self.width, self.next_edge) = (width, SimTime::ZERO + width * self.readings.len() as u64);
        }
    }
}
