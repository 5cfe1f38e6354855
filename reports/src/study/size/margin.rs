//! How certain an answer is, given the possible error of its step times. None of this changes the answer.

use std::sync::Arc;

use serde::Serialize;
use servesim_scenarios::{Document, Pool, Run, Scenario};
use servesim_sim::Result;
use servesim_sim::plan::{Coverage, Interval};

use super::fleets::FleetSearch;
use super::load::LoadSearch;
use super::point::Point;
use super::tester::Tester;
use super::trial::Trial;
use crate::summary::{Accuracy, own_part, work_of};
use crate::text::rounded;

/// The answer if every step is slower by the timing model's possible error.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TimingError {
    /// 1.1 for steps 10% slower. This is the factor for `best`. Any other deployment is slowed by its own error.
    pub slowdown: f64,
    /// Whether the original answer still meets the SLO.
    pub survives: bool,
    /// The answer with slower steps. None if nothing meets the SLO.
    pub best: Option<Trial>,
}

/// The cheapest deployment on another GPU, where the timing's errors could make it the cheaper one.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CloseCall {
    pub rival: Trial,
    /// How much more the rival costs than `best`, as a share.
    pub cost_gap: f64,
    /// The TPOT errors of `best` and of the rival.
    pub errors: [f64; 2],
}

/// The cheapest fleet with slower steps. `scenario` is that of `best`. None where step times are the user's formula.
pub fn fleet_if_slower(
    fleets: &FleetSearch,
    scenario: &Scenario,
    best: &Trial,
    work: &Work,
    tester: &Tester,
) -> Result<Option<TimingError>> {
    let Some(slowdown) = work.slowdown(scenario, best.replicas) else { return Ok(None) };
    let mut slower = fleets.with_slower_steps(|own| work.slowdown(&own.scenario, own.replicas[0]));
    tester.drive(&mut slower)?;
    let survives = slower.best().is_some_and(|slower| slower.choice == best.choice);
    Ok(Some(TimingError { slowdown, survives, best: slower.best().cloned() }))
}

/// The heaviest load with slower steps. None where step times are the user's formula.
pub fn load_if_slower(
    document: &Arc<Document>,
    best: &Trial,
    work: &Work,
    tester: &Tester,
) -> Result<Option<TimingError>> {
    let scenario = document.resolve()?;
    let Some(slowdown) = work.slowdown(&scenario, best.replicas) else { return Ok(None) };
    let mut slower = LoadSearch::new(document, &scenario, Some(slowdown), tester.host())?;
    tester.drive(&mut slower)?;
    let survives = slower.heaviest().is_some_and(|slower| slower.load.factor >= best.load.factor);
    Ok(Some(TimingError { slowdown, survives, best: slower.heaviest().cloned() }))
}

/// The work in the answer's run, which is used as an estimate for every other deployment in the search.
pub struct Work {
    all: Coverage,
    replicas: u32,
}

impl Work {
    pub fn of(run: &Run) -> Self {
        let all = run.scenario.pools().map(|pool| work_of(run, pool)).fold(Coverage::default(), Coverage::with);
        Self { all, replicas: run.scenario.serve.replicas }
    }

    /// The larger TPOT error of the pools, with `replicas` decoding replicas. None where step times are the user's
    /// formula.
    fn error(&self, scenario: &Scenario, replicas: u32) -> Option<f64> {
        let shared = |own: Interval| Interval::at(f64::from(own.most) * f64::from(self.replicas) / f64::from(replicas));
        let all = Coverage { sequences: self.all.sequences.map(shared), ..self.all };
        let error = |pool: &Pool| Some(Accuracy::of(scenario, pool, &own_part(all, scenario, pool))?.tpot_error);
        scenario.pools().filter_map(error).reduce(f64::max)
    }

    /// How many times as long real steps may be.
    fn slowdown(&self, scenario: &Scenario, replicas: u32) -> Option<f64> {
        self.error(scenario, replicas).map(|error| rounded(1.0 + error, 6))
    }

    /// The first rival on another GPU that is too close in cost to call. `ranking` is the answer and then its
    /// runners-up.
    pub fn close_call<'a>(
        &self,
        document: &Arc<Document>,
        ranking: impl Iterator<Item = &'a Trial>,
        if_slower: &TimingError,
    ) -> Result<Option<CloseCall>> {
        let mut first = None;
        for trial in ranking {
            let scenario = Point::new(document, trial.choice.clone()).resolve()?;
            let gpus = scenario.pools().filter_map(|pool| Some(pool.plan.as_ref()?.gpu_fingerprint().0));
            let gpus: std::collections::BTreeSet<_> = gpus.collect();
            let Some(error) = self.error(&scenario, trial.replicas) else { continue };
            let (best, own_gpus, own_error) = first.get_or_insert_with(|| (trial, gpus.clone(), error));
            let cost_gap = if best.cost() > 0.0 { trial.cost() / best.cost() - 1.0 } else { 0.0 };
            // The two errors are independent. One replica can get no cheaper by being faster.
            let is_within = cost_gap <= libm::hypot(*own_error, error) && (trial.replicas > 1 || !if_slower.survives);
            let is_overtaken =
                !if_slower.survives && if_slower.best.as_ref().is_none_or(|safe| safe.cost() >= trial.cost());
            if gpus != *own_gpus && (is_within || is_overtaken) {
                return Ok(Some(CloseCall { rival: trial.clone(), cost_gap, errors: [*own_error, error] }));
            }
        }
        Ok(None)
    }
}
