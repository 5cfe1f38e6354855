//! `size`: the cheapest deployment that meets the SLO, or the most traffic with which a deployment meets it.
//!
//! Both find an edge by [`bisection`] over ever easier points. They go in rounds, and what a round tries depends only
//! on the rounds before it, so the number of threads changes nothing. docs/size.md has the method.

mod allowances;
mod auto;
mod bisection;
pub mod chosen;
mod fleets;
mod floor;
mod load;
mod longer;
mod margin;
mod obstacle;
mod offered;
mod point;
mod space;
mod tester;
mod trial;

use std::sync::Arc;

use fleets::FleetSearch;
use floor::FloorSearch;
use load::LoadSearch;
use margin::Work;
pub use margin::{CloseCall, TimingError};
use point::Point;
use serde::Serialize;
use servesim_scenarios::{Document, Run, Runners, Scenario};
use servesim_sim::{Error, Result};
pub use space::Skipped;
use space::Space;
use tester::Tester;
pub use trial::{Load, Trial, TrialResult};
pub(crate) use trial::{REPLICAS, assignments, price};

use crate::Summary;
use crate::study::Settings;

pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// The cheapest deployment in `search`, with at most this many replicas.
    Cheapest { max_replicas: u32 },
    /// The most traffic with which the scenario's own deployment meets the SLO.
    MaxLoad,
}

/// The answer and its evidence. Like a summary, it contains no wall-clock time or thread count.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Sizing {
    pub format: u32,
    pub goal: Goal,
    /// On how many seeds a deployment had to meet the SLO: 1 if nothing is random.
    pub seeds: u32,
    /// None if nothing meets the SLO.
    pub best: Option<Trial>,
    /// The miss next to `best`: one replica fewer, or the next heavier load. Without a `best`, the nearest miss of all.
    pub closest: Option<Trial>,
    /// Without a `best`, sentences that say why nothing meets the SLO.
    pub obstacles: Vec<String>,
    /// Each other combination's cheapest fleet that meets the SLO, up to 50% more expensive than `best`, cheapest
    /// first.
    pub runners_up: Vec<Trial>,
    /// The scenario's own value of each setting that the search changed for `best` or a runner-up, if it has one.
    #[serde(skip)]
    pub own_settings: Settings,
    /// The most traffic with which the cheapest deployment meets the SLO.
    pub headroom: Option<Trial>,
    /// The next heavier load, with which it misses the SLO.
    pub beyond_headroom: Option<Trial>,
    /// None without a `best`, and with linear timing.
    pub timing_error: Option<TimingError>,
    /// None unless another GPU is too close in cost to tell which is cheaper.
    pub too_close_to_call: Option<CloseCall>,
    /// The summary of `best`, or else of `closest`.
    pub summary: Option<Summary>,
    /// The combinations that cannot run.
    pub skipped: Vec<Skipped>,
    /// Every point of the search itself: by combination and then by replicas, or by load.
    pub tried: Vec<Trial>,
}

/// Searches, and returns the result together with the run of its `best`, or else of its `closest`.
pub fn search(document: &Document, goal: Goal, seeds: u32, runners: &Runners) -> Result<(Sizing, Option<Run>)> {
    let tester = Tester::new(runners, seeds);
    let mut sizing = Sizing {
        format: FORMAT,
        goal,
        seeds: 1,
        best: None,
        closest: None,
        obstacles: Vec::new(),
        runners_up: Vec::new(),
        own_settings: Settings::new(),
        headroom: None,
        beyond_headroom: None,
        timing_error: None,
        too_close_to_call: None,
        summary: None,
        skipped: Vec::new(),
        tried: Vec::new(),
    };
    // Every point would otherwise copy the lists of values.
    let base = Arc::new(document.with("search", serde_json::Value::Null)?);
    let fleets = match goal {
        Goal::Cheapest { max_replicas } => {
            Some(sizing.find_cheapest(&base, Space::of(document, &base, max_replicas)?, &tester)?)
        }
        Goal::MaxLoad => sizing.find_max_load(&base, &tester).map(|()| None)?,
    };
    let run = match sizing.best.clone() {
        Some(best) => sizing.examine(&best, &base, fleets.as_ref(), &tester)?,
        None => sizing.explain_failure(&base, &tester)?,
    };
    Ok((sizing, run))
}

/// Does both at once, so that each fills the runners that the other leaves idle at the end of its rounds.
fn in_parallel<A: Send, B>(a: impl FnOnce() -> Result<A> + Send, b: impl FnOnce() -> Result<B>) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let (a, b) = (scope.spawn(a), b());
        Ok((a.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, b?))
    })
}

impl Sizing {
    fn find_cheapest(&mut self, document: &Arc<Document>, mut space: Space, tester: &Tester) -> Result<FleetSearch> {
        space.candidates.iter().try_for_each(|candidate| require_slo(&candidate.scenario))?;
        space.skip_truncating_candidates(tester.host())?;
        let Space { candidates, skipped, auto } = space;
        let mut fleets = FleetSearch::new(document, candidates);
        tester.drive(&mut fleets)?;
        auto.iter().try_for_each(|auto| auto.run_later_rounds(&mut fleets, tester))?;
        self.skipped = skipped;

        let mut passing = fleets.ranking().into_iter().cloned();
        (self.best, self.runners_up) = (passing.next(), passing.collect());
        let changed = self.best.iter().chain(&self.runners_up).flat_map(|trial| trial.choice.keys());
        self.own_settings = changed.filter_map(|key| Some((key.clone(), auto::own_value(document, key)?))).collect();
        self.closest = fleets.just_below_best().cloned();
        self.tried = fleets.trials().cloned().collect();
        if self.best.is_none() {
            self.closest = self.nearest_miss(document, fleets.largest(), tester)?;
        }
        Ok(fleets)
    }

    /// Runs `best` and `closest` in full, and finds what more traffic and slower steps would do to `best`. `fleets` is
    /// None in a search for load.
    fn examine(
        &mut self,
        best: &Trial,
        document: &Arc<Document>,
        fleets: Option<&FleetSearch>,
        tester: &Tester,
    ) -> Result<Option<Run>> {
        let scenario = Point::new(document, best.choice.clone()).resolve()?;
        let mut headroom = fleets.map(|_| LoadSearch::above(document, &scenario, best));
        let with_more_traffic = || headroom.iter_mut().try_for_each(|search| tester.drive(search));
        let with_slower_steps = || {
            let Some(run) = tester.run(best.point(document))? else { return Ok((None, None)) };
            let error = match fleets {
                Some(fleets) => margin::fleet_if_slower(fleets, &scenario, best, &Work::of(&run), tester)?,
                None => margin::load_if_slower(document, best, &Work::of(&run), tester)?,
            };
            Ok((Some(run), error))
        };
        let margins = || in_parallel(with_more_traffic, with_slower_steps);
        let (((), (run, timing_error)), ()) = in_parallel(margins, || self.finish_closest(document, tester))?;

        if let Some(search) = headroom {
            (self.headroom, self.beyond_headroom) = (search.heaviest().cloned(), search.lightest_miss().cloned());
        }
        if let Some((run, error)) = run.as_ref().zip(timing_error.as_ref()).filter(|_| fleets.is_some()) {
            let ranking = [best].into_iter().chain(&self.runners_up);
            self.too_close_to_call = Work::of(run).close_call(document, ranking, error)?;
        }
        self.timing_error = timing_error;
        Ok(run.inspect(|run| self.show(run, tester)))
    }

    fn find_max_load(&mut self, document: &Arc<Document>, tester: &Tester) -> Result<()> {
        let scenario = document.resolve()?;
        require_slo(&scenario)?;
        let mut loads = LoadSearch::new(document, &scenario, None, tester.host())?;
        tester.drive(&mut loads)?;
        self.tried = loads.trials().cloned().collect();
        self.best = loads.heaviest().cloned();
        self.closest = loads.lightest_miss().cloned();
        Ok(())
    }

    /// Runs the `largest` fleets to their end, since a run that was stopped says nothing of how close it came.
    fn nearest_miss(
        &mut self,
        document: &Arc<Document>,
        largest: Vec<&Trial>,
        tester: &Tester,
    ) -> Result<Option<Trial>> {
        self.finish(document, largest, tester)?;
        // An overloaded fleet's latencies mean nothing, so among overloaded fleets the largest counts as the nearest.
        let distance = |trial: &Trial| match trial.outcome {
            TrialResult::Overloaded => (true, -f64::from(trial.gpus)),
            _ => (false, trial.strain()),
        };
        let finished = self.tried.iter().filter(|trial| !trial.checks.is_empty());
        Ok(finished.min_by(|a, b| distance(a).partial_cmp(&distance(b)).expect("strains are numbers")).cloned())
    }

    /// If nothing meets the SLO: runs `closest` in full, and says why it misses.
    fn explain_failure(&mut self, document: &Arc<Document>, tester: &Tester) -> Result<Option<Run>> {
        self.finish_closest(document, tester)?;
        let Some(point) = self.closest.as_ref().map(|closest| closest.point(document)) else { return Ok(None) };
        let Some(run) = tester.run(point.clone())? else { return Ok(None) };
        self.show(&run, tester);
        self.obstacles = obstacle::explain(self, &run, self.lowest_floor(&point, &run, tester)?.as_ref());
        Ok(Some(run))
    }

    fn show(&mut self, run: &Run, tester: &Tester) {
        (self.seeds, self.summary) = (tester.seeds_of(&run.scenario), Some(Summary::of(run)));
    }

    fn finish_closest(&mut self, document: &Arc<Document>, tester: &Tester) -> Result<()> {
        if let Some(closest) = self.closest.take() {
            self.finish(document, vec![&closest], tester)?;
            self.closest = self.tried.iter().find(|trial| trial.choice == closest.choice).cloned();
        }
        Ok(())
    }

    /// The lowest `min_replicas` that meets the SLO, if the closest miss has an autoscaler.
    fn lowest_floor(&self, closest: &Point, run: &Run, tester: &Tester) -> Result<Option<Trial>> {
        let Some(mut search) = FloorSearch::new(closest, &run.scenario, self.goal) else { return Ok(None) };
        tester.drive(&mut search)?;
        Ok(search.lowest().cloned())
    }

    /// Runs the `trials` that were stopped early to their end, and updates their entries in `tried`.
    fn finish(&mut self, document: &Arc<Document>, mut trials: Vec<&Trial>, tester: &Tester) -> Result<()> {
        trials.retain(|trial| trial.checks.is_empty());
        let wholes = tester.finish(trials.iter().map(|trial| trial.point(document)).collect())?;
        for finished in trials.iter().zip(wholes).filter_map(|(trial, whole)| Some(trial.finished_by(whole?))) {
            let same = self.tried.iter_mut().filter(|trial| trial.choice == finished.choice);
            same.for_each(|trial| *trial = finished.clone());
        }
        Ok(())
    }
}

/// Without a bound, any fleet that keeps up would do, however slowly it answers.
fn require_slo(scenario: &Scenario) -> Result<()> {
    if scenario.workloads.iter().any(|workload| scenario.slo_of(workload).is_some()) {
        return Ok(());
    }
    let error = Error::new("there is no target to size for").key("slo");
    Err(scenario.document.locate(error.remedy("add one, as in `slo: {ttft_p99: 2s, itl_p99: 100ms}`")))
}
