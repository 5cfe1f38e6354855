//! What `size` and `compare` show: their result, and the commands and configs that deploy its answer.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use servesim_scenarios::{Run, Scenario};
use servesim_sim::Span;

use super::configs::Config;
use super::deploy::Launch;
use crate::Summary;
use crate::study::compare::Comparison;
use crate::study::size::Sizing;
use crate::text::printable;

pub struct SizingReport<'a> {
    pub sizing: &'a Sizing,
    /// The run of the best deployment, or of the closest if none meets the SLO.
    pub run: Option<&'a Run>,
    pub deploy: DeploySteps,
}

pub struct ComparisonReport<'a> {
    pub comparison: &'a Comparison,
    pub deploy: DeploySteps,
}

/// The commands and configs that deploy an answer. Empty if there is no answer.
#[derive(Default)]
pub struct DeploySteps {
    /// One for each pool. Empty where the scenario names no model.
    pub launches: Vec<Launch>,
    pub configs: Vec<Config>,
}

impl DeploySteps {
    fn of(scenario: &Scenario, summary: &Summary, longest_drain: Span) -> Self {
        // Any request may be under way when its replica is removed, whether or not one was in this run.
        let drain = longest_drain.max(Span::from_seconds(summary.traffic.e2e_ms.max / 1000.0));
        Self { launches: Launch::all(scenario), configs: Config::all(scenario, drain) }
    }

    /// The heading, the text to paste and the notes of each part. The text has no control character but line ends.
    pub fn parts(&self) -> impl Iterator<Item = (String, String, &[String])> {
        let launches = self.launches.iter().map(|own| (own.heading(), printable(&own.command), &own.notes[..]));
        launches.chain(self.configs.iter().map(|own| (own.heading.clone(), own.text.clone(), &own.notes[..])))
    }

    /// The keys of `result`, with `deploy` and `configs` after the answer and before the long `evidence`.
    fn within(&self, result: Value, evidence: &str) -> Value {
        let Value::Object(mut fields) = result else { unreachable!("a result is a mapping") };
        let place = fields.keys().position(|key| key == evidence).expect("a result has its evidence");
        fields.shift_insert(place, "configs".into(), json!(self.configs));
        fields.shift_insert(place, "deploy".into(), json!(self.launches));
        fields.into()
    }
}

impl<'a> ComparisonReport<'a> {
    pub fn new(comparison: &'a Comparison) -> Self {
        let deploy = comparison.winner().map(|best| DeploySteps::of(&best.scenario, &best.summary, best.longest_drain));
        Self { comparison, deploy: deploy.unwrap_or_default() }
    }
}

impl<'a> SizingReport<'a> {
    pub fn new(sizing: &'a Sizing, run: Option<&'a Run>) -> Self {
        let best = run.zip(sizing.summary.as_ref()).filter(|_| sizing.best.is_some());
        let deploy = best.map(|(run, summary)| DeploySteps::of(&run.scenario, summary, run.longest_drain()));
        Self { sizing, run, deploy: deploy.unwrap_or_default() }
    }
}

impl Serialize for SizingReport<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.deploy.within(json!(self.sizing), "summary").serialize(serializer)
    }
}

impl Serialize for ComparisonReport<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.deploy.within(json!(self.comparison), "variants").serialize(serializer)
    }
}
