//! Variants of a scenario side by side: each figure against the baseline's, and a verdict.
//!
//! Every variant runs on the same seeds, so differences are taken seed by seed, and the luck of the traffic cancels.
//! The intervals cover that luck alone, not the timing model's error.

mod bound;
mod changes;
mod conditions;
mod decision;
mod figure;
mod lineup;
mod notes;
mod paired;
mod seed_result;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use bound::Bounded;
use conditions::Conditions;
pub use decision::Decision;
pub use figure::{Figure, Measurement};
use lineup::Entrant;
pub(super) use lineup::variants_of;
pub use lineup::{Lineup, Vary};
pub use paired::{Change, Direction, Interval, Scale};
use seed_result::SeedResult;
use serde::Serialize;
use servesim_scenarios::{Run, Runners, Scenario};
use servesim_sim::{Result, Span};

use crate::Summary;
use crate::study::Settings;
use crate::summary::{Judgement, Warning};

pub const FORMAT: u32 = 1;
pub const MOST_SEEDS: u16 = 1000;

#[derive(Clone, Serialize)]
pub struct Comparison {
    pub format: u32,
    /// The keys of `--vary`, whose values the variants' labels are.
    pub varied: Vec<String>,
    /// How many seeds the figures are the mean of.
    pub seeds: usize,
    pub evidence: Evidence,
    pub verdict: Decision,
    /// What a reader must know of the comparison as a whole.
    pub notes: Vec<String>,
    /// The baseline is the first.
    pub variants: Vec<Variant>,
}

/// How far chance is accounted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Evidence {
    NothingRandom,
    OneSeed,
    Intervals,
}

#[derive(Clone, Serialize)]
pub struct Variant {
    pub name: String,
    /// The name without the keys of `--vary`, for the head of a column.
    pub label: String,
    /// The settings that differ from the baseline's.
    pub changes: Settings,
    /// The keys in which its traffic, its SLO or its failures are not the baseline's. With any, it is not ranked.
    pub unlike_baseline: Vec<String>,
    /// On how many seeds it met the SLO. None if it has no SLO.
    pub slo_met_seeds: Option<usize>,
    /// Without those that some run has no value for, such as a cost with no price.
    pub figures: BTreeMap<Figure, Measurement>,
    pub bounds: Vec<Bounded>,
    /// The figures of each workload, if it has several.
    pub workloads: BTreeMap<String, BTreeMap<Figure, Measurement>>,
    /// The first seed's, and one of each further kind that a later seed gave.
    pub warnings: Vec<Warning>,
    /// From the first seed: what `servesim run` gives.
    pub summary: Summary,
    #[serde(skip)]
    pub scenario: Arc<Scenario>,
    /// This and the next are from the first seed.
    #[serde(skip)]
    pub longest_drain: Span,
    #[serde(skip)]
    has_priorities: bool,
    #[serde(skip)]
    results: Vec<SeedResult>,
}

/// Whether the first seed's whole runs are wanted afterwards. They are large beside their summaries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Summaries,
    Runs,
}

impl Comparison {
    /// Runs each entrant on its own seed and the `seeds - 1` that follow, or just once if nothing in it is random.
    pub fn run(runners: &Runners, lineup: Lineup, seeds: u16, keep: Keep) -> Result<(Self, Vec<Run>)> {
        let Lineup { varied, entrants } = lineup;
        let evidence = match (entrants.iter().any(|entrant| entrant.scenario.is_random()), seeds) {
            (false, _) => Evidence::NothingRandom,
            (true, ..=1) => Evidence::OneSeed,
            (true, _) => Evidence::Intervals,
        };
        let seeds = if evidence == Evidence::Intervals { seeds.into() } else { 1 };

        let firsts = runners.map(entrants.iter().map(|entrant| entrant.scenario.clone()), move |host, scenario| {
            let run = host.run(&scenario)?;
            let facts = (run.longest_drain(), run.tallies.iter().any(|tally| tally.prioritised > 0));
            Ok((Summary::of(&run), Conditions::of(&run), facts, (keep == Keep::Runs).then_some(run)))
        });
        let firsts = firsts.into_iter().collect::<Result<Vec<_>>>()?;
        let results = seed_result::of_seeds(runners, &entrants, firsts.iter().map(|(summary, ..)| summary), seeds)?;

        let (baseline, conditions) = (results[0].clone(), firsts[0].1.clone());
        let written = Arc::clone(&entrants[0].scenario);
        let (mut variants, mut runs) = (Vec::new(), Vec::new());
        for ((entrant, (summary, own_conditions, (longest_drain, has_priorities), run)), results) in
            entrants.into_iter().zip(firsts).zip(results)
        {
            let against = (!variants.is_empty()).then_some(baseline.as_slice());
            let measure = |read: &dyn Fn(&SeedResult, Figure) -> Option<f64>| {
                let of = |figure: Figure| Measurement::of(&results, against, figure.scale(), |run| read(run, figure));
                Figure::ALL.into_iter().filter_map(|figure| Some((figure, of(figure)?))).collect()
            };
            let of_workload = |name: &String| (name.clone(), measure(&|run, figure| run.figure_of(name, figure)));
            variants.push(Variant {
                name: entrant.name,
                label: entrant.label,
                changes: changes::between(&written.document, &entrant.scenario.document),
                unlike_baseline: own_conditions.unlike(&conditions),
                slo_met_seeds: summary.traffic.slo.declared.then(|| results.iter().filter(|run| run.slo_met).count()),
                figures: measure(&SeedResult::figure),
                bounds: Bounded::all(&results, against),
                workloads: results[0].workloads().map(of_workload).collect(),
                warnings: seed_result::warnings(&results),
                summary,
                scenario: entrant.scenario,
                longest_drain,
                has_priorities,
                results,
            });
            runs.extend(run);
        }
        let (verdict, notes) = (Decision::of(&variants, evidence), notes::of(&variants, &conditions, evidence, seeds));
        Ok((Self { format: FORMAT, varied, seeds, evidence, verdict, notes, variants }, runs))
    }

    pub fn winner(&self) -> Option<&Variant> {
        self.variants.iter().find(|variant| Some(&variant.name) == self.verdict.winner.as_ref())
    }

    /// The bounds that any variant has, each once.
    pub fn bounds(&self) -> Vec<&Bounded> {
        let mut seen = BTreeSet::new();
        self.variants.iter().flat_map(|own| &own.bounds).filter(|bound| seen.insert(bound.key())).collect()
    }

    /// The workloads that any variant has figures of.
    pub fn workloads(&self) -> BTreeSet<&String> {
        self.variants.iter().flat_map(|own| own.workloads.keys()).collect()
    }

    /// The figures that any variant has a value for.
    pub fn figures(&self) -> impl Iterator<Item = Figure> {
        Figure::ALL.into_iter().filter(|figure| self.variants.iter().any(|own| own.figures.contains_key(figure)))
    }
}

impl Variant {
    /// Its own bound on the same statistic.
    pub fn bound(&self, like: &Bounded) -> Option<&Bounded> {
        self.bounds.iter().find(|own| own.name == like.name && own.workload == like.workload)
    }

    /// On any seed.
    pub fn is_overloaded(&self) -> bool {
        self.results.iter().any(|run| run.is_overloaded)
    }

    /// Of all its seeds together.
    pub fn judgement(&self) -> Judgement {
        let met = self.results.iter().all(|run| run.slo_met);
        Judgement::of(&crate::summary::Verdict { met, ..self.summary.traffic.slo.clone() }, self.is_overloaded())
    }
}
