//! The requests that wait for any replica of one pool to be up.

use std::collections::BTreeMap;

use servesim_sim::SimTime;

use crate::protocol::Job;

#[derive(Default)]
pub struct Gateway {
    /// In order of arrival and index.
    waiting: BTreeMap<(SimTime, u64), Box<Job>>,
    /// The number of waiting requests times nanoseconds, up to `metered`.
    gauge: u128,
    metered: SimTime,
}

impl Gateway {
    #[inline]
    pub fn len(&self) -> u64 {
        self.waiting.len() as u64
    }

    pub fn gauge(&mut self, at: SimTime) -> u128 {
        self.gauge += u128::from(self.len()) * u128::from((at - std::mem::replace(&mut self.metered, at)).0);
        self.gauge
    }

    pub fn push(&mut self, job: Box<Job>, now: SimTime) {
        self.gauge(now);
        self.waiting.insert((job.arrival, job.index), job);
    }

    pub fn remove(&mut self, arrival: SimTime, index: u64, now: SimTime) -> Option<Box<Job>> {
        self.gauge(now);
        self.waiting.remove(&(arrival, index))
    }

    /// In order of arrival.
    pub fn take_all(&mut self, now: SimTime) -> impl Iterator<Item = Box<Job>> + use<> {
        self.gauge(now);
        std::mem::take(&mut self.waiting).into_values()
    }
}
