//! The search for the most traffic that one deployment holds.
//!
//! More load is the same requests in less time. So everything else that the scenario times (the warm-up, each
//! workload's start and duration, the events) moves with it. A closed loop gets more clients instead.

use std::sync::Arc;

use serde_json::{Value, json};
use servesim_scenarios::spec::ScalarOr;
use servesim_scenarios::{Document, Scenario, Workload};
use servesim_sim::Span;

use super::ladder::Ladder;
use super::testing::{Point, Search};
use super::trial::{REPLICAS, Settings, Trial};

/// The loads go from 2^-10 to 2^10 times the scenario's.
const DOUBLINGS: i32 = 10;
/// Steps to each doubling: of 1% where the load is the answer, and of 3% where it is a remark on one.
const FINE_STEPS: i32 = 64;
const COARSE_STEPS: i32 = 26;
/// A closed loop gets more requests with more clients, until each has this many.
const REQUESTS_PER_CLIENT: f64 = 20.0;
const MOST_CLIENTS: f64 = 1e6;
const WIDTH: usize = 2;

pub struct LoadSearch {
    /// One for each rung, the heaviest first.
    points: Vec<Point>,
    ladder: Ladder<Trial>,
    pending: Vec<usize>,
}

impl LoadSearch {
    /// For the scenario's own deployment.
    pub fn new(document: &Arc<Document>, scenario: &Scenario, slowdown: Option<f64>) -> Self {
        let fleet = Settings::from_iter([(REPLICAS.to_owned(), scenario.serve.replicas.into())]);
        Self::around(&Point { slowdown, ..Point::new(document, fleet) }, scenario, FINE_STEPS)
    }

    /// For a deployment that is known to hold the scenario's traffic.
    pub fn above(document: &Arc<Document>, scenario: &Scenario, holding: &Trial) -> Self {
        let mut search = Self::around(&holding.point(document), scenario, COARSE_STEPS);
        search.ladder.record(own_rung(&search.points), true, holding.clone());
        search
    }

    fn around(base: &Point, scenario: &Scenario, per_doubling: i32) -> Self {
        let steps = -DOUBLINGS * per_doubling..=DOUBLINGS * per_doubling;
        let (mut points, mut landings) = (Vec::<Point>::new(), Vec::new());
        for step in steps.rev() {
            let load_factor = attainable(scenario, rounded(libm::exp2(f64::from(step) / f64::from(per_doubling)), 3));
            if points.last().is_none_or(|last| last.load_factor != Some(load_factor)) {
                let settings = base.settings.clone().into_iter().chain(scaled(scenario, load_factor)).collect();
                points.push(Point { settings, load_factor: Some(load_factor), ..base.clone() });
            }
            if step % per_doubling == 0 {
                landings.push(points.len() - 1);
            }
        }
        landings.dedup();
        Self { ladder: Ladder::new(landings, own_rung(&points)), points, pending: Vec::new() }
    }

    /// The heaviest load that holds, with no miss below it.
    pub fn heaviest(&self) -> Option<&Trial> {
        self.ladder.get(self.ladder.edge()?)
    }

    pub fn lightest_miss(&self) -> Option<&Trial> {
        self.ladder.get(self.ladder.misses().next_back()?)
    }

    /// The lightest first.
    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.ladder.results().rev()
    }
}

impl Search for LoadSearch {
    fn propose(&mut self) -> Vec<Point> {
        self.pending = self.ladder.next(self.points.len(), WIDTH);
        self.pending.iter().map(|rung| self.points[*rung].clone()).collect()
    }

    fn learn(&mut self, trials: Vec<Trial>) {
        self.pending.drain(..).zip(trials).for_each(|(rung, trial)| self.ladder.record(rung, trial.holds(), trial));
        // A load that holds above one that doesn't is luck, and no capacity to count on.
        self.ladder.distrust_below_misses();
    }
}

fn own_rung(points: &[Point]) -> usize {
    points.partition_point(|point| point.load_factor > Some(1.0))
}

fn rounded(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().expect("a formatted number reads back")
}

fn clients(concurrency: u32, factor: f64) -> f64 {
    (f64::from(concurrency) * factor).round().clamp(1.0, MOST_CLIENTS)
}

/// Clients come whole, so where all traffic is closed loops the largest of them decides which factors there are.
fn attainable(scenario: &Scenario, factor: f64) -> f64 {
    let loops: Option<Vec<u32>> = scenario.workloads.iter().map(|workload| workload.spec.concurrency).collect();
    loops.and_then(|loops| loops.into_iter().max()).map_or(factor, |most| clients(most, factor) / f64::from(most))
}

/// The settings that make the traffic `factor` times as heavy.
fn scaled(scenario: &Scenario, factor: f64) -> Settings {
    let compresses = scenario.workloads.iter().any(|workload| workload.spec.concurrency.is_none());
    let mut settings = Settings::new();
    let mut times = vec![("warmup".to_owned(), scenario.spec.warmup)];
    times
        .extend(scenario.spec.events.iter().enumerate().map(|(place, event)| (format!("events.{place}.at"), event.at)));
    for Workload { name, spec, .. } in &scenario.workloads {
        let key = |setting: &str| format!("workloads.{name}.{setting}");
        let mut set = |setting: &str, value: Value| settings.insert(key(setting), value);
        times.push((key("start"), spec.start));
        match (spec.concurrency, &spec.rate) {
            (Some(concurrency), _) => {
                set("concurrency", json!(clients(concurrency, factor) as u32));
                // With too few requests for each client, the run would be all start and finish.
                if let Some(requests) = spec.requests.filter(|_| spec.trace.is_none() && factor > 1.0) {
                    let more = (requests as f64 * factor).min(REQUESTS_PER_CLIENT * clients(concurrency, factor));
                    set("requests", json!(requests.max(more.ceil() as u64)));
                }
                times.extend(spec.duration.map(|duration| (key("duration"), duration)));
            }
            (None, Some(ScalarOr::Scalar(rate))) => {
                set("rate", json!(rounded(rate * factor, 12)));
                times.extend(spec.duration.map(|duration| (key("duration"), duration)));
            }
            (None, _) => drop(set("speedup", json!(rounded(spec.speedup.unwrap_or(1.0) * factor, 12)))),
        }
    }
    for (key, time) in times.into_iter().filter(|(_, time)| compresses && *time > Span::ZERO) {
        settings.insert(key, json!(Span::from_seconds(rounded(time.seconds() / factor, 6))));
    }
    settings
}
