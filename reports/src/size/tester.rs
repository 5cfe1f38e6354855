//! What it takes for a point to hold, and the rounds in which searches have their points tested.
//!
//! A point holds if it meets the SLO with no growing backlog: on the scenario's seed, on further seeds where anything
//! is random, and in a longer run where steady synthetic traffic is too short to show an overload.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use servesim_scenarios::spec::ScalarOr;
use servesim_scenarios::traffic::Volume;
use servesim_scenarios::{Document, Host, Run, Runners, Scenario, Workload};
use servesim_sim::{Result, Span};

use super::allowances;
use super::trial::{Outcome, REPLICAS, Settings, Trial};

/// With this many requests, the backlog shows an overload of 3%.
const TELLING_REQUESTS: f64 = 10_000.0;
/// A lasting load has at most this share of its requests in flight at once.
const MOST_IN_FLIGHT: f64 = 0.1;
/// So few in flight are no sign of a burst, however short the trace.
const FEW_IN_FLIGHT: u64 = 32;
/// A run that is this close to long enough will do.
const WORTH_LENGTHENING: f64 = 1.2;
/// No run is lengthened beyond this many requests.
const MOST_LENGTHENED: f64 = 2e6;

/// A deployment under a load.
#[derive(Clone)]
pub struct Point {
    pub base: Arc<Document>,
    pub settings: Settings,
    /// What `settings` do to the traffic, in a search for load.
    pub load_factor: Option<f64>,
    pub slowdown: Option<f64>,
}

impl Point {
    pub fn new(document: &Arc<Document>, settings: Settings) -> Self {
        Self { base: Arc::clone(document), settings, load_factor: None, slowdown: None }
    }

    pub fn document(&self) -> Result<Document> {
        let change =
            |document: Document, (key, value): (&String, &serde_json::Value)| document.with(key, value.clone());
        self.settings.iter().try_fold(Document::clone(&self.base), change)
    }

    pub fn resolve(&self) -> Result<Arc<Scenario>> {
        let scenario = self.document()?.resolve()?;
        Ok(Arc::new(self.slowdown.into_iter().fold(scenario, Scenario::with_slower_steps)))
    }

    fn with(&self, more: impl IntoIterator<Item = (String, serde_json::Value)>) -> Self {
        Self { settings: self.settings.clone().into_iter().chain(more).collect(), ..self.clone() }
    }
}

pub trait Search {
    /// The points of the next round. None are left when the search is over.
    fn propose(&mut self) -> Vec<Point>;

    /// Takes one trial for each point proposed, in their order.
    fn learn(&mut self, trials: Vec<Trial>);
}

pub struct Tester<'a> {
    runners: &'a Runners,
    seeds: u32,
    census: Arc<Census>,
}

/// A further run that must hold too, and what the point's outcome is if it doesn't.
type Confirmation = (Point, Outcome);

impl<'a> Tester<'a> {
    pub fn new(runners: &'a Runners, seeds: u32) -> Self {
        Self { runners, seeds, census: Arc::default() }
    }

    pub fn seeds_of(&self, scenario: &Scenario) -> u32 {
        seeds_of(scenario, self.seeds)
    }

    /// Takes the searches to their end side by side, which fills the rounds better than one after another.
    pub fn drive(&self, searches: &mut [&mut dyn Search]) -> Result<()> {
        loop {
            let proposals: Vec<_> = searches.iter_mut().map(|search| search.propose()).collect();
            if proposals.iter().all(Vec::is_empty) {
                return Ok(());
            }
            let mut trials = self.test(proposals.concat())?.into_iter();
            for (search, proposal) in searches.iter_mut().zip(&proposals) {
                search.learn(trials.by_ref().take(proposal.len()).collect());
            }
        }
    }

    /// Runs points that were stopped early to their end.
    pub fn finish(&self, points: Vec<Point>) -> Result<Vec<Trial>> {
        let finish = |host: &Host, point: Point| {
            let scenario = point.resolve()?;
            Ok(trial(&point, &scenario, unless_swamped(host.attempt(&scenario, Vec::new(), &[]))?.as_ref()))
        };
        self.runners.map(points, finish).into_iter().collect()
    }

    /// What `servesim run` gives for each point, unless it is swamped.
    pub fn run(&self, points: Vec<Point>) -> Result<Vec<Option<Run>>> {
        self.runners
            .map(points, |host, point| unless_swamped(host.run(&point.resolve()?).map(Some)))
            .into_iter()
            .collect()
    }

    fn test(&self, points: Vec<Point>) -> Result<Vec<Trial>> {
        let (mut trials, confirmations): (Vec<_>, Vec<_>) = self.attempt(points)?.into_iter().unzip();
        let mut owed: Vec<(usize, Vec<Confirmation>)> = confirmations.into_iter().enumerate().collect();
        while !owed.is_empty() {
            let each = owed.drain(..).flat_map(|(owner, confirmations)| {
                confirmations.into_iter().map(move |(point, otherwise)| (point, (owner, otherwise)))
            });
            let (points, owners): (Vec<_>, Vec<_>) = each.unzip();
            for ((confirming, mut further), (owner, otherwise)) in self.attempt(points)?.into_iter().zip(owners) {
                let trial = &mut trials[owner];
                if trial.holds() && !confirming.holds() {
                    trial.outcome = otherwise;
                    if confirming.outcome == Outcome::Missed {
                        trial.checks = confirming.checks;
                    }
                }
                // A longer run may fill so many seats that it is itself too short to tell.
                further.retain(|(_, kind)| [*kind, otherwise] == [Outcome::MissedWhenLonger; 2]);
                owed.push((owner, further));
            }
            owed.retain(|(owner, further)| trials[*owner].holds() && !further.is_empty());
        }
        Ok(trials)
    }

    fn attempt(&self, points: Vec<Point>) -> Result<Vec<(Trial, Vec<Confirmation>)>> {
        let (census, seeds) = (Arc::clone(&self.census), self.seeds);
        let attempt = move |host: &Host, point: Point| {
            let scenario = point.resolve()?;
            let allowances = allowances::of(&scenario, &census.volumes(host, &scenario)?);
            let run = unless_swamped(host.attempt(&scenario, Vec::new(), &allowances))?;
            let trial = trial(&point, &scenario, run.as_ref());
            let owed = run.filter(|_| trial.holds()).map(|run| confirmations(&point, &run, seeds));
            Ok((trial, owed.unwrap_or_default()))
        };
        self.runners.map(points, attempt).into_iter().collect()
    }
}

fn seeds_of(scenario: &Scenario, seeds: u32) -> u32 {
    if scenario.is_random() { seeds } else { 1 }
}

/// A fleet with more requests waiting than a run can hold has missed, and is no reason to end the search.
fn unless_swamped(attempt: Result<Option<Run>>) -> Result<Option<Run>> {
    attempt.or_else(|error| if error.blamed_key() == Some(REPLICAS) { Ok(None) } else { Err(error) })
}

fn trial(point: &Point, scenario: &Scenario, run: Option<&Run>) -> Trial {
    let Some(run) = run else { return Trial::stopped(point, scenario) };
    let mut trial = Trial::of(point, run);
    if trial.holds() && point.load_factor.is_some() && is_burst(run) {
        trial.outcome = Outcome::Burst;
    }
    trial
}

fn confirmations(point: &Point, run: &Run, seeds: u32) -> Vec<Confirmation> {
    let scenario = &run.scenario;
    let reseeded = (1..seeds_of(scenario, seeds)).map(|offset| {
        let seed = scenario.seed.wrapping_add(offset.into());
        (point.with([("seed".to_owned(), seed.into())]), Outcome::MissedOnAnotherSeed)
    });
    let longer = lengthened(run).map(|longer| (point.with(longer), Outcome::MissedWhenLonger));
    longer.into_iter().chain(reseeded).collect()
}

/// Whether the traffic is synthetic throughout, and comes at rates that could go on for ever.
pub fn is_steady(scenario: &Scenario) -> bool {
    scenario
        .workloads
        .iter()
        .all(|Workload { spec, .. }| spec.trace.is_none() && !matches!(spec.rate, Some(ScalarOr::Mapping(_))))
}

/// The settings that make steady traffic last long enough to judge, if it doesn't.
fn lengthened(run: &Run) -> Option<Settings> {
    let (scenario, requests) = (&run.scenario, run.last_reading().flow.arrived as f64);
    if !is_steady(scenario) || scenario.workloads.iter().all(|workload| workload.client.closed_loop) {
        return None;
    }

    let times = (TELLING_REQUESTS / requests)
        .max(2.0 * peak_in_flight(run) as f64 / (MOST_IN_FLIGHT * requests))
        .min(MOST_LENGTHENED / requests);
    let longer = scenario.workloads.iter().flat_map(|Workload { name, spec, .. }| {
        let requests = spec.requests.map(|requests| ("requests", ((requests as f64 * times).ceil() as u64).into()));
        let duration =
            spec.duration.map(|span| ("duration", Span::from_seconds(span.seconds() * times).to_string().into()));
        requests.into_iter().chain(duration).map(move |(key, value)| (format!("workloads.{name}.{key}"), value))
    });
    (times > WORTH_LENGTHENING).then(|| longer.collect())
}

/// Whether traffic that cannot be lengthened has been squeezed into little more than the time that its requests take.
fn is_burst(run: &Run) -> bool {
    let most = (MOST_IN_FLIGHT * run.last_reading().flow.arrived as f64) as u64;
    !is_steady(&run.scenario) && peak_in_flight(run) > most.max(FEW_IN_FLIGHT)
}

/// At the edges of the report's windows.
fn peak_in_flight(run: &Run) -> u64 {
    let flows = run.readings.iter().map(|reading| reading.flow);
    flows.map(|flow| flow.arrived - flow.completed - flow.failed).max().unwrap_or(0)
}

type Volumes = Result<Vec<Option<Volume>>>;

/// What each traffic asks for, counted once however many fleets meet it.
#[derive(Default)]
struct Census(Mutex<BTreeMap<String, Arc<OnceLock<Volumes>>>>);

impl Census {
    fn volumes(&self, host: &Host, scenario: &Scenario) -> Volumes {
        let traffic = format!("{} {:?}", scenario.seed, scenario.workloads);
        let entry = Arc::clone(self.0.lock().expect("looking up cannot panic").entry(traffic).or_default());
        entry.get_or_init(|| host.volumes(scenario)).clone()
    }
}
