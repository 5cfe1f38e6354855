//! What it takes for a point to pass, and the rounds in which searches have their points tested.
//!
//! A point passes if the fleet keeps up and meets the SLO: in the scenario as it is written, in a run long enough to
//! show the steady state of any sustained load, and on further seeds where anything is random.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use servesim_scenarios::traffic::Volume;
use servesim_scenarios::{Hopeless, Host, Question, Run, Runners, Scenario};
use servesim_sim::{ErrorKind, Result};

use super::allowances;
use super::longer::{self, Lengthening};
use super::point::Point;
use super::trial::{Load, Trial, TrialResult};

/// A long run that uses less of every bound than this, with room to spare, is not repeated on other seeds.
const SAFE_STRAIN: f64 = 0.5;
/// The most that a long run's repeats on other seeds may cost together, in requests.
const RESEEDING_EFFORT: f64 = 500_000.0;

pub trait Search {
    /// The points of the next round. Empty when the search is over.
    fn propose(&mut self) -> Vec<Point>;

    /// Takes one trial for each point proposed, in their order.
    fn learn(&mut self, trials: Vec<Trial>);
}

pub struct Tester<'a> {
    runners: &'a Runners,
    seeds: u32,
    request_counts: Arc<RequestCounts>,
}

/// A further run that must meet the SLO too, and the point's outcome if it does not.
type Confirmation = (Point, TrialResult);

impl<'a> Tester<'a> {
    pub fn new(runners: &'a Runners, seeds: u32) -> Self {
        Self { runners, seeds, request_counts: Arc::default() }
    }

    pub fn host(&self) -> &Host {
        self.runners.host()
    }

    pub fn seeds_of(&self, scenario: &Scenario) -> u32 {
        seeds_of(scenario, self.seeds)
    }

    /// Runs a search to its end.
    pub fn drive(&self, search: &mut dyn Search) -> Result<()> {
        while let points = search.propose()
            && !points.is_empty()
        {
            search.learn(self.test(points)?);
        }
        Ok(())
    }

    /// Runs the points of unfinished trials to their end. None for a point with too many requests waiting.
    pub fn finish(&self, points: Vec<Point>) -> Result<Vec<Option<Trial>>> {
        let finish = |host: &Host, point: Point| {
            Ok(unless_swamped(host.run_once(&point.resolve()?, Vec::new()))?.map(|run| Trial::of(&point, &run)))
        };
        self.runners.map(points, finish).into_iter().collect()
    }

    /// What `servesim run` gives for a point, or None if too many requests are waiting.
    pub fn run(&self, point: Point) -> Result<Option<Run>> {
        let mut runs = self.runners.map([point], |host, point| unless_swamped(host.run(&point.resolve()?)));
        runs.pop().expect("one task has one result")
    }

    fn test(&self, points: Vec<Point>) -> Result<Vec<Trial>> {
        let (request_counts, seeds) = (Arc::clone(&self.request_counts), self.seeds);
        let firsts = self
            .runners
            .map(points, move |host, point| PointTester { host, request_counts: &request_counts }.test(&point, seeds));
        let (mut trials, confirmations): (Vec<_>, Vec<_>) = firsts.into_iter().collect::<Result<_>>()?;

        let confirmations_due = confirmations.into_iter().enumerate().flat_map(|(owner, own)| {
            own.into_iter().map(move |(point, otherwise): Confirmation| ((point, owner), (owner, otherwise)))
        });
        let (points, owners): (Vec<_>, Vec<_>) = confirmations_due.unzip();
        // Runs start in their order, and only a point's first miss counts. So its runs that would start after that miss
        // are skipped.
        let has_missed: Vec<_> = trials.iter().map(|_| AtomicBool::new(false)).collect();
        let request_counts = Arc::clone(&self.request_counts);
        let confirm = move |host: &Host, (point, owner): (Point, usize)| {
            if has_missed[owner].load(Relaxed) {
                return Ok(None);
            }
            let (trial, _) = PointTester { host, request_counts: &request_counts }.attempt(&point)?;
            has_missed[owner].fetch_or(!trial.holds(), Relaxed);
            Ok(Some(trial).filter(|trial| !trial.holds()))
        };
        for (miss, (owner, otherwise)) in self.runners.map(points, confirm).into_iter().zip(owners) {
            let trial = &mut trials[owner];
            if trial.holds()
                && let Some(miss) = miss?
            {
                *trial = Trial { outcome: otherwise, load: trial.load, ..miss };
            }
        }
        Ok(trials)
    }
}

/// What testing one point needs on its runner.
struct PointTester<'a> {
    host: &'a Host,
    request_counts: &'a RequestCounts,
}

impl PointTester<'_> {
    /// Tests a point on the scenario's seed. If it passes, also returns the further runs that must confirm it.
    fn test(&self, point: &Point, seeds: u32) -> Result<(Trial, Vec<Confirmation>)> {
        let (mut trial, run) = self.attempt(point)?;
        let Some(mut run) = run.filter(|_| trial.holds()) else { return Ok((trial, Vec::new())) };
        if let Some(longer) = longer::screening(&run) {
            let screened = self.attempt(&point.with(longer))?.0;
            if !screened.holds() {
                return Ok((lengthened(trial, screened, &run.scenario), Vec::new()));
            }
        }
        let is_swamped = unless_swamped(self.host.look_ahead(&mut run, Question::Settles))?.is_none();
        if is_swamped || run.outlook.overload().is_some() {
            return Ok((Trial { outcome: TrialResult::Overloaded, ..trial }, Vec::new()));
        }

        let (further_seeds, lengthening) = (seeds_of(&run.scenario, seeds) as usize - 1, Lengthening::of(&run));
        let reseeded = |point: Point| {
            let seeds = (1..).map(|offset| run.scenario.seed.wrapping_add(offset));
            seeds.map(move |seed| (point.with([("seed".to_owned(), seed.into())]), TrialResult::MissedOnAnotherSeed))
        };
        let mut confirmations_due: Vec<_> = reseeded(point.clone()).take(further_seeds).collect();
        let Some(lengthening) = lengthening else { return Ok((trial, confirmations_due)) };
        confirmations_due
            .extend(lengthening.throughout().map(|longer| (point.with(longer), TrialResult::MissedWhenLonger)));
        if let Some(longer) = lengthening.steady().map(|longer| point.with(longer)) {
            trial = lengthened(trial, self.attempt(&longer)?.0, &run.scenario);
            if trial.strain() > SAFE_STRAIN || !lengthening.has_room() {
                confirmations_due.extend(
                    reseeded(longer).take(further_seeds.min((RESEEDING_EFFORT / lengthening.effort()) as usize)),
                );
            }
        }
        confirmations_due.retain(|_| trial.holds());
        Ok((trial, confirmations_due))
    }

    /// One run, which is stopped as soon as it cannot meet the SLO.
    fn attempt(&self, point: &Point) -> Result<(Trial, Option<Run>)> {
        let scenario = point.resolve()?;
        let allowances = allowances::of(&scenario, &self.request_counts.volumes(self.host, &scenario)?);
        let outcome = match unless_swamped(self.host.attempt(&scenario, &allowances))? {
            Some(Ok(run)) => return Ok((Trial::of(point, &run), Some(run))),
            Some(Err(Hopeless::Misses)) => TrialResult::StoppedEarly,
            Some(Err(Hopeless::Overloaded)) | None => TrialResult::Overloaded,
        };
        Ok((Trial::unfinished(point, &scenario, outcome), None))
    }
}

fn lengthened(written: Trial, longer: Trial, scenario: &Scenario) -> Trial {
    let outcome = match longer.outcome {
        TrialResult::Missed | TrialResult::StoppedEarly => TrialResult::MissedWhenLonger,
        outcome => outcome,
    };
    // A closed loop's offered rate is measured, and the longer run measures it best.
    let has_loop = scenario.workloads.iter().any(|workload| workload.client.closed_loop);
    let requests_per_s = longer.load.requests_per_s.filter(|_| has_loop).or(written.load.requests_per_s);
    Trial { outcome, load: Load { requests_per_s, ..written.load }, checks_as_written: Some(written.checks), ..longer }
}

fn seeds_of(scenario: &Scenario, seeds: u32) -> u32 {
    if scenario.is_random() { seeds } else { 1 }
}

/// A run that exceeds the limit on waiting requests counts as a miss, and does not end the search.
fn unless_swamped<T>(attempt: Result<T>) -> Result<Option<T>> {
    attempt.map(Some).or_else(|error| if error.kind() == ErrorKind::Swamped { Ok(None) } else { Err(error) })
}

type Volumes = Result<Vec<Option<Volume>>>;

/// The requests and tokens of each traffic, counted once however many fleets are tested with it.
#[derive(Default)]
struct RequestCounts(Mutex<BTreeMap<String, Arc<OnceLock<Volumes>>>>);

impl RequestCounts {
    fn volumes(&self, host: &Host, scenario: &Scenario) -> Volumes {
        let traffic = format!("{} {:?}", scenario.seed, scenario.workloads);
        let entry = Arc::clone(self.0.lock().expect("looking up cannot panic").entry(traffic).or_default());
        entry.get_or_init(|| host.volumes(scenario)).clone()
    }
}
