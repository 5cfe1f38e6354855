//! The combinations in `search`, each with the numbers of replicas that it may have.

use std::sync::Arc;

use serde::Serialize;
use servesim_scenarios::spec::Spec;
use servesim_scenarios::{Axis, Document, Scenario};
use servesim_sim::{Error, Result};

use super::tester::Point;
use super::trial::{REPLICAS, Settings, hourly_price, is_elastic};

const MOST_COMBINATIONS: usize = 10_000;

pub struct Space {
    /// Never empty.
    pub candidates: Vec<Candidate>,
    pub skipped: Vec<Skipped>,
}

/// A combination that cannot run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Skipped {
    pub settings: Settings,
    pub reason: String,
}

#[derive(Clone)]
pub struct Candidate {
    /// Without the replicas.
    pub settings: Settings,
    /// With the most replicas.
    pub scenario: Scenario,
    /// Ascending, and never empty.
    pub replicas: Vec<u32>,
}

impl Space {
    /// `base` is the document without its `search`.
    pub fn of(document: &Document, base: &Arc<Document>, max_replicas: u32) -> Result<Self> {
        let (listed, axes): (Vec<_>, Vec<_>) =
            document.search()?.into_iter().partition(|axis| axis.key.eq_ignore_ascii_case(REPLICAS));
        let listed = listed.first().map(|axis| counts(axis, max_replicas)).transpose();
        let listed = listed.map_err(|error| document.locate(error))?;
        let (mut space, mut first_error) = (Self { candidates: Vec::new(), skipped: Vec::new() }, None);
        for settings in combinations(&axes).map_err(|error| document.locate(error))? {
            let changed = Point::new(base, settings.clone()).document()?;
            let spec: Spec = changed.read()?;
            let replicas = listed.clone().unwrap_or_else(|| possible_counts(&spec, max_replicas));
            match changed.with(REPLICAS, replicas[replicas.len() - 1])?.resolve() {
                Ok(scenario) => space.candidates.push(Candidate { settings, scenario, replicas }),
                Err(error) if is_of_the_combination(&error) => {
                    space.skipped.push(Skipped { settings, reason: error.problem().to_owned() });
                    first_error.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        first_error.filter(|_| space.candidates.is_empty()).map_or(Ok(space), Err)
    }
}

impl Candidate {
    pub fn settings_at(&self, rung: usize) -> Settings {
        self.settings.clone().into_iter().chain([(REPLICAS.to_owned(), self.replicas[rung].into())]).collect()
    }

    /// How many of its sizes may cost no more than `budget`.
    pub fn affordable(&self, budget: f64) -> usize {
        let scenario = &self.scenario;
        let gpus = |replicas| scenario.gpus() - scenario.serve.gpus() + replicas * scenario.serve.engine.gpus;
        let cost = |replicas| hourly_price(scenario, replicas).unwrap_or(gpus(replicas).into());
        self.replicas.partition_point(|replicas| is_elastic(&scenario.spec) || cost(*replicas) <= budget)
    }
}

/// The last key changes fastest.
fn combinations(axes: &[Axis]) -> Result<Vec<Settings>> {
    axes.iter().try_fold(vec![Settings::new()], |so_far, Axis { key, values }| {
        let refuse =
            |problem: String, remedy: &str| Err(Error::new(problem).key(format!("search.{key}")).remedy(remedy));
        if key.split('.').next().is_some_and(|first| ["seed", "slo"].contains(&first.to_lowercase().as_str())) {
            let problem = "`size` would pick the easiest of these, and they are no part of a deployment";
            return refuse(problem.into(), "take it out of `search`, or use `servesim sweep`");
        }
        if so_far.len() * values.len() > MOST_COMBINATIONS {
            return refuse(format!("there are more than {MOST_COMBINATIONS} combinations"), "try fewer values");
        }
        let extended = so_far.iter().flat_map(|settings| {
            values.iter().map(|value| settings.clone().into_iter().chain([(key.clone(), value.clone())]).collect())
        });
        Ok(extended.collect())
    })
}

fn counts(axis: &Axis, max_replicas: u32) -> Result<Vec<u32>> {
    let count = |value: &serde_json::Value| {
        let count = value.as_u64().and_then(|count| u32::try_from(count).ok());
        count.filter(|count| (1..=max_replicas).contains(count)).ok_or_else(|| {
            Error::new(format!("{value} is not a number of replicas from 1 to {max_replicas}"))
                .key(format!("search.{}", axis.key))
                .remedy("list whole numbers up to --max-replicas, or leave the key out for `size` to search it")
        })
    };
    let mut counts = axis.values.iter().map(count).collect::<Result<Vec<_>>>()?;
    counts.sort_unstable();
    counts.dedup();
    Ok(counts)
}

/// An autoscaler or a resize sets the count itself, and a replica that is to fail has to exist.
fn possible_counts(spec: &Spec, max_replicas: u32) -> Vec<u32> {
    if is_elastic(spec) {
        return vec![spec.cluster.replicas];
    }
    let named = spec.events.iter().filter_map(|event| event.fail.or(event.recover)).max().unwrap_or(0);
    (named.saturating_add(1).min(max_replicas)..=max_replicas).collect()
}

/// Whether settings that are each spelled right don't go together, as against a mistake in the file.
fn is_of_the_combination(error: &Error) -> bool {
    let section = error.blamed_key().and_then(|key| key.split('.').next());
    matches!(section, Some("model" | "gpu" | "engine" | "cache" | "cluster"))
        && !["the catalog has no", "there is no file"].iter().any(|start| error.problem().starts_with(start))
}
