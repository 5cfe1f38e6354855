//! The search for the most traffic that one deployment serves within the SLO.
//!
//! More load is more users: a higher rate, more clients in a closed loop, or a `scale` on a trace or a schedule.

use std::sync::Arc;

use serde_json::{Value, json};
use servesim_scenarios::spec::ScalarOr;
use servesim_scenarios::{Document, Host, Scenario, Workload};
use servesim_sim::{Result, Span};

use super::bisection::Bisection;
use super::point::Point;
use super::tester::Search;
use super::trial::{REPLICAS, Trial};
use crate::study::Settings;
use crate::text::rounded;

/// The loads go from 2^-10 to 2^10 times the scenario's.
const DOUBLINGS: i32 = 10;
/// Steps in each doubling of the load: about 1% each for the maximum load, and about 3% for a fleet's headroom.
const FINE_STEPS: i32 = 64;
const COARSE_STEPS: i32 = 26;
/// A closed loop gets more requests with more clients, until each client has this many.
const REQUESTS_PER_CLIENT: f64 = 20.0;
const FEWEST_REQUESTS: f64 = 100.0;
/// However short a trace is, this share of it may be tried.
const ALWAYS_TRIED_SHARE: f64 = 0.25;
const MOST_CLIENTS: f64 = 1e6;
/// Loads tried in one round.
const WIDTH: usize = 2;

pub struct LoadSearch {
    /// The heaviest load first.
    points: Vec<Point>,
    bisection: Bisection<Trial>,
    pending: Vec<usize>,
}

impl LoadSearch {
    /// The search for the maximum load of the scenario's own deployment.
    pub fn new(document: &Arc<Document>, scenario: &Scenario, slowdown: Option<f64>, host: &Host) -> Result<Self> {
        let fleet = Settings::from_iter([(REPLICAS.to_owned(), scenario.serve.replicas.into())]);
        let lightest = lightest(scenario).max(smallest_sample(scenario, host)?);
        Ok(Self::around(&Point::new(document, fleet), scenario, slowdown, lightest, FINE_STEPS))
    }

    /// The search for the headroom of a deployment that is known to meet the SLO with the scenario's traffic.
    pub fn above(document: &Arc<Document>, scenario: &Scenario, passing: &Trial) -> Self {
        let mut search = Self::around(&Point::new(document, passing.choice.clone()), scenario, None, 1.0, COARSE_STEPS);
        search.bisection.record(own_index(&search.points), true, passing.clone());
        search
    }

    fn around(base: &Point, scenario: &Scenario, slowdown: Option<f64>, lightest: f64, per_doubling: i32) -> Self {
        let factor = |step| rounded(libm::exp2(f64::from(step) / f64::from(per_doubling)), 3);
        let steps = (-DOUBLINGS * per_doubling..=DOUBLINGS * per_doubling).filter(|step| factor(*step) >= lightest);
        let (mut points, mut coarse) = (Vec::<Point>::new(), Vec::new());
        for step in steps.rev() {
            let load_factor = attainable(scenario, factor(step));
            if points.last().is_none_or(|last| last.load_factor != Some(load_factor)) {
                let choice = base.choice.clone().into_iter().chain(scaled(scenario, load_factor)).collect();
                let point = Point { load_factor: Some(load_factor), ..Point::new(&base.base, choice) };
                points.push(point.slowed(scenario, slowdown));
            }
            if step % per_doubling == 0 {
                coarse.push(points.len() - 1);
            }
        }
        coarse.dedup();
        Self { bisection: Bisection::new(coarse, own_index(&points)), points, pending: Vec::new() }
    }

    /// The heaviest load that meets the SLO, with no miss at any lighter load.
    pub fn heaviest(&self) -> Option<&Trial> {
        self.bisection.get(self.bisection.edge()?)
    }

    pub fn lightest_miss(&self) -> Option<&Trial> {
        self.bisection.get(self.bisection.misses().next_back()?)
    }

    /// The lightest load first.
    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.bisection.results().rev()
    }
}

impl Search for LoadSearch {
    fn propose(&mut self) -> Vec<Point> {
        self.pending = self.bisection.next(self.points.len(), WIDTH);
        self.pending.iter().map(|index| self.points[*index].clone()).collect()
    }

    fn learn(&mut self, trials: Vec<Trial>) {
        self.pending
            .drain(..)
            .zip(trials)
            .for_each(|(index, trial)| self.bisection.record(index, trial.holds(), trial));
        // A load that meets the SLO above one that misses it is luck, and not capacity to rely on.
        self.bisection.fail_all_below_misses();
    }
}

fn own_index(points: &[Point]) -> usize {
    points.partition_point(|point| point.load_factor > Some(1.0))
}

fn clients(concurrency: u32, factor: f64) -> f64 {
    (f64::from(concurrency) * factor).round().clamp(1.0, MOST_CLIENTS)
}

/// A closed loop has a whole number of clients. So if all traffic is closed loops, the largest loop decides which
/// factors are possible.
fn attainable(scenario: &Scenario, factor: f64) -> f64 {
    let loops: Option<Vec<u32>> = scenario.workloads.iter().map(|workload| workload.spec.concurrency).collect();
    loops.and_then(|loops| loops.into_iter().max()).map_or(factor, |most| clients(most, factor) / f64::from(most))
}

/// Whether more load means more requests in the same time. That is worth the longer runs only where something in the
/// scenario depends on the time.
fn depends_on_time(scenario: &Scenario) -> bool {
    let (spec, mut workloads) = (&scenario.spec, scenario.workloads.iter().map(|workload| &workload.spec));
    spec.warmup > Span::ZERO
        || !spec.events.is_empty()
        || !scenario.autoscalers().is_empty()
        || scenario.workloads.iter().any(|own| own.varies() || own.spec.scale.is_some())
        || workloads.any(|own| own.duration.is_some() || own.think_time.is_some() || own.start > Span::ZERO)
}

/// Below this factor, a workload would have too few requests to judge.
fn lightest(scenario: &Scenario) -> f64 {
    let expected =
        scenario.workloads.iter().filter(|_| depends_on_time(scenario)).flat_map(|Workload { spec, .. }| {
            let Some(ScalarOr::Scalar(rate)) = spec.rate else { return [None, None] };
            [spec.duration.map(|duration| rate * duration.seconds()), spec.requests.map(|requests| requests as f64)]
        });
    expected.flatten().map(|requests| FEWEST_REQUESTS / requests).fold(0.0, f64::max).min(1.0)
}

/// The lowest factor for traces and schedules. A small sample of a trace's users could meet the SLO only because the
/// hardest users are not in it.
fn smallest_sample(scenario: &Scenario, host: &Host) -> Result<f64> {
    let volumes = scenario.workloads.iter().zip(host.volumes(scenario)?);
    let requests = volumes.filter_map(|(workload, volume)| volume.filter(|_| workload.varies()));
    Ok(requests.map(|own| FEWEST_REQUESTS / own.requests as f64).fold(0.0, f64::max).min(ALWAYS_TRIED_SHARE))
}

/// The settings that make the traffic `factor` times as heavy.
fn scaled(scenario: &Scenario, factor: f64) -> Settings {
    let (mut settings, depends_on_time) = (Settings::new(), depends_on_time(scenario));
    for Workload { name, spec, .. } in &scenario.workloads {
        let scales = spec.scale.is_some() || depends_on_time && spec.trace.is_some() && !spec.repeat;
        let mut set = |key: &str, value: Value| drop(settings.insert(format!("workloads.{name}.{key}"), value));
        match (spec.concurrency, &spec.rate) {
            (Some(concurrency), _) if !scales => {
                set("concurrency", json!(clients(concurrency, factor) as u32));
                // With too few requests for each client, the run would be all start and finish.
                if let Some(requests) = spec.requests.filter(|_| spec.trace.is_none() && factor > 1.0) {
                    let more = (requests as f64 * factor).min(REQUESTS_PER_CLIENT * clients(concurrency, factor));
                    set("requests", json!(requests.max(more.ceil() as u64)));
                }
            }
            (None, Some(ScalarOr::Scalar(rate))) if !scales => {
                set("rate", json!(rounded(rate * factor, 12)));
                if let Some(requests) = spec.requests.filter(|_| depends_on_time) {
                    set("requests", json!((requests as f64 * factor).round() as u64));
                }
            }
            _ => set("scale", json!(rounded(spec.scale.unwrap_or(1.0) * factor, 12))),
        }
    }
    settings
}
