//! For an autoscaler that misses the SLO: the search for the lowest `min_replicas` that meets it.

use servesim_scenarios::Scenario;

use super::Goal;
use super::bisection::Bisection;
use super::point::Point;
use super::tester::Search;
use super::trial::{REPLICAS, Trial};

pub struct FloorSearch {
    /// The lowest floor first.
    points: Vec<Point>,
    bisection: Bisection<Trial>,
    pending: Vec<usize>,
}

impl FloorSearch {
    /// `scenario` is `base`, resolved. None if its serving pool has no autoscaler, or the goal is not the cheapest
    /// fleet.
    pub fn new(base: &Point, scenario: &Scenario, goal: Goal) -> Option<Self> {
        let Goal::Cheapest { max_replicas } = goal else { return None };
        let (autoscaler, keys) = scenario.autoscaler(scenario.serve.id)?;
        let floors = autoscaler.min_replicas + 1..=autoscaler.max_replicas.min(max_replicas);
        let point = |floor: u32| {
            let raised = [(REPLICAS, scenario.serve.replicas.max(floor)), (&keys.min_replicas, floor)];
            let raised = raised.map(|(key, count)| (key.to_owned(), count.into()));
            Point::new(&base.base, base.choice.clone().into_iter().chain(raised).collect())
        };
        let points: Vec<_> = floors.map(point).collect();
        let coarse = (0..points.len()).filter(|index| (index + 1).is_power_of_two());
        Some(Self { bisection: Bisection::new(coarse, 0), points, pending: Vec::new() })
    }

    pub fn lowest(&self) -> Option<&Trial> {
        self.bisection.get(self.bisection.edge()?)
    }
}

impl Search for FloorSearch {
    fn propose(&mut self) -> Vec<Point> {
        self.pending = self.bisection.next(self.points.len(), 2);
        self.pending.iter().map(|index| self.points[*index].clone()).collect()
    }

    fn learn(&mut self, trials: Vec<Trial>) {
        self.pending
            .drain(..)
            .zip(trials)
            .for_each(|(index, trial)| self.bisection.record(index, trial.holds(), trial));
    }
}
