//! How firm an answer is, given how far its timing may be off. None of this changes the answer.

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

/// The answer again, if every step is as much slower as the timing model may be wrong.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TimingError {
    /// 1.1 for steps 10% slower. It is `best`'s; any other deployment is slowed by its own error.
    pub slowdown: f64,
    /// Whether `best` still holds.
    pub survives: bool,
    /// What holds then. None if nothing does.
    pub best: Option<Trial>,
}

/// The cheapest deployment on another GPU, where the timing's errors could make it the cheaper one.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CloseCall {
    pub rival: Trial,
    /// What it costs beyond `best`, as a share.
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

/// The same for the heaviest load.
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

/// The work in the answer's run, which stands for that of any other deployment in the search.
pub struct Work {
    all: Coverage,
    replicas: u32,
}

impl Work {
    pub fn of(run: &Run) -> Self {
        let all = run.scenario.pools().map(|pool| work_of(run, pool)).fold(Coverage::default(), Coverage::with);
        Self { all, replicas: run.scenario.serve.replicas }
    }

    /// The larger TPOT error of the pools, if so many `replicas` decode. None where step times are the user's formula.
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

    /// `ranking` is the answer and then its runners-up.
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
