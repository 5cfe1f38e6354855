//! The combinations in `search`, each with the numbers of replicas that it may have.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::Serialize;
use servesim_scenarios::{Axis, Document, Host, Scenario, Target};
use servesim_sim::{Error, ErrorKind, Result};

use super::auto::Auto;
use super::trial::{REPLICAS, REPLICAS_DOWN, hourly_price};
use crate::study::grid::{self, Grid, Settings};
use crate::text::percent;

const MOST_COMBINATIONS: usize = 10_000;
/// How many answers of each workload are compared, to tell whether a combination cuts them short.
const ANSWERS_COMPARED: usize = 100_000;
/// The keys of a workload that say how its requests are treated, and not what they ask.
const HANDLING_KEYS: [&str; 4] = ["priority", "retry_delay", "timeout", "max_tokens"];

pub struct Space {
    /// Never empty.
    pub candidates: Vec<Candidate>,
    pub skipped: Vec<Skipped>,
    /// None unless the search is automatic.
    pub auto: Option<Auto>,
}

/// Makes a candidate of any settings.
#[derive(Clone)]
pub struct Candidates {
    /// The scenario without its `search`.
    pub base: Document,
    /// The numbers of replicas in `search`.
    listed: Option<Vec<u32>>,
    pub max_replicas: u32,
}

impl Candidates {
    pub fn of(&self, settings: &Settings) -> Result<Candidate> {
        let changed = grid::apply(settings, &self.base)?;
        let spec = changed.spec()?;
        let fixed = self.listed.clone().or(spec.is_elastic().then(|| vec![spec.cluster.replicas]));
        let most = fixed.as_ref().map_or(self.max_replicas, |counts| counts[counts.len() - 1]);
        let scenario = changed.with(REPLICAS, most)?.resolve()?;
        let replicas = fixed.unwrap_or_else(|| (fewest_replicas(&scenario)..=most).collect());
        Ok(Candidate { settings: settings.clone(), scenario, replicas, is_a_guess: false })
    }
}

/// A combination that cannot run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Skipped {
    pub settings: Settings,
    pub reason: String,
}

#[derive(Clone)]
pub struct Candidate {
    /// The combination's settings, without the number of replicas.
    pub settings: Settings,
    /// The combination, resolved with its most replicas.
    pub scenario: Scenario,
    /// The numbers of replicas to search. Ascending, and never empty.
    pub replicas: Vec<u32>,
    /// Whether the automatic search chose this combination. If so, sizes below one that misses by far are not tried.
    pub is_a_guess: bool,
}

impl Space {
    /// `base` is the document without its `search`.
    pub fn of(document: &Document, base: &Document, max_replicas: u32) -> Result<Self> {
        let (listed, axes): (Vec<_>, Vec<_>) =
            document.search()?.into_iter().partition(|axis| axis.key.eq_ignore_ascii_case(REPLICAS));
        let listed = listed.first().map(|axis| counts(axis, max_replicas)).transpose();
        let listed = listed.map_err(|error| document.locate(error))?;
        let maker = Candidates { base: base.clone(), listed, max_replicas };
        let auto = document.searches_automatically().then(|| Auto::new(maker.clone(), &axes));
        let (mut space, mut first_error) = (Self { candidates: Vec::new(), skipped: Vec::new(), auto }, None);
        for settings in checked_grid(axes).map_err(|error| document.locate(error))?.iter() {
            // A value of the wrong type is a mistake in the file, whichever section it is in.
            grid::apply(&settings, base)?.spec()?;
            let found = match &space.auto {
                Some(auto) => auto.first(&settings),
                None => maker.of(&settings).map(|candidate| vec![candidate]),
            };
            match found {
                Ok(candidates) => space.candidates.extend(candidates),
                Err(error) if is_a_conflict_of_settings(&error) => {
                    space.skipped.push(Skipped { settings, reason: error.problem().to_owned() });
                    first_error.get_or_insert(error);
                }
                Err(error) => return Err(error),
            }
        }
        first_error.filter(|_| space.candidates.is_empty()).map_or(Ok(space), Err)
    }

    /// Skips the combinations that would be cheaper only because they generate less: those whose length limits cut more
    /// answers than another's do, beyond the share of requests that may fail.
    pub fn skip_truncating_candidates(&mut self, host: &Host) -> Result<()> {
        let limits = |Candidate { scenario, .. }: &Candidate| {
            let declared: Vec<_> = scenario.workloads.iter().map(|workload| workload.spec.max_tokens).collect();
            let engine = &scenario.serve.engine;
            let pool = engine.sglang.map(|_| (engine.blocks, engine.kv.block_size));
            (scenario.tightest_pool().settings.max_model_len, engine.max_new_tokens, pool, declared)
        };
        if self.candidates.iter().all(|candidate| limits(candidate) == limits(&self.candidates[0])) {
            return Ok(());
        }
        let mut answers = BTreeMap::new();
        for candidate in &self.candidates {
            if let Entry::Vacant(entry) = answers.entry(limits(candidate)) {
                entry.insert(host.answers(&candidate.scenario, ANSWERS_COMPARED)?);
            }
        }
        let tokens = |answers: &&Vec<Vec<u32>>| answers.iter().flatten().copied().map(u64::from).sum::<u64>();
        let fullest = answers.values().max_by_key(tokens).expect("there is a candidate");
        for candidate in std::mem::take(&mut self.candidates) {
            match excess_cuts(&candidate.scenario, &answers[&limits(&candidate)], fullest) {
                None => self.candidates.push(candidate),
                Some(reason) => self.skipped.push(Skipped { settings: candidate.settings, reason }),
            }
        }
        Ok(())
    }
}

impl Candidate {
    pub fn settings_at(&self, index: usize) -> Settings {
        self.settings.clone().into_iter().chain([(REPLICAS.to_owned(), self.replicas[index].into())]).collect()
    }

    /// How many of its sizes can cost at most `budget`.
    pub fn affordable(&self, budget: f64) -> usize {
        let scenario = &self.scenario;
        let gpus = |replicas| scenario.gpus() - scenario.serve.gpus() + replicas * scenario.serve.engine.gpus;
        let cost = |replicas| hourly_price(scenario, replicas).unwrap_or(gpus(replicas).into());
        self.replicas.partition_point(|replicas| scenario.spec.is_elastic() || cost(*replicas) <= budget)
    }
}

fn checked_grid(axes: Vec<Axis>) -> Result<Grid> {
    let mut grid = Grid { axes: Vec::new() };
    for axis in axes {
        let key = axis.key.clone();
        let refuse =
            |problem: String, remedy: &str| Err(Error::new(problem).key(format!("search.{key}")).remedy(remedy));
        if changes_traffic_or_slo(&key) {
            let problem = "this key changes the traffic or the SLO, so `size` would just pick the easiest value";
            return refuse(problem.into(), "take it out of `search`, or use `servesim sweep`");
        }
        grid.axes.push(axis);
        if grid.count() > MOST_COMBINATIONS {
            return refuse(format!("there are more than {MOST_COMBINATIONS} combinations"), "try fewer values");
        }
    }
    Ok(grid)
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

/// Whether a key changes the traffic or how it is judged.
fn changes_traffic_or_slo(key: &str) -> bool {
    let key = key.trim().to_lowercase().replace('-', "_");
    match key.split('.').next() {
        Some("workloads") => !key.rsplit('.').next().is_some_and(|last| HANDLING_KEYS.contains(&last)),
        first => matches!(first, Some("seed" | "slo" | "warmup")) || key == REPLICAS_DOWN,
    }
}

/// A replica that is to fail has to exist, beside those that are down throughout.
fn fewest_replicas(scenario: &Scenario) -> u32 {
    let named = scenario.spec.events.iter().filter_map(|event| event.fail.or(event.recover));
    named.filter(|number| matches!(scenario.target(*number), Target::Serving(_))).max().map_or(1, |last| last + 1)
        + scenario.spec.cluster.replicas_down.unwrap_or(0)
}

/// The reason to skip a combination, if too many of a workload's answers are shorter than in `fullest`.
fn excess_cuts(scenario: &Scenario, answers: &[Vec<u32>], fullest: &[Vec<u32>]) -> Option<String> {
    scenario.workloads.iter().zip(answers.iter().zip(fullest)).find_map(|(workload, (own, fullest))| {
        let share = own.iter().zip(fullest).filter(|(own, full)| own < full).count() as f64 / own.len() as f64;
        (share > scenario.slo_of(workload).map_or(0.0, |slo| slo.max_failed_share)).then(|| {
            let (share, name) = (percent(share), &workload.name);
            format!(
                "its length limit cuts short or rejects {share} of the requests of `{name}`, which another combination serves more fully"
            )
        })
    })
}

/// Whether the error is about valid settings that do not go together, and not about a mistake in the file.
fn is_a_conflict_of_settings(error: &Error) -> bool {
    let section = error.blamed_key().and_then(|key| key.split('.').next());
    matches!(section, Some("model" | "gpu" | "engine" | "cache" | "cluster" | "events"))
        && error.kind() != ErrorKind::UnknownName
}
