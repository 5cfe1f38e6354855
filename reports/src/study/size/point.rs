//! A deployment under a load: the scenario, and what a search sets in it.

use std::sync::Arc;

use serde_json::{Value, json};
use servesim_scenarios::{Document, Scenario};
use servesim_sim::Result;

use crate::study::grid::{self, Settings};
use crate::text::rounded;

#[derive(Clone)]
pub struct Point {
    pub base: Arc<Document>,
    /// The deployment and the load.
    pub choice: Settings,
    /// `choice`, plus the settings of the test, such as a seed or a longer run.
    pub settings: Settings,
    /// The factor by which `choice` scales the traffic, in a search for load.
    pub load_factor: Option<f64>,
}

impl Point {
    pub fn new(document: &Arc<Document>, choice: Settings) -> Self {
        Self { base: Arc::clone(document), settings: choice.clone(), choice, load_factor: None }
    }

    pub fn document(&self) -> Result<Document> {
        grid::apply(&self.settings, &self.base)
    }

    pub fn resolve(&self) -> Result<Arc<Scenario>> {
        self.document()?.resolve().map(Arc::new)
    }

    /// The same choice, tested another way.
    pub fn with(&self, more: impl IntoIterator<Item = (String, Value)>) -> Self {
        Self { settings: self.settings.clone().into_iter().chain(more).collect(), ..self.clone() }
    }

    /// The same point, with steps `slowdown` times as long as in `scenario`.
    pub fn slowed(&self, scenario: &Scenario, slowdown: Option<f64>) -> Self {
        let scale = |slowdown| rounded(scenario.spec.timing.step_scale.unwrap_or(1.0) * slowdown, 12);
        self.with(slowdown.map(|slowdown| ("timing.step_scale".to_owned(), json!(scale(slowdown)))))
    }
}
