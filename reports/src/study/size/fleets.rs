//! The search for the cheapest fleet: one bisection over replica counts for each combination, all under one budget.

use std::sync::Arc;

use servesim_scenarios::Document;

use super::bisection::Bisection;
use super::point::Point;
use super::space::Candidate;
use super::tester::Search;
use super::trial::Trial;

/// Runners-up are searched up to this many times the best cost.
const RUNNER_UP_RANGE: f64 = 1.5;
/// More replicas can do worse, because they spread the cache or by chance. So this many replica counts below the best
/// cost are each tried for every combination, even where a larger one has missed.
const LOOK_BACK: usize = 6;
/// The fewest points that a round aims for.
const ROUND: usize = 4;

pub struct FleetSearch {
    document: Arc<Document>,
    entrants: Vec<Entrant>,
    /// One for each entrant, in a search with slower steps. Empty in any other.
    slowdowns: Vec<Option<f64>>,
    /// An entrant whose smallest fleet is tried first. If that fleet meets the SLO, the search ends.
    previous_best: Option<usize>,
    /// The entrant and the index of each point of the round under way.
    pending: Vec<(usize, usize)>,
}

struct Entrant {
    candidate: Candidate,
    bisection: Bisection<Trial>,
}

impl Entrant {
    fn new(candidate: Candidate) -> Self {
        // Counts 1, 2, 3, 4, 6, 8, 12 and so on: doubling could step right over a narrow range that meets the SLO.
        let coarse = (0..candidate.replicas.len()).filter(|index| [1, 3].contains(&odd_part(index + 1)));
        Self { bisection: Bisection::new(coarse, 0), candidate }
    }

    fn cheapest(&self) -> Option<&Trial> {
        self.bisection.results().filter(|trial| trial.holds()).min_by(|a, b| a.rank(b))
    }

    fn next(&self, budget: f64, width: usize) -> Vec<usize> {
        if self.candidate.scenario.spec.is_elastic() {
            return self.bisection.untested(0..self.candidate.replicas.len());
        }
        let end = self.candidate.affordable(budget);
        if self.candidate.is_a_guess && budget.is_finite() && self.bisection.edge().is_none() {
            // Most guesses miss even with their most replicas, and so are ruled out in one run.
            let is_open = |largest: &usize| self.bisection.misses().all(|miss| miss < *largest);
            return Vec::from_iter(end.checked_sub(1).filter(is_open));
        }
        self.bisection.next(end, width)
    }

    fn look_back(&self, best_cost: f64) -> Vec<usize> {
        let end = self.candidate.affordable(best_cost).min(self.bisection.edge().unwrap_or(usize::MAX));
        let is_far = |miss: &usize| self.bisection.get(*miss).is_some_and(|trial| trial.checks.is_empty());
        let hopeless = self.bisection.misses().rfind(is_far).filter(|_| self.candidate.is_a_guess);
        self.bisection.untested(end.saturating_sub(LOOK_BACK).max(hopeless.unwrap_or(0))..end)
    }
}

fn odd_part(number: usize) -> usize {
    number >> number.trailing_zeros()
}

impl FleetSearch {
    pub fn new(document: &Arc<Document>, candidates: Vec<Candidate>) -> Self {
        let entrants = candidates.into_iter().map(Entrant::new).collect();
        Self {
            document: Arc::clone(document),
            entrants,
            slowdowns: Vec::new(),
            previous_best: None,
            pending: Vec::new(),
        }
    }

    pub fn add(&mut self, candidates: Vec<Candidate>) {
        self.entrants.extend(candidates.into_iter().map(Entrant::new));
    }

    pub fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        self.entrants.iter().map(|entrant| &entrant.candidate)
    }

    /// A new search that leaves out the counts which missed here, since slower steps will not rescue them.
    pub fn with_slower_steps(&self, slowdown: impl Fn(&Candidate) -> Option<f64>) -> Self {
        let rest = self.entrants.iter().filter_map(|Entrant { candidate, bisection }| {
            let first = bisection.edge().or(bisection.misses().next_back().map(|miss| miss + 1)).unwrap_or(0);
            let replicas = candidate.replicas[first..].to_vec();
            (!replicas.is_empty()).then(|| Candidate { replicas, ..candidate.clone() })
        });
        let rest: Vec<_> = rest.collect();
        let previous_best = self.best().and_then(|best| rest.iter().position(|own| own.settings_at(0) == best.choice));
        Self { slowdowns: rest.iter().map(slowdown).collect(), previous_best, ..Self::new(&self.document, rest) }
    }

    /// Each combination's cheapest fleet that meets the SLO within the budget, the best first.
    pub fn ranking(&self) -> Vec<&Trial> {
        let budget = self.budget();
        let passing = self.entrants.iter().filter_map(Entrant::cheapest);
        let mut ranking: Vec<_> = passing.filter(|trial| trial.cost() <= budget).collect();
        ranking.sort_by(|a, b| a.rank(b));
        ranking
    }

    pub fn just_below_best(&self) -> Option<&Trial> {
        let best = self.best()?;
        let bisection = &self.entrants.iter().find(|entrant| entrant.cheapest() == Some(best))?.bisection;
        bisection.get(bisection.edge()?.checked_sub(1)?)
    }

    /// Each combination with its most replicas.
    pub fn largest(&self) -> Vec<&Trial> {
        self.entrants.iter().filter_map(|entrant| entrant.bisection.results().next_back()).collect()
    }

    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.entrants.iter().flat_map(|entrant| entrant.bisection.results())
    }

    pub fn best(&self) -> Option<&Trial> {
        self.entrants.iter().filter_map(Entrant::cheapest).min_by(|a, b| a.rank(b))
    }

    /// The highest cost that is still searched. With slower steps only the winner matters.
    fn budget(&self) -> f64 {
        let range = if self.slowdowns.is_empty() { RUNNER_UP_RANGE } else { 1.0 };
        self.best().map_or(f64::INFINITY, |best| best.cost() * range)
    }

    fn choose(&self) -> Vec<(usize, usize)> {
        match self.previous_best.map(|position| (position, self.entrants[position].bisection.get(0))) {
            Some((position, None)) => return vec![(position, 0)],
            Some((_, Some(trial))) if trial.holds() => return Vec::new(),
            _ => {}
        }
        let of_each = |indices: &dyn Fn(&Entrant) -> Vec<usize>| -> Vec<(usize, usize)> {
            let own = |(position, entrant)| indices(entrant).into_iter().map(move |index| (position, index));
            self.entrants.iter().enumerate().flat_map(own).collect()
        };
        let budget = self.budget();
        let unsettled = of_each(&|entrant| entrant.next(budget, 1)).len();
        match self.best() {
            _ if unsettled > 0 => of_each(&|entrant| entrant.next(budget, ROUND.div_ceil(unsettled))),
            Some(best) => of_each(&|entrant| entrant.look_back(best.cost())),
            None => Vec::new(),
        }
    }
}

impl Search for FleetSearch {
    fn propose(&mut self) -> Vec<Point> {
        self.pending = self.choose();
        // The larger fleets run to their end, so starting them first leaves the short runs to fill the gaps.
        self.pending.sort_by_key(|(position, index)| {
            let candidate = &self.entrants[*position].candidate;
            std::cmp::Reverse(candidate.replicas[*index] * candidate.scenario.serve.engine.gpus)
        });
        let point = |(position, index): &(usize, usize)| {
            let candidate = &self.entrants[*position].candidate;
            let slowdown = self.slowdowns.get(*position).copied().flatten();
            Point::new(&self.document, candidate.settings_at(*index)).slowed(&candidate.scenario, slowdown)
        };
        self.pending.iter().map(point).collect()
    }

    fn learn(&mut self, trials: Vec<Trial>) {
        for ((position, index), trial) in self.pending.drain(..).zip(trials) {
            self.entrants[position].bisection.record(index, trial.holds(), trial);
        }
    }
}
